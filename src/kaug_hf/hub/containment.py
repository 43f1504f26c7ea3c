"""A checkpoint is untrusted: nothing in it may lead a loader to this machine's other files."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kaug_hf.data.layouts import HUB_ID
from kaug_hf.errors import InputError
from kaug_hf.hub.files import check_inside, fetch, read_json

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
                check_inside(file, root)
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
                check_inside(file.parent / name, root)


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
