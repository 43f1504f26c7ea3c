"""Frozen SigLIP-style towers with their matrix products in 8-bit integers, on CPUs that have them.

The weights stay as they are, for saving and for other devices; a packed copy is made at first use. Each
token has a scale of its own, so a result does not depend on the rest of its batch.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaug_hf.runtime import best_dtype, has_int8

Model = TypeVar("Model", bound=nn.Module)

_LAYERS = ("SiglipEncoderLayer", "Idefics3EncoderLayer", "SmolVLMEncoderLayer")
_MIN_WIDTH = 256  # below this, rounding costs more than the product saves
_BLOCK = 32
# Spreads an outlying channel over its block, so that it does not set the token's scale.
_HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]], device="cpu")] * 5)
# GELU never falls below -0.17, so its outputs need few levels under zero.
_GELU_ZERO, _GELU_FLOOR = 16, 0.175
# Sized for a core's cache.
_TOKENS_AT_ONCE, _SCORES_AT_ONCE = 2048, 2**21

_is_on, _is_barred = ContextVar("int8", default=False), ContextVar("no int8", default=False)
_packed: WeakKeyDictionary[nn.Module, tuple[Any, "_Layer"]] = WeakKeyDictionary()


def allowed(model: Model) -> Model:
    """In bfloat16 or under autocast, towers use int8 unasked. In float32 they do only after this."""
    for layer in _layers(model):
        layer.int8_allowed = True
    return model


def last_token_only(model: nn.Module) -> None:
    """For a tower that pools its last token: in int8, the last layer then leaves out the others."""
    _layers(model)[-1].int8_outputs = slice(-1, None)


def is_used(model: nn.Module) -> bool:
    return has_int8() and any(map(_can_pack, _layers(model)))


@contextmanager
def products(model: nn.Module) -> Iterator[None]:
    """Inside, those of the model's tower layers that can use int8 do."""
    for layer in _layers(model):
        if "forward" not in vars(layer):  # ours from before, or accelerate's offloading
            layer.forward = partial(_forward, layer)
    with _setting(_is_on, has_int8() and not _is_barred.get()):
        yield


def barred() -> AbstractContextManager[None]:
    """Inside, `products` changes nothing."""
    return _setting(_is_barred, True)


@contextmanager
def _setting(flag: ContextVar[bool], value: bool) -> Iterator[None]:
    token = flag.set(value)
    try:
        yield
    finally:
        flag.reset(token)


def _layers(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__ in _LAYERS]


def _linears(layer: Any) -> list[nn.Linear]:
    attention, mlp = layer.self_attn, layer.mlp
    return [attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj, mlp.fc1, mlp.fc2]


def _can_pack(layer: Any) -> bool:
    weight, config = layer.mlp.fc1.weight, layer.mlp.config
    return (
        weight.is_cpu
        and (
            weight.dtype == torch.bfloat16
            or torch.is_autocast_enabled("cpu")
            or hasattr(layer, "int8_allowed")
        )
        and not hasattr(weight, "ds_id")  # ZeRO-3 gathers a weight only when its own module runs
        and all(type(linear) is nn.Linear for linear in _linears(layer))
        and config.hidden_size >= _MIN_WIDTH
        and config.hidden_size % _BLOCK == 0
        and config.hidden_act in ("gelu", "gelu_pytorch_tanh")
        and config._attn_implementation == "sdpa"  # eager attention is asked for to see its weights
    )


