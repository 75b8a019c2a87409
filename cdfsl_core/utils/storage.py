"""The data directory, the cache directories, and atomic writes."""

import logging
import math
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path, user_data_path

from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "shipped"  # package data: icons, runs and records
DEFAULT_CACHE_LIMIT_GB = 20


def get_configured_path(variable: str, default: Path) -> Path:
    """The absolute path in the environment variable `variable`, or else `default`."""
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def get_data_directory() -> Path:
    """The directory that data sets are downloaded to: CDFSL_DATA, or the user's data directory."""
    return get_configured_path("CDFSL_DATA", user_data_path("cdfsl", appauthor=False) / "data")


def get_data_search_paths() -> list[Path]:
    """The directories that may hold named data sets, in order of precedence."""
    if os.environ.get("CDFSL_DATA"):
        return [get_data_directory()]
    return [get_data_directory(), get_cache_root() / "data"]  # the default up to release 0.3.0


def find_data_path(name: str) -> Path:
    """The path of the data set or archive `name`: where it exists, or else where to create it."""
    candidates = (directory / name for directory in get_data_search_paths())
    return next(filter(Path.exists, candidates), get_data_directory() / name)


def get_cache_root() -> Path:
    """The parent of the cache directories: CDFSL_CACHE, or the user's cache directory."""
    return get_configured_path("CDFSL_CACHE", user_cache_path("cdfsl"))


def get_cache_limit() -> int:
    """The size limit of each cache directory in bytes, from CDFSL_CACHE_LIMIT_GB."""
    value = os.environ.get("CDFSL_CACHE_LIMIT_GB") or DEFAULT_CACHE_LIMIT_GB
    try:
        gigabytes = float(value)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise InputError(f"CDFSL_CACHE_LIMIT_GB is '{value}'. Set it to a number, such as 20.")
    return round(gigabytes * 1e9)


def get_cache_directory(name: str) -> Path:
    """Creates and returns the cache directory `name`, which only this user can access.

    If it is not writable under the cache root, it is in the system's temporary directory.
    `cdfsl_core.utils.cache.use_cache_entry` bounds its size.
    """
    directory = get_cache_root() / name
    try:
        create_private_directory(directory)
    except OSError as error:
        directory = create_fallback_cache_root() / name
        create_private_directory(directory)
        warn_about_fallback(get_cache_root(), directory.parent, error.strerror)
    return directory


def create_private_directory(directory: Path) -> None:
    """Creates `directory` with owner-only access. Raises `OSError` if it is not writable."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=directory).close()
    if directory.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        directory.chmod(0o700)


def create_fallback_cache_root() -> Path:
    """Creates and returns a cache root in the temporary directory, the same for every process."""
    user_id = os.getuid() if hasattr(os, "getuid") else 0  # Windows reports owner 0 for every file
    root = Path(tempfile.gettempdir()) / f"cdfsl-cache-{user_id}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != user_id:
        raise InputError(
            f"Cannot write to {get_cache_root()}, and {root} belongs to another user. "
            "Set CDFSL_CACHE to a writable directory."
        )
    return root


@cache  # once per process
def warn_about_fallback(root: Path, fallback: Path, reason: str | None) -> None:
    """Logs that `fallback` replaces the cache root `root`, and the `reason`."""
    log.warning("Cannot write to the cache %s (%s). Using %s instead.", root, reason, fallback)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, then renames it, so `path` is never partly written.

    Raises:
        InputError: The disk is full, or the directory is not writable.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as written:
            os.fsync(written.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror or error}). Free some space or allow writing "
            "there, then repeat the command. What was written before is intact."
        ) from error
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def staging_directory(directory: Path) -> Iterator[Path]:
    """Yields a temporary directory to fill and rename to `directory`, under an exclusive lock."""
    staging = directory.with_name(f".{directory.name}.part")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_name(f".{directory.name}.lock")):
        shutil.rmtree(staging, ignore_errors=True)  # left by a process that was killed
        staging.mkdir()
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
