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


SMOLVLM_TEMPLATE = (
    "{% for m in messages %}{{ m['role'] | capitalize }}:{% for part in m['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}<end_of_utterance>\n{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
HOSTS = ("llava", "idefics3", "smolvlm", "instructblip", "instructblip_t5")


def save_host(folder, kind):
    """A vision-language model whose output depends strongly on all of its input."""
    torch.manual_seed(0)
    markers = ["<image>", "<fake_token_around_image>", "<end_of_utterance>"]
    is_smol = kind in ("idefics3", "smolvlm")
    tokenizer = byte_tokenizer("$A </s>" if kind.endswith("t5") else "<s> $A", padding_side="right")
    if is_smol:
        tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
        tokenizer = byte_tokenizer(extra=[*markers, "<global-img>", *tiles], padding_side="right")
    elif kind == "llava":
        tokenizer.add_tokens(["<image>"], special_tokens=True)
    vision = {**SIZES, "image_size": 16, "patch_size": 4, "initializer_range": 0.2}
    pixels = tf.CLIPImageProcessor(size=16, crop_size=16)
    if kind.startswith("instructblip"):
        processor = tf.InstructBlipProcessor(pixels, tokenizer, byte_tokenizer(), num_query_tokens=4)
    elif is_smol:
        sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
        options = {"image_seq_len": 4, "chat_template": SMOLVLM_TEMPLATE}
        if kind == "idefics3":
            processor = tf.Idefics3Processor(tf.Idefics3ImageProcessor(**sizes), tokenizer, **options)
        else:
            pixels, videos = tf.SmolVLMImageProcessor(**sizes), tf.SmolVLMVideoProcessor()
            processor = tf.SmolVLMProcessor(pixels, tokenizer, videos, **options)
    else:
        processor = tf.LlavaProcessor(pixels, tokenizer, 4, "default", num_additional_image_tokens=1)
    image_id = tokenizer.convert_tokens_to_ids("<image>")
    text = _text_config(tokenizer, model_type="llama", max_position_embeddings=512, initializer_range=0.2)
    if kind.endswith("t5"):
        sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
        text = tf.T5Config(
            vocab_size=len(tokenizer), eos_token_id=2, decoder_start_token_id=0, **sizes
        ).to_dict()
    parts = {"vision_config": vision, "text_config": text}
    if kind.startswith("instructblip"):
        qformer = {**SIZES, "vocab_size": len(tokenizer), "encoder_hidden_size": 32, "initializer_range": 0.2}
        config = tf.InstructBlipConfig(
            qformer_config=qformer,
            num_query_tokens=4,
            image_token_index=image_id,
            initializer_range=0.2,
            **parts,
        )
    elif is_smol:
        config = tf.AutoConfig.for_model(
            kind, image_token_id=image_id, scale_factor=2, pad_token_id=0, **parts
        )
    else:
        config = tf.LlavaConfig(image_token_index=image_id, image_seq_length=16, **parts)
    return _save(folder, tf.AutoModelForImageTextToText.from_config(config), processor)


def save_detr(folder):
    torch.manual_seed(0)
    backbone = tf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {
        f"{half}_{name}": size
        for half in ("encoder", "decoder")
        for name, size in (("layers", 1), ("ffn_dim", 32))
    }
    config = tf.DetrConfig(backbone_config=backbone, d_model=32, num_queries=30, init_std=0.3, **sizes)
    return _save(folder, tf.DetrForObjectDetection(config), tf.DetrImageProcessor())
