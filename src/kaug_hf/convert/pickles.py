"""Reading the authors' pickles without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from kaug_hf.errors import InputError

_DAMAGE = (
    pickle.UnpicklingError,
    SafetensorError,
    EOFError,
    RuntimeError,
    ValueError,
    TypeError,
    LookupError,
)


class _Inert:
    """Stands in for every class and function that a pickle names. It only remembers its state."""

    state: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        return

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        return


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Inert


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The model's tensors in a `.pth` or safetensors file, without the optimiser or RNG states."""
    _check_file(path)
    content: Any
    try:
        if path.suffix == ".safetensors":
            content = load_file(path)
        else:
            named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            with torch.serialization.safe_globals([(type(name, (_Inert,), {}), name) for name in named]):
                content = torch.load(path, map_location="cpu", weights_only=True)
        weights = content.get("model", content)
        return {
            key.removeprefix("module."): value for key, value in weights.items() if torch.is_tensor(value)
        }
    except (*_DAMAGE, AttributeError) as error:
        raise InputError(
            f"{path} is not a checkpoint that can be read without running code; give the authors' .pth file"
        ) from error


def read_words(path: Path) -> list[str]:
    """The words of a `vocab_coco.pkl`, in the order of their ids."""
    _check_file(path)
    try:
        with path.open("rb") as file:
            return [str(word) for word in _InertUnpickler(file).load().state["itos"]]
    except (*_DAMAGE, AttributeError) as error:
        raise InputError(f"{path} is not a pickled Vocab; give the authors' vocab_coco.pkl") from error


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
