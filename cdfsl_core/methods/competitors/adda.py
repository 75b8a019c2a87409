"""ADDA (Tzeng et al., 2017): a target encoder learns to imitate a frozen source encoder.

A run holds the target encoder, which tests use for the images of both domains.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, MethodContext, Progress
from cdfsl_core.methods.competitors.budgets import DomainAdaptationCompetitor

DISCRIMINATOR_WIDTH = 500
ENCODER_LR_SCALE = 0.01  # no label constrains the target encoder, so it must move slowly
DISCRIMINATOR_LR_SCALE = 0.1


def create_feature_discriminator(in_features: int) -> nn.Sequential:
    """Returns a network from features (B, in_features) to logits (B, 1)."""
    return nn.Sequential(
        nn.Linear(in_features, DISCRIMINATOR_WIDTH),
        nn.ReLU(),
        nn.Linear(DISCRIMINATOR_WIDTH, DISCRIMINATOR_WIDTH),
        nn.ReLU(),
        nn.Linear(DISCRIMINATOR_WIDTH, 1),
    )


def compute_adversarial_losses(D: nn.Module, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a GAN's two losses. One optimizer can lower their sum.

    Args:
        D: The discriminator, whose logits are positive for "real".
        real: A batch of its inputs.
        fake: Another batch, from the network that imitates `real`.

    Returns:
        The discriminator's loss, which reaches only `D`, and the loss with inverted labels, which
        reaches only `fake`.
    """
    # -log sigmoid(z) = softplus(-z), and -log(1 - sigmoid(z)) = softplus(z)
    discriminator = F.softplus(-D(real.detach())).mean() + F.softplus(D(fake.detach())).mean()
    constants = {name: parameter.detach() for name, parameter in D.named_parameters()}
    generator = F.softplus(-functional_call(D, constants, fake)).mean()
    return discriminator, generator


class ADDA(DomainAdaptationCompetitor):
    """The backbone is the target encoder. It starts as a copy of the source encoder."""

    prerequisites = ("source-classifier",)
    teacher_stages = prerequisites
    stage_count = 2

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.D = create_feature_discriminator(self.backbone.num_features)

    def get_learning_rate(self, parameter_name: str) -> float:
        scale = DISCRIMINATOR_LR_SCALE if parameter_name.startswith("D.") else ENCODER_LR_SCALE
        return scale * self.schedule.lr

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        source_images, target_images = batch["minibatch"].items.chunk(2)
        with torch.no_grad():
            source = self.teachers[0].backbone(source_images)
        return self.compute_feature_losses(source, self.backbone(target_images))

    def compute_feature_losses(self, source: Tensor, target: Tensor) -> Losses:
        """The losses for the two encoders' features, each (B/2, D)."""
        discriminator, encoder = compute_adversarial_losses(self.D, source, target)
        return {"loss": discriminator + encoder, "discriminator": discriminator, "encoder": encoder}
