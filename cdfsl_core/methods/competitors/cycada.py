"""CyCADA (Hoffman et al., 2018): the classifier trains on source images in the target's style.

The CycleGAN, the classifier and the alignment of features train together, in one stage.
"""

from collections.abc import Mapping
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, Method, MethodContext, Progress
from cdfsl_core.methods.competitors.adda import (
    DISCRIMINATOR_LR_SCALE,
    compute_adversarial_losses,
    create_feature_discriminator,
)
from cdfsl_core.methods.competitors.budgets import DomainAdaptationCompetitor
from cdfsl_core.methods.competitors.source_classifier import SourceClassifier
from cdfsl_core.models.alignment import compute_reversal_coefficient
from cdfsl_core.models.translation import ImageTranslator, create_patch_discriminator

CYCLE_WEIGHT = 10
ALIGNMENT_WEIGHT = 0.1
GAN_BATCH_SIZE = 8  # of each domain's images in a minibatch, the first ones train the CycleGAN


class CyCADA(DomainAdaptationCompetitor):
    """Two translators, three discriminators, and a copy of the source classifier."""

    prerequisites = ("source-classifier",)
    teacher_stages = prerequisites
    stage_count = 2

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.backbone.num_features, self.source_class_count)
        self.to_target = ImageTranslator()
        self.to_source = ImageTranslator()
        self.D_target = create_patch_discriminator()
        self.D_source = create_patch_discriminator()
        self.D_features = create_feature_discriminator(self.backbone.num_features)
        for teacher in self.teachers:
            teacher.requires_grad_(False)  # gradients pass through it to the translators

    def initialize_from(self, stages: Mapping[str, Method]) -> None:
        """Copies the source classifier's backbone and linear layer."""
        self.load_state_dict(stages["source-classifier"].state_dict(), strict=False)

    def get_learning_rate(self, parameter_name: str) -> float:
        scale = DISCRIMINATOR_LR_SCALE if parameter_name.startswith("D_features") else 1
        return scale * self.schedule.lr

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        minibatch = batch["minibatch"]
        source, target = minibatch.items.chunk(2)
        losses = self.compute_translation_losses(source[:GAN_BATCH_SIZE], target[:GAN_BATCH_SIZE])

        with torch.no_grad():
            translated = self.to_target(source)
        f_translated, f_target = self.backbone(torch.cat([translated, target])).chunk(2)
        cls = F.cross_entropy(self.classifier(f_translated), minibatch.labels[: len(source)])
        discriminator, encoder = compute_adversarial_losses(self.D_features, f_translated, f_target)
        weight = ALIGNMENT_WEIGHT * compute_reversal_coefficient(progress)  # it grows from 0
        loss = losses["loss"] + cls + discriminator + weight * encoder
        return losses | {"loss": loss, "cls": cls}

    def compute_translation_losses(self, source: Tensor, target: Tensor) -> Losses:
        """The CycleGAN's losses for images of each domain, (B, 3, H, W)."""
        fake_target, fake_source = self.to_target(source), self.to_source(target)
        target_losses = compute_adversarial_losses(self.D_target, target, fake_target)
        source_losses = compute_adversarial_losses(self.D_source, source, fake_source)
        gan = torch.stack([*target_losses, *source_losses]).sum()
        cycle = F.l1_loss(self.to_source(fake_target), source)
        cycle = cycle + F.l1_loss(self.to_target(fake_source), target)

        # A translation keeps the label that the frozen source classifier gives its original.
        with torch.no_grad():
            labels = self.classify_as_source(torch.cat([source, target])).argmax(-1)
        logits = self.classify_as_source(torch.cat([fake_target, fake_source]))
        semantic = F.cross_entropy(logits, labels)
        return {"loss": gan + CYCLE_WEIGHT * cycle + semantic, "cycle": cycle, "semantic": semantic}

    def classify_as_source(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> the frozen source classifier's logits, (B, source classes)."""
        teacher = cast(SourceClassifier, self.teachers[0])
        return teacher.classifier(teacher.backbone(images))
