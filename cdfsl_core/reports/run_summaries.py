"""Opening the arguments of `cdfsl compare`: runs, official checkpoints and frozen timm models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from cdfsl_core.data.splits import ICONS, resolve_data_set
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation.common_sets import select_common_target
from cdfsl_core.models.timm_models import get_full_timm_name
from cdfsl_core.reports.run_groups import RunSummary
from cdfsl_core.runs.config import RunConfig, read_metadata
from cdfsl_core.runs.official import OfficialCheckpoint
from cdfsl_core.runs.pretrained import is_timm_name, load_timm_run
from cdfsl_core.runs.run import Run, find_run_directory, load_run
from cdfsl_core.training.code_fingerprint import compute_stage_fingerprints, find_edited_stage

CPU = torch.device("cpu")


def open_run(
    name: str, methods: Sequence[str], device: torch.device, image_size: int | None = None
) -> Run:
    """Opens one argument as a run.

    Args:
        name: A run's directory, a shipped run, a checkpoint file or a timm model.
        methods: The registered names of the user's own methods.
        device: Where to put the model.
        image_size: The input size, if `name` is a timm model.
    """
    if Path(name).expanduser().is_file():
        return OfficialCheckpoint(name).to_run(str(device))
    if is_timm_name(name):
        return load_timm_run(name, image_size=image_size, device=device)
    stored_method = read_metadata(find_run_directory(name))["method"]
    for method in methods:
        # A class that was defined in a script or a notebook may since have moved to a module.
        if stored_method == f"__main__:{method.rpartition(':')[2]}":
            return load_run(name, device, method=method)
    return load_run(name, device)


def summarize_run(name: str, run: Run) -> RunSummary:
    """Returns `run`, which the user called `name`, without its weights."""
    return RunSummary(name, run.recipe, run.compute_checksum())


def add_format1_code(config: RunConfig, configs: Sequence[RunConfig]) -> RunConfig:
    """Returns `config` with today's code fingerprints, if it is of format 1 and they apply.

    A shipped run then shares a row with its other seeds among `configs`. Without a run that could
    be such a seed, nothing is computed.
    """
    has_newer_peer = any(
        other.code and (other.method, other.fingerprints) == (config.method, config.fingerprints)
        for other in configs
    )
    if config.code or not has_newer_peer:
        return config
    current = replace(config, code=compute_stage_fingerprints(config.method, config.settings))
    return config if find_edited_stage([], current) else current


def summarize_runs(
    names: Sequence[str], methods: Sequence[str], target: str | Path | None, image_size: int | None
) -> list[RunSummary]:
    """Checks that every argument opens, with one model in memory at a time.

    Args:
        names: The arguments, as in `open_run`.
        methods: The registered names of the user's own methods.
        target: The data to test on, if the user chose it.
        image_size: The input size of the timm models, if the user chose it.

    Returns:
        A summary for each of `names`.
    """
    timm_names = [name for name in names if is_timm_name(name)]
    if image_size is not None and not timm_names:
        raise InputError("A run is scored at the size that it trained on. Leave out --image-size.")
    summaries = {
        name: summarize_run(name, open_run(name, methods, CPU))
        for name in names
        if name not in timm_names
    }
    configs = [summary.config for summary in summaries.values()]
    for name, summary in summaries.items():
        summaries[name] = replace(summary, config=add_format1_code(summary.config, configs))
    for name in timm_names:
        data_set = resolve_data_set(target or (select_common_target(configs) if configs else ICONS))
        fine_tuned_sizes = (
            config.settings.images.size
            for config in configs
            if config.settings.backbone.name == get_full_timm_name(name)
        )
        run = load_timm_run(name, data_set, image_size or next(fine_tuned_sizes, None), CPU)
        if any(config.origin.get("target") == data_set for config in configs):
            # Divide that target into splits as those runs do, so that the rest is not decoded.
            run = replace(run, recipe=replace(run.recipe, origin={"target": data_set}))
        summaries[name] = summarize_run(name, run)
    return [summaries[name] for name in names]
