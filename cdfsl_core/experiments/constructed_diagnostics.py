"""What the record of a constructed task has beyond an ordinary record."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cdfsl_core.data.constructed import create_factorial_set
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.evaluation import analysis
from cdfsl_core.evaluation.episodic import (
    EvaluationResult,
    create_test_sampler,
    extract_set_features,
    score_episodes,
)
from cdfsl_core.methods import Method
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.models.gate import SOURCE, TARGET

MAPPED_SHAPES = 6  # the number of shapes whose activation maps are recorded


def evaluate_across_styles(
    model: Method, source_style: ImageSet, target_style: ImageSet, episodes: int
) -> EvaluationResult:
    """Scores episodes whose supports are in the source style and whose queries are in the target's.

    Args:
        model: An inductive model.
        source_style: The test classes.
        target_style: The same drawings in the same order. No query is a restyled support.
        episodes: The number of episodes.
    """
    source = extract_set_features(model, source_style, SOURCE)  # (images, D)
    target = extract_set_features(model, target_style, TARGET)
    features = torch.stack([source, target], dim=1)  # (images, styles, D)

    def compute_logits(support: Tensor, query: Tensor) -> Tensor:
        return model.compute_logits(support[..., SOURCE, :], query[..., TARGET, :])

    sampler = create_test_sampler(model, target_style)
    return score_episodes(features, compute_logits, sampler, episodes)


def compute_style_tsne(
    model: Method, source_style: ImageSet, target_style: ImageSet
) -> dict[str, Any]:
    """Returns `analysis.compute_tsne` of `model`'s features of the same drawings in both styles.

    Each drawing appears in one style only, so that its own copy is not among its neighbours.
    """
    source = extract_set_features(model, source_style, SOURCE)[0::2]
    target = extract_set_features(model, target_style, TARGET)[1::2]
    return analysis.compute_tsne(source, target, target_style.labels[1::2])


def compute_color_fractions(activations: Tensor) -> Tensor:
    """Returns the fraction of each filter's variance that colour explains, from 0 to 1.

    Args:
        activations: (shapes, colours, filters), for every shape in every colour.

    Returns:
        (filters,). A constant filter has 0.
    """
    color_variance = activations.mean(0).var(0, correction=0)
    total_variance = activations.var((0, 1), correction=0)
    return color_variance / total_variance.clamp(min=1e-12)


def describe_selectivity(model: MeD2N) -> dict[str, Any]:
    """Measures whether the filters of `model`'s first gated block respond to shape or to colour.

    Returns:
        For each filter, its "target_probability" in the gate and its "color_fraction". And "maps"
        (shapes, colours, 2, h, w), the activations of the filters that the gate assigns to the
        source and to the target with the highest probability.
    """
    block = model.last_shared_block
    images = create_factorial_set(load_icon_set("novel_twins", model.settings.images.stored_size))
    maps = analysis.compute_activation_maps(model, images, block)
    maps = maps.unflatten(0, (len(images.classes), -1))  # (shapes, colours, filters, h, w)
    filters = analysis.select_most_assigned_filters(model, block)
    values = {
        "target_probability": model.get_logged_metrics()[f"block{block}"].detach().cpu(),
        "color_fraction": compute_color_fractions(maps.mean((3, 4))),
        "maps": maps[:MAPPED_SHAPES, :, filters],
    }
    return {key: np.round(value.double().numpy(), 3).tolist() for key, value in values.items()}
