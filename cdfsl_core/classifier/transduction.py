"""Transductive inference: soft k-means moves the prototypes towards the unlabelled queries.

Shapes: S supports, Q queries, C classes, D features, d features of one group.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.classifier.familiarity import MIN_SIMILARITY_STD, SupportIndex
from cdfsl_core.classifier.prototypes import MIN_NORM

# Chosen on validation classes.
ROUND_COUNT = 3
PRIOR_STEP_COUNT = 3
CONCENTRATIONS = (1, 2, 4, 8, 16, 64, 10_000)  # from very unequal to equal class frequencies
FAMILIARITY_MARGIN = 0.5  # in standard deviations above the threshold, where a query counts half


def estimate_log_prior(logits: Tensor) -> Tensor:
    """Estimates the logarithm (C,) of the class frequencies among queries with `logits` (Q, C).

    The counts are smoothed by the Dirichlet prior under which they are most probable. So counts
    that are consistent with equal frequencies give a uniform prior.
    """
    counts = logits.softmax(1).sum(0).double()  # (C,)
    alphas = counts.new_tensor(CONCENTRATIONS)[:, None]  # (A, 1)
    totals = len(counts) * alphas[:, 0]
    log_likelihoods = ((alphas + counts).lgamma() - alphas.lgamma()).sum(1)
    log_likelihoods += totals.lgamma() - (totals + len(logits)).lgamma()
    alpha = CONCENTRATIONS[int(log_likelihoods.argmax())]

    log_prior = logits.new_zeros(len(counts))
    for _ in range(PRIOR_STEP_COUNT):  # expectation-maximisation
        log_prior = ((logits + log_prior).softmax(1).sum(0) + alpha).log()
    return log_prior - log_prior.mean()


def compute_refined_cosines(support_sums: Tensor, queries: Tensor, assignments: Tensor) -> Tensor:
    """Computes cosines to prototypes that include every query but the one being scored.

    Args:
        support_sums: The sum (C, d) of each class's supports.
        queries: (Q, d).
        assignments: The weight (Q, C) of each query in each class.

    Returns:
        Cosines (Q, C).
    """
    sums = support_sums + assignments.T @ queries  # (C, d)
    dots = queries @ sums.T  # (Q, C)
    squared_norms = queries.square().sum(1, keepdim=True)  # (Q, 1)
    # For a query q with weight a in the sum s: q . (s - a q) and |s - a q|^2.
    own_dots = assignments * squared_norms
    squared_sum_norms = sums.square().sum(1) - assignments * (2 * dots - own_dots)
    squared_denominators = (squared_norms * squared_sum_norms).clamp(min=MIN_NORM**4)
    return (dots - own_dots) / squared_denominators.sqrt()


def compute_transductive_logits(supports: SupportIndex, features: Tensor) -> Tensor:
    """Returns logits (Q, C) for all the queries' `features` (Q, D), given the fitted `supports`."""
    head = supports.head
    # Queries of unknown classes must not move the prototypes.
    std = supports.held_out_similarities.std().clamp(min=MIN_SIMILARITY_STD)
    z_scores = (supports.compute_similarity(features) - supports.threshold) / std
    familiarity = torch.sigmoid(2 * (z_scores - FAMILIARITY_MARGIN))  # (Q,)

    support_assignments = F.one_hot(supports.labels).float()  # (S, C)
    sums_and_queries = []
    for group_head in head.group_heads:
        embed = group_head.prototypes.embed
        support_sums = support_assignments.T @ embed(group_head.select(supports.features))
        sums_and_queries.append((support_sums, embed(group_head.select(features))))

    logits = head(features)
    logits = logits + estimate_log_prior(logits)
    for _ in range(ROUND_COUNT):
        assignments = familiarity[:, None] * logits.softmax(1)
        cosines = [compute_refined_cosines(*pair, assignments) for pair in sums_and_queries]
        logits = head.stack_scores(features, cosines) @ head.weights
        logits = logits + estimate_log_prior(logits)
    return logits
