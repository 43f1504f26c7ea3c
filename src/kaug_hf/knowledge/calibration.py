"""Scores that mean the same for every entry, whether text or photos find it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch.nn.functional import normalize

# The calibrated score from which an entry counts as a match. docs/knowledge.md gives the method.
MATCH = 0.25
# A region matches example photos from this share of their likeness to each other, within these bounds.
_NEEDED_COSINE = (0.28, 0.55)
_SHARE_OF_LIKENESS = 0.7


@dataclass(frozen=True)
class Calibration:
    """What ordinary photos and words have in common.

    Some texts resemble every photo, and all photos resemble each other. With the common part taken
    from both queries and keys, what is left is particular to the region and to the entry.

    Args:
        image_means: The mean embedding of regions and that of whole photos, [2, dim].
        text_mean: The mean embedding of everyday words, [dim].
    """

    image_means: torch.Tensor
    text_mean: torch.Tensor

    @classmethod
    def from_background(cls, regions: torch.Tensor, texts: torch.Tensor) -> Self:
        """From unit embeddings of photos [photos, regions, dim], the whole photo first, and of texts."""
        regions = regions.float()
        return cls(
            torch.stack([regions.mean(dim=(0, 1)), regions[:, 0].mean(dim=0)]), texts.float().mean(dim=0)
        )

    def centre_images(self, embeddings: torch.Tensor) -> torch.Tensor:
        common = torch.linalg.qr(self.image_means.T).Q.to(embeddings.device)
        return normalize(embeddings - embeddings @ common @ common.T, dim=-1)

    def centre_texts_(self, embeddings: torch.Tensor) -> torch.Tensor:
        for chunk in embeddings.split(8192):
            chunk.copy_(normalize(chunk.float() - self.text_mean, dim=-1))
        return embeddings

    def restore_texts_(self, keys: torch.Tensor) -> torch.Tensor:
        """Undo `centre_texts_`: step from the mean along each key, as far as the unit sphere."""
        for chunk in keys.split(8192):
            along = chunk.float() @ self.text_mean
            distance = (along.square() + 1 - self.text_mean.square().sum()).sqrt() - along
            chunk.copy_(self.text_mean + distance[:, None] * chunk)
        return keys

    def photo_scores(self, queries: torch.Tensor, photos: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
        """Scores [queries, owners] of centred queries against the mean of each owner's photos."""
        counts = owners.bincount()
        sums = photos.new_zeros(len(counts), photos.shape[1]).index_add_(
            0, owners, self.centre_images(photos)
        )
        # Photos of one individual are more alike than photos of a kind, and demand a closer match.
        pair_cosine = (sums.square().sum(dim=1) - counts) / (counts * (counts - 1)).clamp(min=1)
        likeness = pair_cosine * counts / sums.norm(dim=1)
        needed = (_SHARE_OF_LIKENESS * likeness).clamp(*_NEEDED_COSINE)
        return MATCH + (queries @ normalize(sums, dim=-1).T - needed) * (1 - MATCH) / (1 - needed)
