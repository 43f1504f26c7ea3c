"""Presets and recipes by name. The three folders here are links to those at the top of the repository."""

from pathlib import Path
from typing import Any, Literal

from kaug_hf.errors import InputError
from kaug_hf.hub.files import read_json

Kind = Literal["modeling", "processors", "training", "training/deepspeed"]


def preset_names(kind: Kind) -> list[str]:
    return sorted(file.stem for file in (Path(__file__).parent / kind).glob("*.json"))


def load_preset(kind: Kind, name: str) -> dict[str, Any]:
    """A preset that ships with the package, or a JSON file of your own."""
    if name in preset_names(kind):
        return read_json(Path(__file__).parent / kind / f"{name}.json")
    if Path(name).is_file():
        return read_json(Path(name))
    raise InputError(
        f"{name} is no {kind} preset; give a JSON file or one of {', '.join(preset_names(kind))}"
    )
