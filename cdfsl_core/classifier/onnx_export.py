"""A fitted classifier as one ONNX file, with its backbones, preprocessing and labels."""

import copy
import json
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.classifier.embeddings import FeatureExtractor
from cdfsl_core.classifier.familiarity import SupportIndex
from cdfsl_core.classifier.head import ClassifierHead
from cdfsl_core.classifier.precision import use_float32
from cdfsl_core.classifier.predictor import compute_predictions
from cdfsl_core.errors import InputError
from cdfsl_core.utils.output_paths import check_writable_directory
from cdfsl_core.utils.storage import atomic_write

try:
    import onnx
    import onnxscript  # noqa: F401 (torch's exporter needs it)
except ImportError as error:
    raise InputError(
        'Exporting needs ONNX. In the cdfsl checkout, run `pip install ".[onnx]"`.'
    ) from error

PRODUCER_NAME = "cdfsl"
PRODUCER_OFFSET = 4  # in bytes: after the IR version, and this field's tag and length
OPSET_VERSION = 18  # the first with antialiased resizing
OUTPUT_NAMES = ("class_index", "probabilities", "similarity", "is_unfamiliar")
INPUT_DESCRIPTION = "uint8 (batch, height, width, 3): upright sRGB pixels, of any size"


def resize_images(images: Tensor, size: int) -> Tensor:
    """Resizes uint8 `images` (B, H, W, 3) to (B, size, size, 3), as Pillow's bicubic filter does.

    Like Pillow, it resizes the rows and then the columns, and rounds after each.
    """
    x = images.permute(0, 3, 1, 2).float()
    for shape in [(x.shape[2], size), (size, size)]:
        x = F.interpolate(x, shape, mode="bicubic", antialias=True).round().clamp(0, 255)
    return x.permute(0, 2, 3, 1).to(torch.uint8)


class ExportedClassifier(nn.Module):
    """The path from pixels to predictions, on the CPU. The arguments are as for `export_onnx`."""

    def __init__(
        self, extractor: FeatureExtractor, head: ClassifierHead, supports: SupportIndex | None
    ) -> None:
        super().__init__()
        encoders = [
            replace(encoder, network=copy.deepcopy(encoder.network).cpu())
            for encoder in extractor.encoders
        ]
        self.networks = nn.ModuleList(encoder.network for encoder in encoders)
        self.extractor = FeatureExtractor(tuple(encoders))
        self.head = head
        self.supports = supports

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Maps uint8 `images` (B, H, W, 3) to class indices, probabilities and similarities."""
        pixels = {size: resize_images(images, size) for size in self.extractor.sizes}
        features = self.extractor(pixels, use_cache=False)
        predictions = compute_predictions(self.head, self.supports, features)
        outputs = (predictions.logits.argmax(1), predictions.logits.softmax(1))
        if predictions.similarities is None or predictions.is_unfamiliar is None:
            return outputs
        return (*outputs, predictions.similarities, predictions.is_unfamiliar)


def check_export_path(path: Path) -> None:
    """Raises `InputError` unless `path` is writable, and absent, empty or an earlier export."""
    if path.exists():
        start = b"directory"
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(PRODUCER_OFFSET + len(PRODUCER_NAME))
        if start and start[PRODUCER_OFFSET:] != PRODUCER_NAME.encode():
            raise InputError(f"{path} exists and is not an exported classifier. Give another file.")
    check_writable_directory(path.resolve().parent)


def add_label_output(model: Any, classes: np.ndarray) -> None:
    """Adds the output `label` (B,) to the ONNX `model`: the text of `classes[class_index]`."""
    # ONNX strings must be valid UTF-8, which a directory's name need not be.
    texts: Any = [str(label).encode(errors="backslashreplace") for label in classes.tolist()]
    string_type = onnx.TensorProto.STRING
    graph = model.graph
    graph.initializer.append(onnx.helper.make_tensor("classes", string_type, [len(texts)], texts))
    graph.node.append(onnx.helper.make_node("Gather", ["classes", "class_index"], ["label"]))
    graph.output.insert(0, onnx.helper.make_tensor_value_info("label", string_type, ["batch"]))


@use_float32()
def export_onnx(
    extractor: FeatureExtractor,
    head: ClassifierHead,
    supports: SupportIndex | None,
    classes: np.ndarray,
    path: Path,
) -> None:
    """Writes the ONNX file `path` atomically. docs/your-own-images.md gives its interface.

    Args:
        extractor: The backbones.
        head: The fitted head.
        supports: Its supports. Without them, the file has no similarities.
        classes: The labels (C,).
        path: The output file.

    Raises:
        InputError: If `path` is another kind of file, or ONNX cannot represent a backbone.
    """
    check_export_path(path)
    module = ExportedClassifier(extractor, head, supports).eval()
    example = torch.zeros(2, 50, 70, 3, dtype=torch.uint8)
    output_count = len(module(example))  # also caches the values that the trace takes as constants
    for name in ("torch.onnx", "onnxscript"):  # their warnings concern the exporter's internals
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module,
                (example,),
                input_names=["images"],
                output_names=OUTPUT_NAMES[:output_count],
                dynamic_shapes=({0: "batch", 1: "height", 2: "width"},),
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        names = ", ".join(encoder.name for encoder in extractor.encoders)
        reason = str(error.__cause__ or error).splitlines()[0]
        raise InputError(f"Cannot export {names} ({reason}). Fit with another --model.") from error

    model = program.model_proto
    model.producer_name = PRODUCER_NAME
    add_label_output(model, classes)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
    metadata = {"labels": json.dumps(classes.tolist(), default=str), "images": INPUT_DESCRIPTION}
    if supports:
        metadata["threshold"] = str(supports.threshold)
    onnx.helper.set_model_props(model, metadata)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
