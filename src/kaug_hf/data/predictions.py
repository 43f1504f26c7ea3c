"""Read a model's answers, and pair captions with the photos that they name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from kaug_hf.data.layouts.record import FILE_COLUMNS, posix_name
from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import Row, read_rows
from kaug_hf.errors import InputError

# These can only be a model's. A row's `caption`, `answer` or `text` may be the dataset's, so they come last.
OUTPUT_COLUMNS = ("prediction", "pred", "model_answer", "response", "output", "generated_text")
_IMAGE_COLUMNS = (*FILE_COLUMNS, "image_id")


def read_answer_rows(path: Path, usual: Sequence[str] = ("caption", "text")) -> Iterator[tuple[Row, str]]:
    """Each row with its predicted text. A row without one is refused, never dropped."""
    rows = list(read_rows(path, ("image", *_IMAGE_COLUMNS, "prediction", "question_id")))
    if not rows:
        raise InputError(f"{path} holds no predictions; check the file")
    return ((row, prediction_of(row, usual)) for row in rows)


def prediction_of(row: Row, usual: Sequence[str]) -> str:
    text = next((row[column] for column in (*OUTPUT_COLUMNS, *usual) if column in row), None)
    if not isinstance(text, str):
        raise InputError(f'{row.where} has no predicted text; put one text under "prediction"')
    return text


def image_of(row: Row) -> str:
    return posix_name(row.first(_IMAGE_COLUMNS))


def match_images(
    rows: Sequence[Row], photos: Sequence[tuple[str, str | Path | None, str]], source: object
) -> list[int]:
    """Each row's place among `photos`, which are (name, path, COCO id). Every row is paired, or none.

    A photo is found by its path, id or name, or by its name without the folder or extension.
    """
    exact, loose = defaultdict(set), defaultdict(set)
    for place, keys in enumerate(photos):
        for key in filter(None, keys):
            exact[str(key)].add(place)
        for key in (PurePosixPath(keys[0]).name, PurePosixPath(keys[0]).stem):
            loose[key].add(place)

    def find(name: str) -> set[int]:
        parts = name.split("/")
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        keys = (os.path.abspath(name), *endings)  # noqa: PTH100 (records keep links unresolved too)
        return next((exact[key] for key in keys if key in exact), loose[parts[-1]])

    matched: dict[int, Row] = {}
    unmatched = Skipped()
    for row in rows:
        if not (name := image_of(row)):
            raise InputError(f'{row.where} names no image; add "image" or "image_id"')
        if not (places := find(name)):
            unmatched.add(f"of {len(rows):,} predictions match no caption in {source}", name)
            continue
        if len(places) > 1:
            raise InputError(f"{row.where}: {name} fits several photos in {source}; give its path")
        (place,) = places
        if (earlier := matched.setdefault(place, row)) is not row:
            raise InputError(f"{row.where} and {earlier.where} both caption {photos[place][0]}; keep one")
    if unmatched.counts:
        raise InputError(f"{unmatched.describe()[0]}; remove them or pass the matching references")
    return list(matched)
