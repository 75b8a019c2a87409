"""What resuming needs, in one safetensors file: weights, optimizer state and history."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from cdfsl_core.errors import InputError
from cdfsl_core.utils.storage import atomic_write

History = list[dict[str, Any]]  # rows of "step", "seconds", mean losses and logged metrics
OPTIMIZER_PREFIX = "optimiser/"  # followed by "<parameter>/<key of its state>"
BEST_PREFIX = "best/"  # followed by a key of the state dict that scored best in validation


def get_validation_scores(row: dict[str, Any]) -> dict[str, Any]:
    """Returns what validation added to a history's `row`, or an empty dictionary."""
    scores = row.get("validation")
    return scores if isinstance(scores, dict) else {}  # a user's own metric can have that name


def find_kept_row(history: History) -> dict[str, Any] | None:
    """Returns the row whose weights `validation.keep_best` has kept, or None."""
    return next((row for row in history if "kept" in get_validation_scores(row)), None)


def compute_checksum(tensors: dict[str, Tensor]) -> str:
    """Returns the CRC-32 of the bytes of contiguous CPU `tensors`, in the order of their names."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def write_tensors(path: Path, tensors: dict[str, Tensor], history: History) -> None:
    """Writes `tensors` and `history` to `path`, atomically."""
    # Copied, since safetensors refuses tensors that share memory, such as tied weights.
    tensors = {name: t.to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    metadata = {"history": json.dumps(history), "crc32": compute_checksum(tensors)}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], History]:
    """Returns the tensors and the history in `path`. It verifies the checksum if there is one."""
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata(), file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        history = json.loads(metadata["history"])
        if "crc32" in metadata and metadata["crc32"] != compute_checksum(tensors):
            raise ValueError("its checksum does not match")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or delete it and train again."
        ) from None
    return tensors, history


def load_weights(model: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Loads `tensors`, apart from training state, into `model`. Errors name their file, `path`."""
    prefixes = OPTIMIZER_PREFIX, BEST_PREFIX
    weights = {name: t for name, t in tensors.items() if not name.startswith(prefixes)}
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} holds another model's weights. Restore it, or delete it and train again."
        ) from error


@dataclass(frozen=True)
class Checkpoint:
    """The file at `path` from which an unfinished run resumes.

    `best_weights` is saved with the model, and restored in place.
    """

    path: Path
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, model: nn.Module, optimizer: torch.optim.Optimizer, history: History) -> None:
        """Replaces the file."""
        tensors = model.state_dict()
        for name, parameter in model.named_parameters():
            for key, value in optimizer.state.get(parameter, {}).items():
                tensors[f"{OPTIMIZER_PREFIX}{name}/{key}"] = value
        self.write(tensors, history)

    def write(self, tensors: dict[str, Tensor], history: History) -> None:
        """Replaces the file with `tensors`, `best_weights` and `history`."""
        best_tensors = {BEST_PREFIX + name: value for name, value in self.best_weights.items()}
        write_tensors(self.path, tensors | best_tensors, history)

    def count_completed_steps(self) -> int:
        """Returns the step that the file was saved at, or 0 if it is absent or damaged."""
        with suppress(OSError, InputError):
            _, history = read_tensors(self.path)
            return history[-1]["step"] if history else 0
        return 0

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> History:
        """Loads the file, if it exists, and returns the history so far."""
        if not self.path.exists():
            return []
        tensors, history = read_tensors(self.path)
        load_weights(model, tensors, self.path)
        # `optimizer.load_state_dict` would keep the file's memory layout, but fused optimizers
        # need moments in the channels-last layout of their parameters.
        for tensor_name, value in tensors.items():
            if tensor_name.startswith(BEST_PREFIX):
                self.best_weights[tensor_name.removeprefix(BEST_PREFIX)] = value.clone()
            if tensor_name.startswith(OPTIMIZER_PREFIX):
                _, name, key = tensor_name.split("/")
                parameter = model.get_parameter(name)
                template = value if key == "step" else parameter
                state = torch.empty_like(template, device=parameter.device)
                optimizer.state[parameter][key] = state.copy_(value)
        return history
