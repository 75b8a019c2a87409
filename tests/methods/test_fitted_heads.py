"""The competitors that fit or predict a classifier for each episode: MetaOptNet, SGM and PPA."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import build_untrained_model, compute_losses, load_batch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from cdfsl_core.methods.competitors import sgm
from cdfsl_core.models import svm


def make_overlapping_classes(ways, shots, scale=1):
    """Two episodes of supports (2, N, K, 32) and queries (2, 7, 32), like a ReLU's outputs."""
    torch.manual_seed(0)
    support = torch.randn(2, ways, 1, 32) / 2 + torch.randn(2, ways, shots, 32)
    return scale * support.relu(), scale * torch.randn(2, 7, 32).relu()


@pytest.mark.parametrize(("ways", "shots", "scale"), [(5, 5, 1), (5, 1, 1), (3, 20, 1), (20, 5, 4)])
def test_the_svm_equals_scikit_learn_s(ways, shots, scale):
    support, query = make_overlapping_classes(ways, shots, scale)
    scores = svm.svm_logits(support, query)
    for index in range(2):
        # The ridge is the same as giving each support a feature of its own.
        ridge = svm.RIDGE * support[index].square().sum(-1).mean()
        own_features = ridge.sqrt() * torch.eye(ways * shots)
        expected = LinearSVC(
            C=0.1, multi_class="crammer_singer", fit_intercept=False, tol=1e-7, max_iter=10**6
        ).fit(
            torch.cat([support[index].flatten(0, 1), own_features], 1),
            np.arange(ways).repeat(shots),
        )
        expected_scores = query[index].numpy() @ expected.coef_[:, :32].T
        np.testing.assert_allclose(scores[index], expected_scores, atol=0.01)


def test_the_svm_s_gradient_equals_finite_differences():
    support, query = (x[0, ..., :6].double() for x in make_overlapping_classes(3, 3, scale=2))
    inputs = (support.requires_grad_(), query.requires_grad_())
    assert torch.autograd.gradcheck(svm.svm_logits, inputs, eps=1e-4, atol=1e-3)


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 30])
def test_the_svm_is_accurate_for_repeated_supports_of_any_norm(scale):
    support, query = make_overlapping_classes(5, 1, scale)
    support = support.repeat(1, 1, 5, 1).requires_grad_()
    scores = svm.svm_logits(support, query)
    scores.square().sum().backward()
    assert support.grad.isfinite().all()
    expected = svm.svm_logits(support.double(), query.double()).float()
    torch.testing.assert_close(scores, expected, atol=0.02, rtol=0)


def test_metaoptnet_trains_the_backbone_through_the_svm():
    model = build_untrained_model("metaoptnet")
    compute_losses(model)["loss"].backward()
    assert model.log_scale.grad and model.backbone.stem[0][0].weight.grad.any()
    support, query = make_overlapping_classes(5, 5)
    expected = 10 * svm.svm_logits(support, query)
    torch.testing.assert_close(model.compute_logits(support, query), expected)


def test_sgm_penalizes_each_image_s_squared_gradient():
    features, labels = torch.randn(6, 4), torch.tensor([0, 1, 2, 0, 1, 2])
    weights = torch.randn(3, 4, requires_grad=True)
    logits = features @ weights.T
    squared_norms = [
        torch.autograd.grad(loss, weights, retain_graph=True)[0].square().sum()
        for loss in F.cross_entropy(logits, labels, reduction="none")
    ]
    actual = sgm.squared_gradient_loss(features, logits, labels)
    torch.testing.assert_close(actual, torch.stack(squared_norms).mean())
    losses = compute_losses(build_untrained_model("sgm"), progress=0.5)
    torch.testing.assert_close(losses["loss"], losses["cls"] + 0.5 * 0.02 * losses["sgm"])


@pytest.mark.parametrize(("shots", "scale"), [(1, 1), (5, 1), (5, 10)])
def test_sgm_s_test_classifier_equals_scikit_learn_s(shots, scale):
    support, query = make_overlapping_classes(5, shots, scale)
    probabilities = build_untrained_model("sgm").compute_logits(support, query).softmax(-1)
    for index in range(2):
        X = support[index].flatten(0, 1).double()
        expected = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=10**4)
        expected.fit(X - X.mean(0), np.arange(5).repeat(shots))
        expected_probabilities = expected.predict_proba(query[index] - X.mean(0))
        np.testing.assert_allclose(probabilities[index], expected_probabilities, atol=1e-3)


def test_ppa_trains_only_its_predictor_mostly_on_class_means():
    model = build_untrained_model("ppa")
    batch, labels = load_batch(model), model.data.source.labels
    assert labels[batch["example"]].tolist() == labels[batch["query"]].tolist() == [*range(100)]
    assert batch["uses_mean"].float().mean().item() == pytest.approx(0.9, abs=0.08)
    torch.testing.assert_close(model.class_means[3], model.source_features[labels == 3].mean(0))
    model.compute_loss(batch, progress=0)["loss"].backward()
    trained = [name for name, parameter in model.named_parameters() if parameter.grad is not None]
    assert trained == ["predictor.weight"]


def test_ppa_scores_a_class_by_its_best_predicted_weights():
    model, (support, query) = build_untrained_model("ppa"), make_overlapping_classes(3, 4)
    torch.nn.init.normal_(model.predictor.weight)
    weights = support @ model.predictor.weight.T  # (E, N, K, D)
    cosines = F.cosine_similarity(query[:, :, None, None], weights[:, None], dim=-1)
    actual = model.compute_logits(support, query)
    torch.testing.assert_close(actual, 10 * cosines.amax(-1), atol=1e-4, rtol=0)
