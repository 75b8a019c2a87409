"""The accuracies printed in ME-D2N's Tables 1-4 and DAPN's Tables 1-2. None of them is ours.

ME-D2N's Table 2 scores mini-ImageNet, and its columns name the target that was trained with.
"""

import csv
from statistics import fmean

from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

PublishedTable = dict[str, dict[str, tuple[float, float]]]
TABLE_NAME_FORMAT = "{paper} Table {table} ({shots}-shot)"


def load_published_table(paper: str, table: int, shots: int = 5) -> PublishedTable:
    """Reads one table of 5-way accuracies.

    Args:
        paper: "me-d2n" or "dapn".
        table: The table's number in the paper.
        shots: 1 or 5.

    Returns:
        Method title -> data set -> (accuracy, 95% interval) in per cent, in the paper's order.

    Raises:
        InputError: The paper has no such table.
    """
    tables: dict[str, PublishedTable] = {}
    lines = (SHIPPED_DIRECTORY / "published.csv").read_text().splitlines()
    for row in csv.DictReader(lines):
        methods = tables.setdefault(TABLE_NAME_FORMAT.format(**row), {})
        cells = methods.setdefault(row["method"], {})
        cells[row["data"]] = (float(row["accuracy"]), float(row["ci95"]))
    table_name = TABLE_NAME_FORMAT.format(paper=paper, table=table, shots=shots)
    if table_name not in tables:
        raise InputError(f"There is no {table_name}. Choose from: {', '.join(tables)}.")
    return tables[table_name]


def compute_published_average(paper: str, table: int, method: str, shots: int = 5) -> float:
    """Returns the mean accuracy of the row titled `method` over a table's data sets.

    `paper`, `table` and `shots` select the table, as in `load_published_table`.

    Raises:
        InputError: There is no such table or row.
    """
    rows = load_published_table(paper, table, shots)
    if method not in rows:
        raise make_unknown_name_error("method", method, rows)
    return fmean(accuracy for accuracy, _ in rows[method].values())
