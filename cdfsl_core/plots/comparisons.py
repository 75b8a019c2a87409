"""Comparisons of many methods: the scorecard, and accuracy against a setting or training time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.optimize import isotonic_regression

from cdfsl_core.plots.results import add_seed_legend, get_marker_style
from cdfsl_core.plots.style import GRAY, GREEN, METHOD_COLORS, RED, Record, create_panels

ScoreLines = dict[str, dict[int, Record]]  # line label -> x value -> score
VERDICT_STYLES = {  # verdict -> colour and marker
    "holds": (GREEN, "o"),
    "no difference": (GRAY, "s"),
    "reversed": (RED, "v"),
    "no interval": (GRAY, "x"),
}


def plot_scorecard(claims: Sequence[Record]) -> Figure:
    """Plots each claim's published margin on the left, and ours with its verdict on the right.

    Args:
        claims: The rows of `claims.build_scorecard` that have a measured margin.
    """
    height = 0.2 * len(claims) + 1.1
    figure, axes = create_panels(7.4, height, 1, 2, sharey=True, width_ratios=[2, 3])
    published_ax, measured_ax = axes
    labels = []
    for row, claim in enumerate(claims):
        color, marker = VERDICT_STYLES[claim["verdict"]]
        margin, ci95 = claim["our_margin"], claim["ci95"]
        measured_ax.errorbar(margin, row, xerr=ci95, fmt=marker, color=color, ms=4)
        if claim["published_margin"] is not None:
            published_ax.barh(row, claim["published_margin"], 0.5, color="0.6")
        labels.append(f"{claim['claim']} (1 shot)" if claim["shots"] == 1 else claim["claim"])
    published_ax.set_yticks(range(len(claims)), labels)

    for ax, title in ((published_ax, "Published"), (measured_ax, "Ours, on the icons")):
        ax.axvline(0, color="0.2", lw=0.8)
        ax.grid(axis="y", color="0.93")
        ax.set(title=title, xlabel="Margin (points)", axisbelow=True)
        ax.set_ylim(len(claims) - 0.5, -0.5)

    verdicts = {"holds", "no difference", "reversed"} | {claim["verdict"] for claim in claims}
    handles = [
        Line2D([], [], ls="", color=color, marker=marker, label=verdict)
        for verdict, (color, marker) in VERDICT_STYLES.items()
        if verdict in verdicts
    ]
    figure.legend(handles=handles, loc="outside lower right", ncols=len(handles), frameon=False)
    return figure


def add_score_lines(ax: Axes, lines: ScoreLines) -> None:
    """Draws `lines` on `ax`. Labels without a method's colour get increasingly dark greys."""
    gray_levels = iter(np.linspace(0.6, 0.1, len(lines)).astype(str))
    for label, scores in lines.items():
        color = METHOD_COLORS.get(label) or next(gray_levels)
        x_values = sorted(scores)
        ax.plot(x_values, [scores[x]["accuracy"] for x in x_values], color=color, label=label)
        for x, score in scores.items():
            ax.errorbar(x, score["accuracy"], score["ci95"], **get_marker_style(score, color))
    ax.set_xticks(sorted({x for scores in lines.values() for x in scores}))


def plot_line_panels(panels: dict[str, ScoreLines], xlabel: str) -> Figure:
    """Plots accuracy against a setting named `xlabel`, for `panels` (title -> lines)."""
    figure, axes = create_panels(0.6 + 3 * len(panels), 3, 1, len(panels), sharey=True)
    for ax, (title, lines) in zip(axes, panels.items(), strict=True):
        add_score_lines(ax, lines)
        ax.set(title=title, xlabel=xlabel)
    axes[0].set_ylabel("Accuracy (%)")
    axes[0].legend(frameon=False)
    return figure


def separate_positions(positions: Sequence[float], min_gap: float) -> np.ndarray:
    """Moves ascending `positions` as little as possible, until they are `min_gap` apart."""
    offsets = min_gap * np.arange(len(positions))
    return isotonic_regression(np.asarray(positions) - offsets).x + offsets


def plot_against_time(panels: dict[str, list[Record]]) -> Figure:
    """Plots accuracy against training time. Labels form a column, each near its point's height.

    Args:
        panels: Panel title -> scores, each with its "title" and training "minutes".
    """
    figure, axes = create_panels(7.4, 3.8, 1, len(panels), sharex=True, sharey=True)
    all_scores = [score for scores in panels.values() for score in scores]
    label_gap = 0.05 * np.ptp([score["accuracy"] for score in all_scores])
    for ax, (title, scores) in zip(axes, panels.items(), strict=True):
        scores = sorted(scores, key=lambda score: score["accuracy"])
        label_heights = separate_positions([score["accuracy"] for score in scores], label_gap)
        for score, label_height in zip(scores, label_heights, strict=True):
            point = (score["minutes"], score["accuracy"])
            color = METHOD_COLORS.get(score["title"], GRAY)
            ax.errorbar(*point, score["ci95"], **get_marker_style(score, color))
            leader_line = {"arrowstyle": "-", "color": color, "lw": 0.5, "relpos": (0, 0.5)}
            ax.annotate(
                score["title"],
                xy=point,
                xytext=(1.02, label_height),
                textcoords=("axes fraction", "data"),
                arrowprops=leader_line,
                va="center",
                fontsize=8,
                zorder=0,
            )
        ax.set(title=title, xlabel="Minutes of training, one thread")
    max_minutes = max(score["minutes"] for score in all_scores)
    axes[0].set(ylabel="Accuracy (%)", xlim=(0, 1.2 * max_minutes))  # no point touches a label
    add_seed_legend(figure)
    return figure
