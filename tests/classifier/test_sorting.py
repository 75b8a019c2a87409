"""Copying images into class directories."""

import errno
import os
import unicodedata
from pathlib import Path

import pytest

from cdfsl_core.classifier.sorting import check_output_directory, sort_images
from cdfsl_core.data.directories import find_class_files
from cdfsl_core.errors import InputError

OUTPUT = Path("sorted")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def read_output():
    files = (path for path in OUTPUT.rglob("*") if path.is_file())
    return {path.relative_to(OUTPUT).as_posix(): path.read_text() for path in files}


def test_images_are_copied_once_with_their_times():
    pairs = [(write_file(f"in/{n}.jpg", str(n)), label) for n, label in enumerate(["a", "a", None])]
    os.utime(pairs[0][0], (1000, 2000))
    result = sort_images(iter(pairs + pairs[:1]), OUTPUT)
    assert (result.copied_count, result.existing_count) == (3, 0)
    assert result.label_counts == {"a": 2, None: 1}
    result = sort_images(pairs, OUTPUT)
    assert (result.copied_count, result.existing_count, result.outdated_paths) == (0, 3, [])
    assert read_output() == {"a/0.jpg": "0", "a/1.jpg": "1", "_unlabelled/2.jpg": "2"}
    assert (OUTPUT / "a/0.jpg").stat().st_mtime == 2000
    assert not (OUTPUT / "a/0.jpg").samefile(pairs[0][0])
    assert list(find_class_files(OUTPUT)) == ["a"]


@pytest.mark.parametrize("name", ["x.jpg", "é" * 125 + ".jpg", "x." + "y" * 250, "\udce9.jpg"])
def test_equal_file_names_replace_nothing(name):
    write_file(OUTPUT / "a" / name, "0")
    pairs = [(write_file(f"in/{n}/{name}", content), "a") for n, content in enumerate("12333")]
    assert sort_images(pairs, OUTPUT).copied_count == 5
    output = read_output()
    assert sorted(output.values()) == list("012333")
    assert output.pop(f"a/{name}") == "0"
    (OUTPUT / "a" / name).unlink()
    for repeated_pairs in [pairs[::-1], pairs[2:3]]:
        result = sort_images(repeated_pairs, OUTPUT)
        assert (result.copied_count, result.outdated_paths) == (0, [])
    assert read_output() == output


def test_file_names_stay_distinct_without_case():
    sort_images([(write_file("1/x.jpg", "1"), "a"), (write_file("2/X.JPG", "2"), "a")], OUTPUT)
    assert len({name.lower() for name in read_output()}) == 2


def test_every_label_gets_its_own_portable_directory():
    labels = ["..", ".", "", " ", "a/b", "a\\b", "a_b", "/a", "../a", "C:", "CON", "nul.txt", "a."]
    labels += ["x" * 300, "x" * 301, "青" * 100, "cat", "Cat", "\u00e9", "e\u0301", "\udce9", "a\0"]
    labels += ["_unlabelled", "_UNLABELLED", None, ".hidden", "Thumbs.db", "a\nb", "taken"]
    pairs = [(write_file(f"in/{n}.jpg", str(n)), label) for n, label in enumerate(labels)]
    write_file(OUTPUT / "taken", "a file")
    sort_images(pairs, OUTPUT)
    output = read_output()
    assert output.pop("taken") == "a file"
    names = {labels[int(content)]: path.split("/")[0] for path, content in output.items()}
    assert all(path.count("/") == 1 for path in output)
    assert len({unicodedata.normalize("NFC", n).lower() for n in names.values()}) == len(labels)
    assert all(not set(name) & set("\\:\n") and name == name.strip(". ") for name in names.values())
    assert [names[label] for label in ["a_b", "Cat", None]] == ["a_b", "Cat", "_unlabelled"]
    assert names["CON"].startswith("_CON-") and names["nul.txt"].startswith("_nul")
    assert sort_images(pairs[::-1], OUTPUT).copied_count == 0
    assert sum(sort_images([pair], OUTPUT).copied_count for pair in pairs) == 0
    assert sorted(os.listdir()) == ["in", "sorted"]


def test_a_changed_label_adds_a_copy_and_reports_the_earlier_one(caplog):
    first, second = write_file("1/x.jpg", "1"), write_file("2/x.jpg", "2")
    sort_images([(first, None), (second, "b")], OUTPUT)
    for expected_count in [1, 0]:
        result = sort_images([(first, "a"), (second, "b")], OUTPUT)
        assert result.copied_count == expected_count
        assert result.outdated_paths == [OUTPUT / "_unlabelled/x.jpg"]
    assert "sorted/_unlabelled/x.jpg" in caplog.text
    assert read_output() == {"_unlabelled/x.jpg": "1", "a/x.jpg": "1", "b/x.jpg": "2"}


@pytest.mark.parametrize(
    ("error", "expected_error"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), InputError)],
)
def test_an_interrupted_copy_leaves_no_file(error, expected_error, monkeypatch):
    def raise_error(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(expected_error):
        sort_images([(write_file("x.jpg", "1"), "a")], OUTPUT)
    assert read_output() == {}


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_file_that_appears_during_the_copy_is_kept(has_hard_links, monkeypatch):
    def refuse_link(path, target):
        raise PermissionError(errno.EPERM, "not supported")

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    monkeypatch.setattr(os, "fsync", lambda _: write_file(OUTPUT / "a/y.jpg", "other"))
    with pytest.raises(InputError, match=r"Cannot write .*y\.jpg"):
        sort_images([(write_file("x.jpg", "1"), "a"), (write_file("y.jpg", "2"), "a")], OUTPUT)
    assert read_output() == {"a/x.jpg": "1", "a/y.jpg": "other"}


def test_a_missing_image_does_not_stop_the_rest():
    with pytest.raises(InputError, match=r"rest are copied.*\n.*missing\.jpg"):
        sort_images([(Path("missing.jpg"), "a"), (write_file("x.jpg", "1"), "a")], OUTPUT)
    assert read_output() == {"a/x.jpg": "1"}


def test_the_output_directory_must_be_apart_from_the_inputs():
    inputs = [Path("in"), write_file("loose/x.jpg", ""), write_file("sorted/labels.csv", "")]
    write_file("in/a/x.jpg", "")
    write_file("linked/x.jpg", "")
    Path("in/link").symlink_to("../linked")
    Path("alias").symlink_to("in")
    for output, message in [
        ("in", "within the input in"),
        ("in/new/sorted", "within the input in"),
        ("alias/sorted", "within the input in"),
        ("linked/sorted", "within the input in"),
        (".", "contains the input in"),
        ("loose", r"contains the input loose/x\.jpg"),
        ("sorted/labels.csv/new", "is not a directory"),
    ]:
        with pytest.raises(InputError, match=message):
            check_output_directory(Path(output), inputs)
    for output in ["sorted", "in-sorted", "loose/sorted"]:
        check_output_directory(Path(output), inputs)
    assert not Path("in-sorted").exists()
