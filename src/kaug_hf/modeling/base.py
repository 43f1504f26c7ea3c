"""What every family's model does with its retriever and store."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from kaug_hf.errors import InputError
from kaug_hf.hub.containment import check_contained, check_followable, named_in
from kaug_hf.hub.files import download_options
from kaug_hf.hub.push import Pushable
from kaug_hf.hub.shim import InstalledCode, ShimConfig
from kaug_hf.knowledge.retriever import Retriever, RetrieverConfig
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.knowledge.store_files import MANIFEST
from kaug_hf.modeling.adapters import Adaptable, locate_base

logger = logging.getLogger(__name__)

STORE_FOLDER = "knowledge"
# These are about the adapter's own repository. Trusting that says nothing of its base's.
_NOT_FOR_BASE = (
    "config",
    "trust_remote_code",
    "adapter_kwargs",
    "name_or_path",
    "_from_auto",
    "_from_pipeline",
)


class KnowledgeConfig(ShimConfig):
    """Args:
    retriever_config: None for a model that reads only precomputed features.
    has_knowledge: Whether the checkpoint holds a store. `set_knowledge` keeps it true.
    adapter: With LoRA, its `base`, `rank` and `alpha`, and the `modules` trained whole. `add_lora` sets it.
    """

    sub_configs_defaults = {"retriever_config": SubConfigSpec(config_class=RetrieverConfig, optional=True)}

    retriever_config: Any = None
    has_knowledge: bool = False
    adapter: dict[str, Any] | None = None


class KnowledgeModel(InstalledCode, Pushable, Adaptable):
    """A model that owns a frozen retriever and a store, and saves both with its weights.

    The store is a plain attribute: as a buffer, DDP would broadcast it and `.to()` would cast it.
    """

    def __init__(self, config: KnowledgeConfig, retriever: Retriever | None = None) -> None:
        super().__init__(config)
        if retriever is None and config.retriever_config is not None:
            retriever = Retriever(config.retriever_config)
        self.retriever = retriever
        self.knowledge: KnowledgeStore | None = None

    def set_knowledge(self, store: KnowledgeStore | str | Path | None) -> None:
        """Replace the store, with no retraining. None turns knowledge off."""
        if isinstance(store, str | Path):
            store = KnowledgeStore.from_pretrained(store)
        if store is not None:
            if self.retriever is None:
                raise InputError("this model has no retriever, so it cannot use a store; pass it `features`")
            store.check_encoder(self.retriever.config.encoder)
        self.knowledge = store
        self.config.has_knowledge = store is not None

    @contextmanager
    def knowing(self, store: KnowledgeStore | str | Path | None) -> Iterator[None]:
        """`set_knowledge`, until the block ends."""
        own = self.knowledge
        self.set_knowledge(store)
        try:
            yield
        finally:
            self.set_knowledge(own)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a checkpoint, or an adapter on its base. `base=` says where a base has moved to."""
        source, options = pretrained_model_name_or_path, download_options(kwargs)
        if source is not None:
            check_contained(source, **options)
        config = kwargs.get("config")
        if not isinstance(config, PreTrainedConfig):
            saved, _ = cls.config_class.get_config_dict(config or source, **options)
            config = None
            if saved.get("adapter"):
                config, kwargs = cls.config_class.from_dict(saved, return_unused_kwargs=True, **kwargs)
        if adapter := getattr(config, "adapter", None):
            base = kwargs.pop("base", None) or named_in(source, adapter["base"])
            check_followable(base)
            base, pinned = locate_base(adapter, str(base))
            check_contained(base, **options | pinned)
            passed = {key: value for key, value in kwargs.items() if key not in _NOT_FOR_BASE}
            loaded = cls._from_base(base, source, config, **passed | pinned)
        else:
            loaded = super().from_pretrained(source, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.retriever is not None:
            model.retriever.requires_grad_(False)
        model.load_extras(source, options)
        model.origin = None if source is None else (str(source), options)
        if adapter:
            model.load_trained(source, **options)
            model.generation_config = GenerationConfig.from_pretrained(source, **options)
            model.name_or_path = model.config.name_or_path = str(source)
        return loaded

    @classmethod
    def _from_base(cls, base: str, adapter: str | Path, config: Any, **kwargs: Any) -> Any:
        """A model of this config, with the weights of an adapter's base."""
        return super().from_pretrained(base, config=config, **kwargs)

    def load_extras(self, source: str | Path, options: dict[str, Any]) -> None:
        """Read what travels beside the weights."""
        if self.config.has_knowledge:
            subfolder = Path(options.get("subfolder", ""), STORE_FOLDER).as_posix()
            self.set_knowledge(KnowledgeStore.from_pretrained(source, **{**options, "subfolder": subfolder}))

    def save_extras(self, folder: Path) -> None:
        if self.knowledge is not None:
            self.knowledge.save_pretrained(folder / STORE_FOLDER)
        elif (folder / STORE_FOLDER / MANIFEST).exists():
            # It may be the only copy, so it stays; but it may also be private.
            logger.warning(
                "%s is no longer part of this checkpoint; remove it before sharing", folder / STORE_FOLDER
            )

    def save_pretrained(
        self,
        save_directory: str | Path,
        is_main_process: bool = True,
        state_dict: dict[str, Any] | None = None,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> None:
        """Save the model with its store. With LoRA, the weights are only the adapter's."""
        folder, weights = Path(save_directory), self.state_dict() if state_dict is None else state_dict
        if is_main_process and (empty := [name for name, one in weights.items() if one.shape == (0,)]):
            raise InputError(
                f"{empty[0]} is empty, as ZeRO-3 leaves weights; call trainer.save_model in every process"
            )
        self.refuse_base(folder)
        self.config.has_knowledge = self.knowledge is not None
        if is_main_process:
            self.save_extras(folder)
        if not self.has_adapter:
            with redirect_stdout(sys.stderr):  # it imports DeepSpeed, if installed, which logs to stdout
                super().save_pretrained(save_directory, is_main_process, state_dict, **kwargs)
        elif is_main_process:
            self.save_adapter(folder, weights)
        if push_to_hub and is_main_process:
            self._push_saved(folder, kwargs)


@contextmanager
def observed(model: torch.nn.Module) -> Iterator[None]:
    """No gradients and no dropout, even in the middle of training."""
    was_training = model.training
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        model.train(was_training)
