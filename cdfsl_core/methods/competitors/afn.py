"""AFN (Xu et al., 2019), in its hard form: both domains' feature norms are held to one radius.

The stepwise form increases the norms without bound, and under Adam the features collapse.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, MethodContext, Progress
from cdfsl_core.methods.competitors.budgets import DomainAdaptationCompetitor

NORM_LOSS_WEIGHT = 0.05
RADIUS = 25


def norm_loss(features: Tensor) -> Tensor:
    """The squared difference between the mean norm of one domain's features (B, D) and RADIUS."""
    return (features.norm(dim=-1).mean() - RADIUS).square()


class AFN(DomainAdaptationCompetitor):
    """A linear classifier of the source classes, with the norm loss in both domains."""

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.backbone.num_features, self.source_class_count)

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        minibatch = batch["minibatch"]
        source, target = self.backbone(minibatch.items).chunk(2)  # each (B/2, D)
        cls = F.cross_entropy(self.classifier(source), minibatch.labels[: len(source)])
        norms = norm_loss(source) + norm_loss(target)
        return {"loss": cls + NORM_LOSS_WEIGHT * norms, "cls": cls}
