"""MetaOptNet (Lee et al., 2019): each step fits a linear classifier, and trains through the fit."""

import torch
from torch import Tensor, nn

from cdfsl_core.methods.base import MethodContext
from cdfsl_core.methods.protonet import ProtoNet
from cdfsl_core.models.heads import create_support_labels
from cdfsl_core.models.svm import svm_logits

RIDGE_PENALTY = 50
INITIAL_SCALE = 10.0  # the fit's outputs lie near 0 and 1, too narrow for a confident softmax


def ridge_logits(support: Tensor, query: Tensor) -> Tensor:
    """Regresses one-hot labels on supports (..., N, K, D): queries (..., M, D) -> (..., M, N)."""
    X = support.flatten(-3, -2)  # (..., N*K, D)
    Y = create_support_labels(support)  # (N*K, N)
    # The dual form, since X X^T is smaller than X^T X.
    gram = X @ X.mT + RIDGE_PENALTY * torch.eye(len(Y), device=X.device)
    coefficients = torch.linalg.solve_ex(gram, Y.expand(*X.shape[:-1], -1)).result
    return query @ X.mT @ coefficients


def create_log_scale() -> nn.Parameter:
    """Returns the logarithm of the learned factor on the fitted classifier's outputs."""
    return nn.Parameter(torch.tensor(INITIAL_SCALE).log())


class MetaOptNet(ProtoNet):
    """ProtoNet's training, with an SVM instead of prototypes."""

    fit_and_score = staticmethod(svm_logits)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.log_scale = create_log_scale()

    def compute_training_logits(self, support: Tensor, query: Tensor) -> Tensor:
        return self.compute_logits(support, query)

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        return self.log_scale.exp() * self.fit_and_score(support, query)


class MetaOptNetRidge(MetaOptNet):
    """The same with ridge regression."""

    fit_and_score = staticmethod(ridge_logits)
