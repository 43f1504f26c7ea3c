"""What each family adds to an explanation."""

from collections.abc import Callable
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor

from kaug_hf.explain import attribution
from kaug_hf.explain.explanation import Explanation, Graph, Match, RegionMatches, Tile
from kaug_hf.explain.words import Span
from kaug_hf.modeling.captioner.config import TEXT_PREFIX
from kaug_hf.modeling.clmiu.inspection import inspect_caption
from kaug_hf.modeling.kaug import hosts

_MATCHES_PER_REGION = 4


class Run(NamedTuple):
    model: Any
    processor: Any
    photo: Image.Image
    inputs: Any
    ids: Tensor  # one row from `write_ids`
    spans: list[Span]


def encoded(model: Any, inputs: Any) -> dict[str, Any]:
    """The inputs with `features` in place of pixels, since an explanation runs the model many times."""
    inputs = dict(inputs)
    if model.config.model_type == "kaug":
        regions = model.retriever(inputs.pop("retriever_pixel_values")).queries
        features = {"regions": regions, "image": hosts.image_features(model.host, inputs)}
    else:
        features = model.frozen_views(
            inputs.pop("pixel_values"), inputs.pop("detector_pixel_values", None), None
        )
    return {**inputs, "features": features}


def _regions(run: Run, count: Callable[[str], int], used: Callable[[str], bool]) -> list[RegionMatches]:
    """Each region's best entries: `count` for its region set, and `used` for an entry's text."""
    if (model := run.model).knowledge is None:
        return []
    regions = []
    for region, query in zip(model.retriever.regions, run.inputs["features"]["regions"][0], strict=True):
        if k := count(region.name.partition("/")[0]):
            (scores,), (rows,) = model.knowledge.search(query[None], k)
            ranked = zip(model.knowledge.entries(rows), scores.tolist(), strict=True)
            matches = [Match(entry.text, score, used(entry.text)) for entry, score in ranked]
            regions.append(RegionMatches(region.name, region.box, matches))
    return regions


def _texts_read(model: Any, region_set: str) -> int:
    return model.config.views.get(TEXT_PREFIX + region_set, {}).get("k", 0)


def _kaug(found: Explanation, run: Run) -> None:
    if run.model.knowledge is None:
        return
    (hint,) = run.model.retrieve(**run.inputs)
    told = {entry.text for entry in hint.entries}
    found.hint = hint.text.strip()
    found.regions = _regions(run, lambda _: _MATCHES_PER_REGION, told.__contains__)
    # An entry that the question names need not be among any region's best.
    for entry in hint.entries:
        matches = next(region.matches for region in found.regions if region.name == entry.region)
        if entry.text not in [match.text for match in matches]:
            matches.append(Match(entry.text, entry.score, True))


def _encoder_decoder(found: Explanation, run: Run) -> None:
    model, words = run.model, [span.places for span in run.spans]
    found.regions = _regions(run, lambda name: _texts_read(model, name), bool)
    if not words:
        return
    views = model.read_views(**run.inputs)
    if found.family == "haav":
        names, weights = attribution.view_weights(model, views, run.ids)
        for word, places in zip(found.words, words, strict=True):
            word.views = dict(zip(names, weights[places].mean(0).tolist(), strict=True))
    if name := next((name for name in attribution.PLACED_VIEWS if name in views), None):
        boxes, real = attribution.boxes_of(model, views, name, found.photo.size), views[f"{name}_mask"][0]
        shares = attribution.integrated_gradients(model, views, name, run.ids, words)
        for word, row in zip(found.words, shares.tolist(), strict=True):
            word.tiles = [Tile(box, share) for box, share, kept in zip(boxes, row, real, strict=True) if kept]


def _clmiu(found: Explanation, run: Run) -> None:
    model, seen = run.model, inspect_caption(run.model, run.processor, run.photo, run.ids)
    seeds = {model.graph.nodes[name] for name in seen.concepts[: seen.seeds]}
    if seen.concepts:
        found.graph = Graph(seen.concepts, seen.seeds, seen.edges)

    def count(region_set: str) -> int:
        return _texts_read(model, region_set) or _MATCHES_PER_REGION * (bool(seeds) and region_set != "nine")

    def used(text: str) -> bool:
        return not seeds or not seeds.isdisjoint(model.graph.find(text))

    found.regions = _regions(run, count, used)
    special = run.processor.tokenizer.all_special_ids
    places = [place for place, token in enumerate(run.ids[1:].tolist()) if token not in special]
    for word, span in zip(found.words, run.spans, strict=True):
        rows = list(map(places.index, span.places))
        word.concepts = dict(zip(seen.concepts, seen.concept_attention[rows].mean(0).tolist(), strict=True))
        if seen.word_patches is not None:
            plan = seen.word_patches[rows].mean(0)
            word.tiles = list(map(Tile, attribution.grid_boxes(*plan.shape), plan.flatten().tolist()))


FAMILIES = {"kaug": _kaug, "haav": _encoder_decoder, "xmodal_ctx": _encoder_decoder, "clmiu": _clmiu}
