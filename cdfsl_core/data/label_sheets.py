"""Reading a `path,label` sheet as image files and their labels."""

import logging
import os
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cdfsl_core.data.class_names import get_class_key
from cdfsl_core.data.list_files import Entry, parse_path
from cdfsl_core.data.list_paths import locate_entries
from cdfsl_core.data.sheet_rows import SheetRow, read_sheet_rows, unescape_formula
from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)


def read_label_sheet(sheet_path: Path) -> tuple[list[str], list[str]]:
    """Reads the labelled images of a sheet. Rows that are unlabelled or unreviewed are skipped.

    Args:
        sheet_path: A CSV file with a column of paths and a column of labels.

    Returns:
        The image files, and the label of each as text.

    Raises:
        InputError: The sheet is malformed, or an image is missing or has two labels.
    """
    rows = read_sheet_rows(sheet_path)
    if unreviewed_count := sum(row.is_unreviewed for row in rows):
        log.info("Skipped %d unreviewed prediction(s) in %s.", unreviewed_count, sheet_path)
    rows = select_top_rows([row for row in rows if not row.is_unreviewed], sheet_path)
    if unlabelled := [row.number for row in rows if not row.label]:
        log.warning(
            "Skipped %d row(s) of %s with an empty label: %s.",
            *(len(unlabelled), sheet_path, reprlib.repr(unlabelled).strip("[]")),
        )
    rows = [row for row in rows if row.label]
    return [str(file) for file in resolve_rows(rows, sheet_path)], [row.label for row in rows]


def select_top_rows(rows: Sequence[SheetRow], sheet_path: Path) -> list[SheetRow]:
    """Selects one of the `rows` for each path: of `predict --top`'s, the most confident.

    Raises:
        InputError: Rows of `sheet_path` give a path different labels, and no confidences.
    """
    rows_by_path = defaultdict(list)
    for row in rows:
        rows_by_path[row.path].append(row)
    selected = []
    ranked_count = 0
    for path, candidates in rows_by_path.items():
        if len({get_class_key(row.label) for row in candidates}) == 1:
            selected.append(candidates[0])
            continue
        try:
            selected.append(max(candidates, key=parse_confidence))
            ranked_count += 1
        except ValueError:
            labels = " and ".join(f"{row.label!r} in row {row.number}" for row in candidates)
            raise InputError(f"{sheet_path} labels {path} as {labels}. Keep one row.") from None
    if ranked_count:
        log.info("Using the most confident row for %d image(s) of %s.", ranked_count, sheet_path)
    return selected


def parse_confidence(row: SheetRow) -> float:
    """Returns `row`'s confidence, which may have a decimal comma or be a percentage."""
    return float(row.confidence.replace(",", ".").replace("%", "e-2").replace(" ", ""))


def resolve_rows(rows: Sequence[SheetRow], sheet_path: Path) -> list[Path]:
    """Returns the local file of each of the `rows` of `sheet_path`.

    All relative paths of a sheet start at the same directory: the sheet's or the working directory.
    So a missing file is never replaced by one of the same name in the other.

    Raises:
        InputError: Files are missing, or both directories have different files for all the paths.
    """
    bases = [sheet_path.parent, Path()]
    attempts = [[find_file(base, row.path) for row in rows] for base in bases]
    complete = [list(filter(None, files)) for files in attempts if all(files)]
    if complete:
        for row, file, other_file in zip(rows, complete[0], complete[-1], strict=True):
            if not file.samefile(other_file):
                raise InputError(
                    f"Row {row.number} of {sheet_path} may mean {file.absolute()} or "
                    f"{other_file.absolute()}. Write absolute paths, or put the sheet in the "
                    "directory where its paths start and run the command there."
                )
        return complete[0]

    # The sheet may come from another machine, or have file names without their directory.
    entries = [Entry(parse_path(unescape_formula(row.path)), row.label, row.label) for row in rows]
    attempts.append(locate_entries(sheet_path, entries))
    files = min(attempts, key=lambda files: files.count(None))
    if missing := [row for row, file in zip(rows, files, strict=True) if file is None]:
        examples = ", ".join(f"{row.path} (row {row.number})" for row in missing[:3])
        raise InputError(
            f"Cannot find {len(missing)} of the {len(rows)} images in {sheet_path}, such as "
            f"{examples}. Correct or remove those rows, and save the sheet in UTF-8. Relative "
            "paths start either all at the sheet's directory, or all at the working directory."
        )
    return list(filter(None, files))


def find_file(base: Path, cell: str) -> Path | None:
    """Returns the file that `cell` names, relative to the directory `base`, or None."""
    unescaped = unescape_formula(cell)
    portable = str(parse_path(unescaped))
    # The literal spellings go first: a POSIX name may contain a backslash, or end with a space.
    spellings = [unescaped, cell, portable]
    spellings += [unicodedata.normalize("NFC", portable), unicodedata.normalize("NFD", portable)]
    candidates = (base / os.path.expanduser(spelling) for spelling in dict.fromkeys(spellings))
    return next(filter(os.path.isfile, candidates), None)
