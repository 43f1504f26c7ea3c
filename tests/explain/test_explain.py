import base64
import io
import re

import captioners
import pytest
import tiny
import torch
from PIL import Image

import kaug_hf
from kaug_hf import InputError, explain
from kaug_hf.explain import attribution
from kaug_hf.explain.words import word_spans
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.processors.caption_tokenizer import train_tokenizer

FAMILIES = ["haav", "xmodal_ctx", "clmiu", "kaug"]
PHOTO = tiny.photo(3)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_texts_are_those_that_the_model_writes(family, name):
    model, processor = family(name)
    store, inputs = model.knowledge, prepare(processor, [PHOTO])
    found = explain(PHOTO, model, processor)
    assert model.knowledge is store
    assert [[found.text]] == write_texts(model, processor, inputs)
    assert " ".join(word.text for word in found.words).lower() == found.text.lower().removesuffix(".")
    assert found.regions[0].matches[0].text in store.texts
    plain = explain(PHOTO, model, processor, knowledge=None)
    assert (plain.text, plain.text_without, plain.regions, plain.graph) == (
        found.text_without,
        None,
        [],
        None,
    )
    assert "read no store" in plain.to_html()
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("question", [None, "Is there a dog?"])
def test_probabilities_are_those_of_one_forward_pass(family, question):
    model, processor = family("kaug")
    found = explain(PHOTO, model, processor, question=question)
    inputs = prepare(processor, [PHOTO], question and [question])
    ids = model.generate(**inputs)
    new = ids.shape[1] - inputs.input_ids.shape[1]
    whole = {**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids)}
    whole["knowledge_mask"] = torch.nn.functional.pad(inputs.knowledge_mask, (0, new))
    store, chances = model.knowledge, []
    for knowledge in (None, store):
        model.set_knowledge(knowledge)
        scores = model(**whole).logits[0, -new - 1 : -1].log_softmax(-1)
        chances.append(scores[range(new), ids[0, -new:]].sum().exp().item())
    (word,) = found.words
    assert [word.probability_without, word.probability] == pytest.approx(chances, rel=1e-3, abs=0)
    (hint,) = model.retrieve(**inputs)
    used = {match.text for region in found.regions for match in region.matches if match.used}
    assert (found.hint, used) == (hint.text.strip(), {entry.text for entry in hint.entries})


@pytest.mark.parametrize(("kind", "guidance"), [("llava", 1.5), ("instructblip", 1), ("instructblip_t5", 1)])
def test_other_hosts_are_explained(host, store, kind, guidance):
    model, processor = kaug_hf.load(host(kind), store, dtype=torch.float32)
    model.config.guidance = guidance
    letters = processor.tokenizer.convert_tokens_to_ids(list("abc"))
    model.generation_config.suppress_tokens = sorted(set(range(len(processor.tokenizer))) - set(letters))
    found = explain(PHOTO, model, processor, question="Who?", max_new_tokens=3)
    (word,) = found.words
    assert (word.text, len(word.text)) == (found.text, 3)
    assert 0 < word.probability != word.probability_without


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("size", [(1, 1), (6000, 3)])
def test_any_shape_of_photo_has_a_page(family, name, size):
    found = explain(PHOTO.resize(size), *family(name))
    assert found.to_html().count("<article>") == len(found.regions) > 0


def test_regions_and_view_weights_are_what_haav_read(family):
    model, processor = family("haav")
    found, inputs = explain(PHOTO, model, processor), processor([PHOTO])
    views = model.read_views(**inputs)
    rows = [*views["text_whole_ids"][0].tolist(), *views["text_five_ids"][0].tolist()]
    assert [[match.text for match in region.matches] for region in found.regions] == [
        [model.knowledge.texts[row] for row in own] for own in rows
    ]
    output = model.generate(**inputs, output_attentions=True, return_dict_in_generate=True)
    places = word_spans(processor.tokenizer, output.sequences[0, 1:].tolist(), found.text)[-1].places
    last = torch.stack([output.cross_attentions[place][-1][0, :, -1] for place in places]).mean((0, 1))
    assert found.words[-1].views == pytest.approx(
        dict(zip(sorted(captioners.VIEWS), last.tolist(), strict=True)), abs=1e-5
    )


