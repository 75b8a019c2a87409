"""How a domain gate converts its logits to filter masks, after ME-D2N's Figure 3."""

import torch
import torch.nn.functional as F
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from torch import Tensor

from cdfsl_core.models.gate import DomainGate
from cdfsl_core.plots.canvas import FILTER_PITCH, Canvas
from cdfsl_core.plots.style import DOMAIN_COLORS


@torch.no_grad()
def sample_gate_masks(logits: Tensor, tau: float, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Runs a `DomainGate` in both modes, without changing the global random state.

    Args:
        logits: The gate's logits (2, filters).
        tau: The Gumbel-softmax temperature.
        seed: The seed of the Gumbel noise.

    Returns:
        The soft sample, the training masks from the same noise, and the test masks, each with
        shape (2, filters).
    """
    with torch.random.fork_rng(devices=[]):
        gate = DomainGate(logits.shape[1], tau)
        gate.logits.copy_(logits)
        torch.default_generator.manual_seed(seed)
        soft_sample = F.gumbel_softmax(gate.logits, tau, dim=0)
        torch.default_generator.manual_seed(seed)  # repeat the noise
        training_masks = gate().round()
        gate.eval()
        return soft_sample, training_masks, gate()


def draw_decomposition(logits: Tensor, tau: float = 1, seed: int = 1) -> Figure:
    """Draws the steps from a gate's logits to active filters, for its first eight filters.

    Args:
        logits: The gate's logits (2, filters).
        tau: The Gumbel-softmax temperature.
        seed: The seed of the Gumbel noise.
    """
    logits = logits.detach().cpu()[:, :8]
    soft_sample, training_masks, test_masks = sample_gate_masks(logits, tau, seed)
    training_x, test_x = 1.95, 5.45

    canvas = Canvas(7, 3.9)
    canvas.add_text(3.5, 0.14, "The gate's learned logits, one column for each filter")
    _add_matrix(canvas, 3.5, 0.46, logits, shading=logits.softmax(0), decimals=1)
    canvas.add_panel(0, 0.85, 3.5, 3.05, "Training")
    canvas.add_panel(3.5, 0.85, 3.5, 3.05, "Test")
    canvas.add_arrows((2.8, 0.66), (training_x, 1.15))
    canvas.add_arrows((4.2, 0.66), (test_x, 1.15))

    canvas.add_text(training_x, 1.25, "Gumbel softmax, sampled for each episode")
    _add_matrix(canvas, training_x, 1.57, soft_sample, shading=soft_sample, decimals=2)
    canvas.add_arrows((training_x, 1.77), (training_x, 2.07))
    canvas.add_text(training_x, 2.13, "Binary masks, with the soft sample's gradient")

    canvas.add_text(test_x, 1.25, "No noise: argmax of the logits")
    canvas.add_arrows((test_x, 1.33), (test_x, 2.07))
    canvas.add_text(test_x, 2.13, "Binary masks, deterministic")

    for x, masks in ((training_x, training_masks), (test_x, test_masks)):
        _add_matrix(canvas, x, 2.45, masks, shading=masks, decimals=0)
        canvas.add_arrows((x, 2.65), (x, 2.95))
        canvas.add_text(x, 3.01, "Active filters for each domain's images")
        left = x - FILTER_PITCH * masks.shape[1] / 2
        for y, mask, domain in zip((3.27, 3.57), masks, DOMAIN_COLORS, strict=True):
            canvas.add_text(left - 0.06, y, domain, ha="right")
            canvas.add_filters(x, y, mask.numpy(), DOMAIN_COLORS[domain])
    return canvas.figure


def _add_matrix(
    canvas: Canvas, x: float, y: float, values: Tensor, shading: Tensor, decimals: int
) -> None:
    """Adds `values` (2, filters) as a table. `shading`, from 0 to 1, sets each cell's opacity."""
    filter_count = values.shape[1]
    left = x - FILTER_PITCH * filter_count / 2
    for row, (domain, color) in enumerate(DOMAIN_COLORS.items()):
        cell_y = y + 0.2 * (row - 0.5)
        canvas.add_text(left - 0.06, cell_y, domain, ha="right")
        for column in range(filter_count):
            cell_x = left + FILTER_PITCH * (column + 0.5)
            face_color = to_rgba(color, 0.55 * float(shading[row, column]))
            canvas.add_rectangle(cell_x, cell_y, FILTER_PITCH, 0.2, fc=face_color, ec="0.7", lw=0.5)
            text = f"{values[row, column]:z.{decimals}f}".replace("-", "−")
            canvas.add_text(cell_x, cell_y, text, size=7)
