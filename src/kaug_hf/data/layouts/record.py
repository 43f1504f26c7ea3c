"""What every layout yields, and the conventions that layouts share."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kaug_hf.data.tables import Row, as_id, as_list
from kaug_hf.data.text import clean_text
from kaug_hf.errors import InputError

SPLITS = ("train", "validation", "test")
FILE_COLUMNS = ("file_name", "filename", "image_name", "image_path", "image", "file", "path", "photo")
CAPTION_COLUMNS = (
    "captions",
    "caption",
    "text",
    "sentences",
    "annotations_captions",
    "comment",
    "description",
)

_SPLIT_NAMES = {"training": "train", "restval": "train", "testing": "test"}
_SPLIT_NAMES |= dict.fromkeys(("val", "valid", "dev", "eval"), "validation") | {name: name for name in SPLITS}
_PHOTO_FOLDER = re.compile(r"images?|imgs?|photos|flicke?r\d+k.(dataset|images)|(train|val|test)\d{4}")


@dataclass(frozen=True)
class Record:
    """Some captions of one image. An image may have several records.

    Args:
        name: The photo's file name, relative to the image root.
        captions: Whitespace-normalised and not blank.
        image: The photo's path, the key of an embedded photo, or None when there is no photo.
        where: The place in the user's files, for messages.
        split: One of `SPLITS`, or None for an image that the dataset's own splits leave out.
        coco_id: The number by which COCO result files name the image.
    """

    name: str
    captions: list[str]
    image: str | None
    where: str
    split: str | None = "train"
    coco_id: str = ""


@dataclass(frozen=True)
class Layout:
    """A recognised dataset: its records, and for embedded photos, the bytes behind a record's `image`."""

    records: Iterable[Record]
    embedded: Callable[[str], bytes] | None = None


class PhotoFinder:
    """Finds the photos that a caption file names: beside it, or in a usual folder such as `images/`."""

    def __init__(self, caption_file: Path) -> None:
        self.folder = caption_file.absolute().parent
        homes = [self.folder]
        if re.fullmatch(r"annotations?|flickr8k_text", self.folder.name.lower()):
            homes.append(self.folder.parent)
        split = caption_file.stem.rpartition("_")[2]  # captions_train.json describes train/
        nearby = [child for home in homes for child in _photo_folders(home)]
        roots = homes + nearby + [child for folder in nearby for child in _photo_folders(folder)]
        own = [root / split for root in roots if split_named(split) and (root / split).is_dir()]
        self.roots = own + roots

    def __call__(self, written: Any) -> tuple[str, str | None]:
        """The photo's name, and its path if it exists."""
        name = posix_name(written).removeprefix(self.folder.as_posix() + "/")
        paths = (root / spelling for root in self.roots for spelling in spellings(name))
        try:
            return name, next((str(path) for path in paths if path.is_file()), None)
        except OSError:  # too long to be a file name
            return name, None


def spellings(name: str) -> list[str]:
    """Files that came from a Mac may spell their accents differently from the file that lists them."""
    return list(dict.fromkeys([name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]))


def posix_name(written: Any) -> str:
    name = as_id(written).replace("\\", "/")
    return name and posixpath.normpath(name)


def split_named(name: str) -> str | None:
    """The split meant by a name such as `val2017`, `dev` or `restval`."""
    return _SPLIT_NAMES.get(name.strip().lower().rstrip("0123456789"))


def split_of(row: Row, default: str = "train") -> str:
    if (written := row.first(["split"])) is None:
        return default
    if split := split_named(str(written)):
        return split
    raise InputError(f"{row.where}: unknown split {written!r}; use train, validation or test")


def caption_columns(columns: Iterable[str]) -> list[str]:
    """The columns that hold captions: `caption_1`, `caption_2`..., or else the first usual name."""
    columns = list(columns)
    if numbered := [name for name in columns if re.fullmatch(r"caption_?\d+", name)]:
        return ["caption"] * ("caption" in columns) + numbered
    return [name for name in CAPTION_COLUMNS if name in columns][:1]


def captions_of(row: Row) -> list[str]:
    texts = []
    for column in caption_columns(row):
        for value in as_list(row[column]):
            text = value.get("raw", value.get("caption", value)) if isinstance(value, dict) else value
            if isinstance(text, dict | list):
                raise InputError(f"{row.where}: {column!r} is nested; give a text or a list of texts")
            texts.append("" if text is None else str(text))
    return clean(texts, row.where)


def clean(texts: Iterable[str], where: object) -> list[str]:
    return [caption for text in texts if (caption := clean_text(text, f"{where}: a caption"))]


def _photo_folders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if _PHOTO_FOLDER.fullmatch(p.name.lower()) and p.is_dir())
