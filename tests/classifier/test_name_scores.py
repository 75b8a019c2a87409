"""Class names help when the supports confirm them, and are ignored when they do not."""

import pytest
import torch
import torch.nn.functional as F
from synthetic_features import D, compute_accuracy, fit_head, sample_features

from cdfsl_core.classifier.name_scores import create_prompt


@pytest.fixture
def means():
    return torch.randn(20, D)


def create_texts(means):
    """Unit vectors with a large common component, as CLIP's text embeddings have."""
    return F.normalize(means + 3 * torch.randn(D))


@pytest.mark.parametrize("shots", [1, 3])
def test_true_names_help_and_others_do_not_harm(shots, means):
    supports, queries = sample_features(means, shots, 1.8), sample_features(means, 100, 1.8)
    baseline = compute_accuracy(fit_head(*supports), *queries)
    assert (
        compute_accuracy(fit_head(*supports, texts=create_texts(means)), *queries) > baseline + 0.1
    )
    for other_means in (means.roll(1, 0), torch.randn(20, D), means[:1].expand(20, D)):
        head = fit_head(*supports, texts=create_texts(other_means))
        assert compute_accuracy(head, *queries) > baseline - 0.01


def test_two_swapped_names_are_ignored_among_true_ones(means):
    swapped = means[[1, 0, *range(2, 20)]]
    head = fit_head(*sample_features(means, 3, 1.0), texts=create_texts(swapped))
    assert head.names.is_confirmed.tolist() == [False] * 2 + [True] * 18
    assert head.weights[-1] > 10
    assert compute_accuracy(head, *sample_features(means[:2], 100, 1.0)) > 0.9


@pytest.mark.parametrize(
    ("class_name", "expected"),
    [("073.Blue_Jay", "Blue Jay"), ("hot-dog", "hot dog"), ("1.5 litre", "1.5 litre"), ("7", "7")],
)
def test_the_prompt_has_the_words_of_the_name(class_name, expected):
    assert create_prompt(class_name) == f"a photo of a {expected}."
