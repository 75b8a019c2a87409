"""A size-bounded SQLite cache of embeddings. A cache failure costs only recomputation."""

import hashlib
import logging
import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cdfsl_core.utils.storage import get_cache_directory, get_cache_limit

log = logging.getLogger(__name__)
LOCK_TIMEOUT_SECONDS = 60


def get_database_path() -> Path:
    """Returns the path of the database, in a directory that only this user can access."""
    return get_cache_directory("embeddings") / "embeddings.sqlite"


def compute_checksum(key: bytes, value: bytes) -> bytes:
    """Returns the SHA-256 digest that verifies `value` as the entry for `key`."""
    return hashlib.sha256(key + value).digest()


@contextmanager
def delete_on_error(path: Path) -> Iterator[None]:
    """Suppresses database errors, and deletes the database `path` unless it was only locked."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return
        with suppress(OSError):
            path.unlink()
            log.info("Rebuilding the embedding cache %s (%s).", path, error)


@contextmanager
def connect_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yields a connection to the database `path`, created if absent, and commits on success."""
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection, connection:
        if path.stat().st_size == 0:
            connection.execute("PRAGMA auto_vacuum = FULL")  # deleting rows shrinks the file
        connection.execute(
            "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB, checksum BLOB)"
        )
        yield connection


def read_embeddings(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Returns the cached value of each of `keys` that is present and matches its checksum."""
    path = get_database_path()
    values = {}
    with delete_on_error(path), connect_database(path) as connection:
        for key in keys:
            rows = connection.execute("SELECT value, checksum FROM features WHERE key = ?", [key])
            for value, checksum in rows:
                if isinstance(value, bytes) and checksum == compute_checksum(key, value):
                    values[key] = value
    return values


def write_embeddings(values: Mapping[bytes, bytes]) -> None:
    """Stores `values` by key, then evicts the oldest entries beyond CDFSL_CACHE_LIMIT_GB."""
    path = get_database_path()
    limit = get_cache_limit()
    rows = [(key, value, compute_checksum(key, value)) for key, value in values.items()]
    with delete_on_error(path), connect_database(path) as connection:
        connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
        connection.commit()
        evict_oldest_rows(connection, path, limit)


def evict_oldest_rows(connection: sqlite3.Connection, path: Path, limit: int) -> None:
    """Deletes rows in insertion order until the file `path` fits `limit` bytes or has no rows."""
    while path.stat().st_size > limit:
        (row_count,) = connection.execute("SELECT COUNT(*) FROM features").fetchone()
        if row_count == 0:
            return
        connection.execute(
            "DELETE FROM features WHERE rowid IN "
            "(SELECT rowid FROM features ORDER BY rowid LIMIT ?)",
            [math.ceil(row_count / 10)],
        )
        connection.commit()
