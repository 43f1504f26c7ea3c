"""Open a photo from any source as upright 8-bit RGB."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from kaug_hf.data.decoding import decode, to_uint8
from kaug_hf.data.limits import MAX_DOWNLOAD_BYTES
from kaug_hf.errors import InputError

Result = TypeVar("Result")

_DOWNLOAD_TIMEOUT_SECONDS = 30
# Each may hold a whole decoded photo.
_MOST_DECODERS = 8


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


def map_photos(read: Callable[[Any], Result], sources: Sequence[Any]) -> list[Result]:
    """`read` of each source, in threads, unless two of them would move through the same open file."""
    files = [id(one.fp) for one in sources if getattr(one, "fp", None) is not None]
    if len(sources) < 2 or len(set(files)) < len(files):
        return list(map(read, sources))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_DECODERS)) as decoders:
        return list(decoders.map(read, sources))


def try_photos(read: Callable[[Any], Result], sources: Sequence[Any]) -> list[Result | InputError]:
    """As `map_photos`, with the reason in place of each that cannot be read."""

    def attempt(source: Any) -> Result | InputError:
        try:
            return read(source)
        except InputError as error:
            return InputError(str(error))  # without its traceback, which holds the pixels

    return map_photos(attempt, sources)


def as_image(cell: Any) -> dict[str, Any]:
    """A cell that holds a photo or names one, as a `{"path", "bytes"}` dict."""
    return cell if isinstance(cell, dict) else {"bytes" if isinstance(cell, bytes) else "path": cell}


def as_batch(images: Any) -> list[Any]:
    """The items of a list or of a stacked array; one image is a batch of one."""
    return list(images) if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4 else [images]


def is_url(source: Any) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://"))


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
