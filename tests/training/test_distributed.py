"""Training with several processes."""

import os
import subprocess
import sys

import pytest
import torch
from helpers import make_test_settings

from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.runs import load_run
from cdfsl_core.runs.config import select_used_settings
from cdfsl_core.stages import Trainer
from cdfsl_core.utils.distributed import select_backend

SETTINGS = make_test_settings("me-d2n", {"student.steps": 6})
INTERRUPTED_PROGRAM = """
import os
from cdfsl_core import cli
from cdfsl_core.training import loop

def exit_at_step_4(model, losses, location, checkpoint):
    if location == "ME-D2N, by step 4":
        os._exit(1)

loop.CHECKPOINT_SECONDS, loop.check_finite = 0, exit_at_step_4
cli.main()
"""


def run_torchrun(*program, out):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    changes = [
        f"--set={name}={value}" for name, value in select_used_settings("me-d2n", SETTINGS).items()
    ]
    command = [*launch, *program, "train", "me-d2n", "--out", out, *changes]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(command, env=os.environ | loopback, timeout=300).returncode


@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface")
def test_two_processes_train_one_run_and_resume_it_exactly(tmp_path):
    uninterrupted, interrupted = tmp_path / "a/run", tmp_path / "b/run"
    assert run_torchrun("-m", "cdfsl_core", out=uninterrupted) == 0
    (tmp_path / "stops.py").write_text(INTERRUPTED_PROGRAM)
    assert run_torchrun(tmp_path / "stops.py", out=interrupted) != 0
    assert 0 < len(load_run(interrupted, unfinished=True).history) < 6
    with pytest.raises(InputError, match="processes: 2 there, 1 here"):
        Trainer(load_splits(SETTINGS)).train("me-d2n", SETTINGS, interrupted)
    assert run_torchrun("-m", "cdfsl_core", out=interrupted) == 0
    torch.testing.assert_close(
        *(load_run(run).model.state_dict() for run in (uninterrupted, interrupted)), rtol=0, atol=0
    )

    # Process 0 samples what a single process would, so any difference is the other one's episodes.
    distributed_run = load_run(next((tmp_path / "cache/stages").glob("resnet10-*-x2")))
    single_process_run = Trainer(load_splits(SETTINGS)).train("resnet10", SETTINGS)
    assert distributed_run.history[0]["loss"] == pytest.approx(
        single_process_run.history[0]["loss"], abs=1e-3
    )
    assert (
        distributed_run.model.classifier.weight - single_process_run.model.classifier.weight
    ).abs().max() > 1e-3


@pytest.mark.parametrize(("has_nccl", "expected"), [(True, "nccl"), (False, "gloo")])
def test_gpus_use_nccl_only_where_it_exists(has_nccl, expected, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert select_backend(torch.device("cuda")) == expected
    assert select_backend(torch.device("cpu")) == "gloo"
