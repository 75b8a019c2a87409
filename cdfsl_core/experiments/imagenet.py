"""The variant `.imagenet`: every method starts from a ResNet-18 that was pre-trained on ImageNet.

Its last two blocks are fine-tuned, on about 9,600 images for each method.
"""

from dataclasses import replace
from typing import Any

from cdfsl_core.data.splits import Splits
from cdfsl_core.experiments.searches import get_searched_settings
from cdfsl_core.methods import get_method

VARIANT = "imagenet"
SEARCHED_AS = {"ours-18": "ours"}  # with this backbone, they are the same method
SOURCE_IMAGES_PER_CLASS = 100  # more than these schedules sample
CHANGES: dict[str, Any] = {
    "backbone.name": "resnet18.a1_in1k",
    "backbone.frozen_blocks": 2,
    "backbone.lr_scale": 0.1,
    "images.size": 128,
    "queries": 3,
    "pretrain.steps": 0,
    "joint.auxiliary_only": True,
    "joint.batch": 48,
    "joint.steps": 200,
    "st_net.steps": 40,
    "tt_net.steps": 120,
    "m_base.steps": 240,
    "student.steps": 120,
    "prototypes.steps": 68,
    "ours.batch": 48,
    "ours.steps": 200,
    # Chosen on Cars' validation classes.
    "ours.turns": False,
    "ours.views": 1,
    "ours.outline": 0,
}


def get_changes(method: str) -> dict[str, Any]:
    """Returns `CHANGES`, with the best learning rate of `method` and of its earlier stages."""
    changes = dict(CHANGES)
    for stage in (*get_method(method).model.prerequisites, method):
        changes |= get_searched_settings(f"{VARIANT}/{SEARCHED_AS.get(stage, stage)}")
    return changes


def reduce_source(data: Splits) -> Splits:
    """Returns `data` with fewer source images, and without the source's test classes.

    Those classes are in ImageNet, so the backbone has already seen them.
    """
    source = data.source.subsample_per_class(SOURCE_IMAGES_PER_CLASS)
    return replace(data, source=source, source_test=data.source_test.select_classes([]))
