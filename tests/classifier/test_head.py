"""The classifier's head, on synthetic features."""

import pytest
import torch
import torch.nn.functional as F
from synthetic_features import GROUPS, D, compute_accuracy, fit_head, sample_features
from torch.utils.flop_counter import FlopCounterMode

from cdfsl_core.classifier import head as head_module
from cdfsl_core.classifier.calibration import (
    compute_calibration_error,
    compute_negative_log_likelihood,
)
from cdfsl_core.classifier.feature_groups import FeatureGroup
from cdfsl_core.classifier.head import ClassifierHead, fit_auxiliary_transforms
from cdfsl_core.classifier.prototypes import PrototypeHead, compute_shot_correction, cross_validate
from cdfsl_core.models.whitening import compute_class_means, fit_whitening


def test_whitening_is_the_inverse_root_of_the_shrunk_scatter():
    x, labels = torch.randn(12, 20, dtype=torch.float64), torch.arange(12) % 3
    residuals = x - compute_class_means(x, labels)[labels]
    S = residuals.T @ residuals
    W = fit_whitening(x, labels, 2)(torch.eye(20).double())
    torch.testing.assert_close(W @ W, torch.linalg.inv(torch.eye(20) + S / (2 * S.trace() / 20)))


def test_auxiliary_whitening_suppresses_noisy_features():
    noise = torch.tensor([6.0] * 4 + [0.5] * (D - 4))
    transforms = fit_auxiliary_transforms(GROUPS, *sample_features(torch.randn(40, D), 5, noise))
    means = torch.randn(20, D) / 2
    supports, queries = sample_features(means, 1, noise), sample_features(means, 50, noise)
    baseline = compute_accuracy(fit_head(*supports), *queries)
    assert compute_accuracy(fit_head(*supports, transforms), *queries) > baseline + 0.3


def test_shot_correction_by_hand():
    # Class 0 has variance 2 and a mean squared norm of 5, so v = 0.4. Class 1 has v = 1.
    x = torch.tensor([[2.0, 1], [2, -1], [1, 1], [1, -1], [0, 3]])
    correction = compute_shot_correction(x, torch.tensor([0, 0, 1, 1, 2]))
    torch.testing.assert_close(correction, torch.tensor([1, 1, (1 / 0.8) ** 0.5]))


def test_a_1_shot_class_keeps_its_recall():
    recalls = []
    for _ in range(20):
        means = torch.randn(3, D) / 2 + 1
        head = fit_head(*sample_features(means, [1, 10, 10], 1.0))
        recalls.append(compute_accuracy(head, *sample_features(means[:1], 50, 1.0)))
    assert torch.stack(recalls).mean() > 0.5


@pytest.mark.parametrize("seed", range(24))
def test_more_supports_for_other_classes_never_make_a_class_absorb_the_queries(seed):
    torch.manual_seed(seed)
    class_count = [4, 12, 40][seed % 3]
    common_offset = [0, 1, 3, 6][seed % 4]  # as in uncentred or non-negative features
    means = torch.randn(class_count, D) / 2 + common_offset
    # Anisotropic noise, at a level that differs between the classes.
    noise = torch.randn(D).exp() * (0.05 + 0.4 * torch.rand(class_count, 1))
    features, labels = sample_features(means, 30, noise)
    other_queries, _ = sample_features(means[1:], 30, noise[1:])

    def compute_absorbed_fraction(other_shots):
        shots = torch.tensor([1] + [other_shots] * (class_count - 1))
        is_support = torch.arange(len(labels)) % 30 < shots[labels]
        head = fit_head(features[is_support], labels[is_support])
        return (head(other_queries).argmax(1) == 0).float().mean()

    baseline = compute_absorbed_fraction(1)
    for other_shots in (2, 4, 8, 30):
        assert compute_absorbed_fraction(other_shots) <= baseline + 0.03


