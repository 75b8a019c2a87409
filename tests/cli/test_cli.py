import errno
import json
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import make_class_sizes, make_test_settings, write_noise_classes
from safetensors.torch import save

from cdfsl_core import load_run, preset
from cdfsl_core.runs.config import select_used_settings
from cdfsl_core.utils.version import VERSION


def make_tiny_options(method):
    return [
        f"--set={name}={value}"
        for name, value in select_used_settings(method, make_test_settings(method)).items()
    ]


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "cdfsl_core", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in process.stdout for name in ("train", "evaluate", "figures"))
    assert "torch" not in process.stderr


def test_the_version_is_printed(cdfsl):
    assert cdfsl("--version") == f"cdfsl {VERSION}\n"


@pytest.mark.parametrize(
    ("options", "expected"), [([], "laptop"), (["--preset=tutorial"], "tutorial")]
)
def test_own_directories_get_the_tutorial_preset_only_on_request(
    options, expected, cdfsl, tmp_path
):
    source = write_noise_classes(tmp_path / "source", make_class_sizes("s", 2, 2))
    options = [*options, "--set=pretrain.steps=0", "--source", source, "--out", tmp_path / "run"]
    assert cdfsl("train", "resnet10", *options) == ""
    settings = load_run(tmp_path / "run").recipe.settings
    assert settings == preset(expected, "me-d2n").change({"pretrain.steps": 0})
    assert bool(settings.pretrain.augmentation.shuffle_channels) == (expected == "tutorial")


def test_train_and_evaluate_on_directories(cdfsl, tmp_path, caplog):
    source = write_noise_classes(tmp_path / "source", make_class_sizes("s", 6, 7), seed=1)
    target, run = (
        write_noise_classes(tmp_path / "target", make_class_sizes("t", 20, 13)),
        tmp_path / "run",
    )
    assert (
        cdfsl(
            "train",
            "me-d2n",
            "--source",
            source,
            "--target",
            target,
            "--out",
            run,
            "--preset=tutorial",
            *make_tiny_options("me-d2n"),
        )
        == ""
    )
    assert "has no test classes" in cdfsl("evaluate", run, "--split", "source")
    shutil.rmtree(source)  # scoring the target does not need it

    result = json.loads(cdfsl("evaluate", run, "--json", "--episodes", 20))
    assert list(result["per_class"]) == ["t03", "t07", "t11", "t15", "t19"]
    assert result["accuracy"] == pytest.approx(sum(result["per_class"].values()) / 5)
    assert (result["episodes"], result["protocol"], result["transductive"]) == (20, "blind", True)
    assert 0 < result["ci95"] < 10

    write_noise_classes(target, {"a": 13}, seed=2)  # shifts the class indices
    assert "(11 classes" in cdfsl("evaluate", run, "--episodes", 2)
    assert "t02, t04, t06" in caplog.text


def test_options_reach_the_run(cdfsl, tmp_path):
    options = ["--ways", 3, "--shots", 1, "--seed", 7, "--protocol", "published"]
    options += ["--set", "backbone.width=4", "--set", "pretrain.steps=1", "--set", "head.steps=1"]
    cdfsl("train", "graph-head", "--out", tmp_path / "run", *options)
    settings = load_run(tmp_path / "run").recipe.settings
    assert (
        settings.ways,
        settings.shots,
        settings.seed,
        settings.protocol,
        settings.backbone.width,
    ) == (3, 1, 7, "published", 4)
    output = cdfsl("evaluate", tmp_path / "run", "--episodes", 5)
    assert "3-way 1-shot" in output and "blind protocol" in output and "trained published" in output
    assert "published protocol" in cdfsl(
        "evaluate", tmp_path / "run", "--episodes", 5, "--protocol", "published"
    )


@pytest.mark.parametrize(
    ("exception", "message"),
    [
        (KeyboardInterrupt(), "Repeat the command to resume"),
        (torch.OutOfMemoryError("CUDA out of memory."), "The GPU ran out of memory"),
        (OSError(errno.ENOSPC, "No space left on device"), "checkpoint.safetensors (No space left"),
    ],
)
def test_an_exception_while_saving_is_reported_and_loses_nothing(
    exception, message, cdfsl, tmp_path, monkeypatch, caplog
):
    command = [
        "train",
        "resnet10",
        *make_tiny_options("resnet10"),
        "--set=pretrain.steps=4",
        "--out",
    ]
    cdfsl(*command, tmp_path / "whole")

    def fail_at_step_3(tensors, metadata):
        if '"step": 3' in metadata["history"]:
            raise exception
        return save(tensors, metadata)

    with monkeypatch.context() as patch:
        patch.setattr("cdfsl_core.training.loop.CHECKPOINT_SECONDS", 0)
        patch.setattr("cdfsl_core.runs.checkpoints.save", fail_at_step_3)
        error_message = cdfsl(*command, tmp_path / "broken")
    assert error_message and message in f"{error_message} {caplog.text}"
    assert len(load_run(tmp_path / "broken", unfinished=True).history) == 2
    cdfsl(*command, tmp_path / "broken")
    weights = (load_run(tmp_path / name).model.state_dict() for name in ("whole", "broken"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_prototypes_take_any_number_of_ways(cdfsl):
    output = cdfsl(
        "evaluate", "icons/dapn", "--ways", 12, "--shots", 1, "--split", "source", "--episodes", 5
    )
    assert "DAPN on icons (source test)" in output and "12-way 1-shot" in output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train med2n", "Did you mean 'me-d2n'?"),
        ("train dapn --preset papers", "Did you mean 'paper'?"),
        ("train me-d2n --set student.step=5", "Did you mean 'student.steps'?"),
        ("train me-d2n --set student.steps=many", "student.steps=many is wrong"),
        ("train me-d2n --set student.gated_blocks=5", "less than or equal to 4"),
        ("train me-d2n --set student.lr=nan", "student.lr=nan is wrong"),
        ("train me-d2n --set student.steps", "has no value"),
        ("train dapn --set student.steps=5", "dapn does not use the setting student.steps"),
        ("train me --set student.gated_blocks=1", "me does not use the setting"),
        ("train me-d2n --protocol grouped", "'blind' or 'published'"),
        ("train st-net --shots 20", "close (21)"),
        ("evaluate icons/me-d2m", "Did you mean 'icons/me-d2n'?"),
        ("evaluate icons/me-d2n --ways 10", "trained for 5-way"),
        ("evaluate icons/dapn --queries 9", "Episodes need 14 images per class"),
        ("evaluate icons/dapn --queries 9", "use --queries 8."),
        ("evaluate icons/dapn --shots 13", "use --shots 6 --queries 7."),
        ("evaluate icons/dapn --ways 900", "use --ways 44."),
        ("train protonet --set protonet.source_ways=101", "--set protonet.source_ways=100."),
        ("evaluate icons/dapn --protocol Blind", "'blind' or 'published'"),
        ("evaluate icons/dapn --device tpu", "no device 'tpu'"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(command, message, cdfsl, tmp_path):
    out = ["--out", tmp_path / "run"] * command.startswith("train")
    error = cdfsl(*command.split(), *out)
    assert error.startswith("Error: ") and message in error and "\n" not in error
    assert not (tmp_path / "run").exists()
