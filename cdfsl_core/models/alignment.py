"""DAPN's embedding module, domain discriminator and confusion loss (section 3.3).

Shapes: B images, d_f values in a feature f, d_g classes in a probability vector g.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from cdfsl_core.losses import domain_loss, entropy, entropy_weight
from cdfsl_core.settings import AlignmentConfig


def create_linear(in_features: int, out_features: int, zero: bool = False) -> nn.Linear:
    """Returns a linear layer with a zero bias, and Xavier weights unless `zero` is set."""
    layer = nn.Linear(in_features, out_features)
    nn.init.xavier_normal_(layer.weight, gain=0 if zero else 1)
    nn.init.zeros_(layer.bias)
    return layer


class Embedding(nn.Module):
    """f = autoencoder(f~) * sigmoid(FC(f~)). `config` can switch either factor off."""

    def __init__(self, d_f: int, config: AlignmentConfig) -> None:
        super().__init__()
        self.config = config
        self.encode = create_linear(d_f, d_f // 2)
        self.decode = create_linear(d_f // 2, d_f, zero=config.identity_start)
        self.attend = create_linear(d_f, d_f, zero=config.identity_start)

    def forward(self, f_tilde: Tensor) -> Tensor:
        """(B, d_f) -> (B, d_f)."""
        f = f_tilde
        if self.config.autoencoder:
            f_bar = self.decode(self.encode(f_tilde).relu())
            f = f_tilde + f_bar if self.config.identity_start else f_bar
        if self.config.attention:
            f = f * self.attend(f_tilde).sigmoid()
            if self.config.identity_start:
                f = 2 * f  # the sigmoid starts at 1/2
        return f


class GradientScaling(torch.autograd.Function):
    """The identity in the forward pass. The backward pass multiplies the gradient by `factor`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: float | Tensor) -> Tensor:
        """Returns `x`."""
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Returns the gradients for `x` and `factor`."""
        return ctx.factor * gradient, None


def scale_gradient(x: Tensor, factor: float | Tensor) -> Tensor:
    """Returns `x`, with its gradient multiplied by `factor`."""
    return GradientScaling.apply(x, factor)


def reverse_gradient(x: Tensor, strength: float | Tensor) -> Tensor:
    """The gradient reversal layer: returns `x`, with its gradient multiplied by -`strength`."""
    return scale_gradient(x, -strength)


def compute_reversal_coefficient(progress: float | Tensor) -> float | Tensor:
    """Returns 2 / (1 + exp(-10 p)) - 1, which grows from 0 to nearly 1 with the progress p."""
    # That function is tanh(5 p).
    if isinstance(progress, Tensor):
        return torch.tanh(5 * progress)
    return math.tanh(5 * progress)


class Conditioning(nn.Module):
    """T(h) of Eq. 6: the outer product of f and g, or a random projection if that is too large."""

    def __init__(self, d_f: int, d_g: int, config: AlignmentConfig) -> None:
        super().__init__()
        self.is_outer_product = d_f * d_g <= config.outer_product_limit
        self.out_features = d_f * d_g if self.is_outer_product else config.map_size
        if not self.is_outer_product:  # sampled once, never trained
            self.R_f = nn.Buffer(torch.randn(self.out_features, d_f))
            self.R_g = nn.Buffer(torch.randn(self.out_features, d_g))

    def forward(self, f: Tensor, g: Tensor) -> Tensor:
        """Features (B, d_f) and class probabilities (B, d_g) -> (B, out_features)."""
        if self.is_outer_product:
            return (f[:, :, None] * g[:, None, :]).flatten(1)
        return (f @ self.R_f.T) * (g @ self.R_g.T) / math.sqrt(self.out_features)


class Discriminator(nn.Module):
    """The domain discriminator D(T(f, g)), or D(f) without `config.conditioning`."""

    def __init__(self, d_f: int, d_g: int, config: AlignmentConfig) -> None:
        super().__init__()
        self.T = Conditioning(d_f, d_g, config) if config.conditioning else None
        in_features = self.T.out_features if self.T else d_f
        width = config.discriminator_width
        self.layers = nn.Sequential(
            create_linear(in_features, width),
            nn.ReLU(),
            nn.Dropout(0.5),
            create_linear(width, width),
            nn.ReLU(),
            nn.Dropout(0.5),
            create_linear(width, 1),
        )

    def forward(self, f: Tensor, g: Tensor) -> Tensor:
        """(B, d_f) and (B, d_g) -> logits (B,): positive for "source", negative for "target"."""
        return self.layers(self.T(f, g.detach()) if self.T else f)[:, 0]


def confusion_loss(
    D: Discriminator,
    f: Tensor,
    g: Tensor,
    is_source: Tensor,
    strength: float | Tensor,
    use_entropy_weights: bool = True,
) -> Tensor:
    """Eq. 8. D learns to lower this loss. Through the gradient reversal, f learns to raise it.

    Args:
        D: The discriminator.
        f: Features (B, d_f).
        g: Class probabilities (B, d_g). They get no gradient, or f would learn to inflate its
            confidence in order to change the weights.
        is_source: (B,) booleans.
        strength: The coefficient of the gradient reversal.
        use_entropy_weights: Whether confidently classified images count more.
    """
    weights = entropy_weight(entropy(g.detach())) if use_entropy_weights else None
    logits = D(reverse_gradient(f, strength), g)
    return domain_loss(logits, is_source, weights)
