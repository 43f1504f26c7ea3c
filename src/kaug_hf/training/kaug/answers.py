"""One conversation to token ids, of which only the answers have labels."""

import logging
from functools import partial
from os.path import commonprefix
from typing import Any

from kaug_hf.data.conversations import Conversation
from kaug_hf.modeling.kaug import KAugModel, KAugProcessor, hosts
from kaug_hf.modeling.layers.positions import IGNORE
from kaug_hf.processors.text import as_plain_text

logger = logging.getLogger(__name__)


class AnswerTokenizer:
    """Writes a conversation as the host will be prompted, and labels its answers and their ends."""

    def __init__(self, model: KAugModel, processor: KAugProcessor, max_length: int) -> None:
        self.processor, self.tokenizer = processor, processor.tokenizer
        self.image_id = model.host.config.image_token_id
        self.is_seq2seq = hosts.language_model(model.host).config.is_encoder_decoder
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.max_length = min(max_length, context or max_length)
        self.qformer_length = (
            processor.has_qformer and model.host.config.qformer_config.max_position_embeddings
        )
        stops = model.generation_config.eos_token_id
        self.stops = (
            stops if isinstance(stops, list) else [self.tokenizer.eos_token_id if stops is None else stops]
        )
        self._has_warned = False

    def __call__(self, conversation: Conversation, images: list[list[int]]) -> dict[str, list[int]]:
        """`images` holds the ids that stand for each of its photos."""
        chat = []
        for turn in conversation.turns:
            is_prompt = conversation.is_caption and turn.role == "user"
            text = as_plain_text(self.processor.caption_prompt if is_prompt else turn.text, self.tokenizer)
            chat.append(
                {
                    "role": turn.role,
                    "content": [{"type": "image"}] * turn.images + [{"type": "text", "text": text}],
                }
            )
        row = (
            self._last_turn(chat, len(images))
            if self.processor.has_qformer
            else self._all_turns(chat, images)
        )
        ids = row["input_ids"]
        row["knowledge_mask"] = self.processor.mark_slots(ids, [1] * len(ids), len(images))
        # An image cannot be cut.
        length = max(
            [self.max_length, *(place + 1 for place, mark in enumerate(row["knowledge_mask"]) if mark)]
        )
        if len(ids) > length and not self._has_warned:
            logger.warning("some conversations are cut to their first %d tokens; see max_length", length)
            self._has_warned = True
        return {name: values[:length] for name, values in row.items()}

    def _all_turns(self, chat: list[dict[str, Any]], images: list[list[int]]) -> dict[str, list[int]]:
        text = self.processor.apply_chat_template(chat)
        spans = []
        for index, message in enumerate(chat):
            if message["role"] == "assistant" and (answer := message["content"][-1]["text"]):
                prompt = self.processor.apply_chat_template(chat[:index], add_generation_prompt=True)
                start = len(commonprefix([prompt, text]))  # noqa: RUF071 (these are not paths)
                spans.append((start, text.index(answer, start) + len(answer)))
        remaining, ids, labels = iter(images), [], []
        for token, label in zip(*self._label(text, spans), strict=True):
            tokens = next(remaining) if token == self.image_id else [token]
            ids += tokens
            labels += [label] * len(tokens)
        return {"input_ids": ids, "labels": labels}

    def _last_turn(self, chat: list[dict[str, Any]], images: int) -> dict[str, list[int]]:
        """InstructBLIP's Q-Former reads the whole prompt, so only the answer after it can be scored."""
        prompt = self.processor.apply_chat_template(chat[:-1], add_generation_prompt=True)
        answer = chat[-1]["content"][-1]["text"]
        if self.is_seq2seq:
            ids, labels = self.tokenizer([prompt, answer], verbose=False).input_ids
        else:
            text = f"{prompt} {answer}"
            ids, labels = self._label(text, [(len(prompt), len(text))])
        host = self.processor.host
        image = [self.image_id] * host.num_query_tokens * images
        asked = partial(host.qformer_tokenizer.encode, prompt, verbose=False)
        second = [message["role"] for message in chat].index("assistant") + 1
        if second < len(chat) - 1 and (
            len(image + ids) > self.max_length or len(asked()) > self.qformer_length
        ):
            return self._last_turn(chat[second:], images)  # the history gives way, not the question or answer
        return {
            "input_ids": image + ids,
            "labels": labels if self.is_seq2seq else [IGNORE] * len(image) + labels,
            "qformer_input_ids": asked(truncation=True, max_length=self.qformer_length),
        }

    def _label(self, text: str, spans: list[tuple[int, int]]) -> tuple[list[int], list[int]]:
        """The ids up to the last answer's end, and labels for the characters in `spans`."""
        has_start = bool(self.tokenizer.bos_token) and text.startswith(self.tokenizer.bos_token)
        encoded = self.tokenizer(
            text, add_special_tokens=not has_start, return_offsets_mapping=True, verbose=False
        )
        ids = [*encoded["input_ids"], self.stops[0]]
        labels = [IGNORE] * len(ids)
        for left, right in spans:
            inside = [
                i for i, (start, end) in enumerate(encoded["offset_mapping"]) if end > left and start < right
            ]
            after = inside[-1] + 1
            labels[inside[0] : after] = ids[inside[0] : after]
            # LLaVA's template closes no turn, yet the model must learn to stop there.
            labels[after] = ids[after] if ids[after] in self.stops else self.stops[0]
        return [*ids[:after], labels[after]], labels[: after + 1]
