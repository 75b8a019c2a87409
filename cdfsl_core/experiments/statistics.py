"""Statistics of accuracies with shape (seeds, episodes), in per cent, on the same episodes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cdfsl_core.evaluation import interval


def summarize_accuracies(accuracies: np.ndarray) -> dict[str, Any]:
    """Returns the "seeds", "accuracy" and "ci95" of `accuracies` (seeds, episodes).

    The interval is over episodes only, like the papers' intervals.
    """
    per_episode = accuracies.mean(0)  # (episodes,)
    return {
        "seeds": len(accuracies),
        "accuracy": float(per_episode.mean()),
        "ci95": interval(per_episode),
    }


def pool_seed_std(groups: Iterable[np.ndarray]) -> tuple[float | None, int]:
    """Estimates the standard deviation between the seeds of one configuration.

    Args:
        groups: Each configuration's accuracies (seeds, episodes). Their seed counts may differ.

    Returns:
        The pooled standard deviation, or None if no group has two seeds, and its degrees of
        freedom.
    """
    squared_deviations = 0.0
    degrees_of_freedom = 0
    for accuracies in groups:
        per_seed = accuracies.mean(1)  # (seeds,)
        squared_deviations += float(np.square(per_seed - per_seed.mean()).sum())
        degrees_of_freedom += len(per_seed) - 1
    if degrees_of_freedom == 0:
        return None, 0
    return (squared_deviations / degrees_of_freedom) ** 0.5, degrees_of_freedom


def pool_paired_seed_std(groups: Sequence[np.ndarray]) -> tuple[float, int]:
    """Like `pool_seed_std`, without the effect that a seed has on all groups alike.

    This is the residual of a two-way analysis of variance. For two groups it gives a paired t-test.

    Args:
        groups: At least two arrays (seeds, episodes), with the same two or more seeds in order.
    """
    per_seed = np.stack(groups).mean(2)  # (groups, seeds)
    residuals = per_seed - per_seed.mean(0)
    residuals -= residuals.mean(1, keepdims=True)
    group_count, seed_count = per_seed.shape
    degrees_of_freedom = (group_count - 1) * (seed_count - 1)
    return float(np.square(residuals).sum() / degrees_of_freedom) ** 0.5, degrees_of_freedom


def compute_seed_error(seed_std: float, *seed_counts: int) -> float:
    """Returns the standard error of a difference of means over `seed_counts` independent seeds."""
    return seed_std * sum(1 / count for count in seed_counts) ** 0.5


def compute_paired_margin(
    a: np.ndarray, b: np.ndarray, seed_interval: float
) -> tuple[float, float]:
    """Returns the mean accuracy difference `a` - `b`, and the half-width of its 95% interval.

    Args:
        a: Accuracies (seeds, episodes).
        b: Accuracies on the same episodes, with any number of seeds.
        seed_interval: The half-width that the between-seed variance alone would give.
    """
    difference = a.mean(0) - b.mean(0)  # (episodes,)
    return float(difference.mean()), float(np.hypot(interval(difference), seed_interval))
