"""The tables and figures show the shipped records."""

import numpy as np
import pytest

from cdfsl_core.experiments.records import read_record
from cdfsl_core.experiments.registry import CARS_SCALES
from cdfsl_core.experiments.results import Results, get_training_minutes
from cdfsl_core.reports import charts, photographs, tables


@pytest.fixture(scope="module")
def results():
    return Results.load()


def get_plotted_accuracies(ax):
    return [container[0].get_xdata()[0] for container in ax.containers]


def test_published_and_measured_accuracies_have_separate_columns(results):
    table = tables.tabulate_paper_table(results, "me-d2n", 1, shots=1)
    rows = {row["method"]: row for row in table}
    assert rows["GNN"]["icons_accuracy"] == rows["St-Net"]["icons_accuracy"]
    assert rows["LRP"]["published_Cars"] == 32.78
    record = results.records["m-fwt.1shot"]
    assert record["shots"] == 1
    assert rows["M-FWT"]["icons_accuracy"] == pytest.approx(record["novel"]["accuracy"], abs=0.01)
    assert rows["M-FWT"]["icons_seeds"] == 1


def test_a_missing_source_score_gives_empty_cells():
    record = read_record("dapn")
    del record["source"]
    header, cells = tables.format_cells(tables.tabulate_accuracies(Results({"dapn": record})))
    row = dict(zip(header, cells, strict=True))
    assert (row["source_accuracy"], row["source_ci95"]) == ("", "")
    assert row["novel_accuracy"] == f"{record['novel']['accuracy']:.2f}"


def test_the_scorecard_figure_marks_margins_without_an_interval():
    results = Results({name: read_record(name) for name in ("me-d2n", "m-base")})
    figure = charts.plot_scorecard(results, "me-d2n")
    _, measured_ax = figure.axes
    assert {container[0].get_marker() for container in measured_ax.containers} == {"x"}
    assert not any(container.has_xerr for container in measured_ax.containers)
    assert figure.legends[0].texts[-1].get_text() == "no interval"


@pytest.mark.parametrize("panels", [charts.ME_D2N_ABLATION_PANELS, charts.HEADLINE_PANELS])
def test_panels_plot_the_mean_over_seeds(results, panels):
    first_rows = next(iter(panels.values()))
    expected = [
        np.mean([record["novel"]["accuracy"] for record in results.get_seed_records(name)])
        for name in first_rows.values()
    ]
    first_ax = charts.plot_comparison(results, panels).axes[0]
    assert get_plotted_accuracies(first_ax) == pytest.approx(expected, abs=0.01)


def test_published_and_measured_accuracies_have_separate_panels(results):
    measured_ax, published_ax = photographs.plot_against_published(results, "cars").axes
    names = photographs.create_target_rows("cars").values()
    expected = [results.records[name]["novel"]["accuracy"] for name in names]
    assert get_plotted_accuracies(measured_ax) == pytest.approx(expected, abs=0.01)
    assert published_ax.get_title().startswith("Published")
    assert get_plotted_accuracies(published_ax) == [46.26, 52.32, 63.27, 69.17]


def test_cars_scale_labels_match_the_recorded_settings(results):
    for (image_size, steps), variants in CARS_SCALES.items():
        identity = results.records[f"cars/joint{variants}"]["identity"]
        assert (identity["images.size"], identity["pretrain.steps"]) == (image_size, steps)
        assert 4 * identity["joint.steps"] == steps


def test_on_photographs_each_method_exceeds_its_source_only_baseline(results):
    recipe_margins = []
    for target, paper in photographs.TARGET_PAPERS.items():
        source_only, _ = photographs.BASELINES[paper]
        margin, ci95 = results.compute_margin(f"{target}/{paper}", f"{target}/{source_only}")
        assert margin > ci95
        recipe_margin, _ = results.compute_margin(f"{target}/ours", f"{target}/resnet10")
        recipe_margins.append(recipe_margin)
    assert np.mean(recipe_margins) >= 10


def test_our_recipe_has_the_documented_margin_and_training_time(results):
    for recipe, baseline in tables.select_strongest_baselines(results):
        margin, _ = results.compute_margin(recipe, baseline)
        assert margin >= (0 if recipe.startswith("ours-18") else 4)
    assert get_training_minutes("ours") < 0.55 * get_training_minutes("me-d2n")
