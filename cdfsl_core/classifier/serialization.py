"""A fitted classifier on disk: one safetensors file, described in docs/run-format.md."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from cdfsl_core.classifier.diagnosis import AccuracyEstimate
from cdfsl_core.classifier.familiarity import SupportIndex
from cdfsl_core.classifier.feature_groups import FeatureGroup
from cdfsl_core.classifier.head import ClassifierHead, GroupHead
from cdfsl_core.classifier.name_scores import NameScorer
from cdfsl_core.classifier.prototypes import PrototypeHead
from cdfsl_core.errors import InputError
from cdfsl_core.models.whitening import LowRankScaling, WhiteningTransform
from cdfsl_core.utils.output_paths import check_writable_directory
from cdfsl_core.utils.storage import atomic_write

FORMAT_VERSION = 2
METADATA_KEY = "cdfsl_classifier"
Tensors = dict[str, Tensor]


def read_metadata(path: Path) -> dict[str, Any] | None:
    """Returns the JSON metadata of the saved classifier at `path`, or None for any other file."""
    try:
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()[METADATA_KEY])
    except SafetensorError, OSError, KeyError, TypeError, ValueError:
        return None


def check_replaceable(path: Path) -> None:
    """Raises `InputError` unless `path` is writable, and absent, empty or a saved classifier."""
    is_replaceable = path.is_file() and (path.stat().st_size == 0 or read_metadata(path))
    if path.exists() and not is_replaceable:
        raise InputError(f"{path} exists and is not a saved classifier. Save to another file.")
    check_writable_directory(path.resolve().parent)


def flatten_head(head: ClassifierHead) -> Tensors:
    """Returns the tensors of `head` by their stored names."""
    tensors = {"group_weights": head.weights}
    for index, group_head in enumerate(head.group_heads):
        prototypes = group_head.prototypes
        group_tensors = {"support_centre": prototypes.center, "weights": prototypes.weights}
        group_tensors |= vars(prototypes.whiten)
        if group_head.transform:
            group_tensors |= vars(group_head.transform)
        tensors |= {f"{index}.{name}": tensor for name, tensor in group_tensors.items()}
    if head.names:
        tensors |= {f"names.{name}": tensor for name, tensor in vars(head.names).items()}
    return tensors


def build_head(groups: list[FeatureGroup], tensors: Tensors) -> ClassifierHead:
    """Returns the head for `groups` whose `flatten_head` is among `tensors`."""

    def build(cls: Any, prefix: object) -> Any:
        keys = [f"{prefix}.{field.name}" for field in fields(cls)]
        return cls(*(tensors[key] for key in keys)) if keys[0] in tensors else None

    group_heads = []
    for index, group in enumerate(groups):
        center, weights = tensors[f"{index}.support_centre"], tensors[f"{index}.weights"]
        prototypes = PrototypeHead(center, build(LowRankScaling, index), weights)
        group_heads.append(GroupHead(group, build(WhiteningTransform, index), prototypes))
    return ClassifierHead(tuple(group_heads), build(NameScorer, "names"), tensors["group_weights"])


def migrate_format_1(metadata: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Returns the `metadata` and `tensors` of a format 1 file, as one uncentred group."""
    model, readout = metadata["model"], metadata["readout"]
    width = len(tensors["centre"])
    start = width if readout["mirror"] else 0  # the flip-averaged features come second
    migrated_metadata = {
        "models": [
            {"name": model, "fingerprint": metadata["fingerprint"], "mirror": readout["mirror"]}
        ],
        "classes": metadata["classes"],
        "groups": [asdict(FeatureGroup(model, start, start + width))],
        "support_paths": [],
        "estimate": None,
        "calibration_error": readout["calibration_error"],
    }
    migrated_tensors = {f"0.{name}": tensor for name, tensor in tensors.items()} | {
        "0.support_centre": torch.zeros_like(tensors["centre"]),
        "group_weights": tensors["centre"].new_tensor([readout["scale"]]),
    }
    return migrated_metadata, migrated_tensors


@dataclass(frozen=True)
class SavedClassifier:
    """The contents of a classifier file.

    Attributes:
        models: The `name`, `fingerprint` and `mirror` of each encoder.
        classes: The labels (C,).
        head: The fitted head.
        supports: The supports' features, which format 1 lacks.
        support_paths: The absolute path of each support, or None for an image in memory.
        estimate: The accuracy on held-out supports.
        calibration_error: On held-out supports, from 0 to 1.
    """

    models: list[dict[str, Any]]
    classes: np.ndarray
    head: ClassifierHead
    supports: SupportIndex | None
    support_paths: list[str | None]
    estimate: AccuracyEstimate | None
    calibration_error: float | None

    def write(self, path: Path) -> None:
        """Writes the file `path` atomically.

        Raises:
            InputError: If `path` is another kind of file, or JSON cannot represent a label.
        """
        check_replaceable(path)
        tensors = flatten_head(self.head)
        if self.supports:
            tensors["support_features"] = self.supports.features
            tensors["support_labels"] = self.supports.labels
        metadata = {
            "format": FORMAT_VERSION,
            "models": self.models,
            "classes": self.classes.tolist(),
            "groups": [asdict(group) for group in self.head.groups],
            "support_paths": self.support_paths,
            "estimate": asdict(self.estimate) if self.estimate else None,
            "calibration_error": self.calibration_error,
        }
        try:
            metadata_json = json.dumps(metadata)
        except TypeError:
            raise InputError(
                "Only text and numbers can be saved as labels. Convert them."
            ) from None
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(save(tensors, {METADATA_KEY: metadata_json}))

    @classmethod
    def read(cls, path: Path) -> SavedClassifier:
        """Returns the contents of the file `path`.

        Raises:
            InputError: If it is missing, damaged, another kind of file or of a newer format.
        """
        metadata = read_metadata(path)
        if not metadata:
            raise InputError(
                f"{path} is missing, damaged or not a saved classifier. "
                "Give a file that --save wrote."
            )
        if metadata["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} is a classifier of format {metadata['format']}, "
                f"newer than {FORMAT_VERSION}. Upgrade cdfsl."
            )
        tensors = load(path.read_bytes())
        if metadata["format"] == 1:
            metadata, tensors = migrate_format_1(metadata, tensors)
        head = build_head([FeatureGroup(**group) for group in metadata["groups"]], tensors)
        supports = None
        if "support_features" in tensors:
            supports = SupportIndex(head, tensors["support_features"], tensors["support_labels"])
        return cls(
            metadata["models"],
            np.array(metadata["classes"]),
            head,
            supports,
            metadata["support_paths"],
            AccuracyEstimate(**metadata["estimate"]) if metadata["estimate"] else None,
            metadata["calibration_error"],
        )
