"""`cdfsl plot`: which figures a run gets, and what they show."""

import shutil
from pathlib import Path

import matplotlib
import pytest
from helpers import make_class_sizes, write_noise_classes

from cdfsl_core import load_run
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation.analysis import count_filters
from cdfsl_core.reports.run_figures import plot_run

HISTORY = [{"step": step, "seconds": 1.0, "loss": 3.0 - step} for step in (1, 2)]
GATE_METRICS = {"block3": [0.4] * 16, "block4": [0.6] * 32}
DAPN_METRICS = {"ps": 1.0, "w_ps": -0.5}


@pytest.fixture
def target(tmp_path):
    """The smallest target with a probe: two novel classes, of two images."""
    return write_noise_classes(tmp_path / "target", make_class_sizes("a", 8, 2))


@pytest.mark.parametrize(
    ("method", "metrics", "expected_names", "tsne_panel_count"),
    [
        ("me-d2n", GATE_METRICS, ["curves", "filter_counts", "gates", "tsne"], 3),
        ("me", {}, ["curves", "tsne"], 1),
        ("dapn", DAPN_METRICS, ["curves", "loss_weights", "tsne"], 2),
        ("relationnet", {}, ["curves", "tsne"], 1),  # its features are unpooled maps
    ],
)
def test_a_method_gets_the_figures_that_apply(
    save_run, target, method, metrics, expected_names, tsne_panel_count
):
    save_run("run", method, history=[row | metrics for row in HISTORY], target=target)
    expected_style = dict(matplotlib.rcParams)
    figures = plot_run("run")
    assert dict(matplotlib.rcParams) == expected_style
    assert list(figures) == expected_names
    assert figures["curves"].axes[0].lines[0].get_xydata().tolist() == [[1, 2], [2, 1]]
    assert [ax.get_xlabel()[:5] for ax in figures["tsne"].axes] == ["probe"] * tsne_panel_count
    if "filter_counts" in figures:
        source_bars, _ = figures["filter_counts"].axes[0].containers
        counts = count_filters(load_run("run").model).values()
        assert list(source_bars.datavalues) == [source for source, _ in counts]


def test_negative_and_sparse_metrics_are_visible(save_run, target):
    history = [HISTORY[0] | {"w": -2.0}, HISTORY[1] | {"w": -1.0, "rare": 0.0}]
    _, negative_ax, sparse_ax = plot_run(save_run("run", history=history, target=target))[
        "curves"
    ].axes
    assert negative_ax.get_ylim()[0] <= -2 and negative_ax.get_ylim()[1] >= -1
    assert sparse_ax.lines[0].get_xydata().tolist() == [[2, 0]]
    assert sparse_ax.lines[0].get_marker() == "o"


def test_the_validation_curve_marks_the_kept_step(save_run, target):
    history = [
        HISTORY[0] | {"validation": {"accuracy": 60.0, "ci95": 1.0, "kept": True}},
        HISTORY[1] | {"validation": {"accuracy": 55.0, "ci95": 1.0}},
    ]
    figure = plot_run(save_run("run", history=history, target=target))["validation"]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1, 60], [2, 55]]
    assert figure.legends[0].texts[0].get_text() == "kept: step 1"


def test_a_long_name_fits_and_the_legend_covers_no_bar(save_run, target):
    name = "a$_$" + "-weight_decay" * 12
    save_run(name, "me-d2n", {"student.gated_blocks": 1}, target=target)
    figure = plot_run(name)["filter_counts"]
    figure.draw_without_rendering()
    (title,), (ax,) = figure.texts, figure.axes
    extent = title.get_window_extent()
    assert extent.x0 >= 0 and extent.x1 <= figure.bbox.x1 and not extent.overlaps(ax.bbox)
    legend_extent = ax.get_legend().get_window_extent()
    assert not any(legend_extent.overlaps(a.get_window_extent()) for a in [*ax.patches, *ax.texts])


def test_an_unfinished_run_shows_its_checkpoint(save_run, target):
    save_run("run", history=HISTORY[:1], target=target)
    Path("run/weights.safetensors").rename("run/checkpoint.safetensors")
    assert plot_run("run")["tsne"].get_suptitle().endswith("step 1 of 2)")


def test_moved_data_omits_only_the_tsne(save_run, target, caplog):
    save_run("run", history=HISTORY, target=target)
    shutil.move(target, "moved")
    assert list(plot_run("run", "out", target="moved")) == ["curves", "tsne"]
    assert list(plot_run("run", "out")) == ["curves"]
    assert "No t-SNE. There is no directory" in caplog.text
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["curves.pdf", "curves.png"]
    with pytest.raises(InputError, match="no directory or file missing"):
        plot_run("run", target="missing")
