"""Any captioned dataset as one `datasets` schema, with one row per image."""

import hashlib
import json
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kaug_hf.data.layouts import open_layout
from kaug_hf.data.layouts.record import SPLITS, Layout
from kaug_hf.data.skipped import Skipped
from kaug_hf.errors import InputError

if TYPE_CHECKING:
    import datasets

_VALIDATION_SHARE = 0.1
_MIN_VALIDATION, _MAX_VALIDATION = 2, 1000  # CIDEr needs two images
_ROWS_PER_BATCH = 100


def load_captions(source: str | Path, make_validation: bool = True) -> "datasets.DatasetDict":
    """Read a captioned dataset in any supported layout.

    Rows have `image_id` (the file name), `image` (a `{"path", "bytes"}` dict for `open_image`) and
    `captions`, and are sorted by id. The splits are those of `train`, `validation` and `test` that have rows.
    Rows with no photo or no caption are logged and left out.

    Args:
        source: A folder, a caption file or a Hub dataset id.
        make_validation: With no validation split, hold out a tenth of `train` (2 to 1,000 images).
    """
    import datasets

    layout = open_layout(source)
    skipped = Skipped()
    # An unnamed SQLite database spills to disk, so grouping and sorting take constant memory.
    with closing(sqlite3.connect("")) as db:
        _collect(db, layout, skipped)
        _group(db, skipped)
        if not any(_size(db, split) for split in SPLITS):
            found = ", and ".join(skipped.describe()) or "it has no rows"
            raise InputError(f"{source} has no photo with a caption ({found}); check the file names")
        skipped.log(source)
        if make_validation and _size(db, "train") and not _size(db, "validation"):
            _hold_out(db, source)
        return datasets.DatasetDict(
            {name: _to_dataset(db, name, layout) for name in SPLITS if _size(db, name)}
        )


def split_captions(source: str | Path, split: str) -> Iterator[tuple[str, list[str]]]:
    """Yield `(image_id, captions)` for the images of one split. Photos need not exist."""
    skipped = Skipped()
    with closing(sqlite3.connect("")) as db:
        _collect(db, open_layout(source), skipped, need_photos=False)
        _group(db, skipped)
        skipped.log(source)
        for image_id, _, captions in _rows(db, split):
            yield image_id, json.loads(captions)


def _collect(db: sqlite3.Connection, layout: Layout, skipped: Skipped, need_photos: bool = True) -> None:
    db.execute("CREATE TABLE records (name, image, split, captions)")
    for record in layout.records:
        example = f"{record.name} ({record.where})" if record.name else record.where
        if record.image is None and (need_photos or not record.name):
            skipped.add("with no photo", example)
        elif not record.captions:
            skipped.add("with no caption", example)
        elif record.split is None:
            skipped.add("in no split", example)
        else:
            values = (record.name, record.image, record.split, json.dumps(record.captions))
            try:
                db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", values)
            except UnicodeEncodeError:
                skipped.add("whose file name is not UTF-8", ascii(record.name))


def _group(db: sqlite3.Connection, skipped: Skipped) -> None:
    db.execute("CREATE TABLE images (id, image, split, captions, draw)")
    records = db.execute("SELECT name, image, split, captions FROM records ORDER BY name, image, rowid")
    for name, namesakes in groupby(records, key=lambda record: record[0]):
        for copy, (image, group) in enumerate(groupby(namesakes, key=lambda record: record[1]), 1):
            rows = list(group)
            # Training on a held-out image would inflate its score, so the most held-out split keeps it.
            split = max((row[2] for row in rows), key=SPLITS.index)
            if any(row[2] != split for row in rows):
                skipped.add("from one split because a held-out split has the same photo", name)
            captions = [caption for row in rows if row[2] == split for caption in json.loads(row[3])]
            image_id = name if copy == 1 else f"{name}#{copy}"
            draw = hashlib.sha256(image_id.encode()).digest()[:8]
            db.execute(
                "INSERT INTO images VALUES (?, ?, ?, ?, ?)",
                (image_id, image, split, json.dumps(captions), draw),
            )


def _size(db: sqlite3.Connection, split: str) -> int:
    return db.execute("SELECT count(*) FROM images WHERE split = ?", (split,)).fetchone()[0]


def _hold_out(db: sqlite3.Connection, source: str | Path) -> None:
    """Choose by a hash of the id, so that neither row order nor a few more photos reshuffle the split."""
    size = _size(db, "train")
    if size <= _MIN_VALIDATION:
        raise InputError(f"{source} has only {size} captioned photo(s), too few to validate on; add more")
    count = min(max(round(size * _VALIDATION_SHARE), _MIN_VALIDATION), _MAX_VALIDATION)
    chosen = "SELECT rowid FROM images WHERE split = 'train' ORDER BY draw LIMIT ?"
    db.execute(f"UPDATE images SET split = 'validation' WHERE rowid IN ({chosen})", (count,))


def _rows(db: sqlite3.Connection, split: str) -> Iterator[tuple[str, str, str]]:
    return db.execute("SELECT id, image, captions FROM images WHERE split = ? ORDER BY rowid", (split,))


def _to_dataset(db: sqlite3.Connection, split: str, layout: Layout) -> "datasets.Dataset":
    """Memory-map a split from a file named after its content, which therefore cannot be stale."""
    import datasets

    digest = hashlib.sha256()
    for row in _rows(db, split):
        stat = None if layout.embedded else Path(row[1]).stat()
        digest.update(repr((row, stat and (stat.st_size, stat.st_mtime_ns))).encode())
    path = Path(datasets.config.HF_DATASETS_CACHE, "kaug_hf", f"{digest.hexdigest()[:32]}.arrow")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            _write_arrow(Path(scratch, path.name), _rows(db, split), layout)
            Path(scratch, path.name).replace(path)
    return datasets.Dataset.from_file(str(path), split=datasets.NamedSplit(split))


def _write_arrow(path: Path, rows: Iterator[tuple[str, str, str]], layout: Layout) -> None:
    import datasets
    import pyarrow as pa

    def example(image_id: str, image: str, captions: str) -> dict[str, Any]:
        cell = {"path": image_id, "bytes": layout.embedded(image)} if layout.embedded else {"path": image}
        return {"image_id": image_id, "image": cell, "captions": json.loads(captions)}

    text = datasets.Value("string")
    schema = datasets.Features(
        {"image_id": text, "image": datasets.Image(decode=False), "captions": datasets.List(text)}
    ).arrow_schema
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        while batch := [example(*row) for row in islice(rows, _ROWS_PER_BATCH)]:
            writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))
