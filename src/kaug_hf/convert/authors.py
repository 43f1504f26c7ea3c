"""The authors' tensors as one of our models. The family and sizes are read from the tensors."""

import re
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import CONFIG_MAPPING, MODEL_MAPPING, PROCESSOR_MAPPING, PreTrainedTokenizerFast

from kaug_hf.convert.pickles import read_weights, read_words
from kaug_hf.errors import InputError, one_line
from kaug_hf.modeling.captioner.model import CaptionerModel
from kaug_hf.processors.caption_tokenizer import SPECIAL_TOKENS
from kaug_hf.processors.captioner import CaptionerProcessor
from kaug_hf.training.presets import load_preset

Weights = dict[str, torch.Tensor]

# Decoding state, and the text views' position tables, which are plain sinusoids.
_UNUSED = re.compile(r"running_(seq|keys|values|mask)|txt_(pos|rank)_")
_RENAMES = {
    r"^view_gen(_ema)?\.obj_mlp": r"views\1.projections.objects",
    r"^view_gen(_ema)?\.vis_mlp": r"views\1.projections.grid",
    r"^view_gen(_ema)?\.txt_mlp_": r"views\1.projections.text_",
    r"^projector\.obj_mlp1": "views.projections.objects",
    r"^projector\.obj_mlp2": "views.conditions.objects.image",
    r"^projector\.txt_mlp1_": "views.projections.text_",
    r"^projector\.txt_mlp2_(\w+)": r"views.conditions.text_\1.image",
    r"^(views.*)\.0\.": r"\1.norm.",
    r"^(views.*)\.1\.": r"\1.linear.",
    r"^encoder(_ema)?": r"views\1.transformer",
    r"^views_ema": "contrast.momentum_encoder",
    r"^views": "view_encoder",
    r"^cls_(\w+)_ema": r"contrast.momentum_head.\1",
    r"^cls_": "contrast.head.",
    r"^queue$": "contrast.queue",
    r"\.attention\.fc_(.)": r".\1_proj",
    r"\.attention\.m_k": ".slot_keys",
    r"\.attention\.m_v": ".slot_values",
    r"\.mhatt": ".attention",
    r"\.enc_att\.": ".cross_att.",
    r"_att\.": "_attention.",
    r"\.agg(_layers)?\.": ".level_attention.",
    r"\.agg_views": ".view_attention",
    r"\.pwff": ".feed_forward",
    r"\.fc1": ".up_proj",
    r"\.fc2": ".down_proj",
    r"\.layer_norm": ".norm",
    r"\.word_emb": ".embed_tokens",
    r"\.pos_emb\.weight": ".position_table",
    r"^decoder\.fc\.": "lm_head.",
}


def convert(
    weights: str | Path, vocab: str | Path | None = None
) -> tuple[CaptionerModel, CaptionerProcessor]:
    """A model that reads the authors' precomputed features, and its processor.

    Args:
        weights: Their `.pth` file, for HAAV or Xmodal-Ctx.
        vocab: Their `vocab_coco.pkl`. Without it, each word is its id.
    """
    state = {
        _rename(key): value for key, value in read_weights(Path(weights)).items() if not _UNUSED.search(key)
    }
    try:
        settings = _settings(state)
        config = CONFIG_MAPPING[settings.pop("model_type")](**settings)
        model = MODEL_MAPPING[type(config)](config)
        if state.pop("queue_ptr", None) is not None:
            # The queue is full and the momentum copy trained, so neither starts afresh.
            state["contrast.enqueued"] = torch.tensor(config.queue_size)
            state["contrast.queue_images"] = model.contrast.queue_images
        model.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        reason = one_line(error)[:200]
        raise InputError(
            f"{weights} is neither HAAV's nor Xmodal-Ctx's ({reason}); give the authors' .pth file"
        ) from error
    model.generation_config.update(num_beams=5, length_penalty=0.0, max_new_tokens=20)
    words = read_words(Path(vocab)) if vocab else list(map(str, range(config.vocab_size)))
    if len(set(words)) != config.vocab_size:
        raise InputError(
            f"{vocab} has {len(words)} words and the model {config.vocab_size}; give its own vocabulary"
        )
    return model.eval(), PROCESSOR_MAPPING[type(config)](word_tokenizer(words))


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return re.sub(r"fc_alpha(\d+)", lambda gate: f"mesh.gates.{int(gate[1]) - 1}", key)


def _settings(state: Weights) -> dict[str, Any]:
    def count(layers: str) -> int:
        return len({key.removeprefix(layers).split(".")[0] for key in state if key.startswith(layers)})

    is_haav = "decoder.layers.0.view_attention.q_proj.weight" in state
    vocab_size, hidden_size = state["lm_head.weight"].shape
    inputs = re.compile(r"view_encoder\.(?:projections|conditions\.objects)\.(\w+)\.norm\.weight")
    paper = load_preset("modeling", "haav-paper" if is_haav else "xmodal-ctx-paper")
    paper.pop("default_views", None)
    sizes = {view[1]: len(state[key]) for key in state if (view := inputs.fullmatch(key))}
    settings = {
        **paper,
        "views": {view: {**paper["views"].get(view, {"k": 8}), "size": size} for view, size in sizes.items()},
        "vocab_size": vocab_size,
        "hidden_size": hidden_size,
        "intermediate_size": len(state["decoder.layers.0.feed_forward.up_proj.weight"]),
        "encoder_layers": count("view_encoder.transformer.layers."),
        "decoder_layers": count("decoder.layers."),
        "memory_slots": state["view_encoder.transformer.layers.0.attention.slot_keys"].shape[1],
        "position_table_size": len(state["decoder.position_table"]),
    }
    if is_haav:
        settings |= {"queue_size": len(state["contrast.queue"]), "position_scale": (6 / hidden_size) ** 0.5}
    return settings


def word_tokenizer(words: list[str]) -> PreTrainedTokenizerFast:
    words = [*SPECIAL_TOKENS.values(), *words[len(SPECIAL_TOKENS) :]]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, words[0]))
    backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL_TOKENS)
