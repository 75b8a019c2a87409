"""The training loop of every method.

A step samples a batch, loads and augments it on the model's device, computes the loss, and updates
the weights. About fifty times in a run, and at least every 100 steps, the loop logs a row of mean
losses and may write a checkpoint.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cdfsl_core.errors import InputError
from cdfsl_core.methods.base import Method
from cdfsl_core.runs.checkpoints import Checkpoint, History
from cdfsl_core.training.optimizers import create_optimizer, create_scheduler
from cdfsl_core.training.step import gradient_function
from cdfsl_core.utils.distributed import get_rank
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.torch_state import fork_generators, module_mode, seed_generators

Callback = Callable[[Method, int], dict[str, Any]]  # model, row number -> more values for that row
Monitor = Callable[[Method, History], None]  # it may add to the last row
CHECKPOINT_SECONDS = 20


class DivergedError(InputError):
    """The loss or the weights stopped being finite."""


def fit(
    model: Method,
    title: str = "training",
    checkpoint: Checkpoint | None = None,
    accelerate: bool = False,
    callback: Callback | None = None,
    monitor: Monitor | None = None,
) -> History:
    """Trains `model` in place. Its train/eval mode and torch's global state are left as they were.

    Args:
        model: A model with data.
        title: The label of the progress bar.
        checkpoint: Where to save progress. Training resumes from it if it exists.
        accelerate: Whether to use bfloat16, and on CUDA also compilation and a CUDA graph.
        callback: Called in evaluation mode for each row of the history.
        monitor: Called after `callback`, with the history so far. It validates and writes curves.

    Returns:
        The history: rows of "step", "seconds", mean losses and logged metrics.

    Raises:
        DivergedError: A loss or a weight became infinite or NaN.
    """
    step_count = model.schedule.steps
    log_interval = min(100, math.ceil(step_count / 50))
    is_main_process = get_rank() == 0

    optimizer = create_optimizer(model)
    history = checkpoint.restore(model, optimizer) if checkpoint else []
    completed_steps = history[-1]["step"] if history else 0
    scheduler = create_scheduler(optimizer, model.schedule, completed_steps)

    seconds = history[-1]["seconds"] if history else 0
    interval_start = checkpoint_time = time.monotonic()
    interval_losses = []
    progress_bar = tqdm(
        desc=title,
        total=step_count,
        initial=completed_steps,
        leave=False,
        disable=not is_main_process,
    )
    with (
        progress_bar,
        fork_generators(model.device),
        module_mode(model, training=True),
        gradient_function(model, accelerate) as compute_gradients,
    ):
        for step in range(completed_steps, step_count):
            # All randomness comes from the seed and the step's index, so resuming is exact.
            rng = np.random.default_rng([model.settings.seed, step, get_rank()])
            seed_generators(int(rng.integers(2**63)), model.device)

            batch = model.sample_batch(rng)
            # Loads and augments the images, then calls compute_loss, zero_grad and backward.
            losses = compute_gradients(batch, step / step_count)
            optimizer.step()
            scheduler.step()

            # Reading a loss makes the CPU wait for the GPU, so losses are read once per row.
            interval_losses.append(torch.stack(list(losses.values())).detach())
            progress_bar.update()
            completed_steps = step + 1
            if completed_steps % log_interval != 0 and completed_steps < step_count:
                continue

            mean_losses = torch.stack(interval_losses).mean(0)
            interval_losses = []
            check_finite(model, mean_losses, f"{title}, by step {completed_steps}", checkpoint)
            metrics = dict(zip(losses, mean_losses, strict=True)) | model.get_logged_metrics()
            seconds += time.monotonic() - interval_start
            row = {"step": completed_steps, "seconds": round(seconds, 1)} | to_json_values(metrics)
            history.append(row)
            progress_bar.set_postfix(loss=row["loss"], refresh=False)
            if callback:
                with module_mode(model, training=False):
                    row.update(callback(model, len(history)))
            if monitor:
                monitor(model, history)
            interval_start = time.monotonic()  # exclude the time of both from `seconds`

            is_checkpoint_due = time.monotonic() - checkpoint_time >= CHECKPOINT_SECONDS
            if checkpoint and is_main_process and is_checkpoint_due:
                checkpoint.save(model, optimizer, history)
                checkpoint_time = time.monotonic()

    with fork_generators(model.device), module_mode(model, training=False):
        seed_generators(model.settings.seed, model.device)
        model.on_train_end()
    return history


def to_json_values(metrics: dict[str, Tensor]) -> dict[str, Any]:
    """Returns `metrics` as numbers or lists of numbers, rounded to four decimals."""
    return {
        name: value.detach().cpu().double().round(decimals=4).tolist()
        for name, value in metrics.items()
    }


def check_finite(
    model: Method, losses: Tensor, location: str, checkpoint: Checkpoint | None
) -> None:
    """Raises a DivergedError that names `location`, unless `losses` and all weights are finite."""
    sums = [tensor.detach().sum() for tensor in (losses, *model.parameters())]
    if torch.stack(sums).isfinite().all():
        return
    message = f"The loss or the weights stopped being finite ({location})."
    if checkpoint and checkpoint.path.exists():
        message += f" The last good checkpoint is {checkpoint.path}."
    raise DivergedError(
        f"{message} Lower the setting {model.get_schedule_key()}.lr (now {model.schedule.lr:g}) "
        "and start a new run."
    )
