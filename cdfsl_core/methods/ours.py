"""Our recipe: a joint classifier for few target images, without episodes or teachers.

1. Each 90° rotation of a class is a new class, so there are four times as many classes.
2. Training images are restyled, so that each class is seen in both domains.
3. Test-time augmentation: 4 rotations and a horizontal flip, with features of the last two blocks.
4. Those features are whitened with the auxiliary images' within-class covariance.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.episodes import MinibatchSampler
from cdfsl_core.data.restyle import restyle
from cdfsl_core.data.sets import MergedSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.methods.base import Losses, Method, MethodContext, Progress, Samplers
from cdfsl_core.models.gate import TARGET
from cdfsl_core.models.heads import CosineClassifier
from cdfsl_core.models.whitening import WhiteningTransform


class Ours(Method):
    """Our recipe on ME-D2N's backbone."""

    prerequisites = ("resnet10",)
    training_splits = ("source", "auxiliary")
    schedule_key = "ours"
    config_keys = ("auxiliary.images",)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        config = self.settings.ours
        class_count = self.class_counts["source"] + self.class_counts["auxiliary"]
        if config.turns:
            class_count *= 4
        self.classifier = CosineClassifier(self.backbone.num_features, class_count)
        view_size = self.backbone.num_features
        if config.block3:
            view_size += 4 * self.backbone.widths[2]  # block 3's filters, in four quadrants
        self.centre = nn.Buffer(torch.zeros(view_size))
        self.matrix = nn.Buffer(torch.eye(view_size))

    def create_samplers(self, data: Splits) -> Samplers:
        config = self.settings.ours
        merged = MergedSet(data.source, data.auxiliary)
        return {"merged": MinibatchSampler(merged, config.batch, config.augmentation, config.turns)}

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Cross-entropy on the minibatch `batch["merged"]`, after restyling."""
        config, minibatch = self.settings.ours, batch["merged"]
        features = self.backbone(restyle(minibatch.items, config.paint, config.outline))
        return {"loss": F.cross_entropy(config.scale * self.classifier(features), minibatch.labels)}

    def extract_views(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> unit vectors (B, views, D), one for each rotation."""
        flipped = images.flip(-1)
        views = [
            self.extract_view(images.rot90(k, (2, 3)), flipped.rot90(k, (2, 3)))
            for k in range(self.settings.ours.views)
        ]
        return torch.stack(views, 1)

    def extract_view(self, images: Tensor, flipped: Tensor) -> Tensor:
        """Images and their flipped copies, each (B, 3, H, W) -> their mean features (B, D)."""
        block3 = self.backbone.forward_features(torch.cat([images, flipped]), blocks=3)
        parts = [self.backbone.forward_block(block3, 4).mean((2, 3))]
        if self.settings.ours.block3:
            parts.append(F.adaptive_avg_pool2d(block3, 2).flatten(1))  # keeps the coarse layout
        means = [part.unflatten(0, (2, -1)).mean(0) for part in parts]  # each (B, values)
        return F.normalize(torch.cat([F.normalize(mean, dim=-1) for mean in means], -1), dim=-1)

    @torch.no_grad()
    def on_train_end(self) -> None:
        """Fits the whitening on the auxiliary images, with each view of a class as a class."""
        if not self.settings.ours.whitening:
            return
        auxiliary = cast(Splits, self.data).auxiliary
        views = torch.cat([self.extract_views(x) for x in self.iterate_batches(auxiliary)]).cpu()
        view_count = views.shape[1]
        labels = view_count * auxiliary.labels[:, None] + torch.arange(view_count)  # (B, views)
        whitening = WhiteningTransform.fit(views.flatten(0, 1), labels.flatten())
        self.centre.copy_(whitening.centre)
        self.matrix.copy_(whitening.matrix)

    def extract_features(self, images: Tensor, domain: int = TARGET) -> Tensor:
        """(B, 3, H, W) -> the whitened views, concatenated: (B, views * D)."""
        whitening = WhiteningTransform(self.centre, self.matrix)
        return whitening(self.extract_views(images)).flatten(1)


class Ours18(Ours):
    """The same on DAPN's backbone."""

    family = "dapn"
    prerequisites = ("resnet18",)