@pytest.mark.parametrize("shots", [2, 8, 30])
def test_high_variance_classes_do_not_make_a_1_shot_class_absorb_its_neighbor(shots):
    means = torch.randn(6, D) / 2 + 1
    means[1] = means[0] + 0.3 * torch.randn(D)
    noise = torch.tensor([0.2, 0.2, 1.5, 1.5, 1.5, 1.5])[:, None]
    head = fit_head(*sample_features(means, [1, shots, 30, 30, 30, 30], noise))
    assert compute_accuracy(head, *sample_features(means[:2], 100, 0.2)) > 0.95


def test_the_cost_of_fitting_is_linear_in_the_number_of_classes(monkeypatch):
    monkeypatch.setattr(head_module, "MAX_HELD_OUT_SCORES", 0)
    flop_counts = []
    for class_count in (300, 1200):
        supports = sample_features(torch.randn(class_count, D), 2, 0.5)
        with FlopCounterMode(display=False) as counter:
            fit_head(*supports)
        flop_counts.append(counter.get_total_flops())
    assert 0 < flop_counts[1] <= 4 * flop_counts[0]


@pytest.mark.parametrize("noise", [1.5, 3.0, 6.0])
@pytest.mark.parametrize("shots", [20, 300])
def test_confidence_is_calibrated_at_any_noise_level(shots, noise):
    means = torch.randn(10, D)
    head = fit_head(*sample_features(means, shots, noise))
    features, labels = sample_features(means, 300, noise)
    assert compute_calibration_error(head(features).softmax(1), labels) < 0.06


def test_a_held_out_support_is_excluded_from_its_prototype():
    x, labels = torch.randn(41, D) / 8, torch.arange(41) // 4  # noise; the last class has 1 shot
    _, held_out = ClassifierHead.fit(GROUPS, x, labels)
    assert held_out.indices.tolist() == list(range(40))
    assert held_out.is_correct.sum() < 12
    assert (PrototypeHead.fit(x, labels)(x).argmax(1) == labels).sum() > 35


def test_a_held_out_support_s_cosine_estimates_that_of_a_query():
    means = torch.randn(30, D)
    features, labels = sample_features(means, 2, 1.0)
    query_features, query_labels = sample_features(means, 20, 1.0)
    x, queries = F.normalize(features), F.normalize(query_features)
    expected = PrototypeHead.fit(x, labels)(queries).gather(1, query_labels[:, None]).mean()
    estimate = cross_validate(x, labels, torch.arange(len(x))).gather(1, labels[:, None]).mean()
    assert estimate.item() == pytest.approx(expected.item(), rel=0.12)


def test_calibration_error_by_hand():
    probabilities = torch.tensor([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    error = compute_calibration_error(probabilities, torch.tensor([0, 1, 1, 1]))
    assert error == pytest.approx((0.45 + 0.35) / 2)


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 1, 1, 1]])
def test_identical_supports_give_uniform_probabilities(labels):
    features = torch.ones(4, D)
    head = fit_head(features, torch.tensor(labels))
    torch.testing.assert_close(head(features).softmax(1), torch.full((4, 2), 0.5))


@pytest.mark.parametrize("informative_index", [0, 1])
def test_held_out_supports_override_the_prior_weights(informative_index):
    groups = [FeatureGroup("backbone", 0, D // 2), FeatureGroup("cue", D // 2, D, 0.1, 2)]
    means = torch.zeros(4, D)
    informative = groups[informative_index]
    means[:, informative.start : informative.stop] = torch.randn(4, D // 2)
    head, _ = ClassifierHead.fit(groups, *sample_features(means, 3, 0.7))
    assert head.weights.argmax() == informative_index
    assert compute_accuracy(head, *sample_features(means, 50, 0.7)) > 0.9


def test_the_gradient_of_the_likelihood_matches_finite_differences():
    scores, labels, weights = torch.randn(9, 4, 3).double(), torch.arange(9) % 4, torch.rand(3) * 4
    loss, gradient = compute_negative_log_likelihood(scores, labels, weights.double())
    for step, expected in zip(1e-7 * torch.eye(3).double(), gradient.tolist(), strict=True):
        moved_loss, _ = compute_negative_log_likelihood(scores, labels, weights + step)
        assert (moved_loss - loss) / 1e-7 == pytest.approx(expected, rel=1e-4)
