"""What every family's model does with its retriever and store."""

import logging
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel
from transformers.configuration_utils import SubConfigSpec

from kaug_hf.errors import InputError
from kaug_hf.hub.files import download_options
from kaug_hf.hub.shim import InstalledCode, ShimConfig
from kaug_hf.knowledge.retriever import Retriever, RetrieverConfig
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.knowledge.store_files import MANIFEST

logger = logging.getLogger(__name__)

STORE_FOLDER = "knowledge"


class KnowledgeConfig(ShimConfig):
    """Args:
    retriever_config: None for a model that reads only precomputed features.
    has_knowledge: Whether the checkpoint holds a store. `set_knowledge` keeps it true.
    """

    sub_configs_defaults = {"retriever_config": SubConfigSpec(config_class=RetrieverConfig, optional=True)}

    retriever_config: Any = None
    has_knowledge: bool = False


class KnowledgeModel(InstalledCode, PreTrainedModel):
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

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        source, options = pretrained_model_name_or_path, download_options(kwargs)
        loaded = super().from_pretrained(source, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.retriever is not None:
            model.retriever.requires_grad_(False)
        model.load_extras(source, options)
        return loaded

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
        self, save_directory: str | Path, is_main_process: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        push = kwargs.pop("push_to_hub", False)
        self.config.has_knowledge = self.knowledge is not None
        if is_main_process:
            self.save_extras(Path(save_directory))
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)
        # The stock upload would pass over the store, which was written before it looked.
        if push and is_main_process:
            options = {key: kwargs[key] for key in ("private", "token", "commit_message") if key in kwargs}
            self.push_to_hub(kwargs.get("repo_id", Path(save_directory).name), **options)

    def push_to_hub(self, repo_id: str, *, private: bool | None = True, **kwargs: Any) -> str:
        """Upload the model. Its store may hold your captions, so a new repository is private by default."""
        return super().push_to_hub(repo_id, private=private, **kwargs)
