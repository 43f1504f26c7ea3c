"""The `objects` view, from a frozen transformers detector of the DETR kind."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from kaug_hf.errors import InputError, require
from kaug_hf.hub.containment import read_config

BOX_VALUES = 6
_SIDE = 512
_MIN_CONFIDENCE = 0.3


class Detector(nn.Module):
    """Each object is its query's last state, then its box: left, top, right, bottom, width and height."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.requires_grad_(False).eval()

    @classmethod
    def from_config(cls, config: Any) -> Self:
        require("timm", "detector")  # DETR's backbone
        return cls(AutoModelForObjectDetection.from_config(config))

    @classmethod
    def load(cls, name: str) -> tuple[Self, dict[str, Any]]:
        """The pretrained detector, and the arguments of its `RegionPixels`."""
        if "num_queries" not in read_config(name, "detector"):
            raise InputError(f"{name} is not a DETR-style detector; use one such as facebook/detr-resnet-50")
        require("timm", "detector")
        stock = AutoImageProcessor.from_pretrained(name)
        mean, std = (stock.image_mean, stock.image_std) if stock.do_normalize else ([0.0] * 3, [1.0] * 3)
        # One square size, so that a photo's objects do not depend on the rest of its batch.
        pixels = {"size": _SIDE, "mean": list(mean), "std": list(std), "resample": 2, "squash": True}
        return cls(AutoModelForObjectDetection.from_pretrained(name)), pixels

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, pixel_values: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """(images, 1, 3, side, side) -> objects (images, count, size), surest first, and their classes.

        Zeros pad each image's objects, and -1 its classes.
        """
        output = self.model(pixel_values[:, 0].to(self.model.device, self.model.dtype))
        logits = output.logits.float()
        has_no_object_class = logits.shape[-1] > self.model.config.num_labels
        confidence, classes = (logits.softmax(-1)[..., :-1] if has_no_object_class else logits.sigmoid()).max(
            -1
        )
        confidence, best = confidence.topk(min(count, confidence.shape[1]), dim=1)
        centre, size = output.pred_boxes.float().chunk(2, -1)
        objects = torch.cat(
            [output.last_hidden_state.float(), centre - size / 2, centre + size / 2, size], -1
        )
        kept = confidence >= _MIN_CONFIDENCE
        kept[:, 0] = True  # a view is never empty
        objects = objects.take_along_dim(best[..., None], 1) * kept[..., None]
        return objects, classes.gather(1, best).masked_fill(~kept, -1)
