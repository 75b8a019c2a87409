"""A plain baseline: one cosine classifier over the source and auxiliary classes, no episodes."""

import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.episodes import MinibatchSampler
from cdfsl_core.data.sets import MergedSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.methods.base import Losses, Method, MethodContext, Progress, Samplers
from cdfsl_core.models.heads import CosineClassifier, prototype_logits

SCALE = 16  # cosines lie in [-1, 1], too narrow for a confident softmax


class Joint(Method):
    """The pre-trained ResNet-10, fine-tuned on minibatches that are half auxiliary images.

    With `joint.auxiliary_only`, they are all auxiliary images.
    """

    prerequisites = ("resnet10",)
    training_splits = ("source", "auxiliary")
    schedule_key = "joint"
    config_keys = ("auxiliary.images",)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        class_count = self.class_counts["auxiliary"]
        if not self.settings.joint.auxiliary_only:
            class_count += self.class_counts["source"]
        self.classifier = CosineClassifier(self.backbone.num_features, class_count)

    def create_samplers(self, data: Splits) -> Samplers:
        config = self.settings.joint
        images = data.auxiliary if config.auxiliary_only else MergedSet(data.source, data.auxiliary)
        return {"merged": MinibatchSampler(images, config.batch, config.augmentation)}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Cross-entropy on the minibatch `batch["merged"]`."""
        minibatch = batch["merged"]
        logits = SCALE * self.classifier(self.backbone(minibatch.items))  # (B, all classes)
        return {"loss": F.cross_entropy(logits, minibatch.labels)}

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Prototypes, after centring on the supports' mean and scaling to unit length."""
        center = support.mean((1, 2), keepdim=True)  # (E, 1, 1, D)
        support = F.normalize(support - center, dim=-1)
        query = F.normalize(query - center[:, 0], dim=-1)
        return prototype_logits(support, query)
