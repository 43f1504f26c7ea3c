"""When KAug stops writing."""

from typing import Any

import torch
from transformers import StoppingCriteria, StoppingCriteriaList

from kaug_hf.processors.text import has_sentence

# The stock default of 20 would cut most answers short.
CAPTION_TOKENS = 48
ANSWER_TOKENS = 256


class EndOfCaption(StoppingCriteria):
    """Ends the rows that ask for a caption after one sentence."""

    def __init__(self, tokenizer: Any, is_caption: torch.Tensor, start: int, at_least: int) -> None:
        self.tokenizer = tokenizer
        self.is_caption = is_caption
        self.start = start
        self.at_least = at_least

    def __call__(self, input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> torch.Tensor:
        written = input_ids[:, self.start :]
        texts = self.tokenizer.batch_decode(written, skip_special_tokens=True)
        ended = torch.tensor([written.shape[1] >= self.at_least and has_sentence(text) for text in texts])
        is_caption = self.is_caption.repeat_interleave(len(texts) // len(self.is_caption))
        return (ended & is_caption.cpu()).to(input_ids.device)


def add_stopping(options: dict[str, Any], defaults: Any, tokenizer: Any, start: int) -> int:
    """Give `generate`'s options a length if they have none, and a criterion that ends captions.

    Returns the most tokens that the call may write.
    """
    given = vars(options.get("generation_config") or defaults)

    def option(name: str) -> Any:
        return options.get(name) or given.get(name)

    is_caption = options.get("is_caption", torch.tensor([False]))
    criteria = options.get("stopping_criteria") or []
    if is_caption.any() and not any(isinstance(one, EndOfCaption) for one in criteria):
        criterion = EndOfCaption(tokenizer, is_caption, start, option("min_new_tokens") or 0)
        options["stopping_criteria"] = StoppingCriteriaList([*criteria, criterion])
    if option("max_new_tokens") or option("max_length"):
        return option("max_new_tokens") or max(0, option("max_length") - start)
    options["max_new_tokens"] = CAPTION_TOKENS if is_caption.all() else ANSWER_TOKENS
    return options["max_new_tokens"]
