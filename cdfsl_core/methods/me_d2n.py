"""ME-D2N (Fu et al., 2022): two teachers distilled into a student with domain-gated filters.

The student is a backbone and a graph head (`self.head`, which classifies queries from supports).
Both start from the stage "graph-head". It has two paths through the same weights. The standard
path (STD) uses every filter. The domain-specific gate path (DSG) uses, in the last blocks, only
the filters that a learned gate assigns to the image's domain.

Each step has one episode from each domain. On both paths, each episode gives three losses:
distillation from that domain's teacher (kd), the episode's cross-entropy (fsl), and classification
among all of the domain's training classes (cls). lambda1 weights the source against the target,
lambda2 and lambda3 weight fsl and cls against kd, and lambda4 weights STD against DSG.

Shapes: N classes with K supports and Q queries each, B images, D values in a feature.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch, Episode
from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError
from cdfsl_core.losses import (
    distillation_loss,
    domain_weighted_loss,
    episode_loss,
    path_loss,
    student_loss,
)
from cdfsl_core.methods.base import Losses, MethodContext, Progress, Samplers
from cdfsl_core.methods.teachers import EPISODE_KEYS, GraphNet, create_domain_samplers
from cdfsl_core.models.gate import SOURCE, TARGET, DomainGate
from cdfsl_core.models.heads import CosineClassifier
from cdfsl_core.models.resnet import BLOCK_COUNT

DSG, STD = 0, -1  # indices on the axis of paths; without gates, both index the only path
Masks = dict[int, Tensor]  # block number (1 to 4) -> (2, filters), a row for each domain


class MeD2N(GraphNet):
    """The student. For training, `context.stages` holds its teachers, "st-net" and "tt-net"."""

    prerequisites = ("graph-head", "st-net", "tt-net")
    teacher_stages = ("st-net", "tt-net")  # `self.teachers`, indexed by SOURCE and TARGET
    training_splits = ("source", "auxiliary")
    schedule_key = "student"
    config_keys = ("augmentation", "auxiliary", *EPISODE_KEYS)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        config = self.settings.student
        gated_blocks = range(BLOCK_COUNT - config.gated_blocks + 1, BLOCK_COUNT + 1)
        self.gates = nn.ModuleDict()
        for block in gated_blocks:
            self.gates[str(block)] = DomainGate(self.backbone.widths[block - 1], config.tau)
        # A gate acts on its block's output, so both paths share the first gated block.
        self.last_shared_block = min(gated_blocks, default=BLOCK_COUNT)
        self.classifiers = nn.ModuleList(  # f_src and f_tgt
            CosineClassifier(self.backbone.num_features, self.class_counts[split])
            for split in ("source", "auxiliary")
        )

    def create_samplers(self, data: Splits) -> Samplers:
        """Returns a sampler of episodes for "source", and one for "auxiliary"."""
        return create_domain_samplers(data, self.settings)

    def get_learning_rate(self, parameter_name: str) -> float:
        config = self.settings.student
        return config.gate_lr if parameter_name.startswith("gates") else config.lr

    def compute_masks(self) -> Masks:
        """Returns every gate's mask: a Gumbel sample in training, and the argmax in testing."""
        return {int(block): gate() for block, gate in self.gates.items()}

    def forward_gated_blocks(self, x: Tensor, masks: Masks, domain: int) -> Tensor:
        """Completes one path.

        Args:
            x: The output of the last shared block, (B, filters, h, w).
            masks: The gates' masks for the DSG path, or none for the STD path.
            domain: SOURCE or TARGET, the row of each mask to apply.

        Returns:
            Features (B, D).
        """
        for block in range(self.last_shared_block, BLOCK_COUNT + 1):
            if block > self.last_shared_block:
                x = self.backbone.forward_block(x, block)
            if block in masks:
                x = x * masks[block][domain].view(-1, 1, 1)  # zeroes whole filters
        return x.mean((2, 3))

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        """Eq. 2-7 for the episodes `batch["source"]` and `batch["auxiliary"]`."""
        config = self.settings.student
        source, target = batch["source"], batch["auxiliary"]
        source_maps = self.backbone.forward_features(source.items, self.last_shared_block)
        target_maps = self.backbone.forward_features(target.items, self.last_shared_block)

        source_masks = self.compute_masks()
        target_masks = source_masks if config.shared_draw else self.compute_masks()
        source_paths = [self.forward_gated_blocks(source_maps, source_masks, SOURCE)]  # DSG
        target_paths = [self.forward_gated_blocks(target_maps, target_masks, TARGET)]
        if self.gates:
            source_paths.append(self.forward_gated_blocks(source_maps, {}, SOURCE))  # STD
            target_paths.append(self.forward_gated_blocks(target_maps, {}, TARGET))

        source_losses = self.compute_domain_losses(torch.stack(source_paths), source, SOURCE)
        target_losses = self.compute_domain_losses(torch.stack(target_paths), target, TARGET)
        kd, fsl, cls = domain_weighted_loss(source_losses, target_losses, config.lambda1)  # Eq. 3-5
        path_losses = path_loss(kd, fsl, cls, config.lambda2, config.lambda3)  # Eq. 6, (paths,)
        if self.gates:
            loss = student_loss(path_losses[DSG], path_losses[STD], config.lambda4)  # Eq. 7
        else:
            loss = path_losses[STD]
        return {"loss": loss, "kd": kd[DSG], "fsl": fsl[DSG], "cls": cls[DSG]}

    def compute_domain_losses(self, features: Tensor, episode: Episode, domain: int) -> Tensor:
        """Returns one domain's kd, fsl and cls losses on each path, as (3, paths).

        Args:
            features: The student's features of the episode, (paths, N*K + N*Q, D).
            episode: The episode of images, which the teacher classifies too.
            domain: SOURCE or TARGET.
        """
        if not self.teachers:
            raise InputError("This student has no teachers. Pass them in MethodContext.stages.")
        config = self.settings.student
        teacher = cast(GraphNet, self.teachers[domain])
        with torch.no_grad():
            teacher_logits = teacher.classify_episode(episode)  # (N*Q, N)
        support, query = episode.split_support_query(features, dim=1)
        logits = self.head(support, query)  # (paths, N*Q, N)
        global_logits = config.cosine_scale * self.classifiers[domain](features)

        losses = []
        for path in range(len(features)):
            kd = distillation_loss(logits[path], teacher_logits, config.temperature)  # Eq. 2
            fsl = episode_loss(logits[path], episode.labels)  # Eq. 1
            cls = F.cross_entropy(global_logits[path], episode.global_labels)
            losses.append(torch.stack([kd, fsl, cls]))
        return torch.stack(losses, dim=1)

    def extract_features(self, images: Tensor, domain: int = TARGET) -> Tensor:
        """Images (B, 3, H, W) from `domain` -> (B, paths, D), since testing uses both paths."""
        maps = self.backbone.forward_features(images, self.last_shared_block)
        path_masks = [self.compute_masks(), {}] if self.gates else [{}]
        paths = [self.forward_gated_blocks(maps, masks, domain) for masks in path_masks]
        return torch.stack(paths, dim=1)

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """Eq. 8, the mean over paths: (E, N, K, paths, D) and (E, M, paths, D) -> (E, M, N)."""
        path_count = query.shape[-2]
        logits = [self.head(support[..., p, :], query[..., p, :]) for p in range(path_count)]
        return torch.stack(logits).mean(0)

    def get_logged_metrics(self) -> dict[str, Tensor]:
        """Returns, for each gated block, every filter's probability of going to the target."""
        gates = cast(dict[str, DomainGate], self.gates)
        return {f"block{block}": gate.logits.softmax(0)[TARGET] for block, gate in gates.items()}
