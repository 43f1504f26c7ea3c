import json
import shutil

import pytest
import tiny
from PIL import Image

from kaug_hf import Entry, KnowledgeStore, build_store


def rows(text):
    return [json.loads(line) for line in text.split("\n") if line]


@pytest.fixture
def caption(kaug, kaug_checkpoint):
    return lambda *arguments: kaug("caption", "--model", kaug_checkpoint, "--max-new-tokens", 6, *arguments)


def test_a_broken_photo_costs_only_itself(caption, tmp_path):
    good = tiny.save_photos(tmp_path, range(3), ".jpg")
    expected = rows(caption(*good, "--batch-size", 4)[1])
    (tmp_path / "0-half.jpg").write_bytes(good[0].read_bytes()[:700])
    (tmp_path / "1-empty.jpg").touch()
    (tmp_path / "photos.zip").write_bytes(b"PK")
    status, out, err = caption(tmp_path, "--batch-size", 8)
    assert (status, rows(out)) == (1, expected)
    assert [row["image"] for row in expected] == list(map(str, good))
    assert "0-half.jpg: damaged" in err
    assert "1-empty.jpg: the file is empty" in err


def test_a_transparent_photo_is_captioned_as_on_white(caption, tmp_path):
    for name, ground in (("clear.png", (0, 0, 0, 0)), ("white.png", "white")):
        image = Image.new("RGBA", (40, 40), ground)
        image.paste("black", (5, 5, 20, 30))
        image.save(tmp_path / name)
    clear, white = rows(caption(tmp_path)[1])
    assert clear["caption"] == white["caption"]


def test_a_rerun_does_only_what_is_missing(caption, tmp_path):
    photos, output = tiny.save_photos(tmp_path, range(4)), tmp_path / "out.jsonl"
    edited = {"image": str(photos[0]), "caption": "Mine."}
    output.write_text(json.dumps(edited) + '\n{"image": "cut sho')
    assert caption(tmp_path, "--output", output)[:2] == (0, "")
    written = rows(output.read_text())
    assert written[0] == edited
    assert [row["image"] for row in written] == list(map(str, photos))
    assert caption(tmp_path, "--output", output, "--overwrite", "--knowledge", "typo")[0] == 2
    assert rows(output.read_text()) == written
    caption(photos[0], "--output", output, "--overwrite")
    assert rows(output.read_text()) == rows(caption(photos[0])[1]) + written[1:]


def test_sidecars_are_kept_and_clashes_reported(caption, tmp_path):
    tiny.save_photos(tmp_path, range(2))
    (tmp_path / "0.txt").write_text("Mine.")
    assert caption(tmp_path, "--sidecar")[0] == 0
    assert (tmp_path / "0.txt").read_text() == "Mine."
    assert (tmp_path / "1.txt").read_text() == rows(caption(tmp_path / "1.png")[1])[0]["caption"] + "\n"
    tiny.save_photos(tmp_path, [1], ".jpg")
    status, _, err = caption(tmp_path, "--sidecar")
    assert status == 2
    assert "clash over 1.txt" in err


def test_another_file_is_never_used_as_output(caption, tmp_path):
    tiny.save_photos(tmp_path, [0])
    (other := tmp_path / "metadata.jsonl").write_text('{"file_name": "0.png"}')
    assert caption(tmp_path, "--output", other, "--overwrite")[0] == 2
    assert other.read_text() == '{"file_name": "0.png"}'


