"""Closed-form whitening of frozen features, from a few labelled images.

Images of one class differ in pose, background and lighting, and those differences are similar from
class to class. So the within-class scatter of auxiliary classes identifies the feature directions
to scale down. The shrinkage was chosen on validation classes.

Shapes: B images, C classes, D features, R directions. Labels run from 0 to C-1.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

AUXILIARY_SHRINKAGE = 2  # in units of the mean variance of a feature
MIN_SINGULAR_VALUE = 1e-4  # features have a norm near 1, so smaller values are rounding error


@dataclass(frozen=True)
class LowRankScaling:
    """A linear map that scales R orthonormal directions, and is the identity on all others.

    Attributes:
        directions: (R, D), orthonormal rows.
        factors: (R,), the scale factor of each direction.
    """

    directions: Tensor
    factors: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        """Applies the map to `x` (..., D), and returns the same shape."""
        coordinates = x @ self.directions.T  # (..., R)
        return x + (coordinates * (self.factors - 1)) @ self.directions


def compute_class_means(x: Tensor, labels: Tensor) -> Tensor:
    """Returns the mean (C, D) of the rows of `x` (B, D) for each class in `labels` (B,)."""
    counts = labels.bincount()
    sums = x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x)
    return sums / counts[:, None]


def compute_principal_axes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the eigenvectors (R, D) and non-zero eigenvalues (R,) of x^T x, for `x` (B, D)."""
    _, singular_values, directions = torch.linalg.svd(x, full_matrices=False)
    is_spanned = singular_values > MIN_SINGULAR_VALUE
    return directions[is_spanned], singular_values[is_spanned].square()


def fit_whitening(
    x: Tensor, labels: Tensor, shrinkage: float, spanned_only: bool = False
) -> LowRankScaling:
    """Returns (I + S / lambda)^(-1/2), for the within-class scatter matrix S.

    Args:
        x: Features (B, D).
        labels: Class indices (B,).
        shrinkage: lambda, in units of the mean eigenvalue of S.
        spanned_only: Take that mean over the non-zero eigenvalues instead of all D.
    """
    residuals = x - compute_class_means(x, labels)[labels]
    directions, scatter = compute_principal_axes(residuals)
    dimension_count = len(scatter) if spanned_only else x.shape[1]
    ridge = shrinkage * scatter.sum() / dimension_count
    return LowRankScaling(directions, (1 + scatter / ridge).rsqrt())


@dataclass(frozen=True)
class WhiteningTransform:
    """The map f -> normalize((f - centre) @ matrix), fitted on auxiliary images.

    Attributes:
        centre: (D,), the mean of the auxiliary features. The name is a stored key.
        matrix: (D, D).
    """

    centre: Tensor
    matrix: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Transforms `features` (..., D) into unit vectors of the same shape."""
        return F.normalize((features - self.centre) @ self.matrix, dim=-1)

    @classmethod
    def fit(cls, auxiliary: Tensor, labels: Tensor) -> WhiteningTransform:
        """Returns the transform for `auxiliary` features (B, D) with class indices `labels` (B,).

        It centres the features, whitens them by the within-class scatter, and then scales the
        principal axes of the class means by a factor between 1 and 2.
        """
        mean = auxiliary.mean(0)
        whiten = fit_whitening(auxiliary, labels, AUXILIARY_SHRINKAGE)
        class_means = compute_class_means(auxiliary, labels) - mean  # (C, D)
        class_means = F.normalize(whiten(class_means), dim=-1)
        directions, scatter = compute_principal_axes(class_means)
        amplify = LowRankScaling(directions, 1 + scatter.sqrt() / (1 + scatter.sqrt()))
        identity = torch.eye(len(mean))
        return cls(mean, amplify(whiten(identity)))
