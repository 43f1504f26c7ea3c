"""Files of a local folder or a Hub repository, with errors that a user can act on."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tqdm import tqdm
from transformers.utils import cached_file

from kaug_hf.data.layouts import HUB_ID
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
# What loaders read. A training run may leave links to other things, such as logs, beside its checkpoint.
_LOADED_SUFFIXES = (".json", ".safetensors", ".bin", ".jinja", ".txt", ".model", ".py", ".gguf")
_LOADED_FOLDERS = ("", "*tokenizer*/", "additional_chat_templates/")
# The settings in which transformers looks for names of files within the checkpoint.
_FILE_NAMES = ("weight_map", "transformers_weights", "configuration_files", "fast_tokenizer_files")
# Those that it would open wherever they point. No save writes a path there.
_OPEN_PATHS = (
    "vocab",
    "merges",
    "gguf_file",
    "init_inputs",
    "audio_tokenizer",
    "audio_tokenizer_name_or_path",
)
_SETTINGS = ("*config.json", "*.index.json")
# The Hub's client confines file names itself, and stores no links.
_HUB_SETTINGS = (
    "tokenizer_config.json",
    "qformer_tokenizer/tokenizer_config.json",
    "processor_config.json",
    "audio_tokenizer_config.json",
)
_hub_settings: dict[str, list[Path]] = {}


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
        _check_inside(file, path)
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


def read_config(source: str | Path, what: str, **options: Any) -> dict[str, Any]:
    config = read_json(fetch(source, "config.json", what, **options))
    check_contained(source, **options)
    return config


def check_contained(source: str | Path, **options: Any) -> None:
    """Refuse a checkpoint whose links or settings would have transformers read a file outside it."""
    if (root := Path(source)).is_dir():
        folder = root / options.get("subfolder", "")
        files = [file for inner in _LOADED_FOLDERS for file in folder.glob(f"{inner}*")]
        for file in files:
            if file.suffix in _LOADED_SUFFIXES:
                _check_inside(file, root)
        settings = [file for file in files if any(map(file.match, _SETTINGS)) and file.is_file()]
    else:
        # Loading one model asks several times, and each file costs a request.
        if (repository := repr((source, options))) not in _hub_settings:
            with ThreadPoolExecutor() as requests:
                found = requests.map(lambda name: _download_if_any(source, name, options), _HUB_SETTINGS)
            _hub_settings[repository] = list(filter(None, found))
        settings = [file for file in _hub_settings[repository] if file.is_file()]
    for file in settings:
        content = read_json(file)
        for key in _OPEN_PATHS:
            # A vocabulary or merges written out in place is no path.
            if (key not in ("vocab", "merges") and content.get(key)) or isinstance(content.get(key), str):
                raise InputError(f"{file} names a file elsewhere as its {key}; remove that setting")
        for name in {name for key in _FILE_NAMES for name in _strings(content.get(key))}:
            if Path(name).anchor or ".." in Path(name).parts:
                raise InputError(
                    f"{file} names {name!r}, outside its folder; get a whole copy that you trust"
                )
            if root.is_dir():
                _check_inside(file.parent / name, root)


class NamedByHub(str):
    """A model's name, read from a file that came from the Hub. It may not lead to this machine's files."""


def named_in(source: str | Path, name: str) -> str:
    """The name of an encoder or base model, as found in a file of `source`."""
    return name if Path(source).is_dir() else NamedByHub(name)


def check_followable(name: str | Path) -> None:
    """Call this before loading a name that `named_in` gave."""
    if not isinstance(name, NamedByHub):
        return
    # open_clip's names have a prefix, and may end in the path of a weights file.
    place = name.removeprefix("hf-hub:").removeprefix("open_clip:")
    is_weights = name.startswith("open_clip:") and Path(place.partition("/")[2]).is_file()
    if is_weights or not HUB_ID.fullmatch(place):
        raise InputError(
            f"a download names {name}, a path on this machine, as its encoder or base model; "
            "if you trust it, save it with `hf download --local-dir` and give that folder"
        )


def _download_if_any(source: str | Path, filename: str, options: dict[str, Any]) -> Path | None:
    try:
        return fetch(source, filename, "model", **options)
    except InputError:
        return None


def _strings(value: Any) -> list[str]:
    values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [one for one in values if isinstance(one, str)]


def _check_inside(file: Path, root: Path) -> None:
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
