"""The constructed tasks have the stated structure, and their records show the stated effects."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from helpers import TINY

from cdfsl_core.data import constructed as data
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.errors import InputError
from cdfsl_core.experiments import records, runner
from cdfsl_core.experiments.constructed import CONSTRUCTED_EXPERIMENTS, GRID_RUNS
from cdfsl_core.experiments.constructed_diagnostics import (
    compute_color_fractions,
    evaluate_across_styles,
)
from cdfsl_core.experiments.registry import get_experiment
from cdfsl_core.experiments.results import Results
from cdfsl_core.presets import preset
from cdfsl_core.reports import constructed
from cdfsl_core.runs import load_run
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import create_untrained_model

ICONS = load_icon_set("validation_twins")
load_results = cache(Results.load)


def get_tiny_experiment(name):
    experiment = get_experiment(name)
    return replace(experiment, settings=experiment.settings.change(TINY))


def test_tinting_replaces_black_and_keeps_white():
    pixels = np.array([0, 255, 128], np.uint8).repeat(3).reshape(1, 1, 3, 3)
    tinted = data.tint_icons(pixels, np.array([[200, 0, 100]]))
    assert tinted[0, 0].tolist() == [[200, 0, 100], [255, 255, 255], [228, 128, 178]]


@pytest.mark.parametrize("probability", [0, 0.5, 1])
def test_each_cue_is_randomized_with_the_given_probability(probability):
    both_cues = data.create_tinted_set(ICONS).array
    for cue in ("random_shapes", "random_colors"):
        pixels = data.create_tinted_set(ICONS, **{cue: probability}).array
        is_changed = (pixels != both_cues).any((1, 2, 3))
        assert is_changed.mean() == pytest.approx(probability, abs=0.06)


def test_a_class_keeps_the_cue_that_is_not_randomized():
    shapes = data.create_tinted_set(ICONS, random_colors=1).array
    is_black, is_white = (ICONS.array == 0).all(-1), (ICONS.array == 255).all(-1)
    assert (shapes[is_black] < data.COLOR_LIMIT).all() and (shapes[is_white] == 255).all()

    colors = data.create_tinted_set(ICONS, random_shapes=1).array.min((1, 2))  # (images, 3)
    colors = colors.reshape(len(ICONS.classes), -1, 3)
    class_colors = colors.min(1, keepdims=True)
    assert (colors == class_colors).all(-1).mean() > 0.8  # a thin icon has no black pixel
    assert len(np.unique(class_colors, axis=0)) == len(ICONS.classes)


def test_the_conflict_splits_share_no_class_and_need_a_probability():
    settings = preset("tutorial", "me-d2n")
    splits = vars(data.create_conflict_splits(settings))
    classes = [name for key in splits.keys() - {"origin"} for name in splits[key].classes]
    assert len(classes) == len(set(classes))
    with pytest.raises(InputError, match="conflict=50"):
        data.create_conflict_splits(settings, conflict=50)


def test_unlabelled_dapn_gets_no_target_labels():
    experiment = get_tiny_experiment(f"{GRID_RUNS['DC + DS']}.images80")
    splits = experiment.load_splits()
    assert (len(splits.auxiliary.classes), len(splits.auxiliary)) == (1, 80)
    model = create_untrained_model(experiment.method, experiment.settings, splits)
    batch = BatchLoader(model.device, 32)(model.sample_batch(np.random.default_rng(0)))
    assert len(batch["auxiliary"].items) == len(batch["source"].items)
    assert list(model.compute_loss(batch, 0.5)) == ["loss", *model.loss_names]
    assert model.loss_names == ["ps", "dc", "ds"]


def test_episodes_across_styles_take_only_their_queries_from_the_target():
    model = load_run("icons/protonet").model
    reversed_order = data.create_array_set("reversed", ICONS.contents, ICONS.array[::-1])
    assert evaluate_across_styles(model, ICONS, ICONS, 50).accuracy > 80
    # Each style alone is as easy as before, but a class of one is another class of the other.
    assert evaluate_across_styles(model, ICONS, reversed_order, 50).accuracy < 35


def test_the_color_fraction_separates_shape_from_color():
    shape, color = torch.meshgrid(torch.tensor([0.0, 1]), torch.tensor([0.0, 1]), indexing="ij")
    activations = torch.stack([shape, color, shape + color, 0 * shape], dim=-1)
    assert compute_color_fractions(activations).tolist() == [0, 1, 0.5, 0]


def test_constructed_experiments_are_recorded_and_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "get_experiment", get_tiny_experiment)
    monkeypatch.setattr(records, "EPISODE_COUNT", 4)
    monkeypatch.setattr(records, "compute_style_tsne", lambda *arguments: {})  # the slowest part
    names = [f"{constructed.ME_D2N}.seed0", f"{GRID_RUNS['DC']}.seed0"]
    runner.run_experiments(names, tmp_path)
    for name in names:
        written = records.read_record(name, tmp_path / "records")
        assert written.keys() == records.read_record(name).keys()
    monkeypatch.delattr(runner, "create_record")
    runner.run_experiments(names, tmp_path)


def test_every_record_matches_the_constructed_images():
    splits_by_key = {}
    for name in CONSTRUCTED_EXPERIMENTS:
        experiment, record = get_experiment(name), records.read_record(name)
        key = experiment.target, experiment.settings.auxiliary
        splits = splits_by_key[key] = splits_by_key.get(key) or experiment.load_splits()
        config = RunConfig.create(experiment.method, experiment.settings, splits)
        assert record["identity"] == config.identity, name
        assert record["test"] == records.describe_test(config.settings, splits, {}), name


def test_constructed_seeds_do_not_enter_the_intervals_on_the_ordinary_icons():
    results = load_results()
    ordinary = {k: v for k, v in results.records.items() if k not in CONSTRUCTED_EXPERIMENTS}
    assert results.seed_std == Results(ordinary).seed_std


def test_the_recorded_gates_specialize_and_raise_the_accuracy():
    required_margins = {"ME-D2N over ME": 10, "Own gate over the other": 30}
    table = constructed.tabulate_gate_margins(load_results())
    assert [row["seeds"] for row in table] == [3] * 4
    for row in table:
        assert row["margin"] > required_margins[row["comparison"]]
    fractions = constructed.get_color_fractions(load_results())
    assert np.median(fractions["source"]) < 0.5 < np.median(fractions["target"])


def test_the_recorded_confusion_aligns_the_styles():
    across = constructed.tabulate_alignment_margins(load_results())[-1]
    assert (across["episodes"], across["seeds"]) == ("Across the styles", 3)
    assert across["margin"] > 10
    baseline_maps, aligned_maps = (
        constructed.get_seed_values(load_results(), GRID_RUNS[label], "maps", "after")
        for label in ("No domain loss", "DC")
    )
    for baseline, aligned in zip(baseline_maps, aligned_maps, strict=True):
        assert aligned["mixing"] > baseline["mixing"] + 20
