"""Cosine similarity to class prototypes, corrected for unequal numbers of supports.

Shapes: B images, C classes, D features. Labels run from 0 to C-1.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.models.whitening import LowRankScaling, compute_class_means, fit_whitening

SUPPORT_SHRINKAGE = 0.5  # in units of the mean variance along a direction that the supports span
FOLD_COUNT = 5
MIN_NORM = 1e-3  # features have unit norm, so a shorter difference is rounding error


def compute_variance_fractions(x: Tensor, labels: Tensor) -> Tensor:
    """Computes each class's variance, as a fraction of its features' mean squared norm.

    Args:
        x: Features (B, D).
        labels: Class indices (B,).

    Returns:
        A value from 0 to 1 for each class that has two or more images.
    """
    shots = labels.bincount()  # (C,)
    residuals = x - compute_class_means(x, labels)[labels]  # (B, D)
    variances = labels.bincount(residuals.square().sum(1)) / (shots - 1)  # (C,)
    squared_norms = labels.bincount(x.square().sum(1)) / shots  # (C,)
    fractions = variances / squared_norms.clamp(min=1e-12)
    return fractions[shots > 1].clamp(max=1)


def compute_norm_ratio(v: Tensor, shots: Tensor, reference_shots: Tensor) -> Tensor:
    """Returns the expected norm (C,) of a mean of `shots` images, over that of `reference_shots`.

    If the within-class variance is a fraction `v` of a feature vector's squared norm, the mean of
    n images has an expected squared norm proportional to 1 - v + v / n. The last term is noise, so
    it lowers every cosine to a prototype with few shots by this ratio.
    """
    return ((1 - v + v / shots) / (1 - v + v / reference_shots)).sqrt()


def compute_shot_correction(x: Tensor, labels: Tensor) -> Tensor:
    """Computes the factors that make the cosines of classes with unequal shots comparable.

    It uses the smallest variance of any class. A pooled variance would overcorrect relative to a
    low-variance class, whose queries a nearby 1-shot class would then absorb.

    Args:
        x: Centred support features (B, D).
        labels: Class indices (B,).

    Returns:
        A factor (C,) for each class: 1 for those with the most shots, and at least 1 for the rest.
    """
    shots = labels.bincount()  # (C,)
    if shots.min() == shots.max():
        return x.new_ones(len(shots))
    v = compute_variance_fractions(x, labels).min()
    return compute_norm_ratio(v, shots, shots.max())


def compute_center(x: Tensor, labels: Tensor) -> Tensor:
    """Returns a mean (D,) of the class means of `x` (B, D), which favours classes with more shots.

    The noise of a 1-shot class would otherwise enter every centred query, with a negative sign.
    """
    weights = labels.bincount().sqrt().to(x.dtype)  # (C,)
    return weights @ compute_class_means(x, labels) / weights.sum()


@dataclass(frozen=True)
class PrototypeHead:
    """The supports' own centring and whitening, and a prototype for each class.

    Attributes:
        center: (D,), the result of `compute_center`.
        whiten: Whitening by the supports' within-class scatter.
        weights: (C, D), each whitened prototype at unit norm, times its shot correction.
    """

    center: Tensor
    whiten: LowRankScaling
    weights: Tensor

    def embed(self, x: Tensor) -> Tensor:
        """Returns the features `x` (B, D), centred and whitened."""
        return self.whiten(x - self.center)

    def __call__(self, x: Tensor) -> Tensor:
        """Returns the corrected cosines (B, C) of the features `x` (B, D)."""
        return F.normalize(self.embed(x), eps=MIN_NORM) @ self.weights.T

    @classmethod
    def fit(cls, x: Tensor, labels: Tensor) -> PrototypeHead:
        """Returns the head for support features `x` (B, D) with class indices `labels` (B,)."""
        center = compute_center(x, labels)
        whiten = fit_whitening(x, labels, SUPPORT_SHRINKAGE, spanned_only=True)
        prototypes = F.normalize(whiten(compute_class_means(x, labels) - center), eps=MIN_NORM)
        correction = compute_shot_correction(x - center, labels)  # (C,)
        return cls(center, whiten, prototypes * correction[:, None])


def cross_validate(x: Tensor, labels: Tensor, indices: Tensor) -> Tensor:
    """Scores supports with heads that were fitted without them, in stratified folds.

    Args:
        x: Support features (B, D).
        labels: Class indices (B,).
        indices: The supports (H,) to score. The class of each must have another support.

    Returns:
        Their cosines (H, C).
    """
    shots = labels.bincount()
    # Stratify: consecutive supports of a class get different folds.
    folds = labels.argsort(stable=True).argsort() % FOLD_COUNT
    folds[shots[labels] == 1] = -1
    if len(x) < x.shape[1]:  # coordinates in the supports' span give the same cosines sooner
        x = torch.linalg.qr(x.T, mode="r").R.T  # (B, B)

    cosines = x.new_zeros(len(indices), len(shots))
    v = compute_variance_fractions(x - compute_center(x, labels), labels).mean()
    for fold in folds[indices].unique():
        is_training = folds != fold
        head = PrototypeHead.fit(x[is_training], labels[is_training])
        # A held-out support's class has fewer shots here than in the final head. Uncompensated,
        # that lowers the held-out accuracy and makes the fitted confidences too low.
        compensation = compute_norm_ratio(v, labels[is_training].bincount(), shots)  # (C,)
        is_in_fold = folds[indices] == fold
        cosines[is_in_fold] = head(x[indices[is_in_fold]]) * compensation
    return cosines
