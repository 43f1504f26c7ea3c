"""Files of a local folder or a Hub repository, with errors that a user can act on."""

import json
import os
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tqdm import tqdm
from transformers.utils import cached_file

from kaug_hf.data.limits import Nesting
from kaug_hf.errors import InputError

DOWNLOAD_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)


def download_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: kwargs[key] for key in DOWNLOAD_OPTIONS if kwargs.get(key) is not None}


def fetch(source: str | Path, filename: str, what: str, **options: Any) -> Path:
    """The local path of one file of `source`, which messages call a `what`."""
    path = Path(source)
    if path.is_file():
        raise InputError(f"{what} {source} is a file; give the {what}'s folder or its Hub id")
    if path.is_dir():
        file = path / options.get("subfolder", "") / filename
        if not file.is_file():
            raise InputError(f"{file.parent} has no {filename}; give the folder of a whole {what}")
        check_inside(file, path)
        return file
    # Asking the Hub about what is plainly a path would only hide the typo.
    if len(path.parts) != 2 or str(source).startswith((".", "/", "~")):
        raise InputError(f"{what} {source} does not exist; give a folder, or a Hub id like owner/name")
    try:
        return Path(cached_file(str(source), filename, **options))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{what} {source} is not a folder, and the Hub gave no {filename} for it; "
            "check the name, your connection and `hf auth login`"
        ) from error


class _NoBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def processor_folder(source: str | Path) -> str:
    """Where to load a stock model's processor or tokenizer from. By Hub id, that takes twenty requests."""
    if Path(source).is_dir():
        return str(source)
    try:
        patterns = ["*.json", "*.jinja", "*.txt", "*.model"]
        return snapshot_download(str(source), allow_patterns=patterns, tqdm_class=_NoBar)
    except (OSError, ValueError):  # transformers may need fewer files, and otherwise says what is wrong
        return str(source)


def read_json(file: Path) -> dict[str, Any]:
    data = Nesting(file).check(file.read_bytes())
    try:
        content = json.loads(data)
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}); copy or download it again") from error
    if not isinstance(content, dict):
        raise InputError(f"{file} does not hold a JSON object; copy or download it again")
    return content


def check_inside(file: Path, root: Path) -> None:
    root, target = root.resolve(), Path(os.path.realpath(file))
    # In the Hub's cache, a snapshot's files are links to its repository's blobs, or to the whole cache's.
    snapshots = [folder for folder in root.parents if folder.match("*--*/snapshots")]
    blobs = [home / "blobs" for folder in snapshots for home in folder.parents[:2]]
    if not any(map(target.is_relative_to, [root, *blobs])):
        raise InputError(
            f"{file} is a link to {target}, outside its folder; if you trust it, copy all with `cp -rL`"
        )


def check_format(found: Any, newest: int, what: str) -> None:
    if not isinstance(found, int) or found > newest:
        raise InputError(f"{what} has format {found}, and this kaug_hf reads up to {newest}; upgrade kaug_hf")
