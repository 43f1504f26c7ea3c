import json
import os
from pathlib import Path

import datasets
import pytest
from PIL import Image

from kaug_hf.data.captions import load_captions
from kaug_hf.data.images import open_image
from kaug_hf.data.layouts import is_hub_dataset
from kaug_hf.errors import InputError

CAPTIONS = {"0.png": ["a dog, running", "一只狗"], "1.png": ["a cat"], "2.png": ["a bird"]}
PAIRS = [(name, caption) for name, captions in CAPTIONS.items() for caption in captions]


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


def photos(folder, count=3, shade=0):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        Image.new("RGB", (2, 2), (index, shade, 0)).save(folder / f"{index}.png")


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    path.write_text(text, encoding="utf-8")


def contents(dataset):
    return {split: {row["image_id"]: row["captions"] for row in rows} for split, rows in dataset.items()}


def jsonl(root):
    photos(root)
    write(root / "metadata.jsonl", *({"file_name": name, "text": texts} for name, texts in CAPTIONS.items()))


def spreadsheet(root):
    photos(root / "Images")
    write(root / "metadata.csv", "My photos", "File Name;Caption", *(f".\\{n};{c}" for n, c in PAIRS))


def numbered_columns(root):
    photos(root)
    rows = (";".join([name, *texts]) for name, texts in CAPTIONS.items())
    write(root / "captions.csv", "image;caption 1;caption 2", *rows)


def sidecars(root):
    photos(root)
    for name, texts in CAPTIONS.items():
        write((root / name).with_suffix(".txt"), *texts)


def flickr8k(root):
    photos(root / "Flicker8k_Dataset")
    write(root / "Flickr8k_text/Flickr8k.token.txt", *(f"{name}#0\t{text}" for name, text in PAIRS))


def coco_json(pairs, names=CAPTIONS):
    return {
        "annotations": [{"image_id": int(name[0]), "caption": text} for name, text in pairs],
        "images": [{"id": int(name[0]), "file_name": name} for name in names],
    }


def coco(root):
    photos(root / "train2017")
    write(root / "annotations/captions_train2017.json", coco_json(PAIRS))


def karpathy(root, splits=("train", "restval", "train")):
    photos(root / "val2014")
    images = [
        {"filepath": "val2014", "filename": name, "split": split, "sentences": [{"raw": t} for t in texts]}
        for (name, texts), split in zip(CAPTIONS.items(), splits, strict=True)
    ]
    write(root / "dataset_coco.json", {"images": images})


def embedded(folder, pairs=PAIRS):
    cells = [{"path": name, "bytes": (folder / name).read_bytes()} for name, _ in pairs]
    rows = datasets.Dataset.from_dict({"image": cells, "caption": [text for _, text in pairs]})
    return rows.cast_column("image", datasets.Image())


def parquet(root):
    photos(root / "originals")
    embedded(root / "originals").to_parquet(root / "train.parquet")


@pytest.mark.parametrize(
    "make", [jsonl, spreadsheet, numbered_columns, sidecars, flickr8k, coco, karpathy, parquet]
)
def test_every_layout_gives_the_same_rows(tmp_path, make, caplog):
    make(tmp_path)
    dataset = load_captions(tmp_path, make_validation=False)
    assert contents(dataset) == {"train": CAPTIONS}
    assert [open_image(row["image"]).getpixel((0, 0))[0] for row in dataset["train"]] == [0, 1, 2]
    assert dataset["train"].features["image"] == datasets.Image(decode=False)
    assert "skipped" not in caplog.text


def test_given_splits_are_kept(tmp_path):
    karpathy(tmp_path / "k", ("restval", "val", "test"))
    flickr8k(tmp_path / "f")
    for name, part in zip(CAPTIONS, ("train", "dev", "test"), strict=True):
        write(tmp_path / f"f/Flickr8k_text/Flickr_8k.{part}Images.txt", name)
    expected = {s: {n: CAPTIONS[n]} for s, n in zip(("train", "validation", "test"), CAPTIONS, strict=True)}
    assert contents(load_captions(tmp_path / "k")) == contents(load_captions(tmp_path / "f")) == expected


@pytest.mark.parametrize("make", [jsonl, sidecars])
def test_split_folders_keep_namesakes_apart(tmp_path, make):
    make(tmp_path / "train")
    make(tmp_path / "val")
    ids = {split: list(rows) for split, rows in contents(load_captions(tmp_path)).items()}
    assert ids == {"train": [f"train/{n}" for n in CAPTIONS], "validation": [f"val/{n}" for n in CAPTIONS]}


def test_each_coco_file_reads_its_own_photo_folder(tmp_path):
    for shade, part in enumerate(["train2017", "val2017"]):
        photos(tmp_path / "images" / part, shade=shade)
        write(tmp_path / f"annotations/captions_{part}.json", coco_json(PAIRS))
    dataset = load_captions(tmp_path)
    assert [{open_image(row["image"]).getpixel((0, 0))[1] for row in rows} for rows in dataset.values()] == [
        {0},
        {1},
    ]
    assert len({row["image_id"] for rows in dataset.values() for row in rows}) == 6


def test_hub_id_with_namesakes_in_two_splits(tmp_path, monkeypatch):
    photos(tmp_path / "a")
    photos(tmp_path / "b", shade=1)
    hub = {"owner/pets": {"train": embedded(tmp_path / "a"), "val": embedded(tmp_path / "b", PAIRS[2:])}}
    monkeypatch.setattr(datasets, "load_dataset", hub.__getitem__)
    dataset = load_captions("owner/pets")
    assert [open_image(row["image"]).getpixel((0, 0)) for row in dataset["validation"]] == [
        (1, 1, 0),
        (2, 1, 0),
    ]
    assert len({row["image_id"] for rows in dataset.values() for row in rows}) == 5
    with pytest.raises(InputError, match="owner/other is neither a path nor a Hub dataset"):
        load_captions("owner/other")


