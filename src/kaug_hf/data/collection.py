"""The photos that a command line names: files, folders, globs and datasets."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kaug_hf.data.folders import SYSTEM_NAMES, image_names, walk_images
from kaug_hf.data.layouts import is_hub_dataset, open_layout
from kaug_hf.data.layouts.flickr8k import is_token_file
from kaug_hf.data.layouts.record import split_named
from kaug_hf.data.tables import TABLE_SUFFIXES, format_of
from kaug_hf.errors import InputError


class Collection:
    """Each photo once, by name. Only the names are held in memory.

    Args:
        split: Keep one split. Every source is then read as a dataset.
    """

    def __init__(self, sources: Sequence[str], split: str | None = None) -> None:
        if split and not split_named(split):
            raise InputError(f"unknown split {split!r}; use train, validation or test")
        self.embedded: dict[str, tuple[Callable[[str], bytes], str]] = {}
        self.absent: set[str] = set()
        datasets, files = [], []
        # A shell's `photos/*` also names sidecars, caption files and the system's files.
        only_tables = all(map(_is_caption_file, sources))
        for source in dict.fromkeys(sources):
            if split or only_tables or _embeds_photos(source):
                datasets.append(source)
            elif len(sources) == 1 or not _is_litter(Path(source)):
                files.append(source)
        for dataset in datasets:
            files += self._read(dataset, split and split_named(split))
        self.names = [
            *(image_names(files) if files or not datasets else ()),
            *self.embedded,
            *sorted(self.absent),
        ]

    def source(self, name: str) -> Any:
        """What `open_image` takes."""
        if name in self.embedded:
            read, key = self.embedded[name]
            return {"path": name, "bytes": read(key)}
        if name in self.absent:
            raise InputError(f"{name}: the dataset lists this photo but does not hold it; check the name")
        return Path(name)

    def _read(self, source: str, split: str | None) -> list[str]:
        """Take in a dataset's embedded and absent photos, and return the paths of the rest."""
        layout = open_layout(source, need_captions=False)
        home = os.path.dirname(source) if Path(source).is_file() else source  # noqa: PTH120 (as typed)
        names: dict[str, str] = {}
        absent = set()
        copies: dict[str, str] = {}
        namesakes: Counter[str] = Counter()
        for record in layout.records:
            # Counted over every split, so that a photo has one name whichever is asked for.
            if layout.embedded and record.image and record.image not in copies:
                namesakes[record.name] += 1
                copies[record.image] = f"#{namesakes[record.name]}" * (namesakes[record.name] > 1)
            if (split and record.split != split) or record.image in names or record.name.endswith(".txt"):
                continue
            if record.image is None:
                absent.add(str(Path(home, record.name)) if record.name else record.where)
            elif layout.embedded:
                names[record.image] = f"{Path(source)}/{record.name}{copies[record.image]}"
                self.embedded[names[record.image]] = layout.embedded, record.image
            else:
                names[record.image] = record.image if Path(source).is_absolute() else _nearby(record.image)
        if not names:
            where = f"the {split} split of {source}" if split else source
            raise InputError(f"found none of the photos of {where}; check its file names and splits")
        self.absent |= absent
        return [] if layout.embedded else list(names.values())


def _is_caption_file(source: str) -> bool:
    path = Path(source).expanduser()
    return (is_token_file(path) or format_of(path) in (*TABLE_SUFFIXES, ".txt")) and path.is_file()


def _embeds_photos(source: str) -> bool:
    path = Path(source).expanduser()
    return not (path.is_dir() and any(walk_images(path))) and is_hub_dataset(source)


def _is_litter(path: Path) -> bool:
    return path.name.lower() in SYSTEM_NAMES or (format_of(path) in (".txt", ".xmp") and path.is_file())


def _nearby(path: str) -> str:
    """Relative if it lies under the working folder, as the same photo's name is when its folder is given."""
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path
