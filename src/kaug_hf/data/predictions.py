"""Pair the captions in a predictions file with their references."""

import logging
import os
from collections import defaultdict
from pathlib import Path, PurePosixPath

from kaug_hf.data.layouts import open_layout
from kaug_hf.data.layouts.record import FILE_COLUMNS, captions_of, posix_name
from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import Row, read_rows
from kaug_hf.errors import InputError

logger = logging.getLogger(__name__)

_PREDICTION_COLUMNS = ("prediction", "caption", "generated_text", "text")
_IMAGE_COLUMNS = (*FILE_COLUMNS, "image_id")
_Image = tuple[str, str | None]  # name and path


def read_predictions(
    path: str | Path, references: str | Path | None = None
) -> tuple[list[str], list[list[str]]]:
    """Return the arguments of `score_captions`. Every prediction is paired, or the file is refused.

    Args:
        path: Rows of `image` and `caption`, COCO results (`image_id`, `caption`), or rows that carry their
            own references (`prediction`, `captions`).
        references: A dataset in any layout. Its photos need not exist.
    """
    rows = list(read_rows(path, ("image", *_IMAGE_COLUMNS, "prediction")))
    if not rows:
        raise InputError(f"{path} holds no predictions; check the file")
    predictions = list(map(_prediction, rows))
    if references is None:
        return predictions, list(map(_own_references, rows))
    return predictions, _References(references).match(rows)


def _prediction(row: Row) -> str:
    caption = next((row[column] for column in _PREDICTION_COLUMNS if column in row), None)
    if not isinstance(caption, str):
        raise InputError(
            f'{row.where} has no predicted text; put one caption under "caption" or "prediction"'
        )
    return caption


def _own_references(row: Row) -> list[str]:
    if captions := captions_of(Row({"captions": row.first(("references", "captions"))}, row.where)):
        return captions
    raise InputError(f"{row.where} has no references; pass --references with the dataset or its caption file")


class _References:
    """A dataset's captions, found by path, COCO id, name, or name without its folder or extension."""

    def __init__(self, source: str | Path) -> None:
        self.source = source
        self.captions: defaultdict[_Image, list[str]] = defaultdict(list)
        self.exact: defaultdict[str, set[_Image]] = defaultdict(set)
        self.loose: defaultdict[str, set[_Image]] = defaultdict(set)
        for record in open_layout(source).records:
            if not (record.captions and record.name):
                continue
            image, name = (record.name, record.image), PurePosixPath(record.name)
            self.captions[image] += record.captions
            for key in filter(None, (record.name, record.image, record.coco_id)):
                self.exact[key].add(image)
            for key in (name.name, name.stem):
                self.loose[key].add(image)

    def match(self, rows: list[Row]) -> list[list[str]]:
        matched: dict[_Image, Row] = {}
        unmatched = Skipped()
        for row in rows:
            name = posix_name(row.first(_IMAGE_COLUMNS))
            if not name:
                raise InputError(f'{row.where} names no image; add "image" or "image_id"')
            images = self._find(name)
            if not images:
                unmatched.add(f"of {len(rows):,} predictions match no caption in {self.source}", name)
                continue
            if len(images) > 1:
                raise InputError(f"{row.where}: {name} fits several photos in {self.source}; give its path")
            (image,) = images
            if (earlier := matched.setdefault(image, row)) is not row:
                raise InputError(f"{row.where} and {earlier.where} both caption {image[0]}; keep one")
        if unmatched.counts:
            raise InputError(f"{unmatched.describe()[0]}; remove them or pass the matching references")
        if len(matched) < len(self.captions):
            logger.warning(
                "Scoring %d of the %d images in %s; the rest have no prediction",
                *(len(matched), len(self.captions), self.source),
            )
        return [self.captions[image] for image in matched]

    def _find(self, name: str) -> set[_Image]:
        parts = name.split("/")
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        for key in (os.path.abspath(name), *endings):  # noqa: PTH100 (records keep links unresolved too)
            if key in self.exact:
                return self.exact[key]
        return self.loose.get(parts[-1], set())
