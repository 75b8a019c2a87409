"""The images on which several runs may all be tested."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from cdfsl_core.data.sets import ImageSet
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation.held_out_sets import load_held_out_set
from cdfsl_core.runs.config import RunConfig

log = logging.getLogger(__name__)


def select_common_target(configs: Sequence[RunConfig]) -> str:
    """Returns the target that the runs `configs` trained on, or else the one that they record.

    Raises:
        InputError: They have no target, or several.
    """
    trained_configs = [config for config in configs if "auxiliary" in config.fingerprints]
    origins = [config.origin for config in trained_configs or configs]
    targets = sorted({origin["target"] for origin in origins if "target" in origin})
    if not targets:
        raise InputError("No run records a target to test on. Add --target.")
    if len(targets) > 1:
        raise InputError(
            f"The runs have different targets: {', '.join(targets)}. Choose one with --target."
        )
    return targets[0]


def load_common_sets(
    configs: Sequence[RunConfig], split: str, target: str | Path | None
) -> tuple[dict[int, ImageSet], bool]:
    """Loads the images that `held_out` allows for every run.

    Args:
        configs: The runs' configurations.
        split: "novel", "validation" or "source".
        target: The data to test on. Default: the runs' target.

    Returns:
        A set for each stored image size, and whether any duplicate image was dropped. The sets
        have the same classes and images in the same order, so they give the same episodes.

    Raises:
        InputError: The runs have different data to test on, or no held-out class in common.
    """
    if split != "source":
        target = target or select_common_target(configs)
    elif target:
        raise InputError("--split source scores the runs' source. Leave out --target.")

    # The seeds and sweeps of a method share these values, and therefore their held-out set.
    distinct_configs = {}
    for config in configs:
        size = config.settings.images.stored_size
        values = [config.origin, config.classes, config.is_selected_by_validation, size]
        distinct_configs[json.dumps(values)] = config
    held_out_sets = []
    sets_by_size = {}
    has_duplicates = False
    for config in distinct_configs.values():
        images, duplicate_count = load_held_out_set(config, split, target)
        held_out_sets.append(images)
        sets_by_size[config.settings.images.stored_size] = images
        has_duplicates |= duplicate_count > 0

    smallest_set = min(held_out_sets, key=len)
    common_names = set(smallest_set.image_names)
    for images in held_out_sets:
        common_names.intersection_update(images.image_names)
    contents = {}
    for class_name, names in smallest_set.contents.items():
        if kept_names := [name for name in names if name in common_names]:
            contents[class_name] = kept_names
    if not contents:
        set_names = ", ".join(dict.fromkeys(images.name for images in held_out_sets))
        raise InputError(
            f"No image of {set_names} is held out from every run. "
            "Choose another --target or --split, or compare fewer runs."
        )
    if any(len(images) > len(common_names) for images in held_out_sets):
        log.warning(
            "Scoring only the %d classes and %d images of %s that are held out from every run.",
            len(contents),
            len(common_names),
            smallest_set.name,
        )
    common_sets = {
        size: ImageSet(smallest_set.name, contents, images.decode)
        for size, images in sets_by_size.items()
    }
    return common_sets, has_duplicates


def fit_query_count(queries: int, shots: int, smallest_class_size: int) -> int:
    """Returns `queries` per class, or fewer if `smallest_class_size` allows only fewer.

    If that class cannot supply `shots` and one query, the sampler's error names the remedy.
    """
    available_count = smallest_class_size - shots
    if 0 < available_count < queries:
        log.warning(
            "Without duplicates, the smallest class has %d images. Using --queries %d.",
            smallest_class_size,
            available_count,
        )
        return available_count
    return queries
