"""Merging several readings without attention."""

import torch
from torch import Tensor, nn

from kaug_hf.modeling.layers.sublayers import LayerSpec


class GatedSum(nn.Module):
    """The meshed-memory transformer's sum of readings, each under a sigmoid gate per channel.

    Args:
        gates: One for each reading, or one that they all share.
    """

    def __init__(self, spec: LayerSpec, gates: int) -> None:
        super().__init__()
        self.norm_first = spec.norm_first
        self.norm = spec.final_norm()
        self.gates = nn.ModuleList(nn.Linear(2 * spec.size, spec.size) for _ in range(gates))

    def forward(self, states: Tensor, readings: Tensor) -> tuple[Tensor, Tensor]:
        """Merge (set, rows, words, size), and give each one's mean gate: (set, rows, words, 1)."""
        asked = self.norm(states)
        gates = torch.stack(
            [
                self.gates[index % len(self.gates)](torch.cat([asked, reading], -1))
                for index, reading in enumerate(self.norm(readings))
            ]
        ).sigmoid()
        # Pre-norm layers need their residual path whole, so only the update is gated.
        kept = states if self.norm_first else 0
        return kept + (gates * (readings - kept)).sum(0) / len(gates) ** 0.5, gates.mean(-1, keepdim=True)


class Pooling(nn.Module):
    """The mean or the channel-wise maximum of the readings, with each one's share of the result."""

    def __init__(self, use_max: bool) -> None:
        super().__init__()
        self.use_max = use_max

    def forward(self, states: Tensor, readings: Tensor) -> tuple[Tensor, Tensor]:
        chosen = (readings == readings.amax(0)) if self.use_max else torch.ones_like(readings)
        shares = (chosen / chosen.sum(0)).to(readings.dtype)
        return (shares * readings).sum(0), shares.mean(-1, keepdim=True)
