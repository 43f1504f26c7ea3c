import json
import shutil

import benchmark_files as files
import captioners
import launch
import pytest
import tiny
import torch

import kaug_hf
from kaug_hf import InputError
from kaug_hf.evaluation import evaluate, score_predictions
from kaug_hf.evaluation.answering import Answerer
from kaug_hf.evaluation.benchmark import SHORT_ANSWER
from kaug_hf.evaluation.benchmarks.flickr import Flickr30k
from kaug_hf.evaluation.greedy import decode_live_rows
from kaug_hf.hub.record import write_record
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.knowledge.calibration import Calibration


def predictions(folder):
    return {row["id"]: row["prediction"] for row in files.read_rows(folder / "predictions.jsonl")}


@pytest.fixture
def answered(monkeypatch):
    """The size of each batch that a model answers."""
    sizes, answer = [], Answerer.answer
    monkeypatch.setattr(
        Answerer, "answer", lambda self, *args: sizes.append(len(args[1])) or answer(self, *args)
    )
    return sizes


@pytest.mark.parametrize("kind", tiny.HOSTS)
def test_a_photo_is_encoded_once_and_answers_equal_single_calls(run, loaded, tmp_path, kind):
    model, processor = loaded(kind)
    tower, encoded = model.host.get_encoder("image"), []
    first_layer = next(one for one in tower.modules() if isinstance(one, torch.nn.Conv2d))
    with first_layer.register_forward_hook(lambda _, args, out: encoded.append(len(out))):
        run("pope", files.pope(tmp_path), kind, compare=True, output=tmp_path / "out", batch_size=3)
    assert sum(encoded) == 3
    assert "forward" not in vars(tower)

    found = {name: predictions(tmp_path / "out" / name) for name in ("on", "off", "wrong")}
    hints = {row["id"]: row["hint"] for row in files.read_rows(tmp_path / "out/on/predictions.jsonl")}
    for row in files.pope_rows()[::2]:
        photo, name = int(row["image"][0]), str(row["question_id"])
        inputs = prepare(processor, [tiny.photo(photo)], [SHORT_ANSWER.format(question=row["text"])])
        assert hints[name] == model.retrieve(**inputs, new_tokens=4)[0].text
        wrong = {**inputs, "retriever_pixel_values": model.retriever.pixels([tiny.photo((photo + 1) % 3)])}
        for condition, given, guidance in ("on", inputs, 1), ("off", inputs, 0), ("wrong", wrong, 1):
            assert [[found[condition][name]]] == write_texts(
                model, processor, given, max_new_tokens=4, guidance=guidance
            )
    assert kind.endswith("t5") or found["on"] != found["off"]


@pytest.mark.parametrize(
    ("kind", "guidance"), [("idefics3", 0), ("idefics3", 0.7), ("llava", 1), ("instructblip", 0)]
)
def test_dropping_ended_rows_changes_no_token(loaded, kind, guidance):
    model, processor = loaded(kind)
    inputs = prepare(processor, [tiny.photo(seed) for seed in range(5)], ["Why?" * n for n in range(1, 6)])
    options = {"max_new_tokens": 20, "eos_token_id": list(range(10, 250, 8)), "repetition_penalty": 1.2}
    stock = model.generate(**inputs, **options, guidance=guidance)
    rows = []
    with model.get_output_embeddings().register_forward_hook(lambda _, args, out: rows.append(len(out))):
        ours = model.generate(**inputs, **options, guidance=guidance, custom_generate=decode_live_rows)
    assert ours.tolist() == stock.tolist()
    assert rows[-1] < rows[0]


