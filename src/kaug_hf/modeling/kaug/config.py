"""KAug's configuration."""

from typing import Any

from transformers import AutoConfig
from transformers.configuration_utils import SubConfigSpec

from kaug_hf.errors import InputError
from kaug_hf.knowledge.calibration import MATCH
from kaug_hf.knowledge.retriever import RetrieverConfig
from kaug_hf.modeling.base import KnowledgeConfig
from kaug_hf.modeling.kaug.hosts import check_host


def check_guidance(guidance: float) -> None:
    if not 0 <= guidance < float("inf"):
        raise InputError(
            f"guidance is {guidance}; use 0 (no knowledge), 1 (a plain hint) or a value near them"
        )


class KAugConfig(KnowledgeConfig):
    """A vision-language model, a retriever, and how retrieved entries become a hint.

    Args:
        host_config: The wrapped model.
        guidance: The weight of the log-probabilities with the hint against those without. Any value but
            0 or 1 runs the language model on both.
        max_entries: The most entries in one image's hint, besides those that the question names.
        max_caption_entries: The same for a caption, which would recite a longer list.
        max_hint_tokens: Longer hints lose their weakest entries.
        min_score: In a calibrated store, weaker entries are not retrieved.
        min_asked_score: The lower bar for an entry that the question names.
        sure_asked_score: From here up, the hint says that it is there, not that it may be.
        insert_names: Add a name taught by photos to the answer, if the host leaves it out.
        knowledge_tokens: Each word of a hint has a learnt token before it. `add_lora` sets this.
        hint_dropout: The share of hints that training leaves out.
        hint_noise: The share of a hint's entries that training replaces by random ones.
    """

    model_type = "kaug"
    sub_configs_defaults = {
        "host_config": SubConfigSpec(config_class=AutoConfig, model_type="idefics3"),
        "retriever_config": SubConfigSpec(config_class=RetrieverConfig),
    }

    host_config: Any = None
    guidance: float = 1.0
    max_entries: int = 4
    max_caption_entries: int = 2
    max_hint_tokens: int = 128
    min_score: float = MATCH
    min_asked_score: float = 0.125
    sure_asked_score: float = 0.2
    insert_names: bool = True
    knowledge_tokens: bool = False
    hint_dropout: float = 0.15
    hint_noise: float = 0.1

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        check_host(self.host_config.model_type, "the host")
        check_guidance(self.guidance)
        if min(self.max_entries, self.max_caption_entries, self.max_hint_tokens) < 1:
            raise InputError("the hint's limits must be positive; use set_knowledge(None) for none")
        if not (0 <= self.hint_dropout <= 1 and 0 <= self.hint_noise <= 1):
            raise InputError("hint_dropout and hint_noise are shares; give values from 0 to 1")

    def get_text_config(self, *args: Any, **kwargs: Any) -> Any:
        return self.host_config.get_text_config(*args, **kwargs)
