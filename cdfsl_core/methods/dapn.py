"""DAPN (Zhao et al., 2021): prototypes, with the domains discriminated and then confused.

image -> backbone -> f~ -> embedding module -> f -> prototypes      L_ps, L_pd
                     |                         '--> reversal -> D   L_dc (confuse the domains)
                     '--> D~                                        L_ds (discriminate them)

Each step has a source episode and an auxiliary one, which give the prototype losses L_ps and L_pd
(that part is inherited from the baseline FSL, in protonet.py).
The discriminators D and D~ see a feature together with its probabilities g over the source
classes, which the linear classifiers G and G~ supply. Learned weights combine the four losses.
The paper does not say how G and G~ learn, so their cross-entropies are added outside Eq. 13.

Shapes: B images in both episodes, d_f values in a feature, d_g source classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.losses import domain_loss, reweighted_loss
from cdfsl_core.methods.base import Losses, MethodContext, Progress
from cdfsl_core.methods.protonet import FSL
from cdfsl_core.models.alignment import (
    Discriminator,
    Embedding,
    compute_reversal_coefficient,
    confusion_loss,
    create_linear,
    scale_gradient,
)
from cdfsl_core.models.gate import TARGET
from cdfsl_core.models.heads import nearest_neighbor_logits


class DAPN(FSL):
    """FSL with the embedding module and both domain losses. `settings.dapn` has the ablations."""

    config_keys = (*FSL.config_keys, "dapn")

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        config = self.settings.dapn
        d_f, d_g = self.backbone.num_features, self.class_counts["source"]
        self.embedding = Embedding(d_f, config)
        self.G = create_linear(d_f, d_g)
        self.G_tilde = create_linear(d_f, d_g)
        self.D = Discriminator(d_f, d_g, config)
        self.D_tilde = Discriminator(d_f, d_g, config)
        is_enabled = {
            "ps": config.prototypes,
            "pd": config.prototypes,
            "dc": config.confusion,
            "ds": config.discrimination,
        }
        # `compute_loss` returns its losses in this order.
        self.loss_names = [name for name in is_enabled if is_enabled[name]]
        self.w = nn.Parameter(torch.zeros(len(self.loss_names)))  # log sigma^2 per loss, Eq. 13

    def get_learning_rate(self, parameter_name: str) -> float:
        if parameter_name.startswith("backbone"):
            return self.schedule.lr
        return self.schedule.lr * self.settings.dapn.new_layer_lr

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Eq. 13 for the episodes `batch["source"]` and `batch["auxiliary"]`."""
        config = self.settings.dapn
        f_tilde = self.forward_episodes(batch)  # (B, d_f), the source images first
        f = self.embedding(f_tilde)
        source_labels = batch["source"].global_labels
        is_source = torch.arange(len(f), device=f.device) < len(source_labels)
        g, g_loss = self.classify_source(self.G, f, source_labels)
        g_tilde, g_tilde_loss = self.classify_source(self.G_tilde, f_tilde, source_labels)

        losses = {}
        if config.prototypes:
            losses.update(self.compute_prototype_losses(batch, f))  # Eq. 1-4
        if config.confusion:
            strength = config.reversal * compute_reversal_coefficient(progress)
            losses["dc"] = confusion_loss(  # Eq. 5-8
                self.D, f, g, is_source, strength, config.entropy_weights
            )
        if config.discrimination:
            # Scale the gradient of L_ds by `separation`, keeping its sign.
            logits = self.D_tilde(scale_gradient(f_tilde, config.separation), g_tilde)
            losses["ds"] = domain_loss(logits, is_source)  # Eq. 9-10

        terms = torch.stack(list(losses.values())) if losses else f.new_zeros(0)
        total = reweighted_loss(terms, self.w) if config.reweighting else terms.sum()  # Eq. 13
        return {"loss": total + g_loss + g_tilde_loss, **losses}

    def classify_source(
        self, G: nn.Module, features: Tensor, source_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Applies a classifier over the source classes.

        Args:
            G: The classifier.
            features: (B, d_f), the source images first.
            source_labels: The source images' classes.

        Returns:
            Every image's probabilities g (B, d_g), and G's cross-entropy on the source images.
        """
        logits = G(features)
        # The paper's losses alone shape the features, except in the ablation without prototypes.
        training_logits = G(features.detach()) if self.settings.dapn.prototypes else logits
        loss = F.cross_entropy(training_logits[: len(source_labels)], source_labels)
        return logits.softmax(-1), loss

    def extract_features(self, images: Tensor, domain: int = TARGET) -> Tensor:
        """(B, 3, H, W) -> f, (B, d_f)."""
        return self.embedding(self.backbone(images))

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Prototypes (Eq. 1-2), or the nearest support in the ablation without them."""
        if self.settings.dapn.prototypes:
            return super().compute_logits(support, query)
        return nearest_neighbor_logits(support, query)

    def get_logged_metrics(self) -> dict[str, Tensor]:
        """Returns each loss's w."""
        return {f"w_{name}": w for name, w in zip(self.loss_names, self.w, strict=True)}
