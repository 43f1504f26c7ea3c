"""From a processor's output to the embedded prompts, with a retrieved hint after each image."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any

import torch

from kaug_hf import int8
from kaug_hf.errors import InputError
from kaug_hf.modeling.base import KnowledgeModel
from kaug_hf.modeling.kaug import hosts
from kaug_hf.modeling.kaug.config import KAugConfig, check_guidance
from kaug_hf.modeling.kaug.hint import Hint, HintWriter
from kaug_hf.modeling.kaug.noise import spoil
from kaug_hf.modeling.kaug.splice import Spliced, splice
from kaug_hf.modeling.kaug.tokens import KnowledgeTokens
from kaug_hf.modeling.layers.positions import IGNORE
from kaug_hf.processors.text import last_question

# A generous limit on the answer's length must not squeeze the hint out.
_ANSWER_ROOM = 64
_OWN_INPUTS = ("knowledge_mask", "retriever_pixel_values", "is_caption", "features", "own_entries")
_NO_SLOT = "these inputs have no knowledge slot; make them with this model's processor"


class HintReader(KnowledgeModel):
    config: KAugConfig
    host: Any
    tokenizer: Any  # the host's, for hints
    knowledge_tokens: KnowledgeTokens | None

    def retrieve(
        self,
        input_ids: torch.Tensor,
        knowledge_mask: torch.Tensor,
        retriever_pixel_values: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        is_caption: torch.Tensor | None = None,
        new_tokens: int = _ANSWER_ROOM,
        features: Mapping[str, Any] | None = None,
        labels: torch.Tensor | None = None,
        own_entries: Sequence[Collection[int]] | None = None,
        **other_inputs: Any,
    ) -> list[Hint]:
        """The hint for each image of a processor's output, with its entries, regions and scores.

        Args:
            new_tokens: The room to leave for an answer in the host's context.
        """
        if self.knowledge is None or self.retriever is None:
            raise InputError("this model has no store; call set_knowledge() first")
        rows, queries = (
            knowledge_mask.nonzero()[:, 0].tolist(),
            self._queries(retriever_pixel_values, features),
        )
        if len(rows) != len(queries):
            raise InputError(
                f"the prompts have {len(rows)} knowledge slots for {len(queries)} images; "
                "use this model's processor, without truncation"
            )
        learning = self.training and labels is not None
        if learning and own_entries is None and self.knowledge.source_images:
            raise InputError("training images could retrieve their own captions; pass their `own_entries`")
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        context = getattr(self.config.get_text_config(), "max_position_embeddings", None) or 10**9
        writer = HintWriter(self.knowledge, self.retriever.regions, self.tokenizer, self.config)
        hints: list[Hint] = []
        last = None
        for image, (row, is_new) in enumerate(zip(rows, hosts.first_copies(queries), strict=True)):
            room = min(
                self.config.max_hint_tokens,
                (context - int(mask[row].sum()) - min(new_tokens, _ANSWER_ROOM)) // rows.count(row),
            )
            questions = self._questions(input_ids[row], mask[row], None if labels is None else labels[row])
            captions = is_caption is not None and is_caption[row]
            count = self.config.max_caption_entries if captions else self.config.max_entries
            own = own_entries[image] if own_entries else ()
            # A photo's captions share one hint, and so can share its reading.
            if is_new or last != (questions, count, room, own):
                items = writer.choose(queries[image], questions, count, own)
                hint = writer.write(
                    spoil(items, self.knowledge, self.config, own) if learning else items, room
                )
            hints.append(hint)
            last = (questions, count, room, own)
        return hints

    def _queries(self, pixels: torch.Tensor | None, features: Mapping[str, Any] | None) -> torch.Tensor:
        if features and "regions" in features:
            return features["regions"]
        if pixels is None or self.retriever is None:
            raise InputError(_NO_SLOT)
        first = hosts.first_copies(pixels)
        return self.retriever(pixels[first]).queries[first.cumsum(0) - 1]

    def _questions(self, ids: torch.Tensor, mask: torch.Tensor, labels: torch.Tensor | None) -> list[str]:
        """The latest question or, given labels, the one before each answer. No hint may read an answer."""
        is_answer = torch.zeros_like(mask) if labels is None or self._is_seq2seq else labels != IGNORE
        tokens = zip(ids[mask.bool()].tolist(), is_answer[mask.bool()].tolist(), strict=True)
        prompts = [
            [id_ for id_, _ in run] for answer, run in groupby(tokens, lambda one: one[1]) if not answer
        ]
        return [last_question(self.tokenizer.decode(one, skip_special_tokens=True)) for one in prompts]

    def _embed_hints(
        self, hints: list[Hint], queries: torch.Tensor, device: torch.device
    ) -> list[torch.Tensor]:
        """One call of each module, however many hints are empty: ZeRO-3 needs all processes in step."""
        image_of = {id(hint): image for image, hint in enumerate(hints)}
        distinct = [hints[image] for image in image_of.values()]
        ids = [token for hint in distinct for token in hint.token_ids]
        embeds = self.get_input_embeddings()(torch.tensor(ids, dtype=torch.long, device=device))
        if self.knowledge_tokens is None:
            parts = embeds.split([len(hint.token_ids) for hint in distinct])
        else:
            parts = self.knowledge_tokens(
                embeds, distinct, queries[list(image_of.values())], self.knowledge, self.tokenizer
            ).split([len(hint.token_ids) + len(hint.items) for hint in distinct])
        embedded = dict(zip(image_of, parts, strict=True))
        return [embedded[id(hint)] for hint in hints]

    def _read(
        self,
        inputs: dict[str, Any],
        guidance: float,
        branches: int = 1,
        new_tokens: int = 0,
        labels: Any = None,
    ) -> tuple[Spliced, list[list[Hint]]]:
        """Take the processor's outputs from `inputs`, and embed them with their hints.

        With two branches, each prompt is followed by a copy that has no hint.
        """
        is_hinted = self._is_hinted(inputs, guidance)
        input_ids, mask = inputs.pop("input_ids"), inputs.pop("attention_mask", None)
        mask = torch.ones_like(input_ids) if mask is None else mask
        slots, pixels, is_caption, features, own = (inputs.pop(name, None) for name in _OWN_INPUTS)
        hints: list[list[Hint]] = [[] for _ in input_ids]
        after: list[dict[int, torch.Tensor]] = [{} for _ in range(len(input_ids) * branches)]
        if is_hinted:
            if slots is None:
                raise InputError(_NO_SLOT)
            queries = self._queries(pixels, features)
            known = {"features": {"regions": queries}, "labels": labels, "own_entries": own}
            found = self.retrieve(input_ids, slots, None, mask, is_caption, new_tokens, **known)
            embedded = self._embed_hints(found, queries, input_ids.device)
            for (row, position), hint, embeds in zip(slots.nonzero().tolist(), found, embedded, strict=True):
                hints[row].append(hint)
                after[row * branches][position] = embeds
        with int8.products(self.host) if is_hinted else nullcontext():
            embeds = hosts.embed(self.host, input_ids, inputs, (features or {}).get("image"))
        embeds, mask = (one.to(embeds.device).repeat_interleave(branches, dim=0) for one in (embeds, mask))
        return splice(embeds, mask, after), hints

    def _is_hinted(self, inputs: dict[str, Any], guidance: float) -> bool:
        has_image = any(inputs.get(name) is not None for name in ("pixel_values", "features"))
        return has_image and self.knowledge is not None and guidance != 0

    @property
    def _is_seq2seq(self) -> bool:
        return hosts.language_model(self.host).config.is_encoder_decoder

    def _host_inputs(self, inputs: dict[str, Any], guidance: float) -> dict[str, Any] | None:
        """The host's own inputs, if there is nothing to add to what it would do."""
        check_guidance(guidance)
        if self._is_hinted(inputs, guidance) or "image" in (inputs.get("features") or ()):
            return None
        return {k: v for k, v in inputs.items() if k not in _OWN_INPUTS}
