"""The graph neural network that classifies queries (Garcia and Bruna, 2018).

The queries are split into groups of N, in the order given. Each group forms one graph with all the
supports, and message passing propagates the labels along learned edges. The head normalises with
the statistics of the current episode, even at test time, so it is transductive.

Shapes: E episodes, Q graphs in each, n = N*K + N nodes in a graph, d values in a node,
P distinct pairs of nodes in an episode.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdfsl_core.models.heads import create_support_labels
from cdfsl_core.settings import HeadConfig

LABEL_LOGIT_SCALE = 8  # aggregated one-hot labels lie in [0, 1], too narrow for a softmax


class NodePairs(NamedTuple):
    """The distinct pairs among an episode's Q*n*n ordered pairs of nodes."""

    first: Tensor  # (P,) index among the Q*n nodes
    second: Tensor  # (P,)
    counts: Tensor  # (P,) how many ordered pairs each one stands for
    inverse_indices: Tensor  # (Q, n, n) the distinct pair behind each ordered pair


class MessagePassing(NamedTuple):
    """One pass through the head."""

    logits: Tensor  # (E, Q, n, N)
    rounds: list[tuple[Tensor, Tensor]]  # each round's input nodes and edge weights

    def get_query_logits(self, support_count: int) -> Tensor:
        """Returns (E, N*Q, N): the logits of each graph's nodes after the first `support_count`."""
        return self.logits[:, :, support_count:].flatten(1, 2)