@pytest.mark.parametrize("output", ["out", None])
def test_an_interrupted_run_resumes(run, tmp_path, monkeypatch, answered, cache, output):
    dataset, folder = files.pope(tmp_path), output and tmp_path / output
    whole = run("pope", dataset, output=tmp_path / "whole")
    answer = Answerer.answer
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Answerer, "answer", lambda *args: answer(*args) if len(answered) < 3 else 1 / 0)
        run("pope", dataset, output=folder, batch_size=2)
    (part,) = (folder or cache).rglob("predictions.part0.jsonl")
    part.write_bytes(part.read_bytes()[:-20])  # the fourth row, cut by the kill
    answered.clear()
    assert run("pope", dataset, output=folder) == whole
    assert answered == [3]
    if folder:
        assert predictions(folder) == predictions(tmp_path / "whole")
    assert not list(cache.rglob("predictions*"))


def test_old_predictions_are_never_passed_off_or_lost(run, loaded, tmp_path, answered):
    dataset, out = files.pope(tmp_path), tmp_path / "out"
    run("pope", dataset, output=out)
    before = {file: file.read_text() for file in out.rglob("*.json*")}
    for changed, reason in [
        ({"kind": "llava"}, "model"),
        ({"wrong_knowledge": True}, "wrong_knowledge"),
        ({"prompt": "{question}!"}, "prompt"),
    ]:
        with pytest.raises(InputError, match=f"another {reason}"):
            run("pope", dataset, output=out, **changed)
    weight = loaded("idefics3")[0].get_output_embeddings().weight
    old, weight.data = weight.data, weight.data + 1e-4
    with pytest.raises(InputError, match="another model"):
        run("pope", dataset, output=out)
    weight.data = old
    result = run("pope", dataset, output=out, limit=1)
    assert (result["questions"], result["expected"], result["partial"]) == (2, 6, True)
    assert {file: file.read_text() for file in out.rglob("*.json*")} == before

    tiny.photo(9).save(tmp_path / "images/1.png")
    assert not run("pope", dataset, output=out)["partial"]
    assert answered == [6, 2]
    (out / "kaug_run.json").unlink()
    with pytest.raises(InputError, match="of its own"):
        run("pope", dataset, output=out)


def test_a_result_says_how_it_was_made(run, host, tmp_path):
    result = run("pope", files.pope(tmp_path), output=tmp_path / "out")
    assert result["store"].startswith("10 entries")
    assert (result["prompt"], result["parser"], result["judge"]) == (SHORT_ANSWER, "llava", None)
    assert (result["questions"], result["max_new_tokens"]) == (6, 4)
    assert result["caveats"] == ["not the benchmark's token limit"]
    assert json.loads((tmp_path / "out/result.json").read_text()) == result
    again = score_predictions(tmp_path / "out")
    assert {**again, "unreadable_photos": 0} == {**result, "predictions": str(tmp_path / "out")}


def test_a_bad_photo_costs_only_itself(kaug, kaug_checkpoint, tmp_path, caplog):
    dataset = files.pope(tmp_path, 4)
    (tmp_path / "images/1.png").write_bytes(b"not a photo")
    (tmp_path / "images/2.png").unlink()
    options = ("--dataset", dataset, "--model", kaug_checkpoint, "--max-new-tokens", 2)
    status, out, _ = kaug(
        "evaluate", "--benchmark", "pope", *options, "--compare", "--plot", tmp_path / "plot.svg"
    )
    assert status == 1
    assert "pope, 4 questions, a partial run" in out
    assert "1.png" in caplog.text and "2.png" in caplog.text
    assert "accuracy, wrong" in (tmp_path / "plot.svg").read_text()


def test_a_question_that_subsets_share_is_asked_once(run, tmp_path, answered):
    for subset in "random", "adversarial":
        files.pope(tmp_path, name=f"coco_pope_{subset}.json")
    result = run("pope", tmp_path)
    assert (answered, result["questions"], result["expected"]) == ([6], 12, 6000)
    assert result["random/accuracy"] == result["adversarial/accuracy"] == result["accuracy"]


