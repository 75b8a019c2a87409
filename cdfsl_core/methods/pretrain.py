"""Pre-training: ordinary classification of the source classes. It is tested with prototypes."""

import torch.nn.functional as F
from torch import nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.episodes import MinibatchSampler
from cdfsl_core.data.splits import Splits
from cdfsl_core.methods.base import Losses, Method, MethodContext, Progress, Samplers


class ResNet10(Method):
    """ME-D2N's backbone with a linear classifier."""

    schedule_key = "pretrain"
    config_keys = ()

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.backbone.num_features, self.class_counts["source"])

    def create_samplers(self, data: Splits) -> Samplers:
        config = self.settings.pretrain
        return {"source": MinibatchSampler(data.source, config.batch, config.augmentation)}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Cross-entropy on the minibatch `batch["source"]`."""
        minibatch = batch["source"]
        logits = self.classifier(self.backbone(minibatch.items))  # (B, source classes)
        return {"loss": F.cross_entropy(logits, minibatch.labels)}


class ResNet18(ResNet10):
    """The same with DAPN's backbone."""

    family = "dapn"