def test_build_search_and_ask(kaug, siglip, host, tmp_path):
    (photo,) = tiny.save_photos(tmp_path, [0])
    words, folder = tmp_path / "words.txt", tmp_path / "store"
    words.write_text("red kite\nbuzzard\n")
    assert kaug("store", "build", words, "--encoder", siglip, "--output", folder)[0] == 0
    words.write_text("osprey\n")
    assert "already holds a store" in kaug("store", "build", words, "--output", folder)[2]
    assert kaug("store", "build", words, "--extend", folder, "--output", folder)[0] == 0
    assert KnowledgeStore.from_pretrained(folder).texts == ["red kite", "buzzard", "osprey"]
    assert sorted(file.name for file in folder.iterdir()) == [
        "entries.parquet",
        "keys.safetensors",
        "store.json",
    ]

    found = rows(kaug("store", "search", folder, photo, "--json")[1])
    assert [entry["score"] for entry in found] == sorted((entry["score"] for entry in found), reverse=True)
    assert kaug("store", "search", folder, photo)[1].startswith(found[0]["text"])
    status, out, err = kaug(
        "ask", photo, "Who?", "--model", host("llava"), "--knowledge", folder, "--show-knowledge"
    )
    assert status == 0
    assert out.strip()
    assert f"Hint: The image may contain: {found[0]['text']}" in err


def test_a_folder_teaches_a_name_however_often_it_is_read(kaug, siglip, tmp_path):
    photos, folder = tiny.save_photos(tmp_path / "pets" / "Rex", range(3)), tmp_path / "store"
    tiny.save_photos(tmp_path / "others", range(100, 130))
    build = ("store", "build", tmp_path / "pets", "--output", folder)
    assert kaug(*build, "--encoder", siglip, "--background", tmp_path / "others")[0] == 0
    first = kaug("store", "search", folder, photos[0])[1]
    assert first.startswith("Rex ")
    assert "Read 1 of type name" in kaug(*build, "--extend", folder)[2]
    assert kaug("store", "search", folder, photos[0])[1] == first


def test_evaluate_pope(kaug, kaug_checkpoint, siglip, tmp_path):
    tiny.save_photos(tmp_path / "images", range(2))
    questions = [{"image": f"{i % 2}.png", "text": "A dog?", "label": "no" if i else "yes"} for i in range(4)]
    (file := tmp_path / "pope.json").write_text("\n".join(map(json.dumps, questions)))
    command = ("evaluate", "--benchmark", "pope", "--dataset", file, "--model", kaug_checkpoint, "--json")
    for option in ((), ("--wrong-knowledge",), ("--knowledge", "none")):
        # A random model never says "no", which LLaVA's rule counts as yes.
        (result,) = rows(kaug(*command, *option)[1])
        assert (result["accuracy"], result["questions"], result["unclear_answers"]) == (25, 4, 4)
    build_store([Entry("A dog.", source_image="val/1.png")], siglip).save_pretrained(tmp_path / "leaky")
    assert "captions of 1 evaluated photo(s)" in kaug(*command, "--knowledge", tmp_path / "leaky")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("caption missing.jpg", "missing.jpg: no such file"),
        ("caption 0.png --model nowhere", "model nowhere does not exist"),
        ("caption 0.png --model .", "has no config.json"),
        ("caption 0.png --model {siglip}", "is a siglip model, which KAug cannot wrap"),
        ("caption 0.png --model cut", "cannot load model cut"),
        ("caption 0.png --model {model} --knowledge nowhere", "store nowhere does not exist"),
        ("caption 0.png --model {model} --knowledge 0.png", "store 0.png is a file"),
        (
            "caption 0.png --model {model} --knowledge bundled",
            "built with google/siglip2-base-patch16-224 but",
        ),
        ("caption 0.png --output out.xlsx", "ends in .jsonl or .csv"),
        ("caption 0.png --output 0.png/out.jsonl", "0.png"),
        ("ask missing.jpg Who?", "missing.jpg: no such file"),
        ("store search . 0.png", "has no store.json"),
        ("store build missing.txt --output s", "missing.txt: no such file"),
        ("evaluate --benchmark other --dataset x", "unknown benchmark other"),
        ("evaluate --benchmark pope --dataset x", "x is not a file"),
    ],
)
def test_bad_usage_is_one_line(kaug, kaug_checkpoint, siglip, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    tiny.save_photos(tmp_path, [0])
    weights = shutil.copytree(kaug_checkpoint, tmp_path / "cut") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    status, out, err = kaug(*arguments.format(model=kaug_checkpoint, siglip=siglip).split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert ";" in err
