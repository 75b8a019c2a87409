"""Problem settings and example images, after DAPN's Figures 1 and 3."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cdfsl_core.data.sets import ImageSet
from cdfsl_core.errors import InputError
from cdfsl_core.plots.canvas import IMAGE_PITCH, LARGE_FONT, Canvas
from cdfsl_core.plots.image_grids import select_examples
from cdfsl_core.plots.style import DOMAIN_COLORS

# Rows of the six example classes in `draw_problem_settings`.
BASE_ROWS, AUXILIARY_ROWS, NOVEL_ROWS = slice(0, 2), slice(2, 4), slice(4, 6)


class ProblemSetting(NamedTuple):
    """One column of `draw_problem_settings`."""

    title: str
    test_domain: str
    test_rows: slice
    target_training: tuple[str, slice, int] | None = None  # caption, rows, images per class


PROBLEM_SETTINGS = [
    ProblemSetting("Many-shot\nrecognition", "source", BASE_ROWS),
    ProblemSetting("Few-shot\nlearning", "source", NOVEL_ROWS),
    ProblemSetting(
        "Domain\nadaptation", "target", BASE_ROWS, ("Same classes, unlabelled", BASE_ROWS, 5)
    ),
    ProblemSetting(
        "Domain-adaptive\nfew-shot learning",
        "target",
        NOVEL_ROWS,
        ("Other classes, few labelled", AUXILIARY_ROWS, 2),
    ),
]


def select_paired_examples(
    source: ImageSet, target: ImageSet, class_count: int, images_per_class: int
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Selects images of the same classes from both domains.

    Args:
        source: The source-domain images.
        target: The target-domain images, with the same classes.
        class_count: The number of classes.
        images_per_class: The number of images of each.

    Returns:
        Domain -> pixels (classes, images, H, W, 3), and the name of each row's class.

    Raises:
        InputError: The sets have different classes, or too few classes or images.
    """
    if source.classes != target.classes:
        raise InputError(f"This figure needs the same classes in {source.name} and {target.name}.")
    if len(source.classes) < class_count or min(*source.sizes, *target.sizes) < images_per_class:
        raise InputError(
            f"This figure needs {class_count} classes of {images_per_class} images in each domain."
        )
    source_grid, class_names = select_examples(source, class_count, images_per_class)
    target_grid, _ = select_examples(target, class_count, images_per_class)
    return {"source": source_grid, "target": target_grid}, class_names


def plot_paired_classes(source: ImageSet, target: ImageSet, class_count: int = 7) -> Figure:
    """Plots four images each of `class_count` classes that `source` and `target` share."""
    grids, class_names = select_paired_examples(source, target, class_count, images_per_class=4)
    canvas = Canvas(3.4, IMAGE_PITCH * class_count + 0.35)
    top = 0.27
    center_y = top + IMAGE_PITCH * class_count / 2
    for x, domain in ((1.53, "source"), (2.77, "target")):
        canvas.add_text(x, 0.13, f"{domain.capitalize()} domain", size=LARGE_FONT)
        canvas.add_images(x, center_y, grids[domain], DOMAIN_COLORS[domain])
    for row, class_name in enumerate(class_names):
        canvas.add_text(0.9, top + IMAGE_PITCH * (row + 0.5), class_name, ha="right")
    return canvas.figure


def draw_problem_settings(source: ImageSet, target: ImageSet) -> Figure:
    """Draws four problems' training and test data, from classes in both `source` and `target`."""
    grids, _ = select_paired_examples(source, target, class_count=6, images_per_class=7)
    canvas = Canvas(7, 3.45)
    for top, height, label in ((0.4, 1.85, "Training"), (2.25, 1.2, "Test")):
        canvas.add_panel(0.2, top, 6.8, height, "")
        canvas.add_text(0.11, top + height / 2, label, rotation=90, size=LARGE_FONT, weight="bold")

    for column, setting in enumerate(PROBLEM_SETTINGS):
        x = 1.08 + 1.68 * column
        canvas.add_text(x, 0.21, setting.title, size=LARGE_FONT, weight="bold")
        canvas.add_text(x, 0.58, "Many labelled images")
        canvas.add_images(x, 0.98, grids["source"][BASE_ROWS, :5], DOMAIN_COLORS["source"])
        if setting.target_training:
            caption, rows, image_count = setting.target_training
            canvas.add_text(x, 1.44, caption)
            canvas.add_images(x, 1.84, grids["target"][rows, :image_count], DOMAIN_COLORS["target"])

        test_grid = grids[setting.test_domain][setting.test_rows]
        color = DOMAIN_COLORS[setting.test_domain]
        is_few_shot = setting.test_rows == NOVEL_ROWS
        classes = "New classes" if is_few_shot else "Same classes"
        canvas.add_text(x, 2.43, f"{classes}, {setting.test_domain} domain")
        query_x = x
        if is_few_shot:
            canvas.add_images(x - 0.42, 2.83, test_grid[:, :1], color)
            canvas.add_text(x - 0.42, 3.25, "labelled")
            query_x += IMAGE_PITCH
        canvas.add_images(query_x, 2.83, test_grid[:, 5:], color)
        canvas.add_text(query_x, 3.25, "to classify")
    return canvas.figure
