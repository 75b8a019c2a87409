"""Base classes that give a competitor the training budget of its family's baseline."""

import math
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.episodes import MinibatchSampler
from cdfsl_core.data.sets import MergedSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, Method, Progress, Samplers
from cdfsl_core.methods.protonet import ProtoNet
from cdfsl_core.methods.teachers import StNet, create_episode_sampler
from cdfsl_core.models.heads import nearest_neighbor_logits
from cdfsl_core.settings import ScheduleConfig


def divide_steps(schedule: ScheduleConfig, stage_count: int) -> ScheduleConfig:
    """Returns the schedule of one of `stage_count` stages that share the steps of `schedule`."""
    return replace(schedule, steps=math.ceil(schedule.steps / stage_count))


class EpisodicCompetitor(Method):
    """Trains its own `extract_features` and `compute_logits` on source episodes.

    In ME-D2N's family it gets St-Net's episodes and those of the head's warm-up, and its new layers
    learn at the head's rate. In DAPN's family it gets ProtoNet's schedule and number of images, as
    several episodes with the test's number of ways.
    """

    prerequisites: ClassVar[tuple[str, ...]] = ("resnet10",)
    schedule_key = "st_net"
    config_keys: ClassVar[tuple[str, ...]] = StNet.config_keys

    @property
    def schedule(self) -> ScheduleConfig:
        schedule = super().schedule
        if self.family == "dapn":
            return schedule
        return replace(schedule, steps=self.settings.head.steps + schedule.steps)

    def get_learning_rate(self, parameter_name: str) -> float:
        if self.family == "dapn" or parameter_name.startswith("backbone"):
            return self.schedule.lr
        return self.settings.head.lr

    def create_samplers(self, data: Splits) -> Samplers:
        if self.family != "dapn":
            return {"episode": create_episode_sampler(data.source, self.settings)}
        sampler = create_episode_sampler(data.source, replace(self.settings, protocol="blind"))
        episode_count = math.ceil(self.settings.protonet.source_ways / self.settings.ways)
        return {f"episode{index}": sampler for index in range(episode_count)}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Cross-entropy over all episodes of `batch`, which have the same shape."""
        episodes = list(batch.values())
        features = self.extract_features(torch.cat([episode.items for episode in episodes]))
        features = features.unflatten(0, (len(episodes), -1))  # (E, N*K + N*Q, ...)
        support, query = episodes[0].split_support_query(features, dim=1)
        logits = self.compute_logits(support, query).flatten(0, 1)  # (E*N*Q, N)
        return {"loss": episode_loss(logits, torch.cat([episode.labels for episode in episodes]))}


class MinibatchCompetitor(Method):
    """Trains on ProtoNet's schedule, with minibatches as large as ProtoNet's episodes."""

    family = "dapn"
    prerequisites = ProtoNet.prerequisites
    schedule_key = "protonet"
    config_keys: ClassVar[tuple[str, ...]] = ("shots", "queries", "augmentation.vary_classes")
    stage_count = 1  # how many stages share the schedule's steps

    @property
    def schedule(self) -> ScheduleConfig:
        return divide_steps(super().schedule, self.stage_count)

    @property
    def source_class_count(self) -> int:
        """With class augmentation, each 90° rotation of a source class is a class."""
        return self.class_counts["source"] * (4 if self.settings.augmentation.vary_classes else 1)

    def create_samplers(self, data: Splits) -> Samplers:
        settings = self.settings
        images = data.source
        if "auxiliary" in self.training_splits:
            images = MergedSet(data.source, data.auxiliary)
        sampler = MinibatchSampler(
            images,
            size=settings.protonet.source_ways * (settings.shots + settings.queries),
            augmentation=settings.pretrain.augmentation,
            rotate_classes=settings.augmentation.vary_classes,
        )
        return {"minibatch": sampler}


class DomainAdaptationCompetitor(MinibatchCompetitor):
    """The second half of each minibatch is auxiliary images, whose labels go unused."""

    training_splits = ("source", "auxiliary")
    config_keys: ClassVar[tuple[str, ...]] = (*MinibatchCompetitor.config_keys, "auxiliary.images")

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Classifies by the nearest support."""
        return nearest_neighbor_logits(support, query)
