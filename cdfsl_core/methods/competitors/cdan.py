"""CDAN (Long et al., 2018), alone and added to two few-shot methods.

Its loss is DAPN's L_dc, on the backbone's features: no embedding module, L_ds or re-weighting.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, Method, MethodContext, Progress
from cdfsl_core.methods.competitors.budgets import DomainAdaptationCompetitor
from cdfsl_core.methods.competitors.metaoptnet import create_log_scale, ridge_logits
from cdfsl_core.methods.protonet import FSL
from cdfsl_core.models.alignment import (
    Discriminator,
    compute_reversal_coefficient,
    confusion_loss,
    create_linear,
)
from cdfsl_core.models.svm import svm_logits

DISCRIMINATOR_KEYS = (
    "dapn.conditioning",
    "dapn.discriminator_width",
    "dapn.outer_product_limit",
    "dapn.map_size",
    "dapn.new_layer_lr",
)


def cdan_loss(
    G: nn.Linear, D: Discriminator, f: Tensor, source_count: int, progress: Progress
) -> Tensor:
    """DAPN Eq. 8, for features `f` (B, D) whose first `source_count` rows are source images."""
    g = G(f).softmax(-1)
    is_source = torch.arange(len(f), device=f.device) < source_count
    return confusion_loss(D, f, g, is_source, compute_reversal_coefficient(progress))


def get_cdan_learning_rate(model: Method, parameter_name: str) -> float:
    """Returns the schedule's rate, which the discriminator multiplies as in DAPN."""
    if parameter_name.startswith("D."):
        return model.schedule.lr * model.settings.dapn.new_layer_lr
    return model.schedule.lr


class CDAN(DomainAdaptationCompetitor):
    """A linear classifier G of the source classes, with the conditioned discriminator D."""

    config_keys = (*DomainAdaptationCompetitor.config_keys, *DISCRIMINATOR_KEYS)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        d_f, d_g = self.backbone.num_features, self.source_class_count
        self.G = create_linear(d_f, d_g)
        self.D = Discriminator(d_f, d_g, self.settings.dapn)

    def get_learning_rate(self, parameter_name: str) -> float:
        return get_cdan_learning_rate(self, parameter_name)

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        minibatch = batch["minibatch"]
        f = self.backbone(minibatch.items)
        source_count = len(f) // 2
        cls = F.cross_entropy(self.G(f[:source_count]), minibatch.labels[:source_count])
        dc = cdan_loss(self.G, self.D, f, source_count, progress)
        return {"loss": cls + dc, "cls": cls, "dc": dc}


class CDANProtoNet(FSL):
    """FSL with CDAN's loss. It has DAPN's two episodes, so it sees the auxiliary labels."""

    config_keys = (*FSL.config_keys, *DISCRIMINATOR_KEYS)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        d_f, d_g = self.backbone.num_features, self.class_counts["source"]
        self.G = create_linear(d_f, d_g)
        self.D = Discriminator(d_f, d_g, self.settings.dapn)

    def get_learning_rate(self, parameter_name: str) -> float:
        return get_cdan_learning_rate(self, parameter_name)

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        f = self.forward_episodes(batch)
        source_labels = batch["source"].global_labels
        source_count = len(source_labels)
        losses = self.compute_prototype_losses(batch, f)
        losses["dc"] = cdan_loss(self.G, self.D, f, source_count, progress)
        g_loss = F.cross_entropy(self.G(f[:source_count].detach()), source_labels)
        return {"loss": g_loss + torch.stack(list(losses.values())).sum(), **losses}


class CDANMetaOptNet(CDANProtoNet):
    """The same with MetaOptNet's SVM instead of prototypes."""

    fit_and_score = staticmethod(svm_logits)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.log_scale = create_log_scale()

    def compute_training_logits(self, support: Tensor, query: Tensor) -> Tensor:
        return self.compute_logits(support, query)

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        return self.log_scale.exp() * self.fit_and_score(support, query)


class CDANMetaOptNetRidge(CDANMetaOptNet):
    """The same with ridge regression."""

    fit_and_score = staticmethod(ridge_logits)
