"""What CLMIU looked at for one caption: the photo's graph, and the patches behind each word."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from kaug_hf.modeling.base import observed
from kaug_hf.modeling.clmiu import inputs
from kaug_hf.modeling.clmiu.config import PATCHES_VIEW
from kaug_hf.modeling.clmiu.model import CLMIUModel
from kaug_hf.modeling.clmiu.objectives import align
from kaug_hf.modeling.clmiu.pairs import read_pairs, unpack


class Inspection(NamedTuple):
    """Args:
    tokens: The caption's. Each that starts a word has a leading space.
    concepts: The photo's graph. The first `seeds` were retrieved, and the rest are their neighbours.
    edges: (head, relation, tail), the ends being places in `concepts`.
    concept_attention: (tokens, concepts), as each token was predicted. The rest of 1 went to the null node.
        All zeros where concepts are added, not attended to.
    word_patches: (tokens, rows, columns): each token's share of the transport plan, which sums to 1.
        None for a model that reads neither patches nor a grid.
    """

    tokens: list[str]
    concepts: list[str]
    seeds: int
    edges: list[tuple[int, str, int]]
    concept_attention: Tensor
    word_patches: Tensor | None


def inspect_caption(model: CLMIUModel, processor: Any, image: Any, ids: Any) -> Inspection:
    """`ids` is one row from `generate`, or any caption's token ids."""
    with observed(model):
        return _inspect(model, processor, image, ids)


def _inspect(model: CLMIUModel, processor: Any, image: Any, ids: Any) -> Inspection:
    config, tokenizer, graph = model.config, processor.tokenizer, model.graph
    words = [token for token in torch.as_tensor(ids).tolist() if token not in tokenizer.all_special_ids]
    # Decoded whole, since a character may span several tokens.
    texts = ["", *(" " + tokenizer.decode(words[: end + 1]).rstrip("\ufffd") for end in range(len(words)))]
    tokens = [after[len(before) :] for before, after in pairwise(texts)]
    photo = processor([image]).to(model.device)
    found = model.frozen_views(photo.pop("pixel_values"), photo.pop("detector_pixel_values", None), None)
    views = model.complete_views(found | dict(photo), None)
    context = model.embed_views(views)
    remembered = model.decoder.remember(context, finish=True)
    labels = torch.tensor([[*words, config.eos_token_id]], device=model.device)

    nodes = [node for node in views["nodes"][0].tolist() if node >= 0] if "nodes" in views else []
    concepts, seeds, edges, attention = [], 0, [], torch.zeros(len(words), len(nodes))
    if nodes and graph is not None and model.knowledge is not None:
        concepts, edges = [graph.names[node] for node in nodes], graph.edges_among(nodes)
        seeds = len(inputs.seeds(config, graph, model.knowledge, found)[0])
        if layers := model(
            labels=labels, encoder_outputs=remembered, output_attentions=True
        ).cross_attentions:
            attention = torch.stack(layers).float().mean((0, 1, 2))[:-1, 1 : 1 + len(nodes)].cpu()

    maps = None
    if config.main_view in (PATCHES_VIEW, "grid"):
        pairs = unpack(labels, 1, config)
        reading = read_pairs(model.decoder, context if config.image_sees_text else remembered, pairs)
        plan = align(model, views, pairs, reading)[1][0, 1 : 1 + len(words)]
        shape = views["patch_grid"][0].tolist() if "patch_grid" in views else [math.isqrt(plan.shape[1])] * 2
        maps = F.normalize(plan, 1).unflatten(1, shape).cpu()
    return Inspection(tokens, concepts, seeds, edges, attention, maps)
