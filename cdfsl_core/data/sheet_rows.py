"""Parsing a `path,label` sheet: its delimiter, its header and its cells."""

import codecs
import csv
import io
import logging
import os
import re
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from cdfsl_core.data.images import EXTENSIONS
from cdfsl_core.data.list_files import parse_path
from cdfsl_core.errors import InputError
from cdfsl_core.utils.escaping import FORMULA_PREFIXES

log = logging.getLogger(__name__)
DELIMITERS = ",;\t"
SAMPLE_ROW_COUNT = 100  # the delimiter is chosen on this many rows
# Column names in order of precedence, as `normalize_header` spells them.
PATH_NAMES = ("path", "filepath", "imagepath", "filename", "file", "image")
LABEL_NAMES = ("label", "labels", "class", "classname", "category")
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|SPILL|DIV/0)!)|Err:5\d\d")
ENCODING_REMEDY = "Save or export it as CSV in UTF-8 (in Excel, 'CSV UTF-8')."


class SheetRow(NamedTuple):
    """One image of a sheet."""

    number: int  # as a spreadsheet shows it, from 1
    path: str  # as written
    label: str  # empty if the image has none
    confidence: str  # empty unless `cdfsl predict` wrote the row
    is_unreviewed: bool  # whether the review page marked the label as a mere prediction


def read_sheet_rows(sheet_path: Path) -> list[SheetRow]:
    """Returns the rows of the CSV file `sheet_path` that name an image.

    Raises:
        InputError: The file is not UTF-8 CSV, its columns are ambiguous, or a row is malformed.
    """
    content = sheet_path.read_bytes()
    if b"\0" in content:
        raise InputError(f"{sheet_path} is not a CSV sheet in UTF-8. {ENCODING_REMEDY}")
    text = content.decode("utf-8-sig", errors="surrogateescape")  # file names may be any bytes
    table = parse_table(text, sheet_path)
    header_number = find_header_number(table)
    header = normalize_header(table.get(header_number, []))
    body = {
        number: cells
        for number, cells in table.items()
        if number > header_number and normalize_header(cells) != header  # joined files repeat it
    }
    path_column, label_column = find_columns(header, body, sheet_path)
    column_count = max(len(header), path_column + 1, label_column + 1)

    rows = []
    for number, cells in body.items():
        location = f"Row {number} of {sheet_path}"
        if "".join(cells[column_count:]).strip() and header:
            raise InputError(
                f"{location} has more cells than the header. Name every column, and put quotes "
                "around a path or label that contains the delimiter."
            )
        cells = cells + [""] * (column_count - len(cells))
        path, label = cells[path_column], unescape_formula(cells[label_column]).strip()
        if not path.strip():
            if label:
                raise InputError(f"{location} has the label {label!r} but no path. Add the path.")
            continue
        # Without a byte order mark, such bytes are far more likely to be a legacy encoding.
        if UNDECODED_BYTE.search(label) and not content.startswith(codecs.BOM_UTF8):
            raise InputError(f"{location} has a label that is not UTF-8. {ENCODING_REMEDY}")
        if SPREADSHEET_ERROR.fullmatch(label):
            raise InputError(f"{location} has the formula error {label} as its label. Retype it.")
        named_cells = dict(zip(header, cells, strict=False))
        is_unreviewed = named_cells.get("reviewstatus", "").strip() == "unreviewed"
        rows.append(SheetRow(number, path, label, named_cells.get("confidence", ""), is_unreviewed))
    return rows


def parse_table(text: str, sheet_path: Path) -> dict[int, list[str]]:
    """Returns the cells of each non-blank row of `text`, the content of `sheet_path`, by number."""

    def count_split_rows(delimiter: str) -> int:
        lines = islice(io.StringIO(text, newline=""), SAMPLE_ROW_COUNT)
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return sum(
            len(row) > 1 and (is_header(row) or any(map(is_image_name, row))) for row in rows
        )

    table = {}
    number = 0
    try:
        reader = csv.reader(
            io.StringIO(text, newline=""),
            delimiter=max(DELIMITERS, key=count_split_rows),
            skipinitialspace=True,
            strict=True,  # an unclosed quote would otherwise absorb the following rows
        )
        for number, cells in enumerate(reader, 1):
            if "".join(cells).strip():
                table[number] = cells
    except csv.Error as error:
        raise InputError(
            f"Row {number + 1} of {sheet_path} is not valid CSV ({error}). Correct its quotes."
        ) from None
    return table


def normalize_header(cells: Sequence[str]) -> list[str]:
    """Returns `cells` in lower case, with letters and digits only: "File name" is "filename"."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def is_header(cells: Sequence[str]) -> bool:
    """Whether `cells` name both a path column and a label column."""
    names = set(normalize_header(cells))
    return bool(names.intersection(PATH_NAMES) and names.intersection(LABEL_NAMES))


def is_image_name(cell: str) -> bool:
    """Whether `cell` ends in the extension of an image file."""
    return os.path.splitext(parse_path(cell))[1].lower() in EXTENSIONS


def find_header_number(table: dict[int, list[str]]) -> int:
    """Returns the number of the last row of `table` that is above its data, or 0 if none is."""
    preamble = list(takewhile(lambda number: not any(map(is_image_name, table[number])), table))
    known_headers = (number for number in preamble if is_header(table[number]))
    return next(known_headers, max(preamble, default=0))


def find_columns(
    header: list[str], body: dict[int, list[str]], sheet_path: Path
) -> tuple[int, int]:
    """Finds the path and label columns by their names, or else by their contents.

    Args:
        header: The normalised column names, which may be none.
        body: The cells of each data row, by number.
        sheet_path: The file, for messages.

    Returns:
        The index of the path column, and that of the label column.

    Raises:
        InputError: There is not exactly one candidate for each.
    """

    def find_named_columns(names: Sequence[str]) -> set[int]:
        best_name = next((name for name in names if name in header), None)
        return {index for index, name in enumerate(header) if name == best_name}

    filled = [(i, cell) for cells in body.values() for i, cell in enumerate(cells) if cell.strip()]
    path_columns = find_named_columns(PATH_NAMES)
    if not path_columns:
        path_columns = {index for index, cell in filled if is_image_name(cell)}
    label_columns = find_named_columns(LABEL_NAMES)
    if not label_columns:
        label_columns = {index for index, _ in filled}
        label_columns -= path_columns | find_named_columns(["confidence"])
    if len(path_columns) != 1 or len(label_columns) != 1:
        raise InputError(
            f"Cannot tell which columns of {sheet_path} have the paths and the labels. In row 1, "
            "name exactly one column 'path' and one 'label'."
        )
    (path_column,), (label_column,) = path_columns, label_columns
    if not is_header(header):
        log.info(
            "Reading paths from column %d of %s and labels from column %d, starting at row %d.",
            *(path_column + 1, sheet_path, label_column + 1, min(body)),
        )
    return path_column, label_column


def unescape_formula(cell: str) -> str:
    """Returns `cell` without the apostrophe that stops a spreadsheet from evaluating it."""
    is_escaped = cell.startswith("'") and cell.lstrip("'").startswith(FORMULA_PREFIXES)
    return cell[1:] if is_escaped else cell
