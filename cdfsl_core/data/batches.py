"""What a loss is computed on: episodes and minibatches.

Shapes: N classes (ways), K supports (shots) and Q queries per class; B images.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cdfsl_core.data.sets import ImageSet
from cdfsl_core.errors import InputError
from cdfsl_core.settings import AugmentationConfig
from cdfsl_core.utils.device import move_to_device

Batch = dict[str, Any]  # one training step's data by name: episodes, minibatches or tensors


@dataclass(frozen=True)
class Episode:
    """One few-shot task. Its items are indices into a set at first, then images or features."""

    items: Tensor  # (N*K + N*Q, ...): the supports class by class, then the queries
    labels: Tensor  # (N*Q,) each query's class, from 0 to N-1
    classes: Tensor  # (N,) the index of each of those classes in the whole set
    shots: int

    def split_support_query(self, values: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
        """One value per item along `dim` -> supports (N, K, ...) and queries (N*Q, ...)."""
        support, query = values.split([len(self.classes) * self.shots, len(self.labels)], dim)
        return support.unflatten(dim, (-1, self.shots)), query

    @property
    def item_labels(self) -> Tensor:
        """(N*K + N*Q,) every item's class, from 0 to N-1."""
        ways = torch.arange(len(self.classes), device=self.labels.device)
        return torch.cat([ways.repeat_interleave(self.shots), self.labels])

    @property
    def global_labels(self) -> Tensor:
        """(N*K + N*Q,) every item's class index in the whole set."""
        return self.classes[self.item_labels]

    def map_items(self, function: Callable[[Tensor], Tensor]) -> Episode:
        """Returns the episode with `function(items)` as its items, and its labels beside them."""
        items = function(self.items)
        labels = move_to_device(self.labels, items.device)
        classes = move_to_device(self.classes, items.device)
        return replace(self, items=items, labels=labels, classes=classes)

    def to(self, device: str | torch.device) -> Episode:
        """Returns the episode on `device`."""
        return self.map_items(lambda items: move_to_device(items, torch.device(device)))


@dataclass(frozen=True)
class Minibatch:
    """Images for ordinary classification. Its items are indices at first, then images."""

    items: Tensor  # (B, ...)
    labels: Tensor  # (B,) class indices


@dataclass(frozen=True)
class ImageSample:
    """An episode or minibatch of indices, which the training loop will load and augment."""

    images: ImageSet  # the set that the indices refer to
    selection: Episode | Minibatch
    augmentation: AugmentationConfig | None = None
    rotate_classes: bool = False  # in a minibatch, class c rotated k times by 90° is class 4c + k


def collate_episode(samples: Sequence[tuple[Tensor, int]], shots: int) -> Episode:
    """Builds an episode from (image, class index) pairs. Use it as a DataLoader's `collate_fn`.

    Args:
        samples: K + Q images of each of N classes, in any order.
        shots: K. The first K images of a class are its supports.

    Returns:
        The episode, with its queries shuffled as in the blind protocol.
    """
    images_by_class = defaultdict(list)
    for image, class_index in samples:
        images_by_class[int(class_index)].append(image)
    image_counts = sorted({len(images) for images in images_by_class.values()})
    if len(image_counts) != 1 or image_counts[0] <= shots:
        raise InputError(
            f"An episode needs equally many images of each class, and more than shots={shots}. "
            f"These classes have {image_counts}. Change the DataLoader's batch_sampler."
        )
    images = torch.stack(
        [torch.stack(group) for group in images_by_class.values()]
    )  # (N, K+Q, ...)
    support = images[:, :shots].flatten(0, 1)
    query = images[:, shots:].flatten(0, 1)
    labels = torch.arange(len(images)).repeat_interleave(image_counts[0] - shots)
    order = torch.randperm(len(query))
    classes = torch.tensor(list(images_by_class))
    return Episode(torch.cat([support, query[order]]), labels[order], classes, shots)
