"""One small function per equation.

Shapes: N classes, K supports and Q queries per class, B images, C source classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def episode_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """ME-D2N Eq. 1, DAPN Eq. 3-4: cross-entropy of logits (N*Q, N) against labels (N*Q,)."""
    return F.cross_entropy(logits, labels)


# ME-D2N


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Eq. 2: KL(teacher || student) between logits (N*Q, N), softened by `temperature`.

    As released, it is a mean over classes as well as queries, and has no factor temperature^2.
    """
    log_student = F.log_softmax(student / temperature, dim=-1)
    log_teacher = F.log_softmax(teacher / temperature, dim=-1)
    return (log_teacher.exp() * (log_teacher - log_student)).mean()


def domain_weighted_loss(source: Tensor, target: Tensor, lambda1: float) -> Tensor:
    """Eq. 3-5: the weighted mean of one loss's values in the source and the target domain."""
    return lambda1 * source + (1 - lambda1) * target


def path_loss(kd: Tensor, fsl: Tensor, cls: Tensor, lambda2: float, lambda3: float) -> Tensor:
    """Eq. 6: the weighted sum of one path's distillation, episode and global losses."""
    return kd + lambda2 * fsl + lambda3 * cls


def student_loss(dsg: Tensor, std: Tensor, lambda4: float) -> Tensor:
    """Eq. 7: the weighted sum of the gated path's loss and the standard path's."""
    return dsg + lambda4 * std


# DAPN


def entropy(g: Tensor) -> Tensor:
    """H(g) for class probabilities: (B, C) -> (B,)."""
    return -(g * (g + 1e-5).log()).sum(-1)


def entropy_weight(H: Tensor) -> Tensor:
    """w(H) in Eq. 8, for entropies (B,): 1 for an uncertain image, up to 2 for a confident one."""
    return 1 + torch.exp(-H)


def domain_loss(logits: Tensor, is_source: Tensor, weights: Tensor | None = None) -> Tensor:
    """Eq. 5, 7, 9 and 10, and with weights Eq. 8: a domain discriminator's cross-entropy.

    Args:
        logits: (B,), positive for "source".
        is_source: (B,) booleans.
        weights: (B,). They are normalised within each domain, and the domains count equally.
    """
    errors = F.binary_cross_entropy_with_logits(logits, is_source.to(logits), reduction="none")
    if weights is None:
        weights = torch.ones_like(errors)
    domain_weights = torch.stack([is_source, ~is_source]) * weights  # (2, B)
    domain_means = (domain_weights * errors).sum(1) / domain_weights.sum(1)  # (2,)
    return domain_means.mean()


def reweighted_loss(losses: Tensor, w: Tensor) -> Tensor:
    """Eq. 13, from Eq. 11-12: each of `losses` is scaled by exp(-w), and regularised by w / 2."""
    return (w / 2 + torch.exp(-w) * losses).sum()
