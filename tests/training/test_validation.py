"""Validation during training, live curves, the best weights, and extending a run."""

import csv
import importlib.util
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import make_test_settings

from cdfsl_core import Trainer, evaluate, load_run, load_splits
from cdfsl_core.cli.train import add_default_validation
from cdfsl_core.errors import InputError
from cdfsl_core.methods.joint import Joint
from cdfsl_core.methods.pretrain import ResNet10
from cdfsl_core.training import curves, loop, validation

VALIDATED = {"validation.count": 3, "validation.episodes": 4}


@pytest.fixture(scope="module")
def data():
    splits = load_splits(make_test_settings("ours"))
    return replace(
        splits,
        source=splits.source.select_classes(splits.source.classes[:6]),
        auxiliary=splits.auxiliary.select_classes(splits.auxiliary.classes[:6]),
        validation=splits.validation.select_classes(splits.validation.classes[:5]),
    )


def train_resnet(data, out=None, changes=None, callback=None, extend=None):
    settings = make_test_settings("resnet10", {"pretrain.steps": 6} | (changes or {}))
    return Trainer(data, callback=callback).train("resnet10", settings, out, extend)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


def set_accuracies(monkeypatch, *accuracies):
    results = (SimpleNamespace(accuracy=accuracy, ci95=1) for accuracy in accuracies)
    monkeypatch.setattr(validation, "evaluate", lambda *args, **kwargs: next(results))


def read_curves(directory):
    with open(directory / "curves.csv") as file:
        return list(csv.DictReader(file))


def stop_at_row_5(model, row):
    if row == 5:
        raise KeyboardInterrupt
    return {}


@pytest.mark.parametrize("method", ["st-net", "ours"])  # `ours` has work after its last step
def test_validation_keeps_the_weights_and_ends_with_the_run_s_score(method, data):
    settings = make_test_settings(method, {"st_net.steps": 7, "ours.steps": 7, "shots": 1})
    expected = Trainer(data).train(method, settings)
    run = Trainer(data).train(method, settings.change(VALIDATED))
    assert_same_weights(run, expected)
    assert run.recipe.identity == expected.recipe.identity and not expected.validation_history
    assert [row["step"] for row in run.validation_history] == [3, 5, 7]
    accuracy = evaluate(run.model, data.validation, 4).accuracy
    assert run.validation_history[-1]["accuracy"] == pytest.approx(accuracy)


def test_the_best_weights_and_the_curves_survive_an_interruption(data, tmp_path, monkeypatch):
    changes = VALIDATED | {"validation.keep_best": True, "pretrain.decay": "constant"}
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    set_accuracies(monkeypatch, 60, 70, 65)
    with pytest.raises(KeyboardInterrupt):
        train_resnet(data, tmp_path / "run", changes, stop_at_row_5)
    assert [row["validation_accuracy"] for row in read_curves(tmp_path / "run")] == [
        "",
        "60",
        "",
        "70",
    ]
    train_resnet(data, tmp_path / "run", changes)

    run = load_run(tmp_path / "run")
    assert_same_weights(
        run, train_resnet(data, None, {"pretrain.steps": 4, "pretrain.decay": "constant"})
    )
    assert [row["step"] for row in run.validation_history if row.get("kept")] == [4]
    losses = [float(row["loss"]) for row in read_curves(tmp_path / "run")]
    assert losses == [row["loss"] for row in run.history] and len(losses) == 6
    with pytest.raises(InputError, match="holds another run"):
        train_resnet(data, tmp_path / "run", changes | {"validation.keep_best": False})

    longer = {"pretrain.steps": 8, "pretrain.decay": "constant"}
    extended = train_resnet(data, tmp_path / "longer", longer, extend=tmp_path / "run")
    assert [row["step"] for row in extended.history] == list(range(1, 9))
    assert [(row["step"], "kept" in row) for row in extended.validation_history] == [
        (2, False),
        (4, False),
    ]


