"""Meta-FDMixup (Fu et al., 2021): mixed queries, and a latent code that hides the domain.

It has the student's episodes and schedule. Before them, its new layers get a warm-up of their own,
on the head's schedule. Tests use each code's mean, where the release samples.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.splits import Splits
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, Method, MethodContext, Progress, Samplers
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.methods.teachers import GraphNet, create_domain_samplers
from cdfsl_core.models.gate import SOURCE, TARGET
from cdfsl_core.models.graph_head import GraphHead

CODE_SIZE = 64
INITIAL_LOG_VARIANCE = -6  # from 0, the noise would exceed the means throughout a short run


class GaussianCode(nn.Linear):
    """A linear map to the mean and log-variance of a latent code."""

    def forward(self, x: Tensor) -> Tensor:
        """(B, in_features) -> (B, out_features / 2): a sample in training, else the mean."""
        mean, log_variance = super().forward(x).chunk(2, -1)
        if not self.training:
            return mean
        std = ((log_variance + INITIAL_LOG_VARIANCE) / 2).exp()
        return mean + std * torch.randn_like(mean)


class MetaFDMixup(GraphNet):
    """A graph head on the domain-irrelevant code."""

    prerequisites: ClassVar[tuple[str, ...]] = ("fdmixup-head",)
    training_splits = MeD2N.training_splits
    schedule_key = MeD2N.schedule_key
    config_keys = MeD2N.config_keys

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        d = self.backbone.num_features
        self.shared = nn.Sequential(nn.Linear(d, d // 2), nn.BatchNorm1d(d // 2), nn.ReLU())
        self.irrelevant = GaussianCode(d // 2, 2 * CODE_SIZE)
        self.specific = GaussianCode(d // 2, 2 * CODE_SIZE)
        self.domain = nn.Linear(CODE_SIZE, 2)
        self.head = GraphHead(CODE_SIZE, self.settings.ways, self.settings.head)

    def create_samplers(self, data: Splits) -> Samplers:
        """Returns a sampler of episodes for "source", and one for "auxiliary"."""
        return create_domain_samplers(data, self.settings)

    def get_learning_rate(self, parameter_name: str) -> float:
        if parameter_name.startswith(("backbone", "shared", "irrelevant")):
            return self.schedule.lr
        return 2 * self.schedule.lr

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        source, target = batch["source"], batch["auxiliary"]
        source_support, source_query = source.split_support_query(source.items)
        target_support, target_query = target.split_support_query(target.items)
        ratio = torch.rand((), device=source.items.device)  # the source's part of a mixed query
        mixed_query = target_query.lerp(source_query, ratio)
        groups = [source_support.flatten(0, 1), target_support.flatten(0, 1), mixed_query]
        # Each group is normalised alone, since mixed images have less contrast than the supports.
        hidden = [self.shared(self.forward_backbone(group)) for group in groups]
        codes = [self.irrelevant(part) for part in hidden]  # for each group, (images, CODE_SIZE)

        # The same mixed queries are classified once among each domain's supports.
        support = torch.stack(codes[:2]).unflatten(1, source_support.shape[:2])  # (2, N, K, code)
        logits = self.head(support, codes[2].expand(2, -1, -1))
        fsl = ratio * episode_loss(logits[SOURCE], source.labels)
        fsl = fsl + (1 - ratio) * episode_loss(logits[TARGET], target.labels)

        # The specific code should identify the domain, and the irrelevant one leave it uniform.
        in_source, in_target, in_mix = [self.classify_domain(self.specific(h)) for h in hidden]
        log_likelihood = in_source[SOURCE] + in_target[TARGET]
        log_likelihood = log_likelihood + ratio * in_mix[SOURCE] + (1 - ratio) * in_mix[TARGET]
        specific = -log_likelihood / 3
        log_p = torch.stack([self.classify_domain(code) for code in codes])  # (3, 2)
        irrelevant = F.kl_div(log_p, torch.full_like(log_p, 0.5), reduction="none").mean()
        loss = fsl + specific + irrelevant
        return {"loss": loss, "fsl": fsl, "specific": specific, "irrelevant": irrelevant}

    def forward_backbone(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> features (B, D) for training."""
        return self.backbone(images)

    def classify_domain(self, codes: Tensor) -> Tensor:
        """Codes (B, CODE_SIZE) -> the mean log-probability of each domain, (2,)."""
        return self.domain(codes).log_softmax(-1).mean(0)

    def extract_features(self, images: Tensor, domain: int = TARGET) -> Tensor:
        """(B, 3, H, W) -> the domain-irrelevant code (B, CODE_SIZE)."""
        return self.irrelevant(self.shared(self.backbone(images)))


class FDMixupWarmUp(MetaFDMixup):
    """The new layers alone: in a short run, random ones degrade the backbone."""

    prerequisites = GraphNet.prerequisites
    schedule_key = "head"

    def initialize_from(self, stages: Mapping[str, Method]) -> None:
        weights = stages["graph-head"].state_dict()
        del weights["head.project.linear.weight"]  # its input is now a code
        self.load_state_dict(weights, strict=False)

    def get_learning_rate(self, parameter_name: str) -> float:
        return self.schedule.lr

    @torch.no_grad()
    def forward_backbone(self, images: Tensor) -> Tensor:
        return self.backbone(images)
