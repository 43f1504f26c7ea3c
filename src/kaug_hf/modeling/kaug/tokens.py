"""Knowledge tokens: what a fine-tuned host is told of each word in a hint, beyond the word itself."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kaug_hf.knowledge.calibration import MATCH
from kaug_hf.knowledge.entry import TEMPLATES
from kaug_hf.knowledge.regions import regions_of
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.kaug.config import KAugConfig
from kaug_hf.modeling.kaug.hint import Hint, Item
from kaug_hf.processors.text import as_plain_text

_TYPES = ("object", "attribute", "action", "other", "photo", "asked")
_FULL_SCORE = 2 * MATCH
_WIDTH = 256


class KnowledgeTokens(nn.Module):
    """Puts a soft token before each of a hint's words, and scales both by the word's score.

    The token starts out near its word's own embedding, so an untrained one hardly disturbs the host.
    """

    def __init__(self, config: KAugConfig) -> None:
        super().__init__()
        size, retriever = config.get_text_config().hidden_size, config.retriever_config
        self.places = {region.name: place for place, region in enumerate(regions_of(retriever.regions))}
        self.mlp = nn.Sequential(
            nn.Linear(2 * retriever.embed_dim, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, size)
        )
        self.region_code = nn.Embedding(len(self.places), size)
        self.type_code = nn.Embedding(len(_TYPES), size)
        # The host's first normalisation undoes most of the scaling, so the score also gets a direction.
        self.score_code = nn.Linear(1, size, bias=False)
        for code, std in ((self.region_code, 0.1), (self.type_code, 0.3), (self.score_code, 1.0)):
            nn.init.normal_(code.weight, std=std)

    def forward(
        self, embeds: Tensor, hints: Sequence[Hint], queries: Tensor, store: KnowledgeStore, tokenizer: Any
    ) -> Tensor:
        """`embeds` with the tokens in place.

        ZeRO-3 needs all processes alike, so every layer runs, and one tensor returns, whatever the hints are.

        Args:
            embeds: The hints' own embeddings, end to end.
            queries: The retriever's for each hint's image, (hints, regions, dim).
        """
        items = [item for hint in hints for item in hint.items]
        owners = [owner for owner, hint in enumerate(hints) for _ in hint.items]
        spans, start = [], 0
        for hint in hints:
            spans += [(start + first, start + last) for first, last in _spans(hint, tokenizer)]
            start += len(hint.token_ids)

        def integers(values: list[Any]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=embeds.device)

        places = integers([self.places[item.entry.region] for item in items])
        regions = queries.to(embeds.device)[integers(owners), places].float()
        with torch.autocast(embeds.device.type, enabled=False):
            regions = store.calibration.centre_images(regions) if store.calibration else regions
        words = store.features(integers([item.entry.id for item in items])).float()
        weights = regions.new_tensor([weight for hint in hints for weight in _weights(hint, store)])[:, None]
        dtype = self.score_code.weight.dtype
        offsets = (
            self.mlp((torch.cat([words, regions], dim=1) * regions.shape[1] ** 0.5).to(dtype))
            + self.region_code(places)
            + self.type_code(integers([_TYPES.index(_type(item)) for item in items]))
            + self.score_code((2 * weights - 1).to(dtype))
        )

        positions = torch.arange(len(embeds), device=embeds.device)
        firsts, lasts = integers(spans).view(-1, 2).T
        inside = (positions >= firsts[:, None]) & (positions < lasts[:, None])  # (items, hint tokens)
        means = (inside / inside.sum(dim=1, keepdim=True)).to(embeds.dtype) @ embeds
        tokens = weights * (means + offsets * means.detach().square().mean(dim=1, keepdim=True).sqrt())
        scales = torch.where(inside, weights, 1.0).prod(dim=0)[:, None]
        woven = torch.cat([tokens, scales * embeds])[torch.cat([firsts, positions]).argsort(stable=True)]
        return woven.to(embeds.dtype)


def _type(item: Item) -> str:
    if item.entry.by_photo or item.asked:
        return "photo" if item.entry.by_photo else "asked"
    return item.entry.type if item.entry.type in TEMPLATES else "other"


def _weights(hint: Hint, store: KnowledgeStore) -> list[float]:
    """Scores from 0 to 1. Without a calibration they have no fixed scale, so the best counts as 1."""
    scores = [max(entry.score, 0.0) for entry in hint.entries]
    full = _FULL_SCORE if store.calibration else max([*scores, 1e-6])
    return [min(score / full, 1.0) for score in scores]


def _spans(hint: Hint, tokenizer: Any) -> list[tuple[int, int]]:
    """The range of tokens in which the hint last says each of its items."""
    offsets = tokenizer(hint.text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    spans = []
    for item in hint.items:
        words = re.escape(as_plain_text(item.text, tokenizer).rstrip(". "))
        found = [match.span() for match in re.finditer(rf"(?<!\w){words}(?!\w)", hint.text)]
        left, right = found[-1] if found else (0, 1)
        inside = [index for index, (start, end) in enumerate(offsets) if start < right and end > left] or [0]
        spans.append((inside[0], inside[-1] + 1))
    return spans
