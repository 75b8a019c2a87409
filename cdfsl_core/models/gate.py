"""ME-D2N's domain-specific gate (section 3.2)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SOURCE, TARGET = 0, 1


class DomainGate(nn.Module):
    """Assigns each of `filters` to one domain. `tau` is the Gumbel-softmax temperature."""

    def __init__(self, filters: int, tau: float = 1) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.randn(2, filters))  # rows: SOURCE, TARGET
        self.tau = tau

    def forward(self) -> Tensor:
        """Returns (2, filters) of zeros and ones: the paper's M above 1 - M."""
        if self.training:
            # Straight-through estimator: a hard sample forwards, the soft one's gradient backwards.
            return F.gumbel_softmax(self.logits, self.tau, hard=True, dim=0)
        return F.one_hot(self.logits.argmax(0), 2).T.to(self.logits)
