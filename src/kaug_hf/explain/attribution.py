"""What an encoder-decoder captioner drew on for each word."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kaug_hf.explain.explanation import Box
from kaug_hf.modeling.captioner.config import OBJECTS_VIEW
from kaug_hf.modeling.captioner.detector import BOX_VALUES
from kaug_hf.modeling.captioner.features import Features

# The views whose vectors each have a place in the photo, the most telling first.
PLACED_VIEWS = (OBJECTS_VIEW, "grid", "regions")
_STEPS = 16


@torch.no_grad()
def view_weights(model: Any, views: Features, ids: Tensor) -> tuple[list[str], Tensor]:
    """The last layer's weights as it predicts `ids[1:]`, averaged over heads: (tokens, views)."""
    memory = model.remember(views)
    output = model(encoder_outputs=memory, decoder_input_ids=ids[None, :-1], output_attentions=True)
    weights = output.cross_attentions[-1][0].float().mean(0).cpu()
    return memory.views, weights / weights.sum(-1, keepdim=True)


@torch.enable_grad()
def integrated_gradients(
    model: Any, views: Features, name: str, ids: Tensor, words: list[list[int]], steps: int = _STEPS
) -> Tensor:
    """Each vector's share of each word's log-probability: (words, vectors). `words` index `ids[1:]`.

    The path starts with every vector at the photo's mean one, so it measures what is particular to a place.
    From zeros, layer normalisation would put all the change in the first instant.
    """
    vectors = views[name][0].float()
    start = vectors[views[f"{name}_mask"][0]].mean(0)
    points, weights = (vectors.new_tensor(part) for part in np.polynomial.legendre.leggauss(steps))
    path = (start + (points[:, None, None] + 1) / 2 * (vectors - start)).requires_grad_()
    copies = {key: view.expand(steps, *view.shape[1:]) for key, view in views.items()}
    logits = model(features=copies | {name: path}, decoder_input_ids=ids[:-1].expand(steps, -1)).logits
    scores = logits.float().log_softmax(-1)[:, range(len(ids) - 1), ids[1:]]
    shares = []
    for places in words:
        (gradient,) = torch.autograd.grad(scores[:, places].sum(1) @ weights / 2, path, retain_graph=True)
        shares.append((gradient.sum(0) * (vectors - start)).sum(-1))
    return torch.stack(shares).cpu()


def boxes_of(model: Any, views: Features, name: str, size: tuple[int, int]) -> list[Box]:
    """Where each vector of a placed view lies in a photo of this size."""
    if name == OBJECTS_VIEW:
        return list(map(tuple, views[name][0, :, -BOX_VALUES:][:, :4].clamp(0, 1).tolist()))
    if name == "regions":
        return [region.box for region in model.retriever.regions]
    side = round(views[name].shape[1] ** 0.5)
    # An encoder that does not squash the photo sees only its central square.
    width, height = (1 if model.retriever.pixels.squash else min(size) / length for length in size)
    return grid_boxes(side, side, width, height)


def grid_boxes(rows: int, columns: int, width: float = 1, height: float = 1) -> list[Box]:
    """Row by row, the cells of a central part of the photo."""
    xs, ys = (
        np.linspace(0.5 - part / 2, 0.5 + part / 2, count + 1).tolist()
        for part, count in ((width, columns), (height, rows))
    )
    return [(xs[x], ys[y], xs[x + 1], ys[y + 1]) for y in range(rows) for x in range(columns)]
