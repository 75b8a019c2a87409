"""How each test protocol groups an episode's queries into graphs."""

from string import ascii_uppercase

import numpy as np
from matplotlib.figure import Figure

from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.plots.canvas import IMAGE_PITCH, Canvas
from cdfsl_core.plots.style import ORANGE
from cdfsl_core.settings import Protocol

PROTOCOL_TITLES: dict[Protocol, str] = {
    "published": "Published: one query of each class in a graph",
    "blind": "Blind: the same queries, shuffled",
}


def describe_elimination(labels: list[int]) -> str:
    """Infers a graph's last label from its others, assuming that each class occurs once.

    Args:
        labels: The true labels of one graph's N queries.

    Returns:
        The remaining classes as letters, and the outcome, such as "B: correct".
    """
    *known_labels, last_label = labels
    candidates = [label for label in range(len(labels)) if label not in known_labels]
    if len(candidates) > 1:
        outcome = "ambiguous"
    elif candidates == [last_label]:
        outcome = "correct"
    else:
        outcome = "incorrect"
    letters = ", ".join(ascii_uppercase[label] for label in candidates)
    return f"{letters}: {outcome}"


def draw_query_grouping(images: ImageSet, seed: int = 0) -> Figure:
    """Draws one 5-way 1-shot episode, split into graphs as under each protocol.

    Args:
        images: The classes to sample the episode from.
        seed: The seed of the episode.
    """
    ways, graph_count = 5, 4
    canvas = Canvas(7, 3.25)
    for left, (protocol, title) in zip((0, 3.5), PROTOCOL_TITLES.items(), strict=True):
        sampler = EpisodeSampler(images, ways, 1, graph_count, protocol)
        episode = sampler(np.random.default_rng(seed))
        support, query = episode.split_support_query(images.pixels(episode.items))
        canvas.add_panel(left, 0.65, 3.5, 2.6, title)
        canvas.add_text(left + 2.87, 1.12, "The boxed query,\nby elimination")
        for graph, labels in enumerate(episode.labels.view(graph_count, ways).tolist()):
            y = 1.43 + 0.46 * graph
            canvas.add_text(left + 0.11, y, f"Graph {graph + 1}", ha="left")
            for index, label in enumerate(labels):
                x = left + 0.82 + 0.33 * index
                image = query[graph * ways + index].numpy()  # (H, W, 3)
                canvas.add_images(x, y, image[None, None], color=None)
                canvas.add_text(x, y + 0.21, ascii_uppercase[label])
            # `x` is now the position of the last query.
            canvas.add_rectangle(x, y, IMAGE_PITCH, IMAGE_PITCH, fill=False, ec="0.15", lw=1.1)
            canvas.add_text(left + 2.87, y, describe_elimination(labels))
        canvas.add_text(left + 1.48, 1.12, "Queries, with their true classes")

    # The supports are the same under both protocols.
    canvas.add_text(0.11, 0.3, "Supports,\nin every graph", ha="left")
    for label, class_index in enumerate(episode.classes):
        x = 1.7 + 1.13 * label
        canvas.add_images(x, 0.22, support[None, label].numpy(), ORANGE)
        canvas.add_text(x, 0.5, f"{ascii_uppercase[label]}: {images.classes[class_index]}")
    return canvas.figure
