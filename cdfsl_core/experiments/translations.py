"""Examples of CyCADA's translations, kept in its record as a PNG image."""

import base64
import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cdfsl_core.data.splits import Splits
from cdfsl_core.evaluation.analysis import select_domain_pair
from cdfsl_core.methods.competitors.cycada import CyCADA
from cdfsl_core.plots.images import to_pixels

EXAMPLE_COUNT = 10
ROW_TITLES = ["Source", "translated", "and back", "Target", "translated", "and back"]


@torch.no_grad()
def record_translations(model: CyCADA, data: Splits) -> str:
    """Returns a PNG in base64, with ROW_TITLES for the first image of evenly spaced classes."""
    rows = []
    cycles = [(model.to_target, model.to_source), (model.to_source, model.to_target)]
    for images, (forward, backward) in zip(select_domain_pair(data), cycles, strict=True):
        class_indices = np.linspace(0, len(images.classes) - 1, EXAMPLE_COUNT).astype(int)
        originals = model.load_images(images, torch.from_numpy(images.starts[class_indices]))
        translations = forward(originals)
        rows += [originals, translations, backward(translations)]
    grid = to_pixels(torch.stack(rows)).clamp(0, 255).round().byte()  # (rows, examples, H, W, 3)
    pixels = grid.swapaxes(1, 2).flatten(2, 3).flatten(0, 1)
    file = io.BytesIO()
    Image.fromarray(pixels.numpy()).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def decode_translations(text: str) -> Tensor:
    """The result of `record_translations` -> pixels (rows, examples, H, W, 3) uint8."""
    pixels = torch.tensor(np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))))
    size = len(pixels) // len(ROW_TITLES)
    return pixels.reshape(len(ROW_TITLES), size, -1, size, 3).swapaxes(1, 2)
