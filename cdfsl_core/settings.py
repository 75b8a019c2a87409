"""Every setting, as frozen dataclasses. The defaults are the published values."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from cdfsl_core.errors import InputError, make_unknown_name_error

Probability = Annotated[float, Field(ge=0, le=1)]
AtLeastTwo = Annotated[int, Field(ge=2)]
Protocol = Literal["blind", "published"]
Decay = Literal["constant", "cosine", "inverse", "steps"]
OptimizerName = Literal["adam", "sgd"]


def validate_protocol(protocol: str) -> None:
    """Raises an InputError unless `protocol` is "blind" or "published"."""
    if protocol not in get_args(Protocol):
        raise InputError(f"Setting protocol={protocol} is wrong: use 'blind' or 'published'.")


@dataclass(frozen=True)
class ImageConfig:
    """The size of the images, in pixels."""

    size: Annotated[int, Field(ge=16)] = 224  # what the network sees
    margin: Annotated[float, Field(ge=1)] = 1.15  # stored size / size; tests crop the centre

    @property
    def stored_size(self) -> int:
        """The side of a decoded image, before cropping."""
        return int(self.size * self.margin)


@dataclass(frozen=True)
class BackboneConfig:
    """The built-in ResNet's shape, or a pre-trained timm model and how it is fine-tuned."""

    width: PositiveInt = 64  # filters in block 1; each later block doubles them
    small_stem: bool = False  # a 3x3 stem without pooling, for tiny images
    name: str | None = None  # a timm model, which replaces the ResNet
    frozen_blocks: Annotated[int, Field(ge=0, le=4)] = 0  # of that model, counted from the first
    lr_scale: PositiveFloat = 1  # multiplies that model's learning rate
    update_statistics: bool = False  # does its BatchNorm train on the statistics of each batch?


@dataclass(frozen=True)
class AugmentationConfig:
    """The random transformations of training images."""

    min_area: Annotated[float, Field(gt=0, le=1)] = 0.08  # of the random crop
    max_aspect: Annotated[float, Field(ge=1)] = 4 / 3
    rotation: NonNegativeFloat = 0  # degrees either way
    flip: bool = True
    jitter: Probability = 0.4  # brightness, contrast and saturation
    hue: Probability = 0  # largest hue rotation, as a fraction of 360°
    shuffle_channels: Probability = 0  # probability
    grey: Probability = 0  # probability
    vary_classes: bool = False  # one random rotation and channel order per class of an episode


@dataclass(frozen=True)
class AuxiliaryConfig:
    """The labelled images from the target domain."""

    images: PositiveInt = 5  # per class
    overlap: bool = True  # may one image be both a support and a query of an episode?
    draw: NonNegativeInt | Literal["seed"] = 0  # which random selection; "seed" follows `seed`


@dataclass(frozen=True)
class ValidationConfig:
    """Scoring on the validation classes while a run trains. Its earlier stages are not scored."""

    count: NonNegativeInt = 0  # evenly spaced, with the last one after the last step
    episodes: AtLeastTwo = 200
    keep_best: bool = False  # end with the weights that scored best instead of the last ones


@dataclass(frozen=True)
class ScheduleConfig:
    """The length and the optimizer of one training stage."""

    steps: NonNegativeInt = 40_000
    optimiser: OptimizerName = "adam"  # SGD has Nesterov momentum 0.9
    lr: PositiveFloat = 1e-3
    decay: Decay = "constant"
    weight_decay: NonNegativeFloat = 0


@dataclass(frozen=True)
class ClassificationConfig(ScheduleConfig):
    """A stage that trains a classifier on minibatches."""

    steps: NonNegativeInt = 960_000  # 400 epochs of mini-ImageNet
    batch: AtLeastTwo = 16
    augmentation: AugmentationConfig = AugmentationConfig()


@dataclass(frozen=True)
class JointConfig(ClassificationConfig):
    """The joint classifier."""

    steps: NonNegativeInt = 40_000
    batch: AtLeastTwo = 128
    auxiliary_only: bool = False  # plain fine-tuning, without the source's images


