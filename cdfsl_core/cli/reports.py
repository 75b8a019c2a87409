"""The `cdfsl compare` and `cdfsl plot` commands."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cdfsl_core.cli.data import DATA_HELP
from cdfsl_core.cli.evaluate import Split
from cdfsl_core.cli.options import Device, MethodClass, Protocol, Ways, select_given_options
lazy from cdfsl_core.reports.compare import compare_runs
lazy from cdfsl_core.reports.run_figures import plot_run

log = logging.getLogger(__name__)


def compare(
    runs: Annotated[
        list[str],
        Argument(help="Runs, shipped runs or timm models. Margins are against the first."),
    ],
    target: Annotated[str | None, Option(help=f"{DATA_HELP} Default: the runs'.")] = None,
    split: Annotated[
        Split, Option(help="The classes to score. Choose settings on validation.")
    ] = Split.novel,
    ways: Ways = None,
    shots: Annotated[
        list[int] | None, Option(min=1, help="Labelled images per class; repeatable.")
    ] = None,
    queries: Annotated[int | None, Option(min=1, help="Images to classify, per class.")] = None,
    episodes: Annotated[int, Option(min=2, help="Episodes to average over.")] = 1000,
    seed: Annotated[int, Option(min=0, help="The seed of the episodes.")] = 0,
    protocol: Protocol = None,
    image_size: Annotated[
        int | None,
        Option(min=16, help="For timm models. Default: as fine-tuned in a run, else their own."),
    ] = None,
    methods: Annotated[
        list[str] | None,
        Option("--method", metavar="MODULE:CLASS", help="A method of your own; repeatable."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="A directory for the table as CSV and LaTeX, and a plot.")
    ] = None,
    device: Device = None,
) -> None:
    """Score runs on the same episodes, and print a table with their seeds grouped."""
    options = select_given_options(
        ways=ways, shots=shots, queries=queries, protocol=protocol, methods=methods
    )
    comparison = compare_runs(
        runs,
        target,
        split=split,
        episodes=episodes,
        image_size=image_size,
        seed=seed,
        device=device,
        out=out,
        **options,
    )
    print(comparison.to_markdown(), end="")
    if out:
        log.info("Wrote comparison.md, .csv, .tex, .png and .pdf in %s.", out)


def plot(
    run: Annotated[str, Argument(help="A run directory, or a shipped run such as icons/me-d2n.")],
    out: Annotated[Path, Option(help="The directory for the figures.")],
    source: Annotated[str | None, Option(help="The t-SNE's source. Default: the run's.")] = None,
    target: Annotated[str | None, Option(help="The t-SNE's target. Default: the run's.")] = None,
    method: MethodClass = None,
    device: Device = None,
) -> None:
    """Draw a run's training curves, t-SNE, filter counts and gates."""
    figures = plot_run(run, out, source=source, target=target, method=method, device=device)
    log.info("Wrote %s as PNG and PDF in %s.", ", ".join(figures), out)
