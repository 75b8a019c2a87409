"""A run's curves while it trains: a CSV file, and TensorBoard's events if it is installed."""

import csv
import importlib.util
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

lazy from torch.utils.tensorboard import SummaryWriter

from cdfsl_core.runs.checkpoints import History, get_validation_scores

CURVES_FILENAME = "curves.csv"
VALIDATION_COLUMNS = ("validation_accuracy", "validation_ci95")


def select_scalars(row: dict[str, Any]) -> dict[str, float]:
    """Returns the numbers of a history's `row`, with its validation under VALIDATION_COLUMNS."""
    scalars = {name: value for name, value in row.items() if isinstance(value, int | float)}
    for name, value in get_validation_scores(row).items():
        scalars[f"validation_{name}"] = value
    scalars.pop("validation_kept", None)
    return scalars


class CurveWriter(AbstractContextManager):
    """Writes each row of a history as soon as it exists.

    The first call replaces what an interrupted command wrote, which may go past its checkpoint.

    Args:
        directory: The run's directory.
        use_tensorboard: Whether to write events too, provided that TensorBoard is installed.
    """

    def __init__(self, directory: Path, use_tensorboard: bool) -> None:
        self.directory = directory
        self.use_tensorboard = use_tensorboard and bool(importlib.util.find_spec("tensorboard"))
        self.event_writer: SummaryWriter | None = None
        self.written_row_count = 0

    def __exit__(self, *exception: object) -> None:
        if self.event_writer:
            self.event_writer.close()

    def write(self, history: History) -> None:
        """Writes the rows of `history` that are new since the last call."""
        rows = [select_scalars(row) for row in history[self.written_row_count :]]
        names = [name for name in select_scalars(history[0]) if name not in VALIDATION_COLUMNS]
        mode = "a" if self.written_row_count else "w"
        with open(self.directory / CURVES_FILENAME, mode, newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, [*names, *VALIDATION_COLUMNS], extrasaction="ignore")
            if not self.written_row_count:
                writer.writeheader()
            writer.writerows(rows)
        self.written_row_count = len(history)
        if self.use_tensorboard:
            self.write_events(rows)

    def write_events(self, rows: list[dict[str, float]]) -> None:
        """Adds each value of `rows`, which have a "step", to the TensorBoard curve of its name."""
        if self.event_writer is None:
            for path in self.directory.glob("events.out.tfevents.*"):
                path.unlink()
            self.event_writer = SummaryWriter(str(self.directory), purge_step=0)
        for row in rows:
            for name in row.keys() - {"step"}:
                self.event_writer.add_scalar(name, row[name], row["step"])
        self.event_writer.flush()
