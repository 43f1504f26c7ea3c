import functools
import http.server
import io
import struct
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from kaug_hf.data.folders import find_images
from kaug_hf.data.images import map_photos, open_image
from kaug_hf.errors import InputError

PICTURE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.transpose(1, 0, 2),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(PICTURE, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_loads_upright(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).save(path, exif=exif, lossless=True)
    with Image.open(path) as opened:
        for source in (path, str(path), path.read_bytes(), opened, opened, open_image(path)):
            np.testing.assert_array_equal(open_image(source), PICTURE)


def test_callers_image_is_left_alone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (400, 200)).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as opened:
        assert open_image(opened, min_size=20).size == (25, 50)
        assert (opened.size, opened.getexif()[0x0112]) == ((400, 200), 6)
    plain = Image.new("RGB", (2, 2))
    open_image(plain).putpixel((0, 0), (9, 9, 9))
    assert plain.getpixel((0, 0)) == (0, 0, 0)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_goes_on_white(tmp_path, mode):
    shape = np.zeros((8, 8), np.uint8)
    shape[2:5, 1:7] = 1
    if mode == "P":
        image = Image.fromarray(shape)
        image.putpalette([0] * 6)
        image.save(tmp_path / "a.png", transparency=bytes([0, 255]))
    else:
        image = Image.new(mode, (8, 8))
        image.putalpha(Image.fromarray(shape * 255))
        image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(open_image(tmp_path / "a.png"), np.dstack([255 - shape * 255] * 3))


def test_cmyk_keeps_its_colours(tmp_path):
    Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.jpg", quality=95)
    np.testing.assert_allclose(open_image(tmp_path / "a.jpg").getpixel((8, 8)), (200, 40, 90), atol=4)


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tiff", ">u2"), ("a.pgm", "<u2")])
def test_16_bit_ramp_keeps_256_levels(tmp_path, name, dtype):
    Image.fromarray((np.arange(256) * 257).astype(dtype)[None]).save(tmp_path / name)
    assert np.asarray(open_image(tmp_path / name))[0, :, 0].tolist() == list(range(256))


def test_animation_gives_its_first_frame(tmp_path):
    red, blue = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    red.save(tmp_path / "a.gif", save_all=True, append_images=[blue])
    assert open_image(tmp_path / "a.gif").getpixel((0, 0)) == (255, 0, 0)


def test_arrays_tensors_and_dataset_cells(tmp_path):
    import torch

    path = tmp_path / "wrong extension.jpg"
    Image.fromarray(PICTURE).save(path, "PNG")
    tensor = torch.from_numpy(PICTURE).permute(2, 0, 1)
    arrays = [PICTURE, PICTURE / 255, PICTURE.astype(int), PICTURE.transpose(2, 0, 1), tensor, tensor / 255]
    cells = [{"path": str(path), "bytes": None}, {"path": "gone.png", "bytes": path.read_bytes()}]
    for source in arrays + cells:
        np.testing.assert_array_equal(open_image(source), PICTURE)


@pytest.mark.parametrize("source", [None, np.zeros((2, 3, 8, 8)), -np.ones((8, 8)), np.full((8, 8), np.nan)])
def test_what_is_no_image_is_refused(source):
    with pytest.raises(InputError):
        open_image(source)


def test_min_size_shrinks_jpegs_but_not_below_it(tmp_path):
    Image.new("RGB", (2000, 1000)).save(tmp_path / "a.jpg")
    assert open_image(tmp_path / "a.jpg", min_size=224).size == (500, 250)
    assert open_image(tmp_path / "a.jpg", min_size=1500).size == (2000, 1000)


