"""Loading with `trust_remote_code=True`, through a one-line file that imports the installed package.

A family named X exports XConfig, XModel and XProcessor from `kaug_hf`.
"""

from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig, ProcessorMixin

from kaug_hf.hub.containment import check_contained
from kaug_hf.hub.files import check_format, download_options
from kaug_hf.hub.push import Pushable

CHECKPOINT_FORMAT = 2
_MODULE = "modeling_kaug_hf"


def _write_shim(folder: str | Path, family: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    line = f"from kaug_hf import {family}Config, {family}Model, {family}Processor\n"
    (Path(folder) / f"{_MODULE}.py").write_text(line, encoding="utf-8")


class InstalledCode:
    """Stops transformers from copying our source into every checkpoint after a load through the shim."""

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        return


class ShimConfig(InstalledCode, PreTrainedConfig):
    """A config that saves its format version, the shim and `auto_map`."""

    format_version: int = CHECKPOINT_FORMAT

    def __post_init__(self, **kwargs: Any) -> None:
        check_format(self.format_version, CHECKPOINT_FORMAT, "the checkpoint")
        super().__post_init__(**kwargs)

    def to_json_file(self, json_file_path: str | Path, use_diff: bool = True) -> None:
        family = type(self).__name__.removesuffix("Config")
        self.auto_map = {
            "AutoConfig": f"{_MODULE}.{family}Config",
            "AutoModel": f"{_MODULE}.{family}Model",
            "AutoModelForImageTextToText": f"{_MODULE}.{family}Model",
        }
        _write_shim(Path(json_file_path).parent, family)
        super().to_json_file(json_file_path, use_diff)

    def to_diff_dict(self) -> dict[str, Any]:
        return {**super().to_diff_dict(), "format_version": self.format_version}


class ShimProcessor(InstalledCode, Pushable, ProcessorMixin):
    """A processor that saves the shim and `auto_map`."""

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, **kwargs: Any) -> Any:
        check_contained(pretrained_model_name_or_path, **download_options(kwargs))
        return super().from_pretrained(pretrained_model_name_or_path, **kwargs)

    def save_pretrained(self, save_directory: str | Path, push_to_hub: bool = False, **kwargs: Any) -> Any:
        saved = super().save_pretrained(save_directory, **kwargs)
        if push_to_hub:
            self._push_saved(save_directory, kwargs)
        return saved

    def to_json_file(self, json_file_path: str | Path) -> None:
        family = type(self).__name__.removesuffix("Processor")
        self.auto_map = {"AutoProcessor": f"{_MODULE}.{family}Processor"}
        _write_shim(Path(json_file_path).parent, family)
        super().to_json_file(json_file_path)
