"""KAug's processor: the host's inputs, the retriever's pixels, and where the knowledge goes."""

from itertools import islice
from pathlib import Path
from typing import Any, Self

import transformers
from PIL import Image
from transformers import AutoProcessor, BatchFeature
from transformers.utils import PROCESSOR_NAME

from kaug_hf.data.images import as_batch, map_photos, open_image
from kaug_hf.data.limits import check_text
from kaug_hf.errors import InputError
from kaug_hf.hub.containment import check_contained
from kaug_hf.hub.files import download_options, fetch, processor_folder, read_json
from kaug_hf.hub.shim import ShimProcessor
from kaug_hf.knowledge.pixels import RegionPixels
from kaug_hf.processors.text import as_plain_text

CAPTION_PROMPT = "Provide a one-sentence caption for the provided image."
# Left to start by itself, a small host opens with "In this image we can see", or recites the hint.
CAPTION_LEAD = " The photo shows"
_ONE_TILE_SIZE = 1024
_CAPTION_SETTINGS = ("caption_prompt", "caption_lead", "short_captions")

# For hosts that ship none.
_CONTENT = (
    "{% if message['content'] is string %}{{ message['content'] }}{% else %}"
    "{% for part in message['content'] %}{{ part['text'] if part['type'] == 'text' else image }}{% endfor %}"
    "{% endif %}"
)
_LLAVA_TEMPLATE = (
    "{% set image = '<image>\\n' %}{% for message in messages %}{{ message['role'] | upper }}: "
    + _CONTENT
    + "{{ ' ' }}{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt }}"
)
# InstructBLIP's processor adds the image tokens itself, and it reads a lone question bare.
_INSTRUCTBLIP_TEMPLATE = (
    "{% set image = '' %}{% set is_chat = messages | length > 1 %}{% for message in messages %}"
    "{{ ('Answer: ' if message['role'] == 'assistant' else 'Question: ') if is_chat }}"
    + _CONTENT
    + "{{ ' ' if is_chat }}{% endfor %}{{ 'Answer:' if is_chat and add_generation_prompt }}"
)


