"""Finding image files in directories, and reading a directory of class directories."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np

from cdfsl_core.data.cache import get_file_versions, load_cached_images
from cdfsl_core.data.class_names import merge_class_names
from cdfsl_core.data.images import EXTENSIONS, has_image_header, load_image
from cdfsl_core.data.sets import ImageSet, normalize_nfc
from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)
SYSTEM_NAMES = {"__MACOSX", "Thumbs.db", "desktop.ini"}
UNLABELLED_DIRECTORY_NAME = "_unlabelled"  # where sorting puts rejected images: not a class
PARTS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
Contents = dict[str, list[str]]  # class name -> paths of its image files


def is_hidden_path(path: Path) -> bool:
    """Whether `path` is a dot file, or metadata that an operating system created."""
    return path.name in SYSTEM_NAMES or (path.name.startswith(".") and path.name != "..")


def is_image(path: Path) -> bool:
    """Whether `path` is an image file: by its extension or, if it has none, by its header."""
    if path.suffix.lower() in EXTENSIONS:
        return not path.is_dir()
    has_extension = path.suffix[1:2].isalpha()  # "scan.001" and "12.30.05" have none
    return not has_extension and path.is_file() and has_image_header(path)


def list_visible_entries(directory: Path) -> list[Path]:
    """The entries of `directory` that are not hidden, sorted by name."""
    entries = (path for path in directory.iterdir() if not is_hidden_path(path))
    return sorted(entries, key=lambda path: (normalize_nfc(path.name), path.name))


def list_subdirectories(directory: Path) -> list[Path]:
    """The visible subdirectories of `directory`, sorted by name, except for symlink loops."""
    subdirectories = filter(Path.is_dir, list_visible_entries(directory))
    return [path for path in subdirectories if not is_symlink_loop(path)]


def is_symlink_loop(path: Path) -> bool:
    """Whether `path` is a link to a directory that contains it."""
    if not (path.is_symlink() or path.is_junction()):
        return False
    target = path.resolve()
    ancestors = Path(os.path.abspath(path)).parents
    return any(ancestor.resolve().is_relative_to(target) for ancestor in ancestors)


def walk_images(directory: Path, skipped: list[Path], visited: set[Path]) -> Iterator[Path]:
    """Yields the image files below `directory` in sorted order, following symbolic links.

    Args:
        directory: The root of the search.
        skipped: Receives the visible files that are not images.
        visited: The resolved directories that were already searched. Each is searched once.
    """
    if directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    for path in list_visible_entries(directory):
        if is_image(path):
            yield path
        elif not path.is_dir():
            skipped.append(path)
        elif not is_symlink_loop(path):
            yield from walk_images(path, skipped, visited)


def log_skipped_files(skipped: Sequence[Path], directory: Path) -> None:
    """Logs how many files below `directory` were `skipped`, with an example of each type."""
    if skipped:
        examples = {path.suffix.lower(): str(path.relative_to(directory)) for path in skipped}
        log.warning(
            "Skipped %d file(s) in %s that are not in a supported image format, such as %s.",
            len(skipped),
            directory,
            ", ".join(islice(examples.values(), 5)),
        )


def find_image_files(directory: Path) -> Iterator[Path]:
    """Yields every image file below `directory`, then logs how many other files it skipped."""
    skipped: list[Path] = []
    yield from walk_images(directory, skipped, set())
    log_skipped_files(skipped, directory)


def scan_class_directories(
    directory: Path, class_directories: Iterable[Path] | None = None, max_images: int | None = None
) -> Contents:
    """The image files in each class directory, under the directory's exact name.

    Args:
        directory: The parent of the class directories.
        class_directories: Those to scan. The default is every subdirectory but `_unlabelled`.
        max_images: Keep only this many files of each class, the first in sorted order.

    Raises:
        InputError: Some class directories have no images. The message names all of them.
    """
    if not directory.is_dir():
        raise InputError(f"There is no directory {directory}. Give one with class directories.")
    if class_directories is None:
        class_directories = list_subdirectories(directory)
        if (unlabelled := directory / UNLABELLED_DIRECTORY_NAME) in class_directories:
            log.warning("Skipped %s, which is not a class.", unlabelled)
            class_directories.remove(unlabelled)
    contents = {}
    skipped: list[Path] = []
    for path in class_directories:
        files = islice(walk_images(path, skipped, set()), max_images)
        contents[path.name] = [str(file) for file in files]
    log_skipped_files(skipped, directory)
    if empty_names := [name for name, files in contents.items() if not files]:
        raise InputError(
            f"These class directories of {directory} have no images: {', '.join(empty_names)}. "
            "Add images to them, or remove them."
        )
    return contents


def find_class_files(directory: Path) -> Contents:
    """The image files of each class in `directory`, which has one subdirectory per class.

    Subdirectories whose names are spellings of one class name are merged.

    Raises:
        InputError: There are no classes, a class has no images, or a file is in two classes.
    """
    files_by_name = scan_class_directories(directory)
    if not files_by_name:
        raise InputError(
            f"{directory} has no class directories. Put each class's images in its own directory."
        )
    if unlabelled_count := sum(map(is_image, list_visible_entries(directory))):
        log.warning(
            "Skipped %d image(s) in %s that are in no class directory.", unlabelled_count, directory
        )
    class_names = merge_class_names(files_by_name.keys(), directory)
    contents: Contents = {}
    for name, files in files_by_name.items():
        contents.setdefault(class_names[name], []).extend(files)
    validate_single_label(contents, directory)
    return contents


def validate_single_label(contents: Contents, origin: Path) -> None:
    """Raises `InputError`, naming `origin`, if one file is in two classes of `contents`."""
    resolve_directory = cache(os.path.realpath)
    first_occurrences: dict[str, tuple[str, str]] = {}  # real path -> (label, file)
    for label, files in contents.items():
        for file in files:
            parent, name = os.path.split(os.path.realpath(file) if os.path.islink(file) else file)
            real_path = os.path.join(resolve_directory(parent), name)
            first_label, first_file = first_occurrences.setdefault(real_path, (label, file))
            if first_label != label:
                paths = " = ".join(dict.fromkeys([first_file, file]))
                raise InputError(
                    f"{origin} gives one image two labels, '{first_label}' and '{label}': {paths}. "
                    "Remove it from one of the classes."
                )


def find_labelled_files(directory: Path) -> tuple[list[str], list[str]]:
    """The image files in the class directories of `directory`, and the class of each."""
    contents = find_class_files(directory)
    files = [file for class_files in contents.values() for file in class_files]
    labels = [label for label, class_files in contents.items() for _ in class_files]
    return files, labels


def decode_files(paths: Sequence[str], size: int) -> np.ndarray:
    """The image files `paths` as a cached, read-only (N, size, size, 3) uint8 array."""
    return load_cached_images(paths, size, partial(load_image, size=size), get_file_versions(paths))


def load_directory_set(directory: Path, size: int) -> ImageSet:
    """The class directories of `directory` as a set of `size` x `size` images."""
    return ImageSet(str(directory), find_class_files(directory), partial(decode_files, size=size))


def find_split_directories(directory: Path) -> dict[str, Path]:
    """The "train", "val" and "test" directories of `directory`, or {} if it is not split."""
    subdirectories = {path.name.lower(): path for path in list_subdirectories(directory)}
    # A class may be named "train" too, but it contains images, not class directories.
    if "train" not in subdirectories or not list_subdirectories(subdirectories["train"]):
        return {}
    return {
        part: subdirectories[name]
        for part, names in PARTS.items()
        for name in names
        if name in subdirectories
    }
