"""A store on disk. docs/formats.md describes the files."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from kaug_hf.errors import InputError, first_line
from kaug_hf.hub.containment import named_in
from kaug_hf.hub.files import check_format, fetch, read_json
from kaug_hf.knowledge.index import ApproximateIndex

FORMAT = 1
MANIFEST, ENTRIES, KEYS, INDEX = "store.json", "entries.parquet", "keys.safetensors", "index.faiss"
SCHEMA = pa.schema(
    {
        "text": pa.string(),
        "type": pa.string(),
        "aliases": pa.list_(pa.string()),
        "source_images": pa.list_(pa.string()),
    }
)


class Contents(NamedTuple):
    encoder: str
    table: pa.Table
    tensors: dict[str, torch.Tensor]
    ann: ApproximateIndex | None


def write(folder: Path, contents: Contents) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; a store is saved as a folder, so choose another name")
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {
        "format_version": FORMAT,
        "encoder": contents.encoder,
        "entries": len(contents.table),
        "index": contents.ann is not None,
    }
    # Written aside first, so that a full disk leaves the old store whole.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as name:
        staging = Path(name)
        pq.write_table(contents.table, staging / ENTRIES, compression="zstd")
        save_file({key: value.contiguous() for key, value in contents.tensors.items()}, staging / KEYS)
        if contents.ann is not None:
            contents.ann.save(staging / INDEX)
        (staging / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        for file in sorted(staging.iterdir()):
            file.chmod((staging / MANIFEST).stat().st_mode)
            file.replace(folder / file.name)
    if contents.ann is None:
        (folder / INDEX).unlink(missing_ok=True)


def read(source: str | Path, **options: Any) -> Contents:
    def path(filename: str) -> Path:
        return fetch(source, filename, "store", **options)

    manifest = read_json(path(MANIFEST))
    check_format(manifest.get("format_version"), FORMAT, f"store {source}")
    try:
        table = pq.ParquetFile(path(ENTRIES)).read().select(SCHEMA.names).cast(SCHEMA)
        tensors = load_file(path(KEYS))
        index = ApproximateIndex.load(path(INDEX)) if manifest["index"] else None
        sizes = {manifest["entries"], len(table), len(tensors["keys"]), len(index or table)}
        encoder = named_in(source, str(manifest["encoder"]))
    except (pa.ArrowException, SafetensorError, KeyError, RuntimeError, OSError) as error:
        reason = first_line(error)
        raise InputError(f"store {source} is damaged ({reason}); copy it again or rebuild it") from error
    if len(sizes) > 1:
        raise InputError(f"store {source} mixes files of different stores; copy it again or rebuild it")
    return Contents(encoder, table, tensors, index)
