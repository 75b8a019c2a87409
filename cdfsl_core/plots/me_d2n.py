"""Figures of ME-D2N's graph edges and gates."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from torch import Tensor

from cdfsl_core.plots.results import SPLIT_TITLES, add_scores
from cdfsl_core.plots.style import (
    BLUE,
    DOMAIN_COLORS,
    GREEN,
    ORANGE,
    RED,
    Record,
    create_panels,
    show_image,
)

GATE_COLORMAP = LinearSegmentedColormap.from_list("gate", [BLUE, "white", ORANGE])


def plot_graph_edges(pixels: Tensor, labels: Tensor, A: np.ndarray) -> Figure:
    """Plots the edges from the queries to the supports of one graph.

    Args:
        pixels: The nodes' images (nodes, H, W, 3): the supports, then N queries.
        labels: The nodes' true labels (nodes,).
        A: The edge weights (nodes, nodes).
    """
    ways = int(labels.max()) + 1
    support_count = len(labels) - ways
    # Queries are sorted by label, so that fewer edges cross.
    query_indices = support_count + labels[support_count:].argsort().numpy()
    x = np.empty(len(labels))
    x[:support_count] = np.arange(support_count) + 0.6 * labels[:support_count].numpy()
    last_support_x = x[support_count - 1]
    x[query_indices] = (np.arange(ways) + 0.5) / ways * last_support_x

    figure, (ax,) = create_panels(10, 3)
    for node, image in enumerate(pixels.numpy()):
        y, size = (1, 22) if node < support_count else (0, 32)
        thumbnail = OffsetImage(image, zoom=size / len(image))
        ax.add_artist(AnnotationBbox(thumbnail, (x[node], y), frameon=False))
    for query in query_indices:
        for support in range(support_count):
            weight = A[query, support]
            color = GREEN if labels[query] == labels[support] else RED
            alpha = min(1, 0.1 + 6 * weight)
            ax.plot(x[[query, support]], [0.12, 0.91], color=to_rgba(color, alpha), lw=16 * weight)

    ax.plot([], color=GREEN, lw=2, label="to the query's own class")
    ax.plot([], color=RED, lw=2, label="to another class")
    legend_title = "Edges (width is proportional to weight)"
    figure.legend(loc="outside lower center", ncols=2, frameon=False, title=legend_title)
    ax.set(xlim=(-1, last_support_x + 1), ylim=(-0.15, 1.12), xticks=[])
    ax.set_yticks([0, 1], ["Queries", "Supports"])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return figure


def plot_gumbel_samples(soft_samples: Tensor, tau: float) -> Figure:
    """Plots one filter's soft Gumbel-softmax samples, and the hard samples that they round to.

    Args:
        soft_samples: The target's component of each sample (samples,), from 0 to 1.
        tau: The temperature of the samples.
    """
    figure, (soft_ax, hard_ax) = create_panels(7, 2.2, 1, 2, width_ratios=[2, 1])
    soft_ax.hist(soft_samples, bins=40, range=(0, 1), density=True, color="0.4")
    soft_ax.set_title(f"Soft samples at τ = {tau:.2g} (backward pass)")
    soft_ax.set(xlabel="Target component", yticks=[])

    target_percent = 100 * float((soft_samples > 0.5).float().mean())
    heights = [100 - target_percent, target_percent]
    bars = hard_ax.bar(list(DOMAIN_COLORS), heights, color=list(DOMAIN_COLORS.values()))
    hard_ax.bar_label(bars, fmt="%.0f%%")
    hard_ax.set(title="Hard samples (forward pass)", ylim=(0, 100), yticks=[])
    return figure


def plot_filter_counts(counts: dict[str, list[int]]) -> Figure:
    """Plots ME-D2N's Fig. 4. `counts` maps a block to its [source, target] filter counts."""
    figure, (ax,) = create_panels(max(4, 1.1 * len(counts)), 2.8)
    x = np.arange(len(counts))
    for domain_index, (domain, color) in enumerate(DOMAIN_COLORS.items()):
        heights = [block_counts[domain_index] for block_counts in counts.values()]
        offset = 0.38 * (domain_index - 0.5)
        bars = ax.bar(x + offset, heights, 0.36, color=color, label=domain)
        ax.bar_label(bars)
    ax.set_xticks(x, list(counts))
    ax.set(ylabel="Filters", ymargin=0.1)
    legend_headroom = 1.5 * max(next(iter(counts.values())))  # it is above the first block
    ax.set_ylim(top=max(ax.get_ylim()[1], legend_headroom))
    ax.legend(frameon=False, loc="upper left")
    return figure


