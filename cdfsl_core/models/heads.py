"""Classifiers on top of features.

Shapes: N classes with K supports each, M queries, D values in a feature.
"""

import torch
from torch import Tensor, nn


def compute_squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """(..., M, D) and (..., N, D) -> (..., M, N), as |x|^2 + |y|^2 - 2 x.y."""
    squared_norms = y.square().sum(-1)[..., None, :] + x.square().sum(-1)[..., None]
    return squared_norms - (2 * y @ x.mT).mT


def create_support_labels(support: Tensor) -> Tensor:
    """Supports (..., N, K, D) -> their one-hot labels (N*K, N)."""
    ways, shots = support.shape[-3:-1]
    return torch.eye(ways, dtype=support.dtype, device=support.device).repeat_interleave(shots, 0)


def prototype_logits(support: Tensor, query: Tensor) -> Tensor:
    """Supports (..., N, K, D) and queries (..., M, D) -> logits (..., M, N)."""
    prototypes = support.mean(-2)  # DAPN Eq. 1
    return -compute_squared_distances(query, prototypes)  # DAPN Eq. 2


def nearest_neighbor_logits(support: Tensor, query: Tensor) -> Tensor:
    """Supports (..., N, K, D) and queries (..., M, D) -> logits (..., M, N).

    A logit is minus the distance to the class's nearest support.
    """
    distances = torch.cdist(query, support.flatten(-3, -2))  # (..., M, N*K)
    return -distances.unflatten(-1, support.shape[-3:-1]).amin(-1)


def cosine_logits(features: Tensor, unit_weights: Tensor) -> Tensor:
    """Features (..., M, D) and class weights of unit length (..., N, D) -> cosines (..., M, N)."""
    unit_features = features / (features.norm(dim=-1, keepdim=True) + 1e-5)
    return unit_features @ unit_weights.mT


class CosineClassifier(nn.Linear):
    """Logits are the cosines between a feature and each class's weights, plus a bias."""

    def forward(self, features: Tensor) -> Tensor:
        """(..., D) -> (..., classes)."""
        # As released, the rows are reset to unit length outside differentiation.
        self.weight.data.div_(self.weight.data.norm(dim=1, keepdim=True) + 1e-5)
        return cosine_logits(features, self.weight) + self.bias
