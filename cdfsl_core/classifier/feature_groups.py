"""Groups of features: the slices of an image's feature vector that are weighted separately."""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class FeatureGroup:
    """A slice of the feature vector, with a log-normal prior on its weight.

    The priors were chosen on validation classes. A group with a low median and a wide prior has
    almost no effect, unless held-out supports show that it separates the classes.

    Attributes:
        name: A description for users.
        start: The index of its first feature.
        stop: The index after its last feature.
        prior_median: The median of its weight, the factor from its cosines to logits.
        prior_log_std: The standard deviation of the weight's logarithm.
        matches_text: Whether these features are comparable with the model's text embeddings.
    """

    name: str
    start: int
    stop: int
    prior_median: float = 8
    prior_log_std: float = 0.5
    matches_text: bool = False

    def select(self, features: Tensor) -> Tensor:
        """Returns this group's part of `features` (B, D), as unit vectors (B, stop - start)."""
        return F.normalize(features[:, self.start : self.stop], dim=1)

    def shift(self, offset: int) -> FeatureGroup:
        """Returns this group for a feature vector that has `offset` other features before it."""
        return replace(self, start=self.start + offset, stop=self.stop + offset)
