"""Sampling N-way K-shot episodes, and minibatches."""

from dataclasses import dataclass

import numpy as np
import torch

from cdfsl_core.data.batches import Episode, ImageSample, Minibatch
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.errors import InputError
from cdfsl_core.settings import AugmentationConfig, AuxiliaryConfig, Protocol, validate_protocol

REPEATED_SIZE = 50  # ME-D2N repeats an auxiliary class's images to this many entries
MAX_LISTED_CLASSES = 20  # in an error message


@dataclass(frozen=True)
class EpisodeSampler:
    """Samples episodes from a set, and refuses at once a set that cannot supply them.

    Args:
        images: The set.
        ways: N, the number of classes.
        shots: K, the number of supports per class.
        queries: Q, the number of queries per class.
        protocol: "blind" shuffles the queries. "published" groups them by their true labels.
        auxiliary: If given, a class with fewer than K + Q images repeats them.
        augmentation: How the training loop transforms the images.
        ways_setting: The setting behind `ways`, for error messages.
    """

    images: ImageSet
    ways: int
    shots: int
    queries: int
    protocol: Protocol = "blind"
    auxiliary: AuxiliaryConfig | None = None
    augmentation: AugmentationConfig | None = None
    ways_setting: str = "ways"

    def __post_init__(self) -> None:
        validate_protocol(self.protocol)
        problems = [self.describe_missing_classes(), self.describe_small_classes()]
        if any(problems):
            raise InputError(" ".join(filter(None, problems)))

    def __call__(self, rng: np.random.Generator) -> Episode:
        """Returns a random episode whose items are indices into the set."""
        classes = rng.choice(len(self.images.classes), self.ways, replace=False)
        indices = np.stack(
            [self.sample_class(index, rng) for index in classes.tolist()]
        )  # (N, K + Q)
        support = indices[:, : self.shots].ravel()
        # The queries cycle through the classes, as published, so their order reveals their labels.
        query = indices[:, self.shots :].T.ravel()
        labels = np.tile(np.arange(self.ways), self.queries)
        # Both protocols sample the permutation, so that a seed gives both the same images.
        order = rng.permutation(len(query))
        if self.protocol == "blind":
            query, labels = query[order], labels[order]
        items = torch.from_numpy(np.concatenate([support, query]))
        return Episode(items, torch.from_numpy(labels), torch.from_numpy(classes), self.shots)

    def sample_images(self, rng: np.random.Generator) -> ImageSample:
        """Returns a random episode for the training loop to load and augment."""
        return ImageSample(self.images, self(rng), self.augmentation)

    def sample_class(self, class_index: int, rng: np.random.Generator) -> np.ndarray:
        """Returns (K + Q,) indices of images of one class."""
        start, size = self.images.starts[class_index], self.images.sizes[class_index]
        count = self.shots + self.queries
        if self.auxiliary is None or size >= count:
            return start + rng.choice(size, count, replace=False)
        if self.auxiliary.overlap or size == 1:
            return start + rng.choice(max(REPEATED_SIZE, count), count, replace=False) % size
        # Split the images in two (3 and 2 of five), then repeat each part to its required length.
        shuffled = start + rng.permutation(size)
        support_count = min(self.shots, (size + 1) // 2)
        support = np.resize(shuffled[:support_count], self.shots)
        query = np.resize(shuffled[support_count:], self.queries)
        return np.concatenate([support, query])

    def describe_missing_classes(self) -> str:
        """Returns the error message if the set has fewer than `ways` classes, else ""."""
        class_count = len(self.images.classes)
        if class_count >= self.ways:
            return ""
        option = "--ways " if self.ways_setting == "ways" else f"--set {self.ways_setting}="
        remedy = (
            f"Add classes, or use {option}{class_count}." if class_count > 1 else "Add classes."
        )
        return (
            f"{self.images.name} has {class_count} classes, too few for {self.ways}-way "
            f"episodes. {remedy}"
        )

    def describe_small_classes(self) -> str:
        """Returns the error message if a class has too few images, else ""."""
        required = self.auxiliary.images if self.auxiliary else self.shots + self.queries
        sizes = zip(self.images.classes, self.images.sizes, strict=True)
        small_classes = [f"{name} ({size})" for name, size in sizes if size < required]
        if not small_classes:
            return ""
        if len(small_classes) > MAX_LISTED_CLASSES:
            small_classes[MAX_LISTED_CLASSES:] = [f"{len(small_classes) - MAX_LISTED_CLASSES} more"]

        smallest = self.images.sizes.min()
        remedy = "Add images or remove those classes"
        if self.auxiliary:
            remedy += f", or use --set auxiliary.images={smallest}"
        elif smallest > self.shots:
            remedy += f", or use --queries {smallest - self.shots}"
        elif smallest > 1:
            remedy += f", or use --shots {smallest // 2} --queries {smallest - smallest // 2}"
        return (
            f"Episodes need {required} images per class. These classes of {self.images.name} "
            f"have fewer: {', '.join(small_classes)}. {remedy}."
        )


@dataclass(frozen=True)
class MinibatchSampler:
    """Samples minibatches from a set, with replacement.

    Args:
        images: The set. From a `MergedSet`, each of its parts supplies half of a minibatch.
        size: The number of images.
        augmentation: How the training loop transforms the images.
        rotate_classes: Whether class c, rotated k times by 90°, becomes class 4c + k.
    """

    images: ImageSet
    size: int
    augmentation: AugmentationConfig | None = None
    rotate_classes: bool = False

    def __post_init__(self) -> None:
        if not self.images.classes:
            raise InputError(f"{self.images.name} has no classes. Add some.")

    def sample_images(self, rng: np.random.Generator) -> ImageSample:
        """Returns a random minibatch for the training loop to load and augment."""
        indices = self.images.sample_indices(self.size, rng)
        minibatch = Minibatch(indices, self.images.labels[indices])
        return ImageSample(self.images, minibatch, self.augmentation, self.rotate_classes)
