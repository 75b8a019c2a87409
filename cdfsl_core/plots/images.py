"""Figures of data sets and episodes."""

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from cdfsl_core.data.augment import MEAN, STD
from cdfsl_core.data.batches import Episode
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.plots.image_grids import add_image_grid, select_examples
from cdfsl_core.plots.style import DOMAIN_COLORS, RED, create_panels

TILE_INCHES = 0.36


def plot_samples(sets: dict[str, ImageSet], rows: int = 6, max_columns: int = 8) -> Figure:
    """Plots the first images of evenly spaced classes, with one panel for each set.

    Args:
        sets: Panel title -> images.
        rows: The maximum number of classes in a panel.
        max_columns: The maximum number of images of each class.
    """
    examples = [select_examples(images, rows, max_columns) for images in sets.values()]
    column_counts = [grid.shape[1] for grid, _ in examples]
    width = TILE_INCHES * sum(column_counts) + len(sets)
    height = TILE_INCHES * rows + 0.4
    figure, axes = create_panels(width, height, 1, len(sets), width_ratios=column_counts)
    for ax, title, (grid, class_names) in zip(axes, sets, examples, strict=True):
        add_image_grid(ax, grid, class_names)
        ax.set_title(title)
    return figure


def plot_class_sizes(data: Splits) -> Figure:
    """Plots the number of images in each source class and each auxiliary class of `data`."""
    figure, (ax,) = create_panels(7, 2.4)
    offset = 0
    for name, images, color in (
        ("source", data.source, DOMAIN_COLORS["source"]),
        ("auxiliary target", data.auxiliary, DOMAIN_COLORS["target"]),
    ):
        sizes = np.sort(images.sizes)[::-1]
        edges = offset + np.arange(len(sizes) + 1)
        ax.stairs(sizes, edges, fill=True, color=color, label=f"{name}: {len(images):,} images")
        offset += len(sizes)
    ax.set(xlabel="Training classes, largest first", ylabel="Images in the class", xmargin=0)
    ax.legend(frameon=False)
    return figure


def plot_episode(
    images: ImageSet, episode: Episode, predictions: dict[str, Tensor] | None = None
) -> Figure:
    """Plots an episode's supports beside its queries, with one class in each row.

    Args:
        images: The set that `episode` indexes.
        episode: An N-way episode with Q queries per class.
        predictions: Method title -> predicted labels (N*Q,). Each method gets a panel of the
            queries, with its errors marked. Without them, there is one unmarked panel.
    """
    support, query = episode.split_support_query(images.pixels(episode.items))
    ways = len(support)
    query_order = episode.labels.argsort(stable=True).view(ways, -1)  # (N, Q), for display only
    panels = predictions or {"Queries": episode.labels}

    column_counts = [episode.shots] + [query_order.shape[1]] * len(panels)
    width = TILE_INCHES * sum(column_counts) + 1.2
    height = TILE_INCHES * ways + 0.5
    figure, axes = create_panels(width, height, 1, len(column_counts), width_ratios=column_counts)
    figure.set_layout_engine("constrained", wspace=0.08)

    add_image_grid(axes[0], support.numpy(), [images.classes[index] for index in episode.classes])
    axes[0].set_title("Supports (labelled)")
    for ax, (title, predicted) in zip(axes[1:], panels.items(), strict=True):
        is_correct = (predicted.cpu() == episode.labels)[query_order]  # (N, Q)
        add_image_grid(ax, query[query_order].numpy(), [])
        for row, column in (~is_correct).nonzero().tolist():
            corner = (column - 0.46, row - 0.46)
            ax.add_patch(Rectangle(corner, 0.92, 0.92, fill=False, color=RED, lw=2))
        if predictions:
            title += f": {int(is_correct.sum())} of {is_correct.numel()} correct"
        ax.set_title(title)
    return figure


def plot_image_rows(grid: Tensor, row_labels: list[str]) -> Figure:
    """Plots `grid` (rows, columns, H, W, 3), with values from 0 to 255, beside `row_labels`."""
    row_count, column_count = grid.shape[:2]
    figure, (ax,) = create_panels(0.5 * column_count + 1, 0.5 * row_count + 0.1)
    pixels = grid.round().clamp(0, 255).byte()
    add_image_grid(ax, pixels.cpu().numpy(), row_labels)
    return figure


def to_pixels(normalized: Tensor) -> Tensor:
    """Converts `normalized` images (..., 3, H, W) to pixels (..., H, W, 3) from 0 to 255."""
    channels_last = normalized.cpu().movedim(-3, -1)
    return 255 * (channels_last * torch.tensor(STD) + torch.tensor(MEAN))
