"""Figures of the constructed tasks: what the filters respond to, and sweeps of a task."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from cdfsl_core.plots.results import get_marker_style
from cdfsl_core.plots.style import DOMAIN_COLORS, Record, create_panels, show_image

Sweep = Mapping[int, Record]  # the swept value -> a score, as in `plots/results.py`


def add_sweep(ax: Axes, sweep: Sweep, label: str, color: ColorType, line_style: str = "-") -> None:
    """Draws the accuracies of `sweep` on `ax`, as one line with a marker for each score."""
    accuracies = [score["accuracy"] for score in sweep.values()]
    ax.plot(list(sweep), accuracies, line_style, color=color, label=label)
    for x, score in sweep.items():
        ax.errorbar(x, score["accuracy"], score["ci95"], **get_marker_style(score, color))


def plot_factorial_maps(pixels: np.ndarray, maps: np.ndarray) -> Figure:
    """Plots shapes in several colours, beside a source filter's and a target filter's response.

    Args:
        pixels: (shapes, colours, H, W, 3).
        maps: (shapes, colours, 2, h, w). Each filter has one scale for all images.
    """
    shape_count, color_count = pixels.shape[:2]
    figure = Figure((8.4, 3), layout="constrained")
    image_panel, *filter_panels = figure.subfigures(1, 3, wspace=0.06, squeeze=False)[0]
    image_panel.suptitle("Images (constructed task)")
    image_axes = image_panel.subplots(shape_count, color_count)
    for index in np.ndindex(shape_count, color_count):
        show_image(image_axes[index], pixels[index])
    for domain_index, (domain, color) in enumerate(DOMAIN_COLORS.items()):
        filter_maps = maps[:, :, domain_index]  # (shapes, colours, h, w)
        filter_panels[domain_index].suptitle(f"A {domain} filter", color=color)
        axes = filter_panels[domain_index].subplots(shape_count, color_count)
        for index in np.ndindex(shape_count, color_count):
            show_image(
                axes[index], filter_maps[index], cmap="magma", vmin=0, vmax=filter_maps.max()
            )
    return figure


def plot_color_fractions(fractions: Mapping[str, np.ndarray]) -> Figure:
    """Plots histograms of `fractions`: "source" or "target" -> its filters' colour fractions."""
    figure, (ax,) = create_panels(5, 2.4)
    ax.hist(
        [100 * fractions[domain] for domain in DOMAIN_COLORS],
        bins=10,
        range=(0, 100),
        color=list(DOMAIN_COLORS.values()),
        label=[f"the {domain}'s filters" for domain in DOMAIN_COLORS],
    )
    ax.set(xlabel="Variance that colour explains (%)", ylabel="Filters")
    ax.set_title("Filters of the first gated block (constructed task)")
    ax.legend(frameon=False)
    return figure
