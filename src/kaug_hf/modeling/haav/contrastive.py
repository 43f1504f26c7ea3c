"""The contrastive loss: an image's views attract each other, and repel other images' views."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaug_hf.distributed import concatenated, whole
from kaug_hf.modeling.haav.config import HAAVConfig
from kaug_hf.modeling.haav.encoder import EncodedViews, ViewEncoder
from kaug_hf.modeling.layers.attention import SetAttention

UNKNOWN_IMAGE = -1
Module = TypeVar("Module", bound=nn.Module)


def multi_positive_loss(queries: Tensor, keys: Tensor, others: Tensor, usable: Tensor, tau: float) -> Tensor:
    """InfoNCE, averaged over every ordered pair of one image's views.

    `queries` and `keys` are (images, views, size); `usable` (images, count) says which of `others`
    (count, size) are an image's negatives.
    """
    positives = (queries @ keys.mT).float() / tau
    negatives = ((queries @ others.T).float() / tau).masked_fill(~usable[:, None], -1e4)
    return F.softplus(negatives.logsumexp(-1, keepdim=True) - positives).mean()


class BatchNorm(nn.BatchNorm1d):
    """In float32, since DeepSpeed halves the weights' precision but not the statistics'."""

    def forward(self, input: Tensor) -> Tensor:
        parts = self.running_mean, self.running_var, self.weight, self.bias
        mean, variance, weight, bias = (None if part is None else part.float() for part in parts)
        return F.batch_norm(input.float(), mean, variance, weight, bias, self.training, eps=self.eps).to(
            input.dtype
        )


class ContrastiveHead(nn.Module):
    def __init__(self, config: HAAVConfig) -> None:
        super().__init__()
        size, wide = config.hidden_size, config.intermediate_size
        self.mlp = nn.Sequential(
            *(nn.Linear(size, wide, bias=False), BatchNorm(wide), nn.ReLU()),
            *(nn.Linear(wide, wide, bias=False), BatchNorm(wide), nn.ReLU()),
            *(nn.Linear(wide, size, bias=False), BatchNorm(size, affine=False)),
        )
        self.level_attention = SetAttention(config.layer_spec) if config.encoder_layers > 1 else None

    def forward(self, encoded: EncodedViews) -> Tensor:
        """-> unit vectors (images, views, size)"""
        summaries = encoded.summaries()
        levels = self.mlp(summaries.flatten(0, 2)).view(summaries.shape)
        merged = levels.mean(0)
        if self.level_attention is not None:
            merged, _ = self.level_attention(merged, levels)
        return F.normalize(merged, dim=-1)


class MomentumContrast(nn.Module):
    """Keeps itself up to date in `forward`, as MoCo does, so any training loop works without a callback."""

    queue: Tensor
    queue_images: Tensor
    enqueued: Tensor

    def __init__(self, config: HAAVConfig) -> None:
        super().__init__()
        self.momentum, self.temperature = config.momentum, config.contrastive_temperature
        self.head = ContrastiveHead(config)
        self.momentum_encoder = _as_buffers(ViewEncoder(config))
        self.momentum_head = _as_buffers(ContrastiveHead(config))
        self.register_buffer("queue", torch.empty(config.queue_size, config.hidden_size))
        self.register_buffer("queue_images", torch.empty(config.queue_size, dtype=torch.long))
        self.register_buffer("enqueued", torch.empty((), dtype=torch.long))

    def forward(
        self,
        encoder: ViewEncoder,
        encoded: EncodedViews,
        features: dict[str, Tensor],
        image_ids: Tensor | None,
    ) -> Tensor:
        queries = self.head(encoded)
        with torch.no_grad():
            self._follow(encoder)
            exact = {
                name: one.to(self.queue.dtype) if one.is_floating_point() else one
                for name, one in features.items()
            }
            keys = self.momentum_head(self.momentum_encoder(exact)).to(self.queue.dtype)
        images, views, _ = keys.shape
        rows = torch.arange(images, device=keys.device)
        ids = torch.full_like(rows, UNKNOWN_IMAGE) if image_ids is None else image_ids
        key_ids = ids.repeat_interleave(views)
        same = (ids[:, None] == torch.cat([key_ids, self.queue_images])) & (ids[:, None] != UNKNOWN_IMAGE)
        same[:, : images * views] |= rows[:, None] == rows.repeat_interleave(views)
        others = torch.cat([keys.flatten(0, 1), self.queue]).to(queries.dtype)
        loss = multi_positive_loss(queries, keys.to(queries.dtype), others, ~same, self.temperature)
        # Every process enqueues every process's keys, so that their queues stay equal.
        self._enqueue(concatenated(keys.flatten(0, 1)), concatenated(key_ids))
        return loss

    def _follow(self, encoder: ViewEncoder) -> None:
        """Move the copy towards the trained weights. Before the first step it takes them whole."""
        share = 1 - self.momentum if self.enqueued else 1.0
        for trained, copy in ((encoder, self.momentum_encoder), (self.head, self.momentum_head)):
            for name, weight in trained.named_parameters():
                target = copy.get_buffer(name)
                target.lerp_(whole(weight).to(target.dtype), share)
        for name, statistics in encoder.named_buffers():
            self.momentum_encoder.get_buffer(name).copy_(statistics)

    def _enqueue(self, keys: Tensor, ids: Tensor) -> None:
        keys, ids = keys[-len(self.queue) :], ids[-len(self.queue) :]
        slots = (self.enqueued + torch.arange(len(keys), device=keys.device)) % len(self.queue)
        self.queue[slots], self.queue_images[slots] = keys, ids
        self.enqueued += len(keys)


def _as_buffers(copy: Module) -> Module:
    """No optimiser trains a buffer, ZeRO does not cut it up, and every checkpoint saves it."""
    for module in copy.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            delattr(module, name)
            module.register_buffer(name, weight.detach())
    return copy
