"""What CLMIU adds to a captioner's views. All of it depends on the image alone."""

from collections.abc import Sequence

import torch
from tokenizers import Tokenizer
from torch import Tensor

from kaug_hf.errors import InputError
from kaug_hf.knowledge.graph.graph import NO_NODE, ConceptGraph
from kaug_hf.knowledge.regions import regions_of
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.captioner.features import OBJECT_CLASSES, Features
from kaug_hf.modeling.captioner.word_prior import WordPrior
from kaug_hf.modeling.clmiu.config import PATCHES_VIEW, CLMIUConfig


def patch_inputs(config: CLMIUConfig, features: Features) -> Features:
    """The patches without the padding that the whole batch shares, and their mask."""
    if PATCHES_VIEW not in config.views:
        return {}
    if not {PATCHES_VIEW, "patch_grid"} <= set(features):
        raise InputError("this model reads `patches` and `patch_grid`; pass all that its processor returns")
    counts = features["patch_grid"].prod(1, keepdim=True)
    mask = torch.arange(int(counts.max()), device=counts.device) < counts
    return {PATCHES_VIEW: features[PATCHES_VIEW][:, : mask.shape[1]], f"{PATCHES_VIEW}_mask": mask}


def tags(config: CLMIUConfig, words: WordPrior | None, features: Features) -> Tensor:
    """The token ids of the detected objects' names, surest first, unless `features` hold them as `tags`."""
    if "tags" in features:
        return features["tags"].long()
    if OBJECT_CLASSES not in features:
        raise InputError(
            "this model reads object tags; give it a detector, pass `tags`, or set tag_tokens to 0"
        )
    names = config.detector_config.id2label
    texts = [" ".join(names[n] for n in row if n >= 0) for row in features[OBJECT_CLASSES].tolist()]
    rows = _tokenizer(words).encode_batch_fast(texts, add_special_tokens=False)
    return _padded([row.ids for row in rows], config.tag_tokens, config.pad_token_id)


def nodes(
    config: CLMIUConfig,
    graph: ConceptGraph | None,
    store: KnowledgeStore | None,
    features: Features,
    image_ids: Sequence[str] | None,
    images: int,
) -> Tensor:
    """Each image's node ids, seeds first, unless `features` hold them as `nodes`."""
    if graph is None or (store is None and "nodes" not in features):
        return torch.empty(images, 0, dtype=torch.long)
    if "nodes" in features or store is None:
        given = features["nodes"].long()
        if given.shape[:-1] != (images,) or ((given < NO_NODE) | (given >= len(graph))).any():
            raise InputError(
                f"nodes must hold a row for each image; give ids below {len(graph)}, padded with -1"
            )
        return given
    rows = [graph.around(own, config.neighbours) for own in seeds(config, graph, store, features, image_ids)]
    return _padded(rows, config.seeds * (1 + config.neighbours), NO_NODE)


def seeds(
    config: CLMIUConfig,
    graph: ConceptGraph,
    store: KnowledgeStore,
    features: Features,
    image_ids: Sequence[str] | None = None,
) -> list[list[int]]:
    """The concepts in the entries that best match the whole image or any of its five crops."""
    if "regions" not in features:
        raise InputError("the graph is found by the view regions; pass it or `nodes` in `features`")
    names = [region.name for region in regions_of(config.retriever_config.regions)]
    large = [index for index, name in enumerate(names) if not name.startswith("nine")]
    regions = features["regions"][:, large] if large else features["regions"]
    scores, ids = store.search(regions, config.seeds, image_ids)
    ranked = ids.flatten(1).gather(1, scores.flatten(1).argsort(dim=1, descending=True, stable=True))
    found = []
    for rows in ranked.tolist():
        named = (node for row in dict.fromkeys(rows) if row >= 0 for node in graph.find(store.texts[row]))
        found.append(list(dict.fromkeys(named))[: config.seeds])
    return found


def graph_inputs(config: CLMIUConfig, graph: ConceptGraph | None, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The nodes' TransE vectors (images, n, size), and their edges (images, n, n)."""
    if graph is None or not len(graph):
        return ids.new_zeros(*ids.shape, config.graph_size), ids.new_zeros(*ids.shape, ids.shape[1]).bool()
    return graph.embeddings[ids.cpu()], graph.adjacency(ids)


def token_nodes(config: CLMIUConfig, graph: ConceptGraph | None, words: WordPrior | None) -> Tensor:
    """The node that each token names. A word of several tokens names none."""
    table = torch.full((config.vocab_size,), NO_NODE)
    spellings = {
        spelling: node
        for name, node in (graph.nodes if graph else {}).items()
        for spelling in (name, name.title())
    }
    rows = _tokenizer(words).encode_batch_fast(list(spellings), add_special_tokens=False)
    for row, node in zip(rows, spellings.values(), strict=True):
        if len(row.ids) == 1 and row.ids[0] != config.unk_token_id:
            table[row.ids[0]] = node
    return table


def _tokenizer(words: WordPrior | None) -> Tokenizer:
    if words is None:
        raise InputError("this model reads words as tokens; give it its tokenizer with `set_tokenizer`")
    return words.tokenizer


def _padded(rows: Sequence[Sequence[int]], length: int, filler: int) -> Tensor:
    return torch.tensor([[*row[:length], *[filler] * (length - len(row))] for row in rows])
