"""Hashes that name cached work. Changing one would orphan every cache and run that it named."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from kaug_hf.data.images import as_image


def digest(*parts: bytes | torch.Tensor) -> bytes:
    """The SHA-256 of the parts' bytes, end to end."""
    whole = hashlib.sha256()
    for part in parts:
        if isinstance(part, bytes):
            whole.update(part)
        else:
            whole.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return whole.digest()


def settings_digest(settings: Any, parts: Iterable[bytes | torch.Tensor] = ()) -> str:
    return digest(json.dumps(settings, sort_keys=True, default=str).encode(), *parts).hex()


def content_digest(source: Any) -> str | None:
    """Of what `as_image` takes. None if the file cannot be read; opening it will say why."""
    cell = as_image(source)
    if cell.get("bytes"):
        return digest(cell["bytes"]).hex()
    try:
        with Path(cell.get("path") or "").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
