"""Hashes that name cached work. Changing one would orphan every cache and run that it named."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch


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


def content_digest(source: str | Path | Mapping[str, Any]) -> str | None:
    """Of a file or a `{"path", "bytes"}` dict. None if it cannot be read; opening it will say why."""
    cell: Any = source if isinstance(source, Mapping) else {"path": source}
    if cell.get("bytes"):
        return digest(cell["bytes"]).hex()
    try:
        with Path(cell["path"]).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
