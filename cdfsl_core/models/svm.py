"""A multi-class linear SVM (Crammer and Singer, 2001) whose solution has gradients.

For n supports X with one-hot labels Y and the Gram matrix G = X X^T, its dual problem is

    minimise  tr(a^T G a) / 2 - tr(Y^T a)  over a (n, N),  with a <= C Y and rows that sum to 0,

and the classifier's weights are X^T a. A primal-dual interior-point method solves it.
"""

import torch
from torch import Tensor

from cdfsl_core.models.heads import create_support_labels

C = 0.1
ITERATION_COUNT = 15
RIDGE = 1e-4  # relative to the diagonal of G, which is singular if a support is repeated
GAP_REDUCTION = 0.1  # each iteration aims at this fraction of the current duality gap
MIN_GAP = 1e-7  # float32 cannot resolve a smaller one
BOUNDARY_FRACTION = 0.99  # of the step that would reach a bound


def svm_logits(support: Tensor, query: Tensor) -> Tensor:
    """Fits supports (..., N, K, D): queries (..., M, D) -> the SVM's scores (..., M, N)."""
    X = support.flatten(-3, -2)  # (..., n, D)
    ridge = RIDGE * X.square().sum(-1, keepdim=True).mean(-2, keepdim=True)  # (..., 1, 1)
    gram = X @ X.mT + ridge * torch.eye(X.shape[-2], device=X.device)
    return query @ X.mT @ solve_dual(gram, create_support_labels(support))


def solve_dual(gram: Tensor, Y: Tensor) -> Tensor:
    """Returns the optimal a (..., n, N) for `gram` (..., n, n) and the labels `Y` (n, N)."""
    with torch.no_grad():
        # The slack is C Y - a. Equal slacks satisfy both constraints.
        slack = gram.new_full((*gram.shape[:-1], Y.shape[1]), C / Y.shape[1])
        multipliers = torch.ones_like(slack)  # of the inequalities
        for _ in range(ITERATION_COUNT - 1):
            slack_step, multiplier_step = compute_newton_step(gram, Y, slack, multipliers)
            decrease = torch.maximum(-slack_step / slack, -multiplier_step / multipliers)
            largest_decrease = decrease.amax((-2, -1), keepdim=True) / BOUNDARY_FRACTION
            step_size = 1 / largest_decrease.clamp(min=1)  # keeps both positive
            slack = slack + step_size * slack_step
            multipliers = multipliers + step_size * multiplier_step
    # At the optimum a Newton step is 0, and its gradient is that of the implicit function theorem.
    slack_step, _ = compute_newton_step(gram, Y, slack, multipliers)
    return C * Y - (slack + slack_step)


def compute_newton_step(
    gram: Tensor, Y: Tensor, slack: Tensor, multipliers: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the steps of `slack` and `multipliers`, each (..., n, N), towards a smaller gap."""
    gap = (slack * multipliers).mean((-2, -1), keepdim=True)
    barrier = (GAP_REDUCTION * gap).clamp(min=MIN_GAP) / slack
    curvature = multipliers / slack
    residual = (gram @ (C * Y - slack) - Y + barrier).mT[..., None]  # (..., N, n, 1)

    # The Hessian has one n x n block for each class. Only the row sums couple the blocks.
    hessians = gram.detach()[..., None, :, :] + curvature.mT.diag_embed()  # (..., N, n, n)
    inverses = torch.linalg.inv_ex(hessians).inverse
    free_step = inverses @ residual  # it ignores the row sums
    row_multipliers = torch.linalg.solve_ex(inverses.sum(-3), free_step.sum(-3)).result
    slack_step = (free_step - inverses @ row_multipliers[..., None, :, :])[..., 0].mT
    return slack_step, barrier - multipliers - curvature * slack_step
