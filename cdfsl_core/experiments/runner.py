"""Running the experiments that have no record yet."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import make_unknown_name_error
from cdfsl_core.evaluation import analysis
from cdfsl_core.experiments.constructed import CONSTRUCTED_TASKS
from cdfsl_core.experiments.records import (
    compute_constructed_diagnostics,
    create_record,
    is_recorded,
    write_record,
)
from cdfsl_core.experiments.registry import (
    DIAGNOSTIC_RUNS,
    EXPERIMENTS,
    GROUPS,
    TSNE_SNAPSHOT_RUNS,
    get_experiment,
)
from cdfsl_core.methods import Method, get_method
from cdfsl_core.runs.run import SHIPPED_RUNS
from cdfsl_core.stages import Trainer

log = logging.getLogger(__name__)
SNAPSHOT_ROWS = (1, 5, 15, 50)  # in a history of 50 rows


def select_experiments(patterns: Sequence[str]) -> list[str]:
    """Returns the experiments that match a pattern such as `cars/*`, or are in a group so named."""
    selected = []
    for pattern in patterns:
        matches = GROUPS.get(pattern) or [
            name for name in EXPERIMENTS if fnmatchcase(name, pattern)
        ]
        if not matches:
            raise make_unknown_name_error("experiment", pattern, [*GROUPS, *EXPERIMENTS])
        selected += matches
    return list(dict.fromkeys(selected))


def record_tsne_snapshot(data: Splits, method: str, model: Method, row: int) -> dict[str, Any]:
    """A training callback: returns a t-SNE of both domains at SNAPSHOT_ROWS of `method` itself."""
    if row not in SNAPSHOT_ROWS or not isinstance(model, get_method(method).model):
        return {}
    return {"map": analysis.compute_tsne_snapshot(model, analysis.select_domain_pair(data))}


def run_experiment(
    name: str, output_directory: Path, ignore_shipped: bool, device: str | None, accelerate: bool
) -> None:
    """Trains and measures the experiment `name`, unless it is recorded. See `run_experiments`."""
    experiment = get_experiment(name)
    data = experiment.load_splits()
    callback = None
    if name in TSNE_SNAPSHOT_RUNS.values():
        callback = partial(record_tsne_snapshot, data, experiment.method)
    trainer = Trainer(data, device, output_directory / "runs", accelerate, callback)
    config = trainer.create_run_config(experiment.method, experiment.settings)
    record_directory = output_directory / "records"
    if is_recorded(name, config, data, experiment.test, record_directory):
        return
    if not ignore_shipped and is_recorded(name, config, data, experiment.test):
        return
    run = trainer.load_or_train_stage(config, [] if ignore_shipped else [SHIPPED_RUNS])
    record = create_record(run, data, name in DIAGNOSTIC_RUNS, **experiment.test)
    if experiment.target in CONSTRUCTED_TASKS:
        record |= compute_constructed_diagnostics(run.model, data, experiment.target)
    write_record(name, record | {"accelerated": accelerate}, record_directory)
    log.info("%s: %.1f %%", name, record["novel"]["accuracy"])


def run_experiments(
    names: Sequence[str],
    output_directory: Path,
    ignore_shipped: bool = False,
    device: str | None = None,
    accelerate: bool = False,
) -> None:
    """Runs experiments resumably, and writes each record as its experiment ends.

    Args:
        names: The experiments.
        output_directory: It gets `runs` and `records`. Processes that share it share the work.
        ignore_shipped: Whether to ignore the shipped runs and records.
        device: Where to train. By default, the best device.
        accelerate: As in `Trainer`.
    """
    remaining = list(names)
    for timeout in (0, -1):  # first skip the experiments that are locked, then wait for them
        for name in remaining.copy():
            lock = FileLock(output_directory / "runs" / f".{name.replace('/', '-')}.lock", timeout)
            with suppress(Timeout), lock:
                run_experiment(name, output_directory, ignore_shipped, device, accelerate)
                remaining.remove(name)
