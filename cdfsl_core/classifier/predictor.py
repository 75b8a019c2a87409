"""Everything that the classifier computes from the features of queries.

Shapes: B queries, C classes, D features.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cdfsl_core.classifier.familiarity import SupportIndex
from cdfsl_core.classifier.head import ClassifierHead
from cdfsl_core.classifier.precision import use_float32
from cdfsl_core.classifier.transduction import compute_transductive_logits

SUPPORT_LOGIT_BONUS = 1000  # makes a support's own label certain


@dataclass(frozen=True)
class Predictions:
    """The results for a batch of queries.

    Attributes:
        logits: (B, C).
        similarities: (B,), higher for a query that is more like the supports.
        is_unfamiliar: (B,), whether the similarity is below the threshold.
        nearest_supports: (B,), the index of the most similar support in the most probable class.
    """

    logits: Tensor
    similarities: Tensor | None = None
    is_unfamiliar: Tensor | None = None
    nearest_supports: Tensor | None = None

    @property
    def probabilities(self) -> Tensor:
        """The float64 probabilities (B, C)."""
        return self.logits.double().softmax(1)


@use_float32()
def compute_predictions(
    head: ClassifierHead,
    supports: SupportIndex | None,
    features: Tensor,
    transductive: bool = False,
) -> Predictions:
    """Classifies queries. A query that is one of the supports gets that support's label.

    Args:
        head: The fitted head.
        supports: Its supports. Without them, only the logits are computed.
        features: The queries' features (B, D).
        transductive: Whether the queries inform each other's logits.
    """
    if supports is None:
        return Predictions(head(features))
    logits = compute_transductive_logits(supports, features) if transductive else head(features)
    support_labels = supports.match_supports(features)  # (B,)
    is_own_class = support_labels[:, None] == torch.arange(logits.shape[1])  # (B, C)
    logits = logits + SUPPORT_LOGIT_BONUS * is_own_class
    similarities = supports.compute_similarity(features)
    similarities = torch.where(support_labels >= 0, similarities.clamp(min=1), similarities)
    is_unfamiliar = similarities < supports.threshold
    nearest_supports = supports.find_nearest(features, logits.argmax(1))
    return Predictions(logits, similarities, is_unfamiliar, nearest_supports)
