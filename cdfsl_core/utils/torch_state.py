"""Context managers that change torch's state temporarily, so that callers keep theirs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn


@contextmanager
def module_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Puts `model` in training or evaluation mode, then restores each submodule's own mode."""
    previous_modes = [(module, module.training) for module in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for module, was_training in previous_modes:
            module.training = was_training


def fork_generators(device: torch.device) -> AbstractContextManager[None]:
    """Returns a context that restores the random generators of the CPU and of `device`."""
    if device.type in ("cuda", "mps"):
        return torch.random.fork_rng([device], device_type=device.type)
    return torch.random.fork_rng(devices=[])


def seed_generators(seed: int, device: torch.device) -> None:
    """Seeds the random generators of the CPU and of `device`, and of no other device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
