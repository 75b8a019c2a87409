"""A ResNet-10 with a graph head, trained on episodes: St-Net, Tt-Net and M-base (section 3.1)."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch, Episode
from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.sets import ImageSet, MergedSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, Method, MethodContext, Progress, Samplers
from cdfsl_core.models.graph_head import GraphHead
from cdfsl_core.settings import Settings

EPISODE_KEYS = ("head", "ways", "shots", "queries", "protocol")


def create_episode_sampler(
    images: ImageSet, settings: Settings, is_auxiliary: bool = False
) -> EpisodeSampler:
    """Returns a sampler of training episodes. With `is_auxiliary`, small classes repeat images."""
    return EpisodeSampler(
        images,
        settings.ways,
        settings.shots,
        settings.queries,
        settings.protocol,
        auxiliary=settings.auxiliary if is_auxiliary else None,
        augmentation=settings.augmentation,
    )


def create_domain_samplers(data: Splits, settings: Settings) -> Samplers:
    """Returns the samplers of a method that trains on one episode from each domain a step."""
    return {
        "source": create_episode_sampler(data.source, settings),
        "auxiliary": create_episode_sampler(data.auxiliary, settings, is_auxiliary=True),
    }


class GraphNet(Method):
    """A backbone and a graph head: the network of the teachers and of the student."""

    prerequisites: ClassVar[tuple[str, ...]] = ("graph-head",)
    transductive = True

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.head = GraphHead(self.backbone.num_features, self.settings.ways, self.settings.head)

    def initialize_from(self, stages: Mapping[str, Method]) -> None:
        """Copies the first prerequisite's backbone, and its graph head if it has one."""
        self.load_state_dict(stages[self.prerequisites[0]].state_dict(), strict=False)

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        return self.head(support, query)

    def classify_episode(self, episode: Episode) -> Tensor:
        """An episode of images -> the queries' logits (N*Q, N)."""
        features = self.backbone(episode.items)  # (N*K + N*Q, D)
        support, query = episode.split_support_query(features)
        return self.head(support[None], query[None])[0]


class Teacher(GraphNet):
    """A graph network that trains on one episode a step, from its `training_splits`."""

    def create_samplers(self, data: Splits) -> Samplers:
        if self.training_splits == ("source",):
            return {"episode": create_episode_sampler(data.source, self.settings)}
        images = data.auxiliary
        if "source" in self.training_splits:
            create_episode_sampler(data.source, self.settings)  # refuses small source classes
            images = MergedSet(data.source, data.auxiliary)
        return {"episode": create_episode_sampler(images, self.settings, is_auxiliary=True)}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Eq. 1 on `batch["episode"]`."""
        episode = batch["episode"]
        return {"loss": episode_loss(self.classify_episode(episode), episode.labels)}


class StNet(Teacher):
    """The source teacher."""

    schedule_key = "st_net"
    config_keys: ClassVar[tuple[str, ...]] = ("augmentation", *EPISODE_KEYS)


class TtNet(Teacher):
    """The target teacher. It trains on the auxiliary images alone."""

    training_splits = ("auxiliary",)
    schedule_key = "tt_net"
    config_keys = ("augmentation", "auxiliary", *EPISODE_KEYS)


class MBase(Teacher):
    """The same network on the source and auxiliary classes, merged into one list."""

    training_splits = ("source", "auxiliary")
    schedule_key = "m_base"
    config_keys = TtNet.config_keys


class HeadWarmUp(GraphNet):
    """The head alone, on frozen features: in a short run, a random head degrades the backbone."""

    prerequisites = ("resnet10",)
    schedule_key = "head"
    config_keys = EPISODE_KEYS

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        features = torch.empty(0)
        if context.stages and context.data and self.schedule.steps:
            features = context.stages["resnet10"].extract_frozen_features(context.data.source)
        self.source_features = nn.Buffer(features, persistent=False)  # (source images, D)

    def initialize_from(self, stages: Mapping[str, Method]) -> None:
        super().initialize_from(stages)
        if self.schedule.steps:
            self.head.initialize_label_propagation()

    def create_samplers(self, data: Splits) -> Samplers:
        return {"episode": create_episode_sampler(data.source, self.settings)}

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Returns an episode of indices, so the loop loads no images."""
        return {"episode": self.samplers["episode"].sample_images(rng).selection}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Eq. 1 on the features that `batch["episode"]` indexes."""
        episode = batch["episode"]
        # Permuting the feature dimensions makes the head learn to compare images. Otherwise it
        # memorises the source classes.
        order = torch.randperm(self.backbone.num_features, device=episode.items.device)
        features = self.source_features[episode.items][:, order]  # (N*K + N*Q, D)
        support, query = episode.split_support_query(features)
        logits = self.head(support[None], query[None])[0]
        return {"loss": episode_loss(logits, episode.labels)}
