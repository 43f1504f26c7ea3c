"""Find photos on disk, and open any photo as upright 8-bit RGB."""

import glob
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kaug_hf.data.decoding import decode, to_uint8
from kaug_hf.data.limits import MAX_DEPTH, MAX_DOWNLOAD_BYTES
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
_DOWNLOAD_TIMEOUT_SECONDS = 30


def open_image(source: Any, min_size: int | None = None) -> Image.Image:
    """Return a new RGB image that shows what a photo viewer would show.

    Args:
        source: A path, an http(s) URL, encoded bytes, a `datasets` `{"path", "bytes"}` dict, a PIL image,
            or an array or tensor (H×W, H×W×C or C×H×W; floats in 0..1 or 0..255).
        min_size: Lets a large photo come back smaller, and so faster, with both sides at least this.
    """
    if isinstance(source, Mapping) and (source.get("bytes") or source.get("path")):
        if source.get("bytes"):
            return decode(io.BytesIO(source["bytes"]), source.get("path") or "image bytes", min_size)
        source = source["path"]
    if isinstance(source, Image.Image):
        name = getattr(source, "filename", "") or "image"
        return decode((min_size and _undecoded(source)) or source, name, min_size)
    if isinstance(source, bytes | bytearray):
        return decode(io.BytesIO(source), "image bytes", min_size)
    if is_url(source):
        return decode(_download(source), source, min_size)
    if isinstance(source, str | os.PathLike):
        return decode(Path(source), str(source), min_size)
    if hasattr(source, "__array__"):
        return decode(_from_array(source), "image array", min_size)
    raise InputError(f"a {type(source).__name__} is not an image; pass a path, URL, PIL image or array")


def as_image(cell: Any) -> dict[str, Any]:
    """A cell that holds a photo or names one, as a `{"path", "bytes"}` dict."""
    return cell if isinstance(cell, dict) else {"bytes" if isinstance(cell, bytes) else "path": cell}


def as_batch(images: Any) -> list[Any]:
    """The items of a list or of a stacked array; one image is a batch of one."""
    return list(images) if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4 else [images]


def is_url(source: Any) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://"))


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


def _download(url: str) -> io.BytesIO:
    from huggingface_hub import get_session

    file = io.BytesIO()
    try:
        with get_session().stream(
            "GET", url, timeout=_DOWNLOAD_TIMEOUT_SECONDS, follow_redirects=True
        ) as reply:
            for chunk in reply.iter_bytes() if reply.is_success else ():
                if file.write(chunk) and file.tell() > MAX_DOWNLOAD_BYTES:
                    break
    except Exception as error:  # the client's error classes differ between huggingface_hub releases
        raise InputError(f"{url}: download failed ({error}); check the address") from error
    if not reply.is_success:
        raise InputError(f"{url}: the server answered {reply.status_code}; check the address")
    if file.tell() > MAX_DOWNLOAD_BYTES:
        raise InputError(f"{url}: over {MAX_DOWNLOAD_BYTES:,} bytes; download it and give its path")
    file.seek(0)
    return file


def _undecoded(image: Image.Image) -> io.BytesIO | None:
    """The bytes behind a JPEG that is opened but not yet read, so that it decodes as its path would."""
    file = getattr(image, "fp", None)
    is_untouched = getattr(image, "tile", None) and not (getattr(image, "decoderconfig", ()) or image.tell())
    if image.format not in ("JPEG", "MPO") or not is_untouched or file is None or file.closed:
        return None
    file.seek(0)
    return io.BytesIO(file.read())


def _from_array(source: Any) -> Image.Image:
    channels_first = hasattr(source, "detach")  # a torch tensor
    if channels_first:
        source = source.detach().cpu()
        source = source.float() if source.is_floating_point() else source
    array = np.asarray(source)
    shape = array.shape
    if array.ndim == 3 and shape[0] <= 4 and (channels_first or shape[2] > 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(f"an array of shape {shape} is not one image; pass H×W, H×W×C or C×H×W")
    if array.dtype.kind not in "buif" or not array.min() >= -1e-3:
        raise InputError("the image array holds negative or non-numeric values; pass unnormalised pixels")
    return Image.fromarray(to_uint8(array))
