"""A labelled set of images, decoded once into one uint8 array."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cdfsl_core.errors import InputError

Decoder = Callable[[Sequence[str]], np.ndarray]  # image names -> (images, H, W, 3) uint8


def normalize_nfc(name: str) -> str:
    """Returns `name` in Unicode form NFC. macOS stores "è" as "e" and a combining accent."""
    return unicodedata.normalize("NFC", name)


def subsample_names(names: Sequence[str], max_count: int) -> list[str]:
    """Returns at most `max_count` of `names`, in their order, sampled with a fixed seed."""
    indices = np.random.RandomState(0).permutation(len(names))[:max_count]
    return [names[index] for index in sorted(indices)]


class ImageSet:
    """Images stored class by class. Nothing is decoded until pixels are requested.

    Args:
        name: The set's name in messages.
        contents: The names of each class's images.
        decode: Returns the pixels for a list of those names.

    Attributes:
        classes: The class names.
        sizes: (classes,) the number of images in each class.
        starts: (classes,) the index of each class's first image.
        labels: (images,) each image's class index.
    """

    def __init__(self, name: str, contents: Mapping[str, Sequence[str]], decode: Decoder) -> None:
        self.name = name
        self.contents = contents
        self.decode = decode
        self.classes = list(contents)
        self.sizes: np.ndarray = np.array(list(map(len, contents.values())), dtype=np.int64)
        self.starts = self.sizes.cumsum() - self.sizes
        self.labels = torch.from_numpy(np.arange(len(contents)).repeat(self.sizes))

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.classes)} classes, {len(self)} images>"

    @property
    def image_names(self) -> list[str]:
        """The name of every image, in the order of `array`."""
        return [name for names in self.contents.values() for name in names]

    @cached_property
    def array(self) -> np.ndarray:
        """(images, H, W, 3) uint8."""
        return self.decode(self.image_names)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the class names and pixels. A moved or copied directory keeps it."""
        names = [normalize_nfc(name) for name in self.classes]
        digest = hashlib.sha256(json.dumps([names, self.sizes.tolist()]).encode())
        digest.update(self.array.data)
        return digest.hexdigest()[:16]

    def pixels(self, indices: Tensor) -> Tensor:
        """(B,) indices -> (B, H, W, 3) uint8, on the CPU."""
        return torch.from_numpy(self.array[indices.cpu().numpy()])

    def sample_indices(self, count: int, rng: np.random.Generator) -> Tensor:
        """Returns (count,) random indices, with replacement."""
        return torch.tensor(rng.integers(len(self), size=count))

    def select_classes(self, classes: Sequence[str], name: str | None = None) -> ImageSet:
        """Returns the set of only these `classes`, under `name` if given."""
        contents = {class_name: self.contents[class_name] for class_name in classes}
        return ImageSet(name or self.name, contents, self.decode)

    def subsample_per_class(self, per_class: int) -> ImageSet:
        """Returns at most `per_class` images of each class, the same ones for every method."""
        contents = {
            class_name: subsample_names(names, per_class)
            for class_name, names in self.contents.items()
        }
        return ImageSet(self.name, contents, self.decode)


class MergedSet(ImageSet):
    """The classes of `first`, then those of `second`, without a copy of their pixels."""

    def __init__(self, first: ImageSet, second: ImageSet) -> None:
        if not second.classes:
            raise InputError(f"{second.name} has no classes. Add some to the target.")
        contents = {**first.contents, **second.contents}
        super().__init__(f"{first.name} and {second.name}", contents, first.decode)
        self.first = first
        self.second = second

    def pixels(self, indices: Tensor) -> Tensor:
        """(B,) indices -> (B, H, W, 3) uint8, on the CPU."""
        positions = indices.cpu().numpy()
        in_first = positions < len(self.first)
        pixels = np.empty((len(positions), *self.first.array.shape[1:]), np.uint8)
        pixels[in_first] = self.first.array[positions[in_first]]
        pixels[~in_first] = self.second.array[positions[~in_first] - len(self.first)]
        return torch.from_numpy(pixels)

    def sample_indices(self, count: int, rng: np.random.Generator) -> Tensor:
        """Returns `count` // 2 random indices into the first set, then as many into the second."""
        first = self.first.sample_indices(count // 2, rng)
        second = self.second.sample_indices(count // 2, rng)
        return torch.cat([first, second + len(self.first)])
