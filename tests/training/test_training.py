import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    TINY,
    build_untrained_model,
    compute_losses,
    make_class_sizes,
    make_test_settings,
    write_noise_classes,
)

from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation import evaluate
from cdfsl_core.methods import METHODS, get_method
from cdfsl_core.methods.pretrain import ResNet10
from cdfsl_core.presets import preset
from cdfsl_core.runs import load_run
from cdfsl_core.runs.config import TIMM_SETTINGS, RunConfig, list_used_settings
from cdfsl_core.stages import Trainer
from cdfsl_core.training import loop
from cdfsl_core.training.loop import DivergedError
from cdfsl_core.training.run_directory import lock_run_directory


def train_method(method, out=None, changes=None, **data):
    settings = make_test_settings(method, changes)
    return Trainer(load_splits(settings, **data)).train(method, settings, out)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_saves_and_scores(method, tmp_path):
    run = train_method(method, tmp_path / "run")
    loaded, images = load_run(tmp_path / "run"), load_splits(run.recipe.settings).validation
    assert_same_weights(run, loaded)
    assert (loaded.recipe, loaded.history) == (run.recipe, run.history)
    assert evaluate(loaded.model, images, 10).accuracy == evaluate(run.model, images, 10).accuracy


@pytest.mark.parametrize("method", ["me-d2n", "dapn"])
def test_the_paper_preset_runs(method):
    reduced_settings = {name: value for name, value in TINY.items() if name != "head.steps"} | {
        "images.size": 32
    }
    settings = preset("paper", method, shots=1).change(reduced_settings)
    run = Trainer(load_splits(settings)).train(method, settings)
    assert [row["step"] for row in run.history] == [1, 2]


@pytest.mark.parametrize("method", METHODS)
def test_settings_outside_a_method_s_list_do_not_change_it(method):
    """Otherwise a finished stage could be reused for settings that it was not trained with."""
    settings = make_test_settings(method)
    used, changes = [*list_used_settings(method, settings), *TIMM_SETTINGS], {}
    for name, value in settings.flat().items():
        if name not in used and not isinstance(value, str | None):
            changes[name] = {bool: not value, int: value + 1, float: (value + 1) / 2}[type(value)]
    changes |= {} if "protocol" in used else {"protocol": "published"}
    changes |= {} if "ours.views" in used else {"ours.views": 3}  # 4 is the maximum
    losses = []
    for model in (
        build_untrained_model(method),
        build_untrained_model(method, changes | get_method(method).fixed),
    ):
        losses.append(compute_losses(model)["loss"])
    assert losses[0] == losses[1]


KILLED_PROGRAM = """
import json, os, sys
from pathlib import Path
from cdfsl_core.training import loop
from test_training import train_method

method, out, changes = sys.argv[1:]
loop.CHECKPOINT_SECONDS, write_bytes = 0, Path.write_bytes

def exit_while_writing(path, data):
    write_bytes(path, data)
    if str(path.parent) == out and b'": 5, ' in data:  # the history has reached step 5
        os.truncate(path, 100)
        os._exit(9)

Path.write_bytes = exit_while_writing
train_method(method, out, json.loads(changes))
"""


@pytest.mark.parametrize(("method", "optimizer"), [("me-d2n", "adam"), ("dapn", "sgd")])
def test_a_killed_run_resumes_to_the_weights_of_an_uninterrupted_one(method, optimizer, tmp_path):
    changes = {"student.steps": 8, "prototypes.steps": 8, "prototypes.optimiser": optimizer}
    out = tmp_path / "run"
    command = [sys.executable, "-c", KILLED_PROGRAM, method, out, json.dumps(changes)]
    import_paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    killed = subprocess.run(command, env=os.environ | {"PYTHONPATH": import_paths})
    assert killed.returncode == 9
    with pytest.raises(InputError, match="has not finished"):
        load_run(out)
    saved_history = load_run(out, unfinished=True).history
    assert len(saved_history) == 4

    resumed, uninterrupted = train_method(method, out, changes), train_method(method, None, changes)
    assert_same_weights(resumed, uninterrupted)
    assert resumed.history[:4] == saved_history
    assert [row["loss"] for row in resumed.history] == [
        row["loss"] for row in uninterrupted.history
    ]
    kept_files = {"run.json", "auxiliary.json", "weights.safetensors", "curves.csv", ".lock"}
    assert {path.name for path in out.iterdir() if "tfevents" not in path.name} <= kept_files