LAYOUTS = {
    "pope": files.pope,
    "mme": files.mme,
    "mmvet": files.mmvet,
    "llava_bench": files.llava_bench,
    "nocaps": lambda folder: files.coco(folder, "nocaps_val_4500_captions.json"),
    **dict.fromkeys(("coco", "flickr8k", "flickr30k", "chair"), files.coco),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_hub_columns_and_official_layouts_agree_and_exports_score_alike(run, tmp_path, name):
    official = LAYOUTS[name](tmp_path / "official")
    hub = files.parquet(tmp_path / "hub", files.hub_rows(name))
    images = {"images": official / "images"} if name == "coco" else {}  # its rows hold no pixels
    ours = run(name, official, output=tmp_path / "a", max_new_tokens=12)  # enough to tell the photos apart
    theirs = run(name, hub, output=tmp_path / "b", max_new_tokens=12, **images)
    assert predictions(tmp_path / "a") == predictions(tmp_path / "b")
    assert len(set(predictions(tmp_path / "a").values())) > 1
    scores = {key: value for key, value in ours.items() if isinstance(value, float)}
    assert {key: theirs[key] for key in scores} == pytest.approx(scores)
    (exported, *_) = sorted((tmp_path / "a/submission").iterdir())
    if name != "flickr8k":  # its Hub rows have no ids
        assert exported.read_text() == (tmp_path / "b/submission" / exported.name).read_text()
    if name in ("mmvet", "llava_bench"):
        assert (ours["ungraded"], ours["partial"], scores) == (3, True, {})
        return
    again = (
        score_predictions(exported.parent, name)
        if name == "mme"
        else score_predictions(exported, name, official)
    )
    assert scores and {key: again[key] for key in scores} == pytest.approx(scores)
    assert ("out-domain/cider" in scores) == (name == "nocaps")


def test_hub_rows_are_grouped_by_photo_whatever_it_is_called(tmp_path):
    rows = [
        {"image": row["image"] | {"path": "same.png"}, "caption": text}
        for row in files.hub_rows("flickr30k")
        for text in row["caption"]
    ]
    items, _ = Flickr30k().read(files.parquet(tmp_path, rows))
    assert [item.truth for item in items] == files.CAPTIONS


def test_a_wordy_model_may_use_its_own_caption_prompt(run, tmp_path, caplog):
    dataset = files.coco(tmp_path)
    assert (
        run("coco", dataset, prompt="own", output=tmp_path / "a")["caveats"][0]
        == "not the benchmark's prompt"
    )
    run("captions", dataset, output=tmp_path / "b")
    assert predictions(tmp_path / "a") == predictions(tmp_path / "b")
    assert "near 0" not in caplog.text
    rows = [{"image_id": i, "caption": "a dog " * 20} for i in range(3)]
    assert score_predictions(files.write_rows(tmp_path / "long.jsonl", rows), "coco", dataset)["cider"] < 0.01
    assert "near 0" in caplog.text


def test_all_of_flickr30k_is_not_its_test_set(run, tmp_path):
    rows = [{"filename": f"{i}.jpg", "caption": ["a dog"]} for i in range(2001)]
    with pytest.raises(InputError, match=r"dataset_flickr30k\.json"):
        run("flickr30k", files.parquet(tmp_path, rows))


@pytest.mark.parametrize("family", [captioners.haav, captioners.clmiu])
def test_a_captioner_is_compared_too(siglip, tmp_path, family):
    model, processor = family(siglip)
    store, out = model.knowledge, tmp_path / "out"
    dataset = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES[:6])
    result = evaluate("coco", model, dataset, processor=processor, compare=True, output=out, max_new_tokens=6)
    assert model.knowledge is store
    assert set(result["differences"]) == {"on", "wrong"}
    on, off, wrong = (list(predictions(out / name).values()) for name in ("on", "off", "wrong"))
    alone = write_texts(model, processor, prepare(processor, captioners.photos(6)), max_new_tokens=6)
    assert on == [text for (text,) in alone]
    assert off != on
    assert wrong != on or family is captioners.clmiu  # whose tiny graph is much the same for every photo
    with pytest.raises(InputError, match="cannot answer questions"):
        evaluate("pope", model, files.pope(tmp_path), processor=processor)


