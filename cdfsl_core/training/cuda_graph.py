"""A training step captured once as a CUDA graph, so that its kernels start with a single launch.

A replay runs no Python and reads fixed addresses. So the graph has a static batch, and each new
batch is copied into it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.loading import map_tensors
from cdfsl_core.errors import InputError
from cdfsl_core.methods.base import Losses, Method
from cdfsl_core.utils.torch_state import fork_generators

WARMUP_STEPS = 3  # they compile, fill caches and select the convolution algorithms


class CudaGraphStep:
    """Captures `step` on its first call, and replays it on every call.

    Args:
        model: The model. Between calls, its gradients must not be set to None.
        step: Takes a batch on the device and the progress as a tensor, leaves the gradients in the
            parameters, and returns the losses.
    """

    def __init__(self, model: Method, step: Callable[[Batch, Tensor], Losses]) -> None:
        self.model = model
        self.step = step
        self.graph = torch.cuda.CUDAGraph()
        self.static_progress = torch.zeros((), device=model.device)
        self.static_tensors: list[Tensor] = []
        self.static_losses: Losses = {}
        self.batch_layout: Any = None

    def __call__(self, batch: Batch, progress: float) -> Losses:
        """Returns the losses for `batch`. The next call overwrites those tensors."""
        if self.batch_layout is None:
            self.capture(batch)
        if describe_layout(batch) != self.batch_layout:
            raise InputError(
                f"The shapes or non-tensor values of {type(self.model).__name__}.sample_batch "
                "change between steps, which a CUDA graph cannot replay. Return tensors of fixed "
                "shapes, or leave out --accelerate."
            )
        self.static_progress.fill_(progress)
        for static_tensor, tensor in zip(self.static_tensors, list_tensors(batch), strict=True):
            static_tensor.copy_(tensor)
        self.graph.replay()
        return self.static_losses

    def capture(self, batch: Batch) -> None:
        """Warms up and captures the step on a copy of `batch`, leaving the model as it was."""
        device = self.model.device
        static_batch = map_tensors(torch.clone, batch)
        self.static_tensors = list_tensors(static_batch)
        self.batch_layout = describe_layout(batch)
        with torch.cuda.device(device), fork_generators(device), preserve_state(self.model):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARMUP_STEPS):
                    self.step(static_batch, self.static_progress)
            torch.cuda.current_stream().wait_stream(stream)
            self.model.zero_grad()  # so that the graph allocates the gradients in its own pool
            try:
                with torch.cuda.graph(self.graph, stream=stream):
                    self.static_losses = self.step(static_batch, self.static_progress)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise InputError(
                    f"A CUDA graph cannot capture {type(self.model).__name__}.compute_loss. It "
                    "must not read a tensor's value or copy from the CPU. Change it, or leave out "
                    "--accelerate."
                ) from error


@contextmanager
def preserve_state(model: Method) -> Iterator[None]:
    """Restores the state dict in place afterwards, since a warm-up changes BatchNorm statistics."""
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    yield
    model.load_state_dict(state)


def list_tensors(batch: Batch) -> list[Tensor]:
    """Returns the tensors of `batch` in a fixed order."""
    tensors: list[Tensor] = []
    map_tensors(tensors.append, batch)
    return tensors


def describe_layout(batch: Batch) -> Any:
    """Returns `batch` with each tensor replaced by its shape and dtype."""
    return map_tensors(lambda tensor: (tensor.shape, tensor.dtype), batch)
