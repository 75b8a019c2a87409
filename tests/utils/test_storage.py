"""The data directory, the cache directories and eviction."""

import os
import subprocess
import sys
import tempfile

import pytest

from cdfsl_core.errors import InputError
from cdfsl_core.utils import storage
from cdfsl_core.utils.cache import USAGE_DIRECTORY, use_cache_entry
from cdfsl_core.utils.storage import find_data_path, get_cache_directory

ENTRY_SIZE = 100_000


@pytest.fixture
def two_entry_limit(monkeypatch):
    monkeypatch.setenv("CDFSL_CACHE_LIMIT_GB", str(2.5 * ENTRY_SIZE / 1e9))


def write_entry(key, last_used=None, as_directory=False):
    with use_cache_entry("test", key) as path:
        file = path / "nested/content" if as_directory else path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(ENTRY_SIZE))
    if last_used:
        os.utime(path.parent / USAGE_DIRECTORY / key, (last_used, last_used))
    return path


def list_entries():
    return sorted(path.name for path in get_cache_directory("test").glob("[!.]*"))


@pytest.mark.parametrize("as_directory", [False, True])
def test_the_least_recently_used_entry_is_evicted(two_entry_limit, as_directory):
    write_entry("a", 1, as_directory)
    write_entry("b", 2, as_directory)
    with use_cache_entry("test", "a"):
        assert list_entries() == ["a", "b"]
    write_entry("c")
    assert list_entries() == ["a", "c"]


def test_an_entry_is_not_evicted_while_another_process_uses_it(two_entry_limit):
    path = write_entry("a")
    program = (
        "from cdfsl_core.utils.cache import use_cache_entry\n"
        "with use_cache_entry('test', 'a'): print(flush=True); input()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe) as user:
        user.stdout.readline()
        os.utime(path.parent / USAGE_DIRECTORY / "a", (1, 1))
        write_entry("b")
        write_entry("c")
        assert list_entries() == ["a", "c"]
        user.kill()
    unfinished = path.with_name(".a.123.part")
    unfinished.touch()
    write_entry("d")
    assert list_entries() == ["c", "d"]
    assert not unfinished.exists()


def test_eviction_keeps_the_new_entry_and_files_that_are_not_entries(monkeypatch):
    monkeypatch.setenv("CDFSL_CACHE_LIMIT_GB", "0")
    (get_cache_directory("test") / "photo.jpg").write_bytes(bytes(ENTRY_SIZE))
    write_entry("a")
    write_entry("b")
    assert list_entries() == ["b", "photo.jpg"]


@pytest.mark.parametrize("value", ["20GB", "-1", "nan"])
def test_an_invalid_cache_limit_is_an_error(monkeypatch, value):
    monkeypatch.setenv("CDFSL_CACHE_LIMIT_GB", value)
    with pytest.raises(InputError, match=f"CDFSL_CACHE_LIMIT_GB is '{value}'"):
        write_entry("a")


@pytest.mark.skipif(os.name != "posix", reason="checks POSIX permission bits")
def test_cache_directories_are_private(tmp_path):
    (tmp_path / "cache/old").mkdir(parents=True)
    (tmp_path / "cache/old").chmod(0o755)
    for name in ("old", "new"):
        assert get_cache_directory(name).stat().st_mode & 0o777 == 0o700


def test_an_unwritable_cache_falls_back_to_the_temporary_directory(tmp_path, monkeypatch, caplog):
    (tmp_path / "cache").touch()  # unlike permission bits, a file also blocks the superuser
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    assert write_entry("a").is_relative_to(tmp_path / "temporary")
    assert list_entries() == ["a"]
    assert caplog.text.count("Cannot write to the cache") == 1


def test_the_home_directory_is_expanded(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("CDFSL_CACHE", "~/scratch")
    monkeypatch.setenv("CDFSL_DATA", "~/sets")
    assert get_cache_directory("test") == tmp_path / "scratch/test"
    assert find_data_path("cub") == tmp_path / "sets/cub"


def test_data_sets_default_to_the_data_directory_and_are_found_in_the_cache(tmp_path, monkeypatch):
    (tmp_path / "cache/data/cub").mkdir(parents=True)
    assert find_data_path("cub") == tmp_path / "named/cub"
    monkeypatch.delenv("CDFSL_DATA")
    monkeypatch.setattr(storage, "user_data_path", lambda *_, **__: tmp_path / "share")
    assert find_data_path("cub") == tmp_path / "cache/data/cub"
    assert find_data_path("cars") == tmp_path / "share/data/cars"
