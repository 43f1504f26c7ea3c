"""Finding the photos in files, folders and glob patterns."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from kaug_hf.data.limits import MAX_DEPTH
from kaug_hf.data.skipped import Skipped
from kaug_hf.errors import InputError

IMAGE_SUFFIXES = frozenset(
    ".apng .avif .bmp .gif .heic .heif .hif .jfif .jp2 .jpe .jpeg .jpg .mpo "  # noqa: SIM905
    ".pgm .png .ppm .tif .tiff .webp".split()
)
# Photos all the same, so their owner should hear that they were left out.
_UNREAD_SUFFIXES = frozenset({".arw", ".cr2", ".cr3", ".dng", ".jxl", ".nef", ".orf", ".raf", ".rw2"})
# What archivers, Windows and file servers fill with thumbnails or deleted photos.
SYSTEM_NAMES = frozenset(
    {"__macosx", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
    | {"@eadir", "#recycle", "#snapshot", "lost+found"}
)


def find_images(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    """List the photos in files, nested folders and glob patterns, sorted and each once.

    A file named outright is kept whatever its extension.
    """
    return list(map(Path, image_names(paths)))


def image_names(paths: str | Path | Iterable[str | Path]) -> list[str]:
    """`find_images` as plain strings, which take a fraction of the memory."""
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    # A folder reached by two routes is one folder, but links to one photo stay apart.
    real = cache(os.path.realpath)
    found: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for item in given:
        for path in _expand(Path(item).expanduser()):
            found[real(path.parent)].setdefault(path.name, str(path))
    if not found:
        where = ", ".join(map(str, given)) or "an empty list of paths"
        raise InputError(f"no images in {where}; give photos such as .jpg or .png, or a folder of them")
    names = (name for folder in found.values() for name in folder.values())
    return sorted(names, key=lambda name: name.replace(os.sep, "\0"))


def walk_images(folder: Path) -> Iterator[Path]:
    """Yield the visible photos under a folder, in no set order."""
    seen, skipped = set(), Skipped()
    for parent, folders, files in os.walk(folder, onerror=_unlistable, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back into the tree
            folders.clear()
            continue
        seen.add(real)
        if len(Path(parent).parts) - len(folder.parts) > MAX_DEPTH:
            raise InputError(f"{folder} has folders nested over {MAX_DEPTH} deep; flatten them")
        folders[:] = sorted(filter(is_visible, folders))
        yield from (Path(parent, name) for name in files if is_image_name(name))
        for name in filter(is_visible, files):
            if name[name.rfind(".") :].lower() in _UNREAD_SUFFIXES:
                skipped.add("in camera RAW or JPEG XL (export them as JPEG)", name)
    skipped.log(folder)


def is_visible(name: str) -> bool:
    """Whether a file or folder is the user's own, rather than hidden or the system's."""
    return not name.startswith(".") and name.lower() not in SYSTEM_NAMES


def is_image_name(name: str) -> bool:
    return is_visible(name) and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _expand(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from walk_images(path)
    elif path.exists():
        yield path
    elif matches := glob.glob(str(path), recursive=True):  # noqa: PTH207 (Path.glob refuses absolute patterns)
        for match in map(Path, sorted(matches, key=len)):  # the direct route before any through a link
            if any(part.lower() in SYSTEM_NAMES for part in match.parts):
                continue
            if match.is_dir():
                yield from walk_images(match)
            elif is_image_name(match.name):
                yield match
    else:
        raise InputError(f"{path}: no such file or folder; check the path")


def _unlistable(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}; fix the folder's permissions or leave it out")
