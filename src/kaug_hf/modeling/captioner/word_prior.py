"""A nudge towards the words of the retrieved texts.

A text view holds one vector per text. From a small dataset the decoder cannot learn to spell rare words out
of those vectors, though the retrieved texts already spell them.
"""

from collections.abc import Sequence

import torch
from tokenizers import Tokenizer
from torch import Tensor

from kaug_hf.knowledge.store import KnowledgeStore

# Added to both shares, so that one stray text moves a word little.
_SMOOTHING = 0.05
_BACKGROUND_ENTRIES = 4096


class WordPrior:
    """Compares how many retrieved texts have a token with how many of the whole store's have it."""

    def __init__(self, tokenizer_json: str) -> None:
        self.tokenizer_json = tokenizer_json
        self.tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_padding()
        self._background: tuple[KnowledgeStore, Tensor] | None = None

    def log_ratios(self, store: KnowledgeStore, ids: Tensor) -> Tensor:
        """Row ids (images, k), where -1 is no entry -> (images, tokens)."""
        if self._background is None or self._background[0] is not store:
            sample = range(0, len(store), max(len(store) // _BACKGROUND_ENTRIES, 1))
            self._background = store, self._shares(store, sample)
        usual = self._background[1]
        found = ([row for row in rows if row >= 0] for rows in ids.tolist())
        shares = torch.stack([self._shares(store, rows) if rows else usual for rows in found])
        return ((shares + _SMOOTHING) / (usual + _SMOOTHING)).log()

    def _shares(self, store: KnowledgeStore, rows: Sequence[int]) -> Tensor:
        self.tokenizer.encode_special_tokens = True  # "<eos>" in an entry is text
        texts = self.tokenizer.encode_batch_fast(
            [entry.text for entry in store.entries(rows)], add_special_tokens=False
        )
        tokens = torch.tensor([token for text in texts for token in set(text.ids)], dtype=torch.long)
        return tokens.bincount(minlength=self.tokenizer.get_vocab_size()) / len(rows)
