import json

import pytest

from kaug_hf.evaluation.pope import says_yes, score_answers


def test_llavas_rule():
    answers = ["Yes.", " no", "Not sure", "The answer is yes", "Yes, there is no dog", "", "Yes. No cat."]
    assert list(map(says_yes, answers)) == [True, False, True, True, False, True, True]


def test_scores_worked_out_by_hand():
    scores = score_answers(["Yes", "Yes", "No", "No", "No"], [True, False, True, True, False])
    assert scores == pytest.approx(
        {"accuracy": 40, "precision": 50, "recall": 100 / 3, "f1": 40, "yes_ratio": 40}
    )


def test_published_scores_are_reproduced(shared_data):
    rows = [json.loads(line) for line in (shared_data / "scored/pope/answers.jsonl").read_text().splitlines()]
    scores = score_answers([row["text"] for row in rows], [row["label"] == "yes" for row in rows])
    published = {"accuracy": 79.43, "precision": 73.90, "recall": 91.00, "f1": 81.57}
    assert {name: round(scores[name], 2) for name in published} == published
