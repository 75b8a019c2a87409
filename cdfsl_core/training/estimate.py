"""How long a stage will train, from timed steps of a separate, untrained model."""

import math
from collections.abc import Callable
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.data.splits import Splits
from cdfsl_core.methods import get_method
from cdfsl_core.methods.competitors.ppa import PPA
from cdfsl_core.methods.teachers import HeadWarmUp
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import create_model, create_untrained_model
from cdfsl_core.training.optimizers import create_optimizer
from cdfsl_core.utils.torch_state import fork_generators

MAX_TIMED_CALLS = 3
TIMING_BUDGET_SECONDS = 1  # for one function; a call that has started is completed


def estimate_seconds(
    config: RunConfig, data: Splits, device: torch.device, step_count: int
) -> float:
    """Returns the time for `step_count` steps of the stage `config`, without acceleration.

    The earlier stages need not be trained. torch's generators are left as they were.
    """
    with fork_generators(device), torch.inference_mode(False), torch.enable_grad():
        setup_seconds = 0.0
        if issubclass(get_method(config.method).model, HeadWarmUp | PPA):
            # Without its prerequisite, it skips the extraction of the source's features.
            model = create_model(config.method, config.settings, config.classes, data).to(device)
            feature_shape = len(data.source), model.backbone.num_features
            model.register_buffer("source_features", torch.rand(feature_shape, device=device))
            if isinstance(model, PPA):
                model.register_buffer("class_means", model.source_features[data.source.starts])
            images = next(model.iterate_batches(data.source))
            extract_features = torch.no_grad()(model.eval().extract_features)
            batch_seconds = time_function(lambda: extract_features(images), device)
            setup_seconds = batch_seconds * len(data.source) / len(images)
        else:
            model = create_untrained_model(config.method, config.settings, data).to(device)

        loader = BatchLoader(device, config.settings.images.size)
        optimizer = create_optimizer(model.train())
        rng = np.random.default_rng(0)

        def take_step() -> Tensor:
            loss = model(loader(model.sample_batch(rng)), 0.5)["loss"]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss

        return setup_seconds + step_count * time_function(take_step, device)


def time_function(function: Callable[[], Tensor], device: torch.device) -> float:
    """Returns the shortest time of a few calls of `function`, which computes on `device`."""
    if device.type != "cpu":
        function().cpu()  # the first call on a GPU loads kernels and uploads the images
    shortest_seconds = math.inf
    deadline = monotonic() + TIMING_BUDGET_SECONDS
    for _ in range(MAX_TIMED_CALLS):
        start = monotonic()
        function().cpu()  # the copy waits for the device
        shortest_seconds = min(shortest_seconds, monotonic() - start)
        if monotonic() > deadline:
            break
    return shortest_seconds
