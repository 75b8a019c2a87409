"""Stored weights and records are reused only for the same code, data and test."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import make_class_sizes, make_test_settings, write_noise_classes

from cdfsl_core import Trainer, evaluate, load_run, load_splits, preset
from cdfsl_core.errors import InputError
from cdfsl_core.experiments import records
from cdfsl_core.experiments.records import get_record, read_record
from cdfsl_core.experiments.registry import get_experiment
from cdfsl_core.methods import METHODS, dapn, teachers
from cdfsl_core.methods.dapn import DAPN
from cdfsl_core.methods.ours import Ours
from cdfsl_core.methods.pretrain import ResNet10
from cdfsl_core.models.alignment import Conditioning
from cdfsl_core.models.resnet import ResidualUnit
from cdfsl_core.runs.run import SHIPPED_RUNS
from cdfsl_core.training.code_fingerprint import (
    FORMAT1_FINGERPRINTS,
    compute_code_fingerprint,
    is_format1_code,
)
from cdfsl_core.training.run_directory import contains_run
from cdfsl_core.utils.version import VERSION


def scale_result(monkeypatch, owner, name, factor=1.001):
    """Edits a function, so that it returns a slightly different tensor."""
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: factor * function(*args))


def smooth_teacher_labels(monkeypatch):
    monkeypatch.setattr(
        teachers,
        "episode_loss",
        lambda logits, labels: F.cross_entropy(logits, labels, label_smoothing=0.01),
    )


def edit_last_steps(monkeypatch):
    compute_loss = ResNet10.compute_loss

    def compute_edited_loss(self, batch, progress):
        return {"loss": compute_loss(self, batch, progress)["loss"] * (2 if progress > 0.9 else 1)}

    monkeypatch.setattr(ResNet10, "compute_loss", compute_edited_loss)


CHANGED_SINCE_FORMAT1 = ("relationnet", "relationnet-18", "meta-fdmixup")
EDITS = {
    "a teacher's loss": ("me-d2n", smooth_teacher_labels),
    "a model": ("me-d2n", lambda patch: scale_result(patch, ResidualUnit, "forward")),
    "a branch of a model": ("dapn", lambda patch: scale_result(patch, Conditioning, "forward")),
    "a learning rate": ("dapn", lambda patch: scale_result(patch, DAPN, "get_learning_rate")),
    "the last steps": ("st-net", edit_last_steps),
}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_computes_what_it_did_for_its_record(method):
    """If this fails, the shipped runs and records of `method` no longer describe its code."""
    record, settings = read_record(method), get_experiment(method).settings
    assert compute_code_fingerprint(method, settings) == record["code"][-1]
    assert compute_code_fingerprint(method, settings, testing=True) == record["test_code"]
    if method in json.loads(FORMAT1_FINGERPRINTS.read_bytes()):
        assert is_format1_code(method, record["code"][-1]) == (method not in CHANGED_SINCE_FORMAT1)


@pytest.mark.parametrize("method", ["resnet10", "resnet18", "joint", "ours"])
def test_settings_that_a_stage_does_not_use_keep_its_fingerprint(method):
    changed = make_test_settings(method, {"shots": 1, "ways": 3, "queries": 1, "dapn.map_size": 2})
    expected = compute_code_fingerprint(method, make_test_settings(method))
    assert compute_code_fingerprint(method, changed) == expected


def test_an_edit_to_an_ablation_s_branch_does_not_get_its_shipped_record(monkeypatch):
    trainer = Trainer(load_splits(preset("tutorial", "dapn")))
    assert get_record("dapn.daa", trainer) == read_record("dapn.daa")
    monkeypatch.setattr(Trainer, "load_or_train_stage", lambda *args: None)
    monkeypatch.setattr(records, "create_record", lambda *args, **test: "measured")
    scale_result(monkeypatch, dapn, "nearest_neighbor_logits")
    assert get_record("dapn.daa", trainer) == "measured"


@pytest.mark.parametrize("method", ["graph-head", "me-d2n", "dapn"])
def test_a_fingerprint_is_reproducible_under_the_paper_preset(method):
    settings = preset("paper", METHODS[method].model.family, shots=1)
    first = compute_code_fingerprint(method, settings)
    torch.manual_seed(1)
    with torch.inference_mode():
        assert compute_code_fingerprint(method, settings) == first


@pytest.mark.parametrize("edit", EDITS)
def test_edited_code_does_not_get_shipped_weights(edit, monkeypatch):
    method, apply_edit = EDITS[edit]
    settings = preset("tutorial", METHODS[method].model.family)
    trainer = Trainer(load_splits(settings))
    assert contains_run(SHIPPED_RUNS / method, trainer.create_run_config(method, settings))
    apply_edit(monkeypatch)
    assert not contains_run(SHIPPED_RUNS / method, trainer.create_run_config(method, settings))


def test_work_after_the_last_step_is_part_of_the_fingerprint(monkeypatch):
    before = compute_code_fingerprint("ours", make_test_settings("ours"))
    monkeypatch.setattr(Ours, "on_train_end", lambda self: None)
    assert compute_code_fingerprint("ours", make_test_settings("ours")) != before


def test_an_edited_teacher_is_trained_again_and_an_old_output_is_refused(tmp_path, monkeypatch):
    settings = make_test_settings("me-d2n")
    trainer = Trainer(load_splits(settings))
    before = trainer.train("me-d2n", settings, tmp_path / "run")
    assert json.loads((tmp_path / "run/run.json").read_bytes())["version"] == VERSION
    smooth_teacher_labels(monkeypatch)
    with pytest.raises(InputError, match="the code of graph-head has changed"):
        trainer.train("me-d2n", settings, tmp_path / "run")
    after = trainer.train("me-d2n", settings)
    assert not torch.equal(*(run.model.teachers[0].head.output.weight for run in (before, after)))
    assert len(list(tmp_path.glob("cache/stages/st-net-*"))) == 2
    assert len(list(tmp_path.glob("cache/stages/resnet10-*"))) == 1
    assert load_run(tmp_path / "run").history == before.history


def test_a_refactoring_keeps_the_weights(monkeypatch):
    def compute_negative_log_likelihood(scores, targets):
        return -scores.log_softmax(1).gather(1, targets[:, None]).mean()

    settings = preset("tutorial", "me-d2n")
    monkeypatch.setattr(teachers, "episode_loss", compute_negative_log_likelihood)
    config = Trainer(load_splits(settings)).create_run_config("st-net", settings)
    assert contains_run(SHIPPED_RUNS / "st-net", config)


def test_a_run_of_format_1_is_reused_with_its_own_settings(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "format1/run", tmp_path / "run")
    stored = load_run(directory)
    config = stored.recipe
    run = Trainer(load_splits(config.settings)).train(config.method, config.settings, directory)
    assert run.history == stored.history and not any(tmp_path.glob("cache/stages/*"))


def test_a_reused_stage_is_scored_on_the_caller_s_task():
    settings = preset("tutorial", "dapn", shots=1)
    data = load_splits(settings)
    result = evaluate(Trainer(data).load_or_train("resnet18", settings).model, data.validation, 500)
    assert result.sampler.shots == 1 and result.accuracy == pytest.approx(59.8, abs=0.3)


def test_a_record_is_reused_only_for_its_own_test(tmp_path, monkeypatch):
    settings = preset("tutorial", "me-d2n")
    trainer = Trainer(load_splits(settings))
    shipped = read_record("st-net")
    assert get_record("st-net", trainer) == shipped

    assert get_record("st-net", trainer, changes={"shots": 1}) == read_record("st-net.1shot")

    monkeypatch.setattr(records, "create_record", lambda *args, **test: "measured")
    assert get_record("st-net", trainer, changes={"test_queries": 7}) == "measured"
    scale_result(monkeypatch, teachers.GraphNet, "compute_logits")
    assert get_record("st-net", trainer) == "measured"


def test_a_source_only_run_scores_at_chance_on_a_target_of_noise(tmp_path):
    settings = preset("tutorial", "me-d2n")
    noise = write_noise_classes(tmp_path / "noise", make_class_sizes("c", 20, 14))
    record = get_record("resnet10", Trainer(load_splits(settings, target=noise)))
    assert record["novel"]["accuracy"] == pytest.approx(20, abs=6)


def test_training_classes_are_not_recorded_as_test_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "EPISODE_COUNT", 4)
    settings = make_test_settings("resnet10")
    data = load_splits(
        settings, source=write_noise_classes(tmp_path / "source", make_class_sizes("s", 6, 14))
    )
    record = records.create_record(Trainer(data).train("resnet10", settings), data)
    assert "novel" in record and "source" not in record
