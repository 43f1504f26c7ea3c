"""TransE: vectors in which head + relation lies near tail (Bordes et al., 2013)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_MARGIN = 5.0
_BATCH = 2048
_LEARNING_RATE = 0.01


def train_transe(
    edges: Tensor, nodes: int, relations: int, size: int, epochs: int = 40, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Unit vectors for the nodes, and vectors for the relations, from rows of (head, relation, tail).

    A node with no edge keeps its random vector, which still tells it from the others.
    """
    generator = torch.Generator().manual_seed(seed)
    table = F.normalize(torch.randn(nodes + relations, size, generator=generator), dim=-1).requires_grad_()
    optimizer = torch.optim.Adam([table], _LEARNING_RATE, fused=True)
    batch = max(_BATCH, len(edges) // 32)  # a step costs as much as the whole table
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * math.ceil(len(edges) / batch))
    for _ in range(epochs if len(edges) else 0):
        for rows in torch.randperm(len(edges), generator=generator).split(batch):
            heads, kinds, tails = edges[rows].long().T
            others = torch.randint(nodes, heads.shape, generator=generator)
            with torch.enable_grad():
                head, step, tail, other = F.embedding(
                    torch.stack([heads, nodes + kinds, tails, others]), table
                )
                true = (head + step - tail).abs().sum(-1)
                false = torch.stack([other + step - tail, head + step - other]).abs().sum(-1)
                (_MARGIN + true - false).relu().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            with torch.no_grad():
                table[:nodes] = F.normalize(table[:nodes], dim=-1)
    return table.detach()[:nodes], table.detach()[nodes:]
