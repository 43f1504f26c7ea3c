import json
import random

import benchmark_files as files
import pytest
from scipy import stats

from kaug_hf import InputError
from kaug_hf.evaluation import score_predictions
from kaug_hf.evaluation.benchmarks.pope import Pope
from kaug_hf.metrics.yes_no import mme_answer, says_yes

UNCLEAR = ["Yes.", " no", "Not sure", "The answer is yes", "Yes, there is no dog", ""]
PUBLISHED = [
    (
        "captions/coco_magic.json",
        "coco",
        {"bleu1": "56.8203", "bleu4": "12.8778", "rouge_l": "39.8795", "cider": "49.2887"},
    ),
    (
        "captions/flickr30k_retrieval.json",
        "flickr30k",
        {"bleu1": "38.4609", "bleu4": "5.1966", "cider": "9.9522"},
    ),
    ("mme/llava-v1.5-7b", "mme", {"perception": "1508.67", "cognition": "355.71"}),
    ("mme/LaVIN", "mme", {"perception": "963.61", "cognition": "249.64"}),
    (
        "mmvet",
        "mmvet",
        {
            "total": "30.7",
            "rec": "35.5",
            "ocr": "23.4",
            "know": "16.4",
            "gen": "21.2",
            "spat": "25.9",
            "math": "11.5",
        },
    ),
    (
        "pope/answers.jsonl",
        "pope",
        {"accuracy": "79.43", "precision": "73.90", "recall": "91.00", "f1": "81.57"},
    ),
]


@pytest.mark.parametrize(("path", "benchmark", "published"), PUBLISHED)
def test_published_scores_are_reproduced(shared_data, path, benchmark, published):
    references = shared_data / "benchmarks/mmvet" if benchmark == "mmvet" else None
    result = score_predictions(shared_data / "scored" / path, benchmark, references)
    assert {
        name: f"{result[name]:.{len(text.split('.')[1])}f}" for name, text in published.items()
    } == published
    assert result["partial"] == (path in ("captions/coco_magic.json", "mme/llava-v1.5-7b"))


def test_published_chair_and_real_reviews(shared_data):
    folder = shared_data / "scored"
    result = score_predictions(
        folder / "chair/captions.jsonl", "chair", synonyms=folder / "chair/synonyms.txt"
    )
    assert (result["chair_s"], result["false_mentions"], result["caveats"]) == (8.8, 46, [])
    assert result["chair_i"] == pytest.approx(4.57, abs=0.1)
    first, second = zip(
        *(row["tuple"] for row in files.read_rows(folder / "llava_bench/reviews.jsonl")), strict=True
    )
    result = score_predictions(folder / "llava_bench/reviews.jsonl", "llava_bench")
    assert result["overall"] == pytest.approx(100 * sum(second) / sum(first))


def write_mme(folder, subtask, rows):
    folder.mkdir(exist_ok=True)
    (folder / f"{subtask}.txt").write_text(
        "".join(f"{i}.jpg\tIs it?\t{truth}\t{said}\n" for i, truth, said in rows)
    )
    return folder


