"""Baseline++ (Chen et al., 2019): a cosine classifier, fitted anew to each episode's supports."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.methods.base import Losses, MethodContext, Progress
from cdfsl_core.methods.competitors.budgets import MinibatchCompetitor
from cdfsl_core.models.heads import cosine_logits

SCALE = 10
FINE_TUNING_EPOCHS = 100
FINE_TUNING_BATCH_SIZE = 4


def compute_scaled_cosines(features: Tensor, weights: Tensor) -> Tensor:
    """Features (..., B, D) and class weights (..., C, D) -> logits (..., B, C)."""
    return SCALE * cosine_logits(features, F.normalize(weights, dim=-1))


class BaselinePlusPlus(MinibatchCompetitor):
    """Trains on the source classes, and fine-tunes only a new classifier at test time."""

    episode_batch_size = 250

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.backbone.num_features, self.source_class_count, bias=False)

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        minibatch = batch["minibatch"]
        logits = compute_scaled_cosines(self.backbone(minibatch.items), self.classifier.weight)
        return {"loss": F.cross_entropy(logits, minibatch.labels)}

    @torch.enable_grad()
    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Fits all episodes' classifiers in parallel, from the same random initial weights."""
        episode_count, ways, shots, d = support.shape
        generator = torch.Generator().manual_seed(0)
        features = support.detach().flatten(1, 2)  # (E, N*K, D)
        labels = torch.arange(ways, device=features.device).repeat_interleave(shots)
        labels = labels.expand(episode_count, -1)  # (E, N*K)
        initial_weights = (2 * torch.rand(ways, d, generator=generator) - 1) / d**0.5
        weights = initial_weights.to(features).repeat(episode_count, 1, 1).requires_grad_()
        optimizer = torch.optim.SGD([weights], lr=0.01, momentum=0.9, weight_decay=1e-3)
        for _ in range(FINE_TUNING_EPOCHS):
            order = torch.randperm(ways * shots, generator=generator)
            for indices in order.split(FINE_TUNING_BATCH_SIZE):
                logits = compute_scaled_cosines(features[:, indices], weights)  # (E, batch, N)
                loss = F.cross_entropy(logits.mT, labels[:, indices])
                optimizer.zero_grad()
                (episode_count * loss).backward()  # a sum, so each episode is fitted as if alone
                optimizer.step()
        return compute_scaled_cosines(query, weights).detach()
