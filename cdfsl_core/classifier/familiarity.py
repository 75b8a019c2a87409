"""How similar an image is to the supports, and the threshold below which it is unfamiliar.

A softmax cannot tell: it compares the classes only with each other.

Shapes: B images, S supports, C classes, D features. Labels run from 0 to C-1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from scipy import stats
from torch import Tensor

from cdfsl_core.classifier.head import ClassifierHead, find_held_out_candidates
from cdfsl_core.models.whitening import compute_class_means

FALSE_REJECTION_RATE = 0.05
ONE_SHOT_QUANTILE = 0.15  # of the similarities to other classes; chosen on validation classes
MIN_SAMPLES_FOR_QUANTILE = 40
MIN_SIMILARITY_STD = 0.02
MAX_COPY_DISTANCE = 0.002  # between the embeddings of equal pixels, which differ by rounding only
ROWS_PER_CHUNK = 1024


def estimate_threshold(similarities: Tensor, quantile: float) -> float:
    """Returns the value that a new sample of `similarities` (B,) is below with chance `quantile`.

    Few samples have no such quantile, so they get the bound of a normal prediction interval.
    """
    count = len(similarities)
    if count >= MIN_SAMPLES_FOR_QUANTILE:
        return float(similarities.kthvalue(int(quantile * (count + 1))).values)
    std = max(float(similarities.std()), MIN_SIMILARITY_STD) * math.sqrt(1 + 1 / count)
    return float(stats.t.ppf(quantile, count - 1, float(similarities.mean()), std))


@dataclass(frozen=True)
class SupportIndex:
    """Compares images with the supports, weighting the groups of features as `head` does.

    Attributes:
        head: The fitted head.
        features: The supports' features (S, D).
        labels: Their class indices (S,).
    """

    head: ClassifierHead
    features: Tensor
    labels: Tensor

    @cached_property
    def weights(self) -> Tensor:
        """The head's weights, scaled so that those of the feature groups sum to 1."""
        return self.head.weights / self.head.weights[: len(self.head.groups)].sum()

    @cached_property
    def embeddings(self) -> Tensor:
        """`embed` of the supports."""
        return self.embed(self.features)

    @cached_property
    def class_means(self) -> Tensor:
        """The mean (C, D') of each class's `embeddings`."""
        return compute_class_means(self.embeddings, self.labels)

    def embed(self, features: Tensor) -> Tensor:
        """Returns unit vectors (B, D') whose dot product is the groups' weighted mean cosine."""
        parts = [
            self.weights[index].sqrt() * group.select(features)
            for index, group in enumerate(self.head.groups)
        ]
        return torch.cat(parts, dim=1)

    def compute_name_similarities(self, features: Tensor) -> Tensor | float:
        """Returns the names' term (B, C) of the similarity for `features` (B, D), or 0."""
        if not self.head.names:
            return 0
        x = self.head.groups[self.head.text_group_index].select(features)
        return self.weights[-1] * self.head.names.compute_similarities(x)

    def compute_similarity(self, features: Tensor) -> Tensor:
        """Returns the similarity (B,) of `features` (B, D) to their most similar class.

        It is a mean over the class's supports, so its expectation does not depend on the shots.
        """
        mean_cosines = self.embed(features) @ self.class_means.T  # (B, C)
        return (mean_cosines + self.compute_name_similarities(features)).amax(1)

    @cached_property
    def held_out_similarities(self) -> Tensor:
        """The similarity (S,) of each support, with that support left out of its class."""
        shots = self.labels.bincount()
        similarities = []
        for indices in torch.arange(len(self.labels)).split(ROWS_PER_CHUNK):
            mean_cosines = self.embeddings[indices] @ self.class_means.T  # (B, C)
            own_class = (torch.arange(len(indices)), self.labels[indices])
            n = shots[self.labels[indices]]
            without_itself = (n * mean_cosines[own_class] - 1) / (n - 1)
            mean_cosines[own_class] = torch.where(n > 1, without_itself, -math.inf)
            name_term = self.compute_name_similarities(self.features[indices])
            similarities.append((mean_cosines + name_term).amax(1))
        return torch.cat(similarities)

    @property
    def is_threshold_calibrated(self) -> bool:
        """Whether enough supports share a class for `threshold` to keep 95% of known images."""
        # Two supports of one class have the same similarity, so they give no spread.
        return len(find_held_out_candidates(self.labels)) > 2

    @cached_property
    def threshold(self) -> float:
        """The similarity that about 95% of the images of known classes exceed.

        A class's only support can be compared with the other classes alone. So at one shot the
        threshold is low, and rejects mainly images from another domain.
        """
        if not self.is_threshold_calibrated:
            return estimate_threshold(self.held_out_similarities, ONE_SHOT_QUANTILE)
        indices = find_held_out_candidates(self.labels)
        return estimate_threshold(self.held_out_similarities[indices], FALSE_REJECTION_RATE)

    def find_nearest(self, features: Tensor, class_indices: Tensor) -> Tensor:
        """Returns the index (B,) of the support nearest to `features` in `class_indices` (B,)."""
        cosines = self.embed(features) @ self.embeddings.T  # (B, S)
        return cosines.masked_fill(self.labels != class_indices[:, None], -math.inf).argmax(1)

    def match_supports(self, features: Tensor) -> Tensor:
        """Returns the class index (B,) of each of `features` that is a support, and else -1."""
        embeddings = self.embed(features)
        nearest = (embeddings @ self.embeddings.T).argmax(1)  # (B,)
        distances = (embeddings - self.embeddings[nearest]).norm(dim=1)
        return torch.where(distances < MAX_COPY_DISTANCE, self.labels[nearest], -1)
