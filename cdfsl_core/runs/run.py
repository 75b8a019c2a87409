"""A run: one trained method with its configuration and its history.

On disk it is a directory, described in docs/run-format.md.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.methods import Method, MethodContext, get_method
from cdfsl_core.methods.backbones import create_backbone
from cdfsl_core.methods.registry import resolve_method
from cdfsl_core.runs.checkpoints import (
    History,
    compute_checksum,
    get_validation_scores,
    load_weights,
    read_tensors,
    write_tensors,
)
from cdfsl_core.runs.config import METADATA_FILENAME, RunConfig
from cdfsl_core.settings import Settings
from cdfsl_core.utils.device import select_device
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

WEIGHTS_FILENAME = "weights.safetensors"
CHECKPOINT_FILENAME = "checkpoint.safetensors"
AUXILIARY_FILENAME = "auxiliary.json"
SHIPPED_RUNS = SHIPPED_DIRECTORY / "runs"


@dataclass(frozen=True)
class Run:
    """A trained `model`, with its configuration (`recipe`) and the `history` of its training."""

    recipe: RunConfig
    model: Method
    history: History

    @property
    def validation_history(self) -> History:
        """The validated rows of `history`, as "step", "seconds", "accuracy" and "ci95".

        With `validation.keep_best`, the row of the run's weights also has "kept".
        """
        return [
            {"step": row["step"], "seconds": row["seconds"]} | scores
            for row in self.history
            if (scores := get_validation_scores(row))
        ]

    def compute_checksum(self) -> str:
        """Returns the checksum of the model's weights."""
        weights = self.model.state_dict()
        return compute_checksum({name: t.cpu().contiguous() for name, t in weights.items()})

    def save(self, directory: Path, half: bool = False) -> None:
        """Writes the run to `directory`, with float16 weights if `half` is set."""
        weights = self.model.state_dict()
        self.recipe.write(directory)
        write_tensors(
            directory / WEIGHTS_FILENAME, to_half(weights) if half else weights, self.history
        )


def to_half(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns a state dict with its floating-point tensors rounded to float16."""
    return {name: t.half() if t.is_floating_point() else t for name, t in weights.items()}


def create_model(
    method: str,
    settings: Settings,
    classes: Mapping[str, Sequence[str]],
    data: Splits | None = None,
    stages: Mapping[str, Method] | None = None,
    architecture: dict[str, Any] | None = None,
    pretrained: bool = False,
) -> Method:
    """Returns an untrained model on the CPU. Its new weights depend on `settings.seed` alone.

    Args:
        method: A name in the registry.
        settings: Its settings.
        classes: The class names of each of its training splits.
        data: The splits that it will sample from.
        stages: Its trained prerequisites, from which it is initialised.
        architecture: A run's stored description of its timm backbone, which avoids the model hub.
        pretrained: Whether a timm backbone gets its downloaded weights.
    """
    method_class = get_method(method).model
    class_counts = {split: len(names) for split, names in classes.items()}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        backbone = create_backbone(method_class, settings, architecture, pretrained)
        model = method_class(MethodContext(settings, backbone, class_counts, data, stages or {}))
        if stages:
            model.initialize_from(stages)
    return model.to(memory_format=torch.channels_last)


def create_untrained_model(method: str, settings: Settings, data: Splits) -> Method:
    """Returns a model that can take training steps on `data`, with untrained prerequisites."""
    classes = {"source": data.source.classes, "auxiliary": data.auxiliary.classes}
    stages = {}
    for offset, name in enumerate(get_method(method).model.prerequisites, start=1):
        stage_settings = replace(settings, seed=settings.seed + offset)
        stages[name] = create_model(resolve_method(name), stage_settings, classes).eval()
    return create_model(method, settings, classes, data, stages)


def load_run(
    run: str | Path,
    device: str | torch.device | None = None,
    unfinished: bool = False,
    method: str | type[Method] | None = None,
) -> Run:
    """Opens a run, with its model in evaluation mode.

    Args:
        run: A run's directory, or a shipped run such as "icons/me-d2n".
        device: Where to put the model. By default, the best device.
        unfinished: Whether a run that has not ended gives the weights of its last checkpoint.
        method: The class, or "module:Class", of a method that is not built in or installed.
    """
    directory = find_run_directory(run)
    config = RunConfig.read(directory, method)
    path = directory / WEIGHTS_FILENAME
    if unfinished and not path.exists():
        path = directory / CHECKPOINT_FILENAME
    if not path.exists():
        raise InputError(
            f"{directory} has not finished training. Repeat its train command to resume it."
        )
    return restore_run(config, path, select_device(device))


def restore_run(config: RunConfig, path: Path, device: torch.device) -> Run:
    """Returns the run with `config`, and the weights and history of the file `path`."""
    tensors, history = read_tensors(path)
    model = create_model(
        config.method, config.settings, config.classes, architecture=config.architecture
    )
    load_weights(model, tensors, path)
    return Run(config, model.to(device).eval(), history)


def find_run_directory(run: str | Path) -> Path:
    """Returns the directory of `run`, which is a path or the name of a shipped run."""
    directory = Path(run).expanduser()
    if (directory / METADATA_FILENAME).exists():
        return directory
    shipped_runs = {
        f"icons/{path.parent.name}": path.parent
        for path in sorted(SHIPPED_RUNS.glob(f"*/{METADATA_FILENAME}"))
    }
    if directory.as_posix() not in shipped_runs:
        hint = make_unknown_name_error("shipped run", str(run), shipped_runs)
        raise InputError(f"{run} holds no {METADATA_FILENAME}. {hint}")
    return shipped_runs[directory.as_posix()]
