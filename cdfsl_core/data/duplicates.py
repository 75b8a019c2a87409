"""Detection of identical images: files with equal bytes, and images with equal decoded pixels."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cdfsl_core.data.cache import get_file_versions
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)

Duplicate = tuple[str, str]  # the name of a copy, and of the identical image that precedes it


class DuplicateIndex:
    """The images added so far. A `filter_` method adds a set, and returns it without copies.

    A copy is an image that equals an earlier one, in the same set or in a set added before.
    """

    def __init__(self) -> None:
        self.unread_files: dict[int, list[str]] = defaultdict(list)  # by size in bytes
        self.file_sizes: set[int] = set()
        self.names_by_file_digest: dict[bytes, str] = {}
        self.names_by_pixel_digest: dict[bytes, str] = {}

    def add_files(self, images: ImageSet) -> None:
        """Adds the files of `images` by their size alone, to be read if a later file has it."""
        for name, file_size in zip(images.image_names, list_file_sizes(images), strict=True):
            self.unread_files[file_size].append(name)
            self.file_sizes.add(file_size)

    def find_original_file(self, name: str, file_size: int) -> str | None:
        """Adds the file `name` of `file_size` bytes. Returns an earlier equal file, if any."""
        if file_size == 0:  # not an image: the decoder reports it
            return None
        if file_size not in self.file_sizes:
            self.file_sizes.add(file_size)
            self.unread_files[file_size].append(name)
            return None
        for unread_name in self.unread_files.pop(file_size, []):
            self.names_by_file_digest.setdefault(hash_file(unread_name), unread_name)
        return find_or_insert(self.names_by_file_digest, hash_file(name), name)

    def filter_by_bytes(self, images: ImageSet) -> tuple[ImageSet, list[Duplicate]]:
        """Returns `images` without byte-for-byte copies, and those copies. Decodes nothing."""
        files = zip(images.image_names, list_file_sizes(images), strict=True)
        originals = [self.find_original_file(name, file_size) for name, file_size in files]
        return split_off_copies(images, originals)

    def filter_by_pixels(self, images: ImageSet) -> tuple[ImageSet, list[Duplicate]]:
        """Returns `images` without the copies that decode to equal pixels, and those copies."""
        if not images.classes:
            return images, []
        try:
            array = images.array  # (images, H, W, 3)
        except InputError as error:  # raised again if these pixels are needed
            log.warning("The pixels of %s were not checked for duplicates. %s", images.name, error)
            return images, []
        originals = [
            find_or_insert(self.names_by_pixel_digest, hashlib.sha256(pixels).digest(), name)
            for name, pixels in zip(images.image_names, array, strict=True)
        ]
        return split_off_copies(images, originals)

    def filter_images(self, images: ImageSet) -> tuple[ImageSet, list[Duplicate]]:
        """Returns `images` without copies of either kind, and those copies."""
        images, file_duplicates = self.filter_by_bytes(images)
        images, pixel_duplicates = self.filter_by_pixels(images)
        return images, file_duplicates + pixel_duplicates


def list_file_sizes(images: ImageSet) -> list[int]:
    """Returns the size in bytes of every file of `images`, in the order of `images.array`."""
    return [file_size for file_size, *_ in get_file_versions(images.image_names)]


def hash_file(name: str) -> bytes:
    """Returns the SHA-256 digest of the file `name`."""
    return hashlib.sha256(Path(name).read_bytes()).digest()


def find_or_insert(names_by_digest: dict[bytes, str], digest: bytes, name: str) -> str | None:
    """Returns the name stored under `digest`. If there is none, stores `name` and returns None."""
    original = names_by_digest.get(digest)
    if original is None:
        names_by_digest[digest] = name
    return original


def split_off_copies(
    images: ImageSet, originals: Iterable[str | None]
) -> tuple[ImageSet, list[Duplicate]]:
    """Separates the images that have an original from the others.

    Args:
        images: The set to filter.
        originals: For each image, the name of an earlier identical image, or None.

    Returns:
        The set without its copies, and the copies. A class of only copies is removed.
    """
    contents = defaultdict(list)
    duplicates = []
    rows = zip(images.labels.tolist(), images.image_names, originals, strict=True)
    for label, name, original in rows:
        if original is None:
            contents[images.classes[label]].append(name)
        else:
            duplicates.append((name, original))
    if not duplicates:
        return images, []
    return ImageSet(images.name, dict(contents), images.decode), duplicates


def format_duplicates(duplicates: list[Duplicate]) -> str:
    """Returns the number of `duplicates` with an example, or "none"."""
    if not duplicates:
        return "none"
    copy, original = duplicates[0]
    return f"{len(duplicates):,}, such as {copy} (identical to {original})"