def test_broken_files_are_named_with_their_reason(tmp_path):
    whole = io.BytesIO()
    Image.fromarray(np.tile(PICTURE, (9, 9, 1))).save(whole, "JPEG")
    (tmp_path / "half.jpg").write_bytes(whole.getvalue()[: whole.tell() // 2])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    Image.new("RGB", (4, 4)).save(tmp_path / "program.jpg", "EPS")
    reasons = {"half.jpg": "truncated", "empty.jpg": "empty", "page.jpg": "not an image"}
    for name, reason in {**reasons, "program.jpg": "not an image", "gone.jpg": "no such file"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{reason}"):
            open_image(tmp_path / name)


def test_urls(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        try:
            np.testing.assert_array_equal(open_image(f"{base}/a.png"), PICTURE)
            with pytest.raises(InputError, match="404"):
                open_image(f"{base}/b.png")
            monkeypatch.setattr("kaug_hf.data.images.MAX_DOWNLOAD_BYTES", 100)
            with pytest.raises(InputError, match="over 100 bytes"):
                open_image(f"{base}/a.png")
        finally:
            server.shutdown()


def test_find_images(tmp_path):
    photos = ["a[1].JPG", "b.png", "trip/写真.webp"]
    for name in [*photos, "._b.png", ".cache/c.jpg", "__MACOSX/d.jpg", "e.zip", "Thumbs.db", "empty/f.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "trip/loop").symlink_to(tmp_path)
    expected = [tmp_path / name for name in photos]
    assert find_images([tmp_path / "b.png", tmp_path, tmp_path / "trip/../b.png"]) == expected
    assert find_images(tmp_path / "a[1].JPG") == expected[:1]
    assert find_images([f"{tmp_path}/*.*", f"{tmp_path}/*/*.*"]) == expected
    with pytest.raises(InputError, match="nowhere: no such"):
        find_images([tmp_path, tmp_path / "nowhere"])
    with pytest.raises(InputError, match="no images in"):
        find_images([tmp_path / "empty"])


def test_a_folder_reached_through_a_link_counts_once(tmp_path):
    (tmp_path / "trip").mkdir()
    (tmp_path / "trip/a.jpg").touch()
    (tmp_path / "trip/loop").symlink_to(tmp_path)
    assert find_images(f"{tmp_path}/**/*.jpg") == [tmp_path / "trip/a.jpg"]
    tmp_path.joinpath(*"a" * 101).mkdir(parents=True)
    with pytest.raises(InputError, match="nested over 100"):
        find_images(tmp_path)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "JPEG"])
@pytest.mark.parametrize("orientation", [1, 5, 6])
def test_phone_formats_load_upright(kind, orientation):
    pytest.importorskip("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation].repeat(16, 0).repeat(16, 1))
    loaded = np.asarray(open_image(encoded(stored, kind, exif=exif.tobytes(), quality=95)))
    assert np.abs(loaded[8::16, 8::16].astype(int) - PICTURE).mean() < 4


def test_heic_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"a.jpg: .*kaug_hf\[heic\]"):
        open_image({"path": "a.jpg", "bytes": b"\0\0\0\x18ftypheic\0\0\0\0"})


def test_colour_profiles_are_applied():
    # sRGB's own profile, with its red and blue primaries exchanged.
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    picture = Image.fromarray(PICTURE)
    data = encoded(picture, "PNG", icc_profile=swapped)
    for source in (data, Image.open(io.BytesIO(data)), open_image(data)):
        np.testing.assert_allclose(open_image(source), PICTURE[..., ::-1], atol=2)
    for ignored in (srgb, b"damaged"):
        np.testing.assert_array_equal(open_image(encoded(picture, "PNG", icc_profile=ignored)), PICTURE)
    grey = picture.convert("L")
    np.testing.assert_array_equal(open_image(encoded(grey, "PNG", icc_profile=swapped)), grey.convert("RGB"))


def test_a_wrong_exif_tag_costs_nothing():
    # Orientation 6, and a resolution written as text.
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    stored = Image.fromarray(STORED[6])
    np.testing.assert_array_equal(open_image(encoded(stored, "PNG", exif=exif)), PICTURE)
    np.testing.assert_array_equal(open_image(encoded(stored, "PNG", exif=b"Exif\0\0junkjunk")), STORED[6])


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_a_large_photo_is_the_same_by_path_and_opened(tmp_path, kind):
    Image.fromarray(PICTURE).resize((2500, 1800)).save(path := tmp_path / "a", kind)
    small = open_image(path, min_size=448)
    assert small.size == (625, 450)
    with Image.open(path) as opened:
        for source in (opened, opened, small):
            np.testing.assert_array_equal(open_image(source, min_size=448), small)
        assert np.asarray(opened).shape == (1800, 2500, 3)


def test_a_batch_may_repeat_an_unread_photo(tmp_path):
    Image.fromarray(PICTURE).resize((900, 700)).save(path := tmp_path / "a.png")
    with Image.open(path) as unread:
        photos = map_photos(open_image, [unread, PICTURE, *[unread] * 6])
    np.testing.assert_array_equal(photos.pop(1), PICTURE)
    assert photos == [open_image(path)] * 7


@pytest.mark.filterwarnings("ignore:Image size .400000000")
def test_the_pixel_limit_is_above_phones_and_checked_before_decoding():
    usual = Image.MAX_IMAGE_PIXELS
    phone = encoded(Image.new("L", (16320, 12240), 90), "JPEG")
    assert open_image(phone, min_size=448).resize((1, 1)).getpixel((0, 0)) == (90, 90, 90)
    for size in ("20000 20000", "90000 90000", "100001 1"):
        with pytest.raises(InputError, match=r"too large.*300,000,000"):
            open_image(f"P5 {size} 255 ".encode())
    assert usual == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "TIFF"]), st.integers(0, 500), st.binary(max_size=3))
def test_any_damage_gives_a_photo_or_one_line(kind, place, junk):
    data = encoded(Image.fromarray(PICTURE), kind)
    try:
        assert open_image(data[:place] + junk + data[place + 1 :]).mode == "RGB"
    except InputError as error:
        assert str(error).startswith("image bytes: ")
        assert "\n" not in str(error)


def test_raw_photos_in_a_folder_are_reported(tmp_path, caplog):
    for name in ("a.jpg", "b.CR2", "._b.CR2", "notes.txt"):
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "a.jpg"]
    assert caplog.messages == [f"{tmp_path}: skipped 1 in camera RAW or JPEG XL (export them as JPEG): b.CR2"]
