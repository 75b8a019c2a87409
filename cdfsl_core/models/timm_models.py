"""Names, downloads and validation of pretrained timm models."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
lazy import timm  # a slow import, which runs on our ResNet do not need

from cdfsl_core.data.augment import MEAN, STD
from cdfsl_core.errors import InputError, make_unknown_name_error

HUB_PREFIX = "hf-hub:"
VIT_INPUT_SIZE = 224


def resolve_timm_name(model: str) -> str | None:
    """Converts a model name into the form that timm accepts.

    Args:
        model: `NAME`, `timm/NAME`, `hf-hub:OWNER/NAME`, or a path.

    Returns:
        The name in timm's registry, or else the `hf-hub:` name. None if `model` is a path.

    Raises:
        InputError: If a name without `hf-hub:` is not a pretrained model in the registry.
    """
    is_hub_name = model.startswith(HUB_PREFIX)
    name = model.removeprefix(HUB_PREFIX).removeprefix("timm/")
    if not is_hub_name and Path(name).name != name:
        return None
    tagged_names = timm.list_pretrained()
    if name in tagged_names or name in {tagged.split(".")[0] for tagged in tagged_names}:
        return name
    if is_hub_name:
        return model
    remedy = "Give a pretrained timm model, or a run's directory."
    raise make_unknown_name_error("model", name, tagged_names, remedy)


def get_repository_id(name: str) -> str:
    """Returns the Hugging Face repository of the timm model `name`."""
    if name.startswith(HUB_PREFIX):
        return name.removeprefix(HUB_PREFIX)
    config: Any = timm.get_pretrained_cfg(name)
    return config.hf_hub_id


def get_full_timm_name(model: str) -> str:
    """Returns `resolve_timm_name(model)` with the tag of its weights, as in `resnet18.a1_in1k`.

    Raises:
        InputError: If `model` is not a pretrained timm model.
    """
    name = resolve_timm_name(model)
    if name is None:
        raise InputError(f"{model} is not a file or a timm model. Write NAME or hf-hub:OWNER/NAME.")
    if name.startswith(HUB_PREFIX) or "." in name:
        return name
    config: Any = timm.get_pretrained_cfg(name)
    return f"{name}.{config.tag}" if config.tag else name


def read_model_config(name: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Returns the pretrained configuration, architecture and arguments of the model `name`."""
    if name.startswith(HUB_PREFIX):
        return timm.models.load_model_config_from_hf(get_repository_id(name))
    config: Any = timm.get_pretrained_cfg(name)
    return config.to_dict(), name.partition(".")[0], {}


def is_vision_transformer(architecture: str) -> bool:
    """Returns whether `architecture` is one of timm's plain vision transformers."""
    return timm.models.is_model_in_modules(architecture, ["vision_transformer"])


@lru_cache(maxsize=4)  # a `hf-hub:` name costs a request, and a run builds many models
def describe_architecture(name: str) -> dict[str, Any]:
    """Returns what rebuilds the timm model `name` without the hub, as JSON values.

    Raises:
        InputError: If `name` is unknown, or its configuration cannot be downloaded.
    """
    name = get_full_timm_name(name)
    with report_download_errors(name):
        config, architecture, arguments = read_model_config(name)
    return {
        "name": architecture,
        "arguments": arguments,
        "fixed_size": bool(config.get("fixed_input_size")),
        "mean": list(config.get("mean", MEAN)),
        "std": list(config.get("std", STD)),
    }


def create_timm_model(architecture: dict[str, Any], size: int) -> Any:
    """Returns a model with random weights and no classifier, without using the hub.

    Args:
        architecture: A result of `describe_architecture`.
        size: The side of the input in pixels.

    Raises:
        InputError: If timm lacks the architecture, or the model rejects `size`.
    """
    name = architecture["name"]
    if not timm.is_model(name):
        raise InputError(f"timm {timm.__version__} has no architecture {name}. Upgrade timm.")
    arguments = architecture["arguments"] | {"num_classes": 0}
    if architecture["fixed_size"] or is_vision_transformer(name):
        arguments["img_size"] = size
    try:
        # Unlike `timm.create_model`, this takes no argument that names a file or a repository.
        network = timm.models.model_entrypoint(name)(pretrained=False, **arguments)
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"{name} rejects a {size} x {size} image ({error}). Change images.size."
        ) from error
    return network


def download_timm_model(name: str, size: int | None = None) -> tuple[Any, int]:
    """Returns the pretrained model `name` without its classifier, and its input size in pixels.

    With `size`, that is the input size, and position embeddings are resampled to it.
    """
    config, architecture, _ = read_model_config(name)
    if is_vision_transformer(architecture):
        size = size or VIT_INPUT_SIZE
    has_fixed_size = is_vision_transformer(architecture) or config.get("fixed_input_size")
    arguments: dict[str, Any] = {"img_size": size} if size and has_fixed_size else {}
    network: Any = timm.create_model(name, pretrained=True, num_classes=0, **arguments)
    return network, size or network.pretrained_cfg["input_size"][-1]


@contextmanager
def report_download_errors(name: str) -> Iterator[None]:
    """Turns any failure of the block, which downloads the model `name`, into an InputError."""
    command = f"hf download {get_repository_id(name)}"
    command += "" if name.startswith(HUB_PREFIX) else " model.safetensors"
    try:
        yield
    except SafetensorError as error:
        raise InputError(
            f"The downloaded weights of {name} are damaged. Run `{command} --force-download`."
        ) from error
    except Exception as error:  # the hub client, its HTTP library and timm share no base class
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"Cannot load {name} as a timm model ({reason}). With a network, run `{command}`, "
            "here or on another machine whose Hugging Face cache you then copy. "
            "The model icons/dapn needs no download."
        ) from error


def compute_weights_fingerprint(name: str) -> str:
    """Returns a hash of the downloaded weights of the timm model `name`."""
    with torch.random.fork_rng(devices=[]):
        network, _ = load_timm_model(get_full_timm_name(name))
    digest = hashlib.sha256()
    for parameter_name, parameter in sorted(network.named_parameters()):
        if parameter_name != "pos_embed":  # it is resampled, which processors round differently
            digest.update(parameter.detach().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def load_timm_model(name: str, size: int | None = None) -> tuple[Any, int]:
    """Loads a pretrained model, and checks that it returns one feature vector per image.

    Args:
        name: A result of `resolve_timm_name`.
        size: The side of the input in pixels. By default, the model's own.

    Returns:
        The model, in evaluation mode on the CPU, and the side of its input in pixels.

    Raises:
        InputError: If the download fails, the weights are damaged or the model is unsuitable.
    """
    with report_download_errors(name):
        network, size = download_timm_model(name, size)

    remedy = "Choose a model that pools an RGB image into one feature vector."
    try:
        with torch.no_grad():
            output = network.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} rejects a {size} x {size} image ({error}). {remedy}") from error
    if not isinstance(output, torch.Tensor) or output.ndim != 2:
        raise InputError(f"{name} returns tokens or feature maps. {remedy}")
    return network, size
