"""PPA (Qiao et al., 2018): a learned map from a class's activations to its classifier's weights."""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.splits import Splits
from cdfsl_core.methods.base import Losses, MethodContext, Progress, Samplers
from cdfsl_core.methods.competitors.budgets import MinibatchCompetitor
from cdfsl_core.models.heads import cosine_logits
from cdfsl_core.models.whitening import compute_class_means

MEAN_PROBABILITY = 0.9  # of predicting from a class's mean instead of from one example
SCALE = 10  # multiplies the cosines


class PPA(MinibatchCompetitor):
    """A linear predictor on frozen features. It starts as the identity."""

    prerequisites = ("source-classifier",)
    stage_count = 2

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        d = self.backbone.num_features
        self.predictor = nn.Linear(d, d, bias=False)
        nn.init.eye_(self.predictor.weight)
        features = class_means = torch.empty(0)
        if context.stages and context.data:
            source = context.data.source
            features = context.stages["source-classifier"].extract_frozen_features(source)
            class_means = compute_class_means(features, source.labels.to(features.device))
        self.source_features = nn.Buffer(features, persistent=False)  # (source images, D)
        self.class_means = nn.Buffer(class_means, persistent=False)  # (source classes, D)

    def create_samplers(self, data: Splits) -> Samplers:
        return {}

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Returns an "example" and a "query" index for each source class, and "uses_mean"."""
        source = cast(Splits, self.data).source
        class_count = len(source.classes)
        offsets = rng.integers(source.sizes, size=(2, class_count))
        example, query = torch.from_numpy(source.starts + offsets)
        uses_mean = torch.from_numpy(rng.random(class_count) < MEAN_PROBABILITY)
        return {"example": example, "query": query, "uses_mean": uses_mean}

    def compute_scores(self, activations: Tensor, query: Tensor) -> Tensor:
        """Scores queries (..., M, D) by the weights for activations (..., C, D): (..., M, C)."""
        return SCALE * cosine_logits(query, F.normalize(self.predictor(activations), dim=-1))

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Cross-entropy over all source classes, with predicted weights."""
        examples = self.source_features[batch["example"]]  # (source classes, D)
        activations = torch.where(batch["uses_mean"][:, None], self.class_means, examples)
        logits = self.compute_scores(activations, self.source_features[batch["query"]])
        return {"loss": F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))}

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Each support predicts a weight vector, and a class gets its highest score."""
        scores = self.compute_scores(support.flatten(1, 2), query)  # (E, M, N*K)
        return scores.unflatten(-1, support.shape[1:3]).amax(-1)
