"""Running experiments, with tiny settings."""

import csv
import shlex
from pathlib import Path

import pytest
from helpers import TINY

from cdfsl_core import presets
from cdfsl_core.errors import InputError
from cdfsl_core.experiments import records, runner
from cdfsl_core.experiments.constructed import CONSTRUCTED_EXPERIMENTS
from cdfsl_core.experiments.records import read_record
from cdfsl_core.experiments.registry import (
    ICON_EXPERIMENTS,
    IMAGENET_EXPERIMENTS,
    PHOTOGRAPH_EXPERIMENTS,
)
from cdfsl_core.reports import gallery
from cdfsl_core.runs.run import WEIGHTS_FILENAME


@pytest.fixture
def tiny_presets(monkeypatch):
    settings = {
        family: preset.change(TINY) for family, preset in presets.PRESETS["tutorial"].items()
    }
    monkeypatch.setitem(presets.PRESETS, "tutorial", settings)
    monkeypatch.setattr(records, "EPISODE_COUNT", 8)
    monkeypatch.setattr(records.analysis, "PROBE_IMAGES", 1)


def test_patterns_select_experiments():
    assert runner.select_experiments(["dapn.aux?", "dapn.aux1"]) == ["dapn.aux1", "dapn.aux3"]
    assert runner.select_experiments(["photographs"]) == list(dict.fromkeys(PHOTOGRAPH_EXPERIMENTS))
    with pytest.raises(InputError, match=r"Did you mean 'dapn\.no-arw'"):
        runner.select_experiments(["dapn.no-awr"])


def test_every_command_in_the_index_names_experiments():
    lines = (Path(__file__).parents[2] / "figures/README.md").read_text().splitlines()
    commands = [shlex.split(line.strip("`")) for line in lines if line.startswith("`cdfsl exp")]
    assert {
        name for arguments in commands for name in runner.select_experiments(arguments[5:])
    } >= {
        *ICON_EXPERIMENTS,
        *PHOTOGRAPH_EXPERIMENTS,
        *IMAGENET_EXPERIMENTS,
        *CONSTRUCTED_EXPERIMENTS,
    }


def test_an_experiment_with_a_shipped_record_is_not_run(tmp_path, cdfsl):
    cdfsl("experiments", "--out", tmp_path / "out", "me-d2n", "ours.seed?")
    assert not [path for path in (tmp_path / "out").rglob("[!.]*") if path.is_file()]


def test_a_record_is_rewritten_only_when_its_settings_change(tiny_presets, tmp_path, monkeypatch):
    names = ["joint", "joint.1shot", "me-d2n.grouped.test-blind"]
    runner.run_experiments(names, tmp_path)
    joint, one_shot, student = (read_record(name, tmp_path / "records") for name in names)
    assert (joint["shots"], one_shot["shots"]) == (5, 1)
    assert len(list(tmp_path.glob(f"runs/joint-*/{WEIGHTS_FILENAME}"))) == 1  # `shots` is unused
    assert (student["identity"]["protocol"], student["protocol"]) == ("published", "blind")

    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "records").iterdir()}
    changed = presets.PRESETS["tutorial"]["me-d2n"].change({"student.steps": 3})
    monkeypatch.setitem(presets.PRESETS["tutorial"], "me-d2n", changed)
    runner.run_experiments(names, tmp_path)
    assert [path.stem for path in written if path.stat().st_mtime_ns != written[path]] == names[-1:]


def test_tsne_snapshots_do_not_change_a_run(tiny_presets, tmp_path, monkeypatch):
    name = "dapn.seed1"
    runner.run_experiments([name], tmp_path / "with_snapshots")
    monkeypatch.setattr(runner, "TSNE_SNAPSHOT_RUNS", {})
    runner.run_experiments([name], tmp_path / "without_snapshots")
    with_snapshots, without_snapshots = (
        read_record(name, tmp_path / variant / "records")
        for variant in ("with_snapshots", "without_snapshots")
    )
    assert "map" in with_snapshots["history"][0] and "map" not in without_snapshots["history"][0]
    assert with_snapshots["novel"] == without_snapshots["novel"]


def test_retraining_plots_the_figures_from_new_runs(tiny_presets, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "ICON_EXPERIMENTS", ["me-d2n", "dapn"])
    monkeypatch.setattr(gallery, "SECTIONS", {"Overview": gallery.SECTIONS["Overview"]})
    monkeypatch.setattr(records, "EPISODE_COUNT", 1000)  # to pair with the shipped records
    monkeypatch.setattr(runner, "DIAGNOSTIC_RUNS", [])
    monkeypatch.setattr(
        "cdfsl_core.experiments.claims.build_scorecard", lambda results: [{"needs": "every run"}]
    )
    gallery.write_gallery(tmp_path / "out", retrain=True)
    assert (
        len(list((tmp_path / "out/runs").glob(f"*/{WEIGHTS_FILENAME}"))) == 7
    )  # with their stages
    with (tmp_path / "out/experiments.csv").open() as file:
        reported_accuracies = {
            row["experiment"]: float(row["novel_accuracy"]) for row in csv.DictReader(file)
        }
    for name in gallery.ICON_EXPERIMENTS:
        record = read_record(name, tmp_path / "out/records")
        assert record["identity"]["backbone.width"] == 4
        assert reported_accuracies[name] == pytest.approx(record["novel"]["accuracy"], abs=0.006)
