"""Writing generated files into a directory that may also hold the user's own files."""

import hashlib
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from cdfsl_core.errors import InputError
from cdfsl_core.utils.storage import atomic_write

CHECKSUMS_FILENAME = ".cdfsl-checksums"  # the SHA-256 of each file that was generated there


def compute_file_checksum(path: Path) -> str:
    """Returns the hexadecimal SHA-256 of the file `path`."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_checksums(directory: Path) -> set[str]:
    """Returns the checksums of the files that were generated in `directory`."""
    path = directory / CHECKSUMS_FILENAME
    return set(path.read_text().split()) if path.exists() else set()


def validate_replaceable(directory: Path, filenames: Collection[str]) -> None:
    """Raises an InputError unless each of `filenames` in `directory` is absent or as generated."""
    for path in (directory, *directory.parents):
        if path.is_file():
            raise InputError(f"{path} is a file. Choose another output directory.")
    checksums = read_checksums(directory)
    for filename in filenames:
        path = directory / filename
        if path.is_dir() or (path.exists() and compute_file_checksum(path) not in checksums):
            raise InputError(
                f"{path} was edited, or was not written by cdfsl, and would be replaced. "
                "Move it, or choose another output directory."
            )


@contextmanager
def replace_generated_files(directory: Path, filenames: Collection[str]) -> Iterator[Path]:
    """Yields a temporary directory to fill, whose files then replace those in `directory`.

    Args:
        directory: The output directory. It is created if necessary.
        filenames: Every file that the caller can generate. One that it does not generate this time
            is deleted from `directory`, since it describes an earlier result.

    Raises:
        InputError: As `validate_replaceable`. Nothing was changed.
    """
    with tempfile.TemporaryDirectory() as temporary_name:
        staging = Path(temporary_name)
        yield staging
        validate_replaceable(directory, filenames)
        # The checksums come first, so that an interrupted call can be repeated.
        checksums = read_checksums(directory) | set(map(compute_file_checksum, staging.iterdir()))
        with atomic_write(directory / CHECKSUMS_FILENAME) as temporary_path:
            temporary_path.write_text("\n".join(sorted(checksums)) + "\n")
        for filename in filenames:
            if (staging / filename).exists():
                with atomic_write(directory / filename) as temporary_path:
                    shutil.copyfile(staging / filename, temporary_path)
            else:
                (directory / filename).unlink(missing_ok=True)
