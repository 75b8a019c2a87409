"""Choose the experiments' learning rates and temperatures, on validation classes. For maintainers.

    python scripts/search_settings.py RUNS [PATTERN ...]

A pattern selects searches by name, such as `icons/fwt` or `imagenet/*`. The runs are kept in the
directory RUNS, so repeating the command resumes it. Give `cdfsl experiments --out` its parent to
reuse them. Each search rewrites its file in shipped/searches.
"""

import json
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from cdfsl_core import Trainer, evaluate
from cdfsl_core.experiments.records import EPISODE_COUNT, is_recorded, read_record
from cdfsl_core.experiments.registry import COMPETITORS, get_experiment
from cdfsl_core.experiments.searches import SEARCH_DIRECTORY
from cdfsl_core.methods import get_method
from cdfsl_core.methods.competitors.budgets import EpisodicCompetitor
from cdfsl_core.runs.run import SHIPPED_RUNS
from cdfsl_core.utils.storage import atomic_write

SHORT_EPISODE_COUNT = 300
IMAGENET_RATES = (1e-3, 3e-3, 1e-2)
IMAGENET_IMAGES_PER_CLASS = 20


@dataclass(frozen=True)
class Search:
    """Short runs of `experiment` at several values of `setting`, with steps over `step_divisor`.

    The values are `factors` times the preset's. The best one replaces the preset's only if it leads
    by `min_gain`, and then also wins with the whole schedule. Without `factors`, the best of
    IMAGENET_RATES is chosen at once.
    """

    experiment: str
    step_divisor: int
    factors: tuple[float, ...] = ()
    setting: str = "lr"  # in the method's schedule
    min_gain: float = 1  # points; about the standard deviation of a difference between two seeds


SEARCHES = {
    **{f"icons/{method}": Search(method, 8, (0.3, 1, 3)) for method in COMPETITORS},
    **{
        name: Search(name, 8, (1 / 16, 1 / 4, 1), "temperature", min_gain=0)
        for name in ("tu-berlin/protonet", "tu-berlin/fsl", "tu-berlin/dapn")
    },
    **{  # The students come after their teacher.
        f"imagenet/{method}": Search(f"cars/{method}.imagenet", 4)
        for method in ("joint", "ours", "m-base", "tt-net", "me", "me-d2n")
    },
    **{f"imagenet/{name}": Search(f"tu-berlin/{name}.imagenet", 4) for name in ("fsl", "dapn")},
}


class Searcher:
    """Runs one `search`, with its runs in `stage_directory`."""

    def __init__(self, search: Search, stage_directory: Path) -> None:
        self.search = search
        self.experiment = get_experiment(search.experiment, use_search=not search.factors)
        self.data = self.experiment.load_splits()
        self.trainer = Trainer(self.data, stage_directory=stage_directory)
        method_class = get_method(self.experiment.method).model
        self.setting_groups = [method_class.schedule_key]  # they hold its steps and rates
        if issubclass(method_class, EpisodicCompetitor) and method_class.family == "me-d2n":
            self.setting_groups.append("head")
        self.preset_settings = self.experiment.settings.flat()
        self.preset_value = self.preset_settings[f"{self.setting_groups[0]}.{search.setting}"]

    def get_changes(self, value: float) -> dict[str, float]:
        """Returns the settings for `value`. In the method's other groups, they keep their ratio."""
        factor = value / self.preset_value
        names = [f"{group}.{self.search.setting}" for group in self.setting_groups]
        return {name: round(factor * self.preset_settings[name], 10) for name in names}

    def score_short_run(self, value: float) -> float:
        """Returns the validation accuracy of a short run at `value`."""
        divisor = self.search.step_divisor
        steps = {
            f"{g}.steps": self.preset_settings[f"{g}.steps"] // divisor for g in self.setting_groups
        }
        settings = self.experiment.settings.change(steps | self.get_changes(value))
        run = self.trainer.load_or_train(self.experiment.method, settings, [SHIPPED_RUNS])
        images = self.data.validation
        if not self.search.factors:
            images = images.subsample_per_class(IMAGENET_IMAGES_PER_CLASS)
        return round(evaluate(run.model, images, SHORT_EPISODE_COUNT).accuracy, 2)

    def score_full_run(self, value: float) -> float:
        """Returns the validation accuracy of the whole schedule at `value`."""
        settings = self.experiment.settings.change(self.get_changes(value))
        config = self.trainer.create_run_config(self.experiment.method, settings)
        if is_recorded(self.search.experiment, config, self.data, self.experiment.test):
            record = read_record(self.search.experiment)
            if "validation" in record:
                return round(record["validation"], 2)
        run = self.trainer.load_or_train_stage(config, [SHIPPED_RUNS])
        return round(evaluate(run.model, self.data.validation, EPISODE_COUNT).accuracy, 2)

    def score_short_runs(self) -> dict[float, float]:
        """Returns the validation accuracy of a short run at each value."""
        values = [round(factor * self.preset_value, 10) for factor in self.search.factors]
        return {value: self.score_short_run(value) for value in values or IMAGENET_RATES}

    def create_record(self) -> dict[str, Any]:
        """Runs the search, and returns its record."""
        short_scores = self.score_short_runs()
        steps = self.preset_settings[f"{self.setting_groups[0]}.steps"] // self.search.step_divisor
        record = {"target": self.experiment.target, "steps": steps, "validation": short_scores}
        value = max(short_scores, key=short_scores.__getitem__)
        if self.search.factors:
            if short_scores[value] - short_scores[self.preset_value] >= self.search.min_gain:
                full_scores = {v: self.score_full_run(v) for v in (self.preset_value, value)}
                record["full_validation"] = full_scores
                value = max(full_scores, key=full_scores.__getitem__)
            else:
                value = self.preset_value
        return record | {"changes": self.get_changes(value)}


def main(stage_directory: Path, patterns: list[str]) -> None:
    """Runs and records the searches that match one of `patterns`."""
    for name, search in SEARCHES.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            record = Searcher(search, stage_directory).create_record()
            print(name, record, flush=True)
            with atomic_write(SEARCH_DIRECTORY / f"{name}.json") as temporary_path:
                temporary_path.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["*"])
