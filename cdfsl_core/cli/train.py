"""The `cdfsl train` command."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cdfsl_core.cli.data import DATA_HELP
from cdfsl_core.cli.options import Accelerate, Device, Protocol, Shots, Ways, select_given_options
from cdfsl_core.errors import InputError
lazy from cdfsl_core import presets
lazy from cdfsl_core.data.episodes import EpisodeSampler
lazy from cdfsl_core.data.splits import Splits, load_splits
lazy from cdfsl_core.evaluation.episodic import TEST_SETTINGS
lazy from cdfsl_core.methods.backbones import use_timm_backbone
lazy from cdfsl_core.methods.registry import get_method, resolve_method
lazy from cdfsl_core.models.timm_models import get_full_timm_name
lazy from cdfsl_core.runs.checkpoints import find_kept_row
lazy from cdfsl_core.runs.config import (
    RunConfig,
    complete_settings,
    get_step_count,
    list_used_settings,
)
lazy from cdfsl_core.runs.official import is_checkpoint_path
lazy from cdfsl_core.runs.run import AUXILIARY_FILENAME, find_run_directory
lazy from cdfsl_core.settings import Settings
lazy from cdfsl_core.stages import Trainer
lazy from cdfsl_core.utils import distributed
lazy from cdfsl_core.utils.device import select_device

log = logging.getLogger("cdfsl_core")
MAX_VALIDATION_COUNT = 5  # by default
MIN_VALIDATION_INTERVAL = 100  # steps, by default


def parse_assignment(text: str) -> tuple[str, str | None]:
    """Returns the name and the value of one `--set NAME=VALUE`."""
    name, equals_sign, value = text.partition("=")
    if not equals_sign:
        raise InputError(f"--set {text} has no value. Write --set {text}=VALUE.")
    return name.strip(), None if value.lower() == "none" else value


def create_settings(
    method: str, preset_name: str, options: dict[str, Any], assignments: dict[str, Any]
) -> Settings:
    """Returns a preset with the command's `options` and `assignments`, which `method` must use."""
    changes = options | assignments
    shots = complete_settings(method, Settings()).change(changes).shots
    settings = presets.preset(preset_name, get_method(method).model.family, shots)
    if timm_name := changes.get("backbone.name"):
        settings = use_timm_backbone(settings, timm_name)
    return change_settings(method, settings, options, assignments)


def change_settings(
    method: str, settings: Settings, options: dict[str, Any], assignments: dict[str, Any]
) -> Settings:
    """Returns `settings` with `options` and `assignments`. `method` must use the latter."""
    entry = get_method(method)
    changes = options | assignments
    if timm_name := changes.get("backbone.name"):
        changes["backbone.name"] = get_full_timm_name(timm_name)
    settings = complete_settings(method, settings).change(changes)
    usable_names = {*list_used_settings(method, settings), *TEST_SETTINGS} - entry.fixed.keys()
    usable_names |= {name for name in assignments if name.startswith("validation.")}
    if unused_names := sorted(assignments.keys() - usable_names):
        if unused_names[0].startswith("backbone."):
            condition = "without" if settings.backbone.name else "with"
            raise InputError(f"{unused_names[0]} applies only {condition} --backbone TIMM_NAME.")
        raise InputError(
            f"{method} does not use the setting {unused_names[0]}. Leave it out. "
            f"The length of its own training is {entry.model.get_schedule_key()}.steps."
        )
    return settings


def add_default_validation(method: str, settings: Settings, data: Splits) -> Settings:
    """Returns `settings` with a `validation.count` that suits the length of `method`'s training.

    A larger count, which an extended run can inherit, is kept.
    """
    count = min(MAX_VALIDATION_COUNT, get_step_count(method, settings) // MIN_VALIDATION_INTERVAL)
    if settings.validation.keep_best:
        count = MAX_VALIDATION_COUNT
    elif count:
        try:
            EpisodeSampler(data.validation, settings.ways, settings.shots, settings.test_queries)
        except InputError:
            log.info("No validation: %s cannot supply the test episodes.", data.validation.name)
            count = 0
    return settings.change({"validation.count": max(count, settings.validation.count)})


def train(
    method: Annotated[
        str, Argument(help="me-d2n, dapn, st-net, protonet, ..., or your own as MODULE:CLASS.")
    ],
    out: Annotated[Path, Option(help="The run's directory. Repeat the command to resume it.")],
    source: Annotated[str | None, Option(help=f"{DATA_HELP} Default: icons.")] = None,
    target: Annotated[str | None, Option(help=f"{DATA_HELP} Default: icons.")] = None,
    auxiliary: Annotated[
        Path | None,
        Option(metavar="LIST", help="The target's auxiliary images. Default: a sample."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            metavar="TIMM_NAME|FILE",
            help="A pre-trained timm model, or weights from the released ME-D2N code. "
            "Either replaces pre-training.",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        Option(help="tutorial, laptop or paper. Default: tutorial on the icons, else laptop."),
    ] = None,
    ways: Ways = None,
    shots: Shots = None,
    queries: Annotated[int | None, Option(min=1, help="Queries per class in training.")] = None,
    protocol: Protocol = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change any setting.")
    ] = None,
    keep_best: Annotated[
        bool, Option("--keep-best", help="End with the weights that scored best in validation.")
    ] = False,
    extend: Annotated[
        str | None,
        Option(metavar="RUN", help="Continue this finished run, with its data and settings."),
    ] = None,
    device: Device = None,
    accelerate: Accelerate = False,
) -> None:
    """Train a method, and whichever earlier stages it lacks."""
    method = resolve_method(method)
    options = select_given_options(
        ways=ways, shots=shots, queries=queries, protocol=protocol, seed=seed
    )
    if keep_best:
        options["validation.keep_best"] = True
    if backbone and not is_checkpoint_path(backbone):
        options["backbone.name"], backbone = backbone, None
    assigned_values = dict(map(parse_assignment, assignments or []))
    if extend:
        if preset:
            raise InputError(f"--extend takes the settings of {extend}. Leave out --preset.")
        directory = find_run_directory(extend)
        stored = RunConfig.read(directory)
        source, target = source or stored.origin["source"], target or stored.origin["target"]
        if auxiliary is None and (directory / AUXILIARY_FILENAME).exists():
            auxiliary = directory / AUXILIARY_FILENAME
        settings = change_settings(method, stored.settings, options, assigned_values)
        description = f"Settings: those of {extend}"
    else:
        source, target = source or "icons", target or "icons"
        preset_name = preset or ("tutorial" if source == target == "icons" else "laptop")
        settings = create_settings(method, preset_name, options, assigned_values)
        description = f"Preset: {preset_name}"
    with distributed.process_group(select_device(device)) as process_device:
        if distributed.get_rank() > 0:
            log.setLevel(logging.ERROR)
        log.info("%s, with images of %d px.", description, settings.images.size)
        data = load_splits(settings, source, target, auxiliary)
        try:
            EpisodeSampler(data.novel, settings.ways, settings.shots, settings.test_queries)
        except InputError as error:
            log.warning("`cdfsl evaluate` cannot score this run with its defaults. %s", error)
        if "validation.count" not in assigned_values:
            settings = add_default_validation(method, settings, data)
        trainer = Trainer(data, process_device, accelerate=accelerate, backbone=backbone)
        run = trainer.train(method, settings, out, extend)
    if kept_row := find_kept_row(run.history):
        log.info("Kept the weights after step %d.", kept_row["step"])
    command = f"cdfsl evaluate {out}" + (f" --method {method}" if ":" in method else "")
    log.info("%s is in %s. Score it with: %s", run.recipe.title, out, command)
