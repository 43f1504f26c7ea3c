"""KAug: a vision-language model that reads a hint retrieved for each image."""

import copy
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoModelForImageTextToText, AutoTokenizer, GenerationMixin, LogitsProcessorList
from transformers.modeling_outputs import CausalLMOutputWithPast

from kaug_hf.errors import InputError
from kaug_hf.hub.files import read_config
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.knowledge.store import BUNDLED, KnowledgeStore
from kaug_hf.modeling.base import KnowledgeModel
from kaug_hf.modeling.kaug import hosts
from kaug_hf.modeling.kaug.config import KAugConfig, check_guidance
from kaug_hf.modeling.kaug.decoding import SplicedDecoding
from kaug_hf.modeling.kaug.hint import Hint, HintWriter
from kaug_hf.modeling.kaug.naming import NameInserter
from kaug_hf.modeling.kaug.splice import Spliced, splice
from kaug_hf.modeling.kaug.stopping import add_stopping

DEFAULT_HOST = "HuggingFaceTB/SmolVLM-256M-Instruct"
# A generous limit on the answer's length must not squeeze the hint out.
_ANSWER_ROOM = 64
_OWN_INPUTS = ("knowledge_mask", "retriever_pixel_values", "is_caption")


class KAugModel(KnowledgeModel, SplicedDecoding, GenerationMixin):
    """Wraps a host model. With no store, or with `guidance=0`, every call is the host's own."""

    config: KAugConfig
    input_modalities = ("image", "text")
    accepts_loss_kwargs = False
    _supports_sdpa = True
    _supports_flash_attn = True

    def __init__(self, config: KAugConfig, host: Any = None, retriever: Retriever | None = None) -> None:
        super().__init__(config, retriever)
        self.host = host or AutoModelForImageTextToText.from_config(config.host_config)
        self.tokenizer: Any = None  # the host's, for hints
        self.post_init()

    @classmethod
    def from_host(
        cls,
        host: str | Path = DEFAULT_HOST,
        knowledge: KnowledgeStore | str | Path | None = BUNDLED,
        *,
        dtype: torch.dtype = torch.float32,
        retriever: Retriever | None = None,
        **settings: Any,
    ) -> Self:
        """Wrap a stock model. The retriever defaults to the store's encoder; `settings` are the config's."""
        hosts.check_host(read_config(host, "model").get("model_type"), host)
        if unknown := set(settings) - set(KAugConfig.__annotations__):
            raise InputError(f"KAugConfig has no setting {min(unknown)}; see its docstring")
        store = KnowledgeStore.from_pretrained(knowledge) if isinstance(knowledge, str | Path) else knowledge
        retriever = retriever or Retriever.from_encoder(store.encoder if store else DEFAULT_ENCODER, dtype)
        stock = AutoModelForImageTextToText.from_pretrained(host, dtype=dtype)
        config = KAugConfig(retriever_config=retriever.config, **settings)
        config.host_config = stock.config  # as an argument, it would lose its attention implementation
        model = cls(config, stock, retriever.to(dtype))
        model.generation_config = copy.deepcopy(hosts.language_model(stock).generation_config)
        model.tokenizer = AutoTokenizer.from_pretrained(host)
        model.set_knowledge(store)
        return model.eval()

    def _init_weights(self, module: torch.nn.Module) -> None:
        """The host and the retriever bring their own weights, and KAug adds none."""

    def load_extras(self, source: str | Path, options: dict[str, Any]) -> None:
        super().load_extras(source, options)
        self.tokenizer = AutoTokenizer.from_pretrained(source, config=self.config.host_config, **options)

    def save_extras(self, folder: Path) -> None:
        super().save_extras(folder)
        self.tokenizer.save_pretrained(folder)

    def get_input_embeddings(self) -> torch.nn.Module:
        return self.host.get_input_embeddings()

    def get_output_embeddings(self) -> torch.nn.Module:
        return self.host.get_output_embeddings()

    def retrieve(
        self,
        input_ids: torch.Tensor,
        knowledge_mask: torch.Tensor,
        retriever_pixel_values: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        is_caption: torch.Tensor | None = None,
        new_tokens: int = _ANSWER_ROOM,
        **other_inputs: Any,
    ) -> list[Hint]:
        """The hint for each image of a processor's output, with its entries, regions and scores.

        Args:
            new_tokens: The room to leave for an answer in the host's context.
        """
        if self.knowledge is None or self.retriever is None:
            raise InputError("this model has no store; call set_knowledge() first")
        rows = knowledge_mask.nonzero()[:, 0].tolist()
        if len(rows) != len(retriever_pixel_values):
            raise InputError(
                f"the prompts have {len(rows)} knowledge slots for {len(retriever_pixel_values)} images; "
                "use this model's processor, without truncation"
            )
        first = hosts.first_copies(retriever_pixel_values)
        queries = self.retriever(retriever_pixel_values[first]).queries[first.cumsum(0) - 1]
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        context = getattr(self.config.get_text_config(), "max_position_embeddings", None) or 10**9
        write = HintWriter(self.knowledge, self.retriever.regions, self.tokenizer, self.config)
        hints = []
        for row, image_queries in zip(rows, queries, strict=True):
            ids = input_ids[row][mask[row].bool()]
            room = min(
                self.config.max_hint_tokens,
                (context - len(ids) - min(new_tokens, _ANSWER_ROOM)) // rows.count(row),
            )
            prompt = self.tokenizer.decode(ids, skip_special_tokens=True)
            captions = is_caption is not None and is_caption[row]
            count = self.config.max_caption_entries if captions else self.config.max_entries
            hints.append(write(image_queries, prompt, count, room))
        return hints

    def _read(
        self, inputs: dict[str, Any], branches: int = 1, new_tokens: int = 0
    ) -> tuple[Spliced, list[list[Hint]]]:
        """Take the processor's outputs from `inputs`, and embed them with their hints.

        With two branches, each prompt is followed by a copy that has no hint.
        """
        input_ids, mask = inputs.pop("input_ids"), inputs.pop("attention_mask", None)
        mask = torch.ones_like(input_ids) if mask is None else mask
        slots, pixels, is_caption = (inputs.pop(name, None) for name in _OWN_INPUTS)
        if slots is None or pixels is None:
            raise InputError("these inputs have no knowledge slot; make them with this model's processor")
        hints: list[list[Hint]] = [[] for _ in input_ids]
        after: list[dict[int, torch.Tensor]] = [{} for _ in range(len(input_ids) * branches)]
        found = self.retrieve(input_ids, slots, pixels, mask, is_caption, new_tokens)
        for (row, position), hint in zip(slots.nonzero().tolist(), found, strict=True):
            hints[row].append(hint)
            after[row * branches][position] = self.get_input_embeddings()(
                input_ids.new_tensor(hint.token_ids)
            )
        embeds = hosts.embed(self.host, input_ids, inputs).repeat_interleave(branches, dim=0)
        return splice(embeds, mask.to(embeds.device).repeat_interleave(branches, dim=0), after), hints

    def _host_inputs(self, inputs: dict[str, Any], guidance: float) -> dict[str, Any] | None:
        """The host's own inputs, if there is nothing to add to what it would do."""
        check_guidance(guidance)
        if inputs.get("pixel_values") is not None and self.knowledge is not None and guidance:
            return None
        return {k: v for k, v in inputs.items() if k not in _OWN_INPUTS}

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        pixel_values: torch.Tensor | None = None,
        pixel_attention_mask: torch.Tensor | None = None,
        qformer_input_ids: torch.Tensor | None = None,
        qformer_attention_mask: torch.Tensor | None = None,
        knowledge_mask: torch.Tensor | None = None,
        retriever_pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        logits_to_keep: int = 0,
        **kwargs: Any,
    ) -> Any:
        """Logits and labels line up with `input_ids`, as if the hints took no room."""
        if "branches" in kwargs:
            return self.decoding_step(attention_mask=attention_mask, logits_to_keep=logits_to_keep, **kwargs)
        named: dict[str, Any] = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "pixel_values": pixel_values,
            "pixel_attention_mask": pixel_attention_mask,
            "qformer_input_ids": qformer_input_ids,
            "qformer_attention_mask": qformer_attention_mask,
            "knowledge_mask": knowledge_mask,
            "retriever_pixel_values": retriever_pixel_values,
            "labels": labels,
            "logits_to_keep": logits_to_keep or None,
        }
        inputs = {name: value for name, value in named.items() if value is not None} | kwargs
        if (own := self._host_inputs(inputs, self.config.guidance)) is not None:
            return self.host(**own)
        prompts, _ = self._read(inputs)
        language_model = hosts.language_model(self.host)
        if language_model.config.is_encoder_decoder:
            return language_model(inputs_embeds=prompts.embeds, attention_mask=prompts.mask, **inputs)
        for name in ("labels", "logits_to_keep", "num_items_in_batch"):
            inputs.pop(name, None)
        output = self.decoding_step(prompts.embeds, prompts.mask, **{"use_cache": False, **inputs})
        rows = torch.arange(len(prompts.places), device=prompts.places.device)[:, None]
        logits = output.logits[rows, prompts.places[:, -logits_to_keep:]]
        loss = None if labels is None else self.host.loss_function(logits, labels, logits.shape[-1])
        return CausalLMOutputWithPast(**{**output, "loss": loss, "logits": logits})

    @torch.no_grad()
    def generate(
        self,
        inputs: torch.Tensor | None = None,
        generation_config: Any = None,
        *,
        guidance: float | None = None,
        **kwargs: Any,
    ) -> Any:
        """Stock `generate`: the caller's ids and the new tokens. `guidance` overrides the config's."""
        guidance = self.config.guidance if guidance is None else guidance
        kwargs |= {"generation_config": generation_config} | ({} if inputs is None else {"input_ids": inputs})
        language_model = hosts.language_model(self.host)
        language_model.generation_config = self.generation_config
        if (own := self._host_inputs(kwargs, guidance)) is not None:
            return self.host.generate(**hosts.share_repeated_images(self.host, own))
        is_seq2seq = language_model.config.is_encoder_decoder
        if is_seq2seq and guidance != 1:
            raise InputError("guided decoding needs a decoder-only language model; use guidance=1")
        if kwargs.get("prefill_chunk_size"):
            raise InputError("a prompt with a hint is read in one piece; leave out prefill_chunk_size")
        input_ids, branches = kwargs["input_ids"], 1 if guidance == 1 else 2
        new_tokens = self.add_stopping(input_ids, kwargs)
        prompts, hints = self._read(kwargs, branches, new_tokens)
        if self.config.insert_names and self.knowledge and self.knowledge.photo_ids:
            texts = self.tokenizer.batch_decode(input_ids, skip_special_tokens=True)
            names = NameInserter(self.knowledge, self.tokenizer, hints, texts, self._answer_start(input_ids))
            kwargs["logits_processor"] = LogitsProcessorList([*(kwargs.get("logits_processor") or ()), names])
        if is_seq2seq:
            return language_model.generate(
                inputs_embeds=prompts.embeds, attention_mask=prompts.mask, **kwargs
            )
        return super().generate(
            input_ids, **self.prompt_arguments(prompts, branches, guidance, input_ids, kwargs)
        )

    def add_stopping(self, input_ids: torch.Tensor, options: dict[str, Any]) -> int:
        """Fill in KAug's default lengths, and end captions after one sentence. Returns the token limit."""
        return add_stopping(options, self.generation_config, self.tokenizer, self._answer_start(input_ids))

    def _answer_start(self, input_ids: torch.Tensor) -> int:
        return 1 if hosts.language_model(self.host).config.is_encoder_decoder else input_ids.shape[1]
