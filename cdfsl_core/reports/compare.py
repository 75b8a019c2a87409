"""Scoring a user's runs on the same episodes, for `cdfsl compare`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from cdfsl_core.data.batches import Episode
from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation.common_sets import fit_query_count, load_common_sets
from cdfsl_core.evaluation.episodic import create_test_sampler, evaluate_samplers
from cdfsl_core.methods import Method
from cdfsl_core.methods.registry import resolve_method
from cdfsl_core.models.gate import SOURCE, TARGET
from cdfsl_core.reports.comparison import FILENAMES, Comparison
from cdfsl_core.reports.run_groups import RunSummary, group_runs
from cdfsl_core.reports.run_summaries import open_run, summarize_runs
from cdfsl_core.settings import Protocol
from cdfsl_core.utils.device import select_device
from cdfsl_core.utils.output_directory import validate_replaceable
from cdfsl_core.utils.progress import tqdm


@dataclass(frozen=True)
class ReplaySampler(EpisodeSampler):
    """Returns `episodes` in order. Sampling them again would take a third of each run's time."""

    episodes: Iterator[Episode] = field(kw_only=True)

    def __call__(self, rng: np.random.Generator) -> Episode:
        return next(self.episodes)


def sample_test_episodes(sampler: EpisodeSampler, episode_count: int, seed: int) -> list[Episode]:
    """Returns the `episode_count` episodes that `evaluate` draws from `sampler` with `seed`."""
    rng = np.random.default_rng(seed)
    return [sampler(rng) for _ in range(episode_count)]


def compare_runs(
    runs: Sequence[str | Path],
    target: str | Path | None = None,
    *,
    split: str = "novel",
    ways: int | None = None,
    shots: int | Sequence[int] = (),
    queries: int | None = None,
    episodes: int = 1000,
    seed: int = 0,
    protocol: Protocol = "blind",
    image_size: int | None = None,
    methods: Sequence[str | type[Method]] = (),
    device: str | torch.device | None = None,
    out: str | Path | None = None,
) -> Comparison:
    """Scores runs on the same episodes, and groups those that differ only in their seed.

    Args:
        runs: Run directories, shipped runs, official checkpoints or timm models. The first is
            the baseline.
        target: The data to test on. Default: the runs' target.
        split: "novel", "validation" or "source". Only what every run has held out is scored.
        ways: Classes in an episode. Default: the smallest of the runs' values.
        shots: One or several numbers of supports per class. Default: each of the runs' values.
        queries: Queries per class. Default: the smallest of the runs' `test_queries`.
        episodes: The number of episodes.
        seed: The seed of the episodes.
        protocol: "blind" or "published".
        image_size: The input size of the timm models among `runs`. Default: that of the first run
            which fine-tuned the model, or else the model's own.
        methods: The class, or "module:Class", of each method that is not built in or installed.
        device: Where to score. By default, the best device.
        out: If given, the directory for `Comparison.save`.

    Returns:
        The comparison, with its `table`, `to_markdown`, `to_latex`, `plot` and `save`.

    Raises:
        InputError: A run is missing or unfinished, or the runs cannot be tested on the same
            episodes, or `out` has a file that would be lost.
    """
    if isinstance(runs, str | Path) or not (names := [str(run) for run in runs]):
        raise InputError(f"runs={runs!r} is wrong: give a list of at least one run.")
    if episodes < 2:
        raise InputError(f"episodes={episodes} is wrong: an interval needs at least 2 episodes.")
    if out is not None:
        validate_replaceable(Path(out).expanduser(), FILENAMES)
    device = select_device(device)
    method_names = [resolve_method(method) for method in methods]
    summaries = summarize_runs(names, method_names, target, image_size)
    groups = group_runs(summaries)
    configs = [run.config for group in groups for run in group.runs]
    sets_by_size, has_duplicates = load_common_sets(configs, split, target)

    trained_configs = [config for config in configs if not config.is_frozen]
    all_settings = [config.settings for config in trained_configs or configs]
    shot_counts = [shots] if isinstance(shots, int) else shots
    shot_counts = sorted(set(shot_counts or [settings.shots for settings in all_settings]))
    if ways is None:
        ways = min(settings.ways for settings in all_settings)
    first_set = next(iter(sets_by_size.values()))
    if queries is None:
        queries = min(settings.test_queries for settings in all_settings)
        if has_duplicates:
            queries = fit_query_count(queries, max(shot_counts), int(first_set.sizes.min()))
    samplers = [EpisodeSampler(first_set, ways, count, queries, protocol) for count in shot_counts]
    episode_lists = [sample_test_episodes(sampler, episodes, seed) for sampler in samplers]

    def score_run(run: RunSummary) -> np.ndarray:
        """Returns the accuracies (shot counts, episodes) of `run`."""
        size = run.config.settings.images.size
        model = open_run(run.name, method_names, device, image_size=size).model
        images = sets_by_size[model.settings.images.stored_size]
        try:
            create_test_sampler(model, images, ways=ways, shots=1, test_queries=1)  # checks `ways`
        except InputError as error:
            raise InputError(f"Cannot score {run.name}. {error}") from None
        domain = SOURCE if split == "source" else TARGET
        replays: list[EpisodeSampler] = [
            ReplaySampler(images, ways, count, queries, protocol, episodes=iter(episode_list))
            for count, episode_list in zip(shot_counts, episode_lists, strict=True)
        ]
        results = evaluate_samplers(model, replays, episodes, domain)
        return np.stack([result.per_episode for result in results])

    accuracies: dict[int, list[np.ndarray]] = {count: [] for count in shot_counts}
    for group in tqdm(groups, "comparing", leave=False, unit="row"):
        scores = np.stack([score_run(run) for run in group.runs], axis=1)
        for count, group_accuracies in zip(shot_counts, scores, strict=True):
            accuracies[count].append(group_accuracies)  # (seeds, episodes)
    comparison = Comparison(groups, accuracies, samplers[0])
    if out is not None:
        comparison.save(out)
    return comparison