def test_unclear_answers_follow_the_named_protocol_and_stay_in_the_denominator(tmp_path):
    """Pitfall 23."""
    assert list(map(says_yes, [*UNCLEAR, "Yes. No cat."])) == [True, False, True, True, False, True, True]
    assert list(map(mme_answer, [*UNCLEAR, "y", "N."])) == [True, False, False, None, True, None, True, False]
    rows = [{"text": text, "label": "yes"} for text in UNCLEAR]
    result = score_predictions(files.write_rows(tmp_path / "pope.jsonl", rows), "pope")
    assert (result["accuracy"], result["unclear_answers"], result["parser"]) == (100 * 4 / 6, 3, "llava")
    rows = [(i // 2, "No" if i % 2 else "Yes", text) for i, text in enumerate(UNCLEAR)]
    result = score_predictions(write_mme(tmp_path / "mme", "color", rows), "mme")
    assert (result["color"], result["unclear_answers"], result["questions"]) == (
        pytest.approx(50 + 100 / 3),
        2,
        6,
    )


@pytest.mark.parametrize("seed", range(4))
def test_mme_pairs_rows_in_any_order(kaug, tmp_path, seed):
    """Pitfall 24."""
    rows = [(0, "Yes", "Yes"), (0, "No", "No"), (1, "Yes", "Yes"), (1, "No", "Yes")]
    write_mme(tmp_path, "text_translation", rows[:2])
    folder = write_mme(tmp_path, "OCR", random.Random(seed).sample(rows, 4))
    result = json.loads(kaug("score", folder, "--benchmark", "MME", "--json")[1])
    assert (result["perception"], result["cognition"], result["perception_out_of"]) == (125, 200, 200)
    assert result["partial"] and "total" not in result


def test_an_mme_run_records_its_prompt_and_version(run, tmp_path):
    result = run("mme", files.mme(tmp_path))
    assert result["prompt"].endswith("a single word or phrase.") and result["version"]
    assert (result["questions"], result["expected"], result["partial"]) == (6, 2374, True)


def test_pope_worked_out_by_hand(tmp_path):
    questions = files.pope(tmp_path)
    said = {3: "No", 1: "Yes", 2: "Yes", 5: "No", 4: "No"}
    answers = files.write_rows(
        tmp_path / "a.jsonl", [{"question_id": i, "text": text} for i, text in said.items()]
    )
    expected = {
        "accuracy": 40,
        "precision": 50,
        "recall": 100 / 3,
        "f1": 40,
        "yes_ratio": 40,
        "partial": True,
    }
    result = score_predictions(answers, "pope", questions)
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    with pytest.raises(InputError, match="questions, not answers"):
        score_predictions(questions, "pope")
    for ids, message in ([1, 1], "answered twice"), ([99], "no question has the id"):
        with pytest.raises(InputError, match=message):
            score_predictions(
                files.write_rows(answers, [{"question_id": i, "text": "No"} for i in ids]), "pope", questions
            )


def test_a_grade_that_the_official_scorer_could_not_read_is_not_zero(tmp_path):
    grades = {
        "v1_0": {"content": ["1.0", "0.6"], "score": [1, 0.6]},
        "v1_1": {"content": ["Sorry"], "score": [0.0]},
    }
    (tmp_path / "m_judge-grade-2runs.json").write_text(json.dumps(grades))
    result = score_predictions(tmp_path, "mm-vet")
    assert (result["total"], result["ungraded"], result["partial"]) == (80, 1, True)


def test_intervals_are_paired_and_draw_whole_photos(tmp_path):
    rng = random.Random(0)
    old = [rng.random() < 0.6 for _ in range(300)]
    new = [right if rng.random() < 0.8 else rng.random() < 0.9 for right in old]

    def interval(copies):
        paths = [
            files.write_rows(
                tmp_path / f"{name}.jsonl",
                [
                    {"image": f"{i}.jpg", "text": "Yes" if good else "No", "label": "yes"}
                    for i, good in enumerate(run)
                ]
                * copies,
            )
            for name, run in (("new", new), ("old", old))
        ]
        return score_predictions(paths[0], "pope", against=paths[1])["differences"][str(paths[0])]["accuracy"]

    found = interval(1)
    peer = stats.ttest_rel(
        [100 * right for right in new], [100 * right for right in old]
    ).confidence_interval()
    assert found["difference"] == pytest.approx((sum(new) - sum(old)) / 3)
    assert (found["low"], found["high"]) == pytest.approx(tuple(peer), abs=0.5)
    assert interval(4) == pytest.approx(found)  # asking the same thing again is no new evidence


def test_runs_on_different_data_are_not_compared(tmp_path):
    paths = [
        files.write_rows(tmp_path / f"{label}.jsonl", [{"text": "Yes", "label": label}])
        for label in ("yes", "no")
    ]
    with pytest.raises(InputError, match="compare runs on one dataset"):
        score_predictions(paths[0], "pope", against=paths[1])


@pytest.mark.parametrize(
    ("benchmark", "name", "content", "message"),
    [
        ("pope", "a.jsonl", "", "holds no predictions"),
        ("llava_bench", "a.jsonl", "", "holds no predictions"),
        ("pope", "a.csv", "text,label\n,yes\n,no\n", "holds no answers"),
        ("mme", "OCR.txt", "0.jpg\tIs it?\tYes\n", "holds no answers"),
        ("pope", "a.jsonl", '{"question_id": 1, "text": "Yes"}', "give --references"),
        ("mmvet", "a.json", '{"v1_0": "4"}', "give --references"),
        ("chair", "a.jsonl", '{"image_id": 1, "caption": "A dog."}', "give --references"),
    ],
)
def test_what_is_missing_is_named_and_never_fetched(tmp_path, monkeypatch, benchmark, name, content, message):
    monkeypatch.setattr("datasets.load_dataset", lambda *args: pytest.fail("it would download"))
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        score_predictions(tmp_path / name, benchmark)


def test_a_question_from_a_spreadsheet_is_the_clean_one(tmp_path):
    (file := tmp_path / "q.csv").write_text(
        "\ufeffImage;Text;Label\r\na.jpg;Is\xa0there a dog?\0;YES\r\n", "utf-8"
    )
    ((item,), _) = Pope().read(file)
    assert (item.image, item.question, item.truth) == ("a.jpg", "Is there a dog?", True)


def test_a_shorter_run_with_the_same_captions_is_no_better(tmp_path):
    rows = [
        {"image": f"{i}.jpg", "prediction": g[0][2:], "captions": g} for i, g in enumerate(files.CAPTIONS)
    ]
    short, whole = (files.write_rows(tmp_path / f"{n}.jsonl", rows[:n]) for n in (2, 3))
    found = score_predictions(short, against=whole)["differences"][str(short)]["cider"]
    assert (found["difference"], found["low"], found["high"]) == (0, 0, 0)


def test_the_datasets_own_columns_are_never_taken_for_the_models(tmp_path):
    path, questions = tmp_path / "a.jsonl", files.pope(tmp_path)
    row = {"text": "Describe it.", "caption": "A cat.", "response": "A dog.", "objects": ["cat"]}
    assert score_predictions(files.write_rows(path, [row]), "chair")["chair_s"] == 100
    row = {"question_id": 1, "answer": "yes"}
    assert (
        score_predictions(files.write_rows(path, [row | {"pred": "No"}]), "pope", questions)["accuracy"] == 0
    )
    with pytest.raises(InputError, match='both "answer" and "mine"'):
        score_predictions(files.write_rows(path, [row | {"mine": "No"}]), "pope", questions)
    with pytest.raises(InputError, match="questions, not answers"):
        score_predictions(
            files.llava_bench(tmp_path / "b") / "questions.jsonl", "llava_bench", tmp_path / "b"
        )


def test_an_answer_is_never_paired_with_another_question(tmp_path):
    questions = files.pope(tmp_path, name="pope_random.json")
    rows = [
        {"question": row["text"], "answer": row["label"], "image": row["image"]} for row in files.pope_rows()
    ]
    assert (
        score_predictions(files.write_rows(tmp_path / "a.jsonl", rows), "pope", questions)["accuracy"] == 100
    )
    for name, changed in ("a", rows[::-1]), ("a", rows[2:]), ("adversarial", rows):
        with pytest.raises(InputError, match="question"):
            score_predictions(files.write_rows(tmp_path / f"{name}.jsonl", changed), "pope", questions)
    one, other = (files.write_rows(tmp_path / f"{i}.jsonl", [rows[i] | {"label": "yes"}]) for i in (0, 2))
    with pytest.raises(InputError, match="compare runs on one dataset"):
        score_predictions(one, "pope", against=other)


def test_chair_needs_the_reference_captions(tmp_path):
    path = files.write_rows(tmp_path / "a.jsonl", [{"image_id": 0, "caption": "A dog and a bus."}])
    assert score_predictions(path, "chair", files.coco(tmp_path))["chair_i"] == 50
    (tmp_path / "captions.json").unlink()
    with pytest.raises(InputError, match="reference captions"):
        score_predictions(path, "chair", tmp_path)
