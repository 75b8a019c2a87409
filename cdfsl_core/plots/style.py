"""The shared style: each method and each domain has the same colour in every figure."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GRAY, YELLOW, SKY = sns.color_palette("colorblind")
DOMAIN_COLORS = {"source": BLUE, "target": ORANGE}
METHOD_COLORS: dict[str, ColorType] = {
    "St-Net": BLUE,
    "Tt-Net": ORANGE,
    "M-base": BROWN,
    "ME": PINK,
    "ME-D2N": GREEN,
    "ProtoNet": SKY,
    "FSL": YELLOW,
    "FSL+DC": PURPLE,
    "DAPN": RED,
    "Joint classifier": "0.35",
    "Our recipe": "black",
}
TITLE_CHARACTERS_PER_INCH = 11
LINE_HEIGHT = 0.18  # of a title or a tick label, in inches

Record = dict[str, Any]  # an experiment's record, or a part of one


def use_style() -> None:
    """Sets matplotlib's global defaults to the course's style."""
    sns.set_theme("paper", "ticks", "colorblind", font_scale=1.1)
    sns.set_style("ticks", {"axes.spines.top": False, "axes.spines.right": False})


@contextmanager
def temporary_style() -> Iterator[None]:
    """Applies the course's style, and restores matplotlib's global defaults afterwards."""
    with rc_context():
        use_style()
        yield


def wrap_label(text: str, line_length: int) -> str:
    """Returns a user's `text` in lines of at most `line_length` characters, without math mode."""
    return textwrap.fill(text, line_length, break_on_hyphens=False).replace("$", r"\$")


def add_title(figure: Figure, text: str) -> None:
    """Adds a user's `text` as the title of `figure`, which grows by the height of its lines."""
    width, height = figure.get_size_inches()
    title = wrap_label(text, int(width * TITLE_CHARACTERS_PER_INCH))
    figure.suptitle(title, fontsize=10)
    figure.set_size_inches(width, height + LINE_HEIGHT * len(title.splitlines()))
    # The title resizes the axes, which changes their ticks. One more layout makes room for those.
    figure.draw_without_rendering()


def create_panels(
    width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Creates a figure with a grid of axes.

    Args:
        width: The figure's width in inches.
        height: The figure's height in inches.
        rows: The number of rows of axes.
        columns: The number of columns of axes.
        **options: Passed to `Figure.subplots`.

    Returns:
        The figure, and its axes in row-major order.
    """
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    return figure, list(axes.flat)


def show_image(ax: Axes, image: np.ndarray, **options: Any) -> None:
    """Shows `image` (H, W[, 3]) on `ax` without ticks or spines. `options` go to `imshow`."""
    ax.imshow(image, interpolation="nearest", **options)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
