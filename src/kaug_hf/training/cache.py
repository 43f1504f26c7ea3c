"""The frozen retriever's work, done once and kept on disk.

Each file is named by a hash of everything that shaped it and appears by a rename. So the cache is never
stale, an interrupted run resumes, and adding photos costs only those photos. Files are memory-mapped while
they are read and then closed, so memory does not grow with the dataset.
"""

import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from tqdm.auto import tqdm

from kaug_hf import distributed
from kaug_hf.data.digests import content_digest, settings_digest
from kaug_hf.data.images import try_photos
from kaug_hf.data.skipped import Skipped
from kaug_hf.errors import InputError

Key = TypeVar("Key")

_FORMAT = 1
_IMAGES_PER_PASS = 32


def fingerprint(settings: Any, tensors: Iterable[Tensor] = ()) -> str:
    return settings_digest([_FORMAT, settings], tensors)[:32]


def file_digest(source: str | Path | Mapping[str, Any]) -> str:
    """A hash of a file's bytes: its name and date may stay the same when it changes."""
    return (content_digest(source) or "unreadable")[:32]


def photo_digests(keys: Sequence[Key], read: Callable[[Key], Mapping[str, Any]]) -> dict[Key, str]:
    """Each photo's `file_digest`. The processes share the reading."""
    mine = {key: file_digest(read(key)) for key in distributed.share(keys)}
    digests = ChainMap(*distributed.gather(mine))
    return {key: digests[key] for key in keys}


def split_digests(split: Any) -> list[str]:
    return list(photo_digests(range(len(split)), lambda row: split[row]["image"]).values())


def encode_photos(
    folder: Path,
    digests: Mapping[Key, str],
    read: Callable[[Key], Any],
    encode: Callable[[list[Any]], Mapping[str, Any]],
    batch_size: int = _IMAGES_PER_PASS,
) -> dict[Key, Path]:
    """Each readable photo's file, written if it is not there yet; the rest are logged.

    `encode` turns a batch of what `read` returns into tensors by name, with one for each photo.
    """
    files = {key: folder / digest[:2] / f"{digest}.safetensors" for key, digest in digests.items()}
    mine = distributed.share(list(files))
    missing = [key for key in mine if not is_whole(files[key])]
    skipped, unreadable = Skipped(), []
    with tqdm(total=len(mine), initial=len(mine) - len(missing), desc="Encoding photos", delay=1) as bar:
        for start in range(0, len(missing), batch_size):
            keys, photos = missing[start : start + batch_size], {}
            for key, photo in zip(keys, try_photos(read, keys), strict=True):
                if isinstance(photo, InputError):
                    skipped.add("that cannot be read", str(photo))
                    unreadable.append(key)
                else:
                    photos[key] = photo
            parts = encode(list(photos.values())) if photos else {}
            for index, key in enumerate(photos):
                write_tensors({name: part[index] for name, part in parts.items()}, files[key])
            bar.update(len(keys))
    skipped.log("photos")
    left_out = {key for keys in distributed.gather(unreadable) for key in keys}
    return {key: file for key, file in files.items() if key not in left_out}


def is_whole(file: Path) -> bool:
    try:
        with safe_open(file, "pt"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False


def write_tensors(tensors: Mapping[str, Tensor], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(f".{os.getpid()}.tmp")
    save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, partial)
    partial.replace(file)
