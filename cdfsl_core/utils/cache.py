"""Size-bounded cache directories, with least-recently-used eviction.

An entry is a file or a directory, `<cache directory>/<key>`. Its usage record is the directory
`.usage/<key>` beside it. The record's modification time is the entry's last use, and it holds one
lock file (a lease) for each current user. A path without a usage record is never evicted.
"""

import glob
import hashlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from cdfsl_core.utils.storage import get_cache_directory, get_cache_limit

log = logging.getLogger(__name__)
USAGE_DIRECTORY = ".usage"
LOCK_FILENAME = ".usage.lock"  # serialises eviction and the creation of leases


def compute_cache_key(*values: object) -> str:
    """A file name that identifies the JSON-serialisable `values`."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


@contextmanager
def use_cache_entry(name: str, key: str) -> Iterator[Path]:
    """Yields the path of a cache entry, which no process evicts during the block.

    The caller creates, verifies and reads the entry. Several processes may use it at once. If the
    block wrote to it, other entries are evicted until the cache directory is within its limit.

    Args:
        name: The cache directory, such as "stages".
        key: The name of the entry's file or directory.
    """
    path, limit = get_cache_directory(name) / key, get_cache_limit()
    lease = acquire_lease(path)
    try:
        previous_mtime = get_mtime(path)
        yield path
        if get_mtime(path) != previous_mtime:
            evict_entries(path.parent, limit)
    finally:
        release_lease(lease)


def acquire_lease(path: Path) -> BaseFileLock:
    """Protects the entry at `path` from eviction, until `release_lease` or the process's end."""
    record = path.parent / USAGE_DIRECTORY / path.name
    with FileLock(path.parent / LOCK_FILENAME):
        record.mkdir(parents=True, exist_ok=True)
        lease = FileLock(record / f"{uuid.uuid4().hex}.lock", thread_local=False)
        lease.acquire()
    return lease


def release_lease(lease: BaseFileLock) -> None:
    """Releases and deletes `lease`, which updates the time of the entry's last use."""
    lease.release()
    with suppress(OSError):  # another process may be evicting the entry by now
        os.unlink(lease.lock_file)


def is_leased(record: Path) -> bool:
    """Whether a running process holds a lease in the usage record `record`."""
    for lock_file in record.glob("*.lock"):
        try:
            with FileLock(lock_file, blocking=False):
                continue  # left by a process that was killed
        except Timeout:
            return True
    return False


def evict_entries(directory: Path, limit: int) -> None:
    """Deletes unleased entries, least recently used first, until `directory` fits `limit` bytes."""
    with FileLock(directory / LOCK_FILENAME):
        records = sorted((directory / USAGE_DIRECTORY).glob("*"), key=get_mtime)
        entry_paths = [find_entry_paths(directory / record.name) for record in records]
        sizes = [sum(map(measure_size, paths)) for paths in entry_paths]
        total_size = sum(sizes)
        for record, paths, size in zip(records, entry_paths, sizes, strict=True):
            if total_size <= limit:
                break
            if is_leased(record):
                continue
            with suppress(OSError):  # Windows cannot move a file that another program has open
                for path in paths:
                    path.replace(record / path.name)  # atomic: no partly deleted entry is visible
                shutil.rmtree(record)
                total_size -= size
                log.info("Evicted %s from %s (CDFSL_CACHE_LIMIT_GB).", record.name, directory)


def find_entry_paths(path: Path) -> list[Path]:
    """The entry at `path` if it exists, and the temporary paths of its unfinished writes."""
    key = glob.escape(path.name)
    return [*path.parent.glob(key), *path.parent.glob(f".{key}.*part")]


def measure_size(path: Path) -> int:
    """The size in bytes of the file `path`, or of all files below the directory `path`."""
    size = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        with suppress(FileNotFoundError):  # a concurrent writer renamed it
            size += file.lstat().st_size
    return size


def get_mtime(path: Path) -> int:
    """The modification time of `path` in nanoseconds, or 0 if it does not exist."""
    return path.stat().st_mtime_ns if path.exists() else 0
