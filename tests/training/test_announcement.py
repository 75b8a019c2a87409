"""Before training, the missing stages are named with a reason and a time."""

import itertools
import logging
from dataclasses import replace

import pytest
import torch
from helpers import make_class_sizes, make_test_settings, write_noise_classes

from cdfsl_core import Trainer, load_splits, preset, stages
from cdfsl_core.methods import teachers
from cdfsl_core.training import announcement, estimate, loop
from cdfsl_core.training.stage_store import StageStore


class TrainingStarted(Exception):
    pass


@pytest.fixture
def announce(monkeypatch, capsys):
    """Returns the lines that a notebook prints before the first step, at 0.5 s a step."""

    def raise_training_started(*args, **kwargs):
        raise TrainingStarted

    def capture_lines(function, *args):
        with monkeypatch.context() as patch, pytest.raises(TrainingStarted):
            patch.setattr(stages, "fit", raise_training_started)
            patch.setattr(announcement, "is_notebook", lambda: True)
            patch.setattr(announcement.log, "isEnabledFor", lambda level: False)
            patch.setattr(announcement, "estimate_seconds", lambda *args: 0.5 * args[-1])
            function(*args)
        return capsys.readouterr().out.splitlines()

    return capture_lines


def test_only_the_missing_stages_are_announced_with_their_times(announce):
    settings = preset("tutorial", "me-d2n").change({"tt_net.steps": 40_000})
    assert announce(Trainer(load_splits(settings)).train, "me-d2n", settings) == [
        "About to train:",
        "  tt-net, 40,000 steps: no stored run has its settings (tt_net.steps is 40000, not 600)",
        "  me-d2n, 800 steps",
        "Estimated time on cpu:",
        "  tt-net: 6 hours",
        "  me-d2n: 7 minutes",
        "  total: 6 hours",
        "Reusing graph-head from the shipped run icons/graph-head",
        "Reusing st-net from the shipped run icons/st-net",
        "Reusing graph-head from the shipped run icons/graph-head",
    ]


def test_a_short_requested_run_is_not_announced_in_a_notebook(announce):
    settings = preset("tutorial", "me-d2n")
    trainer = Trainer(load_splits(settings))
    assert announce(trainer.train, "resnet10", settings) == []
    lines = announce(trainer.train, "resnet10", settings.change({"pretrain.steps": 3600}))
    assert lines[1:] == [
        "  resnet10, 3,600 steps",
        "Estimated time on cpu:",
        "  resnet10: 30 minutes",
    ]


def test_other_data_and_edited_code_are_given_as_reasons(announce, tmp_path, monkeypatch):
    settings = preset("tutorial", "me-d2n")
    source = write_noise_classes(tmp_path / "source", make_class_sizes("s", 2, 2))
    lines = announce(Trainer(load_splits(settings, source)).load_or_train, "resnet10", settings)
    assert lines[1:] == [
        "  resnet10, 1,000 steps: no stored run has its data",
        "Estimated time: under 10 minutes",
    ]
    monkeypatch.setattr(teachers, "episode_loss", lambda logits, labels: logits.square().mean())
    lines = announce(Trainer(load_splits(settings)).load_or_train, "graph-head", settings)
    assert lines[1] == "  graph-head, 500 steps: its code, or an earlier stage's, has changed"


def test_another_number_of_processes_is_not_reported_as_edited_code():
    settings = make_test_settings("resnet10")
    config = Trainer(load_splits(settings)).load_or_train("resnet10", settings).recipe
    reason = StageStore(None, []).explain_missing_run(replace(config, processes=2))
    assert reason == "the cached run had another number of processes"


def test_a_resumed_run_announces_its_remaining_steps(announce, tmp_path, monkeypatch):
    def stop_at_row_3(model, row):
        if row == 3:
            raise KeyboardInterrupt
        return {}

    settings = make_test_settings("resnet10", {"pretrain.steps": 9})
    data = load_splits(settings)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        Trainer(data, callback=stop_at_row_3).load_or_train("resnet10", settings)
    lines = announce(Trainer(data).load_or_train, "resnet10", settings)
    assert lines[1].startswith("  resnet10, 7 steps")


def test_timing_changes_neither_the_generator_nor_the_weights(tmp_path, monkeypatch, caplog):
    settings = make_test_settings("graph-head")
    data = load_splits(settings)
    caplog.set_level(logging.WARNING, "cdfsl_core")
    expected = Trainer(data, stage_directory=tmp_path / "a").train("graph-head", settings)

    caplog.set_level(logging.INFO, "cdfsl_core")
    monkeypatch.setattr(announcement, "MIN_TIMED_STEPS", 1)
    state = torch.get_rng_state()
    run = Trainer(data, stage_directory=tmp_path / "b").train("graph-head", settings)
    assert "total:" in caplog.text and torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(run.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0)


def test_the_estimate_is_the_time_of_a_step_times_the_steps(monkeypatch):
    settings = make_test_settings("resnet10")
    data = load_splits(settings)
    config = Trainer(data).create_run_config("resnet10", settings)
    monkeypatch.setattr(estimate, "monotonic", itertools.count(step=3).__next__)
    assert estimate.estimate_seconds(config, data, torch.device("cpu"), 1000) == 3000


def test_ppa_s_estimate_does_not_extract_the_whole_source(monkeypatch):
    settings = make_test_settings("ppa")
    data = load_splits(settings)
    config = Trainer(data).create_run_config("ppa", settings)
    monkeypatch.delattr("cdfsl_core.methods.base.Method.extract_frozen_features")
    assert estimate.estimate_seconds(config, data, torch.device("cpu"), 1000) > 0