def _forward(layer: Any, hidden_states: Tensor, attention_mask: Tensor | None, **kwargs: Any) -> Tensor:
    if not _is_on.get() or torch.is_grad_enabled() or attention_mask is not None or not _can_pack(layer):
        return type(layer).forward(layer, hidden_states, attention_mask, **kwargs)
    stamp = [(one.data_ptr(), one.is_inference() or one._version) for one in layer.parameters()]
    with torch.autocast("cpu", enabled=False):
        if layer not in _packed or _packed[layer][0] != stamp:
            _packed[layer] = stamp, _Layer(layer)
        chunks = hidden_states.split(max(1, _TOKENS_AT_ONCE // hidden_states.shape[1]))
        return torch.cat([_packed[layer][1](chunk) for chunk in chunks])


class _Layer:
    def __init__(self, layer: Any) -> None:
        self.dtype = best_dtype(torch.device("cpu"))
        self.norms = layer.layer_norm1, layer.layer_norm2
        self.heads, self.outputs = layer.self_attn.num_heads, getattr(layer, "int8_outputs", slice(None))
        *projections, mix, up, down = _linears(layer)
        self.project, self.mix, self.up = (_Linear(one, self.dtype) for one in (projections, [mix], [up]))
        self.down = _Linear([down], self.dtype, after_gelu=True)

    def __call__(self, states: Tensor) -> Tensor:
        """(images, tokens, size), in and out."""
        projected = self.project(self.norms[0](states).to(self.dtype)).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)  # (images, heads, tokens, head size)
        mixed = _attend(queries[:, :, self.outputs], keys, values)
        states = states[:, self.outputs] + self.mix(mixed.transpose(1, 2).flatten(2))
        # The exact GELU has the faster kernel, and differs from its tanh form by far less than one level.
        return states.add_(self.down(F.gelu(self.up(self.norms[1](states).to(self.dtype)))))


class _Linear:
    """Linear layers with one input, side by side. A GELU's output is not rotated, to keep it one-sided."""

    def __init__(self, layers: list[nn.Linear], dtype: torch.dtype, after_gelu: bool = False) -> None:
        self.after_gelu = after_gelu
        weight = torch.cat([layer.weight.to(dtype) for layer in layers])
        levels, factors = _round(weight if after_gelu else _rotate(weight))
        scales = 1 / factors.float().flatten() / (1 if after_gelu else _BLOCK)
        self.weight = torch.ops.onednn.qlinear_prepack(levels, None), scales, torch.zeros_like(scales).long()
        self.bias = torch.cat([layer.bias.to(dtype) for layer in layers])

    def __call__(self, inputs: Tensor) -> Tensor:
        levels, factors = _round_gelu(inputs) if self.after_gelu else _round(_rotate(inputs))
        # oneDNN's fast kernels take unsigned inputs, and torch converts fast only to signed ones.
        unsigned, zero = levels.view(torch.uint8).bitwise_xor_(128), _GELU_ZERO if self.after_gelu else 128
        product = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, zero, *self.weight, None, 1.0, 0, inputs.dtype, "none", [], ""
        )
        return torch.addcmul(self.bias, product, factors.reciprocal_(), out=product)


def _rotate(rows: Tensor) -> Tensor:
    return (rows.reshape(-1, _BLOCK) @ _HADAMARD.to(rows.dtype)).view(rows.shape)


def _round(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's int8 levels, and the factor that gave them. The margins here absorb bfloat16's rounding."""
    factors = 126 / rows.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
    return rows.mul_(factors).round_().to(torch.int8), factors


def _round_gelu(rows: Tensor) -> tuple[Tensor, Tensor]:
    factors = (252 - _GELU_ZERO) / rows.amax(-1, keepdim=True).clamp_(min=1e-12)
    factors.clamp_(max=_GELU_ZERO / _GELU_FLOOR)
    return rows.mul_(factors).round_().add_(_GELU_ZERO - 128).to(torch.int8), factors


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """In bfloat16, plain products on a few heads at a time are twice as fast as the fused kernel."""
    if queries.dtype == torch.float32:
        return F.scaled_dot_product_attention(queries, keys, values)
    step = max(1, _SCORES_AT_ONCE // keys.shape[2] ** 2)
    parts = (part.flatten(0, 1).split(step) for part in (queries * keys.shape[-1] ** -0.5, keys, values))
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in zip(*parts, strict=True)]).view(queries.shape)
