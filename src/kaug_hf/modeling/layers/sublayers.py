"""The residual connection and the feed-forward block."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from kaug_hf.modeling.layers.dropout import Dropout


@dataclass(frozen=True)
class LayerSpec:
    """What every transformer layer of one model has in common."""

    size: int
    heads: int
    feed_forward_size: int
    dropout: float
    attention_dropout: float
    activation_dropout: float
    norm_first: bool

    def final_norm(self) -> nn.Module:
        """Only pre-norm layers leave their output unnormalised."""
        return nn.LayerNorm(self.size) if self.norm_first else nn.Identity()


class Sublayer(nn.Module):
    """`LN(x + Drop(f(x)))`, or `x + Drop(f(LN(x)))` under `norm_first`. Subclasses supply f."""

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__()
        self.norm_first = spec.norm_first
        self.norm = nn.LayerNorm(spec.size)
        self.dropout = Dropout(spec.dropout)

    def enter(self, states: Tensor) -> Tensor:
        return self.norm(states) if self.norm_first else states

    def leave(self, states: Tensor, update: Tensor) -> Tensor:
        states = states + self.dropout(update)
        return states if self.norm_first else self.norm(states)


class FeedForward(Sublayer):
    def __init__(self, spec: LayerSpec, activation: Callable[[Tensor], Tensor] = F.relu) -> None:
        super().__init__(spec)
        self.activation = activation
        self.up_proj = nn.Linear(spec.size, spec.feed_forward_size)
        self.down_proj = nn.Linear(spec.feed_forward_size, spec.size)
        self.activation_dropout = Dropout(spec.activation_dropout)

    def forward(self, states: Tensor) -> Tensor:
        hidden = self.activation_dropout(self.activation(self.up_proj(self.enter(states))))
        return self.leave(states, self.down_proj(hidden))
