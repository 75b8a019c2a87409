"""wave-SAN (Fu et al., 2022): two episodes swap styles, and the predictions should not change."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.data.batches import Batch, Episode
from cdfsl_core.data.splits import Splits
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, Progress, Samplers
from cdfsl_core.methods.teachers import MBase, StNet
from cdfsl_core.models.resnet import BLOCK_COUNT
from cdfsl_core.settings import ScheduleConfig

PLAIN_WEIGHT = 0.2


def swap_styles(x: Tensor) -> Tensor:
    """Swaps the mean and standard deviation of the low Haar band between the halves of a batch.

    That band is the mean of each 2x2 square. Adding the same amount to a square's four values
    changes it and leaves the three high bands alone, so no inverse transform is needed.

    Args:
        x: (2B, C, h, w). Image i is paired with image B + i.
    """
    low_band = F.avg_pool2d(x, 2, ceil_mode=True)
    variance, mean = torch.var_mean(low_band, (2, 3), correction=0, keepdim=True)
    std = (variance + 1e-5).sqrt()
    swapped_mean = mean.detach().roll(len(x) // 2, 0)
    swapped_std = std.detach().roll(len(x) // 2, 0)
    change = (low_band - mean) / std * swapped_std + swapped_mean - low_band
    return x + F.interpolate(change, scale_factor=2)[..., : x.shape[2], : x.shape[3]]


def consistency_loss(plain: Tensor, swapped: Tensor) -> Tensor:
    """The mean KL divergence from each prediction (N*Q, N) to that of their averaged logits."""
    logits = torch.stack([plain, swapped])
    log_p = logits.log_softmax(-1)
    log_mean = logits.mean(0).log_softmax(-1)
    return (log_p.exp() * (log_p - log_mean)).sum(-1).mean()


class WaveSAN(StNet):
    """St-Net with style swapping before blocks 2 to 4."""

    @property
    def schedule(self) -> ScheduleConfig:
        """Half of the baseline's steps, since each has two episodes."""
        schedule = super().schedule
        return replace(schedule, steps=schedule.steps // 2)

    def create_samplers(self, data: Splits) -> Samplers:
        sampler = super().create_samplers(data)["episode"]
        return {"first": sampler, "second": sampler}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        first, second = batch["first"], batch["second"]
        images = torch.cat([first.items, second.items])
        plain_maps = swapped_maps = self.backbone.forward_features(images, blocks=1)
        for block in range(2, BLOCK_COUNT + 1):
            plain_maps = self.backbone.forward_block(plain_maps, block)
            swapped_maps = self.backbone.forward_block(swap_styles(swapped_maps), block)
        plain = self.classify_maps(plain_maps, first)
        swapped = self.classify_maps(swapped_maps, first)
        labels = torch.cat([first.labels, second.labels])
        fsl = PLAIN_WEIGHT * episode_loss(plain, labels)
        fsl = fsl + (1 - PLAIN_WEIGHT) * episode_loss(swapped, labels)
        return {"loss": fsl + consistency_loss(plain, swapped), "fsl": fsl}

    def classify_maps(self, maps: Tensor, episode: Episode) -> Tensor:
        """The last feature maps of two episodes shaped like `episode` -> logits (2*N*Q, N)."""
        features = maps.mean((2, 3)).unflatten(0, (2, -1))  # (2, N*K + N*Q, D)
        support, query = episode.split_support_query(features, dim=1)
        return self.head(support, query).flatten(0, 1)


class MergedWaveSAN(WaveSAN):
    """wave-SAN with M-base's data and schedule."""

    training_splits = MBase.training_splits
    schedule_key = MBase.schedule_key
    config_keys = MBase.config_keys
