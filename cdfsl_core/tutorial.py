"""Helpers for the notebooks."""

import inspect
from collections.abc import Sequence
from html import escape
from pathlib import Path
from textwrap import dedent
from typing import Any

from IPython.core.pylabtools import print_figure
from IPython.display import HTML, Markdown, display
from matplotlib.figure import Figure
from PIL import Image

from cdfsl_core.data.sets import ImageSet
from cdfsl_core.experiments.records import Record, compute_paired_difference
from cdfsl_core.reports.tables import Table, format_markdown

# JupyterLab wraps a code block at any character, so a listing gets the width of its longest line,
# and scrolls. The width is a number, since an untrusted notebook loses `width: max-content`.
LISTING_TEMPLATE = """\
<div style="overflow-x: auto"><div style="font-size: 13px; min-width: {width}px">

```python
{source}```

</div></div>"""
CHARACTER_WIDTH = 8  # in pixels, at most, of a monospaced font at that size
SLIDER_SCRIPT = (
    "this.parentNode.querySelectorAll('img').forEach("
    "(frame, index) => frame.style.display = index == this.value ? 'block' : 'none')"
)


def show_source(*definitions: Any) -> None:
    """Displays the source code of `definitions`, which are functions, methods or classes."""
    source = "\n".join(format_source(definition) for definition in definitions)
    width = CHARACTER_WIDTH * max(map(len, source.splitlines()))
    display(Markdown(LISTING_TEMPLATE.format(source=source, width=width)))


def format_source(definition: Any) -> str:
    """Returns the dedented source of `definition`. A method's begins with its qualified name."""
    source = dedent(inspect.getsource(definition))
    if "." in definition.__qualname__:
        return f"# {definition.__qualname__}\n{source}"
    return source


def show_slider(figures: Sequence[Figure], label: str) -> None:
    """Displays one of `figures` at a time, under a slider named `label` that starts in the middle.

    The figures are embedded in the output. So, unlike a widget, it needs no kernel when reopened.
    """
    initial_index = len(figures) // 2
    frames = []
    for index, figure in enumerate(figures):
        png_base64 = print_figure(figure, "png", base64=True)
        style = f"display: {'block' if index == initial_index else 'none'}"
        frames.append(f'<img src="data:image/png;base64,{png_base64}" style="{style}">')
    limits = f'min="0" max="{len(figures) - 1}" value="{initial_index}"'
    slider = f'<input type="range" {limits} oninput="{SLIDER_SCRIPT}">'
    display(HTML(f"<label>{escape(label)} {slider}{''.join(frames)}</label>"))


def show_table(table: Table) -> None:
    """Displays `table`, a list of rows with the same keys, as Markdown."""
    display(Markdown(format_markdown(table)))


def print_record(record: Record, *baselines: Record) -> None:
    """Prints `record`'s novel-class accuracy, and its paired margin over each of `baselines`.

    The 95% intervals are over episodes only.
    """
    score = record["novel"]
    print(f"{record['title']}: {score['accuracy']:.1f} ± {score['ci95']:.1f} %")
    for baseline in baselines:
        margin, ci95 = compute_paired_difference(record, baseline)
        print(f"  {margin:+.1f} ± {ci95:.1f} against {baseline['title']}")


def save_class_directories(images: ImageSet, output_directory: Path, indices: range) -> Path:
    """Writes images as PNG files, in one subdirectory for each class.

    Args:
        images: The set to write.
        output_directory: The parent of the class directories. It is created if necessary.
        indices: Which images of each class to write. Every class must have them.

    Returns:
        `output_directory`.
    """
    for class_name, start in zip(images.classes, images.starts, strict=True):
        class_directory = output_directory / class_name
        class_directory.mkdir(parents=True, exist_ok=True)
        for index in indices:
            image = Image.fromarray(images.array[start + index])
            image.save(class_directory / f"{index:02}.png")
    return output_directory