def test_a_non_finite_loss_preserves_the_last_finite_checkpoint(tmp_path, monkeypatch):
    def compute_infinite_loss(self, batch, progress):
        return {"loss": compute_loss(self, batch, progress)["loss"] / (progress < 0.5)}

    compute_loss = ResNet10.compute_loss
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(ResNet10, "compute_loss", compute_infinite_loss)
    with pytest.raises(DivergedError, match=r"by step 4.*checkpoint\.safetensors.*pretrain\.lr"):
        train_method("resnet10", tmp_path / "run", {"pretrain.steps": 6})
    checkpoint_run = load_run(tmp_path / "run", unfinished=True)
    assert checkpoint_run.history[-1]["step"] == 3
    assert all(tensor.isfinite().all() for tensor in checkpoint_run.model.state_dict().values())


def test_an_output_directory_with_other_contents_is_not_modified(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.txt").write_text("years of work")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/run.json").write_text('{"by": "another program"}')
    train_method("resnet10", tmp_path / "run")
    source = write_noise_classes(tmp_path / "source", make_class_sizes("s", 2, 2))
    for directory, message, method, options in [
        ("notes", "not a run", "resnet10", {}),
        ("other", "does not describe a run", "resnet10", {}),
        ("run", "method: resnet10 there, st-net here", "st-net", {}),
        ("run", "seed: 0 there, 1 here", "resnet10", {"changes": {"seed": 1}}),
        ("run", "the source images", "resnet10", {"source": source}),
    ]:
        before = read_files(tmp_path / directory)
        with pytest.raises(InputError, match=message):
            train_method(method, tmp_path / directory, **options)
        assert read_files(tmp_path / directory) == before
    with pytest.raises(InputError, match="not a run"):
        train_method("resnet10", tmp_path / "notes/thesis.txt")


def test_two_commands_cannot_share_a_directory(tmp_path):
    settings = make_test_settings("resnet10")
    with (
        lock_run_directory(
            tmp_path / "run", RunConfig.create("resnet10", settings, load_splits(settings))
        ),
        pytest.raises(InputError, match="Another command"),
    ):
        train_method("resnet10", tmp_path / "run")


def test_finished_stages_are_reused_only_when_they_match(tmp_path, caplog):
    def list_cached_stages():
        return sorted(path.name.rsplit("-", 2)[0] for path in tmp_path.glob("cache/stages/[!.]*"))

    caplog.set_level(logging.INFO)
    train_method("st-net", tmp_path / "runs/teacher")
    first = train_method("me-d2n", tmp_path / "runs/student")
    assert f"Reusing st-net from {tmp_path / 'runs/teacher'}" in caplog.text
    assert list_cached_stages() == ["graph-head", "resnet10", "tt-net"]
    assert_same_weights(first, train_method("me-d2n", tmp_path / "elsewhere/student"))
    train_method("me-d2n", changes={"tt_net.lr": 0.01})
    assert list_cached_stages() == ["graph-head", "resnet10", "st-net", "tt-net", "tt-net"]


def test_small_classes_are_refused_before_any_stage_trains(tmp_path):
    target = write_noise_classes(tmp_path / "target", make_class_sizes("t", 12, 5) | {"t04": 2})
    with pytest.raises(InputError, match=r"t04 \(2\)"):
        train_method("me-d2n", tmp_path / "run", target=target)
    assert not (tmp_path / "run").exists() and not any(tmp_path.glob("cache/stages/*"))


def test_damaged_and_newer_runs_get_clear_errors(tmp_path):
    train_method("resnet10", tmp_path / "run")
    os.truncate(tmp_path / "run/weights.safetensors", 5000)
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        load_run(tmp_path / "run")
    (tmp_path / "run/run.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(InputError, match="format 4.*Upgrade"):
        load_run(tmp_path / "run")


def test_a_damaged_cached_stage_is_trained_again(tmp_path):
    expected = train_method("graph-head")
    (path,) = tmp_path.glob("cache/stages/resnet10-*/weights.safetensors")
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        load_run(path.parent)
    assert_same_weights(train_method("graph-head"), expected)
    assert load_run(path.parent).recipe.method == "resnet10"


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_fit_and_evaluate_preserve_the_caller_s_state(training, accelerate, monkeypatch):
    def get_state():
        cudnn = torch.backends.cudnn
        flags = cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32
        modes = [module.training for module in model.modules()]
        return flags, modes, torch.initial_seed(), torch.get_rng_state().tolist()

    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    model = build_untrained_model("me-d2n").train(training)
    model.backbone.stem.train(not training)
    before = get_state()
    loop.fit(model, accelerate=accelerate)
    assert get_state() == before
    result = evaluate(model, load_icon_set("validation"), 10)
    assert get_state() == before
    assert result.accuracy == evaluate(model.eval(), load_icon_set("validation"), 10).accuracy
