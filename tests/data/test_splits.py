"""The splits for training: directory layouts and duplicate images."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import get_file_names, make_class_sizes, make_test_settings, write_noise_classes
from PIL import Image

from cdfsl_core.data.benchmarks.registry import BENCHMARKS
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.splits import (
    SOURCE_SPLITS,
    TARGET_SPLITS,
    load_source_splits,
    load_splits,
    load_target_splits,
)
from cdfsl_core.errors import InputError

SETTINGS = make_test_settings("me-d2n")


def get_fingerprints(data):
    splits = [getattr(data, split) for split in SOURCE_SPLITS + TARGET_SPLITS]
    return [images.fingerprint for images in splits if images.classes]


def copy_pixels(original, copy):
    Image.open(original).save(copy.with_suffix(".bmp"))


@pytest.fixture
def source(tmp_path):
    write_noise_classes(tmp_path / "source/train", make_class_sizes("s", 3, 4), seed=1)
    write_noise_classes(tmp_path / "source/test", make_class_sizes("u", 2, 4), seed=2)
    return tmp_path / "source"


@pytest.fixture
def target(tmp_path):
    return write_noise_classes(tmp_path / "target", make_class_sizes("t", 8, 7), seed=3)


def test_data_without_duplicates_keeps_every_image_in_order(source, target, caplog):
    data = load_splits(SETTINGS, source, target)
    auxiliary, validation, novel = load_target_splits(str(target), 32)
    assert data.source.contents == load_source_splits(str(source), 32)[0].contents
    assert data.auxiliary.contents == auxiliary.subsample_per_class(5).contents
    assert (data.validation.contents, data.novel.contents) == (validation.contents, novel.contents)
    assert not caplog.text


@pytest.mark.parametrize("copy_image", [shutil.copy, copy_pixels])
@pytest.mark.parametrize(
    ("original", "copy", "split_name"),
    [
        ("source/train/s00/00.png", "source/train/s00/copy.png", "source (train)"),
        ("source/train/s00/00.png", "source/train/s02/copy.png", "source (train)"),
        ("source/train/s00/00.png", "source/test/u00/copy.png", "source (test)"),
        ("source/train/s00/00.png", "target/t00/copy.png", "target (auxiliary)"),
        ("source/test/u00/00.png", "target/t03/copy.png", "target (novel)"),
        ("target/t00/00.png", "target/t00/copy.png", "target (auxiliary)"),
        ("target/t04/00.png", "target/t01/copy.png", "target (validation)"),
        ("target/t04/00.png", "target/t03/copy.png", "target (novel)"),
        ("target/t03/00.png", "target/t07/copy.png", "target (novel)"),
    ],
)
def test_a_copy_changes_no_split(
    original, copy, split_name, copy_image, source, target, tmp_path, caplog
):
    expected = get_fingerprints(load_splits(SETTINGS, source, target))
    copy_image(tmp_path / original, tmp_path / copy)
    assert get_fingerprints(load_splits(SETTINGS, source, target)) == expected
    assert f"{split_name}: 1, such as" in caplog.text
    assert f"(identical to {tmp_path / original})" in caplog.text


def test_files_of_equal_size_that_differ_in_one_pixel_are_both_kept(tmp_path):
    (tmp_path / "source/a").mkdir(parents=True)
    for value in (0, 1):
        image = Image.new("RGB", (32, 32))
        image.putpixel((16, 16), (value, 0, 0))
        image.save(tmp_path / f"source/a/{value}.bmp")
    assert len(load_splits(SETTINGS, tmp_path / "source").source) == 2


def test_a_copied_class_is_dropped_without_renumbering_the_others(source, target):
    shutil.rmtree(target / "t01")
    shutil.copytree(target / "t00", target / "t01")
    data = load_splits(SETTINGS, source, target)
    assert (data.validation.classes, data.novel.classes) == (["t05"], ["t03", "t07"])


def test_a_source_icon_is_dropped_from_the_target(target):
    Image.fromarray(load_icon_set("source").array[0]).save(target / "t03/icon.png")
    assert load_splits(SETTINGS, "icons", target).novel.sizes.tolist() == [7, 7]


def test_a_benchmark_keeps_its_copies_and_the_other_data_set_drops_them(source, target):
    benchmark = write_noise_classes(
        BENCHMARKS["flowers102"].directory, make_class_sizes("f", 102, 1), seed=4
    )
    for copy in (benchmark / "f03", source / "train/s00", target / "t03"):
        shutil.copy(benchmark / "f00/00.png", copy / "copy.png")

    data = load_splits(SETTINGS, source, "flowers102")
    assert get_file_names(data.novel, "f03") == ["00.png", "copy.png"]
    assert "copy.png" not in get_file_names(data.source, "s00")

    data = load_splits(SETTINGS, "flowers102", target)
    assert get_file_names(data.source_test, "f03") == ["00.png", "copy.png"]
    assert "copy.png" not in get_file_names(data.novel, "t03")


def test_benchmarks_are_loaded_and_all_data_is_described_without_decoding(
    target, cdfsl, monkeypatch
):
    benchmark = write_noise_classes(
        BENCHMARKS["flowers102"].directory, make_class_sizes("f", 102, 1), seed=4
    )
    shutil.copy(benchmark / "f00/00.png", benchmark / "f03/copy.png")
    shutil.copy(target / "t00/00.png", target / "t03/copy.png")
    monkeypatch.setattr(Image, "open", Mock(side_effect=AssertionError("decoded")))

    assert len(load_splits(SETTINGS, "icons", "flowers102").novel) == 26
    output = " ".join(cdfsl("data", "describe", "flowers102").split())
    assert "novel 25 26 1-2 Duplicate images, kept as published: as a source: 1, such" in output
    output = " ".join(cdfsl("data", "describe", target).split())
    assert "novel 2 14 7-7 Duplicate images, dropped: as a source: 1, such" in output


def test_an_unreadable_image_is_an_error_only_when_its_split_is_used(source, target, caplog):
    (target / "t03/00.png").write_text("not an image")
    data = load_splits(SETTINGS, source, target)
    assert len(data.auxiliary.array) == 20
    assert "(novel) were not checked for duplicates" in caplog.text
    with pytest.raises(InputError, match=r"00\.png"):
        np.asarray(data.novel.array)


def test_a_broken_link_is_named(source, target):
    (target / "t03/link.png").symlink_to(target / "missing.png")
    with pytest.raises(InputError, match=r"Cannot read .*link\.png"):
        load_splits(SETTINGS, source, target)


def test_train_and_test_directories_with_the_same_classes(tmp_path):
    directory = tmp_path / "data"
    write_noise_classes(directory / "train", make_class_sizes("t", 8, 4), seed=1)
    write_noise_classes(directory / "test", make_class_sizes("T", 8, 2), seed=2)

    data = load_splits(SETTINGS, target=directory)
    assert data.auxiliary.classes == ["t00", "t02", "t04", "t06"]
    assert (data.validation.classes, data.novel.classes) == (["t01", "t05"], ["t03", "t07"])
    assert (set(data.auxiliary.sizes), set(data.novel.sizes)) == ({5}, {6})

    data = load_splits(SETTINGS, source=directory)
    assert data.source.sizes.tolist() == [4] * 8
    assert not data.source_test.classes


def test_the_auxiliary_draw_is_fixed_unless_it_is_numbered_or_follows_the_seed():
    def draw_images(changes):
        return load_splits(make_test_settings("joint", changes)).auxiliary.contents

    default, second = draw_images({}), draw_images({"auxiliary.draw": "2"})
    assert draw_images({"seed": 2}) == default == draw_images({"auxiliary.draw": "seed"})
    assert draw_images({"seed": 2, "auxiliary.draw": "seed"}) == second != default
    assert second.keys() == default.keys() and {len(names) for names in second.values()} == {5}
