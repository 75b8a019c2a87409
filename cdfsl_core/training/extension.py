"""Continuing a finished run for more steps, as a new run."""

from copy import deepcopy
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError
from cdfsl_core.methods import get_method
from cdfsl_core.methods.registry import resolve_stages
from cdfsl_core.runs.checkpoints import Checkpoint, find_kept_row
from cdfsl_core.runs.config import FINGERPRINT_TITLES, RunConfig, select_used_settings
from cdfsl_core.runs.run import Run
from cdfsl_core.settings import ScheduleConfig, ValidationConfig
from cdfsl_core.training.code_fingerprint import compute_stage_fingerprints, find_edited_stage
from cdfsl_core.training.validation import Validator


def create_extended_config(config: RunConfig, finished_run: Run, data: Splits) -> RunConfig:
    """Returns `config` as the continuation of `finished_run` on `data`.

    Raises:
        InputError: They differ in more than schedule and validation, or no step is added.
    """
    check_extension(config, finished_run.recipe, data)
    fingerprints = config.fingerprints | {"extended": finished_run.compute_checksum()}
    return replace(config, fingerprints=fingerprints, lineage=create_lineage(finished_run.recipe))


def create_lineage(parent: RunConfig) -> dict[str, Any]:
    """Returns `RunConfig.lineage` for a run that extends `parent`: what may differ between them."""
    unchanged_names = get_training_identity(parent).keys() - list_schedule_names(parent)
    settings = select_used_settings(parent.method, parent.settings)
    values = {name: value for name, value in settings.items() if name not in unchanged_names}
    values |= {"processes": parent.processes} | parent.lineage
    return {f"extended.{name}": value for name, value in values.items()}


def check_extension(config: RunConfig, parent: RunConfig, data: Splits) -> None:
    """Raises an InputError unless `config` is the run `parent` on `data` with a longer schedule."""
    if parent.is_official_backbone:
        raise InputError("The run to extend is a released backbone, which has no schedule.")
    schedule_key = get_method(config.method).model.get_schedule_key()
    for earlier_stage in resolve_stages(config.method)[:-1]:
        if get_method(earlier_stage).model.get_schedule_key() == schedule_key:
            raise InputError(
                f"{config.method} shares {schedule_key}.steps with its earlier stage "
                f"{earlier_stage}, which would change too. Train it without --extend."
            )
    schedule_names = list_schedule_names(config)
    stored, requested = get_training_identity(parent), get_training_identity(config)
    for name in requested | stored:
        if name not in schedule_names and stored.get(name) != requested.get(name):
            remedy = f"Change only {', '.join(schedule_names)}."
            if name == FINGERPRINT_TITLES["backbone"]:
                remedy = "Give the --backbone that it was trained with."
            raise InputError(
                f"The run to extend differs in {name} ({stored.get(name)} there, "
                f"{requested.get(name)} here). {remedy}"
            )
    if config.step_count <= parent.step_count:
        raise InputError(
            f"The run to extend has {parent.step_count} steps. Set a larger {schedule_key}.steps."
        )
    # A fingerprint depends on the schedule, so that of `config` cannot be compared.
    current_code = compute_stage_fingerprints(parent.method, parent.settings, data)
    if stage := find_edited_stage(parent.code, replace(parent, code=current_code)):
        raise InputError(
            f"The code of {stage} has changed since the run to extend was trained. "
            "Restore that code, or train without --extend."
        )


def list_schedule_names(config: RunConfig) -> list[str]:
    """Returns the dotted names of the settings in the own schedule of the run `config`."""
    schedule_key = get_method(config.method).model.get_schedule_key()
    return [f"{schedule_key}.{field.name}" for field in fields(ScheduleConfig)]


def get_training_identity(config: RunConfig) -> dict[str, Any]:
    """Returns the identity of `config` without its validation and the run that it extends."""
    fingerprints = config.fingerprints.copy()
    fingerprints.pop("validation", None)
    fingerprints.pop("extended", None)
    settings = replace(config.settings, validation=ValidationConfig())
    return replace(config, settings=settings, fingerprints=fingerprints).identity


def write_initial_checkpoint(
    finished_run: Run, config: RunConfig, data: Splits, path: Path
) -> None:
    """Writes the checkpoint `path` from which the run `config` on `data` continues `finished_run`.

    It has that run's weights and the history up to them. With `validation.keep_best`, they are
    also the best weights so far.
    """
    history = deepcopy(finished_run.history)
    if kept_row := find_kept_row(history):
        history = history[: history.index(kept_row) + 1]
        del kept_row["validation"]["kept"]
    checkpoint = Checkpoint(path)
    if history and config.settings.validation.keep_best:
        Validator(config, data, checkpoint.best_weights).score_model(finished_run.model, history)
    checkpoint.write(finished_run.model.state_dict(), history)
