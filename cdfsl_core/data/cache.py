"""Decoded images in the cache, memory-mapped so that a data set may be larger than memory.

Each list of images has one cache entry, a directory. It holds one file, named after the images'
version: their raw pixels, followed by a CRC-32 of those pixels.
"""

import math
import os
import weakref
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from cdfsl_core.data.images import DECODER_VERSION
from cdfsl_core.errors import InputError
from cdfsl_core.utils.cache import acquire_lease, compute_cache_key, release_lease, use_cache_entry
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.storage import atomic_write

CHECKSUM_SIZE = 4  # bytes
LEGACY_FILE_PATTERN = "[0-9a-f]" * 24 + ".npy"  # the arrays of release 0.3.0, which nothing reads


def get_file_versions(paths: Sequence[str]) -> list[tuple[int, int, int]]:
    """The size, modification time and status change time of each file in `paths`."""
    try:
        statuses = map(os.stat, paths)
        return [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename} ({error.strerror}). Restore or remove it."
        ) from None


def load_cached_images(
    names: Sequence[str],
    size: int,
    load: Callable[[str], Image.Image],
    version: object,
    variant: str = "",
) -> np.ndarray:
    """Reads images from the cache, decoding them first if they are absent, outdated or damaged.

    Args:
        names: An identifier for each image, such as its path.
        size: The width and height of the images.
        load: Returns the `size` x `size` RGB image for a name.
        version: A JSON-serialisable value that changes whenever an image does.
        variant: Distinguishes different `load` functions for the same names.

    Returns:
        A read-only (N, size, size, 3) uint8 array. Its entry is not evicted while it exists.
    """
    shape = (len(names), size, size, 3)
    with use_cache_entry("images", compute_cache_key(names, size, variant)) as directory:
        path = directory / compute_cache_key(version, DECODER_VERSION)
        pixels = read_pixels(path, shape)
        if pixels is None:
            directory.mkdir(exist_ok=True)
            with FileLock(directory / ".lock"):
                pixels = read_pixels(path, shape)  # another process may have written it meanwhile
                if pixels is None:
                    write_pixels(path, names, load)
                    pixels = np.memmap(path, np.uint8, "r", shape=shape)
        weakref.finalize(pixels, release_lease, acquire_lease(directory))
    return pixels


def read_pixels(path: Path, shape: tuple[int, ...]) -> np.ndarray | None:
    """Maps the file `path` as a uint8 array of `shape`. Returns None if it is absent or damaged."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(math.prod(shape))
        checksum = file.read(CHECKSUM_SIZE + 1)
        if len(checksum) == CHECKSUM_SIZE:
            pixels = np.memmap(file, np.uint8, "r", shape=shape)
            if zlib.crc32(pixels.data) == int.from_bytes(checksum):
                return pixels
    return None


def write_pixels(path: Path, names: Sequence[str], load: Callable[[str], Image.Image]) -> None:
    """Writes `load(name)` for all `names` to `path`, in place of the entry's earlier files."""
    entry = path.parent
    for outdated in [*entry.iterdir(), *entry.parent.glob(LEGACY_FILE_PATTERN)]:
        if outdated.name != ".lock":
            with suppress(OSError):  # Windows cannot delete a file that is still mapped
                outdated.unlink()
    checksum = 0
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("wb") as file,
        ThreadPoolExecutor() as pool,
        tqdm(desc="decoding", total=len(names), leave=False, unit="image") as progress_bar,
    ):
        # No variable refers to this iterator, so an exception cancels its pending tasks at once.
        for image in pool.map(load, names):
            data = image.tobytes()
            file.write(data)
            checksum = zlib.crc32(data, checksum)
            progress_bar.update()
        file.write(checksum.to_bytes(CHECKSUM_SIZE))