@dataclass(frozen=True)
class OursConfig(ClassificationConfig):
    """Our recipe. The switches give its ablations."""

    steps: NonNegativeInt = 40_000
    batch: AtLeastTwo = 128
    decay: Decay = "cosine"
    scale: PositiveFloat = 16  # multiplies the cosines
    turns: bool = True  # is each 90° rotation of a class a class of its own?
    paint: Probability = 0  # probability of filling an image with random colours
    outline: Probability = 0  # probability of keeping only its edges
    views: Annotated[int, Field(ge=1, le=4)] = 4  # rotations in test-time augmentation
    block3: bool = True  # do block 3's features join block 4's?
    whitening: bool = True


@dataclass(frozen=True)
class HeadConfig(ScheduleConfig):
    """The graph head, and its warm-up on frozen features."""

    steps: NonNegativeInt = 0
    projection: PositiveInt = 128
    width: AtLeastTwo = 96


@dataclass(frozen=True)
class StudentConfig(ScheduleConfig):
    """ME-D2N's student."""

    gated_blocks: Annotated[int, Field(ge=0, le=4)] = 2  # counted from the last
    gate_lr: PositiveFloat = 1e-3
    tau: PositiveFloat = 1  # Gumbel-softmax temperature
    shared_draw: bool = (
        False  # one Gumbel sample for both domains, so their gates are complementary
    )
    temperature: PositiveFloat = 5  # distillation temperature
    cosine_scale: PositiveFloat = 1  # multiplies the global classifiers' logits
    lambda1: Probability = 0.2  # source against target, Eq. 3-5
    lambda2: NonNegativeFloat = 0.05  # episode loss, Eq. 6
    lambda3: NonNegativeFloat = 0.05  # global loss, Eq. 6
    lambda4: NonNegativeFloat = 0.2  # standard path, Eq. 7


@dataclass(frozen=True)
class ProtoNetConfig(ScheduleConfig):
    """Episodic training of ProtoNet."""

    steps: NonNegativeInt = 10_000
    optimiser: OptimizerName = "sgd"
    decay: Decay = "inverse"
    weight_decay: NonNegativeFloat = 0.01
    temperature: PositiveFloat = 1  # divides the squared distances in the losses
    source_ways: AtLeastTwo = 20  # N_sc


@dataclass(frozen=True)
class PrototypesConfig(ProtoNetConfig):
    """Episodic training of FSL and DAPN, which add an auxiliary episode to each step."""

    auxiliary_ways: AtLeastTwo | None = None  # N_dc; None means `ways`
    auxiliary_shots: PositiveInt | None = None  # None means `shots`
    auxiliary_queries: PositiveInt | None = None  # None means `queries`


@dataclass(frozen=True)
class AlignmentConfig:
    """DAPN's parts. The switches give the paper's ablations."""

    prototypes: bool = True  # L_ps and L_pd
    autoencoder: bool = True
    attention: bool = True
    confusion: bool = True  # L_dc
    discrimination: bool = True  # L_ds
    conditioning: bool = True  # do the discriminators see g?
    entropy_weights: bool = True
    reweighting: bool = True
    identity_start: bool = False  # start the embedding module as f = f~
    reversal: NonNegativeFloat = 1  # the strength that the gradient reversal grows to
    separation: NonNegativeFloat = 1  # scales the gradient of L_ds on its way into the backbone
    discriminator_width: PositiveInt = 1024
    outer_product_limit: PositiveInt = 4096  # d_feat in Eq. 6
    map_size: PositiveInt = 1024  # d in Eq. 6
    new_layer_lr: PositiveFloat = 10  # multiplies the learning rate outside the backbone