def plot_activation_maps(pixels: Sequence[np.ndarray], maps: Sequence[np.ndarray]) -> Figure:
    """Plots ME-D2N's Fig. 5: images above the activations of a source and a target filter.

    Args:
        pixels: The source's images and the target's, each (B, H, W, 3).
        maps: The two filters' activations for those images, each (B, 2, h, w).
    """
    images = np.concatenate(pixels)
    activations = np.concatenate(maps)  # (2B, 2, h, w)
    maxima = activations.max((0, 2, 3))  # one colour scale per filter, shared by both domains
    figure, axes = create_panels(0.8 * len(images) + 1, 2.9, 3, len(images))
    grid = np.array(axes).reshape(3, len(images))
    for column, image in enumerate(images):
        show_image(grid[0, column], image)
        for ax, activation, vmax in zip(grid[1:, column], activations[column], maxima, strict=True):
            show_image(ax, activation, cmap="magma", vmin=0, vmax=vmax)

    for ax, label in zip(grid[:, 0], ["Image", "Source\nfilter", "Target\nfilter"], strict=True):
        ax.set_ylabel(label, rotation=0, ha="right", va="center")
    grid[0, 0].set_title("Source", loc="left", color=DOMAIN_COLORS["source"])
    grid[0, len(pixels[0])].set_title("Target", loc="left", color=DOMAIN_COLORS["target"])
    return figure


def plot_gate_history(history: Sequence[Record]) -> Figure:
    """Plots each filter's P(target) over training, above the percentage assigned to the target.

    Args:
        history: A student's logged rows, with probabilities (filters,) under "block<number>".
    """
    blocks = [key for key in history[0] if re.fullmatch(r"block\d+", key)]
    steps = [row["step"] for row in history]
    figure, axes = create_panels(
        4 * len(blocks), 4.2, 2, len(blocks), sharex=True, height_ratios=[2, 1]
    )
    heatmap_axes, curve_axes = axes[: len(blocks)], axes[len(blocks) :]
    for heatmap_ax, curve_ax, block in zip(heatmap_axes, curve_axes, blocks, strict=True):
        probabilities = np.array([row[block] for row in history]).T  # (filters, steps)
        order = probabilities[:, -1].argsort()
        heatmap = heatmap_ax.imshow(
            probabilities[order],
            cmap=GATE_COLORMAP,
            vmin=0,
            vmax=1,
            aspect="auto",
            extent=(0, steps[-1], 0, len(probabilities)),
            interpolation="nearest",
        )
        heatmap_ax.set_title(block.replace("block", "Block "))
        heatmap_ax.set_ylabel("Filters, sorted by final value")
        curve_ax.axhline(50, color=BLUE, ls=":")
        curve_ax.plot(steps, 100 * (probabilities > 0.5).mean(0), color=ORANGE)
        curve_ax.set(xlabel="Step", ylabel="Target (%)", ylim=(0, 100))
    figure.colorbar(heatmap, ax=heatmap_axes, label="P(target)")
    return figure


def plot_gate_swap(gates: dict[str, dict[str, Record]]) -> Figure:
    """Plots each split's accuracy with each gate.

    Args:
        gates: A record's "gates": split -> gate -> score. It has no "source" split, and the
            figure no source panel, if the source has no test classes.
    """
    splits = [split for split in SPLIT_TITLES if split in gates]
    colors = {f"{domain} gate": color for domain, color in DOMAIN_COLORS.items()}
    figure, axes = create_panels(4 * len(splits), 1.9, 1, len(splits), sharey=True)
    for ax, split in zip(axes, splits, strict=True):
        add_scores(ax, list(gates[split].items()), colors)
        ax.set_title(SPLIT_TITLES[split])
    return figure
