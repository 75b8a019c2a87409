"""Drawing primitives for the diagrams: boxes, arrows, thumbnails and filters."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.text import Text
from matplotlib.typing import ColorType

from cdfsl_core.plots.style import GRAY

IMAGE_PITCH = 0.28  # inches between the centres of adjacent thumbnails
FILTER_PITCH = 0.33  # inches between the centres of adjacent filters
SMALL_FONT, LARGE_FONT = 7.5, 8.5  # points
Point = tuple[float, float]


def add_box(ax: Axes, x: float, y: float, text: str, color: ColorType, **options: Any) -> Text:
    """Adds and returns `text` in a `color` box centred on (`x`, `y`). `options` go to `ax.text`."""
    frame = {"boxstyle": "round,pad=0.45", "fc": to_rgba(color, 0.18), "ec": color}
    return ax.text(x, y, text, ha="center", va="center", bbox=frame, **options)


def add_arrows(ax: Axes, *nodes: Text | Point, head_size: float = 12) -> None:
    """Adds an arrow from each of `nodes` (boxes or points) to the next, with `head_size` points."""
    positions = [node.get_position() if isinstance(node, Text) else node for node in nodes]
    frames: list[Any] = [n.get_bbox_patch() if isinstance(n, Text) else None for n in nodes]
    for start, end in pairwise(range(len(nodes))):
        arrow = FancyArrowPatch(
            positions[start],
            positions[end],
            arrowstyle="-|>",
            mutation_scale=head_size,
            patchA=frames[start],
            patchB=frames[end],
            shrinkA=3,
            shrinkB=3,
        )
        ax.add_patch(arrow).set(color="0.35", zorder=4)


class Canvas:
    """A figure at its printed size.

    Every `x` and `y` is the centre of an element, in inches from the top left corner.

    Args:
        width: The figure's width in inches.
        height: The figure's height in inches.
    """

    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure((width, height))
        self.ax = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.ax.set_axis_off()

    def add_text(self, x: float, y: float, text: str, **options: Any) -> Text:
        """Adds and returns `text`. `options` go to `Axes.text`."""
        defaults: dict[str, Any] = {"ha": "center", "va": "center", "size": SMALL_FONT}
        return self.ax.text(x, y, text, **(defaults | options))

    def add_box(self, x: float, y: float, text: str, color: ColorType = GRAY) -> Text:
        """Adds `text` in a rounded box of `color`, and returns it as a node for `add_arrows`."""
        return add_box(self.ax, x, y, text, color, size=SMALL_FONT)

    def add_arrows(self, *nodes: Text | Point) -> None:
        """Adds an arrow from each of `nodes` to the next, with a 0.04 inch gap at each end."""
        add_arrows(self.ax, *nodes, head_size=8)

    def add_line(self, *points: Point) -> None:
        """Adds a polyline through `points`."""
        x, y = zip(*points, strict=True)
        self.ax.plot(x, y, color="0.35", lw=0.8)

    def add_rectangle(
        self, x: float, y: float, width: float, height: float, **options: Any
    ) -> None:
        """Adds a rectangle of `width` by `height` inches. `options` go to `Rectangle`."""
        corner = (x - width / 2, y - height / 2)
        self.ax.add_patch(Rectangle(corner, width, height, **options))

    def add_panel(self, left: float, top: float, width: float, height: float, title: str) -> None:
        """Adds a `width` by `height` frame with `title`, with its corner at (`left`, `top`)."""
        x = left + width / 2
        y = top + height / 2
        self.add_rectangle(x, y, width - 0.06, height - 0.06, fill=False, ec="0.8", lw=0.6)
        self.add_text(left + 0.11, top + 0.17, title, ha="left", size=LARGE_FONT, weight="bold")

    def add_images(self, x: float, y: float, grid: np.ndarray, color: ColorType | None) -> None:
        """Adds thumbnails of `grid` (rows, columns, H, W, 3), framed in `color` if it is given."""
        row_count, column_count = grid.shape[:2]
        radius = 0.42 * IMAGE_PITCH
        for row, column in np.ndindex(row_count, column_count):
            image_x = x + IMAGE_PITCH * (column - (column_count - 1) / 2)
            image_y = y + IMAGE_PITCH * (row - (row_count - 1) / 2)
            extent = (image_x - radius, image_x + radius, image_y + radius, image_y - radius)
            self.ax.imshow(grid[row, column], extent=extent, aspect="auto", interpolation="lanczos")
        if color is not None:
            width = IMAGE_PITCH * column_count + 0.03
            height = IMAGE_PITCH * row_count + 0.03
            self.add_rectangle(x, y, width, height, fill=False, ec=color, lw=1.1)

    def add_filters(self, x: float, y: float, mask: np.ndarray, color: ColorType) -> None:
        """Adds a row of squares for `mask` (filters,): `color` where it is 1, crossed where 0."""
        for index, is_active in enumerate(mask):
            filter_x = x + FILTER_PITCH * (index - (len(mask) - 1) / 2)
            if is_active:
                self.add_rectangle(filter_x, y, 0.2, 0.2, fc=color, ec=color)
            else:
                self.add_rectangle(filter_x, y, 0.2, 0.2, fc="white", ec="0.7")
                self.add_text(filter_x, y, "×", color="0.55")
