"""Where finished stages are looked for, and where missing ones are trained."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cdfsl_core.errors import InputError
from cdfsl_core.runs.config import RunConfig, read_metadata, select_used_settings
from cdfsl_core.runs.run import SHIPPED_RUNS, WEIGHTS_FILENAME
from cdfsl_core.training.run_directory import contains_run
from cdfsl_core.utils.storage import get_cache_directory


@dataclass(frozen=True)
class StageStore:
    """The directories whose subdirectories may be finished stages.

    Args:
        stage_directory: If given, it replaces both the shipped runs and the user's cache.
        search_paths: Further directories, which are searched first.
    """

    stage_directory: Path | None
    search_paths: Sequence[Path]

    @property
    def training_root(self) -> Path:
        """The directory under which missing stages are trained."""
        return self.stage_directory or get_cache_directory("stages")

    def list_runs(self) -> list[Path]:
        """Returns the finished runs in the search paths, then the shipped ones."""
        paths = self.search_paths if self.stage_directory else [*self.search_paths, SHIPPED_RUNS]
        return [directory for path in paths for directory in list_finished_runs(path)]

    def find_run(self, config: RunConfig) -> Path | None:
        """Returns the first of `list_runs` that is the run `config`, or None."""
        return next((path for path in self.list_runs() if contains_run(path, config)), None)

    def get_training_directory(self, config: RunConfig) -> Path:
        """Returns the subdirectory of `training_root` for the run `config`. It may not exist."""
        root = self.training_root
        method = config.method.replace(":", "-")  # Windows has no colons in file names
        name = f"{method}-{hash_json(config.identity)}"
        suffix = f"-x{config.processes}" if config.processes > 1 else ""
        if contains_run(root / f"{name}{suffix}", config):  # where format 1 put it
            return root / f"{name}{suffix}"
        return root / f"{name}-{hash_json(config.code)}{suffix}"

    def explain_missing_run(self, config: RunConfig) -> str:
        """Returns why no stored run is `config`: its processes, code, data or settings."""
        stored_configs = {}
        for directory in [*self.list_runs(), *list_finished_runs(self.training_root)]:
            with suppress(InputError):  # a damaged run explains nothing
                if read_metadata(directory)["method"] == config.method:
                    stored_configs[directory] = RunConfig.read(directory)
        matches = [
            stored for stored in stored_configs.values() if stored.identity == config.identity
        ]
        if any(stored.code == config.code for stored in matches):
            return "the cached run had another number of processes"
        if matches:
            return "its code, or an earlier stage's, has changed"

        settings = select_used_settings(config.method, config.settings)
        example = ""
        for directory, stored in stored_configs.items():
            stored_settings = select_used_settings(stored.method, stored.settings)
            if stored_settings == settings:
                return "no stored run has its data"
            changed = [name for name in settings if settings[name] != stored_settings.get(name)]
            if changed and directory.parent == SHIPPED_RUNS:
                name = "backbone.name" if "backbone.name" in changed else changed[0]
                example = f" ({name} is {settings[name]}, not {stored.settings.flat()[name]})"
        return f"no stored run has its settings{example}"


def list_finished_runs(path: Path) -> list[Path]:
    """Returns the subdirectories of `path` that have final weights, in the order of their names."""
    return [file.parent for file in sorted(path.glob(f"*/{WEIGHTS_FILENAME}"))]


def hash_json(value: object) -> str:
    """Returns 12 hexadecimal digits that identify `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]
