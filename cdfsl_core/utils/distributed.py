"""Training under `torchrun`, with one process per GPU. Without it, nothing here has any effect."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn


def get_world_size() -> int:
    """Returns the number of processes that train together."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    """Returns this process's index. Only process 0 writes files."""
    return dist.get_rank() if get_world_size() > 1 else 0


def synchronize_processes() -> None:
    """Waits until every process has reached this call."""
    if get_world_size() > 1:
        dist.barrier()


def wrap_ddp(model: nn.Module) -> nn.Module:
    """Returns `model`, wrapped so that its gradients are averaged over the processes."""
    if get_world_size() == 1:
        return model
    return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)


def select_backend(device: torch.device) -> str:
    """Returns the communication backend for `device`. NCCL exists only on Linux."""
    return "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"


@contextmanager
def process_group(device: torch.device) -> Iterator[torch.device]:
    """Joins the processes that `torchrun` started, and yields this process's device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # Process 0 may wait for as long as another command trains a stage that both need.
    dist.init_process_group(select_backend(device), timeout=timedelta(days=1))
    try:
        yield device
    finally:
        dist.destroy_process_group()
