"""A run's configuration, and its file `run.json`. docs/run-format.md describes the keys."""

import json
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.methods import Method, get_method
from cdfsl_core.methods.registry import resolve_method, resolve_stages
from cdfsl_core.models.timm_models import describe_architecture
from cdfsl_core.settings import Settings, ValidationConfig
from cdfsl_core.utils.distributed import get_world_size
from cdfsl_core.utils.storage import atomic_write
from cdfsl_core.utils.version import VERSION

log = logging.getLogger(__name__)
RUN_FORMAT = 3
METADATA_FILENAME = "run.json"
COMMON_CONFIG_KEYS = ("seed", "images", "backbone")  # they affect every method's weights
PRETRAINING_METHODS = ("resnet10", "resnet18")
RESNET_SETTINGS = ("backbone.width", "backbone.small_stem")
TIMM_SETTINGS = (
    "backbone.name",
    "backbone.frozen_blocks",
    "backbone.lr_scale",
    "backbone.update_statistics",
)
# Format 3 added these. At their defaults they are left out of an identity, so older runs match.
ADDED_SETTINGS = (*TIMM_SETTINGS, "auxiliary.draw", "joint.auxiliary_only")
DEFAULT_SETTINGS = Settings().flat()
FINGERPRINT_TITLES = {"backbone": "the backbone file", "extended": "the extended run"}


@dataclass(frozen=True)
class RunConfig:
    """Everything that is known about a run before it is trained.

    Args:
        method: The method's name in the registry.
        settings: All settings, including those that the method does not use.
        origin: Where "source" and "target" came from.
        fingerprints: Of each split that one of its stages trains on, of the weights of a
            `--backbone`, and of the run that it extends.
        classes: The class names of those splits, and of the held-out ones.
        processes: How many processes train it. Each adds its own episodes to a step.
        code: For each stage in order, the fingerprint of its code. Format 1 has none.
        version: The version of cdfsl that started it. Format 1 has none.
        architecture: What rebuilds its timm backbone without the model hub, if it has one.
        lineage: The schedule and any `keep_best` settings of the run that it extends, by name
            after "extended.". Those of the run before that follow "extended.extended.".
    """

    method: str
    settings: Settings
    origin: dict[str, str]
    fingerprints: dict[str, str]
    classes: dict[str, list[str]]
    processes: int = 1
    code: list[str] = field(default_factory=list)
    version: str | None = None
    architecture: dict[str, Any] | None = None
    lineage: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def create(cls, method: str, settings: Settings, data: Splits) -> RunConfig:
        """Returns the configuration of `method` on `data`, without the code's fingerprints."""
        stage_classes = [get_method(stage).model for stage in resolve_stages(method)]
        splits = sorted({split for stage in stage_classes for split in stage.training_splits})
        known_splits = [*splits, "source_validation", "source_test", "validation", "novel"]
        if settings.validation.keep_best:
            splits.append("validation")
        backbone_name = settings.backbone.name
        return cls(
            method,
            complete_settings(method, settings),
            data.origin,
            fingerprints={split: getattr(data, split).fingerprint for split in splits},
            classes={split: getattr(data, split).classes for split in known_splits},
            processes=get_world_size(),
            version=VERSION,
            architecture=describe_architecture(backbone_name) if backbone_name else None,
        )

    def create_stage_config(self, stage: str, data: Splits) -> RunConfig:
        """Returns the configuration of `stage`, one of this run's earlier stages on `data`."""
        settings = replace(self.settings, validation=ValidationConfig())
        config = RunConfig.create(resolve_method(stage), settings, data)
        if "backbone" in self.fingerprints:
            config.fingerprints["backbone"] = self.fingerprints["backbone"]
        code = dict(zip(resolve_stages(self.method), self.code, strict=True))
        return replace(config, code=[code[name] for name in resolve_stages(config.method)])

    @property
    def is_official_backbone(self) -> bool:
        """Whether this is the pre-training that a checkpoint of the released code replaces."""
        has_backbone_file = "backbone" in self.fingerprints and not self.settings.backbone.name
        return has_backbone_file and self.method == "resnet10"

    @property
    def is_frozen(self) -> bool:
        """Whether this is a timm model as downloaded, which no seed affects."""
        has_no_steps = self.method in PRETRAINING_METHODS and self.step_count == 0
        return has_no_steps and bool(self.settings.backbone.name)

    @property
    def is_selected_by_validation(self) -> bool:
        """Whether `validation.keep_best` chose its weights, or those of a run that it extends."""
        has_selected_ancestor = any(name.endswith(".validation.keep_best") for name in self.lineage)
        return self.settings.validation.keep_best or has_selected_ancestor

    @property
    def step_count(self) -> int:
        """The setting `steps` of its schedule. A competitor may derive its own from it."""
        return get_step_count(self.method, self.settings)

    @property
    def title(self) -> str:
        """The method's title, with the name of its timm backbone if it has one."""
        entry, backbone_name = get_method(self.method), self.settings.backbone.name
        if not backbone_name:
            return entry.title
        if self.method in PRETRAINING_METHODS:  # their titles name the built-in network
            return f"{'Frozen' if self.is_frozen else 'Source-trained'} {backbone_name}"
        return f"{entry.title} ({backbone_name})"

    @property
    def identity(self) -> dict[str, Any]:
        """What determines the weights, apart from the code: method, data and used settings."""
        identity = {"method": self.method}
        for name, fingerprint in self.fingerprints.items():
            identity[FINGERPRINT_TITLES.get(name, f"the {name} images")] = fingerprint
        return identity | select_used_settings(self.method, self.settings)

    def write(self, directory: Path) -> None:
        """Writes `run.json` in `directory`."""
        metadata = {"format": RUN_FORMAT} | vars(self) | {"settings": self.settings.flat()}
        with atomic_write(directory / METADATA_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(metadata, indent=1, default=str) + "\n")

    @classmethod
    def read(cls, directory: Path, method: str | type[Method] | None = None) -> RunConfig:
        """Reads `run.json` in `directory`.

        Args:
            directory: The run's directory.
            method: The class, or "module:Class", of a method that is not built in.
        """
        metadata = read_metadata(directory)
        metadata["method"] = resolve_method(method) if method else metadata["method"]
        settings = complete_settings(metadata["method"], Settings())
        # The user's own dataclass may have lost a field since.
        removed_names = metadata["settings"].keys() - settings.flat().keys()
        for name in removed_names if settings.extra_groups else ():
            log.warning("Ignoring the setting %s of %s, which no longer exists.", name, directory)
            del metadata["settings"][name]
        try:
            metadata["settings"] = settings.change(metadata["settings"])
            return cls(**metadata)
        except (InputError, TypeError) as error:
            raise make_metadata_error(directory, error) from None


