import math

import captioners
import pytest
import torch
from transformers import AutoModel, AutoProcessor, pipeline

from kaug_hf import HAAVConfig, HAAVModel
from kaug_hf.errors import InputError
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.calibration import Calibration
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.store import KnowledgeStore

PAPER_STYLE = {"encoder_layers": 2, "norm_first": False}
LONG = {"max_new_tokens": 8, "min_new_tokens": 4}


STYLES = {
    "haav": {},
    "haav paper-style": PAPER_STYLE,
    "xmodal_ctx": {},
    "xmodal_ctx paper-style": PAPER_STYLE,
    "clmiu": {},
    "clmiu patches": {"views": {"patches": {}}, "graph_layers": [1, 2], "image_std": [0.1] * 3},
    "clmiu post-norm, added concepts": {
        "norm_first": False,
        "graph_injection": "addition",
        "graph_layers": [1],
    },
}


@pytest.fixture(scope="module", params=STYLES)
def captioner(request, siglip):
    # Untied, since a random tied model only repeats its input.
    return getattr(captioners, request.param.split()[0])(
        siglip, tie_word_embeddings=False, **STYLES[request.param]
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True, "num_return_sequences": 2}],
)
@pytest.mark.parametrize("other", [{"use_cache": False}, {"cache_implementation": "static"}])
def test_cached_equals_uncached(captioner, options, other):
    model, processor = captioner
    inputs = processor(images=captioners.photos(3), text=["", "A red", "A"])
    results = []
    for caching in ({}, other):
        torch.manual_seed(0)
        results.append(model.generate(**inputs, **options, **caching, **LONG))
    assert torch.equal(*results)
    assert len(results[0]) == 3 * options.get("num_return_sequences", 1)


@pytest.mark.parametrize("beams", [1, 3])
def test_batch_equals_single_calls(captioner, beams):
    model, processor = captioner
    photos, starts = captioners.photos(4), ["", "A green boat", "", "A"]

    def caption(images, text):
        ids = model.generate(**processor(images=images, text=text), num_beams=beams, **LONG)
        return processor.batch_decode(ids, skip_special_tokens=True)

    batch = caption(photos, starts)
    assert batch == [caption(photo, start)[0] for photo, start in zip(photos, starts, strict=True)]
    assert batch[1].startswith("A green boat")
    assert len(set(caption(photos, ""))) > 1


def test_keys_and_values_are_projected_once_per_image(captioner):
    model, processor = captioner
    rows = []
    if model.config.model_type == "clmiu":  # the image's pass, and then one for the beams at each step
        with model.decoder.layers[0].attention.k_proj.register_forward_hook(
            lambda _, inputs, output: rows.append(tuple(output.shape[:2]))
        ):
            model.generate(**processor(images=captioners.photos(2)), num_beams=5, **LONG)
        assert rows[0][0] == 2 and set(rows[1:]) == {(10, 2)}
        return
    projection = model.decoder.layers[0].cross_attention.k_proj
    with projection.register_forward_hook(lambda _, inputs, output: rows.append(len(output))):
        model.generate(**processor(images=captioners.photos(2)), num_beams=5, **LONG)
    assert rows == [2 * model.config.encoder_layers]


def test_packed_captions_score_as_they_do_alone(captioner):
    model, processor = captioner
    photos, groups = captioners.photos(2), [["A red dog rests.", "A cat", "boat"], ["A blue car."]]
    packed = processor(photos, captions=groups)
    alone = [
        model(**processor(photo, captions=caption)).logits[0]
        for photo, group in zip(photos, groups, strict=True)
        for caption in group
    ]
    torch.testing.assert_close(
        model(**packed).logits[packed.labels != -100], torch.cat(alone), atol=1e-4, rtol=0
    )


def test_labels_are_predicted_from_the_tokens_before_them(captioner):
    model, processor = captioner
    photo = captioners.photos(1)
    from_labels = model(**processor(photo, captions="A red dog")).logits
    torch.testing.assert_close(from_labels, model(**processor(photo, text="A red dog")).logits)


