"""The stage before PPA, ADDA and CyCADA, which all start from a classifier of the source."""

import torch.nn.functional as F
from torch import nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, MethodContext, Progress
from cdfsl_core.methods.competitors.budgets import MinibatchCompetitor


class SourceClassifier(MinibatchCompetitor):
    """A linear classifier of the source classes. It is tested with prototypes."""

    stage_count = 2

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.backbone.num_features, self.source_class_count)

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        minibatch = batch["minibatch"]
        logits = self.classifier(self.backbone(minibatch.items))
        return {"loss": F.cross_entropy(logits, minibatch.labels)}
