"""Accuracies with their intervals, and training curves.

A *score* is a dict with "accuracy" and "ci95", and optionally a method's "title" and its "seeds".
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from cdfsl_core.plots.style import (
    GRAY,
    GREEN,
    LINE_HEIGHT,
    METHOD_COLORS,
    Record,
    create_panels,
    wrap_label,
)

SPLIT_TITLES = {"source": "Source test classes", "novel": "Novel target classes"}
ROW_LABEL_LENGTH = 44  # characters in a line
MAX_CURVE_COLUMNS = 4


def get_marker_style(score: Record, color: ColorType) -> dict[str, Any]:
    """Returns `errorbar` options in `color`: hollow if `score` has one seed, otherwise filled."""
    face_color = "white" if score.get("seeds", 1) == 1 else color
    return {"fmt": "o", "color": color, "mfc": face_color, "ms": 4.5, "lw": 1.5}


def add_seed_legend(figure: Figure, filled_label: str = "three seeds") -> None:
    """Adds a legend to `figure`: `filled_label` for filled markers, and "one seed" for hollow."""
    face_colors = {filled_label: "0.3", "one seed": "white"}
    handles = [
        Line2D([], [], ls="", marker="o", color="0.3", mfc=face_color, label=label)
        for label, face_color in face_colors.items()
    ]
    figure.legend(handles=handles, loc="outside lower right", ncols=2, frameon=False)


def add_scores(
    ax: Axes,
    rows: Sequence[tuple[str, Record | None]],
    colors: Mapping[str, ColorType] = METHOD_COLORS,
) -> None:
    """Draws each accuracy and its 95% interval in a row of its own.

    Args:
        ax: The axes to draw on.
        rows: (label, score) pairs, from the top. A score of None is shown as not measured.
        colors: A score's title, or else its label -> its colour. Other rows are grey.
    """
    for row, (label, score) in enumerate(rows):
        if score is None:
            transform = ax.get_yaxis_transform()
            ax.text(0.5, row, "not measured", transform=transform, ha="center", va="center")
            continue
        accuracy, ci95 = score["accuracy"], score["ci95"]
        color = colors.get(score.get("title", label), GRAY)
        ax.errorbar(accuracy, row, xerr=ci95, **get_marker_style(score, color))
        bar_end = (accuracy + ci95, row)
        ax.annotate(f"{accuracy:.1f}", bar_end, (4, 0), textcoords="offset points", va="center")
    ax.set_yticks(range(len(rows)), [label for label, _ in rows])
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Accuracy (%)", xmargin=0.22)
    ax.grid(axis="y", color="0.93")


def plot_score_panels(panels: dict[str, dict[str, Record]], share_scale: bool = True) -> Figure:
    """Plots groups of scores side by side.

    Args:
        panels: Panel title -> row label -> score.
        share_scale: Whether all panels have the same accuracy axis.
    """
    share_rows = len({tuple(scores) for scores in panels.values()}) == 1
    width = min(7.4, 5 * len(panels))
    height = 0.22 * max(len(scores) for scores in panels.values()) + 1.15
    figure, axes = create_panels(
        width, height, 1, len(panels), sharex=share_scale, sharey=share_rows
    )
    seed_counts = set()
    for ax, (title, scores) in zip(axes, panels.items(), strict=True):
        add_scores(ax, list(scores.items()))
        ax.set_title(title)
        seed_counts |= {score["seeds"] for score in scores.values() if "seeds" in score}
    if len(seed_counts) > 1:
        add_seed_legend(figure)
    return figure


def plot_margin_panels(panels: dict[str, list[Record]]) -> Figure:
    """Plots accuracies on the left, and their margins over the first row on the right.

    Args:
        panels: Panel title -> scores, each with its "label", "margin" and "margin_ci95". Every
            panel has the same labels. The first score is the baseline, whose margin is not drawn.
    """
    first_scores = next(iter(panels.values()))
    labels = [wrap_label(score["label"], ROW_LABEL_LENGTH) for score in first_scores]
    row_height = 0.08 + LINE_HEIGHT * max(len(label.splitlines()) for label in labels)
    label_width = 0.08 * max(len(line) for label in labels for line in label.splitlines())
    column_count = 2 if len(labels) > 1 else 1
    width = max(4, label_width + 2.8 * column_count)
    height = len(panels) * (row_height * len(labels) + 0.9) + 0.2
    figure, axes = create_panels(width, height, len(panels), column_count, sharey=True)

    for index, (title, scores) in enumerate(panels.items()):
        accuracy_ax = axes[index * column_count]
        add_scores(accuracy_ax, list(zip(labels, scores, strict=True)))
        accuracy_ax.set_title(title)
        if column_count == 1:
            continue
        margin_ax = axes[index * column_count + 1]
        for row, score in enumerate(scores[1:], start=1):
            style = get_marker_style(score, METHOD_COLORS.get(score["title"], GRAY))
            margin_ax.errorbar(score["margin"], row, xerr=score["margin_ci95"], **style)
        margin_ax.axvline(0, color="0.2", lw=0.8)
        margin_ax.grid(axis="y", color="0.93")
        margin_ax.set(title=title, xlabel="Margin over the first row (points)", xmargin=0.1)
    if len({score["seeds"] == 1 for score in first_scores}) > 1:
        add_seed_legend(figure, "several seeds")
    return figure


def plot_both_domains(records: Sequence[Record]) -> Figure:
    """Plots each record's accuracy on the source's test classes and on the novel classes.

    Args:
        records: One row each. A record has no "source" score if its source has no test classes.
            If none has one, the source panel is omitted.
    """
    splits = [split for split in SPLIT_TITLES if any(split in record for record in records)]
    height = 0.3 * len(records) + 1
    figure, axes = create_panels(4 * len(splits), height, 1, len(splits), sharey=True)
    for ax, split in zip(axes, splits, strict=True):
        add_scores(ax, [(record["title"], record.get(split)) for record in records])
        ax.set_title(SPLIT_TITLES[split])
    return figure


def plot_validation_curve(rows: Sequence[Record]) -> Figure:
    """Plots validation accuracy with its 95% interval against the training step.

    Args:
        rows: Scores, each with its "step". The one whose weights the run ended with has "kept",
            if they were selected by validation.
    """
    steps = [row["step"] for row in rows]
    accuracies = [row["accuracy"] for row in rows]
    intervals = [row["ci95"] for row in rows]
    figure, (ax,) = create_panels(4.5, 2.8)
    ax.errorbar(steps, accuracies, intervals, fmt="o-", color="0.2", ms=3, elinewidth=0.8)
    ax.set(xlabel="Step", ylabel="Validation accuracy (%)", xlim=(0, 1.05 * steps[-1]))
    for row in rows:
        if "kept" in row:
            ax.axvline(row["step"], color=GREEN, ls=":", label=f"kept: step {row['step']}")
            figure.legend(loc="outside lower right", frameon=False)
    return figure


def plot_curves(history: Sequence[Record], titles: dict[str, str]) -> Figure:
    """Plots logged metrics against the training step.

    Args:
        history: A run's logged rows. A metric may be absent from some of them.
        titles: Metric key -> panel title.
    """
    row_count = math.ceil(len(titles) / MAX_CURVE_COLUMNS)
    column_count = math.ceil(len(titles) / row_count)
    figure, axes = create_panels(1.5 + 2.2 * column_count, 2.2 * row_count, row_count, column_count)
    for ax, (key, title) in zip(axes, titles.items(), strict=False):
        steps = [row["step"] for row in history if key in row]
        values = [row[key] for row in history if key in row]
        ax.plot(steps, values, color="0.2", marker="o" if len(steps) == 1 else "")
        ax.set(title=title, xlabel="Step")
        if min(values) >= 0 and 0 < max(values) < math.inf:
            ax.set_ylim(0, 1.1 * max(values))
    for ax in axes[len(titles) :]:
        ax.remove()
    return figure
