"""A frozen timm model as a run, so that it is scored like one."""

from pathlib import Path

import torch

from cdfsl_core.data.splits import ICONS
from cdfsl_core.errors import InputError
from cdfsl_core.methods.backbones import use_timm_backbone
from cdfsl_core.models.timm_models import resolve_timm_name
from cdfsl_core.presets import preset
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import SHIPPED_RUNS, Run, create_model
from cdfsl_core.utils.device import select_device


def is_timm_name(run: str) -> bool:
    """Returns whether the argument `run` means a timm model. An existing directory comes first.

    Raises:
        InputError: It is a bare name of neither a directory, a shipped run's method nor a model.
    """
    if Path(run).expanduser().exists() or run.startswith(f"{ICONS}/"):
        return False
    try:
        return resolve_timm_name(run) is not None
    except InputError:
        if (SHIPPED_RUNS / run).exists():  # opening it as a run suggests "icons/NAME"
            return False
        raise


def load_timm_run(
    name: str,
    target: str | None = None,
    image_size: int | None = None,
    device: str | torch.device | None = None,
) -> Run:
    """Returns the pre-trained timm model `name` as a run that classifies with prototypes.

    Args:
        name: `NAME`, `timm/NAME` or `hf-hub:OWNER/NAME`.
        target: The data that it will be tested on. As in `cdfsl train`, the icons (the default)
            select the episodes of the preset `tutorial`, and other data those of `laptop`.
        image_size: The side of its input. By default, the model's own.
        device: Where to put the model. By default, the best device.
    """
    preset_name = "tutorial" if target in (None, ICONS) else "laptop"
    settings = use_timm_backbone(preset(preset_name, "me-d2n"), name)
    if image_size is not None:
        settings = settings.change({"images.size": image_size})
    model = create_model("resnet10", settings, {"source": [""]}, pretrained=True)
    config = RunConfig("resnet10", settings, {"target": ICONS}, fingerprints={}, classes={})
    return Run(config, model.to(select_device(device)).eval(), history=[])
