"""Graph attention over one photo's concepts (Veličković et al., 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaug_hf.modeling.clmiu.config import CLMIUConfig
from kaug_hf.modeling.layers.dropout import Dropout

_NEGATIVE_SLOPE = 0.2


class GraphAttention(nn.Module):
    """Node i mixes its neighbours j by the softmax of LeakyReLU(aᵀ[Wh_i; Wh_j]), in each head."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.linear = nn.Linear(size, size, bias=False)
        self.scorer = nn.Parameter(torch.empty(heads, size // heads, 2))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """`nodes` (graphs, n, size). `edges` (graphs, n, n) must hold the self-loops."""
        heads = self.linear(nodes).unflatten(-1, (len(self.scorer), -1)).transpose(1, 2)
        own, other = (heads @ self.scorer).chunk(2, -1)
        scores = F.leaky_relu(own + other.mT, _NEGATIVE_SLOPE).masked_fill(~edges[:, None], -torch.inf)
        return (scores.softmax(-1) @ heads).transpose(1, 2).flatten(2)


class GraphEncoder(nn.Module):
    def __init__(self, config: CLMIUConfig) -> None:
        super().__init__()
        size, depth = config.hidden_size, config.graph_encoder_layers
        self.projection = nn.Linear(config.graph_size, size)
        self.layers = nn.ModuleList(GraphAttention(size, config.num_attention_heads) for _ in range(depth))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(depth))
        self.dropout = Dropout(config.dropout)

    def forward(self, vectors: Tensor, edges: Tensor) -> Tensor:
        """Unit TransE vectors (images, n, graph size) -> (images, 1 + n, size).

        The first is the null node, which has no edges and is always there to attend to.
        """
        nodes = self.projection(F.pad(vectors * vectors.shape[-1] ** 0.5, (0, 0, 1, 0), value=1))
        edges = F.pad(edges, (1, 0, 1, 0)) | torch.eye(nodes.shape[1], dtype=torch.bool, device=edges.device)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            nodes = norm(nodes + self.dropout(F.elu(layer(nodes, edges))))
        return nodes
