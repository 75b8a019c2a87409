"""Finding image files, and reading class directories."""

import unicodedata

import pytest
from helpers import make_class_sizes, make_test_settings, write_empty_classes, write_noise_classes
from PIL import Image

from cdfsl_core.data.directories import find_class_files, find_image_files, load_directory_set
from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError

SETTINGS = make_test_settings("me-d2n")


def create_symlink(path, target):
    try:
        path.symlink_to(target, target_is_directory=(path.parent / target).is_dir())
    except OSError:
        pytest.skip("this account cannot create symbolic links")


def count_images(directory):
    return {name: len(files) for name, files in find_class_files(directory).items()}


def test_hidden_files_are_ignored_and_class_names_are_kept(tmp_path, caplog):
    names = ["+1", "-1", "007", "NA", "crème, brûlée", "青椒"]
    sizes = dict.fromkeys([*names, ".ipynb_checkpoints", "__MACOSX"], 1)
    directory = write_noise_classes(tmp_path / "data", sizes)
    for name in ("007/._00.png", "007/Thumbs.db", "notes.txt"):
        (directory / name).write_text("not an image")
    images = load_directory_set(directory, 16)
    assert images.classes == names and len(images.array) == 6 and not caplog.text


def test_every_raster_format_is_found_and_other_files_are_counted(tmp_path, caplog):
    (directory := tmp_path / "data/a").mkdir(parents=True)
    extensions = ["JP2", "dds", "dib", "ico", "mpo", "pcx", "pnm", "qoi", "sgi", "tga"]
    for extension in extensions:
        Image.new("RGB", (16, 16), "red").save(directory / f"a.{extension}")
    for name in ("no extension", "scan.001", "copy.png.bak"):
        Image.new("RGB", (16, 16), "red").save(directory / name, "PNG")
    for name in ("LICENSE", "scan.dcm", "weights.h5", "figure.eps"):
        (directory / name).write_text("not an image")
    assert len(list(find_image_files(directory))) == len(extensions) + 2
    array = load_directory_set(directory.parent, 4).array
    assert len(array) == len(extensions) + 2 and (abs(array.astype(int) - [255, 0, 0]) < 3).all()
    assert caplog.text.count("Skipped 5 file(s)") == 2 and "scan.dcm" in caplog.text


def test_symlink_loops_add_no_images_and_no_classes(tmp_path):
    directory = write_empty_classes(tmp_path / "data", ["a", "b"])
    write_empty_classes(tmp_path, ["elsewhere"], images=2)
    for link, target in {
        "self": ".",
        "a/self": ".",
        "a/parent": "..",
        "a/grandparent": tmp_path,
        "b/first": tmp_path / "elsewhere",
        "b/second": tmp_path / "elsewhere",
        "../elsewhere/back": directory,
    }.items():
        create_symlink(directory / link, target)
    assert count_images(directory) == {"a": 1, "b": 3}
    assert len(list(find_image_files(directory))) == 4
    assert len(list(find_image_files(directory / "a"))) == 1


@pytest.mark.parametrize(("link", "target"), [("c", "a"), ("b/link.jpg", "../a/000.jpg")])
def test_one_file_in_two_classes_is_an_error(link, target, tmp_path):
    directory = write_empty_classes(tmp_path / "data", ["a", "b"])
    create_symlink(directory / link, target)
    with pytest.raises(InputError, match=f"one image two labels, 'a' and '{link[0]}'"):
        find_class_files(directory)


def test_spellings_of_a_class_name_are_one_class(tmp_path, caplog):
    directory = tmp_path / "data"
    names = [" dog", "Crème", "cat", "crème", unicodedata.normalize("NFD", "crème"), "dog"]
    for index, name in enumerate(names):  # some file systems merge these directories themselves
        (directory / name).mkdir(parents=True, exist_ok=True)
        (directory / name / f"{index}.jpg").touch()
    assert count_images(directory) == {"dog": 2, "Crème": 3, "cat": 1}
    assert "Treating ' dog' and 'dog'" in caplog.text


def test_missing_and_empty_directories_are_errors(tmp_path):
    with pytest.raises(InputError, match="no class directories"):
        find_class_files(tmp_path)
    with pytest.raises(InputError, match="have no images: b, d"):
        find_class_files(write_noise_classes(tmp_path / "data", {"a": 1, "b": 0, "c": 1, "d": 0}))
    with pytest.raises(InputError, match="no directory .*missing"):
        find_class_files(tmp_path / "missing")


def test_a_target_directory_is_split_by_index_before_shared_classes_are_removed(tmp_path, caplog):
    source = write_noise_classes(tmp_path / "source", {"T03": 1, "other": 1})
    data = load_splits(
        SETTINGS, source, write_noise_classes(tmp_path / "target", make_class_sizes("t", 9, 7))
    )
    assert data.source.classes == ["T03", "other"] and not data.source_test.classes
    assert data.auxiliary.classes == ["t00", "t02", "t04", "t06", "t08"]
    assert (data.validation.classes, data.novel.classes) == (["t01", "t05"], ["t07"])
    assert set(data.auxiliary.sizes) == {5} and "t03" in caplog.text


def test_split_directories_are_kept_but_share_no_class(tmp_path, caplog):
    for part, names in {"train": "ab", "val": "c", "test": "ad"}.items():
        write_noise_classes(tmp_path / "data" / part, dict.fromkeys(names, 1), seed=len(part))
    as_target = load_splits(SETTINGS, target=tmp_path / "data")
    as_source = load_splits(SETTINGS, source=tmp_path / "data")
    expected = [["a", "b"], ["c"], ["d"]]
    assert [
        split.classes for split in (as_target.auxiliary, as_target.validation, as_target.novel)
    ] == expected
    assert [
        split.classes
        for split in (as_source.source, as_source.source_validation, as_source.source_test)
    ] == expected
    assert "another split has them: a" in caplog.text


def test_a_class_called_train_does_not_split_a_directory(tmp_path):
    source = write_noise_classes(tmp_path / "data", {"test": 1, "train": 1, "tram": 1})
    assert load_splits(SETTINGS, source).source.classes == ["test", "train", "tram"]
