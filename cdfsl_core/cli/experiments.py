"""The `cdfsl figures` and `cdfsl experiments` commands."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cdfsl_core.cli.options import Accelerate, Device
lazy from cdfsl_core.experiments.runner import run_experiments, select_experiments
lazy from cdfsl_core.reports.gallery import write_gallery

log = logging.getLogger(__name__)


def write_figures(
    out: Annotated[Path, Option(help="The directory for the figures and tables.")] = Path(
        "figures"
    ),
    retrain: Annotated[
        bool, Option("--retrain", help="First train every run from scratch, under --out.")
    ] = False,
    device: Device = None,
) -> None:
    """Generate every figure and table from the shipped runs and records."""
    write_gallery(out, retrain, device)
    log.info("Open %s for their index.", out / "README.md")


def record_experiments(
    out: Annotated[Path, Option(help="The directory for runs and records. Repeat to resume.")],
    patterns: Annotated[
        list[str] | None, Argument(help="Names, or patterns like 'cars/*'. Default: 'icons'.")
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Ignore the shipped runs and records, and train from scratch.")
    ] = False,
    accelerate: Accelerate = False,
    device: Device = None,
) -> None:
    """Run the experiments behind the figures, skipping those that are recorded."""
    names = select_experiments(patterns or ["icons"])
    run_experiments(names, out.expanduser(), again, device, accelerate)
    log.info("All %d experiments are recorded. New records are in %s.", len(names), out / "records")
