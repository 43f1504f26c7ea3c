"""Building and extending stores."""

import importlib.util
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import pyarrow as pa
import torch

from kaug_hf.data.folders import find_images
from kaug_hf.errors import InputError
from kaug_hf.knowledge.calibration import Calibration
from kaug_hf.knowledge.embed import Embedder
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER, canonical_name
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.index import MIN_KEYS, ApproximateIndex
from kaug_hf.knowledge.store import BUNDLED, KnowledgeStore, Photos
from kaug_hf.knowledge.store_files import SCHEMA

logger = logging.getLogger(__name__)

MIN_BACKGROUND_PHOTOS = 20
_EVERY_NTH_WORD = 16
_SAME_PHOTO = 0.998

Background = Calibration | str | Path | Sequence[str | Path] | Literal["auto"] | None


def build_store(
    entries: Iterable[Entry | str],
    encoder: str | Path | None = None,
    *,
    extend: KnowledgeStore | str | Path | None = None,
    background: Background = "auto",
    work_dir: str | Path | None = None,
) -> KnowledgeStore:
    """Embed entries as a new store. Entries with the same text and type become one.

    Args:
        encoder: Defaults to that of `extend`, or else to SigLIP2.
        extend: A store whose entries come first, with their ids and keys unchanged.
        background: Ordinary photos to calibrate on, or None for plain cosines. `"auto"` takes the
            calibration of `extend`, or the bundled one if the encoder is the default.
        work_dir: Keeps finished embeddings, so that an interrupted build resumes.
    """
    if isinstance(extend, str | Path):
        extend = KnowledgeStore.from_pretrained(extend)
    name = canonical_name(encoder or (extend.encoder if extend else DEFAULT_ENCODER))
    if extend:
        extend.check_encoder(name)
        if background != "auto":
            raise InputError("an extended store keeps its calibration; leave out the background, or rebuild")
    table, key_texts, examples = _merge(entries, extend)
    if not len(table):
        raise InputError("the sources hold no entries; give at least one text or photo")
    embedder = Embedder(name, Path(work_dir) if work_dir else None)
    calibration = _calibrate(background, embedder, extend)
    photos = extend.photos if extend else None
    if (examples or photos) and calibration is None:
        raise InputError(
            f"entries with photos need a calibration for {name}; "
            f"build the store with --background, a folder of at least {MIN_BACKGROUND_PHOTOS} ordinary photos"
        )
    # Photos go first: an unreadable one should not cost the wait for the texts.
    if examples:
        photos = _add_photos(photos, examples, embedder)
    parts = [extend.keys] if extend else []
    if key_texts:
        embeddings = embedder.texts(key_texts)
        parts.append(calibration.centre_texts_(embeddings) if calibration else embeddings)
    keys = torch.cat(parts) if len(parts) > 1 else parts[0]
    return KnowledgeStore(table, keys, name, photos, calibration, build_index(keys))


def _merge(
    entries: Iterable[Entry | str], extend: KnowledgeStore | None
) -> tuple[pa.Table, list[str], list[tuple[int, Path]]]:
    """The whole table, the new rows' key texts, and each example photo with its row."""
    columns = (extend.table if extend else SCHEMA.empty_table()).to_pydict()
    rows = {pair: row for row, pair in enumerate(zip(columns["text"], columns["type"], strict=True))}
    key_texts: list[str] = []
    examples: list[tuple[int, Path]] = []
    for entry in _as_entries(entries):
        row = rows.setdefault((entry.text, entry.type), len(rows))
        if row == len(columns["text"]):
            for column, value in zip(SCHEMA.names, (entry.text, entry.type, (), ()), strict=True):
                columns[column].append(value)
            key_texts.append(entry.key_text)
        for column, values in (("aliases", entry.aliases), ("source_images", [entry.source_image])):
            if any(values):
                columns[column][row] = tuple(dict.fromkeys([*columns[column][row], *values]))
        examples += [(row, Path(photo)) for photo in entry.photos]
    return pa.table(columns, schema=SCHEMA), key_texts, list(dict.fromkeys(examples))


def _as_entries(entries: Iterable[Entry | str]) -> Iterator[Entry]:
    if isinstance(entries, str | Path):
        raise InputError(f"build_store takes entries, not the source {entries}; wrap it in read_source()")
    return (Entry(entry) if isinstance(entry, str) else entry for entry in entries)


def _calibrate(
    background: Background, embedder: Embedder, extend: KnowledgeStore | None
) -> Calibration | None:
    if background == "auto":
        if not extend and embedder.encoder == DEFAULT_ENCODER:
            extend = KnowledgeStore.from_pretrained(BUNDLED)
        return extend.calibration if extend else None
    if background is None or isinstance(background, Calibration):
        return background
    photos = find_images([background] if isinstance(background, str | Path) else background)
    if len(photos) < MIN_BACKGROUND_PHOTOS:
        raise InputError(
            f"the background has {len(photos)} photos; give at least {MIN_BACKGROUND_PHOTOS} varied ones"
        )
    bundled = KnowledgeStore.from_pretrained(BUNDLED)
    words = [entry.key_text for entry in bundled.entries(range(0, len(bundled), _EVERY_NTH_WORD))]
    return Calibration.from_background(embedder.photos(photos), embedder.texts(words))


def _add_photos(known: Photos | None, examples: list[tuple[int, Path]], embedder: Embedder) -> Photos:
    keys = embedder.photos([photo for _, photo in examples])[:, 0]
    ids = torch.tensor([row for row, _ in examples])
    if known:
        keys, ids = torch.cat([known.keys, keys]), torch.cat([known.ids, ids])
    # A photo given twice, as when a folder is read again, counts once.
    repeated = torch.zeros_like(ids, dtype=torch.bool)
    for row in ids.unique():
        own = keys[ids == row].float()
        repeated[ids == row] = ((own @ own.T).tril(-1) > _SAME_PHOTO).any(dim=1)
    return Photos(keys[~repeated], ids[~repeated])


def build_index(keys: torch.Tensor) -> ApproximateIndex | None:
    """None for a store that is small enough to search exactly."""
    if len(keys) < MIN_KEYS:
        return None
    if importlib.util.find_spec("faiss") is None:
        logger.warning("This store will be searched exactly; for speed, pip install 'kaug_hf[faiss-cpu]'")
        return None
    return ApproximateIndex.build(keys)
