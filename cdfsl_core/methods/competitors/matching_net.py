"""MatchingNet (Vinyals et al., 2016): a query attends to the supports and takes their labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.methods.base import MethodContext
from cdfsl_core.methods.competitors.budgets import EpisodicCompetitor
from cdfsl_core.methods.protonet import ProtoNet

SCALE = 100


class MatchingNet10(EpisodicCompetitor):
    """MatchingNet with full context embeddings, in ME-D2N's family."""

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        d = self.backbone.num_features
        self.context = nn.LSTM(d, d, batch_first=True, bidirectional=True)
        self.reader = nn.LSTMCell(2 * d, d)

    def compute_logits(self, support: Tensor, query: Tensor) -> Tensor:
        # Each support is embedded given the others, and each query given all supports.
        g = support.flatten(1, 2)  # (E, N*K, D)
        g = g + self.context(g)[0].unflatten(-1, (2, -1)).sum(-2)  # adds both directions
        f = query.flatten(0, 1)  # (E*M, D)
        hidden, cell = f, f.new_zeros(f.shape)
        for _ in range(g.shape[1]):
            readout = (hidden.view(query.shape) @ g.mT).softmax(-1) @ g  # (E, M, D)
            hidden, cell = self.reader(torch.cat([f, readout.flatten(0, 1)], 1), (hidden, cell))
            hidden = hidden + f
        unit_queries = F.normalize(hidden.view(query.shape), dim=-1)
        cosines = unit_queries @ F.normalize(g, dim=-1).mT  # (E, M, N*K)
        # A softmax over these logits is the attention summed over each class's supports.
        return (SCALE * cosines.relu()).unflatten(-1, support.shape[1:3]).logsumexp(-1)


class MatchingNet18(MatchingNet10):
    """The same in DAPN's family."""

    family = "dapn"
    prerequisites = ProtoNet.prerequisites
    schedule_key = ProtoNet.schedule_key
    config_keys = (*ProtoNet.config_keys, "ways")
