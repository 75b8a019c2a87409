"""Finding copies among labelled images.

A copy would be held out against its original, and inflate the confidences and estimated accuracy.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cdfsl_core.classifier.embeddings import MAX_BATCH_SIZE, ImageSource, decode_batches
from cdfsl_core.errors import InputError

COMPARISON_SIZE = 224  # images are identical if their pixels are, at this size
THUMBNAIL_REDUCTION = 14  # to 16 x 16 pixels
MAX_THUMBNAIL_DIFFERENCE = 5  # of 255, in any pixel: more than resizing or recompression causes


def summarize_images(images: Sequence[ImageSource]) -> tuple[list[bytes], Tensor]:
    """Returns a hash of each image's pixels, and uint8 thumbnails as rows (B, P).

    Raises:
        InputError: With one line for each unreadable image.
    """
    digests, thumbnails, errors = [], [], []
    for batch in decode_batches(images, [COMPARISON_SIZE], MAX_BATCH_SIZE):
        for _, result in batch:
            if isinstance(result, InputError):
                errors.append(str(result))
                continue
            pixels = result[COMPARISON_SIZE]
            digests.append(hashlib.sha256(pixels.tobytes()).digest())
            thumbnails.append(
                np.asarray(Image.fromarray(pixels).reduce(THUMBNAIL_REDUCTION)).ravel()
            )
    if errors:
        raise InputError("\n".join(errors))
    return digests, torch.from_numpy(np.array(thumbnails, dtype=np.uint8))


def find_near_copies(thumbnails: Tensor) -> dict[int, int]:
    """Maps each row of one class's `thumbnails` (B, P) that nearly equals an earlier one to that.

    A series of nearly equal rows that outnumbers all the other rows by two or more is taken to be
    from a fixed camera, and none of its rows counts as a copy.
    """
    differences = torch.cdist(thumbnails.float(), thumbnails.float(), p=float("inf"))  # (B, B)
    first_matches = (differences <= MAX_THUMBNAIL_DIFFERENCE).byte().argmax(1).tolist()
    series_starts: list[int] = []  # for each row, the first row of its series
    for index, match in enumerate(first_matches):
        series_starts.append(index if match == index else series_starts[match])
    series_sizes = Counter(series_starts)

    originals = {}
    for index, match in enumerate(first_matches):
        series_size = series_sizes[series_starts[index]]
        other_count = len(thumbnails) - series_size
        if match != index and series_size < other_count + 2:
            originals[index] = match
    return originals


def find_copies(images: Sequence[ImageSource], labels: np.ndarray) -> dict[int, int]:
    """Finds identical images, and resized or recompressed copies within a class.

    Args:
        images: B paths or PIL images.
        labels: Their labels (B,).

    Returns:
        For the index of each copy, the index of an earlier image that it repeats.

    Raises:
        InputError: If an image is unreadable.
    """
    digests, thumbnails = summarize_images(images)
    originals: dict[int, int] = {}
    first_indices: dict[bytes, int] = {}
    indices_by_label: dict[object, list[int]] = {}
    for index, digest in enumerate(digests):
        if first_indices.setdefault(digest, index) == index:
            indices_by_label.setdefault(labels[index], []).append(index)
        else:
            originals[index] = first_indices[digest]
    for indices in indices_by_label.values():
        for copy, original in find_near_copies(thumbnails[indices]).items():
            originals[indices[copy]] = indices[original]
    return dict(sorted(originals.items()))
