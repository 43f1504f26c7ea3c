"""A photo is resized and encoded once, whatever the number of its questions and of knowledge conditions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from kaug_hf.data.digests import digest

_CPU_CHUNK = 4  # a CPU is fastest while the activations fit in its cache


def take(inputs: Any, rows: list[int]) -> Any:
    """Those rows of every tensor in a nest."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor[rows], inputs)


@contextmanager
def wrapped(owner: Any, method: str, wrap: Callable[[Any], Any]) -> Iterator[Any]:
    """For a while, replace one object's method."""
    own = vars(owner).get(method)
    setattr(owner, method, wrapper := wrap(getattr(owner, method)))
    try:
        yield wrapper
    finally:
        setattr(owner, method, own) if own else delattr(owner, method)


class RememberingEncoder:
    """A frozen encoder's `forward` that skips the pixels which it met in this batch or the last."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.forward = forward
        self.recent: dict[bytes, Any] = {}
        self.older: dict[bytes, Any] = {}

    def next_batch(self) -> None:
        self.older, self.recent = self.recent, {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        pixels = args[0] if args else kwargs["pixel_values"]
        keys = list(map(digest, pixels))
        self.recent |= {key: self.older[key] for key in keys if key in self.older}
        new = list({key: row for row, key in enumerate(keys) if key not in self.recent}.values())
        step = _CPU_CHUNK if pixels.is_cpu else len(keys)
        for start in range(0, len(new), step):
            rows = new[start : start + step]
            output = self.forward(*take(args, rows), **take(kwargs, rows))
            self.recent |= {keys[row]: take(output, [place]) for place, row in enumerate(rows)}
        return tree_map(_join, *(self.recent[key] for key in keys))


def _join(*parts: Any) -> Any:
    return torch.cat(parts) if torch.is_tensor(parts[0]) else parts[0]


def without_repeats(preprocess: Callable[..., Any]) -> Callable[..., Any]:
    """An image processor's `preprocess` that copies its work for a photo equal to the one before it."""

    def run(images: list[Any], *args: Any, **kwargs: Any) -> Any:
        is_new = torch.tensor([row == 0 or images[row] != images[row - 1] for row in range(len(images))])
        output = preprocess(
            [image for image, new in zip(images, is_new, strict=True) if new], *args, **kwargs
        )
        places = (is_new.cumsum(0) - 1).tolist()
        for name, values in output.items():
            output[name] = values[places] if torch.is_tensor(values) else [values[place] for place in places]
        return output

    return run


def recording(results: list[Any], function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """The same function, which also adds what it returns to `results`."""

    def run(*args: Any, **kwargs: Any) -> list[Any]:
        results.extend(found := function(*args, **kwargs))
        return found

    return run