def test_a_models_training_photos_are_not_scored_unasked(siglip, tmp_path):
    dataset = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES[:6])
    for part in captioners.clmiu(siglip):
        part.save_pretrained(tmp_path / "model")
    write_record(tmp_path / "model", {"dataset": "photos"}, {})
    for name in "captions", "retrieval":
        with pytest.raises(InputError, match="--split validation"):
            evaluate(name, tmp_path / "model", dataset)
    assert (
        evaluate("captions", tmp_path / "model", dataset, split="validation", max_new_tokens=2)["images"] == 2
    )


def test_a_calibration_and_a_graph_are_part_of_the_store(siglip):
    model, processor = captioners.clmiu(siglip)
    seen = {Answerer(model, processor, None).describe()["store"]}
    model.graph.embeddings[0] += 1
    seen.add(Answerer(model, processor, None).describe()["store"])
    model.knowledge.calibration = Calibration(torch.ones(2, 32), torch.ones(32))
    assert len(seen | {Answerer(model, processor, None).describe()["store"]}) == 3


def test_retrieval_is_labelled_like_the_rest(siglip, tmp_path):
    model, processor = captioners.clmiu(siglip)
    dataset = captioners.save_dataset(tmp_path, captioners.SENTENCES[:4])
    result = evaluate("retrieval", model, dataset, processor=processor, limit=3)
    assert (result["image_r5"], result["images"], result["partial"]) == (100, 3, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["meteor"]}, "needs Java"),
        ({"metrics": ["bertscore"]}, "unknown metric"),
        ({"synonyms": "words.txt"}, "coco takes no synonyms"),
        ({"plot": "plot.png"}, "add --compare"),
        ({"plot": "plot.txt", "compare": True}, "cannot plot"),
        ({"split": "test"}, "no test split"),
        ({"images": "nowhere"}, "not a folder"),
    ],
)
def test_what_cannot_work_is_said_before_the_model_loads(tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=message):
        evaluate("coco", "no such model", files.coco(tmp_path), **options)


def test_a_store_with_the_answers_is_refused(host, siglip, tmp_path):
    store = kaug_hf.build_store([kaug_hf.Entry("A brown dog.", source_image="0.png")], siglip)
    for name in "coco", "chair":
        with pytest.raises(InputError, match="captions of 1 evaluated"):
            evaluate(name, host("llava"), files.coco(tmp_path), knowledge=store)


@pytest.mark.distributed
def test_two_processes_lose_and_double_nothing(kaug, kaug_checkpoint, tmp_path):
    options = ("--dataset", files.pope(tmp_path, 5), "--model", kaug_checkpoint, "--max-new-tokens", 3)
    command = (
        "evaluate",
        "--benchmark",
        "pope",
        *options,
        "--batch-size",
        1,
        "--compare",
        "--json",
        "--output",
    )
    kaug(*command, tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    for file in (tmp_path / "two").glob("*/predictions.jsonl"):  # as if one process had been stopped
        files.write_rows(file, files.read_rows(file)[:3])
    script = (
        "import sys; from kaug_hf.cli.main import main; from kaug_hf.evaluation.generating import Generation;"
        "own = Generation._answer;"
        "Generation._answer = lambda *a: print('answered', file=sys.stderr) or own(*a);"
        "main()"
    )
    (_, first, work), (_, second, more) = launch.run("-c", script, *command, tmp_path / "two")
    assert (work.count("answered"), more.count("answered")) == (4, 3)
    assert (json.loads(first), second) == (json.loads((tmp_path / "one/comparison.json").read_text()), "")
    for condition in "on", "off", "wrong":
        one, two = (tmp_path / name / condition for name in ("one", "two"))
        assert files.read_rows(two / "predictions.jsonl") == files.read_rows(one / "predictions.jsonl")
        assert not list(two.glob("*.part*"))