def test_integrated_gradients_sum_to_the_change_in_log_probability(family):
    model, processor = family("xmodal_ctx")
    views, ids = model.read_views(**processor([PHOTO])), torch.tensor([2, 270, 280, 290])
    shares = attribution.integrated_gradients(model, views, "grid", ids, [[0], [1, 2]])
    blurred = views | {"grid": views["grid"].mean(1, keepdim=True).expand_as(views["grid"])}
    sharp, start = (
        model(features=one, decoder_input_ids=ids[None, :-1]).logits[0].log_softmax(-1)[range(3), ids[1:]]
        for one in (views, blurred)
    )
    change = (sharp - start).tolist()
    assert shares.sum(1).tolist() == pytest.approx([change[0], change[1] + change[2]], abs=2e-3)
    assert shares.abs().sum() > 0.05


def test_each_vector_is_placed_where_it_was_seen(family, clip, siglip, detr):
    word = explain(PHOTO, *family("xmodal_ctx")).words[0]
    assert word.tiles[1].box == pytest.approx((1 / 3, 0, 2 / 3, 1 / 3))
    options = {"generation_config": family("xmodal_ctx")[0].generation_config}
    # CLIP sees the central 48 of the photo's 64 columns.
    word = explain(PHOTO, *captioners.xmodal_ctx(clip), **options).words[0]
    assert word.tiles[0].box == pytest.approx((8 / 64, 0, 24 / 64, 1 / 3))
    model, processor = captioners.xmodal_ctx(
        siglip, detector=detr, views={"objects": {"count": 4}, "image": {}}
    )
    x, y, width, height = model.detector.model(processor([PHOTO]).detector_pixel_values[:, 0]).pred_boxes[0].T
    detected = torch.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], 1).clamp(0, 1)
    for tile in explain(PHOTO, model, processor, **options).words[0].tiles:
        assert (detected - torch.tensor(tile.box)).abs().amax(1).min() < 1e-5


def test_clmiu_shows_its_graph_and_transport_plan(family):
    model, processor = family("clmiu")
    found = explain(PHOTO, model, processor)
    nodes = [node for node in model.read_views(**processor([PHOTO]))["nodes"][0].tolist() if node >= 0]
    assert found.graph.concepts == [model.graph.names[node] for node in nodes] != []
    for word in found.words:
        assert sum(tile.weight for tile in word.tiles) == pytest.approx(1, abs=1e-4)
        assert 0 < sum(word.concepts.values()) < 1


@pytest.mark.parametrize(
    ("text", "words"),
    [("A naïve dog, wet.", ["A", "naïve", "dog,", "wet."]), ("一只狗。", ["一", "只", "狗。"]), ("", [])],
)
def test_tokens_group_into_words(text, words):
    tokenizer = train_tokenizer(["A dog"], 300)
    ids = tokenizer(text).input_ids
    spans = word_spans(tokenizer, ids, text)
    assert [span.text for span in spans] == words
    spelt = [tokenizer.decode([ids[place] for place in span.places]) for span in spans]
    assert spelt == [word.strip(",.。") for word in words]


def test_the_command_writes_one_private_page(kaug, kaug_checkpoint, tmp_path):
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "Secret camera"})
    PHOTO.save(photo := tmp_path / "holiday.jpg", exif=exif)
    command = ("explain", photo, "--model", kaug_checkpoint, "--max-new-tokens", 3, "--output")
    page = tmp_path / "out/report.html"
    for _ in range(2):
        assert kaug(*command, page)[0] == 0
    html = page.read_text(encoding="utf-8")
    (jpeg,) = map(base64.b64decode, re.findall('base64,([^"]+)', html))
    assert (Image.open(io.BytesIO(jpeg)).size, b"Secret" in jpeg) == ((48, 64), False)
    assert ("holiday.jpg" in html, str(tmp_path) in html, "http:" in html, "https:" in html) == (
        True,
        *[False] * 3,
    )
    page.write_text("<p>Mine")
    for output in (page, photo):
        before = output.read_bytes()
        assert (kaug(*command, output)[0], output.read_bytes()) == (2, before)


def test_what_cannot_be_explained_says_why(family):
    model, processor = family("haav")
    with pytest.raises(InputError, match="cannot answer questions"):
        explain(PHOTO, model, processor, question="Who?")
    with pytest.raises(InputError, match="needs its processor"):
        explain(PHOTO, model)
    with pytest.raises(InputError, match="one at a time"):
        explain(PHOTO, kaug_hf.modeling.captioner.ensemble.CaptionerEnsemble([model, model]), processor)