def test_training_arithmetic_equals_inference_when_dropout_is_off(siglip):
    model, processor = captioners.haav(siglip, **PAPER_STYLE, **captioners.NO_DROPOUT)
    inputs = processor(captioners.photos(2), captions=["A red dog.", "A cat"])
    expected = model(**inputs)
    trained = model.train()(**inputs)
    torch.testing.assert_close(trained.logits, expected.logits, atol=1e-4, rtol=0)
    assert trained.loss > trained.caption_loss
    trained.loss.backward()
    assert [
        name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None
    ] == []


def test_padding_is_ignored_in_any_view():
    torch.manual_seed(0)
    model = HAAVModel(
        HAAVConfig(**captioners.SIZES, views={"objects": {"size": 6}, "depth": {"size": 3}})
    ).eval()
    objects, depth, ids = torch.randn(2, 5, 6), torch.randn(2, 4, 3), torch.tensor([[2, 9, 8]] * 2)
    mask = (torch.arange(5) < 3).expand(2, -1)
    padded = model(features={"objects": objects, "objects_mask": mask, "depth": depth}, decoder_input_ids=ids)
    cut = model(features={"objects": objects[:, :3], "depth": depth}, decoder_input_ids=ids)
    torch.testing.assert_close(padded.logits, cut.logits, atol=1e-5, rtol=0)
    empty = {"objects": objects, "objects_mask": mask & False, "depth": depth}
    assert model.train()(features=empty, labels=ids).loss.isfinite()


def test_view_dropout_leaves_a_view(siglip):
    model, processor = captioners.haav(siglip, view_dropout=0.7)
    views = model.read_views(processor(captioners.photos(2)).pixel_values)
    counts = {len(model.train().encode(views, None, False).lengths) for _ in range(40)}
    assert min(counts) == 1 < max(counts)
    assert len(model.eval().encode(views, None, False).lengths) == 4


def test_view_weights_sum_to_one(siglip):
    model, processor = captioners.haav(siglip)
    inputs = processor(captioners.photos(2))
    steps = model.generate(
        **inputs, output_attentions=True, return_dict_in_generate=True, **LONG
    ).cross_attentions
    assert steps[0][0].shape == (2, 4, 1, 4)
    torch.testing.assert_close(steps[0][0].sum(-1), torch.ones(2, 4, 1))


def test_no_image_retrieves_its_own_captions(siglip):
    model, processor = captioners.haav(siglip, views={"regions": {}, "text_whole": {"k": 6}})
    pixels = processor(captioners.photos(1)).pixel_values
    entries = [
        Entry(text, "caption", source_image=f"{row // 5}.jpg")
        for row, text in enumerate(captioners.SENTENCES)
    ]
    table = build_store(entries, siglip).table
    keys = torch.nn.functional.normalize(torch.randn(12, 32), dim=-1)
    keys[:5] = model.retriever(pixels).queries[0, 0]  # its five captions are its nearest neighbours
    model.set_knowledge(KnowledgeStore(table, keys, model.knowledge.encoder))

    def own_and_others(image_id):
        views = model.read_views(pixels, image_ids=[image_id])
        own = int((views["text_whole"][0, 0] @ keys[0] > 0.99).sum())
        return own, int(views["text_whole_mask"].sum()) - own

    assert own_and_others("new.jpg") == (5, 1)
    assert own_and_others("0.jpg") == (0, 6)
    with pytest.raises(InputError, match="own captions"):
        model.train()(pixels, labels=torch.tensor([[9, 3]]))


@pytest.mark.parametrize("family", [captioners.haav, captioners.clmiu])
def test_the_store_shapes_the_output_and_can_be_swapped_or_removed(siglip, family):
    model, processor = family(siglip)
    inputs = processor(captioners.photos(1), text="A")
    logits = [model(**inputs).logits]
    for store in (build_store(["lamp"], siglip), None):
        model.set_knowledge(store)
        logits.append(model(**inputs).logits)
    assert all(each.isfinite().all() for each in logits)
    assert not torch.allclose(logits[0], logits[1])
    assert not torch.allclose(logits[1], logits[2])


