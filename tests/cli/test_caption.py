"""`kaug caption` on a library as people have them."""

import csv
import io
import json
from pathlib import Path

import captioners
import datasets
import launch
import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from transformers import pipeline

import kaug_hf


@pytest.fixture(scope="module")
def captioner(tmp_path_factory, siglip):
    folder = tmp_path_factory.mktemp("haav")
    model, processor = captioners.haav(siglip, tie_word_embeddings=False)
    model.generation_config.update(max_new_tokens=6, num_beams=1, suppress_tokens=list(range(260)))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def caption(kaug, captioner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: kaug("caption", "--model", captioner, *arguments)


def rows(text):
    return [(row["image"], row["caption"]) for row in map(json.loads, filter(None, text.split("\n")))]


def save_odd_photos(folder):
    """Pairs of a photo as it may come, and a plain PNG of what a viewer shows."""
    pytest.importorskip("pillow_heif").register_heif_opener()
    picture, odd = tiny.photo(1), folder / "odd"
    odd.mkdir()
    shown = {}

    def save(name, image, expected, kind=None, **options):
        image.save(odd / name, kind, **options)
        shown[odd / name] = folder / f"plain-{len(shown)}.png"
        (expected or Image.open(odd / name)).convert("RGB").save(shown[odd / name])

    for orientation, turn in ((3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90")):
        (exif := Image.Exif())[0x0112] = orientation
        save(f"turned-{orientation}.png", picture.transpose(Image.Transpose[turn]), picture, exif=exif)
    clear, white = Image.new("RGBA", (40, 40)), Image.new("RGB", (40, 40), "white")
    for image in (clear, white):
        image.paste("black", (5, 5, 20, 30))
    for mode in ("RGBA", "LA", "P"):
        save(f"clear-{mode}.png", clear.convert(mode), white)
    ramp = np.arange(256).reshape(16, 16)
    for name, dtype in (("deep.png", "<u2"), ("deep.tiff", ">u2")):
        save(name, Image.fromarray((ramp * 257).astype(dtype)), Image.fromarray(ramp.astype("u1")))
    save("print.tif", picture.convert("CMYK"), picture)
    save("moving.webp", picture, picture, lossless=True, save_all=True, append_images=[tiny.photo(2)])
    save("写真 صورة 📷.JPG", picture, picture, "PNG")
    for name in ("phone.HEIC", "web.avif", "palette.gif"):
        save(name, picture, None)
    for size in ((1, 1), (3, 1), (1, 3), (6000, 3)):
        save(f"{size}.png", picture.resize(size), None)
    return shown


@pytest.mark.parametrize("family", ["captioner", "kaug_checkpoint"])
def test_odd_photos_are_the_same_through_every_interface(request, kaug, family, tmp_path):
    checkpoint, shown = request.getfixturevalue(family), save_odd_photos(tmp_path)
    model, processor = kaug_hf.load(checkpoint)
    for odd, plain in shown.items():
        expected = processor(images=[plain], return_tensors="pt")
        for source in (str(odd), Image.open(odd)):
            found = processor(images=[source], return_tensors="pt")
            assert all(torch.equal(found[name], expected[name]) for name in expected), odd.name
    order = sorted(shown)
    pipe = pipeline("image-to-text", model=model, processor=processor, max_new_tokens=4, batch_size=16)
    texts = [one[0]["generated_text"] for one in pipe([shown[odd] for odd in order])]
    assert len(set(texts)) > 2
    assert [one[0]["generated_text"] for one in pipe(list(map(Image.open, order)))] == texts
    status, out, _ = kaug("caption", tmp_path / "odd", "--model", checkpoint, "--max-new-tokens", 4)
    assert (status, rows(out)) == (0, list(zip(map(str, order), texts, strict=True)))


@pytest.mark.parametrize("output", ["--output=out.jsonl", "--output=out.csv", "--sidecar"])
def test_an_interrupted_run_resumes(caption, tmp_path, monkeypatch, output):
    tiny.save_photos(tmp_path / "photos", range(10))
    real, seen = kaug_hf.inference.photos.write_texts, []

    def write_texts(model, processor, inputs):
        seen.append(len(inputs["pixel_values"]))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return [[f"Text {len(seen)}."] for _ in real(model, processor, inputs)]

    monkeypatch.setattr("kaug_hf.inference.photos.write_texts", write_texts)
    assert caption("photos", output, "--batch-size", 2)[0] == 130
    file = Path(output.partition("=")[2] or "photos/0.txt")
    file.write_bytes(file.read_bytes().replace(b"Text 1.", b"Mine.", 1))
    assert caption(tmp_path / "photos", output)[0] == 0
    assert seen[3:] == [6]
    written = b"".join(path.read_bytes() for path in {file, *Path("photos").glob("*.txt")})
    assert [written.count(text) for text in (b"Mine.", b"Text 1.", b"Text 2.", b"Text 4.")] == [1, 1, 2, 6]
    assert not list(tmp_path.rglob(".*"))


def test_csv_holds_the_same_captions(caption, tmp_path):
    tiny.save_photos(tmp_path, range(3))
    assert caption(".", "--output", "out.csv")[:2] == (0, "")
    header, *found = csv.reader(io.StringIO(Path("out.csv").read_text(encoding="utf-8-sig")))
    assert header == ["image", "caption"]
    assert found == [[image, " ".join(text.split())] for image, text in rows(caption(".")[1])]


def test_a_rerun_from_another_folder_knows_its_rows(caption, tmp_path, monkeypatch):
    tiny.save_photos(tmp_path / "photos", range(2))
    caption("photos", "--output", "out.jsonl")
    monkeypatch.chdir("photos")
    assert "2 photo(s) already" in caption(".", "--output", "../out.jsonl")[2]


def test_a_shells_star_may_name_more_than_photos(caption, tmp_path):
    tiny.save_photos(tmp_path, range(2))
    tiny.save_photos(tmp_path / "__MACOSX", [3])
    Path("Thumbs.db").touch()
    Path("0.txt").write_text("Mine.")
    assert caption(*Path().iterdir(), "--sidecar")[0] == 0
    assert sorted(map(str, Path().rglob("*.txt"))) == ["0.txt", "1.txt"]


def test_a_sidecar_that_cannot_be_written_costs_only_itself(caption, tmp_path):
    tiny.save_photos(tmp_path, range(2))
    tiny.photo(2).save(long := "x" * 251 + ".png")
    Path("0.txt").mkdir()
    status, _, err = caption(".", "--sidecar", "--overwrite")
    assert (status, "0.txt: Is a directory" in err) == (1, True)
    assert sorted(map(str, Path().iterdir())) == ["0.png", "0.txt", "1.png", "1.txt", long, long[:-3] + "txt"]


def test_a_caption_file_names_the_photos(caption, tmp_path):
    tiny.save_photos(tmp_path / "set/images", range(4))
    Path("set/list.csv").write_text(
        "File Name;Split\nimages\\0.png;test\n1.png;train\n2.png;test\n2.png;test\n9.png;test"
    )
    status, out, err = caption("set/list.csv", "--split", "test")
    assert (status, rows(out)) == (1, rows(caption("set/images/[02].png")[1]))
    assert "set/9.png: the dataset lists this photo" in err


def test_embedded_photos_need_no_captions(caption, tmp_path):
    photos = tiny.save_photos(tmp_path / "photos", range(3))
    cells = [{"path": "a.png", "bytes": photo.read_bytes()} for photo in photos]
    cells.append({"path": "cut.png", "bytes": cells[0]["bytes"][:60]})
    features = datasets.Features({"image": datasets.Image(decode=False), "split": datasets.Value("string")})
    datasets.Dataset.from_dict(
        {"image": cells, "split": ["train", "test", "train", "train"]}, features
    ).to_parquet("set.parquet")
    for _ in range(2):
        status, _, err = caption("set.parquet", "--output", "out.jsonl")
        assert (status, "set.parquet/cut.png: damaged" in err) == (1, True)
    names, texts = zip(*rows(Path("out.jsonl").read_text()), strict=True)
    assert names == ("set.parquet/a.png", "set.parquet/a.png#2", "set.parquet/a.png#3")
    assert list(texts) == [text for _, text in rows(caption("photos")[1])]
    assert rows(caption("set.parquet", "--split", "test")[1]) == [(names[1], texts[1])]
    assert "no folder for a sidecar" in caption("set.parquet", "--sidecar")[2]


@pytest.mark.parametrize(
    ("words", "message"), [(600, "tokens and the model reads"), (30_000, "over 100,000")]
)
def test_a_huge_prompt_is_refused(kaug, captioner, kaug_checkpoint, tmp_path, words, message):
    tiny.save_photos(tmp_path, [0])
    for model in (captioner, kaug_checkpoint):
        status, _, err = kaug("caption", tmp_path, "--model", model, "--prompt", "dog " * words)
        assert (status, message in err) == (2, True)


@pytest.mark.distributed
def test_two_processes_write_what_one_would(caption, captioner, tmp_path):
    tiny.save_photos(tmp_path / "photos", range(12))
    Path("photos/4-empty.png").touch()  # in the second process's batch
    for name in ("one.jsonl", "two.jsonl"):
        Path(name).write_text('{"image": "photos/0.png", "caption": "Mine."}\n')
    assert caption("photos", "--output", "one.jsonl", "--batch-size", 4)[0] == 1
    script = """
import sys, kaug_hf.inference.photos as photos, kaug_hf.cli.main as cli
real = photos.write_texts
photos.write_texts = lambda m, p, inputs: print(len(inputs["pixel_values"])) or real(m, p, inputs)
cli.main(sys.argv[1:])
"""
    command = ("caption", "photos", "--model", captioner, "--output", "two.jsonl", "--batch-size", 4)
    first, second = launch.run("-c", script, *command, cwd=tmp_path, check=False)
    assert [(status, out.split()) for status, out, _ in (first, second)] == [(1, ["4", "4"]), (0, ["3"])]
    assert (first[2] + second[2]).count("4-empty.png") == 1
    assert Path("two.jsonl").read_text() == Path("one.jsonl").read_text()
