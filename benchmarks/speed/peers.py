"""The peers, each at its cheapest ordinary setting. Each imports only what it needs, and not kaug_hf."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from inputs import batches
from PIL import Image

SMOLVLM, SIGLIP = "HuggingFaceTB/SmolVLM-256M-Instruct", "google/siglip2-base-patch16-224"
CAPTION_PROMPT = "Provide a one-sentence caption for the provided image."

Work = Callable[[Path], object]


def _placed(model: Callable) -> Callable:
    """In the precision that is fastest here, as kaug_hf's own models are."""
    import torch

    torch.set_grad_enabled(False)
    if torch.cuda.is_available():
        return model.eval().to("cuda", torch.bfloat16)
    return model.eval().to(torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32)


def _smolvlm(**length: int) -> Callable[[list[Path], list[str]], list[str]]:
    from transformers import AutoModelForImageTextToText, AutoProcessor

    model = _placed(AutoModelForImageTextToText.from_pretrained(SMOLVLM))
    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False, padding_side="left")

    def answer(photos: list[Path], questions: list[str]) -> list[str]:
        chats = [
            [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": q}]}] for q in questions
        ]
        prompts = processor.apply_chat_template(chats, add_generation_prompt=True)
        images = [[Image.open(photo)] for photo in photos]
        inputs = processor(images=images, text=prompts, padding=True, return_tensors="pt")
        return processor.batch_decode(model.generate(**inputs.to(model.device, model.dtype), **length))

    return answer


def smolvlm(batch_size: str, tokens: str | None = None) -> Work:
    """One tile, and up to 30 new tokens or exactly `tokens`."""
    answer = _smolvlm(min_new_tokens=int(tokens or 0), max_new_tokens=int(tokens or 30))
    return lambda folder: [
        answer(some, [CAPTION_PROMPT] * len(some)) for some in batches(folder, int(batch_size))
    ]


def questions() -> Work:
    answer = _smolvlm(max_new_tokens=16)

    def work(folder: Path) -> None:
        rows = list(map(json.loads, (folder / "questions.jsonl").read_text().splitlines()))
        for some in (rows[start : start + 16] for start in range(0, len(rows), 16)):
            texts = [f"{row['text']}\nAnswer the question using a single word or phrase." for row in some]
            answer([folder / "images" / row["image"] for row in some], texts)

    return work


def blip() -> Work:
    """BLIP-base's architecture with random weights: 384 pixels, and 12 greedy tokens, as in a caption."""
    from transformers import BlipConfig, BlipForConditionalGeneration, BlipImageProcessor

    config = BlipConfig(text_config={"num_attention_heads": 12}, vision_config={"initializer_range": 0.02})
    model, processor = _placed(BlipForConditionalGeneration(config)), BlipImageProcessor()

    def work(folder: Path) -> None:
        for photos in batches(folder, 8):
            inputs = processor(list(map(Image.open, photos)), return_tensors="pt").to(
                model.device, model.dtype
            )
            model.generate(**inputs, min_new_tokens=12, max_new_tokens=12).cpu()

    return work


def text_tower() -> Work:
    from transformers import AutoTokenizer, SiglipTextModel

    model, tokenizer = _placed(SiglipTextModel.from_pretrained(SIGLIP)), AutoTokenizer.from_pretrained(SIGLIP)

    def work(folder: Path) -> None:
        texts = (folder / "texts.txt").read_text(encoding="utf-8").splitlines()
        ids = tokenizer(
            texts, padding="max_length", max_length=64, truncation=True, return_tensors="pt"
        ).input_ids
        for some in ids.split(32):
            model(some.to(model.device)).pooler_output.cpu()

    return work


def faiss(count: str) -> Work:
    import faiss

    index = faiss.IndexFlatIP(768)
    index.add(np.random.default_rng(0).standard_normal((int(count), 768), "f"))

    def work(folder: Path) -> None:
        queries = np.load(folder / "queries.npy")
        for start in range(0, len(queries), 240):
            index.search(queries[start : start + 240], 10)

    return work


def pycocoevalcap() -> Work:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    def tokenized(groups: list[list[str]]) -> dict[int, list[str]]:
        return PTBTokenizer().tokenize({i: [{"caption": c} for c in group] for i, group in enumerate(groups)})

    def work(folder: Path) -> None:
        rows = json.loads((folder / "predictions.json").read_text())
        pair = tokenized([row["captions"] for row in rows]), tokenized([[row["prediction"]] for row in rows])
        for scorer in (Bleu(4), Rouge(), Cider()):
            scorer.compute_score(*pair)

    return work