@dataclass(frozen=True)
class Settings:
    """The task, and a group of settings for each stage. docs/settings.md describes them."""

    seed: NonNegativeInt = 0
    ways: AtLeastTwo = 5  # N
    shots: PositiveInt = 5  # K
    queries: PositiveInt = 16  # Q, per class, in training
    test_queries: PositiveInt = 15
    protocol: Protocol = "blind"
    images: ImageConfig = ImageConfig()
    backbone: BackboneConfig = BackboneConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    auxiliary: AuxiliaryConfig = AuxiliaryConfig()
    validation: ValidationConfig = ValidationConfig()
    pretrain: ClassificationConfig = ClassificationConfig()
    joint: JointConfig = JointConfig()
    ours: OursConfig = OursConfig()
    head: HeadConfig = HeadConfig()
    st_net: ScheduleConfig = ScheduleConfig()
    tt_net: ScheduleConfig = ScheduleConfig()
    m_base: ScheduleConfig = ScheduleConfig()
    student: StudentConfig = StudentConfig()
    protonet: ProtoNetConfig = ProtoNetConfig()
    prototypes: PrototypesConfig = PrototypesConfig()
    dapn: AlignmentConfig = AlignmentConfig()
    extra_groups: tuple[tuple[str, Any], ...] = ()  # (name, dataclass) for users' own methods

    def __post_init__(self) -> None:
        validate_protocol(self.protocol)

    def get_group(self, name: str) -> Any:
        """Returns the group of settings called `name`, whether built in or added."""
        return dict(self.extra_groups).get(name) or getattr(self, name)

    def add_group(self, name: str, config: Any) -> Settings:
        """Returns a copy that has the dataclass instance `config` as the group `name`."""
        if hasattr(self, name):
            raise InputError(
                f"'{name}' is a built-in setting, so it cannot name a method's own group. "
                "Rename the method's class."
            )
        groups = dict(self.extra_groups) | {name: config}
        return replace(self, extra_groups=tuple(sorted(groups.items())))

    def to_dict(self) -> dict[str, Any]:
        """Returns the values, with a nested dictionary for each group."""
        values = asdict(self)
        extra_groups = values.pop("extra_groups")
        return values | dict(extra_groups)

    def flat(self) -> dict[str, Any]:
        """Returns every value under its dotted name, such as `student.steps`."""
        return flatten_dict(self.to_dict())

    def change(self, changes: dict[str, Any]) -> Settings:
        """Returns a validated copy with some values replaced.

        Args:
            changes: New values by dotted name, such as `{"student.steps": 50}`. Text is
                converted to the setting's type.

        Raises:
            InputError: A name is unknown, or a value is of the wrong type or out of range.
        """
        values = self.to_dict()
        known_names = flatten_dict(values)
        for name, value in changes.items():
            if name not in known_names:
                raise make_unknown_name_error("setting", name, known_names)
            *group_names, field_name = name.split(".")
            group = values
            for group_name in group_names:
                group = group[group_name]
            group[field_name] = value
        extra_groups = tuple(
            (name, validate_config(type(config), values.pop(name), prefix=f"{name}."))
            for name, config in self.extra_groups
        )
        return replace(validate_config(Settings, values), extra_groups=extra_groups)


@cache
def get_validator(config_class: Any) -> TypeAdapter:
    """Returns pydantic's validator for a dataclass of settings."""
    # pydantic takes a `config` only for a type that has none of its own, such as a tuple.
    return TypeAdapter(tuple[config_class], config=ConfigDict(allow_inf_nan=False))


def validate_config(config_class: Any, values: dict[str, Any], prefix: str = "") -> Any:
    """Builds a `config_class` from nested `values`. Errors name a setting after `prefix`."""
    try:
        (config,) = get_validator(config_class).validate_python([values])
    except ValidationError as error:
        first_error = error.errors()[0]
        name = prefix + ".".join(map(str, first_error["loc"][1:]))
        raise InputError(
            f"Setting {name}={first_error['input']} is wrong: {first_error['msg']}."
        ) from None
    return config


def flatten_dict(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the leaves of nested dictionaries under dotted names that start with `prefix`."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat_values |= flatten_dict(value, f"{prefix}{key}.")
        else:
            flat_values[prefix + key] = value
    return flat_values
