"""Each loss against a case worked by hand."""

from math import e, log

import pytest
import torch
from torch import tensor

from cdfsl_core import losses
from cdfsl_core.models.heads import prototype_logits


def test_prototype_logits():
    support = tensor([[[0.0, 0], [2, 0]], [[4, 4], [4, 2]]])  # prototypes (1, 0) and (4, 3)
    assert prototype_logits(support, tensor([[1.0, 1]])).tolist() == [[-1, -13]]


def test_episode_loss():
    logits = tensor([[log(3), 0], [0, 0]])
    assert losses.episode_loss(logits, tensor([0, 1])) == pytest.approx((log(4 / 3) + log(2)) / 2)


def test_distillation_loss():
    teacher, student = (
        5 * tensor([[log(9), 0]]),
        tensor([[0.0, 0]]),
    )  # softened: 0.9, 0.1 and 0.5, 0.5
    expected = (0.9 * log(0.9 / 0.5) + 0.1 * log(0.1 / 0.5)) / 2
    assert losses.distillation_loss(student, teacher, 5) == pytest.approx(expected)


def test_student_weights():
    assert losses.domain_weighted_loss(tensor(10.0), tensor(1.0), 0.2) == pytest.approx(2.8)
    assert losses.path_loss(tensor(1.0), tensor(10.0), tensor(100.0), 0.05, 0.02) == pytest.approx(
        3.5
    )
    assert losses.student_loss(tensor(1.0), tensor(10.0), 0.2) == pytest.approx(3)


def test_entropy_weights():
    entropies = losses.entropy(tensor([[1.0, 0, 0, 0], [0.25, 0.25, 0.25, 0.25]]))
    assert losses.entropy_weight(entropies).tolist() == pytest.approx([2, 1.25], abs=1e-3)


def test_domain_loss():
    logits, is_source = tensor([0.8, 0.5, 0.1]).logit(), tensor([True, True, False])
    unweighted = (-(log(0.8) + log(0.5)) / 2 - log(0.9)) / 2
    weighted = (-(2 * log(0.8) + log(0.5)) / 3 - log(0.9)) / 2
    assert losses.domain_loss(logits, is_source) == pytest.approx(unweighted)
    assert losses.domain_loss(logits, is_source, tensor([2, 1, 1.5])) == pytest.approx(weighted)


def test_reweighted_loss():
    assert losses.reweighted_loss(tensor([3.0, 2]), tensor([0.0, 1])) == pytest.approx(
        3 + 0.5 + 2 / e
    )
    terms = tensor([0.1, 4.0])
    w = (2 * terms).log().requires_grad_()  # the best weight makes each term 1/2
    losses.reweighted_loss(terms, w).backward()
    torch.testing.assert_close(w.grad, torch.zeros(2))
