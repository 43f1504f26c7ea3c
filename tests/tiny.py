"""Tiny random models of the real classes, saved to folders so that they load as real ones do."""

import numpy as np
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = {**SIZES, "image_size": 40, "patch_size": 4}


def photo(seed, size=(64, 48)):
    """A picture of random coloured blocks."""
    blocks = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def save_photos(folder, seeds, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{seed}{suffix}" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        photo(seed).save(path)
    return paths


def byte_tokenizer(template="$A", extra=(), **options):
    """One token per byte. Ids 0 to 2 are <pad>, <s> and </s>."""
    specials = ["<pad>", "<s>", "</s>", *extra]
    vocabulary = {token: i for i, token in enumerate(specials + sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(specials)
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 1), ("</s>", 2)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", **options
    )


def _text_config(tokenizer, **options):
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return {**SIZES, **ids, "vocab_size": len(tokenizer), **options}


def _save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def save_siglip(folder):
    torch.manual_seed(0)
    tokenizer = byte_tokenizer("$A </s>")
    text = _text_config(tokenizer, max_position_embeddings=64)
    model = tf.SiglipModel(tf.SiglipConfig(text_config=text, vision_config=VISION))
    return _save(folder, model, tokenizer, tf.SiglipImageProcessor(size={"height": 40, "width": 40}))


def save_clip(folder):
    torch.manual_seed(0)
    tokenizer = byte_tokenizer("$A <s>")
    # CLIP treats an end id of 2 as a legacy config, so <s> ends its texts.
    text = _text_config(tokenizer, max_position_embeddings=77, eos_token_id=1)
    model = tf.CLIPModel(tf.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=24))
    return _save(folder, model, tokenizer, tf.CLIPImageProcessor(size=40, crop_size=40))
