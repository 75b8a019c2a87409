"""The gap between the domains' features, and DAPN's losses that act on it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cdfsl_core.plots.style import (
    BLUE,
    DOMAIN_COLORS,
    GREEN,
    ORANGE,
    PURPLE,
    RED,
    Record,
    create_panels,
)

LOSS_STYLES = {  # history key -> label and colour
    "ps": ("$L_{ps}$ source episode", BLUE),
    "pd": ("$L_{pd}$ auxiliary episode", ORANGE),
    "dc": ("$L_{dc}$ confusion", GREEN),
    "ds": ("$L_{ds}$ discrimination", PURPLE),
}


def add_domain_points(ax: Axes, source: np.ndarray, target: np.ndarray) -> None:
    """Scatters the `source` (S, 2) and `target` (T, 2) points on `ax`, coloured by domain."""
    points = np.concatenate([source, target])
    colors = np.repeat(list(DOMAIN_COLORS.values()), [len(source), len(target)], axis=0)
    # Shuffle the drawing order, so that neither domain occludes the other.
    order = np.random.default_rng(0).permutation(len(points))
    ax.scatter(points[order, 0], points[order, 1], c=colors[order], s=6, linewidths=0)


def add_domain_legend(figure: Figure) -> None:
    """Adds a legend of the domains' colours to `figure`."""
    handles = [
        Line2D([], [], ls="", marker="o", color=color, label=domain)
        for domain, color in DOMAIN_COLORS.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)


def plot_tsne(
    panels: dict[str, Record], column_count: int | None = None, panel_size: float = 3
) -> Figure:
    """Plots t-SNE embeddings, each with its probe accuracy and neighbour mixing.

    Args:
        panels: Panel title -> a result of `analysis.compute_tsne`, in row-major order.
        column_count: A divisor of the number of panels. The default is a single row.
        panel_size: A panel's side length in inches.
    """
    column_count = column_count or len(panels)
    row_count = len(panels) // column_count
    width = (panel_size + 0.1) * column_count
    height = panel_size * row_count + 0.3
    figure, axes = create_panels(width, height, row_count, column_count)
    for ax, (title, tsne) in zip(axes, panels.items(), strict=True):
        add_domain_points(ax, tsne["source"], tsne["target"])
        metrics = f"probe {tsne['probe']:.0f}%, mixing {tsne['mixing']:.0f}%"
        ax.set(title=title, xlabel=metrics, xticks=[], yticks=[])
        ax.spines[:].set(visible=True, color="0.8")
    add_domain_legend(figure)
    return figure


def plot_embedding_comparison(records: dict[str, Record]) -> Figure:
    """Plots DAPN's Fig. 5, t-SNE before and after the embedding, of `records` by title."""
    panels = {
        f"{title}: {layer_name} embedding": record["maps"][layer_name]
        for layer_name in ("before", "after")
        for title, record in records.items()
    }
    return plot_tsne(panels, column_count=len(records))


def plot_toy_features(panels: dict[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Plots `panels`, which maps a title to source points (S, 2) and target points (T, 2)."""
    figure, axes = create_panels(2.9 * len(panels), 3, 1, len(panels))
    for ax, (title, (source, target)) in zip(axes, panels.items(), strict=True):
        add_domain_points(ax, source, target)
        ax.set_title(title)
        ax.set_aspect("equal", "datalim")
    add_domain_legend(figure)
    return figure


def plot_loss_weights(history: Sequence[Record]) -> Figure:
    """Plots the losses in a DAPN run's `history`, and their learned weights exp(-w) (Eq. 13)."""
    figure, (loss_ax, weight_ax) = create_panels(8, 3, 1, 2)
    steps = [row["step"] for row in history]
    for key, (label, color) in LOSS_STYLES.items():
        if key in history[0]:
            losses = [row[key] for row in history]
            w = np.array([row[f"w_{key}"] for row in history])
            loss_ax.plot(steps, losses, color=color, label=label)
            weight_ax.plot(steps, np.exp(-w), color=color)
    loss_ax.axhline(np.log(2), color="0.6", ls=":", label="ln 2: a discriminator at chance")
    loss_ax.set(xlabel="Step", title="Losses", ylim=(0, None))
    weight_ax.set(xlabel="Step", title="Learned weights, exp(−w)", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def plot_reversal_trade_off(records: Sequence[Record]) -> Figure:
    """Plots accuracy and domain alignment for DAPN `records` that differ in `dapn.reversal`."""
    records = sorted(records, key=lambda record: record["identity"]["dapn.reversal"])
    strengths = [f"{record['identity']['dapn.reversal']:g}" for record in records]
    figure, axes = create_panels(9, 2.7, 1, 3)
    accuracy_ax, probe_ax, mixing_ax = axes

    accuracies = [record["novel"]["accuracy"] for record in records]
    intervals = [record["novel"]["ci95"] for record in records]
    accuracy_ax.errorbar(strengths, accuracies, intervals, fmt="o-", color=RED, mfc="white")
    accuracy_ax.set_title("Novel-class accuracy (%)")

    for ax, metric in ((probe_ax, "probe"), (mixing_ax, "mixing")):
        for layer_name, line_style, color in (("before", "o--", "0.6"), ("after", "o-", RED)):
            values = [record["maps"][layer_name][metric] for record in records]
            ax.plot(strengths, values, line_style, color=color, label=f"{layer_name} embedding")
        ax.axhline(50, color="0.2", ls=":", label="identical distributions")
    probe_ax.set(title="Domain probe (%)", ylim=(45, 102))
    mixing_ax.set(title="Neighbour mixing (%)", ylim=(0, 53))

    handles, labels = probe_ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    for ax in axes:
        ax.set_xlabel("Reversal strength (the paper: 1)")
    return figure
