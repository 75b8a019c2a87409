"""What `--accelerate` does to a training step.

- The backbones run in bfloat16. Augmentation, heads and losses stay in float32.
- On CUDA, cuDNN times its algorithms, and a long stage is compiled from augmentation to loss.
- In a single process on CUDA, the whole step is replayed as one CUDA graph.
"""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, Method, Progress
from cdfsl_core.training.cuda_graph import CudaGraphStep, preserve_state
from cdfsl_core.utils.distributed import get_world_size
from cdfsl_core.utils.torch_state import fork_generators

Forward = Callable[[Batch, Progress], Losses]
MIN_COMPILED_STEPS = 10_000  # a shorter stage would not recover the time of compilation


@contextmanager
def accelerate_step(
    model: Method, forward: Forward, backward: Callable[[Losses], Losses]
) -> Iterator[Callable[[Batch, float], Losses]]:
    """Yields a faster form of `backward(forward(batch, progress))`, for batches on the device."""
    if should_compile(model):
        forward = compile_forward(model, forward)

    def step(batch: Batch, progress: Progress) -> Losses:
        if not isinstance(progress, torch.Tensor):  # a number would be compiled as a constant
            progress = torch.full((), progress, device=model.device)
        return backward(forward(batch, progress))

    with mixed_precision(model), cudnn_autotuning():
        if model.device.type == "cuda" and get_world_size() == 1:
            yield CudaGraphStep(model, step)
        else:
            yield step


def supports_bfloat16(device: torch.device) -> bool:
    """Returns whether `device` has bfloat16. CUDA GPUs have it from compute capability 8.0."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)


def should_compile(model: Method) -> bool:
    """Returns whether compiling is possible and worthwhile. Triton exists only on Linux."""
    return (
        model.device.type == "cuda"
        and model.schedule.steps >= MIN_COMPILED_STEPS
        and importlib.util.find_spec("triton") is not None
        and supports_bfloat16(model.device)  # Triton has the same requirement
    )


def compile_forward(model: Method, forward: Forward) -> Forward:
    """Returns `forward` under torch.compile, after one eager call that fills the model's caches."""
    # Every stage compiles the same function, and torch limits the compilations of each function.
    torch.compiler.reset()
    compiled_forward = torch.compile(forward, dynamic=False)
    has_caches = False

    def call_compiled(batch: Batch, progress: Progress) -> Losses:
        nonlocal has_caches
        if not has_caches:
            with torch.no_grad(), preserve_state(model), fork_generators(model.device):
                forward(batch, progress)
            has_caches = True
        return compiled_forward(batch, progress)

    return call_compiled


@contextmanager
def mixed_precision(model: Method) -> Iterator[None]:
    """Runs the backbones of `model` and its teachers in bfloat16, unless the GPU lacks it."""
    backbones = [network.backbone for network in (model, *model.teachers)]
    for backbone in backbones:
        backbone.use_bfloat16 = supports_bfloat16(model.device)
    try:
        yield
    finally:
        for backbone in backbones:
            backbone.use_bfloat16 = False


@contextmanager
def cudnn_autotuning() -> Iterator[None]:
    """Lets cuDNN time its convolution algorithms. Its other flags stay as the caller set them."""
    was_enabled = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = was_enabled
