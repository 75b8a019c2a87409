"""The embedding cache never changes a prediction, and never stops one."""

import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier import embedding_cache
from cdfsl_core.classifier.embedding_cache import (
    get_database_path,
    read_embeddings,
    write_embeddings,
)


def run_sql(script):
    with closing(sqlite3.connect(get_database_path())) as connection:
        connection.executescript(script)


CORRUPTIONS = {
    "overwritten file": lambda: get_database_path().write_text("damaged" * 100),
    "truncated file": lambda: os.truncate(get_database_path(), 10_000),
    "zeroed values": lambda: run_sql("UPDATE features SET value = zeroblob(length(value))"),
    "null values": lambda: run_sql("UPDATE features SET value = NULL"),
    "another key's values": lambda: run_sql(
        "UPDATE features SET (value, checksum) = (SELECT value, checksum FROM features LIMIT 1)"
    ),
    "schema of 0.3.0": lambda: run_sql("ALTER TABLE features DROP COLUMN checksum"),
}


def test_the_key_is_the_pixels_and_the_weights(classifier, root, batch_sizes):
    first, *_, last = list_images(root / "queries")
    expected = classifier.predict_proba([first, last])
    copy = shutil.copy(first, root / "copy.png")
    np.testing.assert_allclose(classifier.predict_proba(copy)[0], expected[0], atol=1e-6)
    shutil.copy2(last, first)
    np.testing.assert_allclose(classifier.predict_proba(first)[0], expected[1], atol=1e-6)
    assert batch_sizes == [2]
    FewShotClassifier("icons/protonet").fit(root / "support")
    assert batch_sizes == [2, 20]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_damaged_cache_is_rebuilt(corruption, classifier, root, batch_sizes):
    expected = classifier.predict_proba(root / "queries")
    CORRUPTIONS[corruption]()
    for _ in range(2):
        np.testing.assert_allclose(classifier.predict_proba(root / "queries"), expected)
    assert batch_sizes == [32, 32]


def test_the_oldest_entries_are_evicted_at_the_size_limit(monkeypatch):
    monkeypatch.setenv("CDFSL_CACHE_LIMIT_GB", "0.0002")
    keys = [bytes([index]) for index in range(100)]
    for key in keys:
        write_embeddings({key: bytes(6000)})
        assert get_database_path().stat().st_size <= 200_000
    retained = list(read_embeddings(keys))
    assert len(retained) >= 20
    assert retained == keys[-len(retained) :]


def test_a_zero_limit_stores_nothing(root, monkeypatch, batch_sizes):
    monkeypatch.setenv("CDFSL_CACHE_LIMIT_GB", "0")
    for _ in range(2):
        FewShotClassifier("icons/dapn").fit(root / "support")
    assert batch_sizes == [20, 20]


def test_a_read_only_database_does_not_stop_a_prediction(classifier, root, monkeypatch):
    connect = sqlite3.connect  # file permissions would not apply to root
    with monkeypatch.context() as patch:
        patch.setattr(
            sqlite3, "connect", lambda path, **_: connect(f"{path.as_uri()}?mode=ro", uri=True)
        )
        probabilities = classifier.predict_proba(root / "queries")
    np.testing.assert_allclose(probabilities, classifier.predict_proba(root / "queries"))


def test_a_locked_database_is_bypassed_and_kept(monkeypatch):
    monkeypatch.setattr(embedding_cache, "LOCK_TIMEOUT_SECONDS", 0)
    write_embeddings({b"key": b"value"})
    with closing(sqlite3.connect(get_database_path())) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert read_embeddings([b"key"]) == {}
        write_embeddings({b"other": b"value"})
    assert read_embeddings([b"key", b"other"]) == {b"key": b"value"}


@pytest.mark.skipif(os.name != "posix", reason="uses HOME and POSIX permissions")
def test_the_cache_is_private_and_expands_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CDFSL_CACHE", "~/custom")
    write_embeddings({b"key": b"value"})
    directory = tmp_path / "custom/embeddings"
    assert (directory / "embeddings.sqlite").is_file()
    assert directory.stat().st_mode & 0o077 == 0
