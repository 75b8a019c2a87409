"""Plots of a classifier's predictions, which fit file and class names of any length."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from PIL import ImageOps
from sklearn.metrics import confusion_matrix

from cdfsl_core.data.images import load_thumbnail
from cdfsl_core.plots.style import create_panels, show_image

THUMBNAIL_SIZE = 192
IMAGE_SIDE, COLUMN_WIDTH, ROW_TITLE_WIDTH = 1.25, 1.5, 0.2  # inches
# In a monospaced font, a number of characters has a known width.
CAPTION_FONT: dict[str, Any] = {"family": "monospace", "size": 8, "parse_math": False}
CHARACTER_WIDTH, CAPTION_LINE_HEIGHT = 0.067, 0.14  # inches
LINE_LENGTH = 20  # characters, which fit in `COLUMN_WIDTH`
MAX_TICK_LENGTH = 28
MAX_MATRIX_CLASSES = 20


def shorten_text(text: str, max_length: int) -> str:
    """Returns `text` in at most `max_length` characters. Similar names differ at either end."""
    if len(text) <= max_length:
        return text
    end_length = (max_length - 1) // 2
    return f"{text[:end_length]}…{text[-end_length:]}"


def format_caption(*texts: str) -> str:
    """Returns each of `texts` in its own lines of `LINE_LENGTH`, shortened to about two lines."""
    shortened_texts = [shorten_text(text, 2 * LINE_LENGTH) for text in texts]
    return "\n".join(textwrap.fill(text, LINE_LENGTH) for text in shortened_texts)


def format_file_name(path: Path) -> str:
    """Returns the directory and name of `path`. If they exceed a line, each gets its own lines."""
    text = f"{path.parent.name}/{path.name}"
    if len(text) <= LINE_LENGTH:
        return text
    return format_caption(shorten_text(f"{path.parent.name}/", LINE_LENGTH), path.name)


def compute_text_height(texts: Sequence[str]) -> float:
    """Returns the height in inches of the tallest of `texts`, with one line of padding."""
    return CAPTION_LINE_HEIGHT * (1 + max(len(text.splitlines()) for text in texts))


def plot_image_files(rows: Mapping[str, Sequence[tuple[Path, str]]]) -> Figure:
    """Returns a grid of images, each with a caption above it and its file name below.

    Args:
        rows: For the title of each row, the path and the caption of each of its images, of which
            there is at least one. Each line of a caption is wrapped and shortened separately.

    Raises:
        InputError: If an image is unreadable.
    """
    # Positions are in inches from the top left corner. Constrained layout would let captions of
    # several lines overlap, since it does not converge for axes of a fixed aspect ratio.
    width = ROW_TITLE_WIDTH + COLUMN_WIDTH * max(map(len, rows.values()))
    tiles = []
    height = 0.0
    for title, images in rows.items():
        captions = [format_caption(*caption.splitlines()) for _, caption in images]
        file_names = [format_file_name(path) for path, _ in images]
        bottom = height + compute_text_height(captions) + IMAGE_SIDE
        height = bottom + compute_text_height(file_names)
        for column, (path, _) in enumerate(images):
            left = ROW_TITLE_WIDTH + COLUMN_WIDTH * column + (COLUMN_WIDTH - IMAGE_SIDE) / 2
            row_title = title if column == 0 else ""
            tiles.append((left, bottom, path, captions[column], file_names[column], row_title))

    figure = Figure((width, height))
    for left, bottom, path, caption, file_name, row_title in tiles:
        box = (left / width, 1 - bottom / height, IMAGE_SIDE / width, IMAGE_SIDE / height)
        ax = figure.add_axes(box)
        thumbnail = load_thumbnail(path, THUMBNAIL_SIZE)
        square = ImageOps.pad(thumbnail, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), color="white")
        show_image(ax, np.asarray(square))
        ax.set_title(caption, **CAPTION_FONT)
        ax.set_xlabel(file_name, color="0.4", **CAPTION_FONT)
        ax.set_ylabel(row_title)
    return figure


def plot_confusion_matrix(
    true_labels: Sequence[str], predictions: Sequence[str], class_names: Sequence[str]
) -> Figure:
    """Returns the confusion matrix, of the `MAX_MATRIX_CLASSES` classes with the most errors.

    Args:
        true_labels: The true label of each query, which selects the row.
        predictions: Its predicted label, which selects the column.
        class_names: Every label of the classifier.
    """
    counts = confusion_matrix(true_labels, predictions, labels=class_names)  # (C, C)
    error_counts = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()  # (C,)
    indices = np.sort(np.argsort(-error_counts, stable=True)[:MAX_MATRIX_CLASSES])
    counts = counts[np.ix_(indices, indices)]
    tick_labels = [shorten_text(class_names[index], MAX_TICK_LENGTH) for index in indices]

    side = 1.2 + 0.28 * len(indices) + CHARACTER_WIDTH * max(map(len, tick_labels))
    figure, (ax,) = create_panels(side, side)
    ax.imshow(counts, cmap="Blues", vmin=0)
    for row, column in np.argwhere(counts).tolist():
        count = counts[row, column]
        color = "white" if count > counts.max() / 2 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=color, size=8)
    ax.set_xticks(range(len(indices)), tick_labels, rotation="vertical", **CAPTION_FONT)
    ax.set_yticks(range(len(indices)), tick_labels, **CAPTION_FONT)
    ax.set(xlabel="Predicted class", ylabel="True class")
    if len(indices) < len(class_names):
        ax.set_title(f"The {len(indices)} of {len(class_names)} classes with the most errors")
    return figure


def plot_similarities(similarities: Mapping[str, np.ndarray], threshold: float) -> Figure:
    """Returns a row of points for each named set of `similarities` (B,), and the `threshold`."""
    non_empty = {name: values for name, values in similarities.items() if len(values)}
    figure, (ax,) = create_panels(7, 0.9 + 0.5 * len(non_empty))
    sns.stripplot(non_empty, orient="h", jitter=0.25, size=4, alpha=0.7, ax=ax)
    ax.axvline(threshold, color="0.15", linestyle="--")
    ax.set(xlabel="Similarity", title=f"Unfamiliar below the threshold of {threshold:.2f}")
    return figure