def test_a_photo_in_two_splits_is_not_trained_on(tmp_path, caplog):
    photos(tmp_path)
    write(tmp_path / "metadata.csv", "image,caption,split", "0.png,a,train", "1.png,b,train", "1.png,c,val")
    assert contents(load_captions(tmp_path)) == {"train": {"0.png": ["a"]}, "validation": {"1.png": ["c"]}}
    assert "held-out split has the same photo: 1.png" in caplog.text


def test_made_validation_split_ignores_row_order(tmp_path):
    photos(tmp_path, 40)
    rows = [f"{index}.png,photo {index}" for index in range(40)]
    write(tmp_path / "metadata.csv", "file_name,caption", *rows)
    first = contents(load_captions(tmp_path))
    write(tmp_path / "metadata.csv", "file_name,caption", *reversed(rows))
    assert contents(load_captions(tmp_path)) == first
    assert (len(first["train"]), len(first["validation"]), len(first["train"] | first["validation"])) == (
        36,
        4,
        40,
    )


def test_rows_without_photo_or_caption_are_reported(tmp_path, caplog):
    photos(tmp_path)
    write(
        tmp_path / "metadata.csv", "file_name,caption", "0.png,a dog", "1.png, ", "gone.png,a cat", ",a fox"
    )
    assert contents(load_captions(tmp_path, make_validation=False)) == {"train": {"0.png": ["a dog"]}}
    assert f"1 with no caption: 1.png ({tmp_path}/metadata.csv, line 3)" in caplog.text
    assert "2 with no photo: gone.png" in caplog.text


def test_lone_sidecars_and_photos_are_reported(tmp_path, caplog):
    sidecars(tmp_path)
    (tmp_path / "1.png").unlink()
    (tmp_path / "2.txt").unlink()
    assert list(load_captions(tmp_path, make_validation=False)["train"]["image_id"]) == ["0.png"]
    assert "1 with no photo: 1.txt" in caplog.text
    assert "1 with no caption: 2.png" in caplog.text


def test_edits_are_never_hidden_by_a_cache(tmp_path):
    sidecars(tmp_path)
    load_captions(tmp_path)
    before = (tmp_path / "1.txt").stat()
    write(tmp_path / "1.txt", "a cow")
    os.utime(tmp_path / "1.txt", ns=(before.st_atime_ns, before.st_mtime_ns))

    def widths():
        rows = load_captions(tmp_path, make_validation=False)["train"]
        assert rows[1]["captions"] == ["a cow"]
        return list(rows.map(lambda row: {"width": open_image(row["image"]).width})["width"])

    assert widths() == [2, 2, 2]
    Image.new("RGB", (50, 50)).save(tmp_path / "0.png")
    assert widths() == [50, 2, 2]


@pytest.mark.parametrize("source", ["", "train.parquet"])
def test_rewritten_parquet_is_read_again(tmp_path, source):
    parquet(tmp_path)
    assert contents(load_captions(tmp_path / source, make_validation=False)) == {"train": CAPTIONS}
    embedded(tmp_path / "originals", [("1.png", "a cow")]).to_parquet(tmp_path / "train.parquet")
    assert contents(load_captions(tmp_path / source, make_validation=False)) == {
        "train": {"1.png": ["a cow"]}
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no captions"),
        ({"metadata.csv": "file_name,label\n0.png,dog"}, "no caption column, only file_name, label"),
        ({"metadata.csv": "file_name,caption\n0.jpg,dog"}, "no photo with a caption.*0.jpg"),
        ({"metadata.csv": "file_name,caption\n0.png,dog"}, "too few"),
        ({"metadata.csv": "file_name,caption,split\n0.png,dog,holdout"}, "line 2: unknown split 'holdout'"),
        ({"metadata.csv": "", "metadata.jsonl": ""}, "both metadata.csv and metadata.jsonl"),
        ({"train.parquet": "not parquet"}, "unreadable Parquet"),
    ],
)
def test_unusable_datasets_name_the_cause(tmp_path, files, message):
    photos(tmp_path)
    for name, text in files.items():
        write(tmp_path / name, text)
    with pytest.raises(InputError, match=message):
        load_captions(tmp_path)


def test_mistyped_path_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    with pytest.raises(InputError, match="data/photoz: no such file"):
        load_captions("data/photoz")


def test_real_datasets(shared_data):
    assert load_captions(shared_data / "flickr8k").num_rows == {"train": 6000, "validation": 1000}
    assert load_captions(shared_data / "coco", make_validation=False).num_rows == {"train": 171}


def test_accents_saved_by_a_mac_and_ids_saved_by_pandas(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "cafe\u0301.png")
    images = [{"id": 7, "file_name": "café.png"}]
    annotations = [{"image_id": 7.0, "caption": "a cafe\u0301\0"}]
    write(tmp_path / "captions.json", {"images": images, "annotations": annotations})
    assert contents(load_captions(tmp_path, make_validation=False)) == {"train": {"café.png": ["a café"]}}


def test_a_models_store_beside_the_photos_is_no_parquet_dataset(tmp_path):
    (tmp_path / "model/knowledge").mkdir(parents=True)
    (tmp_path / "model/knowledge/entries.parquet").touch()
    assert not is_hub_dataset(tmp_path)
    (tmp_path / "train.parquet").touch()
    assert is_hub_dataset(tmp_path)
