"""Parsing and writing image lists: JSON arrays, Ravi's CSV files and DAPN's text files."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cdfsl_core.data.class_names import merge_class_names
from cdfsl_core.errors import InputError
from cdfsl_core.utils.storage import atomic_write


class Entry(NamedTuple):
    """One row of a list."""

    path: PurePosixPath  # as written in the list
    label: int | str  # the class's number or name
    name: str = ""  # the class's name, if the list gives it


def parse_path(text: str) -> PurePosixPath:
    """The path in `text`, which may have POSIX or Windows separators."""
    return PurePosixPath(text.strip().replace("\\", "/"))


def parse_json_entries(text: str) -> Iterator[Entry]:
    """Yields the entries of `text`: the arrays image_names, image_labels and label_names."""
    arrays = json.loads(text)
    paths, labels = arrays["image_names"], arrays["image_labels"]
    names = dict(enumerate(arrays.get("label_names", [])))
    if len(paths) != len(labels):
        raise ValueError("image_names and image_labels differ in length")
    for index, (path, label) in enumerate(zip(paths, labels, strict=True)):
        if label is None or not str(label).strip():
            raise InputError(f"image_labels[{index}], the label of {path}, is blank")
        if not re.fullmatch(r"[+-]?\d+(\.0*)?", str(label).strip()):
            raise ValueError(f"image_labels[{index}] is {label!r}, not an integer")
        number = int(float(label))
        yield Entry(parse_path(path), number, str(names.get(number, "")).strip())


def parse_csv_entries(text: str) -> Iterator[Entry]:
    """Yields the entries of `text`: the columns filename and label, under their header."""
    # Spreadsheets in many locales separate with semicolons. The header shows the delimiter.
    delimiter = re.search(r'(?i)(?:filename|label)"? *([,;\t])', text)
    reader = csv.reader(text.splitlines(), delimiter=delimiter[1] if delimiter else ",")
    rows = ([cell.strip() for cell in row] for row in reader)
    lowercase_rows = ([cell.lower() for cell in row] for row in rows)
    header = next((row for row in lowercase_rows if {"filename", "label"} <= set(row)), None)
    if header is None:
        raise ValueError("it has no header with the columns filename and label")
    for row in filter(any, rows):
        cells = dict(zip(header, row, strict=False))
        if not cells.get("filename") or any(row[len(header) :]):
            raise ValueError(f"line {reader.line_num} is not a file name and a label")
        if not cells.get("label"):
            raise InputError(f"the label of {cells['filename']} on line {reader.line_num} is blank")
        yield Entry(parse_path(cells["filename"]), cells["label"], cells["label"])


def parse_text_entries(text: str) -> Iterator[Entry]:
    """Yields the entries of `text`: a path and a class number on each line."""
    for line_number, line in enumerate(text.splitlines(), 1):
        if match := re.fullmatch(r"(.+)\s([+-]?\d+)", line.strip()):  # the path may contain spaces
            yield Entry(parse_path(match[1]), int(match[2]))
        elif line.strip():
            raise ValueError(f"line {line_number} is not a path and a class number")


FORMATS = {  # extension -> (parser, description)
    ".json": (parse_json_entries, "JSON with the arrays image_names and image_labels"),
    ".csv": (parse_csv_entries, "comma-separated lines under the header filename,label"),
    ".txt": (parse_text_entries, "a path, a space and a class number on each line"),
}


def read_entries(path: Path) -> list[Entry]:
    """The distinct entries of the list file `path`, with one spelling for each class name.

    Raises:
        InputError: The file is missing, malformed or empty, or has a blank label.
    """
    if path.suffix.lower() not in FORMATS or not path.is_file():
        raise InputError(f"There is no list of images at {path}. Give a .json, .csv or .txt file.")
    parse_entries, description = FORMATS[path.suffix.lower()]
    try:
        entries = list(parse_entries(path.read_text("utf-8-sig")))
        if not entries:
            raise ValueError("no image is listed")
    except InputError as error:
        raise InputError(f"In {path}, {error}. Fill it in, or remove the image's entry.") from None
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(
            f"Cannot read the list {path} ({error}). Save it in UTF-8, as {description}."
        ) from None
    if isinstance(entries[0].label, str):  # the labels are names, not numbers
        names = merge_class_names((entry.name for entry in entries), path)
        entries = [Entry(entry.path, names[entry.name], names[entry.name]) for entry in entries]
    return list(dict.fromkeys(entries))


def write_list(path: Path, contents: Mapping[str, Sequence[str]]) -> None:
    """Writes `contents`, which maps class names to image paths, to `path` as a JSON list."""
    arrays = {
        "label_names": list(contents),
        "image_names": [name for names in contents.values() for name in names],
        "image_labels": [label for label, names in enumerate(contents.values()) for _ in names],
    }
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(arrays) + "\n")