@pytest.mark.parametrize(("trained_on", "swapped_in"), [(0, 1), (None, 1), (0, None)])
def test_a_swapped_store_is_centred_like_the_one_trained_on(siglip, trained_on, swapped_in):
    def store(texts, seed):
        means = torch.randn(3, 32, generator=torch.Generator().manual_seed(seed or 0)) / 10
        return build_store(
            texts, siglip, background=None if seed is None else Calibration(means[:2], means[2])
        )

    model = HAAVModel.from_encoder(siglip, **captioners.SIZES)
    model.set_knowledge(store(["old"], trained_on))
    model.set_knowledge(store(captioners.SENTENCES, swapped_in))
    torch.testing.assert_close(
        model.knowledge.keys, store(captioners.SENTENCES, trained_on).keys, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("family", [captioners.haav, captioners.clmiu])
@pytest.mark.parametrize("tied", [True, False])
def test_a_checkpoint_reloads_exactly(siglip, tmp_path, tied, family):
    model, processor = family(siglip, tie_word_embeddings=tied)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    loaded, photos = AutoModel.from_pretrained(tmp_path), captioners.photos(2)
    inputs = AutoProcessor.from_pretrained(tmp_path)(images=photos, text="A <eos> dog")
    assert torch.equal(loaded(**inputs).logits, model(**processor(images=photos, text="A <eos> dog")).logits)
    scored = {"output_scores": True, "return_dict_in_generate": True, "max_new_tokens": 1}
    assert torch.equal(*(each.generate(**inputs, **scored).scores[0] for each in (loaded, model)))
    assert loaded.num_parameters(only_trainable=True) == model.num_parameters(only_trainable=True)
    half = AutoModel.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert half.generate(**inputs, num_beams=2, **LONG).shape[0] == 2


def test_retrieved_words_are_favoured_until_they_are_used(siglip):
    model, processor = captioners.haav(siglip, views={"text_whole": {"k": 2}})
    rows = [model.knowledge.texts.index(f"A red {thing} rests.") for thing in ("dog", "cat")]
    inputs = {"features": {"text_whole_ids": torch.tensor([[[*rows, -1]]])}, **processor(text="A dog")}
    generated = model.generate(**inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
    bias = generated.logits[0][0] - model(**inputs).logits[0, -1]
    # (share of the retrieved texts, share of the store); "dog" is already in the caption.
    shares = {"red": (1, 1 / 3), "cat": (1 / 2, 1 / 4), "boat": (0, 1 / 4), "rests": (1, 1), "dog": (0, 0)}
    for word, (retrieved, usual) in shares.items():
        expected = 0.4 * math.log((retrieved + 0.05) / (usual + 0.05))
        assert bias[processor.tokenizer(word).input_ids[0]].item() == pytest.approx(expected, abs=1e-4)


def test_the_stock_pipeline_captions(captioner):
    model, processor = captioner
    photos = captioners.photos(2)
    stock = pipeline("image-text-to-text", model=model, processor=processor, device="cpu")
    expected = processor.batch_decode(
        model.generate(**processor(photos), max_new_tokens=5), skip_special_tokens=True
    )
    assert stock(photos[0], text="", max_new_tokens=5)[0]["generated_text"] == expected[0]
    results = stock(photos, text=["", ""], max_new_tokens=5)
    assert [row["generated_text"] for row in results] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"views": {}}, "needs views"),
        ({"views": {"objects": {}}}, "cannot supply view objects"),
        ({"views": {"text_five": {"k": 0}}}, "whole number as k"),
        ({"hidden_size": 30}, "divisible"),
        ({"view_dropout": 1.0}, "probability"),
        ({"queue_size": 0}, "queue_size"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        HAAVConfig(**settings)


def test_bad_features_are_named():
    model = HAAVModel(HAAVConfig(**captioners.SIZES, views={"objects": {"size": 6}}))
    for inputs, message in [
        ({"features": {"grid": torch.ones(1, 2, 6)}}, "objects is missing"),
        ({"features": {"objects": torch.ones(1, 2, 5)}}, r"give \(images, tokens, 6\)"),
        ({"pixel_values": torch.ones(1, 1, 3, 8, 8)}, "no retriever"),
        ({}, "nothing to caption"),
    ]:
        with pytest.raises(InputError, match=message):
            model.generate(**inputs)