class KAugProcessor(ShimProcessor):
    """Wraps the host's processor. Its ids are the host's own, so the knowledge slot costs no token.

    Args:
        host: The processor of a LLaVA, InstructBLIP or SmolVLM model.
        retriever_pixels: The retriever's `pixel_settings`.
        caption_prompt: What a call with no text asks.
        caption_lead: The start of the reply to it, which the model continues.
        short_captions: A caption is one sentence. Without this, the model ends it as it would any answer.
    """

    def __init__(
        self,
        host: Any,
        retriever_pixels: dict[str, Any],
        caption_prompt: str = CAPTION_PROMPT,
        caption_lead: str = CAPTION_LEAD,
        short_captions: bool = True,
    ) -> None:
        self.host = host
        self.retriever_pixels = retriever_pixels
        self.caption_prompt = caption_prompt
        self.caption_lead = caption_lead
        self.short_captions = short_captions
        self.tokenizer = host.tokenizer
        self.image_processor = host.image_processor
        self.image_token = str(host.image_token)
        self.has_qformer = hasattr(host, "qformer_tokenizer")
        self.chat_template = host.chat_template or (
            _INSTRUCTBLIP_TEMPLATE if self.has_qformer else _LLAVA_TEMPLATE
        )

    @classmethod
    def from_host(cls, name: str | Path, retriever_pixels: dict[str, Any], **options: Any) -> Self:
        host = AutoProcessor.from_pretrained(processor_folder(name))
        if hasattr(host.image_processor, "do_image_splitting"):
            # One tile rather than thirteen.
            host.image_processor.do_image_splitting = False
        return cls(host, retriever_pixels, **options)

    def open_image(self, source: Any) -> Image.Image:
        if getattr(self.image_processor, "do_image_splitting", False):
            return open_image(source)
        # A large JPEG decodes several times faster at a reduced size, still finer than either tower reads.
        crops = 5 * self.retriever_pixels["size"] if self.retriever_pixels.get("crops") else 0
        return open_image(source, min_size=max(_ONE_TILE_SIZE, crops))

    def prompt(self, question: str, images: int = 1) -> str:
        """The host's prompt for one question."""
        text = as_plain_text(check_text(question, "the prompt"), self.tokenizer)
        chat = [{"role": "user", "content": [{"type": "image"}] * images + [{"type": "text", "text": text}]}]
        return self.apply_chat_template(chat, add_generation_prompt=True)

    def __call__(self, images: Any = None, text: Any = None, **kwargs: Any) -> BatchFeature:
        """Prepare a batch, padded on the left.

        Args:
            images: An image, a list of them, or one list per prompt.
            text: One text for all images, or one each. A text with no image marker is taken as a
                question and put in the host's chat format; no text asks for a caption.
        """
        for name in ("videos", "audio"):
            if kwargs.pop(name, None) is not None:
                raise InputError(f"KAug reads images and text, not {name}")
        if images is None and not text:
            raise InputError("there is nothing to process; pass images=, text= or both")
        tensor_type = kwargs.pop("return_tensors", None)
        kwargs.setdefault("padding", True)
        # The Q-Former shares these options and needs its padding on the right; the model repacks rows.
        if not self.has_qformer:
            kwargs.setdefault("padding_side", "left")
        if images is None:
            return self.host(text=text, return_tensors=tensor_type, **kwargs)

        groups = _groups(images)
        opener = open_image if kwargs.get("do_image_splitting") else self.open_image
        photos = map_photos(opener, [image for group in groups for image in group])
        if not photos:
            raise InputError("the list of images is empty; pass at least one")
        if text is None or isinstance(text, str):
            shared = (text or "").count(self.image_token) == len(photos)
            text = [text] * (1 if shared else len(groups))
        sizes = [len(group) for group in groups] if len(groups) == len(text) else [1] * len(text)
        prompts = [self._as_prompt(one, size) for one, size in zip(text, sizes, strict=True)]
        wanted = [prompt.count(self.image_token) or int(self.has_qformer) for prompt in prompts]
        if sum(wanted) != len(photos) or (max(sizes) > 1 and wanted != sizes):
            raise InputError(
                f"the prompts take {sum(wanted)} image(s) but got {len(photos)}; give each prompt its own"
            )
        if self.tokenizer.bos_token and prompts[0].startswith(self.tokenizer.bos_token):
            kwargs.setdefault("add_special_tokens", False)
        remaining = iter(photos)
        by_prompt = [list(islice(remaining, count)) for count in wanted]
        data = dict(self.host(images=by_prompt, text=prompts, **kwargs))
        rows = zip(data["input_ids"], data["attention_mask"], wanted, strict=True)
        data["knowledge_mask"] = [self.mark_slots(*row) for row in rows]
        data["retriever_pixel_values"] = RegionPixels(**self.retriever_pixels)(photos)
        data["is_caption"] = [self.short_captions and not one for one in text]
        return BatchFeature(data, tensor_type=tensor_type)

    def _as_prompt(self, text: str | None, images: int) -> str:
        if not text:
            return self.prompt(self.caption_prompt, images) + self.caption_lead
        check_text(text, "the prompt")
        return text if self.has_qformer or self.image_token in text else self.prompt(text, images)

    def mark_slots(self, ids: list[int], attended: list[int], images: int) -> list[int]:
        """1 at the token that each image's hint follows: the last before the text resumes."""
        if not images:
            return [0] * len(ids)
        image_id = self.tokenizer.convert_tokens_to_ids(self.image_token)
        places = [i for i, token in enumerate(ids) if token == image_id]
        if whole_id := self.tokenizer.added_tokens_encoder.get("<global-img>"):
            # SmolVLM: any number of tiles, then the whole image and a closing token.
            ends = [i + self.host.image_seq_len + 1 for i, token in enumerate(ids) if token == whole_id]
        else:
            ends = places[len(places) // images - 1 :: max(1, len(places) // images)]
        marks = [0] * len(ids)
        for end in ends:
            for i in range(end + 1, len(ids)):
                if not attended[i]:
                    continue
                if ids[i] != self.tokenizer.bos_token_id and self.tokenizer.decode(ids[i]).strip():
                    break
                end = i
            marks[end] = 1
        return marks

    @classmethod
    def get_attributes(cls) -> list[str]:
        return ["image_processor", "tokenizer"]

    @property
    def model_input_names(self) -> list[str]:
        return [*self.host.model_input_names, "knowledge_mask", "retriever_pixel_values", "is_caption"]

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.host.to_dict(),
            **({"auto_map": self.auto_map} if hasattr(self, "auto_map") else {}),
            "processor_class": type(self).__name__,
            "host_class": type(self.host).__name__,
            "retriever_pixels": self.retriever_pixels,
            **{name: getattr(self, name) for name in _CAPTION_SETTINGS},
        }

    def save_pretrained(self, save_directory: str | Path, push_to_hub: bool = False, **kwargs: Any) -> Any:
        self.host.chat_template = self.chat_template
        self.host.save_pretrained(save_directory)
        return super().save_pretrained(str(save_directory), push_to_hub, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, **kwargs: Any) -> Self:
        source = pretrained_model_name_or_path
        check_contained(source, **download_options(kwargs))
        saved = read_json(fetch(source, PROCESSOR_NAME, "model", **download_options(kwargs)))
        if "host_class" not in saved:
            raise InputError(f"{source} is not a KAug checkpoint; wrap a stock model with kaug_hf.load()")
        caption = {name: saved[name] for name in _CAPTION_SETTINGS if name in saved}
        caption |= {name: kwargs.pop(name) for name in _CAPTION_SETTINGS if name in kwargs}
        host = getattr(transformers, saved["host_class"]).from_pretrained(source, **kwargs)
        return cls(host, saved["retriever_pixels"], **caption)


def _groups(images: Any) -> list[list[Any]]:
    """One list per item of the batch."""
    return [list(item) if isinstance(item, list | tuple) else [item] for item in as_batch(images)]
