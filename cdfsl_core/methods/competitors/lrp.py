"""LRP (Sun et al., 2020): the head's explanation of its own prediction re-weights the features.

Shapes are the graph head's: E episodes, Q graphs in each, n nodes in a graph, d values in a node.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, Progress
from cdfsl_core.methods.teachers import MBase, StNet
from cdfsl_core.models.graph_head import GraphHead, MessagePassing, NormedLinear

EPSILON = 0.01
PROBABILITY_OFFSET = 0.01  # keeps the log-odds finite


def compute_output_relevance(logits: Tensor) -> Tensor:
    """Logits (..., N) -> each class's log-odds against chance, (..., N)."""
    p, ways = logits.softmax(-1), logits.shape[-1]
    return ((ways - 1) * (p + PROBABILITY_OFFSET) / (1 + PROBABILITY_OFFSET - p)).log()


def propagate_convolution(
    relevance: Tensor, x: Tensor, A: Tensor, linear: nn.Linear, epsilon: float
) -> Tensor:
    """The epsilon rule for z = W [x, A x]: each input gets its share of each output's relevance.

    Args:
        relevance: Of the outputs, (E, Q, n, out_features).
        x: The input nodes, (E, Q, n, d).
        A: The edge weights (E, Q, n, n), which count as constants.
        linear: It holds W. Its bias gets no relevance.
        epsilon: Moves each output away from 0. With 0, the total relevance is conserved.

    Returns:
        The relevance of `x`, (E, Q, n, d).
    """
    z = F.linear(torch.cat([x, A @ x], -1), linear.weight)
    shares = relevance / (z + torch.full_like(z, epsilon).copysign(z))
    own, messages = (shares @ linear.weight).chunk(2, -1)  # each (E, Q, n, d)
    return x * (own + A.mT @ messages)


@torch.no_grad()
def compute_node_relevance(
    head: GraphHead, trace: MessagePassing, epsilon: float = EPSILON
) -> Tensor:
    """Returns the relevance (E, Q, n, d) of the nodes that entered `head` in the pass `trace`."""
    relevance = compute_output_relevance(trace.logits)
    relevance = propagate_convolution(relevance, *trace.rounds[-1], head.output, epsilon)
    for (x, A), hidden in reversed(list(zip(trace.rounds, head.hidden, strict=False))):
        # A hidden layer appends its output to its input. Its normalisation and activation pass
        # the relevance on unchanged.
        kept, appended = relevance.tensor_split([x.shape[-1]], -1)
        linear = cast(NormedLinear, hidden).linear
        relevance = kept + propagate_convolution(appended, x, A, linear, epsilon)
    return relevance


class LRP(StNet):
    """St-Net with a second pass through the head, on re-weighted features. It tests as St-Net."""

    def compute_loss(self, batch: Batch, progress: Progress) -> Losses:
        episode = batch["episode"]
        support, query = episode.split_support_query(self.backbone(episode.items)[None], dim=1)
        support_count = self.settings.ways * episode.shots
        nodes = self.head.build_nodes(support, query)  # (1, Q, n, projection + N)
        plain = self.head.pass_messages(nodes, shared_count=support_count)

        relevance = compute_node_relevance(self.head, plain)[..., : self.settings.head.projection]
        relevance = F.normalize(relevance, torch.inf, dim=-1)  # from -1 to 1 in each node
        weights = 1 + F.pad(relevance, (0, self.settings.ways))  # the labels keep a weight of 1
        weighted = self.head.pass_messages(nodes * weights)

        fsl, lrp = (
            episode_loss(trace.get_query_logits(support_count)[0], episode.labels)
            for trace in (plain, weighted)
        )
        return {"loss": fsl + (0.5 if episode.shots == 1 else 1) * lrp, "fsl": fsl, "lrp": lrp}


class MergedLRP(LRP):
    """LRP with M-base's data and schedule."""

    training_splits = MBase.training_splits
    schedule_key = MBase.schedule_key
    config_keys = MBase.config_keys
