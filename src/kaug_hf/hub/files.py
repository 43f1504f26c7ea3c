"""Files of a local folder or a Hub repository, with errors that a user can act on."""

import json
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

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


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}); copy or download it again") from error
    if not isinstance(content, dict):
        raise InputError(f"{file} does not hold a JSON object; copy or download it again")
    return content


def read_config(source: str | Path, what: str, **options: Any) -> dict[str, Any]:
    return read_json(fetch(source, "config.json", what, **options))


def check_format(found: Any, newest: int, what: str) -> None:
    if not isinstance(found, int) or found > newest:
        raise InputError(f"{what} has format {found}, and this kaug_hf reads up to {newest}; upgrade kaug_hf")
