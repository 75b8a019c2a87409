"""Resolving the paths in a list, which may be those of another machine, to local files.

A path is split into its image root (`/home/author/cub/images`) and the rest (`albatross/1.jpg`).
Each image root is mapped to one local directory, and all its files must be there. So a missing file
is never replaced by a file with the same name elsewhere.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from cdfsl_core.data.class_names import get_class_key
from cdfsl_core.data.list_files import Entry
from cdfsl_core.errors import InputError
from cdfsl_core.utils.storage import get_data_search_paths

WORDNET_ID = re.compile(r"n\d{8}")


def resolve_entries(list_path: Path, entries: Sequence[Entry]) -> list[Path]:
    """The local file for each of the `entries` of the list at `list_path`.

    Raises:
        InputError: Some files are missing.
    """
    files = locate_entries(list_path, entries)
    if missing := [entry for entry, file in zip(entries, files, strict=True) if file is None]:
        raise InputError(
            f"Cannot find {len(missing)} of the {len(entries)} images in {list_path}, such as "
            f"{missing[0].path}. Restore them, or correct the paths. A relative path starts at the "
            "list's directory. For another machine's path, keep the name of the directory that "
            "holds the classes, and put the list beside that directory."
        )
    return list(filter(None, files))


def locate_entries(list_path: Path, entries: Sequence[Entry]) -> list[Path | None]:
    """The local file for each of the `entries` of the list at `list_path`, or None if missing."""
    attempts = []
    for form in (None, "NFC", "NFD"):  # macOS decomposes accented letters in file names
        normalized = [normalize_entry(entry, form) for entry in entries]
        if form and normalized == list(entries):
            continue
        files: dict[Entry, Path] = {}
        for image_root, relative_paths in group_by_image_root(normalized).items():
            files |= resolve_image_root(list_path, image_root, relative_paths)
        attempts.append([files.get(entry) for entry in normalized])
        if all(attempts[-1]):
            break
    return min(attempts, key=lambda attempt: attempt.count(None))


def normalize_entry(entry: Entry, form: Literal["NFC", "NFD"] | None) -> Entry:
    """`entry` with its path in the Unicode normalisation `form`, or unchanged if that is None."""
    if form is None:
        return entry
    return entry._replace(path=PurePosixPath(unicodedata.normalize(form, str(entry.path))))


def group_by_image_root(entries: Sequence[Entry]) -> dict[PurePosixPath, dict[Entry, Path]]:
    """Maps each image root to its `entries`, and each of those to its path below the root.

    The image root is the parent of the class directory or, if classes share a directory, that one.
    """
    labels_by_directory = defaultdict(set)
    for entry in entries:
        labels_by_directory[entry.path.parent].add(entry.label)
    is_flat = any(len(labels) > 1 for labels in labels_by_directory.values())
    groups: dict[PurePosixPath, dict[Entry, Path]] = defaultdict(dict)
    for entry in entries:
        parent, class_key = entry.path.parent, get_class_key(entry.name)
        named = (path for path in entry.path.parents if get_class_key(path.name) == class_key)
        class_directory = next(named, None) if class_key else None
        image_root = parent if is_flat else (class_directory or parent).parent
        groups[image_root][entry] = Path(*entry.path.parts[len(image_root.parts) :])
    return groups


def resolve_image_root(
    list_path: Path, image_root: PurePosixPath, relative_paths: dict[Entry, Path]
) -> dict[Entry, Path]:
    """The files of `relative_paths` that exist in the local counterpart of `image_root`."""
    list_directory = Path(os.path.abspath(list_path)).parent
    example = next(iter(relative_paths))
    data_sets = find_mentioned_data_sets(f"{list_directory.name} {list_path.stem} {example.path}")
    for directory, is_conclusive in iterate_candidates(image_root, list_directory, data_sets):
        if not directory.is_dir():
            continue
        if not image_root.parts and all(len(path.parts) == 1 for path in relative_paths.values()):
            files = find_bare_file_names(directory, list(relative_paths), list_path.stem)
        else:
            files = select_existing({e: directory / path for e, path in relative_paths.items()})
        if files or is_conclusive:
            return files
    return {}


def iterate_candidates(
    image_root: PurePosixPath, list_directory: Path, data_sets: list[Path]
) -> Iterator[tuple[Path, bool]]:
    """Yields the local directories that `image_root` may denote, from the closest match on.

    Each comes with a flag: whether, if it exists, it is the one even if it lacks the files.
    """
    is_absolute = re.match(r"/|[A-Za-z]:", str(image_root)) is not None
    written = Path(os.path.expanduser(image_root))
    for base in (list_directory, list_directory.parent):
        yield base / written, bool(image_root.name)
    for data_set in data_sets:
        yield data_set / written, False
    for start in range(1, len(image_root.parts)):
        suffix = Path(*image_root.parts[start:])
        if is_absolute:
            yield list_directory / suffix, True
        if is_absolute or suffix.parts[0] == list_directory.name:
            yield list_directory.parent / suffix, True
        for data_set in data_sets:
            yield data_set / suffix, False
            if suffix.parts[0] == data_set.name:
                yield data_set.parent / suffix, False


def find_mentioned_data_sets(text: str) -> list[Path]:
    """The directories of the named data sets whose last word ("imagenet", "cars") is in `text`."""
    words = re.findall(r"[a-z]+", WORDNET_ID.sub(" imagenet ", text.lower()))
    data_sets = []
    for search_path in get_data_search_paths():
        for directory in sorted(search_path.glob("[!.]*/")):
            name_words = re.findall(r"[a-z]+", directory.name.lower())
            if name_words and name_words[-1] in words:
                data_sets.append(directory)
    return data_sets


def find_bare_file_names(directory: Path, entries: list[Entry], split: str) -> dict[Entry, Path]:
    """Looks up `entries` without a directory, under the layout of `directory` that has the most."""
    layouts = [
        {entry: directory / entry.path for entry in entries},
        {entry: directory / "images" / entry.path for entry in entries},
        {entry: directory / entry.name / entry.path for entry in entries},
        {entry: directory / split / entry.name / entry.path for entry in entries},
    ]
    return max(map(select_existing, layouts), key=len)


def select_existing(files: dict[Entry, Path]) -> dict[Entry, Path]:
    """The items of `files` whose path is an existing file."""
    return {entry: file for entry, file in files.items() if file.is_file()}