@torch.inference_mode(False)
def find_distinct_pairs(
    graph_count: int, node_count: int, shared_count: int, device: torch.device
) -> NodePairs:
    """Returns the pairs of nodes whose |x_i - x_j| can differ: it is symmetric, and 0 for i = j.

    Args:
        graph_count: Q.
        node_count: n.
        shared_count: How many of the first nodes are the same in every graph.
        device: Where to put the result.
    """
    total = graph_count * node_count
    node_ids = torch.arange(total).view(graph_count, node_count)
    node_ids[:, :shared_count] = torch.arange(shared_count)
    i, j = node_ids[:, :, None], node_ids[:, None, :]
    pair_ids = (torch.minimum(i, j) * total + torch.maximum(i, j)) * (i != j)  # (Q, n, n)
    pair_ids, inverse_indices, counts = pair_ids.unique(return_inverse=True, return_counts=True)
    pairs = (pair_ids // total, pair_ids % total, counts, inverse_indices)
    return NodePairs(*(tensor.to(device) for tensor in pairs))


class NormedLinear(nn.Module):
    """A linear map, then batch normalisation within each episode (which would cancel a bias)."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias=False)
        self.gamma = nn.Parameter(torch.ones(out_features))
        self.beta = nn.Parameter(torch.zeros(out_features))

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """(E, rows, in_features) -> (E, rows, out_features).

        `weights` (1, rows) sum to 1, and weight the rows in the mean and the variance.
        """
        if weights is None:
            weights = x.new_full((1, x.shape[1]), 1 / x.shape[1])
        h = self.linear(x)
        h = h - weights @ h
        variance = weights @ (h * h)  # (E, 1, out_features)
        return torch.addcmul(self.beta, h, self.gamma * (variance + 1e-5).rsqrt())


class EdgeNetwork(nn.Module):
    """The edge weights A_ij = softmax over j != i of MLP(|x_i - x_j|)."""

    def __init__(self, in_features: int, width: int) -> None:
        super().__init__()
        sizes = [in_features, 2 * width, 2 * width, width, width]
        self.layers = nn.ModuleList(NormedLinear(a, b) for a, b in pairwise(sizes))
        self.score = nn.Linear(width, 1, bias=False)
        self.pair_cache: dict[tuple[int, int, int, torch.device], NodePairs] = {}

    def forward(self, x: Tensor, shared_count: int = 0) -> Tensor:
        """Nodes (E, Q, n, d) -> edge weights (E, Q, n, n). Scores each distinct pair once.

        The first `shared_count` nodes are the same in every graph of an episode.
        """
        _, graph_count, n, _ = x.shape
        layout = (graph_count, n, shared_count, x.device)
        if layout not in self.pair_cache:
            self.pair_cache[layout] = find_distinct_pairs(*layout)
        pairs = self.pair_cache[layout]
        scores = self.score_pairs(x.flatten(1, 2), pairs)  # (E, P)
        scores = scores.index_select(1, pairs.inverse_indices.flatten()).view(-1, graph_count, n, n)
        diagonal = torch.eye(n, dtype=torch.bool, device=x.device)
        return scores.masked_fill(diagonal, -torch.inf).softmax(-1)

    def score_pairs(self, nodes: Tensor, pairs: NodePairs) -> Tensor:
        """Nodes (E, Q*n, d) -> the MLP's output for each distinct pair, (E, P)."""
        weights = pairs.counts.to(nodes)[None] / pairs.inverse_indices.numel()  # (1, P)
        h = (nodes.index_select(1, pairs.first) - nodes.index_select(1, pairs.second)).abs()
        for layer in self.layers:
            h = F.leaky_relu_(layer(h, weights))
        return self.score(h)[..., 0]


class GraphHead(nn.Module):
    """Three rounds of message passing over features of length `in_features`, for `ways` classes."""

    def __init__(self, in_features: int, ways: int, config: HeadConfig) -> None:
        super().__init__()
        growth = config.width // 2  # each hidden layer appends this many values to a node
        sizes = [config.projection + ways + layer * growth for layer in range(3)]
        self.project = NormedLinear(in_features, config.projection)
        self.edges = nn.ModuleList(EdgeNetwork(d, config.width) for d in sizes)
        self.hidden = nn.ModuleList(NormedLinear(2 * d, growth) for d in sizes[:2])
        self.output = nn.Linear(2 * sizes[2], ways)

    @torch.no_grad()
    def initialize_label_propagation(self) -> None:
        """Sets the logits to the one-hot labels that the last round aggregates.

        Only the edges then need learning. From a random output layer, the loss can stay at chance
        for hundreds of steps.
        """
        node_size = self.output.in_features // 2  # the input is a node, then its message
        label_start = node_size + self.project.linear.out_features
        label_end = label_start + self.output.out_features
        self.output.weight.zero_()
        self.output.weight[:, label_start:label_end].fill_diagonal_(LABEL_LOGIT_SCALE)
        self.output.bias.zero_()

    def build_nodes(self, support: Tensor, query: Tensor) -> Tensor:
        """Supports (E, N, K, D) and queries (E, N*Q, D) -> nodes (E, Q, n, d).

        A node is a projected feature, then its one-hot label (zeros for a query).
        """
        episode_count, ways, shots, _ = support.shape
        z = self.project(torch.cat([support.flatten(1, 2), query], 1))
        z_support, z_query = z[:, : ways * shots], z[:, ways * shots :]
        one_hot = create_support_labels(support)  # (N*K, N)
        support_nodes = torch.cat([z_support, one_hot.expand(episode_count, -1, -1)], -1)
        query_nodes = F.pad(z_query, (0, ways)).unflatten(1, (-1, ways))  # (E, Q, N, d)
        support_nodes = support_nodes[:, None].expand(-1, query_nodes.shape[1], -1, -1)
        return torch.cat([support_nodes, query_nodes], 2)

    def pass_messages(self, x: Tensor, shared_count: int = 0) -> MessagePassing:
        """Runs the three rounds on nodes `x` (E, Q, n, d).

        The first `shared_count` nodes are the same in every graph, until they receive messages.
        """
        rounds = []
        for index, hidden in enumerate(self.hidden):
            A = self.edges[index](x, shared_count if index == 0 else 0)
            rounds.append((x, A))
            messages = A @ x  # (E, Q, n, d)
            update = hidden(torch.cat([x, messages], -1).flatten(1, 2)).unflatten(1, x.shape[1:3])
            x = torch.cat([x, F.leaky_relu(update)], -1)
        A = self.edges[2](x)
        rounds.append((x, A))
        return MessagePassing(self.output(torch.cat([x, A @ x], -1)), rounds)

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        """Features of supports (E, N, K, D) and queries (E, N*Q, D) -> logits (E, N*Q, N)."""
        support_count = support.shape[1] * support.shape[2]
        nodes = self.build_nodes(support, query)  # (E, Q, n, d)
        return self.pass_messages(nodes, support_count).get_query_logits(support_count)
