"""From a sampled batch to gradients."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.errors import InputError
from cdfsl_core.methods.base import Losses, Method, Progress
from cdfsl_core.training.acceleration import accelerate_step
from cdfsl_core.utils.distributed import wrap_ddp


@contextmanager
def gradient_function(
    model: Method, accelerate: bool = False
) -> Iterator[Callable[[Batch, float], Losses]]:
    """Yields a function that leaves one step's gradients in the parameters of `model`.

    That function takes the result of `model.sample_batch` and the run's progress, and returns the
    losses. With `accelerate`, it uses what `training.acceleration` describes.
    """
    loader = BatchLoader(model.device, model.settings.images.size)
    distributed_model = wrap_ddp(model)

    def forward(batch: Batch, progress: Progress) -> Losses:
        return distributed_model(loader.augment(batch), progress)

    def backward(losses: Losses) -> Losses:
        validate_losses(losses, model)
        model.zero_grad()
        losses["loss"].backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def plain_step(batch: Batch, progress: float) -> Losses:
        return backward(forward(batch, progress))

    with ExitStack() as stack:
        stack.callback(model.zero_grad)
        step: Callable[[Batch, float], Losses] = plain_step
        if accelerate:
            step = stack.enter_context(accelerate_step(model, forward, backward))
        yield lambda batch, progress: step(loader.transfer(batch), progress)


def validate_losses(losses: Losses, model: Method) -> None:
    """Raises an InputError unless `losses` is what `model.compute_loss` should return."""
    function_name = f"{type(model).__name__}.compute_loss"
    if not isinstance(losses, dict) or "loss" not in losses:
        raise InputError(f'{function_name} must return a dict with the key "loss".')
    for name, loss in losses.items():
        if not isinstance(loss, Tensor) or loss.dim() > 0:
            raise InputError(f'{function_name} must return "{name}" as a scalar tensor.')
