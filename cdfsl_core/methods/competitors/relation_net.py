"""RelationNet (Sung et al., 2018): a small network compares a query's maps with each class's."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.methods.base import MethodContext
from cdfsl_core.methods.competitors.budgets import EpisodicCompetitor
from cdfsl_core.methods.protonet import ProtoNet
from cdfsl_core.models.gate import TARGET


def create_relation_block(in_channels: int, out_channels: int) -> nn.Sequential:
    """Returns a convolution block that halves the height and the width."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1),
        nn.BatchNorm2d(out_channels, track_running_stats=False),
        nn.ReLU(),
        nn.MaxPool2d(2, ceil_mode=True),
    )


class RelationNet10(EpisodicCompetitor):
    """RelationNet in ME-D2N's family."""

    transductive = True  # it normalises over an episode's pairs, even at test time

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        d = self.backbone.num_features
        self.relation = nn.Sequential(
            create_relation_block(2 * d, d),
            create_relation_block(d, d),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(d, 8),
            nn.ReLU(),
            nn.Linear(8, 1),
        )
        # With opposite weights for its two inputs, the network starts as a function of their
        # difference. From independent ones, a short run memorises the source classes instead.
        class_weight, query_weight = self.first_convolution.weight.data.chunk(2, 1)
        query_weight.copy_(-class_weight)

    @property
    def first_convolution(self) -> nn.Conv2d:
        """Its input is a class's mean maps, concatenated with a query's maps."""
        return cast(nn.Conv2d, self.relation.get_submodule("0.0"))

    def get_learning_rate(self, parameter_name: str) -> float:
        """One rate for all layers. At the graph head's, it also memorises the source classes."""
        return self.schedule.lr

    def extract_features(self, images: Tensor, domain: int = TARGET) -> Tensor:
        """(B, 3, H, W) -> unpooled feature maps (B, D, h, w)."""
        return self.backbone.forward_features(images)

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        """(E, N, K, D, h, w) and (E, M, D, h, w) -> (E, M, N)."""
        episodes = zip(support.mean(2), query, strict=True)
        return torch.stack([self.compute_relations(means, queries) for means, queries in episodes])

    def compute_relations(self, class_means: Tensor, query: Tensor) -> Tensor:
        """One episode: (N, D, h, w) and (M, D, h, w) -> (M, N)."""
        # The first convolution is linear, so it runs once on each input instead of on each pair.
        conv = self.first_convolution
        class_weight, query_weight = conv.weight.chunk(2, 1)
        class_part = F.conv2d(class_means, class_weight, conv.bias, padding=1)
        query_part = F.conv2d(query, query_weight, padding=1)
        x = (class_part[None] + query_part[:, None]).flatten(0, 1)  # (M*N, D, h, w)
        first_block, *later_layers = self.relation
        for layer in (*list(first_block.children())[1:], *later_layers):
            x = layer(x)
        return x.view(len(query), len(class_means))


class RelationNet18(RelationNet10):
    """The same in DAPN's family."""

    family = "dapn"
    prerequisites = ProtoNet.prerequisites
    schedule_key = ProtoNet.schedule_key
    config_keys = (*ProtoNet.config_keys, "ways")
