"""Choosing a device, and moving tensors to it."""

import logging
import os
import warnings
from functools import cache

import torch
from torch import Tensor

from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Returns the device `name`, else CDFSL_DEVICE, else a usable CUDA GPU, else MPS, else the CPU.

    Raises:
        InputError: The requested device is absent or unusable.
    """
    cuda_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    mps_names = ["mps", "mps:0"] if torch.backends.mps.is_available() else []
    name = str(name or os.environ.get("CDFSL_DEVICE") or "")
    if not name:
        usable_gpus = (gpu for gpu in cuda_names if is_usable_gpu(gpu))
        return torch.device(next(usable_gpus, "mps" if mps_names else "cpu"))

    if cuda_names:
        cuda_names.append("cuda")
    device_names = [*cuda_names, *mps_names, "cpu"]
    if name not in device_names:
        raise InputError(
            f"There is no device '{name}' here. Set --device or CDFSL_DEVICE to one of: "
            f"{', '.join(device_names)}."
        )
    if name in cuda_names and (reason := find_gpu_error(name)):
        raise InputError(
            f"The device '{name}' is unusable ({reason}). Update the driver or PyTorch, or set "
            "--device or CDFSL_DEVICE to cpu."
        )
    return torch.device(name)


def find_gpu_error(name: str) -> str | None:
    """Runs a kernel on the CUDA device `name`. Returns the reason if that fails, else None.

    `torch.cuda.device_count()` also counts GPUs that the driver or this build cannot use.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=name).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


@cache
def is_usable_gpu(name: str) -> bool:
    """Returns whether the CUDA device `name` works. If not, logs the reason once."""
    reason = find_gpu_error(name)
    if reason:
        log.warning("Not using the GPU %s, which PyTorch cannot run on: %s", name, reason)
    return reason is None


def move_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Returns `tensor.to(device)`, without waiting for a CUDA device's queued work.

    Such a copy is asynchronous only from pinned (page-locked) host memory.
    """
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
