"""HAAV's settings."""

from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.modeling.captioner.config import CaptionerConfig


class HAAVConfig(CaptionerConfig):
    """`CaptionerConfig`, and what is HAAV's own. The preset `haav-paper` has the paper's values.

    Args:
        view_encoding: `shared` encodes each view apart with one encoder, `unshared` with one each, and
            `concatenated` reads them as one sequence.
        view_aggregation: How the decoder merges the views: `attention`, `mean`, `max` or `gate`.
        channel_dropout: On the elements of each projected token.
        sequence_dropout: The share of each view's tokens that is hidden.
        view_noise: The chance that one photo's view is spoilt, which teaches the decoder to look elsewhere.
        view_dropout: The chance that the decoder does without a view for one batch.
        contrastive_weight: 0 builds no contrastive head, momentum encoder or queue.
    """

    model_type = "haav"

    view_encoding: str = "shared"
    view_aggregation: str = "attention"
    channel_dropout: float = 0.2
    sequence_dropout: float = 0.1
    view_noise: float = 0.1
    view_dropout: float = 0.1
    contrastive_weight: float = 0.05
    contrastive_temperature: float = 0.06
    momentum: float = 0.99
    queue_size: int = 2048

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check_choice("view_encoding", "shared", "unshared", "concatenated")
        self.check_choice("view_aggregation", "attention", "mean", "max", "gate")
        if (
            self.contrastive_weight < 0
            or self.contrastive_temperature <= 0
            or self.queue_size < 1
            or not 0 <= self.momentum <= 1
        ):
            raise InputError(
                "give contrastive_weight ≥ 0, contrastive_temperature > 0, queue_size ≥ 1, momentum in 0..1"
            )
