"""M-ADDA (Laradji and Babanezhad, 2018): ADDA on a metric space, with a pull to source clusters."""

import torch
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.methods.base import Losses, MethodContext, Progress
from cdfsl_core.methods.competitors.adda import ADDA
from cdfsl_core.methods.competitors.budgets import divide_steps
from cdfsl_core.methods.protonet import ProtoNet
from cdfsl_core.models.heads import compute_squared_distances
from cdfsl_core.models.whitening import compute_class_means
from cdfsl_core.settings import ScheduleConfig

MARGIN = 1
CENTER_IMAGE_COUNT = 10  # of each source class


def triplet_loss(features: Tensor) -> Tensor:
    """The mean hinge loss of the pairs within a class, each with one random violating negative.

    Args:
        features: (N, n, D), for n images of each of N classes.
    """
    ways, n, _ = features.shape
    flat = features.flatten(0, 1)
    positives = compute_squared_distances(features, features)[..., None]  # (N, n, n, 1)
    negatives = compute_squared_distances(features, flat)[:, :, None]  # (N, n, 1, N*n)
    hinges = positives - negatives + MARGIN  # (N, anchors, positives, candidate negatives)

    is_other_class = ~torch.eye(ways, dtype=torch.bool, device=flat.device).repeat_interleave(n, 1)
    is_other_image = ~torch.eye(n, dtype=torch.bool, device=flat.device)
    is_violating = (hinges > 0) & is_other_class[:, None, None] & is_other_image[..., None]
    chosen = (torch.rand_like(hinges) + is_violating).argmax(-1, keepdim=True)
    has_negative = is_violating.any(-1, keepdim=True)  # (N, n, n, 1)
    return (hinges.gather(-1, chosen) * has_negative).sum() / has_negative.sum().clamp(min=1)


def magnet_loss(target: Tensor, centers: Tensor) -> Tensor:
    """The mean squared distance from features (B, D) to the nearest of `centers` (C, D)."""
    return compute_squared_distances(target, centers).amin(-1).mean()


class SourceTriplets(ProtoNet):
    """The stage before M-ADDA: the triplet loss on ProtoNet's episodes."""

    @property
    def schedule(self) -> ScheduleConfig:
        return divide_steps(super().schedule, ADDA.stage_count)

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        episode = batch["source"]
        features = self.backbone(episode.items)[episode.item_labels.argsort(stable=True)]
        return {"loss": triplet_loss(features.unflatten(0, (len(episode.classes), -1)))}


class MADDA(ADDA):
    """ADDA from that stage, with the magnet loss."""

    prerequisites = ("source-triplets",)
    teacher_stages = prerequisites

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        centers = torch.empty(0)
        if self.teachers and context.data:
            centers = self.compute_centers(context.data.source)
        self.centers = nn.Buffer(centers, persistent=False)  # (source classes, D)

    @torch.no_grad()
    def compute_centers(self, source: ImageSet) -> Tensor:
        """Returns the source encoder's mean feature of each class, rotated ones included."""
        encoder, images = self.teachers[0], source.subsample_per_class(CENTER_IMAGE_COUNT)
        centers = []
        for turns in range(self.source_class_count // len(source.classes)):
            batches = encoder.iterate_batches(images)
            features = torch.cat([encoder.backbone(x.rot90(turns, (2, 3))) for x in batches])
            centers.append(compute_class_means(features, images.labels.to(features.device)))
        return torch.cat(centers)

    def compute_feature_losses(self, source: Tensor, target: Tensor) -> Losses:
        losses = super().compute_feature_losses(source, target)
        magnet = magnet_loss(target, self.centers)
        return losses | {"loss": losses["loss"] + magnet, "magnet": magnet}
