"""tieredImageNet as Ren et al. released it: pickles of NumPy arrays, each one a PNG file."""

import pickle
import shutil
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cdfsl_core.data.cache import get_file_versions
from cdfsl_core.data.directories import PARTS, Contents, scan_class_directories
from cdfsl_core.errors import InputError
from cdfsl_core.utils.cache import acquire_lease, compute_cache_key, use_cache_entry
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.storage import staging_directory

CHECKSUM_FILENAME = ".checksum"
# The extracted files are decoded lazily, so their entry stays leased until the process ends.
acquire_process_lease = cache(acquire_lease)


class Placeholder:
    """Replaces every class and function that a pickle names, so that none of them is called."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def to_array(self) -> np.ndarray:
        """The flattened NumPy array that this object replaces."""
        *_, dtype, _, data = self.state  # the state of `ndarray.__reduce__`
        if isinstance(data, str):  # pickled by Python 2
            data = data.encode("latin1")
        return np.frombuffer(data, dtype.arguments[0])


class PlaceholderUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing."""

    def find_class(self, module: str, name: str) -> type:
        """`Placeholder`, whatever `module` and `name` are."""
        return Placeholder


def read_pickle(path: Path) -> Any:
    """The contents of the pickle `path`, with a `Placeholder` for each instance of a class."""
    with path.open("rb") as file:
        return PlaceholderUnpickler(file, encoding="latin1").load()


def extract_images(images_path: Path, labels_path: Path, part: str, output_directory: Path) -> None:
    """Writes the pickled PNG files of one split to `output_directory`/`part`-<label>/."""
    try:
        labels = read_pickle(labels_path)["label_specific"]
        if isinstance(labels, Placeholder):
            labels = labels.to_array()
        pairs = zip(read_pickle(images_path), labels, strict=True)
        for index, (image, label) in enumerate(tqdm(pairs, part, len(labels), leave=False)):
            class_directory = output_directory / f"{part}-{int(label):03}"
            class_directory.mkdir(exist_ok=True)
            (class_directory / f"{index:06}.png").write_bytes(image.to_array().tobytes())
    except pickle.PickleError, EOFError, ValueError, LookupError, TypeError, AttributeError:
        raise InputError(
            f"{images_path} and {labels_path.name} are not tieredImageNet's pickles. "
            "Fetch them again."
        ) from None


def compute_checksum(pickle_paths: list[str], directory: Path) -> bytes:
    """A digest of the metadata of `pickle_paths` and of the files extracted to `directory`."""
    files = sorted(map(str, directory.glob("*/*.png")))
    versions = [(size, mtime) for size, mtime, _ in get_file_versions(files)]
    return compute_cache_key(get_file_versions(pickle_paths), versions).encode()


def read_pickled_part(directory: Path, part: str) -> Contents:
    """The classes of the split `part` in `directory`, extracted unless they are cached intact."""
    images_path = directory / f"{part}_images_png.pkl"
    labels_path = directory / f"{part}_labels.pkl"
    pickle_paths = [str(images_path.resolve()), str(labels_path.resolve())]
    with (
        use_cache_entry("pickles", compute_cache_key(pickle_paths)) as entry,
        staging_directory(entry) as staging,
    ):
        acquire_process_lease(entry)
        checksum_path = entry / CHECKSUM_FILENAME
        stored_checksum = checksum_path.read_bytes() if checksum_path.exists() else None
        if stored_checksum != compute_checksum(pickle_paths, entry):
            shutil.rmtree(entry, ignore_errors=True)
            extract_images(images_path, labels_path, part, staging)
            (staging / CHECKSUM_FILENAME).write_bytes(compute_checksum(pickle_paths, staging))
            staging.rename(entry)
        return scan_class_directories(entry)


def read_tiered_pickles(train_labels_path: Path) -> Contents:
    """The classes in the pickles beside `train_labels_path`, with names such as "train-007"."""
    contents: Contents = {}
    for part in PARTS:
        contents |= read_pickled_part(train_labels_path.parent, part)
    return contents
