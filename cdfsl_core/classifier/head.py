"""The part of the classifier that follows the frozen backbones: from features to logits.

Each group of features has its own prototypes. The logits are a weighted sum of the groups' cosines
and, with an image-text model, of the class names' scores.

Shapes: B images, H held-out supports, C classes, D features, G scores (the groups, then the names).
Labels run from 0 to C-1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cdfsl_core.classifier.calibration import fit_group_weights
from cdfsl_core.classifier.feature_groups import FeatureGroup
from cdfsl_core.classifier.name_scores import NameScorer
from cdfsl_core.classifier.prototypes import PrototypeHead, cross_validate
from cdfsl_core.models.whitening import WhiteningTransform

MAX_HELD_OUT_SCORES = 2**21  # supports times classes, which bounds the cost of fitting weights
MIN_HELD_OUT_SUPPORTS = 512  # if there are that many
# The priors, chosen on validation classes.
MAX_TOTAL_PRIOR_WEIGHT = 15  # of all groups together, since backbones share much of their evidence
NAME_PRIOR_MEDIAN = 60  # for entirely reliable names
NAME_PRIOR_LOG_STD = 0.5


@dataclass(frozen=True)
class GroupHead:
    """The prototypes of one group of features.

    Attributes:
        group: The slice of the features.
        transform: The auxiliary images' whitening, if there were any.
        prototypes: The supports' whitening and prototypes.
    """

    group: FeatureGroup
    transform: WhiteningTransform | None
    prototypes: PrototypeHead

    def select(self, features: Tensor) -> Tensor:
        """Returns the input (B, d) of `prototypes`, for all the `features` (B, D)."""
        x = self.group.select(features)
        return self.transform(x) if self.transform else x


@dataclass(frozen=True)
class HeldOutPredictions:
    """The predictions for supports that were excluded from their prototypes.

    Attributes:
        probabilities: (H, C).
        labels: (H,), their given class indices.
        indices: (H,), their indices among the supports, in ascending order.
    """

    probabilities: Tensor
    labels: Tensor
    indices: Tensor

    @property
    def is_correct(self) -> Tensor:
        """Whether (H,) each support's most probable class is its given one."""
        return self.probabilities.argmax(1) == self.labels


def fit_auxiliary_transforms(
    groups: Sequence[FeatureGroup], features: Tensor, labels: Tensor
) -> list[WhiteningTransform]:
    """Returns each group's whitening by auxiliary `features` (B, D) with `labels` (B,)."""
    return [WhiteningTransform.fit(group.select(features), labels) for group in groups]


def find_held_out_candidates(labels: Tensor) -> Tensor:
    """Returns the indices of the supports whose class in `labels` (B,) has another support."""
    return (labels.bincount()[labels] > 1).nonzero().flatten()


@dataclass(frozen=True)
class ClassifierHead:
    """Maps features to calibrated logits.

    Attributes:
        group_heads: One for each group of features.
        names: The scorer of the class names, if they are used.
        weights: (G,), one for each of `group_heads`, and then one for `names` if it is set.
    """

    group_heads: tuple[GroupHead, ...]
    names: NameScorer | None
    weights: Tensor

    @property
    def groups(self) -> list[FeatureGroup]:
        """The group of each of `group_heads`."""
        return [head.group for head in self.group_heads]

    @property
    def text_group_index(self) -> int:
        """The index of the group that `names` compares with its texts."""
        return [group.matches_text for group in self.groups].index(True)

    def __call__(self, features: Tensor) -> Tensor:
        """Returns logits (B, C) for `features` (B, D)."""
        cosines = [head.prototypes(head.select(features)) for head in self.group_heads]
        return self.stack_scores(features, cosines) @ self.weights

    def stack_scores(self, features: Tensor, cosines: Sequence[Tensor]) -> Tensor:
        """Returns the scores (B, C, G): each group's `cosines` (B, C), then the names' scores."""
        scores = list(cosines)
        if self.names:
            index = self.text_group_index
            scores.append(self.names(self.groups[index].select(features), cosines[index]))
        return torch.stack(scores, dim=2)

    def score_held_out(self, features: Tensor, labels: Tensor, indices: Tensor) -> Tensor:
        """Returns the scores (H, C, G) of the supports `indices` (H,), by cross-validation.

        Args:
            features: The features (B, D) of all supports.
            labels: Their class indices (B,).
            indices: Some of `find_held_out_candidates(labels)`.
        """
        cosines = [
            cross_validate(head.select(features), labels, indices) for head in self.group_heads
        ]
        return self.stack_scores(features[indices], cosines)

    @classmethod
    def fit(
        cls,
        groups: Sequence[FeatureGroup],
        features: Tensor,
        labels: Tensor,
        transforms: Sequence[WhiteningTransform | None] | None = None,
        texts: Tensor | None = None,
    ) -> tuple[ClassifierHead, HeldOutPredictions]:
        """Fits the head on a support set.

        Args:
            groups: The slices of the features.
            features: Support features (B, D).
            labels: Class indices (B,).
            transforms: The result of `fit_auxiliary_transforms`.
            texts: The unit embeddings (C, E) of the class names.

        Returns:
            The head, and its predictions for held-out supports (a sample, if they are many).
        """
        group_heads = []
        for group, transform in zip(groups, transforms or [None] * len(groups), strict=True):
            x = group.select(features)
            prototypes = PrototypeHead.fit(transform(x) if transform else x, labels)
            group_heads.append(GroupHead(group, transform, prototypes))

        medians = torch.tensor([float(group.prior_median) for group in groups])
        medians *= min(1, MAX_TOTAL_PRIOR_WEIGHT / float(medians.sum()))
        log_stds = torch.tensor([float(group.prior_log_std) for group in groups])
        head = cls(tuple(group_heads), None, medians)
        if texts is not None:
            names = NameScorer.fit(groups[head.text_group_index].select(features), labels, texts)
            medians = torch.cat([medians, NAME_PRIOR_MEDIAN * names.reliability[None]])
            log_stds = torch.cat([log_stds, torch.tensor([NAME_PRIOR_LOG_STD])])
            head = replace(head, names=names)

        candidates = find_held_out_candidates(labels)
        order = torch.randperm(len(candidates), generator=torch.Generator().manual_seed(0))
        sample_size = max(MIN_HELD_OUT_SUPPORTS, MAX_HELD_OUT_SCORES // len(labels.bincount()))
        indices = candidates[order[:sample_size]].sort().values
        scores = head.score_held_out(features, labels, indices)
        weights = fit_group_weights(scores, labels[indices], medians, log_stds)
        held_out = HeldOutPredictions((scores @ weights).softmax(1), labels[indices], indices)
        return replace(head, weights=weights), held_out
