"""Photos that each have a `.txt` file of the same name, one caption a line."""

from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.folders import walk_images
from kaug_hf.data.layouts.record import Record, clean, split_named
from kaug_hf.data.text import read_lines


def has_sidecars(folder: Path) -> bool:
    return any(map(_sidecar, walk_images(folder)))


def read_sidecars(folder: Path) -> Iterator[Record]:
    unused: set[Path] = set()
    current = None
    for photo in walk_images(folder):
        if photo.parent != current:
            yield from _without_photos(unused, folder)
            current = photo.parent
            unused = {path for path in current.glob("[!.]*.[tT][xX][tT]") if path.is_file()}
        sidecar = _sidecar(photo)
        unused.discard(sidecar)
        name = photo.relative_to(folder)
        captions = clean((text for _, text in read_lines(sidecar)), sidecar) if sidecar else []
        split = split_named(name.parts[0]) or "train"
        yield Record(name.as_posix(), captions, str(photo.absolute()), str(photo.parent), split)
    yield from _without_photos(unused, folder)


def _sidecar(photo: Path) -> Path | None:
    names = (f"{photo.name}.txt", f"{photo.stem}.txt", f"{photo.stem}.TXT")
    return next((path for name in names if (path := photo.with_name(name)).is_file()), None)


def _without_photos(sidecars: set[Path], folder: Path) -> Iterator[Record]:
    for path in sorted(sidecars):
        yield Record(path.relative_to(folder).as_posix(), [], None, str(path.parent))
