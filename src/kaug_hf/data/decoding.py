"""From a photo's bytes to the upright 8-bit sRGB pixels that a viewer would show."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from kaug_hf.data.limits import MAX_PIXELS, MAX_SIDE
from kaug_hf.errors import InputError, one_line, require

_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Smaller pictures are left to the model's own resizing, pixel for pixel.
_REDUCED_FROM = 4_000_000
_pillow_limit = threading.Lock()
warnings.filterwarnings("ignore", f"Image size .* exceeds limit of {MAX_PIXELS} pixels")  # an error follows


def decode(source: Path | io.BytesIO | Image.Image, name: str, min_size: int | None) -> Image.Image:
    """A new RGB image, or an error that gives `name` and the reason."""
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source, min_size)
        with _open(source) as image:
            if min_size:
                image.draft(None, (min_size, min_size))
            return _as_shown(image, min_size)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file; check the path") from error
    except (IsADirectoryError, PermissionError) as error:
        raise InputError(f"{name}: {error.strerror}; give a readable image file") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image in a known format; convert it to JPEG or PNG") from error
    except MemoryError as error:
        raise InputError(f"{name}: too large for the memory that is free; shrink it") from error
    except Exception as error:  # each codec has its own, and one photo must not end a night's run
        raise InputError(f"{name}: damaged image ({one_line(error)}); copy or download it again") from error


@contextmanager
def _open(source: Path | io.BytesIO) -> Iterator[Image.Image]:
    with ExitStack() as stack:
        file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        if not (start := file.read(12)):
            raise InputError("the file is empty; copy or download it again")
        if start[4:].startswith(_HEIC_BRANDS):
            require("pillow_heif", "heic").register_heif_opener()
        with ExitStack() as lifted:
            usual = lifted.enter_context(_under_our_limit())
            image = stack.enter_context(Image.open(file))
            _check_size(image)
            # Some codecs ask again as they decode. It also keeps giants to one at a time.
            if usual and image.width * image.height > usual:
                stack.enter_context(lifted.pop_all())
        if image.format == "EPS":  # a program, which Pillow would hand to Ghostscript
            raise UnidentifiedImageError
        yield image


@contextmanager
def _under_our_limit() -> Iterator[int | None]:
    """Pillow's limit is global, and below what phones take. Ours stands in for it, and only meanwhile."""
    with _pillow_limit:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            yield usual
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise InputError(f"too large, over {MAX_PIXELS:,} pixels; shrink it") from error
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        raise InputError(
            f"too large at {image.width:,} × {image.height:,}, over {MAX_PIXELS:,} pixels "
            f"or {MAX_SIDE:,} a side; shrink it"
        )
    if not min(image.size):
        raise InputError("the image has no pixels; check how it was cropped")


def _as_shown(source: Image.Image, min_size: int | None) -> Image.Image:
    _check_size(source)
    source.load()
    image = source
    if (turn := _turn(source)) is not None:
        image = image.transpose(turn)
    # Pillow's own conversion clips deep images to white.
    if image.mode.startswith("I;16"):
        image = Image.fromarray(to_uint8(np.asarray(image).astype(np.uint16)))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(to_uint8(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if min_size and image.width * image.height > _REDUCED_FROM:
        image = image.reduce(max(min(image.size) // min_size, 1))
    if transform := _to_srgb(source.info.get("icc_profile"), image.mode):
        image = transform.apply(image)
    if image.mode != "RGB" or image is source:
        image = image.convert("RGB")
    image.info = {}  # no leftover tag may rotate, key or recolour it a second time
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on those that cameras get wrong."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # a viewer shows such a photo as it is stored
        return None


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        own = ImageCms.getOpenProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(own).startswith(("sRGB IEC61966", "sRGB built-in")):
            return None
        return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # viewers ignore a damaged profile, or one left from another colour space
        return None


def to_uint8(array: np.ndarray) -> np.ndarray:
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
