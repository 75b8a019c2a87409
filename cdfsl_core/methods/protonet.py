"""DAPN's baselines: a source-only ProtoNet (Snell et al., 2017), and "FSL" (section 3.2)."""

from typing import ClassVar, cast

import torch
from torch import Tensor

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.splits import Splits
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, Method, Progress, Samplers
from cdfsl_core.models.heads import prototype_logits
from cdfsl_core.settings import ProtoNetConfig

PROTOTYPE_LOSS_NAMES = {"source": "ps", "auxiliary": "pd"}  # entry of a batch -> L_ps, L_pd


class ProtoNet(Method):
    """A ResNet-18 that trains on one source episode a step."""

    family = "dapn"
    prerequisites = ("resnet18",)
    schedule_key = "protonet"
    config_keys: ClassVar[tuple[str, ...]] = ("augmentation", "shots", "queries")

    def create_samplers(self, data: Splits) -> Samplers:
        settings = self.settings
        sampler = EpisodeSampler(
            data.source,
            cast(ProtoNetConfig, self.schedule).source_ways,
            settings.shots,
            settings.queries,
            augmentation=settings.augmentation,
            ways_setting=f"{self.get_schedule_key()}.source_ways",
        )
        return {"source": sampler}

    def forward_episodes(self, batch: Batch) -> Tensor:
        """Returns the backbone's features (B, D) of every episode's images, the source's first."""
        images = torch.cat([batch[split].items for split in self.training_splits])
        return self.backbone(images)

    def compute_training_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Features of supports (N, K, D) and queries (M, D) -> logits (M, N)."""
        return prototype_logits(support, query) / cast(ProtoNetConfig, self.schedule).temperature

    def compute_prototype_losses(self, batch: Batch, features: Tensor) -> Losses:
        """Returns L_ps on the source episode (Eq. 3), and L_pd on the auxiliary one (Eq. 4).

        Args:
            batch: An episode for each of `training_splits`.
            features: (B, D), in the order of `forward_episodes`.
        """
        image_counts = [len(batch[split].items) for split in self.training_splits]
        losses = {}
        for split, z in zip(self.training_splits, features.split(image_counts), strict=True):
            support, query = batch[split].split_support_query(z)
            logits = self.compute_training_logits(support, query)
            losses[PROTOTYPE_LOSS_NAMES[split]] = episode_loss(logits, batch[split].labels)
        return losses

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """The sum of the prototype losses of the episodes in `batch`."""
        losses = self.compute_prototype_losses(batch, self.forward_episodes(batch))
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}


class FSL(ProtoNet):
    """ProtoNet with a second episode in each step, from the auxiliary images."""

    training_splits = ("source", "auxiliary")
    schedule_key = "prototypes"
    config_keys: ClassVar[tuple[str, ...]] = (*ProtoNet.config_keys, "auxiliary", "ways")

    def create_samplers(self, data: Splits) -> Samplers:
        settings, config = self.settings, self.settings.prototypes
        samplers = super().create_samplers(data)
        samplers["auxiliary"] = EpisodeSampler(
            data.auxiliary,
            config.auxiliary_ways or settings.ways,
            config.auxiliary_shots or settings.shots,
            config.auxiliary_queries or settings.queries,
            auxiliary=settings.auxiliary,
            augmentation=settings.augmentation,
            ways_setting="prototypes.auxiliary_ways",
        )
        return samplers
