"""Sharing work among the processes that torchrun or accelerate started.

Until `join` is called, every function here acts as if this process were alone.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from kaug_hf.runtime import best_device

T = TypeVar("T")

_groups: list[Any] = []


def join(use_cpu: bool = False) -> None:
    """Meet the other processes, if a launcher started any. Every one of them must call this."""
    if _groups or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return
    if not distributed.is_initialized():
        device = torch.device("cpu") if use_cpu else best_device()
        if device.type != "cpu":
            torch.accelerator.set_device_index(device)
        distributed.init_process_group(distributed.get_default_backend_for_device(device))
    # One process may work for hours while the others wait, which the default group would not allow.
    _groups.append(distributed.new_group(backend="gloo", timeout=timedelta(days=7)))


def leave() -> None:
    """Part after success. After a failure this could block, while the others wait for this process."""
    if _groups:
        _groups.clear()
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if _groups else 0


def world_size() -> int:
    return distributed.get_world_size() if _groups else 1


def say(message: str) -> None:
    """A line of progress, from the first process alone."""
    if not rank():
        print(message, file=sys.stderr)


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's part. Each item goes to exactly one process."""
    return items[rank() :: world_size()]


def gather(value: T) -> list[T]:
    """Every process's value, in rank order. It waits for them all."""
    values = [value] * world_size()
    if _groups:
        distributed.all_gather_object(values, value, _groups[0])
    return values


def wait() -> None:
    gather(None)


@contextmanager
def main_first() -> Iterator[None]:
    """The first process runs the block, and then the others do."""
    if rank():
        wait()
    yield
    if not rank():
        wait()


def whole(weight: torch.Tensor) -> torch.Tensor:
    """A weight's full value, even if ZeRO-3 has cut it up. Every process must then ask together."""
    if (shard := getattr(weight, "ds_tensor", None)) is None:
        return weight.detach()
    # DeepSpeed's own gathering would disturb the weights that a forward pass is prefetching.
    return concatenated(shard.to(weight.device))[: weight.ds_numel].view(weight.ds_shape)  # type: ignore[attr-defined]


def concatenated(rows: torch.Tensor) -> torch.Tensor:
    """The equally many rows of all the processes that train together, under any training loop."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return rows
    parts = [torch.empty_like(rows) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, rows.detach().contiguous())
    return torch.cat(parts)
