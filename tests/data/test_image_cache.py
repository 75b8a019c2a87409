"""The cache of decoded images."""

import os
import shutil

import numpy as np
import pytest
from helpers import write_noise_classes
from PIL import Image

from cdfsl_core.data import cache
from cdfsl_core.data.directories import load_directory_set
from cdfsl_core.errors import InputError


@pytest.fixture
def directory(tmp_path):
    return write_noise_classes(tmp_path / "data", {"a": 2, "b": 1})


def list_arrays(tmp_path):
    return [path for path in (tmp_path / "cache/images").glob("[!.]*/*") if path.name != ".lock"]


def flip_one_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_images_are_decoded_once_per_decoder_version(monkeypatch):
    decoded_names = []

    def load_images(name):
        decoded_names.append(name)
        return Image.new("RGB", (2, 2), name)

    for _ in range(2):
        assert cache.load_cached_images(["red"], 2, load_images, 0)[0, 0, 0].tolist() == [255, 0, 0]
    assert decoded_names == ["red"]
    monkeypatch.setattr(cache, "DECODER_VERSION", cache.DECODER_VERSION + 1)
    cache.load_cached_images(["red"], 2, load_images, 0)
    assert decoded_names == ["red", "red"]


@pytest.mark.parametrize(
    "damage",
    [
        flip_one_bit,
        os.unlink,
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 99),
    ],
    ids=["one bit", "deleted", "empty", "truncated"],
)
def test_a_damaged_array_is_rebuilt(damage, directory, tmp_path):
    expected = np.array(load_directory_set(directory, 16).array)
    damage(*list_arrays(tmp_path))
    np.testing.assert_array_equal(load_directory_set(directory, 16).array, expected)


def test_touching_a_file_leaves_one_copy(directory, tmp_path):
    (tmp_path / "cache/images").mkdir(parents=True)
    (from_release_0_3 := tmp_path / "cache/images" / f"{'0a' * 12}.npy").touch()
    for mtime in (1, 2):
        os.utime(directory / "a/00.png", (mtime, mtime))
        assert len(load_directory_set(directory, 16).array) == 3
    assert len(list_arrays(tmp_path)) == 1 and not from_release_0_3.exists()


def test_an_array_is_evicted_only_after_its_last_use(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("CDFSL_CACHE_LIMIT_GB", "0")
    array = load_directory_set(directory, 16).array
    assert len(load_directory_set(directory, 8).array) == 3 and len(list_arrays(tmp_path)) == 2
    del array
    assert len(load_directory_set(directory, 4).array) == 3 and len(list_arrays(tmp_path)) == 1


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 200)])
def test_an_unreadable_image_is_named_and_nothing_is_cached(damage, directory, tmp_path):
    images = load_directory_set(directory, 16)
    damage(directory / "a/01.png")
    with pytest.raises(InputError, match=r"01\.png.* or remove it"):
        len(images.array)
    assert not list_arrays(tmp_path)


def test_the_fingerprint_depends_on_the_pixels_and_not_the_path(directory, tmp_path):
    original = load_directory_set(directory, 16).fingerprint
    copy = shutil.copytree(directory, tmp_path / "copy")
    assert load_directory_set(copy, 16).fingerprint == original
    Image.new("RGB", (24, 20), "red").save(directory / "a/00.png")
    changed = load_directory_set(directory, 16)
    assert changed.fingerprint != original and changed.array[0, 0, 0].tolist() == [255, 0, 0]
