"""Grouping runs that differ only in their seed, and labelling each group by what sets it apart."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from cdfsl_core.methods import get_method
from cdfsl_core.presets import PRESETS
from cdfsl_core.runs.config import RunConfig, list_used_settings

log = logging.getLogger(__name__)
SPLIT_DOMAINS = {"source": "source", "auxiliary": "target"}  # training split -> key of `origin`
HASH_LENGTH = 6  # of a fingerprint in a label


@dataclass(frozen=True)
class RunSummary:
    """A finished run without its weights.

    Attributes:
        name: The run as the user named it.
        config: Its configuration.
        checksum: The checksum of its weights.
    """

    name: str
    config: RunConfig
    checksum: str


@dataclass(frozen=True)
class RunGroup:
    """The seeds of one configuration: one row of a comparison.

    Attributes:
        runs: One run for each seed, in ascending order of seed.
        label: The method's title, followed by `differences`.
        differences: The settings and data that distinguish it from other groups, by name.
    """

    runs: list[RunSummary]
    label: str
    differences: dict[str, Any]

    @property
    def seeds(self) -> list[int]:
        """The seed of each of `runs`."""
        return [run.config.settings.seed for run in self.runs]


def get_group_key(config: RunConfig) -> dict[str, Any]:
    """Returns what determines the weights of the run `config`, apart from its seed."""
    if config.is_frozen:
        return {"frozen": config.settings.backbone.name, "images": config.settings.images}
    fingerprints = config.fingerprints.copy()
    if "extended" in fingerprints:  # each seed extends its own run, which `lineage` describes
        fingerprints["extended"] = ""
    if "auxiliary" in fingerprints and config.settings.auxiliary.draw == "seed":
        fingerprints["auxiliary"] = config.origin["target"]
    identity = replace(config, fingerprints=fingerprints).identity
    # Code that cannot be fingerprinted is "unknown-<random suffix>".
    code = [fingerprint.partition("-")[0] for fingerprint in config.code]
    return identity | config.lineage | {"seed": None, "code": code, "processes": config.processes}


def group_seeds(runs: Sequence[RunSummary]) -> list[list[RunSummary]]:
    """Returns `runs` in groups of distinct seeds, in the order of each group's first run.

    A copy of an earlier run is dropped, and so is a frozen model's repetition under any seed. A run
    that repeats a seed with other weights is not an independent sample, so it goes into another
    group.
    """
    groups: list[tuple[dict[str, Any], list[RunSummary]]] = []
    for run in runs:
        key = get_group_key(run.config)
        for group in [group for group_key, group in groups if group_key == key]:
            runs_by_seed = {other.config.settings.seed: other for other in group}
            same_seed = runs_by_seed.get(run.config.settings.seed)
            if run.config.is_frozen:
                same_seed = group[0]
            if same_seed is None:
                group.append(run)
                break
            if run.config.is_frozen or same_seed.checksum == run.checksum:
                log.warning(
                    "Leaving out %s, which is the same run as %s.", run.name, same_seed.name
                )
                break
        else:
            groups.append((key, [run]))
    return [sorted(group, key=lambda run: run.config.settings.seed) for _, group in groups]


def describe_data(config: RunConfig, split: str, configs: Sequence[RunConfig]) -> str:
    """Returns a short name for the images that a run trained on.

    Args:
        config: The run's configuration.
        split: "source" or "auxiliary".
        configs: All compared runs. Those with equal images get equal names, at whichever path.
    """
    domain = SPLIT_DOMAINS[split]
    fingerprint = config.fingerprints[split]
    configs = [other for other in configs if split in other.fingerprints]
    config = next(other for other in configs if other.fingerprints[split] == fingerprint)
    origin = config.origin[domain]
    name = Path(origin).name
    other_origins = {other.origin[domain] for other in configs} - {origin}
    if any(Path(other).name == name for other in other_origins):
        name = origin

    def get_selection(config: RunConfig) -> list[Any]:
        """Returns the values that change the fingerprint, and have their own part in a label."""
        selection = [config.origin["source"], config.settings.images.stored_size]
        if split == "auxiliary":
            auxiliary = config.settings.auxiliary
            draw = config.settings.seed if auxiliary.draw == "seed" else auxiliary.draw
            selection += [config.origin["target"], auxiliary.images, draw]
        return selection

    # An edited directory, or another `--auxiliary` list, shows only in the fingerprint.
    peers = [other for other in configs if get_selection(other) == get_selection(config)]
    if any(other.fingerprints[split] != fingerprint for other in peers):
        return f"{name} (images {fingerprint[:HASH_LENGTH]})"
    return name


def describe_training(config: RunConfig, configs: Sequence[RunConfig]) -> dict[str, Any]:
    """Returns the data and settings of the run `config` that a label can show among `configs`."""
    if config.is_frozen:
        return {"images.size": config.settings.images.size}
    values: dict[str, Any] = {
        domain: describe_data(config, split, configs)
        for split, domain in SPLIT_DOMAINS.items()
        if split in config.fingerprints
    }
    if not config.settings.backbone.name:
        values["backbone file"] = config.fingerprints.get("backbone", "none")[:HASH_LENGTH]
    values |= config.lineage
    values["processes"] = config.processes
    implied_names = {"seed", "backbone.name", *get_method(config.method).fixed}
    flat_settings = config.settings.flat()
    for name in list_used_settings(config.method, config.settings):
        if name not in implied_names:
            values[name] = flat_settings[name]
    return values


def is_always_labelled(name: str, value: Any) -> bool:
    """Returns whether a label shows `name` with `value` even if no other run has another value."""
    if name.endswith("validation.keep_best"):
        return value
    is_extended_length = name.startswith("extended.") and name.endswith(".steps")
    return is_extended_length or (name, value) == ("protocol", "published")


def find_differences(configs: Sequence[RunConfig]) -> list[dict[str, Any]]:
    """Returns, for each of `configs`, the values in which the runs that use them differ.

    A difference that one preset itself makes between the two families of methods is omitted.
    """
    descriptions = [describe_training(config, configs) for config in configs]
    families = [get_method(config.method).model.family for config in configs]
    presets = [{family: preset[family].flat() for family in preset} for preset in PRESETS.values()]

    @cache
    def is_different(name: str) -> bool:
        pairs = zip(families, descriptions, strict=True)
        used = [(family, values[name]) for family, values in pairs if name in values]
        if all(value == used[0][1] for _, value in used):
            return False
        return not any(
            all(name in preset[family] and preset[family][name] == value for family, value in used)
            for preset in presets
        )

    return [
        {
            name: value
            for name, value in values.items()
            if is_different(name) or is_always_labelled(name, value)
        }
        for values in descriptions
    ]


def select_title(config: RunConfig, configs: Sequence[RunConfig]) -> str:
    """Returns the title of the run `config`, with its method's name if another shares the title."""
    if any(other.title == config.title and other.method != config.method for other in configs):
        return f"{config.title} [{config.method}]"
    return config.title


def format_label(title: str, differences: dict[str, Any]) -> str:
    """Returns `title` followed by `differences`, as in "DAPN, shots=1, dapn.reversal=5"."""
    assignments = [f"{name}={format_value(value)}" for name, value in differences.items()]
    return ", ".join([title, *assignments])


def format_value(value: Any) -> str:
    """Returns a setting's `value` as `--set` takes it, without rounding."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value)


def group_runs(runs: Sequence[RunSummary]) -> list[RunGroup]:
    """Returns the groups of `group_seeds(runs)`, with distinct labels."""
    groups = group_seeds(runs)
    configs = [group[0].config for group in groups]
    all_differences = find_differences(configs)
    labels = [
        format_label(select_title(config, configs), differences)
        for config, differences in zip(configs, all_differences, strict=True)
    ]

    run_groups = []
    for group, label, differences in zip(groups, labels, all_differences, strict=True):
        if labels.count(label) > 1:
            log.warning(
                "%s has a row of its own: another run has the same settings, but was trained with "
                "other code, or with the same seed to other weights.",
                group[0].name,
            )
            label = format_label(label, {"run": group[0].name})
        run_groups.append(RunGroup(group, label, differences))
    return run_groups
