"""Accuracies and paired margins from the records, averaged over the recorded seeds."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import stats

from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.experiments.inference import INFERENCE_VARIANTS
from cdfsl_core.experiments.records import SHIPPED_RECORDS, Record, read_record
from cdfsl_core.experiments.registry import EXPERIMENTS, SEEDS
from cdfsl_core.experiments.statistics import (
    compute_paired_margin,
    compute_seed_error,
    pool_seed_std,
    summarize_accuracies,
)
from cdfsl_core.methods.registry import resolve_stages
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

SPLITS = ("novel", "source")
PATH_KEYS = {"STD": "no gate", "DSG": "target gate"}  # path -> its key in a record's "gates"
COSTS = SHIPPED_DIRECTORY / "costs.json"  # written by scripts/measure_costs.py


class TooFewSeedsError(InputError):
    """An interval over training seeds was requested, and too few seeds are recorded."""


def get_training_minutes(method: str) -> float:
    """Returns the minutes that `method` and all its prerequisite stages train on one CPU thread."""
    seconds = json.loads(COSTS.read_bytes())["seconds"]
    return sum(seconds[stage] for stage in resolve_stages(method)) / 60


def compute_seed_interval(values: np.ndarray) -> float:
    """Returns the half-width of the 95% Student's t interval of the mean of `values` (seeds,).

    Raises:
        TooFewSeedsError: There are fewer than two values.
    """
    if len(values) < 2:
        raise TooFewSeedsError(
            f"An interval over seeds needs at least 2 seeds, and there is {len(values)}. "
            "Record another seed, or compare the accuracies without an interval."
        )
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def strip_path(name: str) -> str:
    """Returns the experiment of `name`, without a path suffix: `me-d2n:STD` -> `me-d2n`."""
    return name.partition(":")[0]


@dataclass(frozen=True)
class Results:
    """Statistics over a set of records. Accuracies are in per cent.

    In every method, a name is an experiment's, such as `me-d2n`, and includes its other seeds
    (`me-d2n.seed1`). `me-d2n:STD` and `me-d2n:DSG` select one path of that student. `split` is
    "novel" or "source". A name or split without a recorded score raises `InputError`.

    Attributes:
        records: Experiment name -> record.
    """

    records: dict[str, Record]

    @classmethod
    def load(cls, directory: Path = SHIPPED_RECORDS) -> Results:
        """Reads each registered experiment's record from `directory`, or else the shipped one.

        Raises:
            InputError: `directory` does not exist.
        """
        if not directory.is_dir():
            raise InputError(f"There is no directory {directory}. Give a directory of records.")
        records = {}
        for name in EXPERIMENTS:
            for search_path in (directory, SHIPPED_RECORDS):
                if (search_path / f"{name}.json").exists():
                    records[name] = read_record(name, search_path)
                    break
        return cls(records)

    def has_score(self, name: str, split: str = "novel") -> bool:
        """Returns whether the experiment `name` has a record with a score on `split`.

        Raises:
            InputError: `name` is neither recorded nor registered, or `split` is unknown.
        """
        experiment = strip_path(name)
        if experiment not in self.records and experiment not in EXPERIMENTS:
            remedy = "figures/experiments.csv lists the recorded ones."
            choices = [*self.records, *EXPERIMENTS]
            raise make_unknown_name_error("experiment", experiment, choices, remedy)
        if split not in SPLITS:
            raise make_unknown_name_error("split", split, SPLITS)
        return split in self.records.get(experiment, {})

    def get_seed_records(self, name: str) -> list[Record]:
        """Returns the records of `name`, one for each recorded seed."""
        experiment = strip_path(name)
        if not self.has_score(experiment):
            raise InputError(
                f"The experiment '{experiment}' has no record. "
                f"Run it with: cdfsl experiments --out DIR {experiment}"
            )
        names = [experiment + suffix for suffix in SEEDS]
        return [self.records[name] for name in names if name in self.records]

    def count_seeds(self, *names: str) -> int:
        """Returns the smallest number of recorded seeds among `names`."""
        return min(len(self.get_seed_records(name)) for name in names)

    def get_episode_accuracies(self, name: str, split: str = "novel") -> np.ndarray:
        """Returns the accuracies of `name` on `split`, with shape (seeds, episodes)."""
        experiment, _, path = name.partition(":")
        records = self.get_seed_records(experiment)
        if not self.has_score(experiment, split):
            raise InputError(
                f"'{experiment}' has no {split} score, since its source has no test classes. "
                "Use the novel split."
            )
        if not path:
            return np.array([record[split]["per_episode"] for record in records])
        if path not in PATH_KEYS:
            raise make_unknown_name_error("path", path, PATH_KEYS)
        if not all("gates" in record for record in records):
            raise InputError(f"'{experiment}' has no scores for single paths. Remove ':{path}'.")
        scores = [record["gates"][split][PATH_KEYS[path]] for record in records]
        return np.array([score["per_episode"] for score in scores])

    def compute_accuracy(self, name: str, split: str = "novel") -> float:
        """Returns the mean accuracy of `name` on `split`, over seeds and episodes."""
        return float(self.get_episode_accuracies(name, split).mean())

    def compute_score(self, name: str, split: str = "novel") -> Record:
        """Returns the "title", "seeds", "accuracy" and "ci95" of `name` on `split`.

        The interval is over episodes only, like the papers' intervals.
        """
        accuracies = self.get_episode_accuracies(name, split)  # (seeds, episodes)
        return {"title": self.get_seed_records(name)[0]["title"]} | summarize_accuracies(accuracies)

    def select_best(self, names: list[str], split: str = "novel") -> str:
        """Returns the one of `names` with the highest accuracy on `split`."""
        return max(names, key=lambda name: self.compute_accuracy(name, split))

    @cached_property
    def seed_std(self) -> dict[str, float]:
        """Split -> the between-seed standard deviation, pooled over experiments with every seed.

        Inference variants are excluded, since they repeat another experiment's weights. A split on
        which no experiment has every seed is absent.
        """
        names = [
            name for name in self.records if set(name.split(".")).isdisjoint(INFERENCE_VARIANTS)
        ]
        deviations = {}
        for split in SPLITS:
            std, _ = pool_seed_std(
                self.get_episode_accuracies(name, split)
                for name in names
                if self.has_score(name, split) and self.count_seeds(name) == len(SEEDS)
            )
            if std is not None:
                deviations[split] = std
        return deviations

    def compute_margin(self, first: str, second: str, split: str = "novel") -> tuple[float, float]:
        """Returns the paired accuracy difference `first` - `second` on `split`, and its interval.

        The 95% interval covers both the between-episode and the between-seed variance.

        Raises:
            TooFewSeedsError: The records cannot estimate the between-seed variance.
        """
        a = self.get_episode_accuracies(first, split)  # (seeds, episodes)
        b = self.get_episode_accuracies(second, split)
        if strip_path(first) == strip_path(second):  # two paths of the same runs: pair the seeds
            seed_interval = compute_seed_interval((a - b).mean(1))
        elif split in self.seed_std:
            seed_interval = 1.96 * compute_seed_error(self.seed_std[split], len(a), len(b))
        else:
            raise TooFewSeedsError(
                f"The margin of '{first}' over '{second}' has no interval, since no experiment has "
                f"{len(SEEDS)} seeds on the {split} split. Record one with .seed1 and .seed2."
            )
        return compute_paired_margin(a, b, seed_interval)
