"""A tokenizer learnt from the user's captions. It spells any text, and grows when new words arrive."""

import json
from collections import Counter
from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from kaug_hf.errors import InputError
from kaug_hf.hub.containment import read_config

# In the order of their ids, which are the authors'.
SPECIAL_TOKENS = {"unk_token": "<unk>", "pad_token": "<pad>", "bos_token": "<bos>", "eos_token": "<eos>"}
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_SPACE = "▁"
# A Chinese character, a word with its combining marks and joiners, a number, or any other character.
_PIECE = rf"{_SPACE}?(?:\p{{Han}}|(?:(?!\p{{Han}})[\p{{L}}\p{{M}}\x{{200C}}\x{{200D}}])+|\p{{N}}+|.)"
# Longer runs of letters are clauses of a script without spaces.
_LONGEST_WORD = 24


def train_tokenizer(captions: Iterable[str], vocab_size: int) -> PreTrainedTokenizerFast:
    """Byte-pair encoding with up to `vocab_size` tokens, of which 260 are bytes and special tokens."""
    fixed = [*SPECIAL_TOKENS.values(), *_BYTES]
    learner = _backend({}, [])
    room = max(vocab_size - len(fixed), 1)
    trainer = trainers.BpeTrainer(
        vocab_size=room, limit_alphabet=room, max_token_length=_LONGEST_WORD, show_progress=False
    )
    learner.train_from_iterator(captions, trainer)
    tokens, merges = _contents(learner)
    return _wrap([*fixed, *tokens], merges)


def bert_tokenizer(name: str) -> PreTrainedTokenizerFast:
    """A BERT model's own, with captions running from [CLS] to [SEP]."""
    if read_config(name, "backbone").get("model_type") != "bert":
        raise InputError(
            f"text_backbone {name} is no BERT model; use one such as google-bert/bert-base-uncased"
        )
    tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    tokenizer.bos_token, tokenizer.eos_token = tokenizer.cls_token, tokenizer.sep_token
    return tokenizer


def extend_tokenizer(
    tokenizer: PreTrainedTokenizerFast, captions: Iterable[str], limit: int
) -> PreTrainedTokenizerFast:
    """Append the captions' `limit` commonest new words as whole tokens. Old ids keep their meaning."""
    backend = tokenizer.backend_tokenizer
    tokens, merges = _contents(backend)
    counts = Counter(
        word
        for caption in captions
        for word, _ in backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(caption))
    )
    known = set(tokens)
    words = [word for word, _ in counts.most_common() if len(word) <= _LONGEST_WORD]
    letters = sorted({letter for word in counts for letter in word})
    new = [token for token in dict.fromkeys([*letters, *words]) if token not in known]
    return _wrap([*tokens, *new[:limit]], merges)


def _contents(backend: Tokenizer) -> tuple[list[str], list[tuple[str, str]]]:
    model = json.loads(backend.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(pair) for pair in model["merges"]]


def _backend(vocabulary: dict[str, int], merges: list[tuple[str, str]]) -> Tokenizer:
    # With ignore_merges, a word in the vocabulary is one token even if no merge leads to it.
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True, ignore_merges=True))
    backend.normalizer = normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Replace(Regex(r"\s+"), " "),
            normalizers.Strip(),
            # Research datasets put a space before full stops and commas.
            normalizers.Replace(Regex(r" (?=[.,](?: |$))"), ""),
        ]
    )
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(_SPACE), pre_tokenizers.Split(Regex(_PIECE), "isolated")]
    )
    backend.decoder = decoders.Sequence(
        [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return backend


def _wrap(tokens: list[str], merges: list[tuple[str, str]]) -> PreTrainedTokenizerFast:
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = _backend(vocabulary, merges)
    end = SPECIAL_TOKENS["eos_token"]
    backend.post_processor = TemplateProcessing(f"$A {end}", special_tokens=[(end, vocabulary[end])])
    # With split_special_tokens, "<eos>" in a caption is text like any other.
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        split_special_tokens=True,
        clean_up_tokenization_spaces=False,
        **SPECIAL_TOKENS,
    )
