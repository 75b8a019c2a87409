"""The shipped runs, records and figures agree with the code and with each other."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation import evaluate, held_out
from cdfsl_core.evaluation.episodic import extract_set_features
from cdfsl_core.experiments.records import SHIPPED_RECORDS, compute_paired_difference, read_record
from cdfsl_core.experiments.registry import (
    EXPERIMENTS,
    ICON_EXPERIMENTS,
    PHOTOGRAPH_EXPERIMENTS,
    get_experiment,
)
from cdfsl_core.experiments.results import Results
from cdfsl_core.plots import me_d2n, results
from cdfsl_core.reports import gallery
from cdfsl_core.runs import load_run
from cdfsl_core.runs.checkpoints import read_tensors
from cdfsl_core.runs.config import RunConfig, select_used_settings
from cdfsl_core.runs.run import SHIPPED_RUNS, WEIGHTS_FILENAME
from cdfsl_core.settings import Settings

FIGURES = Path(__file__).parents[2] / "figures"


icons = cache(load_splits)


@pytest.mark.parametrize("name", Results.load().records)
def test_a_record_matches_its_preset_and_the_icons(name):
    experiment, record = get_experiment(name), read_record(name)
    settings = {
        key: value for key, value in record["identity"].items() if not key.startswith("the ")
    }
    assert settings == {"method": experiment.method} | select_used_settings(
        experiment.method, experiment.settings
    )
    if name in ICON_EXPERIMENTS:
        data = icons(
            Settings(images=experiment.settings.images, auxiliary=experiment.settings.auxiliary)
        )
        assert (
            record["identity"]
            == RunConfig.create(experiment.method, experiment.settings, data).identity
        )
    assert (record.get("test", {}) | record).items() >= experiment.test.items()
    assert len(record["novel"]["per_episode"]) == 1000
    assert np.mean(record["novel"]["per_episode"]) == pytest.approx(
        record["novel"]["accuracy"], abs=5e-3
    )


def test_the_figures_have_their_records_and_every_record_is_an_experiment_s():
    files = SHIPPED_RECORDS.rglob("*.json")
    names = {file.relative_to(SHIPPED_RECORDS).with_suffix("").as_posix() for file in files}
    names = {name for name in names if not name.startswith("classifier/")}
    assert {*ICON_EXPERIMENTS, *PHOTOGRAPH_EXPERIMENTS} <= names <= set(EXPERIMENTS)


@pytest.mark.parametrize("name", sorted(path.name for path in SHIPPED_RUNS.iterdir()))
def test_a_shipped_run_reproduces_its_recorded_scores(name):
    run, record = load_run(f"icons/{name}"), read_record(name)
    assert run.recipe.identity == record["identity"]
    accuracies = evaluate(run.model, held_out(run.recipe), 200).per_episode
    assert np.abs(accuracies - record["novel"]["per_episode"][:200]).mean() < 0.2
    weights, _ = read_tensors(SHIPPED_RUNS / name / WEIGHTS_FILENAME)
    assert {tensor.dtype for tensor in weights.values()} == {torch.float16, torch.int64}


@pytest.mark.parametrize(("method", "baseline"), [("me-d2n", "st-net"), ("dapn", "protonet")])
def test_each_paper_s_method_beats_its_source_only_baseline_by_six_points(method, baseline):
    assert compute_paired_difference(read_record(method), read_record(baseline))[0] >= 6


@torch.no_grad()
def test_the_shipped_dapn_conditions_on_predictions_above_chance():
    model = load_run("icons/dapn").model
    source = load_splits(model.settings).source.subsample_per_class(3)
    predictions = model.G(extract_set_features(model, source)).argmax(1).cpu()
    assert (predictions == source.labels).float().mean() > 0.25  # chance is 0.01


def test_figures_plot_the_recorded_numbers():
    plotted_records = [read_record(name) for name in ("st-net", "me-d2n")]
    for ax, split in zip(
        results.plot_both_domains(plotted_records).axes, ("source", "novel"), strict=True
    ):
        assert ax.yaxis.get_major_formatter().format_ticks([0, 1]) == ["St-Net", "ME-D2N"]
        assert [bar[0].get_xdata()[0] for bar in ax.containers] == [
            record[split]["accuracy"] for record in plotted_records
        ]
    counts = plotted_records[1]["filters"]
    bars = {
        group.get_label(): group.datavalues.tolist()
        for group in me_d2n.plot_filter_counts(counts).axes[0].containers
    }
    assert list(zip(bars["source"], bars["target"], strict=True)) == [
        tuple(group) for group in counts.values()
    ]
    final_target_fraction = (
        me_d2n.plot_gate_history(plotted_records[1]["history"]).axes[3].lines[-1].get_ydata()[-1]
    )
    assert final_target_fraction == pytest.approx(
        100 * counts["block 4"][1] / sum(counts["block 4"]), abs=0.5
    )


def test_the_committed_figures_are_the_ones_that_the_command_writes(tmp_path):
    gallery.write_gallery(tmp_path / "figures")
    written = sorted((tmp_path / "figures").iterdir())
    assert [path.name for path in written] == sorted(
        path.name for path in FIGURES.glob("[!.]*") if path.is_file()
    )
    for path in written:
        if path.suffix in (".csv", ".md"):
            assert path.read_text() == (FIGURES / path.name).read_text()
    assert not any(tmp_path.glob("cache/stages/*"))  # nothing was trained


def test_figures_never_overwrite_another_directory(tmp_path):
    (tmp_path / "README.md").write_text("# My project")
    with pytest.raises(InputError, match="holds other files"):
        gallery.write_gallery(tmp_path)
    assert (tmp_path / "README.md").read_text() == "# My project"