def read_metadata(directory: Path) -> dict[str, Any]:
    """Returns the keys of `run.json` in `directory` apart from `format`, which it checks."""
    try:
        metadata = json.loads((directory / METADATA_FILENAME).read_bytes())
        stored_format = metadata.pop("format")
        if stored_format <= RUN_FORMAT:
            return metadata | {
                "method": str(metadata["method"]),
                "settings": {**metadata["settings"]},
            }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise make_metadata_error(directory, error) from None
    raise InputError(
        f"{directory} is a run of format {stored_format}, newer than {RUN_FORMAT}. Upgrade cdfsl."
    )


def make_metadata_error(directory: Path, cause: Exception) -> InputError:
    """Returns the error for an invalid `run.json` in `directory`."""
    return InputError(
        f"{directory / METADATA_FILENAME} does not describe a run ({cause}). "
        "Restore it or use another directory."
    )


def complete_settings(method: str, settings: Settings) -> Settings:
    """Returns `settings` with the fixed values of `method`, and exactly its stages' own groups."""
    stage_classes = [get_method(stage).model for stage in resolve_stages(method)]
    own_keys = [stage.get_config_key() for stage in stage_classes]
    own_groups = tuple(group for group in settings.extra_groups if group[0] in own_keys)
    settings = replace(settings, extra_groups=own_groups)
    for stage in stage_classes:
        settings = stage.extend_settings(settings)
    return settings.change(get_method(method).fixed)


def get_step_count(method: str, settings: Settings) -> int:
    """Returns the length of the own schedule of `method` in `settings`."""
    return settings.get_group(get_method(method).model.get_schedule_key()).steps


def select_used_settings(method: str, settings: Settings) -> dict[str, Any]:
    """Returns, by dotted name, the values of `list_used_settings` that a run's identity holds."""
    values = settings.flat()
    return {
        name: values[name]
        for name in list_used_settings(method, settings)
        if name not in ADDED_SETTINGS or values[name] != DEFAULT_SETTINGS[name]
    }


def list_used_settings(method: str, settings: Settings) -> list[str]:
    """Returns the names of the settings that affect `method` or one of its earlier stages."""
    keys = list(COMMON_CONFIG_KEYS)
    for stage in resolve_stages(method):
        stage_class = get_method(stage).model
        keys += [stage_class.get_schedule_key(), stage_class.get_config_key()]
        keys += stage_class.config_keys
        if "auxiliary" in stage_class.training_splits:
            keys.append("auxiliary.draw")
    if settings.validation.keep_best:  # the validation episodes then select the weights
        keys += ["validation", "ways", "shots", "test_queries"]
    flat_settings = settings.flat()
    for key in filter(None, keys):
        if not any(f"{name}.".startswith(f"{key}.") for name in flat_settings):
            raise make_unknown_name_error(
                "setting in config_keys", key, [*settings.to_dict(), *flat_settings]
            )
    prefixes = tuple(f"{key}." for key in keys)
    names = [name for name in flat_settings if f"{name}.".startswith(prefixes)]
    unused_names = RESNET_SETTINGS if settings.backbone.name else TIMM_SETTINGS
    return [name for name in names if name not in unused_names]
