"""A schedule's optimizer and learning-rate scheduler."""

import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch.optim.lr_scheduler import LambdaLR

from cdfsl_core.methods.base import Method
from cdfsl_core.settings import ScheduleConfig

# The run's progress p, from 0 to 1 -> the fraction of the peak learning rate
DECAY_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "constant": lambda p: 1,
    "cosine": lambda p: (1 + math.cos(math.pi * p)) / 2,
    "inverse": lambda p: (1 + 10 * p) ** -0.75,  # DAPN's schedule
    "steps": lambda p: 0.1 ** int(p / 0.4),  # DAPN's pre-training: every 20 of 50 epochs
}


def create_optimizer(model: Method) -> torch.optim.Optimizer:
    """Returns the optimizer of the model's schedule, with a parameter group per learning rate."""
    parameters_by_lr = defaultdict(list)
    for name, parameter in model.named_parameters():
        scale = model.settings.backbone.lr_scale if name.startswith("backbone.") else 1
        parameters_by_lr[scale * model.get_learning_rate(name)].append(parameter)
    groups = [
        {"params": parameters, "lr": lr, "initial_lr": lr}
        for lr, parameters in parameters_by_lr.items()
    ]
    weight_decay = model.schedule.weight_decay
    if model.schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=weight_decay)
    return torch.optim.Adam(groups, weight_decay=weight_decay, fused=True)


def create_scheduler(
    optimizer: torch.optim.Optimizer, schedule: ScheduleConfig, completed_steps: int = 0
) -> LambdaLR:
    """Returns the scheduler for `schedule.decay`, positioned after `completed_steps`."""
    decay = DECAY_FUNCTIONS[schedule.decay]
    step_count = max(1, schedule.steps)
    return LambdaLR(optimizer, lambda step: decay(step / step_count), completed_steps - 1)
