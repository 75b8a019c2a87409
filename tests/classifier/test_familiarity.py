"""The similarity to the supports, its threshold, and transductive inference."""

import pytest
import torch
import torch.nn.functional as F
from synthetic_features import D, fit_head, sample_features

from cdfsl_core.classifier.familiarity import SupportIndex
from cdfsl_core.classifier.transduction import (
    compute_refined_cosines,
    compute_transductive_logits,
    estimate_log_prior,
)


def create_index(means, shots, noise):
    supports = sample_features(means, shots, noise)
    return SupportIndex(fit_head(*supports), *supports)


@pytest.mark.parametrize("shots", [[3] * 4, [3] * 30, [10] * 10, [1, 2, 5, 20]], ids=str)
def test_the_threshold_keeps_95_percent_of_known_images_and_rejects_others(shots):
    kept, rejected = [], []
    for _ in range(20):
        means = torch.randn(len(shots), D)
        index = create_index(means, shots, 0.8)
        known, _ = sample_features(means, 50, 0.8)
        kept.append(index.compute_similarity(known) >= index.threshold)
        rejected.append(index.compute_similarity(torch.randn(50, D)) < index.threshold)
    assert 0.85 < torch.cat(kept).float().mean() < 0.98
    assert torch.cat(rejected).float().mean() > 0.9


def test_at_one_shot_only_images_of_another_domain_are_rejected():
    means = torch.randn(6, D) + torch.randn(D)
    index = create_index(means, 1, 0.5)
    assert (index.compute_similarity(sample_features(means, 20, 0.5)[0]) > index.threshold).all()
    assert (index.compute_similarity(torch.randn(100, D)) < index.threshold).float().mean() > 0.9


def test_a_held_out_similarity_equals_that_from_the_other_supports():
    index = create_index(torch.randn(3, D), 3, 1.0)
    others = SupportIndex(index.head, index.features[1:], index.labels[1:])
    expected = others.compute_similarity(index.features[:1])
    torch.testing.assert_close(index.held_out_similarities[:1], expected)


def test_the_nearest_support_is_of_the_given_class():
    index = create_index(torch.randn(3, D), 3, 0.5)
    nearest = index.find_nearest(index.features[[4, 4]], torch.tensor([1, 2]))
    assert nearest[0] == 4
    assert index.labels[nearest[1]] == 2


def test_a_query_is_excluded_from_the_prototypes_that_score_it():
    sums, queries, assignments = torch.randn(3, D), torch.randn(5, D), torch.rand(5, 3)
    expected = F.cosine_similarity(queries[:1], sums + assignments[1:].T @ queries[1:])
    torch.testing.assert_close(compute_refined_cosines(sums, queries, assignments)[0], expected)


def test_the_class_prior_is_uniform_unless_the_counts_contradict_it():
    def estimate_prior(counts):
        labels = torch.arange(3).repeat_interleave(torch.tensor(counts))
        return estimate_log_prior(20.0 * F.one_hot(labels, 3)).softmax(0).tolist()

    assert estimate_prior([12, 10, 8]) == pytest.approx([1 / 3] * 3, abs=0.01)
    assert estimate_prior([90, 10, 0]) == pytest.approx([0.9, 0.1, 0], abs=0.03)


@pytest.mark.parametrize(
    ("query_counts", "unknown_count", "min_gain"),
    [([30] * 8, 0, 0.05), ([200, 10, 2, 0, 0, 0, 0, 0], 0, 0.05), ([30] * 8, 8, 0.02)],
)
def test_transduction_gains_on_any_mix_of_queries(query_counts, unknown_count, min_gain):
    gains = []
    for _ in range(10):
        means = torch.randn(8 + unknown_count, D)
        index = create_index(means[:8], 2, 1.8)
        queries, labels = sample_features(means, query_counts + [30] * unknown_count, 1.8)
        is_correct = compute_transductive_logits(index, queries).argmax(1) == labels
        was_correct = index.head(queries).argmax(1) == labels
        gains.append((is_correct.float() - was_correct.float())[labels < 8].mean())
    assert torch.stack(gains).mean() > min_gain


def test_transduction_accepts_a_single_query():
    means = torch.randn(4, D)
    logits = compute_transductive_logits(create_index(means, 1, 0.3), means[2:3])
    assert logits.isfinite().all()
    assert logits.argmax() == 2
