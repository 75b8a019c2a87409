"""Generated files never replace the user's own."""

import pytest

from cdfsl_core.errors import InputError
from cdfsl_core.utils.output_directory import replace_generated_files


def generate(directory, **contents):
    with replace_generated_files(directory, ["a", "b"]) as staging:
        for filename, text in contents.items():
            (staging / filename).write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_generated_files_are_replaced_or_removed_and_other_files_are_kept(tmp_path):
    (tmp_path / "notes").write_text("mine")
    generate(tmp_path, a="1", b="2")
    generate(tmp_path, a="3")
    assert read_files(tmp_path) == {"notes": "mine", "a": "3"}


@pytest.mark.parametrize("was_generated", [False, True])
def test_a_foreign_or_edited_file_is_refused_and_nothing_changes(tmp_path, was_generated):
    if was_generated:
        generate(tmp_path, a="1", b="2")
    (tmp_path / "b").write_text("mine")
    expected = read_files(tmp_path)
    with pytest.raises(InputError, match="b was edited, or was not written by cdfsl"):
        generate(tmp_path, a="3")
    assert read_files(tmp_path) == expected


def test_a_file_is_not_an_output_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file is a file"):
        generate(tmp_path / "file" / "tables", a="1")
