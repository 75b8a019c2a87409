"""What every method provides: a model, its loss for a batch and its logits for an episode."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import torch
from pydantic.alias_generators import to_snake
from torch import Tensor, nn

from cdfsl_core.data.augment import preprocess_images
from cdfsl_core.data.batches import Batch
from cdfsl_core.data.episodes import EpisodeSampler, MinibatchSampler
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError
from cdfsl_core.models.gate import TARGET
from cdfsl_core.models.heads import prototype_logits
from cdfsl_core.models.resnet import ResNet
from cdfsl_core.settings import AugmentationConfig, ScheduleConfig, Settings
from cdfsl_core.utils.device import move_to_device

Losses = dict[str, Tensor]  # scalars; "loss" is minimised, and all go into the history
Samplers = dict[str, EpisodeSampler | MinibatchSampler]
Progress = float | Tensor  # from 0 to 1 over a run; a scalar tensor in accelerated training

TASK_KEYS = ("ways", "shots", "queries", "protocol", "augmentation", "auxiliary")
CPU_BATCH_PIXELS = 2**18  # in inference; the activations stay in the processor's cache
GPU_BATCH_PIXELS = 2**23  # enough to occupy a large GPU, with about 2 GB of activations


@dataclass(frozen=True)
class MethodContext:
    """Everything that a method is built from.

    Args:
        settings: The task and the hyperparameters.
        backbone: The feature extractor, which the method trains: a `ResNet` or a `TimmBackbone`.
            A method that does not address its blocks takes any module with `num_features`.
        class_counts: The number of classes in each of the method's `training_splits`.
        data: The splits for `sample_batch`. Testing and external data loaders need none.
        stages: The trained `prerequisites` by name. Testing needs none.
    """

    settings: Settings
    backbone: ResNet
    class_counts: Mapping[str, int]
    data: Splits | None = None
    stages: Mapping[str, Method] = field(default_factory=dict)


class Method(nn.Module):
    """The base class of few-shot methods. docs/add-a-method.md shows a subclass.

    In each step, the training loop calls `sample_batch`, loads and augments the batch on the
    model's device, and calls `compute_loss`. Testing calls `extract_features` once per image, and
    `compute_logits` for each episode.
    """

    family: ClassVar[str] = "me-d2n"  # the paper whose backbone and preset it uses
    prerequisites: ClassVar[tuple[str, ...]] = ()  # the stages that are trained before it
    teacher_stages: ClassVar[tuple[str, ...]] = ()  # the prerequisites that it keeps as `teachers`
    training_splits: ClassVar[tuple[str, ...]] = ("source",)  # fields of `Splits`
    config_class: ClassVar[type | None] = None  # a dataclass of its own settings
    schedule_key: ClassVar[str] = ""  # the group with its schedule; by default, its own
    config_keys: ClassVar[tuple[str, ...]] = TASK_KEYS  # other settings that affect its weights
    transductive: ClassVar[bool] = False  # whether one query can change another's prediction

    def __init__(self, context: MethodContext) -> None:
        super().__init__()
        self.settings = self.extend_settings(context.settings)
        self.backbone = context.backbone
        self.class_counts = context.class_counts
        self.data = restrict_splits(context.data, type(self)) if context.data else None
        self.samplers = self.create_samplers(self.data) if self.data else {}
        # In a list, teachers are not submodules: never trained, saved or put in training mode.
        self.teachers = [
            context.stages[name].eval() for name in self.teacher_stages if context.stages
        ]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Makes `to`, `cuda` and `double` convert the teachers too."""
        for teacher in self.teachers:
            teacher._apply(fn)
        return super()._apply(fn, recurse)

    # Settings

    @classmethod
    def get_config_key(cls) -> str:
        """Returns the name of its own settings group, or "" if it has none.

        The group is named after the class that sets `config_class`: `my_method` for `MyMethod`.
        """
        owner = next(base for base in cls.__mro__ if "config_class" in vars(base))
        return to_snake(owner.__name__) if cls.config_class else ""

    @classmethod
    def get_schedule_key(cls) -> str:
        """Returns the name of the settings group that holds its schedule."""
        if cls.schedule_key:
            return cls.schedule_key
        if cls.config_class and issubclass(cls.config_class, ScheduleConfig):
            return cls.get_config_key()
        raise InputError(
            f"{cls.__name__} has no schedule. Set its config_class to a dataclass that derives "
            "from ScheduleConfig, or its schedule_key to a group of settings such as 'joint'."
        )

    @classmethod
    def extend_settings(cls, settings: Settings) -> Settings:
        """Returns `settings` with the method's own group, at its defaults if it was absent."""
        key = cls.get_config_key()
        if cls.config_class is None or key in dict(settings.extra_groups):
            return settings
        try:
            config = cls.config_class()
        except TypeError as error:
            raise InputError(
                f"Give every field of {cls.__name__}.config_class a default."
            ) from error
        return settings.add_group(key, config)

    @property
    def config(self) -> Any:
        """Its own settings: an instance of `config_class`."""
        return self.settings.get_group(self.get_config_key())

    @property
    def schedule(self) -> ScheduleConfig:
        """The length and the optimizer of its training."""
        return self.settings.get_group(self.get_schedule_key())

    # Training

    def initialize_from(self, stages: Mapping[str, Method]) -> None:
        """Copies the backbone's weights from the first of the trained prerequisites."""
        self.backbone.load_state_dict(stages[self.prerequisites[0]].backbone.state_dict())

    def create_samplers(self, data: Splits) -> Samplers:
        """Returns a sampler for each entry of a batch. Samplers refuse data that is too small."""
        return {}

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Returns one step's image samples or tensors by name. This is the only use of `rng`."""
        return {name: sampler.sample_images(rng) for name, sampler in self.samplers.items()}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Returns the losses of one step.

        Args:
            batch: The entries of `sample_batch`, as episodes and minibatches of images.
            progress: The fraction of the run that is complete.
        """
        raise NotImplementedError

    def forward(self, batch: Batch, progress: Progress = 0.0) -> Losses:
        """Calls `compute_loss`. DistributedDataParallel and torch.compile wrap only `forward`."""
        return self.compute_loss(batch, progress)

    def get_learning_rate(self, parameter_name: str) -> float:
        """Returns the peak learning rate of one parameter."""
        return self.schedule.lr

    def get_logged_metrics(self) -> dict[str, Tensor]:
        """Returns values to keep in the history beside the losses."""
        return {}

    def on_train_end(self) -> None:
        """Runs after the last step, in evaluation mode."""

    # Testing

    def extract_features(self, images: Tensor, domain: int = TARGET) -> Tensor:
        """Images (B, 3, H, W) from `domain` (SOURCE or TARGET) -> features (B, D)."""
        return self.backbone(images)

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Features of supports (E, N, K, D) and queries (E, M, D) -> logits (E, M, N).

        It never sees the queries' labels.
        """
        return prototype_logits(support, query)

    @property
    def episode_batch_size(self) -> int:
        """E in testing. A transductive head's pairs of nodes take far more memory than features."""
        if self.device.type == "cpu":
            return 2 if self.transductive else 32
        return 32 if self.transductive else 256

    # Loading images

    @property
    def device(self) -> torch.device:
        """The device of its parameters."""
        return next(self.parameters()).device

    def load_images(
        self, images: ImageSet, indices: Tensor, augmentation: AugmentationConfig | None = None
    ) -> Tensor:
        """(B,) indices into `images` -> network input (B, 3, H, W) on the model's device."""
        pixels = move_to_device(images.pixels(indices), self.device)
        return preprocess_images(pixels, self.settings.images.size, augmentation)

    def iterate_batches(self, images: ImageSet) -> Iterator[Tensor]:
        """Yields a whole set in order, unaugmented, as batches (B, 3, H, W) of a bounded size."""
        pixel_count = CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS
        batch_size = 16 + pixel_count // self.settings.images.size**2
        for indices in torch.arange(len(images)).split(batch_size):
            yield self.load_images(images, indices)

    @torch.no_grad()
    def extract_frozen_features(self, images: ImageSet) -> Tensor:
        """Returns a trained stage's features (images, D) of a whole set, for a later stage."""
        return torch.cat([self.extract_features(batch) for batch in self.iterate_batches(images)])


class UndeclaredSplit:
    """Replaces a split that a method has not declared, and raises `message` on any use."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # copy and pickle look for special methods
            raise AttributeError(name)
        raise InputError(self.message)


def restrict_splits(data: Splits, method_class: type[Method]) -> Splits:
    """Returns only the method's `training_splits` of `data`, since its run records no others."""
    replacements: dict[str, Any] = {}
    for name in vars(data).keys() - {"origin", *method_class.training_splits}:
        message = f"{method_class.__name__} uses the split '{name}'. Add it to its training_splits."
        replacements[name] = UndeclaredSplit(message)
    return replace(data, **replacements)
