import json

import pytest

from kaug_hf.cli.score import score
from kaug_hf.errors import InputError
from kaug_hf.metrics import score_captions

REFERENCES = [["a dog runs on the grass", "a dog"], ["two cats sleep"], ["a man rides a bike"]]
PREDICTIONS = ["a dog runs", "", "a man on a bike"]


@pytest.fixture
def run(tmp_path, capsys):
    images = [{"id": index, "file_name": f"p{index}.jpg"} for index in range(3)]
    annotations = [{"image_id": i, "caption": text} for i, group in enumerate(REFERENCES) for text in group]
    (tmp_path / "captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))

    def run(rows, references=str(tmp_path / "captions.json")):
        (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, rows)))
        score(tmp_path / "out.jsonl", references, as_json=True)
        result = json.loads(capsys.readouterr().out)
        return {name: result[name] for name in EXPECTED.expected}

    return run


EXPECTED = pytest.approx({**score_captions(PREDICTIONS, REFERENCES), "images": 3})


@pytest.mark.parametrize("key", ["/else/where/p{}.jpg", "C:\\photos\\p{}.jpg", "p{}", None])
def test_predictions_find_their_references_in_any_order(run, key):
    names = [{"image": key.format(index)} if key else {"image_id": index} for index in range(3)]
    assert run([{**names[index], "caption": PREDICTIONS[index]} for index in (2, 0, 1)]) == EXPECTED


def test_rows_may_carry_their_references(run):
    rows = [{"prediction": p, "captions": r} for p, r in zip(PREDICTIONS, REFERENCES, strict=True)]
    assert run(rows, None) == EXPECTED


def test_photos_of_one_name_are_told_apart_by_folder(run, tmp_path):
    rows = [{"file_name": f"{index}/a.jpg", "captions": group} for index, group in enumerate(REFERENCES)]
    (path := tmp_path / "references.json").write_text(json.dumps(rows))
    assert (
        run([{"image": f"x/{i}/a.jpg", "caption": p} for i, p in enumerate(PREDICTIONS)], str(path))
        == EXPECTED
    )
    with pytest.raises(InputError, match="fits several photos"):
        run([{"image": "a.jpg", "caption": "a dog"}], str(path))


def test_a_partial_run_says_so(run, caplog):
    assert run([{"image_id": index, "caption": "a dog"} for index in range(2)])["images"] == 2
    assert "Scoring 2 of the 3 images" in caplog.text


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"image": "other.jpg", "caption": "a"}, "1 of 2 predictions match no caption.*other.jpg"),
        ({"image": "p0.jpg", "caption": "a"}, "line 2 and .*line 1 both caption p0.jpg"),
        ({"image": "p1.jpg", "error": "damaged"}, "line 2 has no predicted text"),
        ({"caption": "a"}, "line 2 names no image"),
    ],
)
def test_no_prediction_is_dropped(run, extra, message):
    with pytest.raises(InputError, match=message):
        run([{"image_id": 0, "caption": "a dog"}, extra])


def test_missing_references_name_the_option(run):
    with pytest.raises(InputError, match="--references"):
        run([{"image_id": 0, "caption": "a dog"}], None)
