"""SGM (Hariharan and Girshick, 2017): features on which a classifier's gradient is small.

A few examples then move the best classifier only a little. We generate no features by analogy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, MethodContext, Progress
from cdfsl_core.methods.competitors.budgets import MinibatchCompetitor
from cdfsl_core.models.heads import create_support_labels

SGM_WEIGHT = 0.02
ITERATION_COUNT = 1000  # enough for features with norms up to about 50


def squared_gradient_loss(features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """The mean squared norm of one image's cross-entropy gradient in the classifier's weights.

    That gradient is the outer product of p - one_hot(label) and the feature.

    Args:
        features: (B, D).
        logits: (B, classes).
        labels: (B,).
    """
    errors = logits.softmax(-1) - F.one_hot(labels, logits.shape[-1])
    return (errors.square().sum(-1) * features.square().sum(-1)).mean()


def logistic_regression_logits(support: Tensor, query: Tensor) -> Tensor:
    """Fits supports (E, N, K, D) by multinomial regression: queries (E, M, D) -> (E, M, N).

    It minimises the summed cross-entropy plus |W|^2 / 2 by Nesterov's method, for all episodes at
    once. The features are centred on the supports' mean, in place of an intercept.
    """
    center = support.mean((1, 2))[:, None]  # (E, 1, D)
    X = support.flatten(1, 2) - center  # (E, N*K, D)
    Y = create_support_labels(support)  # (N*K, N)
    # W = X^T C at the optimum, so the iteration runs on the smaller C.
    gram = X @ X.mT
    curvature = 1 + torch.linalg.matrix_norm(gram, keepdim=True) / 2  # an upper bound, (E, 1, 1)
    momentum = (curvature.sqrt() - 1) / (curvature.sqrt() + 1)
    C = lookahead = X.new_zeros(len(X), *Y.shape)  # (E, N*K, N)
    for _ in range(ITERATION_COUNT):
        gradient = (gram @ lookahead).softmax(-1) - Y + lookahead
        previous, C = C, lookahead - gradient / curvature
        lookahead = C + momentum * (C - previous)
    return (query - center) @ X.mT @ C


class SGM(MinibatchCompetitor):
    """A linear classifier of the source classes with that loss. Tests fit a new classifier."""

    episode_batch_size = 250

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.backbone.num_features, self.source_class_count)

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        minibatch = batch["minibatch"]
        features = self.backbone(minibatch.items)
        logits = self.classifier(features)
        cls = F.cross_entropy(logits, minibatch.labels)
        sgm = squared_gradient_loss(features, logits, minibatch.labels)
        # The new classifier starts at chance, where the full weight would collapse the features.
        return {"loss": cls + progress * SGM_WEIGHT * sgm, "cls": cls, "sgm": sgm}

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        return logistic_regression_logits(support, query)
