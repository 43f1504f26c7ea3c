"""Xmodal-Ctx's settings."""

from dataclasses import field
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.modeling.captioner.config import IMAGE_VIEW, CaptionerConfig


class XmodalCtxConfig(CaptionerConfig):
    """`CaptionerConfig`, and what is Xmodal-Ctx's own. The preset `xmodal-ctx-paper` has the paper's values.

    Args:
        conditioning: How the `image` view, if there is one, is read. `fc` adds a projection of it to every
            token; `token` makes it one more token, the paper's TF-V.
        channel_dropout: On the elements of each projection.
    """

    model_type = "xmodal_ctx"

    views: dict[str, dict[str, int]] = field(
        default_factory=lambda: {
            "grid": {"side": 7},
            "image": {},
            "text_whole": {"k": 16},
            "text_five": {"k": 3},
        }
    )
    encoder_layers: int = 2
    conditioning: str = "fc"
    channel_dropout: float = 0.2

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check_choice("conditioning", "fc", "token")
        if self.conditioning == "fc" and set(self.views) == {IMAGE_VIEW}:
            raise InputError("the image view only conditions other views; add one, such as grid")
