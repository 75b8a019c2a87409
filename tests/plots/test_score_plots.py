"""Score plots: the splits that they show, and the positions of their labels."""

import pytest

from cdfsl_core.experiments.records import read_record
from cdfsl_core.plots.comparisons import plot_against_time
from cdfsl_core.plots.me_d2n import plot_gate_swap
from cdfsl_core.plots.results import plot_both_domains


def remove_source(scores):
    return {key: value for key, value in scores.items() if key != "source"}


def get_points(ax):
    """The (accuracy, row) of each marker."""
    return [tuple(container[0].get_xydata()[0]) for container in ax.containers]


def test_source_panel_is_omitted_if_no_record_has_a_source_score():
    records = [remove_source(read_record(name)) for name in ("st-net", "me-d2n")]
    (ax,) = plot_both_domains(records).axes
    assert ax.get_title() == "Novel target classes"
    assert get_points(ax) == [(r["novel"]["accuracy"], row) for row, r in enumerate(records)]


def test_a_missing_source_score_is_labelled_and_keeps_the_rows_aligned():
    teacher, student = remove_source(read_record("st-net")), read_record("me-d2n")
    source_ax, novel_ax = plot_both_domains([teacher, student]).axes
    assert get_points(source_ax) == [(student["source"]["accuracy"], 1)]
    assert source_ax.texts[0].get_text() == "not measured"
    assert source_ax.texts[0].get_position()[1] == 0
    assert [label.get_text() for label in source_ax.get_yticklabels()] == ["St-Net", "ME-D2N"]
    assert len(get_points(novel_ax)) == 2


def test_records_with_the_same_title_each_get_a_row():
    records = [read_record("me-d2n"), read_record("me-d2n.seed1")]
    _, ax = plot_both_domains(records).axes
    assert get_points(ax) == [(r["novel"]["accuracy"], row) for row, r in enumerate(records)]


def test_gate_swap_omits_the_source_panel_without_source_scores():
    gates = remove_source(read_record("me-d2n")["gates"])
    (ax,) = plot_gate_swap(gates).axes
    assert ax.get_title() == "Novel target classes"
    expected = [score["accuracy"] for score in gates["novel"].values()]
    assert [accuracy for accuracy, _ in get_points(ax)] == expected


def test_a_time_plot_keeps_labels_level_with_their_points_unless_they_would_overlap():
    accuracies = {"a": 60, "b": 79.9, "c": 80.1, "d": 90, "e": 100}
    scores = [
        {"title": title, "accuracy": accuracy, "ci95": 0.5, "minutes": 1}
        for title, accuracy in accuracies.items()
    ]
    (ax,) = plot_against_time({"panel": scores}).axes
    heights = {label.get_text(): label.get_position()[1] for label in ax.texts}
    assert heights == pytest.approx(accuracies | {"b": 79, "c": 81})
