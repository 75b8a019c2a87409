"""Copying images into one directory per class, without moving, replacing or deleting a file."""

import hashlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cdfsl_core.classifier.sorted_names import assign_directory_names, fold_name, iterate_names
from cdfsl_core.data.directories import is_image, list_subdirectories, walk_images
from cdfsl_core.errors import InputError
from cdfsl_core.utils.output_paths import check_writable_directory
from cdfsl_core.utils.progress import tqdm

log = logging.getLogger(__name__)
FileIndex = defaultdict[str, dict[Path, Path]]  # `fold_name` of a file -> its directory -> its path


@dataclass
class SortResult:
    """What `sort_images` did.

    Attributes:
        copied_count: The number of images that it copied.
        existing_count: The number whose copy was in the right directory already.
        label_counts: The number of images, of both kinds, with each label. None is no label.
        outdated_paths: Earlier copies of the images under another label, which remain.
    """

    copied_count: int = 0
    existing_count: int = 0
    label_counts: Counter[str | None] = field(default_factory=Counter)
    outdated_paths: list[Path] = field(default_factory=list)


def check_output_directory(output_directory: Path, input_paths: Iterable[Path]) -> None:
    """Checks that `output_directory` is writable, and that no copy would become an input.

    Args:
        output_directory: Where the class directories go. It need not exist.
        input_paths: The queries, supports and auxiliary images: files, directories or sheets.

    Raises:
        InputError: If it is not writable, is inside an input directory, or contains input images.
    """
    check_writable_directory(output_directory.expanduser())
    output = output_directory.expanduser().resolve()
    for path in map(Path.expanduser, input_paths):
        locations: set[Path] = set()  # resolved, with every directory that a link leads to
        if path.is_dir():
            for _ in walk_images(path, skipped=[], visited=locations):
                pass
        elif is_image(path):
            locations.add(path.resolve())
        if any(output.is_relative_to(location) for location in locations):
            raise InputError(
                f"The output directory {output_directory} is within the input {path}, so a repeat "
                "would read its own copies. Choose a directory outside it."
            )
        if any(location.is_relative_to(output) for location in locations):
            raise InputError(
                f"The output directory {output_directory} contains the input {path}, so copies "
                "would mix with the originals. Choose a new directory."
            )


def sort_images(pairs: Iterable[tuple[Path, str | None]], output_directory: Path) -> SortResult:
    """Copies each image into the directory of its label, unless its copy is there already.

    An image whose label has changed is copied again. Its earlier copy remains, and is logged.

    Args:
        pairs: Each image file with its label, or with None if it has none.
        output_directory: The parent of the class directories. It is created if necessary.

    Returns:
        The counts, and the outdated copies.

    Raises:
        InputError: If a copy cannot be written or, after the rest are copied, an image is missing.
    """
    output_directory = output_directory.expanduser()
    check_writable_directory(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    pairs = list(dict.fromkeys((path.absolute(), label) for path, label in pairs))
    directory_names = assign_directory_names({label for _, label in pairs}, output_directory)
    files_by_name = index_files(output_directory)

    result = SortResult()
    outdated_copies: set[Path] = set()
    assigned_copies: set[Path] = set()  # each input has its own, even if two inputs are identical
    errors = []
    for source, label in tqdm(pairs, desc="copying", leave=False, unit="image", delay=2):
        try:
            content = source.read_bytes()
        except OSError as error:
            errors.append(f"{source} ({error.strerror})")
            continue
        directory = output_directory / directory_names[label]
        copies = list(find_copies(source.name, content, files_by_name))
        outdated_copies.update(path for path in copies if path.parent != directory)
        available = (path for path in copies if path not in assigned_copies)
        destination = next((path for path in available if path.parent == directory), None)
        if destination:
            result.existing_count += 1
        else:
            destination = choose_destination(directory, source.name, content, files_by_name)
            write_copy(source, content, destination)
            files_by_name[fold_name(destination.name)][directory] = destination
            result.copied_count += 1
        assigned_copies.add(destination)
        result.label_counts[label] += 1

    result.outdated_paths = sorted(outdated_copies - assigned_copies)
    if result.outdated_paths:
        log.warning(
            "%d image(s) also have an earlier copy under another label. Delete these copies, or "
            "sort into a new directory:\n%s",
            *(len(result.outdated_paths), "\n".join(map(str, result.outdated_paths))),
        )
    if errors:
        header = "Cannot read these images. The rest are copied. Restore them and repeat:"
        raise InputError("\n".join([header, *errors]))
    return result


def index_files(output_directory: Path) -> FileIndex:
    """Returns the entries of the class directories in `output_directory`."""
    files_by_name: FileIndex = defaultdict(dict)
    for directory in list_subdirectories(output_directory):
        if os.access(directory, os.R_OK):  # a drive's root has system directories
            for path in directory.iterdir():
                files_by_name[fold_name(path.name)][directory] = path
    return files_by_name


def find_copies(name: str, content: bytes, files_by_name: FileIndex) -> Iterator[Path]:
    """Yields the files of `files_by_name` that are copies of the file `name` with `content`."""
    for index, candidate in enumerate(iterate_names(name, content)):
        paths = files_by_name[fold_name(candidate)].values()
        if index > 0 and not paths:  # the file with the plain name may have been deleted
            return
        for path in paths:
            has_same_size = path.is_file() and path.stat().st_size == len(content)
            if has_same_size and path.read_bytes() == content:
                yield path


def choose_destination(
    directory: Path, name: str, content: bytes, files_by_name: FileIndex
) -> Path:
    """Returns a path in `directory`, not in `files_by_name`, for the file `name` of `content`."""
    names = iterate_names(name, content)
    return directory / next(n for n in names if directory not in files_by_name[fold_name(n)])


def write_copy(source: Path, content: bytes, destination: Path) -> None:
    """Creates `destination` with the `content` and times of `source`, completely or not at all.

    Raises:
        InputError: If `destination` exists or cannot be written.
    """
    # The name is reproducible, so that a repeat removes the file that a killed process left.
    temporary_path = destination.with_name(f".{hashlib.sha256(content).hexdigest()[:16]}.part")
    try:
        destination.parent.mkdir(exist_ok=True)
        temporary_path.unlink(missing_ok=True)
        try:
            with temporary_path.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            status = source.stat()
            os.utime(temporary_path, ns=(status.st_atime_ns, status.st_mtime_ns))
            publish_file(temporary_path, destination)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {destination} ({error.strerror}). Free some space or allow writing "
            "there, then repeat the command. The finished copies are kept."
        ) from error


def publish_file(temporary_path: Path, destination: Path) -> None:
    """Gives `temporary_path` the name `destination`. Raises `FileExistsError` if that is taken."""
    try:
        destination.hardlink_to(temporary_path)  # unlike a rename, it never replaces a file
    except OSError:
        if os.path.lexists(destination):
            raise
        temporary_path.rename(destination)  # FAT and many network drives have no hard links
