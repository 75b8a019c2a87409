"""Weights that were saved by the authors' released ME-D2N code."""

import hashlib
import io
import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from cdfsl_core.data.benchmarks.layouts import load_published_classes
from cdfsl_core.data.splits import SOURCE_SPLITS
from cdfsl_core.errors import InputError
from cdfsl_core.methods import Method
from cdfsl_core.methods.registry import resolve_stages
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.legacy_serialization import load_legacy_checkpoint
from cdfsl_core.runs.run import Run, create_model
from cdfsl_core.settings import Settings
from cdfsl_core.utils.device import select_device

PROTOCOL_NOTICE = (
    "This head was trained with its queries grouped by their true labels, one of each class to a "
    "graph, and can exploit that. 'published' keeps the grouping, as the paper does. 'blind' "
    "shuffles the queries, and is what the head scores on images whose labels nobody knows."
)
EDGE_NETWORK_NAMES = ["gnn.layer_w0", "gnn.layer_w1", "gnn.w_comp_last"]
BLOCK_LAYER_NAMES = {
    **{"first.0": "C1", "first.1": "BN1", "second.0": "C2", "second.1": "BN2"},
    **{"shortcut.0": "shortcut", "shortcut.1": "BNshortcut"},
}
RENAMES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [  # to the official names
    (r"gamma$", "weight"),
    (r"beta$", "bias"),
    (r"backbone\.stem\.0", "feature.trunk"),
    (
        r"backbone\.blocks\.(\d)\.0\.(\w+\.\d)",
        lambda match: f"feature.trunk.{int(match[1]) + 4}.{BLOCK_LAYER_NAMES[match[2]]}",
    ),
    (r"head\.project\.linear", "fc.0"),
    (r"head\.project", "fc.1"),
    (r"head\.edges\.(\d)", lambda match: EDGE_NETWORK_NAMES[int(match[1])]),
    (r"layers\.(\d)\.linear", lambda match: f"conv2d_{int(match[1]) + 1}"),
    (r"layers\.(\d)", lambda match: f"bn_{int(match[1]) + 1}"),
    (r"score", "conv2d_last"),
    (r"head\.hidden\.(\d)\.linear", r"gnn.layer_l\1.fc"),
    (r"head\.hidden\.(\d)", r"gnn.layer_l\1.bn"),
    (r"head\.output", "gnn.layer_last.fc"),
    (r"classifiers\.0", "classifier_source"),
    (r"classifiers\.1", "classifier_target"),
    (r"gates\.(\d)\.logits", r"mask_layer\1.mask"),
]


def is_checkpoint_path(backbone: str | Path) -> bool:
    """Returns whether the value `backbone` of `--backbone` means a file, and not a timm model."""
    path = Path(backbone).expanduser()
    return isinstance(backbone, Path) or path.is_file() or path.suffix in (".tar", ".pt", ".pth")


def get_official_name(name: str) -> str:
    """The official code's `state_dict` key for this package's key `name`."""
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


class OfficialCheckpoint:
    """A checkpoint of the official code: a pre-trained backbone, a teacher or a student.

    Args:
        path: A file of `torch.save`, from any PyTorch version. No code in it is run.

    Raises:
        InputError: The file is missing, damaged or not such a checkpoint.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        try:
            content = self.path.read_bytes()
            if content.startswith(b"PK"):  # a ZIP archive, the format since PyTorch 1.6
                saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            else:
                saved = load_legacy_checkpoint(content)
            self.state: dict[str, Tensor] = {
                name: tensor.detach() for name, tensor in saved["state"].items()
            }
        except Exception:  # unpickling raises many exception types on other files
            raise InputError(
                f"{path} is missing or damaged, holds more than weights, or was not saved by the "
                "released ME-D2N code. Give one of that code's checkpoints, such as 399.tar. "
                "For a run of cdfsl, give its directory."
            ) from None
        self.fingerprint = hashlib.sha256(content).hexdigest()[:16]

    def copy_into(self, model: Method, prefix: str = "") -> None:
        """Loads the weights of `model` whose names start with `prefix`.

        The file's other tensors have no effect: biases that a normalisation cancels, unused gates.

        Raises:
            InputError: The file lacks one of the weights, or has it in another shape.
        """
        weights = model.state_dict()
        for name, weight in weights.items():
            if not name.startswith(prefix) or name.endswith("num_batches_tracked"):
                continue
            official_name = get_official_name(name)
            official_weight = self.state.get(official_name, torch.empty(0))
            # The official code has 1x1 convolutions where this package has linear layers.
            if official_weight.squeeze().shape != weight.squeeze().shape:
                raise InputError(
                    f"{self.path} has no {official_name} of shape {tuple(weight.shape)}. "
                    "Give the weights of a whole ResNet-10 from the released ME-D2N code."
                )
            weights[name] = official_weight.reshape(weight.shape)
        model.load_state_dict(weights)

    def validate_backbone(self, method: str, settings: Settings) -> None:
        """Raises `InputError` unless this file can be the backbone of `method` with `settings`."""
        if "resnet10" not in resolve_stages(method) or settings.backbone != Settings().backbone:
            raise InputError(
                f"{self.path} is a full-width ResNet-10. Use it with --preset paper, for one of "
                "ME-D2N's methods."
            )
        self.copy_into(create_model("resnet10", settings, {"source": [""]}), "backbone.")

    def count_outputs(self, layer_name: str, default: int) -> int:
        """The output size of the official layer `layer_name`, or `default` if the file lacks it."""
        weight = self.state.get(f"{layer_name}.weight")
        return default if weight is None else len(weight)

    def to_run(self, device: str | None = None) -> Run:
        """The checkpoint as a run on `device`, in evaluation mode.

        The file records no settings, so they are the paper's, with mini-ImageNet as the source.
        """
        has_head = "gnn.layer_last.fc.weight" in self.state
        if "mask_layer4.mask" in self.state:
            method = "me-d2n"
        else:
            method = "st-net" if has_head else "resnet10"
        ways = self.count_outputs("gnn.layer_last.fc", default=5)
        settings = Settings().change({"ways": ways, "protocol": "published"})
        unnamed_classes = {
            "source": [""] * self.count_outputs("classifier_source", default=1),
            "auxiliary": [""] * self.count_outputs("classifier_target", default=1),
        }
        model = create_model(method, settings, unnamed_classes)
        self.copy_into(model, "" if has_head else "backbone.")
        published_classes = load_published_classes("mini-imagenet").values()
        classes = dict(zip(SOURCE_SPLITS, published_classes, strict=True))
        run_config = RunConfig(method, settings, {"source": "mini-imagenet"}, {}, classes)
        return Run(run_config, model.to(select_device(device)).eval(), [])
