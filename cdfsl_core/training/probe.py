"""A few steps of a method at a tiny size, whose numbers are the same on every machine.

They run in float64 on the CPU, so rounding differences between processors stay far below the digits
that `code_fingerprint` hashes. Any change here changes the fingerprints of stored runs.
"""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.methods import Method
from cdfsl_core.settings import Settings
from cdfsl_core.training.optimizers import DECAY_FUNCTIONS, create_optimizer

PROGRESS_VALUES = (0.0, 0.5, 0.999)
PROBE_LIMITS = {  # upper limits on the settings that set a step's cost
    "images.size": 16,
    "backbone.width": 4,
    "head.projection": 8,
    "head.width": 4,
    "dapn.discriminator_width": 16,
    "dapn.map_size": 16,
    "shots": 2,
    "queries": 2,
    "auxiliary.images": 2,
    "pretrain.batch": 4,
    "joint.batch": 4,
    "ours.batch": 4,
    "protonet.source_ways": 3,
    "prototypes.source_ways": 3,
    "prototypes.auxiliary_ways": 3,
}


class PortableFloat64Mode(TorchDispatchMode):
    """Replaces float32 with float64, and random operations that differ between processors."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") == torch.float32:
            kwargs["dtype"] = torch.float64
        args = [a.double() if getattr(a, "dtype", None) == torch.float32 else a for a in args]
        # On x86, MKL supplies these two with a generator of its own.
        if func is torch.ops.aten.bernoulli_.float:
            tensor, probability = args[0], args[1] if len(args) > 1 else 0.5
            return tensor.copy_(torch.rand(tensor.shape) < probability)
        if func is torch.ops.aten.exponential_.default:
            tensor, rate = args[0], args[1] if len(args) > 1 else 1
            return tensor.copy_(-torch.log1p(-torch.rand(tensor.shape)) / rate)
        return func(*args, **kwargs)


@contextmanager
def reproducible_float64() -> Iterator[None]:
    """Seeds every global generator and computes in float64, then restores the previous state."""
    previous_dtype = torch.get_default_dtype()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.enable_grad(),
            PortableFloat64Mode(),
        ):
            torch.set_default_dtype(torch.float64)
            torch.default_generator.manual_seed(0)
            random.seed(0)
            np.random.seed(0)
            yield
    finally:
        torch.set_default_dtype(previous_dtype)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def shrink_settings(settings: Settings, source_class_count: int) -> Settings:
    """Returns `settings` within PROBE_LIMITS, such that the same branches of the code run."""
    values = settings.flat()
    changes = {name: min(values[name] or limit, limit) for name, limit in PROBE_LIMITS.items()}
    if not settings.backbone.small_stem:
        changes["images.size"] *= 2  # the large stem halves the image once more
    outer_product_size = 8 * settings.backbone.width * source_class_count  # d_f * d_g
    if outer_product_size > settings.dapn.outer_product_limit:
        changes["dapn.outer_product_limit"] = 1
    return settings.change(changes)


def create_synthetic_data(settings: Settings) -> Splits:
    """Returns splits of noise images that are just large enough for `settings`."""
    size = settings.images.stored_size

    def create_set(name: str, class_count: int, image_count: int) -> ImageSet:
        contents = {f"{name}{index}": [""] * image_count for index in range(class_count)}
        shape = (class_count * image_count, size, size, 3)
        pixels = np.random.RandomState(class_count).randint(256, size=shape, dtype=np.uint8)
        return ImageSet(name, contents, lambda names: pixels)

    source = create_set("source", settings.ways + 2, settings.shots + settings.queries)
    auxiliary = create_set("auxiliary", settings.ways + 1, settings.auxiliary.images)
    return Splits(source, source, source, auxiliary, auxiliary, auxiliary, origin={})


def probe_training(model: Method, data: Splits) -> list[float]:
    """Trains `model` at each of PROGRESS_VALUES, and returns numbers that describe the result."""
    initial_weights = copy_weights(model)
    loader = BatchLoader(model.device, model.settings.images.size)
    optimizer = create_optimizer(model.train())
    rng = np.random.default_rng(0)
    values = [float(model.schedule.steps)]
    for progress in PROGRESS_VALUES if model.schedule.steps else ():
        loss = model(loader(model.sample_batch(rng)), progress)["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        values.append(loss.item())
    model.eval().on_train_end()
    weights = zip(copy_weights(model), initial_weights, strict=True)
    changes = [final - initial for final, initial in weights]
    decay = DECAY_FUNCTIONS[model.schedule.decay]
    decay_integral = sum(decay(index / 100) for index in range(100))
    return [*values, decay_integral, project_tensors(initial_weights), project_tensors(changes)]


@torch.no_grad()
def probe_testing(model: Method, data: Splits) -> list[float]:
    """Returns a number that describes the logits of one episode, with perturbed weights."""
    for parameter in model.parameters():
        parameter.add_(0.01 * torch.randn(parameter.shape))  # zero weights would hide their inputs
    settings = model.settings
    episode = EpisodeSampler(data.source, settings.ways, settings.shots, 1)(
        np.random.default_rng(0)
    )
    features = model.eval().extract_features(model.load_images(data.source, episode.items))
    logits = model.compute_logits(*episode.split_support_query(features[None], dim=1))
    return [project_tensors([logits])]


def copy_weights(model: Method) -> list[Tensor]:
    """Returns the floating-point state of `model`, with zeros for infinities such as a mask's."""
    tensors = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    return [tensor.masked_fill(tensor.isinf(), 0) for tensor in tensors]


def project_tensors(tensors: Iterable[Tensor]) -> float:
    """Returns a fixed linear function of all values. The tensors' names and order do not matter."""
    return sum(float(t.flatten().double() @ torch.arange(float(t.numel())).cos()) for t in tensors)
