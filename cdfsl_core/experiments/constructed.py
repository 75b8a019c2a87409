"""The settings and the experiments of the tasks in `data/constructed.py`.

All settings were chosen on the validation classes, and the methods of a task share them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cdfsl_core.data.constructed import (
    create_color_splits,
    create_conflict_splits,
    create_grid_splits,
)
from cdfsl_core.data.splits import Splits
from cdfsl_core.experiments.unlabelled_dapn import UnlabelledDAPN
from cdfsl_core.methods import Method
from cdfsl_core.settings import Settings


@dataclass(frozen=True)
class ConstructedTask:
    """A constructed pair of domains, and how to train on it.

    Attributes:
        create_splits: Returns its data for the given settings.
        changes: Its changes to the `tutorial` preset.
        methods: The methods that only its experiments use, by name.
    """

    create_splits: Callable[[Settings], Splits]
    changes: dict[str, Any]
    methods: Mapping[str, type[Method]] = field(default_factory=dict)


CONFLICT_CHANGES = {
    "shots": 1,  # one support cannot show which cue defines its class
    "backbone.width": 16,
    # Colour is a class label here, so the augmentation must keep it.
    "augmentation.jitter": 0.1,
    "augmentation.shuffle_channels": 0,
    "augmentation.grey": 0,
    "pretrain.augmentation.jitter": 0.1,
    "pretrain.augmentation.shuffle_channels": 0,
    "pretrain.augmentation.grey": 0,
    # An image that is both a support and a query could be matched by its shape.
    "auxiliary.images": 20,
    "auxiliary.overlap": False,
    "pretrain.steps": 300,
    "head.steps": 200,
    "st_net.steps": 200,
    "tt_net.steps": 200,
    "student.steps": 400,
    "student.lr": 5e-3,
    "student.gate_lr": 0.1,
    "student.lambda1": 0.35,
    "student.lambda4": 0.2,
}
GRID_CHANGES = {
    "shots": 1,
    "auxiliary.images": 2000,  # in all, since they are one unlabelled class
    "augmentation.vary_classes": False,  # it needs labels, so it would reveal the source's images
    "augmentation.grey": 0,
    "prototypes.steps": 500,
    "dapn.new_layer_lr": 2,  # the discriminator must learn faster than the features
    "dapn.conditioning": False,
    "dapn.entropy_weights": False,
    "dapn.reweighting": False,
    "dapn.separation": 1,
}
COLOR_CHANGES = GRID_CHANGES | {"prototypes.steps": 300, "augmentation.jitter": 0.1}
UNLABELLED_METHODS = {"unlabelled-dapn": UnlabelledDAPN}

FULL_CONFLICT = 100
CONFLICT_TASKS = {percent: f"constructed/conflict{percent}" for percent in (0, 50, 100)}
GRID_TASK, COLOR_TASK = "constructed/grid", "constructed/colors"
CONSTRUCTED_TASKS = {
    **{
        name: ConstructedTask(
            partial(create_conflict_splits, conflict=percent / 100), CONFLICT_CHANGES
        )
        for percent, name in CONFLICT_TASKS.items()
    },
    GRID_TASK: ConstructedTask(create_grid_splits, GRID_CHANGES, UNLABELLED_METHODS),
    COLOR_TASK: ConstructedTask(create_color_splits, COLOR_CHANGES, UNLABELLED_METHODS),
}

SMALL_IMAGE_COUNTS = (5, 80, 500)
CONSTRUCTED_VARIANTS: dict[str, dict[str, Any]] = {
    "seed0": {"seed": 0},
    "no-ds": {"dapn.discrimination": False},
    "separation10": {"dapn.separation": 10},
    "conditioned": {"dapn.conditioning": True, "dapn.entropy_weights": True},
    **{f"images{count}": {"auxiliary.images": count} for count in SMALL_IMAGE_COUNTS},
}

# The names below lack their seeds. Each of these dictionaries maps a label to such a name.
CONFLICT_RUNS = {  # by the conflict, in per cent
    percent: {"ME": f"{task}/me", "ME-D2N": f"{task}/me-d2n"}
    for percent, task in CONFLICT_TASKS.items()
}
GRID_RUNS = {
    "No domain loss": f"{GRID_TASK}/unlabelled-dapn.no-daa",
    "DC": f"{GRID_TASK}/unlabelled-dapn.no-ds",
    "Conditioned DC": f"{GRID_TASK}/unlabelled-dapn.no-ds.conditioned",
    "DC + DS": f"{GRID_TASK}/unlabelled-dapn",
}
IMAGE_COUNT_RUNS = {
    **{count: f"{GRID_RUNS['DC']}.images{count}" for count in SMALL_IMAGE_COUNTS},
    GRID_CHANGES["auxiliary.images"]: GRID_RUNS["DC"],
}
COLOR_RUNS = {
    "DC": f"{COLOR_TASK}/unlabelled-dapn.no-ds",
    "DC + DS": f"{COLOR_TASK}/unlabelled-dapn",
    "DC + DS × 10": f"{COLOR_TASK}/unlabelled-dapn.separation10",
}
THREE_SEED_RUNS = [
    *CONFLICT_RUNS[FULL_CONFLICT].values(),
    GRID_RUNS["No domain loss"],
    GRID_RUNS["DC"],
    *COLOR_RUNS.values(),
]


def list_seed_names(name: str) -> list[str]:
    """Returns the experiment for each seed of `name`.

    Seed 0 has a suffix too. So `Results` does not group the seeds, and their variance stays out of
    the intervals on the ordinary icons.
    """
    seed_count = 3 if name in THREE_SEED_RUNS else 1
    return [f"{name}.seed{seed}" for seed in range(seed_count)]


ALL_RUNS = [
    *(name for runs in CONFLICT_RUNS.values() for name in runs.values()),
    *GRID_RUNS.values(),
    *IMAGE_COUNT_RUNS.values(),
    *COLOR_RUNS.values(),
]
CONSTRUCTED_EXPERIMENTS = [
    experiment for name in dict.fromkeys(ALL_RUNS) for experiment in list_seed_names(name)
]
