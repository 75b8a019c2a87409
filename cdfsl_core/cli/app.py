"""The `cdfsl` command. What needs torch is imported lazily, so `--help` answers at once."""

import errno
import logging
import sys
from typing import Annotated

import typer

from cdfsl_core.cli import data
from cdfsl_core.cli.check import check
from cdfsl_core.cli.evaluate import evaluate
from cdfsl_core.cli.experiments import record_experiments, write_figures
from cdfsl_core.cli.export import export
from cdfsl_core.cli.predict import predict
from cdfsl_core.cli.reports import compare, plot
from cdfsl_core.cli.train import train
from cdfsl_core.errors import InputError
from cdfsl_core.utils.version import VERSION

log = logging.getLogger("cdfsl_core")
app = typer.Typer(
    help="Cross-domain few-shot learning: ME-D2N, DAPN and their baselines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train")(train)
app.command("evaluate")(evaluate)
app.command("compare")(compare)
app.command("plot")(plot)
app.command("predict")(predict)
app.command("check")(check)
app.command("export")(export)
app.command("figures")(write_figures)
app.command("experiments")(record_experiments)
app.add_typer(data.app, name="data")


def print_version(is_requested: bool) -> None:
    """Prints the version and exits, if `--version` was given."""
    if is_requested:
        print(f"cdfsl {VERSION}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declares the options that precede a command."""


def main() -> None:
    """Runs the command in `sys.argv`. An error that the user can fix becomes one line."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        app(prog_name="cdfsl")
    except SystemExit as stop:
        if stop.code == 130:  # Typer's exit status after Ctrl-C
            log.warning("Stopped. Saved work is intact. Repeat the command to resume.")
        raise
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            sys.exit(f"Error: {error}. Free some space and repeat the command.")
        sys.exit(f"Error: {error}")
    except RuntimeError as error:  # torch's own class for this would mean importing torch
        if "out of memory" not in str(error):
            raise
        sys.exit(
            "Error: The GPU ran out of memory. Saved work is intact. Free the GPU and repeat the "
            "command, use --device cpu, or train with a smaller images.size or fewer queries."
        )
