"""KAug: a vision-language model that reads a hint retrieved for each image."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch.nn import functional as F
from transformers import AutoModelForImageTextToText, AutoTokenizer, GenerationMixin, LogitsProcessorList
from transformers.modeling_outputs import CausalLMOutputWithPast

from kaug_hf.errors import InputError
from kaug_hf.hub.containment import check_followable, named_in, read_config
from kaug_hf.hub.files import download_options, processor_folder
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.knowledge.store import BUNDLED, KnowledgeStore
from kaug_hf.modeling.kaug import hosts
from kaug_hf.modeling.kaug.config import KAugConfig
from kaug_hf.modeling.kaug.decoding import SplicedDecoding
from kaug_hf.modeling.kaug.loss import answer_logits, token_loss
from kaug_hf.modeling.kaug.naming import NameInserter
from kaug_hf.modeling.kaug.reading import HintReader
from kaug_hf.modeling.kaug.stopping import add_stopping
from kaug_hf.modeling.kaug.tokens import KnowledgeTokens
from kaug_hf.modeling.layers.positions import IGNORE

DEFAULT_HOST = "HuggingFaceTB/SmolVLM-256M-Instruct"


class KAugModel(HintReader, SplicedDecoding, GenerationMixin):
    """Wraps a host model. With no store, or with `guidance=0`, every call is the host's own."""

    config: KAugConfig
    input_modalities = ("image", "text")
    accepts_loss_kwargs = True
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _supports_flash_attn = True

    def __init__(self, config: KAugConfig, host: Any = None, retriever: Retriever | None = None) -> None:
        super().__init__(config, retriever)
        self.host = host or AutoModelForImageTextToText.from_config(config.host_config)
        self.knowledge_tokens = KnowledgeTokens(config) if config.knowledge_tokens else None
        self.tokenizer = None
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
        model.tokenizer = AutoTokenizer.from_pretrained(processor_folder(host))
        model.set_knowledge(store)
        model.origin = (str(host), {})
        return model.eval()

    @classmethod
    def _from_base(cls, base: str, adapter: str | Path, config: KAugConfig, **kwargs: Any) -> Any:
        """The base is a stock host, or a whole KAug checkpoint, which may lack the knowledge tokens."""
        wants_report = kwargs.pop("output_loading_info", False)
        if kwargs.get("dtype") in (None, "auto"):
            kwargs["dtype"] = config.dtype
        is_ours = "format_version" in read_config(base, "model", **download_options(kwargs))
        loader = cls if is_ours else AutoModelForImageTextToText
        whole, report = loader.from_pretrained(base, output_loading_info=True, **kwargs)
        if is_ours:
            host, retriever = whole.host, whole.retriever
        else:
            host, settings = whole, config.retriever_config
            check_followable(named_in(adapter, settings.encoder))
            retriever = Retriever.from_encoder(
                settings.encoder, host.dtype, regions=settings.regions, mode=settings.mode
            )
            retriever.to(host.get_input_embeddings().weight.device, host.dtype)
        config = copy.deepcopy(config)
        config.host_config, config.retriever_config = host.config, retriever.config
        model = cls(config, host, retriever).eval()
        if model.knowledge_tokens is not None:
            model.knowledge_tokens.to(host.get_input_embeddings().weight.device, host.dtype)
        if device_map := getattr(whole, "hf_device_map", None):
            model.hf_device_map = device_map  # so that pipelines and Trainer leave it where it is
        return (model, report) if wants_report else model

    def lora_layers(self) -> Iterator[str]:
        language = f"host.{hosts.parts(self.host).language}."
        return (name for name in super().lora_layers() if name.startswith(language))

    def add_lora(
        self, *args: Any, knowledge_tokens: bool = True, connector: bool = False, **options: Any
    ) -> Self:
        """LoRA on the language model.

        Args:
            knowledge_tokens: Also learn a token for each word of a hint, if there is a store.
            connector: Also train the layers between the vision tower and the language model.
        """
        modules = [*options.pop("modules", ()), *[f"host.{hosts.parts(self.host).connector}"] * connector]
        super().add_lora(*args, modules=modules, **options)  # type: ignore[misc]
        if self.knowledge_tokens is None and knowledge_tokens and self.knowledge is not None:
            self.knowledge_tokens = KnowledgeTokens(self.config).to(
                self.host.get_input_embeddings().weight.device
            )
            self.config.knowledge_tokens = True
        if self.knowledge_tokens is not None:
            self.knowledge_tokens.requires_grad_(self.knowledge is not None)
            self.config.adapter["modules"].append("knowledge_tokens")  # type: ignore[index]
        return self

    def enable_input_require_grads(self) -> None:
        """Only the text's: the stock method would send gradients back through the frozen towers."""
        hook = self.get_input_embeddings().register_forward_hook(lambda _, __, out: out.requires_grad_(True))
        self._require_grads_hooks = [hook]

    def _init_weights(self, module: torch.nn.Module) -> None:
        """The host and the retriever bring their own weights, and the knowledge tokens make theirs."""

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
        is_caption: torch.Tensor | None = None,
        features: Mapping[str, Any] | None = None,
        own_entries: Sequence[Collection[int]] | None = None,
        label_weights: torch.Tensor | None = None,
        loss_only: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
        **kwargs: Any,
    ) -> Any:
        """Logits and labels line up with `input_ids`, as if the hints took no room.

        Args:
            features: In place of pixels, each image's `regions` from the retriever and `image` from the host.
            own_entries: For each image, the ids of the entries that describe it, which it does not retrieve.
            label_weights: A factor on each label's loss, or (rows, 1) for each row's.
            loss_only: Compute logits only where there are labels, and return none. Consecutive rows about
                one image then share the work on all that they begin with.
        """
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
            "is_caption": is_caption,
            "features": features,
            "own_entries": own_entries,
            "labels": labels,
            "logits_to_keep": logits_to_keep or None,
        }
        inputs = {name: value for name, value in named.items() if value is not None} | kwargs
        is_plain = not loss_only and label_weights is None and num_items_in_batch is None
        if is_plain and (own := self._host_inputs(inputs, self.config.guidance)) is not None:
            return self.host(**own)
        prompts, _ = self._read(inputs, self.config.guidance, labels=labels)
        if self._is_seq2seq:
            model = hosts.language_model(self.host)
            output = model(inputs_embeds=prompts.embeds, attention_mask=prompts.mask, **inputs)
            if labels is not None:
                output["loss"] = token_loss(
                    output.logits[labels != IGNORE], labels, label_weights, num_items_in_batch
                )
            return output
        for name in ("labels", "logits_to_keep"):
            inputs.pop(name, None)
        targets = (
            None if labels is None else F.pad(labels[:, 1:], (0, 1), value=IGNORE).to(prompts.mask.device)
        )
        if label_weights is not None and labels is not None:
            label_weights = label_weights.expand_as(labels).roll(-1, dims=1)
        if loss_only and targets is not None:
            logits = answer_logits(self.host, prompts, targets != IGNORE, attention_mask, knowledge_mask)
            return CausalLMOutputWithPast(loss=token_loss(logits, targets, label_weights, num_items_in_batch))
        output = self.decoding_step(prompts.embeds, prompts.mask, **{"use_cache": False, **inputs})
        rows = torch.arange(len(prompts.places), device=prompts.places.device)[:, None]
        logits = output.logits[rows, prompts.places[:, -logits_to_keep:]]
        loss = None
        if targets is not None:
            loss = token_loss(logits[targets != IGNORE], targets, label_weights, num_items_in_batch)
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
        # InstructBLIP's prompts are padded on the right, and the host would write after the padding.
        mask = kwargs.get("attention_mask")
        is_ragged = "knowledge_mask" in kwargs and mask is not None and not mask[:, -1].all()
        if (own := self._host_inputs(kwargs, guidance)) is not None and (self._is_seq2seq or not is_ragged):
            return self.host.generate(**hosts.share_repeated_images(self.host, own))
        branches = 2 if guidance != 1 and self._is_hinted(kwargs, guidance) else 1
        if self._is_seq2seq and branches == 2:
            raise InputError("guided decoding needs a decoder-only language model; use guidance=1")
        if kwargs.get("prefill_chunk_size"):
            raise InputError("a prompt with a hint is read in one piece; leave out prefill_chunk_size")
        input_ids = kwargs["input_ids"]
        new_tokens = self.add_stopping(input_ids, kwargs)
        prompts, hints = self._read(kwargs, guidance, branches, new_tokens)
        if self.config.insert_names and self.knowledge and self.knowledge.photo_ids:
            texts = self.tokenizer.batch_decode(input_ids, skip_special_tokens=True)
            names = NameInserter(self.knowledge, self.tokenizer, hints, texts, self._answer_start(input_ids))
            kwargs["logits_processor"] = LogitsProcessorList([*(kwargs.get("logits_processor") or ()), names])
        if self._is_seq2seq:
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
        return 1 if self._is_seq2seq else input_ids.shape[1]
