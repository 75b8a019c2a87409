"""Selecting example images from a set, and showing them as a grid with one class in each row."""

import numpy as np
from matplotlib.axes import Axes

from cdfsl_core.data.sets import ImageSet
from cdfsl_core.plots.style import show_image

TILE_PADDING = 3  # white pixels on each side of a tile


def select_examples(
    images: ImageSet, class_count: int, images_per_class: int
) -> tuple[np.ndarray, list[str]]:
    """Selects the first images of evenly spaced classes.

    Args:
        images: The set to select from.
        class_count: The maximum number of classes.
        images_per_class: The maximum number of images of each. The smallest class also limits it.

    Returns:
        The pixels (classes, images, H, W, 3) uint8, and the name of each row's class.
    """
    class_indices = np.unique(np.linspace(0, len(images.classes) - 1, class_count).astype(int))
    offsets = np.arange(min(images_per_class, images.sizes.min()))
    grid = images.array[images.starts[class_indices, None] + offsets]
    return grid, [images.classes[index] for index in class_indices]


def tile_images(grid: np.ndarray) -> np.ndarray:
    """Joins `grid` (rows, columns, H, W, 3) uint8 into one image, with white padding."""
    padding = (TILE_PADDING, TILE_PADDING)
    padded = np.pad(grid, [(0, 0), (0, 0), padding, padding, (0, 0)], constant_values=255)
    return np.concatenate([np.concatenate(row, axis=1) for row in padded])


def add_image_grid(ax: Axes, grid: np.ndarray, row_labels: list[str]) -> None:
    """Shows a grid of images, each centred on the data coordinates (column, row).

    Args:
        ax: The axes to draw on.
        grid: Pixels (rows, columns, H, W, 3) uint8.
        row_labels: One label for each row, or an empty list.
    """
    row_count, column_count = grid.shape[:2]
    extent = (-0.5, column_count - 0.5, row_count - 0.5, -0.5)
    show_image(ax, tile_images(grid), extent=extent)
    ax.set_yticks(range(len(row_labels)), row_labels)
    ax.tick_params(length=0)
