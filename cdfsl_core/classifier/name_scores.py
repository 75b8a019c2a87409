"""Scores from the class names, as far as the supports confirm those names.

Shapes: B images, C classes, E embedding features. Labels run from 0 to C-1.
"""

import math
import re
from dataclasses import dataclass

import torch
from torch import Tensor

from cdfsl_core.models.whitening import compute_class_means

# Chosen on validation classes.
VERIFICATION_SCALE = 50  # turns cosines into logits when the names are verified
MIN_PROBABILITY_RATIO = 0.2  # a name's probability on its own supports, relative to chance
CENTERING = 0.6  # the fraction of the supports' mean that is subtracted from an image
PROTOTYPE_SCALE = 0.15  # the size of cosines to a text, relative to cosines to a prototype


def create_prompt(class_name: str) -> str:
    """Returns the text for `class_name`: "a photo of a Blue Jay." for "073.Blue_Jay"."""
    without_index = re.sub(r"^\d+[._]\s*(?=[^\W\d])", "", class_name)
    return f"a photo of a {re.sub('[_-]+', ' ', without_index)}."


@dataclass(frozen=True)
class NameScorer:
    """Compares image embeddings with the embeddings of the class names.

    Attributes:
        texts: (C, E), the names' unit embeddings.
        center: (E,), the mean of the supports' class means.
        is_confirmed: (C,), false where a class's supports contradict its name.
        support_cosines: (C,), the mean cosine between a class's supports and its name, but at most
            the mean over all classes. An obscure name then makes its class no less familiar.
        reliability: (), from 0 if the names predict the supports' labels no better than chance, to
            1 if they predict them with certainty.
    """

    texts: Tensor
    center: Tensor
    is_confirmed: Tensor
    support_cosines: Tensor
    reliability: Tensor

    def __call__(self, x: Tensor, prototype_cosines: Tensor) -> Tensor:
        """Returns scores (B, C) for unit embeddings `x` (B, E).

        A class whose name is not confirmed is scored by `prototype_cosines` (B, C) instead, so
        that it can still compete with the others.
        """
        scores = (x - CENTERING * self.center) @ (self.texts - self.texts.mean(0)).T
        return torch.where(self.is_confirmed, scores, PROTOTYPE_SCALE * prototype_cosines)

    def compute_similarities(self, x: Tensor) -> Tensor:
        """Returns how much closer (B, C) `x` (B, E) is to each name than its supports are."""
        return (x @ self.texts.T - self.support_cosines) * self.is_confirmed

    @classmethod
    def fit(cls, x: Tensor, labels: Tensor, texts: Tensor) -> NameScorer:
        """Verifies `texts` (C, E) on the supports' unit embeddings `x` (B, E) and `labels` (B,).

        The text model has not seen the labels, so this needs no held-out supports.
        """
        class_count = len(texts)
        center = compute_class_means(x, labels).mean(0)
        probabilities = (VERIFICATION_SCALE * (x - center) @ texts.T).softmax(1)  # (B, C)
        ratios = class_count * probabilities.gather(1, labels[:, None])  # (B, 1), 1 at chance
        is_confirmed = compute_class_means(ratios, labels)[:, 0] > MIN_PROBABILITY_RATIO
        # Each support counts from -1 (contradicts its name) over 0 (chance) to 1 (certain).
        evidence = (ratios.log() / math.log(class_count)).clamp(min=-1)
        reliability = compute_class_means(evidence, labels).mean().clamp(min=0) ** 1.25
        cosines = (compute_class_means(x, labels) * texts).sum(1)  # (C,)
        return cls(texts, center, is_confirmed, cosines.minimum(cosines.mean()), reliability)
