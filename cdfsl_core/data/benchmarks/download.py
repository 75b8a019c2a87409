"""Downloading and unpacking a named data set. Its directory is created atomically."""

import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pooch

from cdfsl_core.data.benchmarks.registry import Benchmark
from cdfsl_core.data.directories import list_subdirectories, list_visible_entries
from cdfsl_core.errors import InputError
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.storage import find_data_path, staging_directory

log = logging.getLogger(__name__)
pooch.get_logger().setLevel(logging.WARNING)
CHECKSUMS = {  # by file name, so they also apply to archives that were downloaded manually
    "CUB_200_2011.tgz": "md5:97eceeb196236b17998738112f37df78",
    "cars_train.tgz": "md5:065e5b463ae28d29e77c1b4b166cfe61",
    "train_val2018.tar.gz": "md5:b1c6952ce38f31868cc50ea72d066cc3",
    "real.zip": "sha256:d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63",
    "sketch.zip": "sha256:23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc",
    "102flowers.tgz": "md5:52808999861908f626f3c1f4e79d11fa",
    "imagelabels.mat": "md5:e0620be6f572b9609742df49c70aed4d",
}


def download_benchmark(benchmark: Benchmark, archives: Sequence[Path] = ()) -> None:
    """Creates the directory of `benchmark` from the local `archives`, or else from its URLs.

    Raises:
        InputError: The directory is not empty, or the files cannot be obtained or are not this
            data set's. The directory is then unchanged.
    """
    directory = benchmark.directory
    if benchmark.find_layout() is None and not (archives or benchmark.urls):
        raise InputError(f"{benchmark.name} cannot be downloaded. {format_instructions(benchmark)}")
    with staging_directory(directory) as staging:
        if benchmark.find_layout() is not None and not archives:
            benchmark.read_splits()  # validates the class counts
            log.info("%s is already in %s.", benchmark.name, directory)
            return
        if directory.is_file() or any(directory.glob("*")):
            raise InputError(
                f"{directory} is not empty. Move its files away, and give any archive among "
                "them with --archive."
            )
        try:
            if archives:
                for archive in archives:
                    verify_archive(archive)
                    unpack_archive(archive, staging)
            else:
                for url in benchmark.urls:
                    download_and_unpack(url, staging)
            root = find_data_set_root(staging, benchmark)
        except InputError as error:
            raise InputError(f"{error} {format_instructions(benchmark)}") from None
        if directory.exists():
            directory.rmdir()  # it is empty
        root.rename(directory)
    log.info("%s is in %s. Its archives are no longer needed.", benchmark.name, directory)


def format_instructions(benchmark: Benchmark) -> str:
    """The message that explains how to install `benchmark` manually."""
    paths = " or ".join(str(benchmark.directory / path) for path in benchmark.layouts)
    instructions = benchmark.instructions or f"Download {' and '.join(benchmark.urls)} manually."
    return (
        f"{instructions} Then run: cdfsl data get {benchmark.name} --archive FILE (once for each "
        f"file), or arrange the files yourself as {paths}"
    )


def download_and_unpack(url: str, output_directory: Path) -> None:
    """Downloads `url`, unless its file is in CDFSL_DATA, and unpacks it to `output_directory`."""
    archive = find_data_path(url.rpartition("/")[2])
    if archive.exists():
        verify_archive(archive)
        unpack_archive(archive, output_directory)
        return
    log.info("Downloading %s", url)
    try:
        checksum = CHECKSUMS.get(archive.name)
        # Pooch replaces the total with the file's size.
        with tqdm(total=1, unit="B", unit_scale=True, leave=False) as progress_bar:
            pooch.retrieve(url, checksum, archive.name, archive.parent, progressbar=progress_bar)
    except OSError as error:
        raise InputError(f"Cannot download {url} ({error}). Repeat the command to retry.") from None
    except ValueError:
        raise InputError(f"The download of {url} has the wrong checksum.") from None
    try:
        unpack_archive(archive, output_directory)
    except InputError:
        archive.unlink()  # otherwise the next attempt would reuse it
        raise


def verify_archive(archive: Path) -> None:
    """Raises `InputError` if `archive` is missing or does not have the checksum for its name."""
    if not archive.is_file():
        raise InputError(f"There is no file {archive}.")
    algorithm, _, expected = CHECKSUMS.get(archive.name, "").partition(":")
    if not expected:
        log.info("No checksum is known for %s, so only its classes are checked.", archive.name)
    elif pooch.file_hash(str(archive), algorithm) != expected:
        raise InputError(f"{archive} has the wrong checksum: it is truncated, or another file.")


def unpack_archive(archive: Path, output_directory: Path) -> None:
    """Extracts `archive` to `output_directory`. A label file (.mat, .csv) is copied there."""
    if archive.suffix in (".mat", ".csv"):
        shutil.copy(archive, output_directory)
        return
    log.info("Unpacking %s", archive)
    # The filter refuses links and paths that lead outside. For ZIP files, shutil skips those.
    options: dict[str, Any] = {} if archive.suffix == ".zip" else {"filter": "data"}
    try:
        shutil.unpack_archive(archive, output_directory, **options)
    except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot unpack {archive} ({error}). It may be truncated, or a web page that was saved "
            "under its name."
        ) from None


def find_data_set_root(unpacked: Path, benchmark: Benchmark) -> Path:
    """The root of `benchmark`: `unpacked`, or a directory in it that wraps an archive's files.

    What other archives unpacked beside such a directory is moved into it.
    """
    entries = list_visible_entries(unpacked)
    for root in [unpacked, *list_subdirectories(unpacked)]:
        if root != unpacked and benchmark.find_layout(root) not in (None, "."):
            for entry in entries:
                if entry != root and entry.exists() and not (root / entry.name).exists():
                    entry.rename(root / entry.name)
        with suppress(InputError):
            benchmark.read_splits(root)
            return root
    names = ", ".join(entry.name for entry in entries[:5]) or "nothing"
    raise InputError(
        f"What was unpacked ({names}) is not {benchmark.name} with its "
        f"{sum(benchmark.class_counts)} classes."
    )
