"""A graph network that takes a dict, with its batches and its loss."""

import torch
from torch import Tensor, nn


class GraphNet(nn.Module):
    def __init__(self, width: int = 32, classes: int = 4) -> None:
        super().__init__()
        self.message = nn.Linear(width, width)
        self.classify = nn.Linear(width, classes)

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        nodes, (source, target) = graph["nodes"], graph["edges"]
        messages = self.message(nodes[source]).relu().to(nodes.dtype)  # autocast may narrow them
        return self.classify(nodes.index_add(0, target, messages))


def make(batch_size: int, seq_len: int, generator: torch.Generator) -> dict[str, Tensor]:
    """`batch_size` graphs of `seq_len` nodes, as one graph. No edge joins two of them."""
    nodes = batch_size * seq_len
    firsts = torch.arange(batch_size).repeat_interleave(8 * seq_len) * seq_len
    return {
        "nodes": torch.randn(nodes, 32, generator=generator),
        "edges": firsts + torch.randint(seq_len, (2, 8 * nodes), generator=generator),
        "classes": torch.randint(4, (nodes,), generator=generator),
    }


def loss(output: Tensor, graph: dict[str, Tensor]) -> Tensor:
    return nn.functional.cross_entropy(output, graph["classes"])
