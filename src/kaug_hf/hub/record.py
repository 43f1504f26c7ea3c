"""What a checkpoint was trained on and what it scored, tied to the very files that were measured."""

import hashlib
import json
from pathlib import Path
from typing import Any

from kaug_hf.hub.files import read_json

RECORD_FILE = "training_record.json"
_FORMAT = 1
_SETTINGS = ("config.json", "generation_config.json")
_INCIDENTAL = ("transformers_version", "_name_or_path", "_from_model_config", "dtype", "use_cache")


def write_record(folder: Path, training: dict[str, Any], scores: dict[str, float]) -> None:
    """Describe the checkpoint that `folder` holds, and nothing else."""
    files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    record = {
        "format_version": _FORMAT,
        "training": training,
        "scores": scores,
        "files": files,
        "fingerprint": _fingerprint(folder, files),
    }
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def read_record(folder: Path, files: list[str]) -> dict[str, Any]:
    """The record of the checkpoint in these files. Its scores are gone if the checkpoint has changed."""
    if not (folder / RECORD_FILE).is_file():
        return {}
    record = read_json(folder / RECORD_FILE)
    return (
        record
        if record.get("fingerprint") == _fingerprint(folder, files)
        else {**record, "scores": {}, "changed": True}
    )


def _fingerprint(folder: Path, files: list[str]) -> str:
    """A hash of what decides the outputs: weights, store and settings."""
    digest = hashlib.sha256()
    for name in sorted(files):
        if name in _SETTINGS:
            digest.update(json.dumps(_essential(read_json(folder / name)), sort_keys=True).encode())
        elif name.endswith((".safetensors", ".parquet")):
            with (folder / name).open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _essential(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _essential(value) for key, value in settings.items() if key not in _INCIDENTAL}
