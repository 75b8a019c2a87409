"""Accuracy over many test episodes. Each image passes through the backbone once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.methods import Method
from cdfsl_core.methods.teachers import GraphNet
from cdfsl_core.models.gate import TARGET
from cdfsl_core.utils.device import move_to_device
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.torch_state import fork_generators, module_mode

LogitFunction = Callable[[Tensor, Tensor], Tensor]  # like `Method.compute_logits`
TEST_SETTINGS = ("ways", "shots", "test_queries", "protocol")


def interval(values: np.ndarray) -> float:
    """Returns half the width of the 95% interval of the mean of `values`."""
    return float(1.96 * values.std() / np.sqrt(len(values)))


@dataclass(frozen=True)
class EvaluationResult:
    """Accuracies in per cent, on the episodes of `sampler`."""

    per_episode: np.ndarray  # (episodes,)
    per_class: dict[str, float]
    sampler: EpisodeSampler

    @property
    def accuracy(self) -> float:
        """The mean over episodes."""
        return float(self.per_episode.mean())

    @property
    def ci95(self) -> float:
        """Half the width of the 95% interval over episodes."""
        return interval(self.per_episode)

    def __str__(self) -> str:
        return f"{self.accuracy:.1f} ± {self.ci95:.1f}"

    def summary(self) -> dict[str, Any]:
        """Returns the accuracies and the task, for JSON."""
        task = {key: getattr(self.sampler, key) for key in ("ways", "shots", "queries", "protocol")}
        scores = {"accuracy": self.accuracy, "ci95": self.ci95, "episodes": len(self.per_episode)}
        return scores | task | {"per_class": self.per_class}


@torch.no_grad()
def extract_set_features(model: Method, images: ImageSet, domain: int = TARGET) -> Tensor:
    """Returns the features (images, ...) of a set from `domain`, computed in evaluation mode."""
    batches = tqdm(model.iterate_batches(images), "embedding", leave=False, delay=2, unit="batch")
    with module_mode(model, training=False):
        return torch.cat([model.extract_features(batch, domain) for batch in batches])


@torch.no_grad()
def score_episodes(
    features: Tensor,
    compute_logits: LogitFunction,
    sampler: EpisodeSampler,
    episodes: int = 1000,
    seed: int = 0,
    episode_batch_size: int = 32,
) -> EvaluationResult:
    """Measures accuracy on precomputed features.

    Args:
        features: (images, ...) for the sampler's set.
        compute_logits: Supports (E, N, K, ...) and queries (E, N*Q, ...) -> logits (E, N*Q, N).
        sampler: With `seed`, it gives every method the same episodes.
        episodes: How many episodes to score.
        seed: The seed of the episodes.
        episode_batch_size: E.
    """
    if episodes < 1:
        raise InputError(f"episodes={episodes} is wrong: score at least 1 episode.")
    rng = np.random.default_rng(seed)
    # Preallocated, since small tensors kept between large ones would fragment the memory. The
    # predictions stay on the device, so that sampling overlaps with a GPU's work.
    labels, class_indices = torch.empty(
        2, episodes, sampler.ways * sampler.queries, dtype=torch.long
    )
    predictions = torch.empty_like(labels, device=features.device)  # (episodes, N*Q)
    for start in tqdm(range(0, episodes, episode_batch_size), "scoring", leave=False, delay=2):
        stop = min(start + episode_batch_size, episodes)
        batch = [sampler(rng) for _ in range(start, stop)]
        indices = move_to_device(torch.cat([episode.items for episode in batch]), features.device)
        items = features.index_select(0, indices).unflatten(0, (len(batch), -1))
        support, query = batch[0].split_support_query(items, dim=1)
        predictions[start:stop] = compute_logits(support, query).argmax(-1)
        labels[start:stop] = torch.stack([episode.labels for episode in batch])
        classes = torch.stack([episode.classes for episode in batch])  # (E, N)
        class_indices[start:stop] = classes.gather(1, labels[start:stop])

    percent_correct = 100.0 * (predictions.cpu() == labels).numpy()  # (episodes, N*Q)
    query_counts = np.bincount(class_indices.flatten())
    class_totals = np.bincount(class_indices.flatten(), weights=percent_correct.ravel())
    per_class = {
        sampler.images.classes[index]: float(class_totals[index] / query_counts[index])
        for index in np.flatnonzero(query_counts)
    }
    return EvaluationResult(percent_correct.mean(1), per_class, sampler)


def create_test_sampler(model: Method, images: ImageSet, **changes: Any) -> EpisodeSampler:
    """Returns a sampler of the model's own task on `images`, unless `changes` say otherwise."""
    settings = model.settings.change(changes)
    if isinstance(model, GraphNet) and settings.ways != model.settings.ways:
        raise InputError(
            f"This graph head was trained for {model.settings.ways}-way episodes and cannot score "
            f"{settings.ways}-way ones. Train a run with --ways {settings.ways}."
        )
    return EpisodeSampler(
        images, settings.ways, settings.shots, settings.test_queries, settings.protocol
    )


def evaluate(
    model: Method,
    images: ImageSet,
    episodes: int = 1000,
    domain: int = TARGET,
    seed: int = 0,
    **changes: Any,
) -> EvaluationResult:
    """Measures a model's accuracy. Its train/eval mode and torch's seed are left as they were.

    Args:
        model: The model.
        images: The set to sample episodes from.
        episodes: How many. Every model meets the same ones.
        domain: SOURCE or TARGET, which selects ME-D2N's gate.
        seed: The seed of the episodes.
        **changes: `ways`, `shots`, `test_queries` or `protocol`. They default to the model's.
    """
    if unknown_names := sorted(changes.keys() - TEST_SETTINGS):
        raise make_unknown_name_error("test setting", unknown_names[0], TEST_SETTINGS)
    sampler = create_test_sampler(model, images, **changes)
    (result,) = evaluate_samplers(model, [sampler], episodes, domain, seed)
    return result


def evaluate_both_protocols(
    model: Method, images: ImageSet, episodes: int, domain: int, seed: int = 0, **changes: Any
) -> list[EvaluationResult]:
    """Returns what `evaluate` gives under the blind protocol, then under the published one."""
    samplers = [
        create_test_sampler(model, images, **changes, protocol=protocol)
        for protocol in ("blind", "published")
    ]
    return evaluate_samplers(model, samplers, episodes, domain, seed)


def evaluate_samplers(
    model: Method, samplers: list[EpisodeSampler], episodes: int, domain: int, seed: int = 0
) -> list[EvaluationResult]:
    """Returns a result for each of `samplers`, which share one set of images."""
    with fork_generators(model.device), module_mode(model, training=False):
        features = extract_set_features(model, samplers[0].images, domain)
        return [
            score_episodes(
                features,
                model.compute_logits,
                sampler,
                episodes,
                seed,
                episode_batch_size=model.episode_batch_size,
            )
            for sampler in samplers
        ]
