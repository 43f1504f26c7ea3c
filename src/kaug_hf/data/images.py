"""Find photos on disk, and open any photo as upright 8-bit RGB."""

import glob
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kaug_hf.errors import InputError

IMAGE_SUFFIXES = frozenset(
    ".apng .avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
# Folders that archivers, Windows and file servers fill with thumbnails or deleted photos.
_SYSTEM_NAMES = frozenset({"__macosx", "$recycle.bin", "system volume information", "@eadir", "#recycle"})
_DOWNLOAD_TIMEOUT_SECONDS = 30


def open_image(source: Any, min_size: int | None = None) -> Image.Image:
    """Return a new RGB image that shows what a photo viewer would show.

    Args:
        source: A path, an http(s) URL, encoded bytes, a `datasets` `{"path", "bytes"}` dict, a PIL image,
            or an array or tensor (H×W, H×W×C or C×H×W; floats in 0..1 or 0..255).
        min_size: Lets a JPEG decode at reduced size, several times faster, with both sides at least this.
    """
    if isinstance(source, Mapping) and (source.get("bytes") or source.get("path")):
        if source.get("bytes"):
            return _decode(io.BytesIO(source["bytes"]), source.get("path") or "image bytes", min_size)
        source = source["path"]
    if isinstance(source, Image.Image):
        return _decode(source, getattr(source, "filename", "") or "image", None)
    if isinstance(source, bytes | bytearray):
        return _decode(io.BytesIO(source), "image bytes", min_size)
    if is_url(source):
        return _decode(io.BytesIO(_download(source)), source, min_size)
    if isinstance(source, str | os.PathLike):
        return _decode(Path(source), str(source), min_size)
    if hasattr(source, "__array__"):
        return _to_rgb(_from_array(source))
    raise InputError(f"a {type(source).__name__} is not an image; pass a path, URL, PIL image or array")


def as_batch(images: Any) -> list[Any]:
    """The items of a list or of a stacked array; one image is a batch of one."""
    return list(images) if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4 else [images]


def is_url(source: Any) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://"))


def find_images(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    """List the photos in files, nested folders and glob patterns, sorted and each once.

    A file named outright is kept whatever its extension.
    """
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    found: dict[str, Path] = {}
    for item in given:
        for path in _expand(Path(item).expanduser()):
            found.setdefault(os.path.abspath(path), path)  # noqa: PTH100 (links to one photo stay apart)
    if not found:
        where = ", ".join(map(str, given)) or "an empty list of paths"
        raise InputError(f"no images in {where}; give photos such as .jpg or .png, or a folder of them")
    return sorted(found.values())


def walk_images(folder: Path) -> Iterator[Path]:
    """Yield the visible photos under a folder, in no set order."""
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=_unlistable, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back into the tree
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(is_visible, folders))
        yield from (Path(parent, name) for name in files if is_image_name(name))


def is_visible(name: str) -> bool:
    """Whether a file or folder is the user's own, rather than hidden or the system's."""
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES


def is_image_name(name: str) -> bool:
    return is_visible(name) and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _expand(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from walk_images(path)
    elif path.exists():
        yield path
    elif matches := glob.glob(str(path), recursive=True):  # noqa: PTH207 (Path.glob refuses absolute patterns)
        for match in map(Path, matches):
            if any(part.lower() in _SYSTEM_NAMES for part in match.parts):
                continue
            if match.is_dir():
                yield from walk_images(match)
            elif is_image_name(match.name):
                yield match
    else:
        raise InputError(f"{path}: no such file or folder; check the path")


def _unlistable(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}; fix the folder's permissions or leave it out")


def _download(url: str) -> bytes:
    from huggingface_hub import get_session

    try:
        response = get_session().get(url, timeout=_DOWNLOAD_TIMEOUT_SECONDS, follow_redirects=True)
    except Exception as error:  # the client's error classes differ between huggingface_hub releases
        raise InputError(f"{url}: download failed ({error}); check the address") from error
    if not response.is_success:
        raise InputError(f"{url}: the server answered {response.status_code}; check the address")
    return response.content


def _decode(source: Path | io.BytesIO | Image.Image, name: str, min_size: int | None) -> Image.Image:
    try:
        if isinstance(source, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(source))
        with Image.open(source) as image:
            if min_size:
                image.draft(None, (min_size, min_size))
            return _to_rgb(ImageOps.exif_transpose(image))
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file; check the path") from error
    except (IsADirectoryError, PermissionError) as error:
        raise InputError(f"{name}: {error.strerror}; give a readable image file") from error
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise InputError(f"{name}: too large, over {limit:,} pixels; shrink it") from error
    except UnidentifiedImageError as error:
        if isinstance(source, Path) and source.stat().st_size == 0:
            raise InputError(f"{name}: the file is empty; copy or download it again") from error
        raise InputError(f"{name}: not an image in a known format; convert it to JPEG or PNG") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # each codec has its own
        raise InputError(f"{name}: damaged image ({error}); copy or download it again") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips deep images to white.
    if image.mode.startswith("I;16"):
        image = Image.fromarray(_to_uint8(np.asarray(image).astype(np.uint16)))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(_to_uint8(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}  # no leftover tag may rotate or key it a second time
    return image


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
    return Image.fromarray(_to_uint8(array))


def _to_uint8(array: np.ndarray) -> np.ndarray:
    """Scale to 8 bits. Only uint8 and uint16 state their range, so the others get the smallest that fits."""
    if array.dtype == np.uint8:
        return array
    values = np.nan_to_num(array.astype(np.float32), posinf=0)
    peak = float(values.max())
    if array.dtype == np.uint16:
        white = 65535.0
    elif array.dtype.kind in "fb" and peak <= 1.001:
        white = 1.0
    else:
        white = 255.0 if peak <= 255.5 else max(peak, 65535.0)
    return np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)
