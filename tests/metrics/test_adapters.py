import shutil
import sys
from pathlib import Path

import captioners
import datasets
import evaluate
import pytest
import tiny
import torch
from pycocoevalcap.spice import spice
from transformers import EvalPrediction, Seq2SeqTrainer, Seq2SeqTrainingArguments

import kaug_hf
from kaug_hf.errors import InputError
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.metrics import compute_metrics, metric_path, score_captions
from kaug_hf.metrics.java import JavaMetric

PREDICTIONS = ["a dog runs", "two cats on a bed", "a bus"]
REFERENCES = [["A dog runs on grass.", "a dog"], ["Two cats asleep."], ["A red bus."]]
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda name: evaluate.load(metric_path(name), cache_dir=str(tmp_path))


def test_evaluate_modules_load_offline(load):
    captions = load("captions")
    captions.add_batch(predictions=PREDICTIONS[:2], references=REFERENCES[:2])
    captions.add(prediction=PREDICTIONS[2], reference=REFERENCES[2])
    assert captions.compute() == score_captions(PREDICTIONS, REFERENCES)
    assert (
        load("chair").compute(predictions=PREDICTIONS, references=[["dog"], ["cat"], ["bus"]])["chair_i"]
        == 25
    )
    answers = {"predictions": ["Yes", "No", "Yes", "Yes"], "references": ["yes", "no"] * 2}
    assert load("pope").compute(**answers)["accuracy"] == 75
    assert load("mme").compute(**answers, subtasks=["color"] * 4, images=list("aabb"))["perception"] == 125


def test_compute_metrics_in_a_stock_trainer(siglip, tmp_path):
    model, processor = captioners.haav(siglip)
    model.generation_config.max_new_tokens = 5
    photos = captioners.photos(3)
    written = processor.batch_decode(model.generate(**processor(photos)), skip_special_tokens=True)
    references = [[f"{written[0]} dog", "a cat"], ["a red car"], ["a boat rests"]]
    end = processor.tokenizer.eos_token_id

    def collate(rows):
        labels = [
            torch.tensor(
                [
                    token
                    for text in references[row]
                    for token in (*processor.tokenizer.encode(text, add_special_tokens=False), end)
                ]
            )
            for row in rows
        ]
        return {
            **processor([photos[row] for row in rows]),
            "labels": torch.nn.utils.rnn.pad_sequence(labels, True, -100),
        }

    args = Seq2SeqTrainingArguments(
        tmp_path,
        predict_with_generate=True,
        per_device_eval_batch_size=2,
        use_cpu=True,
        remove_unused_columns=False,
    )
    trainer = Seq2SeqTrainer(model, args, collate, compute_metrics=compute_metrics(processor))
    metrics = trainer.evaluate(list(range(3)))
    expected = score_captions(written, references)
    assert expected["cider"] > 0
    assert {name: metrics[f"eval_{name}"] for name in expected} == pytest.approx(expected)
    with pytest.raises(InputError, match="predict_with_generate"):
        compute_metrics(processor)(EvalPrediction(torch.rand(3, 4, 9).numpy(), None))


def test_compute_metrics_leaves_out_kaugs_prompt(kaug_checkpoint, tmp_path):
    model, processor = kaug_hf.load(kaug_checkpoint, dtype=torch.float32)
    model.generation_config.max_new_tokens = 3
    questions = ["Why?", "What is on the table?", "Who?"]

    def inputs(rows):
        return prepare(processor, [tiny.photo(row) for row in rows], [questions[row] for row in rows])

    def collate(rows):
        batch = inputs(rows)
        return {**batch, "labels": batch.input_ids}

    expected = [write_texts(model, processor, inputs([row]))[0][0] for row in range(3)]
    options = {"per_device_eval_batch_size": 2, "use_cpu": True, "remove_unused_columns": False}
    args = Seq2SeqTrainingArguments(
        tmp_path, predict_with_generate=True, include_for_metrics=["inputs"], **options
    )
    compute = compute_metrics(
        processor, expected, lambda predictions, references: {"same": predictions == references}
    )
    assert Seq2SeqTrainer(model, args, collate, compute_metrics=compute).evaluate([0, 1, 2])["eval_same"]
    with pytest.raises(InputError, match="include_for_metrics"):
        compute(EvalPrediction(inputs([0]).input_ids.numpy(), None))


@needs_java
def test_meteor_survives_line_breaks_bars_and_blanks():
    meteor = JavaMetric("meteor")
    assert meteor([group[0] for group in REFERENCES], REFERENCES) == 100
    plain = meteor(PREDICTIONS, REFERENCES)
    assert 10 < plain < 60
    assert meteor([PREDICTIONS[0], "two\r\ncats\non\u2028a ||| bed", PREDICTIONS[2]], REFERENCES) == plain
    assert meteor(["", *PREDICTIONS[1:]], REFERENCES) < plain


def test_a_scorer_that_cannot_run_says_so(tmp_path, monkeypatch):
    (java := tmp_path / "java").write_text("#!/bin/sh\nread line\nexit 1\n")
    java.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="METEOR failed"):
        JavaMetric("meteor")
    monkeypatch.setattr(spice, "__file__", str(tmp_path / "spice.py"))
    monkeypatch.setattr(spice, "get_stanford_models", lambda: pytest.fail("it would download"))
    with pytest.raises(InputError, match="CoreNLP"):
        JavaMetric("spice")
    monkeypatch.setitem(sys.modules, "pycocoevalcap.meteor.meteor", None)
    with pytest.raises(InputError, match=r"kaug_hf\[java\]"):
        JavaMetric("meteor")


def test_scoring_needs_no_java_no_network_and_writes_nothing(python, tmp_path):
    """Pitfall 22."""
    code = f"""
        import os, sys
        from kaug_hf.evaluation import score_predictions

        def forbid(event, args):
            writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
            assert not writes and not event.startswith(("socket.", "subprocess.", "os.mkdir")), (event, args)

        sys.dont_write_bytecode = True
        sys.addaudithook(forbid)
        print(score_predictions({str(tmp_path / "rows.csv")!r})["rouge_l"], flush=True)
        os._exit(0)
    """
    Path(tmp_path / "rows.csv").write_text("prediction,captions\na dog,A dog.\ntwo cats,Two cats.\n")
    assert python(code, PATH="") == "100.0\n"
