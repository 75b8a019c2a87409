"""Collecting and validating the labelled images that the classifier is fitted on."""

import io
import logging
import os
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from cdfsl_core.classifier.copies import find_copies
from cdfsl_core.classifier.embeddings import ImageSource
from cdfsl_core.classifier.labels import validate_labels, warn_about_reformatted_numbers
from cdfsl_core.data.array_images import Array, is_pixel_array, split_batch, wrap_array
from cdfsl_core.data.directories import (
    find_image_files,
    find_labelled_files,
    find_split_directories,
    is_image,
)
from cdfsl_core.data.images import open_encoded_image
from cdfsl_core.data.label_sheets import read_label_sheet
from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)
ImageInput = ImageSource | Array | bytes
ImageSources = ImageInput | Iterable[ImageInput]
ENCODED_TYPES = (bytes, bytearray, memoryview)


@dataclass(frozen=True)
class LabelledImages:
    """Readable images with their labels.

    Attributes:
        all_images: Every given image, copies included.
        all_labels: Their labels.
        originals: For the index of each copy, the index of the image that it repeats.
    """

    all_images: list[ImageSource]
    all_labels: np.ndarray
    originals: dict[int, int]

    @property
    def indices(self) -> list[int]:
        """The indices of the images that are not copies."""
        return [index for index in range(len(self.all_images)) if index not in self.originals]

    @property
    def images(self) -> list[ImageSource]:
        """The images that are not copies."""
        return [self.all_images[index] for index in self.indices]

    @property
    def labels(self) -> np.ndarray:
        """The labels of `images`."""
        return self.all_labels[self.indices]

    def get_name(self, index: int) -> str:
        """Returns the path of the image `index` of `all_images`, or else words for its index."""
        image = self.all_images[index]
        return f"the image at index {index}" if isinstance(image, Image.Image) else str(image)


def list_images(X: ImageSources) -> list[ImageSource]:
    """Lists the images that `X` refers to, in the order of their predictions.

    Args:
        X: A path, a directory (searched recursively), a PIL image, the bytes of an image file, or
            an array or tensor with one image or a batch. Or several of those: an iterable, a
            Series or a one-column DataFrame. Arrays are grey, RGB or RGBA, with channels first or
            last, and hold uint8 or floats from 0 to 1.

    Returns:
        A path or a PIL image for each image. Arrays and bytes are not copied or decoded yet.

    Raises:
        InputError: If an element is not an image, or an array's shape or range is ambiguous.
    """
    images: list[ImageSource] = []
    for entry in list_entries(X):
        if isinstance(entry, str | os.PathLike):
            path = Path(os.path.expanduser(entry))
            if path.is_dir():
                images += find_image_files(path)
            else:
                images.append(path if entry is X else cast(ImageSource, entry))
        elif isinstance(entry, Image.Image):
            images.append(entry)
        elif isinstance(entry, ENCODED_TYPES):
            images.append(open_encoded_image(bytes(entry), f"at index {len(images)}"))
        elif is_pixel_array(entry):
            for array in entry if entry.ndim == 4 else [entry]:
                images.append(wrap_array(array, f"at index {len(images)}"))
        else:
            raise InputError(
                f"The image at index {len(images)} is {reprlib.repr(entry)} "
                f"({type(entry).__name__}). Give a path, a PIL image, an array, a tensor or bytes."
            )
    return images


def list_entries(X: Any, label_count: int | None = None) -> list[Any]:
    """Returns the elements of `X` by position, or `[X]` if it is a single path or image.

    Args:
        X: As for `list_images`.
        label_count: The number of labels, if known, which settles an array's ambiguous shape.

    Raises:
        InputError: If `X` is a table with several columns, or an array of ambiguous shape.
    """
    if is_pixel_array(X):
        return split_batch(X, label_count)
    if hasattr(X, "columns") or isinstance(X, np.ndarray):
        table = np.atleast_1d(np.asarray(X))
        if table.shape[1:] not in ((), (1,)):
            raise InputError(
                f"X is a table of shape {table.shape}. Select the one column that has the images."
            )
        return table.ravel().tolist()
    is_iterable = isinstance(X, Iterable) or hasattr(X, "__getitem__")  # as a PyTorch Dataset is
    if not is_iterable or isinstance(X, (str, io.IOBase, *ENCODED_TYPES)):
        return [X]
    return list(X)


def collect_labelled_images(
    X: ImageSources, y: Any, role: str, allow_conflicts: bool = False
) -> LabelledImages:
    """Collects readable images and their labels, and finds copies, without loading a model.

    Args:
        X: Images as for `list_images`. If `y` is None, one or more directories of class
            directories or `path,label` sheets, which are merged.
        y: One label for each image, or None.
        role: The images' name in messages, such as "supports".
        allow_conflicts: Whether an image may occur under two labels. The first one then counts.

    Raises:
        InputError: If a label is missing, blank or continuous, an image is unreadable or has two
            labels, or there are fewer than two classes.
    """
    if y is None:
        X, y = read_labelled_files(X, role)
    labels = validate_labels(y, role)
    images = list_images(list_entries(X, len(labels)))
    if len(images) != len(labels):
        raise InputError(
            f"There are {len(images)} {role} and {len(labels)} labels. Give one for each."
        )
    collected = LabelledImages(images, labels, find_copies(images, labels))
    conflicts = [
        " and ".join(f"{collected.get_name(i)} ('{labels[i]}')" for i in (original, index))
        for index, original in collected.originals.items()
        if labels[index] != labels[original]
    ]
    if conflicts and not allow_conflicts:
        header = f"The {role} have the same image under two labels. Remove one of each pair:"
        raise InputError("\n".join([header, *conflicts]))
    if len(np.unique(collected.labels)) < 2:
        raise InputError(f"The {role} have fewer than two classes. Add a class.")
    if collected.originals:
        log.info("Ignored %d of the %s as duplicates.", len(collected.originals), role)
    return collected


def read_labelled_files(X: Any, role: str) -> tuple[list[str], list[str]]:
    """Returns the files and labels of the `role` images in `X`: directories and label sheets."""
    files, labels = [], []
    for entry in list_entries(X):
        path = Path(entry).expanduser() if isinstance(entry, str | os.PathLike) else None
        if path is None or is_image(path):
            raise InputError(
                f"The {role} have no labels. Give labels, a directory of class directories, or a "
                "CSV sheet with the columns path and label."
            )
        if not path.exists():
            raise InputError(
                f"There is no directory or sheet {path}. Give a directory of class directories, "
                "or a CSV sheet with the columns path and label."
            )
        if path.is_dir():
            entry_files, entry_labels = read_class_directories(path, role)
        else:
            entry_files, entry_labels = read_label_sheet(path)
        files += entry_files
        labels += entry_labels
    warn_about_reformatted_numbers(labels, role)
    return files, labels


def read_class_directories(directory: Path, role: str) -> tuple[list[str], list[str]]:
    """Returns the files and class names of the `role` images in `directory`'s class directories.

    Of a directory with a train/test layout, only the training split is read.
    """
    if splits := find_split_directories(directory):
        log.warning(
            "%s has a train/test layout. The %s are the classes of %s.",
            *(directory, role, splits["train"]),
        )
        directory = splits["train"]
    return find_labelled_files(directory)
