"""LoRA for every family, injected in place, so that a model keeps its class.

An adapter's folder has no adapter_config.json. Given one, `AutoModel` and `pipeline` replace a Hub id by the
base's before any of our code runs, and the store and wrapper would be lost. `config.adapter` takes its place.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import PreTrainedModel
from transformers.utils import ADAPTER_SAFE_WEIGHTS_NAME
from transformers.utils.hub import resolve_revision

from kaug_hf.errors import InputError
from kaug_hf.hub.files import fetch

_LORA = ".lora_"
_SAMPLES_PER_FILE = 512


class Adaptable(PreTrainedModel):
    """Attributes:
    origin: The name that the weights were loaded from, and the download options.
    no_lora: Modules that a caption does not pass through.
    """

    origin: tuple[str, dict[str, Any]] | None = None
    no_lora: tuple[str, ...] = ()

    @property
    def has_adapter(self) -> bool:
        return self.config.adapter is not None

    def lora_layers(self) -> Iterator[str]:
        """The names of the layers that LoRA may adapt."""
        head = self.get_output_embeddings()
        for name, module in self.named_modules():
            is_wanted = isinstance(module, nn.Linear) and module is not head
            if is_wanted and module.weight.requires_grad and name.partition(".")[0] not in self.no_lora:
                yield name

    def add_lora(
        self,
        rank: int = 16,
        alpha: float | None = None,
        dropout: float = 0.0,
        target_modules: Sequence[str] = (),
        modules: Sequence[str] = (),
        **unknown: Any,
    ) -> Self:
        """Freeze the model and add LoRA, in float32. From here on, only the adapter is saved.

        Args:
            alpha: The update is scaled by alpha / rank. The default is twice the rank.
            target_modules: Adapt only the layers whose names end in one of these, such as `q_proj`.
            modules: The names of modules to train whole, and save with the adapter.
        """
        if self.has_adapter:
            raise InputError("this model has an adapter already; train it further, or merge_lora() and save")
        if self.origin is None:
            raise InputError("LoRA adapts a trained checkpoint; train and save the model, then load it")
        if unknown:
            raise InputError(f"LoRA has no option {min(unknown)}; use rank, alpha, dropout or target_modules")
        endings = tuple(f".{name}" for name in target_modules) or ""
        layers = [name for name in self.lora_layers() if f".{name}".endswith(endings)]
        if not layers or rank < 1:
            raise InputError(
                "LoRA would adapt nothing; give a positive rank, and target_modules like ['q_proj']"
            )
        settings = {"rank": rank, "alpha": alpha or 2 * rank, "dropout": dropout, "modules": list(modules)}
        self._attach(_pin(*self.origin) | settings, layers)
        for name, weight in self.named_parameters():
            if _LORA in name:
                weight.data = weight.data.float()
        return self

    def _attach(self, adapter: dict[str, Any], layers: list[str]) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        whole = [self.get_submodule(name) for name in adapter["modules"]]
        self._trainable_before = [weight for weight in self.parameters() if weight.requires_grad]
        options = {"r": adapter["rank"], "lora_alpha": adapter["alpha"], "lora_dropout": adapter["dropout"]}
        inject_adapter_in_model(LoraConfig(**options, target_modules=layers), self)
        for module in whole:
            module.requires_grad_(True)
        self.config.adapter = adapter
        self.train(self.training)  # new modules start in training mode

    def merge_lora(self) -> Self:
        """Fold the adapter into the weights, best loaded in float32. The model then saves whole."""
        from peft.tuners.lora import LoraLayer

        if not self.has_adapter:
            raise InputError("this model has no adapter to merge; load one that was trained with LoRA")
        for name, module in list(self.named_modules()):
            if isinstance(module, LoraLayer):
                module.merge(safe_merge=True)
                self.set_submodule(name, module.get_base_layer())
        for weight in self._trainable_before:
            weight.requires_grad_(True)
        del self.peft_config
        self.config.adapter = self.origin = None
        return self

    def adapter_keys(self) -> set[str]:
        whole = tuple(f"{name}." for name in self.config.adapter["modules"])
        return {name for name in self.state_dict() if _LORA in name or name.startswith(whole)}

    def refuse_base(self, folder: Path) -> None:
        """An adapter that is saved over its base could never be loaded."""
        if self.has_adapter and folder.resolve() == Path(self.config.adapter["base"]):
            raise InputError(f"{folder} holds the adapter's base; save the adapter in another folder")

    def save_adapter(self, folder: Path, weights: Mapping[str, torch.Tensor]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f".{ADAPTER_SAFE_WEIGHTS_NAME}.tmp"
        tensors = {name: weights[name].detach().cpu().contiguous() for name in self.adapter_keys()}
        try:
            save_file(tensors, partial, {"format": "pt"})
            partial.replace(folder / ADAPTER_SAFE_WEIGHTS_NAME)
        finally:
            partial.unlink(missing_ok=True)
        self.config.architectures = [type(self).__name__]
        self.config.dtype = self.dtype
        self.generation_config.save_pretrained(folder)
        self.config.save_pretrained(folder)

    def load_trained(self, source: str | Path, **options: Any) -> None:
        """Take the adapter's weights from a folder or Hub id, adding its layers if the model lacks them."""
        weights = load_file(fetch(source, ADAPTER_SAFE_WEIGHTS_NAME, "adapter", **options))
        if not hasattr(self, "peft_config"):
            layers = {name.partition(_LORA)[0] for name in weights if _LORA in name}
            self._attach(self.config.adapter, sorted(layers))
        if odd := self.adapter_keys() ^ set(weights):
            raise InputError(f"adapter {source} and its base disagree about {min(odd)}; train it again")
        self.load_state_dict(weights, strict=False)


def locate_base(adapter: Mapping[str, Any], name: str) -> tuple[str, dict[str, Any]]:
    """The name and download options of the very weights that an adapter was trained on."""
    subfolder = adapter["subfolder"]
    if Path(name).is_dir():
        if adapter["digest"] not in (None, sample_weights(Path(name, subfolder))):
            raise InputError(
                f"the weights in {name} are not those that the adapter was trained on; restore them"
            )
    elif Path(name).is_absolute():
        raise InputError(
            f"the adapter's base {name} is gone; put its new place in config.json, as adapter.base"
        )
    return name, {"revision": adapter["revision"], "subfolder": subfolder}


def _pin(name: str, options: dict[str, Any]) -> dict[str, Any]:
    subfolder = options.get("subfolder", "")
    if Path(name).is_dir():
        found = {
            "base": str(Path(name).resolve()),
            "revision": None,
            "digest": sample_weights(Path(name, subfolder)),
        }
    else:
        access = {key: options[key] for key in ("token", "cache_dir", "local_files_only") if key in options}
        revision = resolve_revision(name, options.get("revision"), **access)
        found = {"base": name, "revision": getattr(revision, "resolved", revision), "digest": None}
    return {**found, "subfolder": subfolder}


def sample_weights(folder: Path) -> str:
    """A hash of samples from all through the weights. Reading 14 GB at every load would take too long."""
    digest = hashlib.sha256()
    for file in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = file.stat().st_size
        with file.open("rb") as stream:
            for sample in range(_SAMPLES_PER_FILE):
                stream.seek(size * sample // _SAMPLES_PER_FILE)
                digest.update(stream.read(4096))
    return digest.hexdigest()[:32]
