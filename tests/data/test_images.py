import functools
import http.server
import io
import threading

import numpy as np
import pytest
from PIL import Image

from kaug_hf.data.images import find_images, open_image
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
        assert open_image(opened, min_size=20).size == (200, 400)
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


def test_broken_files_are_named_with_their_reason(tmp_path, monkeypatch):
    whole = io.BytesIO()
    Image.fromarray(np.tile(PICTURE, (9, 9, 1))).save(whole, "JPEG")
    (tmp_path / "half.jpg").write_bytes(whole.getvalue()[: whole.tell() // 2])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    Image.new("1", (500, 500)).save(tmp_path / "huge.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    reasons = {"half.jpg": "truncated", "empty.jpg": "empty", "page.jpg": "not an image"}
    for name, reason in {**reasons, "huge.png": "too large", "gone.jpg": "no such file"}.items():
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
