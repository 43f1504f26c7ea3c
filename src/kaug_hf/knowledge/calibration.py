"""Scores that mean the same for every entry, whether text or photos find it."""

from dataclasses import dataclass

import torch
from torch.nn.functional import normalize

# Measured as docs/knowledge.md describes.
_PHOTO_MATCH = 0.4
_PHOTO_SLOPE = 10.0


@dataclass(frozen=True)
class Calibration:
    """The mean embedding of ordinary photos' regions.

    Some texts resemble every photo, and all photos resemble each other. Taking the mean from each
    query leaves what is particular to its region.
    """

    mean: torch.Tensor

    def centre(self, embeddings: torch.Tensor) -> torch.Tensor:
        return normalize(embeddings - self.mean.to(embeddings.device), dim=-1)

    def photo_scores(self, queries: torch.Tensor, photos: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
        """Scores [queries, owners] of centred queries against each owner's photos, on the texts' scale."""
        centred = self.centre(photos)
        prototypes = centred.new_zeros(int(owners.max()) + 1, centred.shape[1]).index_add_(0, owners, centred)
        return (queries @ normalize(prototypes, dim=-1).T - _PHOTO_MATCH) * 0.3 + 0.1