def test_tensorboard_shows_each_step_once_after_a_restart(data, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(KeyboardInterrupt):
        train_resnet(data, tmp_path / "run", VALIDATED, stop_at_row_5)
    run = train_resnet(data, tmp_path / "run", VALIDATED)
    accumulator = events.EventAccumulator(str(tmp_path / "run")).Reload()
    losses = [event.value for event in accumulator.Scalars("loss")]
    assert losses == pytest.approx([row["loss"] for row in run.history])
    assert [event.step for event in accumulator.Scalars("validation_accuracy")] == [2, 4, 6]


def test_without_tensorboard_only_the_csv_file_is_written(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        writer = curves.CurveWriter(tmp_path, use_tensorboard=True)
    writer.write([{"step": 1, "loss": 0.5, "block4": [0.1, 0.9]}])
    assert [path.name for path in tmp_path.iterdir()] == ["curves.csv"]
    assert (tmp_path / "curves.csv").read_text().splitlines()[1] == "1,0.5,,"


def test_validation_that_the_data_cannot_supply_is_refused_before_training(data, tmp_path):
    with pytest.raises(InputError, match="Cannot validate.*too few for 6-way"):
        train_resnet(data, tmp_path / "run", VALIDATED | {"ways": 6})
    with pytest.raises(InputError, match=r"use --set test_queries=\d+\. .*keep_best=false"):
        train_resnet(data, None, VALIDATED | {"test_queries": 50, "validation.keep_best": True})
    with pytest.raises(InputError, match="keep_best needs validation"):
        train_resnet(data, tmp_path / "run", {"validation.keep_best": True})
    assert not (tmp_path / "run").exists()


def test_an_extended_run_continues_from_the_finished_one_and_keeps_it(data, tmp_path):
    short, long = tmp_path / "short", tmp_path / "long"
    finished = train_resnet(data, short, {"pretrain.steps": 3})
    files = {path: path.read_bytes() for path in short.iterdir()}
    for out, changes, extend, message in [
        (short, {}, None, "add --extend"),
        (short, {}, short, "holds another run"),
        (long, {"pretrain.steps": 3}, short, "has 3 steps"),
        (long, {"seed": 1}, short, "differs in seed"),
    ]:
        with pytest.raises(InputError, match=message):
            train_resnet(data, out, changes, extend=extend)

    extended = train_resnet(data, long, {"pretrain.lr": 1e-9}, extend=short)
    assert extended.history[:3] == finished.history and len(read_curves(long)) == 6
    torch.testing.assert_close(extended.model.classifier.weight, finished.model.classifier.weight)
    assert {path: path.read_bytes() for path in short.iterdir()} == files
    with pytest.raises(InputError, match="the extended run"):  # it is not a run of 6 steps
        train_resnet(data, long, {"pretrain.lr": 1e-9})


def test_an_extension_keeps_its_initial_weights_if_they_score_best(data, tmp_path, monkeypatch):
    short, long = tmp_path / "short", tmp_path / "long"
    finished = train_resnet(data, short, {"pretrain.steps": 3})
    changes = VALIDATED | {"validation.keep_best": True}
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    set_accuracies(monkeypatch, 70, 60, 65)
    with pytest.raises(KeyboardInterrupt):
        train_resnet(data, long, changes, stop_at_row_5, extend=short)
    extended = train_resnet(data, long, changes, extend=short)
    assert_same_weights(load_run(long), finished)
    steps = [(row["step"], "kept" in row) for row in extended.validation_history]
    assert steps == [(3, True), (4, False), (6, False)]

    train_resnet(data, tmp_path / "longer", {"pretrain.steps": 7}, extend=long)
    config = load_run(tmp_path / "longer").recipe
    assert config.lineage["extended.pretrain.steps"] == 6
    assert config.lineage["extended.extended.pretrain.steps"] == 3
    assert config.is_selected_by_validation and not finished.recipe.is_selected_by_validation


def test_a_run_without_steps_is_extended_but_not_after_an_edit(data, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "cdfsl_core")  # the announcement then reads the empty history
    train_resnet(data, tmp_path / "initial", {"pretrain.steps": 0})
    extended = train_resnet(data, tmp_path / "short", extend=tmp_path / "initial")
    assert_same_weights(extended, train_resnet(data))
    monkeypatch.setattr(ResNet10, "get_learning_rate", lambda self, name: 0.5)
    with pytest.raises(InputError, match="The code of resnet10 has changed since the run"):
        train_resnet(data, tmp_path / "long", {"pretrain.steps": 7}, extend=tmp_path / "short")


def test_keep_best_depends_on_the_test_code_and_leaves_earlier_stages_reusable(data, monkeypatch):
    settings = make_test_settings("joint", {"shots": 1, "ways": 3})
    best_settings = settings.change(VALIDATED | {"validation.keep_best": True})
    plain, best = (Trainer(data).create_run_config("joint", s) for s in (settings, best_settings))
    stages = [config.create_stage_config("resnet10", data) for config in (plain, best)]
    assert stages[0] == stages[1]
    monkeypatch.setattr(Joint, "compute_logits", ResNet10.compute_logits)
    assert Trainer(data).create_run_config("joint", settings).code == plain.code
    assert Trainer(data).create_run_config("joint", best_settings).code != best.code


def test_a_failing_validation_ends_training_only_with_keep_best(data, monkeypatch, caplog):
    def record_loss(self, batch, progress):
        losses = compute_loss(self, batch, progress)
        self.last_loss = losses["loss"].item()  # the validated copy lacks this attribute
        return losses

    compute_loss = ResNet10.compute_loss
    monkeypatch.setattr(ResNet10, "compute_loss", record_loss)
    monkeypatch.setattr(ResNet10, "on_train_end", lambda self: self.last_loss)
    assert_same_weights(train_resnet(data, changes=VALIDATED), train_resnet(data))
    assert caplog.text.count("Validation failed, and training continues") == 1
    with pytest.raises(AttributeError, match="last_loss"):
        train_resnet(data, changes=VALIDATED | {"validation.keep_best": True})


def test_a_metric_of_the_user_may_be_called_validation(data, tmp_path):
    run = train_resnet(data, tmp_path / "run", callback=lambda model, row: {"validation": 0.5})
    assert not run.validation_history and read_curves(tmp_path / "run")[0]["validation"] == "0.5"


def test_the_command_omits_validation_that_the_data_cannot_supply(data):
    settings = make_test_settings("joint", {"joint.steps": 300})
    assert add_default_validation("joint", settings, data).validation.count == 3
    for changes in ({"ways": 6}, {"test_queries": 50}):
        assert add_default_validation("joint", settings.change(changes), data).validation.count == 0


def test_the_command_validates_on_request_and_extends_with_the_stored_settings(cdfsl, tmp_path):
    command = ["train", "joint", "--set=joint.steps=2", "--set=joint.batch=4", "--shots=1"]
    assert cdfsl(*command, "--set=auxiliary.draw=3", "--out", tmp_path / "short") == ""
    command = ["train", "joint", "--extend", tmp_path / "short", "--set=joint.steps=3"]
    command += ["--keep-best", "--set=validation.episodes=2", "--out", tmp_path / "long"]
    assert cdfsl(*command) == ""
    short, long = load_run(tmp_path / "short"), load_run(tmp_path / "long")
    assert long.history[0] == short.history[0] and not short.validation_history
    assert [row["step"] for row in long.validation_history] == [2, 3]
    assert long.validation_history[0]["accuracy"] == pytest.approx(
        evaluate(short.model, load_splits(short.recipe.settings).validation, 2).accuracy
    )
    assert long.recipe.fingerprints["auxiliary"] == short.recipe.fingerprints["auxiliary"]
    assert long.recipe.settings.shots == 1
