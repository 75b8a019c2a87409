"""ME-D2N's motivation and training stages, after its Figures 1 and 2."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.typing import ColorType

from cdfsl_core.data.sets import ImageSet
from cdfsl_core.plots.canvas import IMAGE_PITCH, Canvas, Point
from cdfsl_core.plots.image_grids import select_examples
from cdfsl_core.plots.style import BLUE, GREEN, METHOD_COLORS, ORANGE, PURPLE, RED

Domain = tuple[str, ImageSet, ColorType]  # label, images, colour


def select_example_row(images: ImageSet, class_count: int) -> np.ndarray:
    """Returns one image from each of `class_count` classes of `images`: (1, classes, H, W, 3)."""
    grid, _ = select_examples(images, class_count, images_per_class=1)
    return grid.swapaxes(0, 1)


def draw_motivation(source: ImageSet, auxiliary: ImageSet) -> Figure:
    """Draws two challenges above their solutions, with images of `source` and `auxiliary`."""
    canvas = Canvas(7, 3.1)
    canvas.add_panel(0, 0, 3.5, 1.45, "Challenge 1: the data are imbalanced")
    canvas.add_panel(3.5, 0, 3.5, 1.45, "Challenge 2: the domains look different")
    canvas.add_panel(0, 1.65, 3.5, 1.45, "Solution 1: one teacher for each domain")
    canvas.add_panel(3.5, 1.65, 3.5, 1.45, "Solution 2: each filter serves one domain")
    for x in (1.75, 5.25):
        canvas.add_arrows((x, 1.39), (x, 1.71))
    network = canvas.add_box(6.42, 0.85, "The same\nfilters must\nserve both")
    student = canvas.add_box(2.98, 2.47, "One\nstudent", METHOD_COLORS["ME-D2N"])
    canvas.add_text(2.3, 2.47, "distil")
    canvas.add_text(5.7, 2.47, "one gated block of the student")

    source_mask = np.array([1, 0, 0, 1, 0, 1, 0], dtype=bool)  # illustrative values
    domains = [
        ("Source", source, BLUE, "St-Net", source_mask),
        ("Auxiliary target", auxiliary, ORANGE, "Tt-Net", ~source_mask),
    ]
    for row, (label, images, color, teacher_title, mask) in enumerate(domains):
        examples = select_example_row(images, 7)

        y = 0.6 + 0.5 * row  # the challenges
        bar_length = 3.2 * len(images) / max(len(source), len(auxiliary))
        counts = f"{label}: {len(images):,} images of {len(images.classes):,} classes"
        canvas.add_text(0.15, y - 0.12, counts, ha="left")
        canvas.add_rectangle(0.15 + bar_length / 2, y + 0.08, bar_length, 0.2, fc=color, lw=0)
        canvas.add_images(4.65, y, examples, color)
        canvas.add_arrows((5.65, y), network)

        y = 2.19 + 0.56 * row  # the solutions
        canvas.add_images(0.58, y, examples[:, :3], color)
        teacher = canvas.add_box(1.7, y, f"Teacher\n{teacher_title}", METHOD_COLORS[teacher_title])
        canvas.add_arrows((1.02, y), teacher, student)
        canvas.add_images(3.95, y, examples[:, :2], color)
        canvas.add_arrows((4.25, y), (4.58, y))
        canvas.add_filters(5.7, y, mask, color)
    return canvas.figure


def draw_stages(source: ImageSet, auxiliary: ImageSet, novel: ImageSet) -> Figure:
    """Draws both training stages and inference, with the default of two gated blocks.

    Args:
        source: Example images for the source episodes.
        auxiliary: Example images for the auxiliary episodes.
        novel: Example images for the test episode.
    """
    canvas = Canvas(7, 4.35)
    domains: list[Domain] = [("Source", source, BLUE), ("Auxiliary", auxiliary, ORANGE)]
    _add_teacher_panel(canvas, domains)
    _add_distillation_panel(canvas, domains)
    _add_inference_panel(canvas, ("Novel", novel, ORANGE))
    return canvas.figure


def _add_teacher_panel(canvas: Canvas, domains: list[Domain]) -> None:
    canvas.add_panel(0, 0, 7, 0.95, "(a) Train a teacher on each domain")
    for x, domain, title in zip((0, 3.4), domains, ("St-Net", "Tt-Net"), strict=True):
        text = f"{title}: backbone\nand graph head"
        teacher = canvas.add_box(x + 1.85, 0.65, text, METHOD_COLORS[title])
        loss = canvas.add_box(x + 2.95, 0.65, "Episode\nloss", RED)
        episode = _add_episode(canvas, x + 0.65, 0.65, domain)
        canvas.add_arrows(episode, teacher, loss)


def _add_distillation_panel(canvas: Canvas, domains: list[Domain]) -> None:
    canvas.add_panel(0, 0.95, 7, 2, "(b) Distil both teachers into the student")
    shared_blocks, _ = _add_student_backbone(canvas, 2.3, "that domain's")
    teacher = canvas.add_box(3.3, 1.55, "That domain's teacher, frozen", PURPLE)
    for y, domain in zip((1.75, 2.5), domains, strict=True):
        episode = _add_episode(canvas, 0.65, y, domain)
        canvas.add_line(episode, (1.25, y))
    canvas.add_line((1.25, 2.5), (1.25, 1.55))
    canvas.add_arrows((1.21, 2.3), shared_blocks)  # 1.25, less the gap at an arrow's start
    canvas.add_arrows((1.21, 1.55), teacher)

    head = canvas.add_box(5.1, 2.05, "Graph head")
    classifier = canvas.add_box(5.1, 2.55, "That domain's\nclassifier")
    canvas.add_line((4.15, 2.05), (4.27, 2.05), (4.27, 2.55), (4.15, 2.55))
    canvas.add_line((4.27, 2.3), (4.4, 2.3))
    episode_loss = canvas.add_box(6.4, 2.05, "Episode\nloss", RED)
    class_loss = canvas.add_box(6.4, 2.55, "Global class\nloss", RED)
    distillation_loss = canvas.add_box(6.4, 1.55, "Distillation\nloss", RED)
    canvas.add_arrows((4.36, 2.32), head, episode_loss)
    canvas.add_arrows((4.36, 2.28), classifier, class_loss)
    canvas.add_arrows(head, distillation_loss)
    canvas.add_arrows(teacher, distillation_loss)


def _add_inference_panel(canvas: Canvas, domain: Domain) -> None:
    canvas.add_panel(0, 2.95, 7, 1.4, "(c) Test with the student alone")
    shared_blocks, paths = _add_student_backbone(canvas, 3.75, "the target's")
    episode = _add_episode(canvas, 0.65, 3.75, domain)
    canvas.add_arrows(episode, shared_blocks)
    mean = canvas.add_box(6.4, 3.75, "Mean of\nthe logits", GREEN)
    for path, y in zip(paths, (3.5, 4), strict=True):
        head = canvas.add_box(5.1, y, "Graph head")
        canvas.add_arrows(path, head, mean)


def _add_episode(canvas: Canvas, x: float, y: float, domain: Domain) -> Point:
    """Adds three labelled thumbnails, and returns the start point for an outgoing arrow."""
    label, images, color = domain
    canvas.add_images(x, y, select_example_row(images, 3), color)
    canvas.add_text(x, y - 0.25, f"{label} episode")
    return x + 1.55 * IMAGE_PITCH, y


def _add_student_backbone(canvas: Canvas, y: float, gate_label: str) -> tuple[Text, list[Text]]:
    """Adds and returns the box of the shared blocks, and the boxes of the DSG and STD paths."""
    shared_blocks = canvas.add_box(1.75, y, "Blocks\n1 to 3")
    dsg_text = f"DSG path: gate, block 4, gate\n{gate_label} filters"
    paths = [
        canvas.add_box(3.3, y - 0.25, dsg_text, GREEN),
        canvas.add_box(3.3, y + 0.25, "STD path: block 4 with no gate\nevery filter"),
    ]
    for path in paths:
        canvas.add_arrows(shared_blocks, path)
    return shared_blocks, paths
