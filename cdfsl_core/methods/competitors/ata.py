"""ATA (Wang and Deng, 2021): each episode is made harder by gradient ascent on its pixels.

The paper's step size and kernel sizes are for images of 224 px, and scale with the image here.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.data.batches import Batch, Episode
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, Progress
from cdfsl_core.methods.teachers import MBase, StNet
from cdfsl_core.utils.torch_state import module_mode

PUBLISHED_IMAGE_SIZE = 224
KERNEL_RADII = (0, 1, 2, 3, 5, 7)  # a kernel's side is 2 * radius + 1
FILTER_PROBABILITY = 0.5
ASCENT_STEP_COUNT = 5
ASCENT_STEP_SIZE = 80


def sample_kernel(rng: np.random.Generator, scale: float) -> Tensor:
    """Returns a random convolution kernel or the identity, padded to one shape (3, 3, k, k).

    `scale` is the image's size over PUBLISHED_IMAGE_SIZE.
    """
    radii = [round(scale * radius) for radius in KERNEL_RADII]
    radius, kernel = 0, np.eye(3).reshape(3, 3, 1, 1)
    if rng.random() < FILTER_PROBABILITY:
        radius = int(rng.choice(radii))
        side = 2 * radius + 1
        kernel = rng.normal(0, (3 * side**2) ** -0.5, (3, 3, side, side))  # Xavier's deviation
    return F.pad(torch.from_numpy(kernel).float(), [max(radii) - radius] * 4)


class ATA(StNet):
    """St-Net on adversarial episodes. It tests as St-Net."""

    @property
    def image_scale(self) -> float:
        """The side of an image over that of the paper's."""
        return self.settings.images.size / PUBLISHED_IMAGE_SIZE

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Returns St-Net's "episode", and the "kernel" that filters it."""
        return super().sample_batch(rng) | {"kernel": sample_kernel(rng, self.image_scale)}

    @torch.enable_grad()
    def ascend_pixels(self, episode: Episode) -> Episode:
        """Returns `episode` with supports and queries that raise its loss. No weight changes."""
        # A pixel's gradient is inversely proportional to the number of pixels that are pooled.
        step_size = ASCENT_STEP_SIZE * self.image_scale**2
        with module_mode(self, training=False):
            for _ in range(ASCENT_STEP_COUNT):
                images = episode.items.detach().requires_grad_()
                logits = self.classify_episode(replace(episode, items=images))
                (gradient,) = torch.autograd.grad(episode_loss(logits, episode.labels), images)
                episode = replace(episode, items=images.detach() + step_size * gradient)
        return episode

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        episode, kernel = batch["episode"], batch["kernel"]
        filtered = F.conv2d(episode.items, kernel.to(episode.items), padding="same")
        adversarial = self.ascend_pixels(replace(episode, items=filtered))
        return super().compute_loss({"episode": adversarial}, progress)


class MergedATA(ATA):
    """ATA with M-base's data and schedule."""

    training_splits = MBase.training_splits
    schedule_key = MBase.schedule_key
    config_keys = MBase.config_keys
