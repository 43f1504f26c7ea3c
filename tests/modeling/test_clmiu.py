"""What is CLMIU's own. `test_captioners.py` holds the contract that it shares."""

import captioners
import ot
import pytest
import tiny
import torch
import transformers as tf
from torch.nn import functional as F

from kaug_hf.errors import InputError
from kaug_hf.evaluation.retrieval import recalls
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.entry import Entry
from kaug_hf.modeling.captioner.ensemble import CaptionerEnsemble
from kaug_hf.modeling.clmiu import CLMIUConfig, CLMIUModel, CLMIUProcessor
from kaug_hf.modeling.clmiu.corruption import mask_blocks, mask_tokens, swap_images
from kaug_hf.modeling.clmiu.graph_encoder import GraphAttention
from kaug_hf.modeling.clmiu.inspection import inspect_caption
from kaug_hf.modeling.clmiu.matching import match, match_logits
from kaug_hf.modeling.clmiu.pairs import read_pairs, unpack
from kaug_hf.modeling.clmiu.transport import cosine_costs, transport_plan
from kaug_hf.processors.caption_tokenizer import bert_tokenizer
from kaug_hf.processors.patches import PatchPixels

PATCHES = {"views": {"patches": {}}, "image_sees_text": True}
ADDITION = {"graph_injection": "addition", "graph_layers": [1]}
GROUPS = [["A red dog rests.", "A cat"], ["A blue car.", "boat", "A green boat rests."], ["A dog"]]


def close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_the_transport_plan_is_the_exact_solvers():
    torch.manual_seed(0)
    costs = cosine_costs(torch.randn(2, 7, 4), torch.randn(2, 12, 4))
    sizes = [(7, 12), (3, 8)]
    words, patches = (torch.arange(max(n)) < torch.tensor(n)[:, None] for n in zip(*sizes, strict=True))
    converged, usual = transport_plan(costs, words, patches, 3000), transport_plan(costs, words, patches)
    for row, (m, n) in enumerate(sizes):
        exact = torch.tensor(ot.emd([], [], costs[row, :m, :n].double().numpy())).float()
        close(converged[row], F.pad(exact, (0, 12 - n, 0, 7 - m)), 1e-3)
        close((usual * costs)[row].sum(), (exact * costs[row, :m, :n]).sum(), 0.01)


def test_graph_attention_is_pytorch_geometrics():
    from torch_geometric.nn import GATConv

    torch.manual_seed(0)
    theirs, ours = GATConv(12, 4, heads=3, bias=False), GraphAttention(12, 3)
    scorer = torch.stack([theirs.att_dst[0], theirs.att_src[0]], -1)
    ours.load_state_dict({"linear.weight": theirs.lin.weight, "scorer": scorer})
    nodes, edges = torch.randn(9, 12), torch.rand(9, 9) < 0.3
    expected = theirs(nodes, edges.nonzero().T.flip(0))
    close(ours(nodes[None], (edges | torch.eye(9).bool())[None])[0], expected, 1e-5)


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_the_stream_starts_as_the_stock_vision_model(siglip, tmp_path, kind):
    folder = captioners.save_vit(tmp_path, kind)
    settings = {"views": {"patches": {}}, "image_size": 16, "max_image_size": 24}
    model = CLMIUModel.from_encoder(siglip, vision_backbone=folder, **settings).eval()
    photos = [tiny.photo(0, (16, 16)), tiny.photo(1, (24, 16)), tiny.photo(2, (12, 24))]
    cut = PatchPixels(**model.config.processor_settings["patch_pixels"])(photos)
    context = model.embed_views(model.read_views(features=cut))
    ours = model.decoder.norm(model.decoder.remember(context, finish=True).levels[-1])
    stock, prepare = tf.AutoModel.from_pretrained(folder), tf.AutoImageProcessor.from_pretrained(folder)
    for photo, states, real in zip(photos, ours, context.mask, strict=True):
        pixels = prepare(photo, do_resize=False, return_tensors="pt").pixel_values
        options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
        close(states[real].roll(1, 0), stock(pixels, **options).last_hidden_state[0])


def test_the_oscar_stream_starts_as_bert(siglip, tmp_path):
    folder = captioners.save_bert(tmp_path)
    tokenizer = bert_tokenizer(folder)
    settings = {"views": {"objects": {"size": 6}}, "graph_layers": [], "tag_tokens": 2, "pad_token_id": 0}
    model = CLMIUModel.from_encoder(siglip, text_backbone=folder, **settings).eval()
    text, tags = tokenizer("a red [MASK] dog", return_tensors="pt").input_ids, torch.tensor([[9, 7]])
    assert tokenizer.mask_token_id not in text
    absent = {"objects": torch.zeros(1, 3, 6), "tags": tags}
    reading = model.decoder.read(model.embed_views(model.read_views(features=absent)), text, text > 0)
    expected = tf.AutoModelForMaskedLM.from_pretrained(folder)(
        torch.cat([text, tags], 1),
        torch.ones(1, text.shape[1] + 2),
        token_type_ids=torch.cat([0 * text, 1 + 0 * tags], 1),
        position_ids=torch.cat([torch.arange(text.shape[1]), torch.arange(2)])[None],
    )
    close(model.score_tokens(reading.words), expected.logits[:, :-2])


@pytest.mark.parametrize(
    ("size", "grid"),
    [((640, 480), [14, 19]), ((300, 900), [20, 7]), ((50, 50), [14, 14]), ((5000, 9), [1, 20])],
)
def test_photos_keep_their_aspect_ratio(size, grid):
    cut = PatchPixels(16, 224, 320, [0.5] * 3, [0.5] * 3)([tiny.photo(0, size)])
    assert cut["patch_grid"].tolist() == [grid]
    assert cut["patches"].shape == (1, 280, 768)


@pytest.mark.parametrize("settings", [{}, {"pretraining": True}, {"pretraining": True, **PATCHES}, ADDITION])
def test_the_caption_cannot_change_the_graph(siglip, settings):
    model, processor = captioners.clmiu(siglip, **settings)
    seen = []
    model.graph_encoder.register_forward_pre_hook(lambda _, graph: seen.append(graph))
    for captions in (["A dog", "A cat"], ["A blue boat", "A car and a lamp"]):
        model.train()(**processor(captioners.photos(2), captions=captions))
    model.eval().generate(**processor(captioners.photos(2), text="A boat"), max_new_tokens=2)
    assert len(seen) == 3 and seen[0][1].any()
    assert all(torch.equal(a, b) for graph in seen[1:] for a, b in zip(graph, seen[0], strict=True))


def test_training_refuses_a_store_that_could_hold_the_answers(siglip):
    model, processor = captioners.clmiu(siglip)
    model.set_knowledge(build_store([Entry("A dog", "caption", source_image="train/0.png")], siglip))
    with pytest.raises(InputError, match="own captions"):
        model.train()(**processor(captioners.photos(1), captions="A dog"), image_ids=["0.png"])


@pytest.mark.parametrize("settings", [{}, PATCHES, ADDITION])
@pytest.mark.parametrize("use_cache", [None, False])
def test_later_tokens_cannot_change_earlier_logits(siglip, settings, use_cache):
    model, processor = captioners.clmiu(siglip, **settings, seeds=4)
    first, second = (
        model(**processor(captioners.photos(1), text=text), use_cache=use_cache).logits[0]
        for text in ("A red dog rests", "A red cat boat")
    )
    assert torch.equal(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])


def test_one_pass_equals_appending_one_mask_at_a_time(siglip):
    model, processor = captioners.clmiu(siglip)
    inputs = processor(captioners.photos(1), text="A red dog rests")
    ids, context = inputs.decoder_input_ids, model.embed_views(model.read_views(inputs.pixel_values))
    for length, logits in enumerate(model(**inputs).logits[0], 1):
        masked = F.pad(ids[:, :length], (0, 1), value=model.config.mask_token_id)
        causal = torch.ones(1, 1, length + 1, length + 1).tril().bool()
        words = model.decoder(context, masked, torch.arange(length + 1), causal).words
        close(logits, model.score_tokens(words)[0, -1])


def test_a_concept_is_added_only_to_a_token_that_names_it(siglip):
    model, processor = captioners.clmiu(siglip, **ADDITION)
    inputs = processor(captioners.photos(1), text="A cat dog rests")
    dog, lamp = (
        model(**inputs, features={"nodes": torch.tensor([[model.graph.nodes[name]]])}).logits[0]
        for name in ("dog", "lamp")
    )
    assert (dog != lamp).any(1).tolist() == [False, False, False, True, True]


@pytest.mark.parametrize("settings", [{}, PATCHES])
def test_matching_scores_each_pair_as_training_reads_it(siglip, settings):
    model, processor = captioners.clmiu(siglip, **settings)
    photos = [tiny.photo(seed, size) for seed, size in enumerate([(64, 48), (30, 60), (40, 40)])]
    inputs, texts = processor(photos, captions=GROUPS), [text for group in GROUPS for text in group]
    pairs = unpack(inputs.pop("labels"), 3, model.config)
    pairs = pairs._replace(images=torch.tensor([2, 0, 1, 0, 2, 2]))
    context = model.embed_views(model.read_views(**inputs))
    reading = read_pairs(model.decoder, context if settings else model.decoder.remember(context), pairs)
    scores = match(model, processor, photos, texts)
    close(scores[pairs.images, torch.arange(6)], model.score_pairs(reading.words).softmax(1)[:, 1])
    close(match(model.train(), processor, photos[1], texts[4])[0, 0], scores[1, 4])
    assert model.training
    assert scores.std(0).min() > 1e-4


def test_matching_is_refused_without_a_trained_head(siglip):
    for model, processor in (captioners.clmiu(siglip, keep_matching=False), captioners.haav(siglip)):
        with pytest.raises(InputError, match="matching"):
            match_logits(model, processor, captioners.photos(1), "A dog")


def test_recall_counts_the_best_own_text_and_no_tie():
    scores = torch.tensor([[0.1, 0.9, 0.5, 0.0], [0.2, 0.3, 0.5, 0.3]])
    found = recalls(scores, torch.tensor([0, 0, 1, 1]))
    assert (found["text_r1"], found["image_r1"], found["image_r5"]) == (100, 50, 100)
    assert recalls(torch.zeros(20, 20), torch.arange(20))["text_r10"] == 0


def test_corruption_follows_the_paper():
    torch.manual_seed(0)
    lengths = torch.tensor([3, 12, 30]).repeat(1000)
    ids, chosen = mask_tokens(torch.full((3000, 30), 7), torch.arange(30) < lengths[:, None], 0, 10_000)
    assert chosen.sum(1).tolist() == [1, 2, 3] * 1000
    assert not chosen[:, 0].any() and not chosen[::3, 3:].any() and chosen[::3, 2].any()
    assert (ids[~chosen] == 7).all()
    assert [(ids[chosen] == n).float().mean() for n in (0, 7)] == pytest.approx([0.8, 0.1], abs=0.02)

    images = torch.arange(24).repeat_interleave(5)
    swapped = swap_images(images)
    assert (swapped != images).sum() == 60 and (swapped.bincount() == 5).all()

    hidden = mask_blocks(torch.tensor([[14, 20], [10, 7]]).repeat(20, 1), 280)
    shares = hidden.sum(1) / torch.tensor([280, 70]).repeat(20)
    assert shares.min() >= 0.5 and shares.max() < 0.6 and not hidden[1::2, 70:].any()
    blocks = hidden[::2].view(-1, 14, 20)
    assert (blocks[..., 1:] == blocks[..., :-1]).float().mean() > 0.75  # scattered patches would give 0.5


@pytest.mark.parametrize("settings", [{}, PATCHES])
def test_all_four_losses_fall(siglip, settings):
    model, processor = captioners.clmiu(siglip, pretraining=True, **settings, **captioners.CLMIU_NO_DROPOUT)
    inputs = processor(captioners.photos(4), captions=[[text] * 2 for text in captioners.SENTENCES[::3]])
    inputs = {"labels": inputs.pop("labels"), "features": model.read_views(**inputs)}
    optimizer, history = torch.optim.Adam(model.train().parameters(), 3e-3), []
    for _ in range(40):
        torch.manual_seed(0)  # the same holes and swaps, so that the losses are comparable
        output = model(**inputs)
        history.append(torch.stack([output[f"{name}_loss"].detach() for name in model.config.losses]))
        close(output.loss, history[-1] @ torch.tensor([1, 1, 0.1, 1]))
        sum(output[f"{name}_loss"] for name in model.config.losses).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (history[0] - history[-1] > 0.02).all(), (history[0], history[-1])


def test_checkpointing_and_accumulation_leave_the_gradients_alone(siglip):
    settings = {**captioners.CLMIU_NO_DROPOUT, "keep_matching": False, "graph_layers": [1, 2]}
    model, processor = captioners.clmiu(siglip, **settings)
    photos = captioners.photos(3)
    whole = processor(photos, captions=GROUPS)
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    expected = torch.autograd.grad(model(**whole).loss, weights)
    model.activation_checkpointing_enable()
    for part in (slice(0, 1), slice(1, 3)):
        inputs = processor(photos[part], captions=GROUPS[part])
        model(**inputs, num_items_in_batch=(whole.labels != -100).sum()).loss.backward()
    close([weight.grad for weight in weights], list(expected))


@pytest.mark.parametrize("settings", [{}, {"pretraining": True}, ADDITION])
def test_unknown_words_and_missing_knowledge_leave_the_null_node(siglip, settings):
    model, processor = captioners.clmiu(siglip, **settings)
    inputs = processor(captioners.photos(2), captions=["A zorb 犬", ""])
    losses = []
    for change in (
        lambda: model.set_knowledge(build_store(["zorb"], siglip)),
        lambda: model.set_knowledge(None),
        lambda: model.set_graph(None),
    ):
        change()
        torch.manual_seed(0)
        losses.append(model(**inputs).loss.item())
    assert losses == pytest.approx([losses[0]] * 3, abs=1e-4)


@pytest.mark.parametrize(("settings", "shape"), [({}, (4, 4)), (PATCHES, (4, 5))])
def test_inspection_gives_the_graph_and_heat_maps(siglip, settings, shape):
    model, processor = captioners.clmiu(siglip, **settings)
    photo = captioners.photos(1)[0]
    inputs = processor(photo, text="A red dog")
    found = inspect_caption(model, processor, photo, inputs.decoder_input_ids[0])
    assert found.tokens == [" A", " red", " dog"]
    assert found.seeds == 2 < len(found.concepts) and {*found.concepts[:2]} < {"dog", "cat", "car", "boat"}
    known = {(model.graph.names[h], model.graph.names[t]) for h, _, t in model.graph.edges.tolist()}
    named = {(found.concepts[h], found.concepts[t]) for h, _, t in found.edges}
    assert named == {pair for pair in known if {*pair} <= {*found.concepts}}
    weights = model(**inputs, output_attentions=True).cross_attentions[0][0].mean(0)
    close(found.concept_attention, weights[:3, 1 : 1 + len(found.concepts)])
    assert found.word_patches.shape == (3, *shape)
    close(found.word_patches.sum((1, 2)), torch.ones(3))
    model.set_knowledge(None)
    assert inspect_caption(model, processor, photo, []).concepts == []


def test_an_ensemble_of_one_model_twice_writes_its_captions(siglip):
    model, processor = captioners.clmiu(siglip, **PATCHES, tie_word_embeddings=False)
    inputs = {**processor(captioners.photos(2)), "num_beams": 2, "max_new_tokens": 6}
    assert torch.equal(CaptionerEnsemble([model, model]).generate(**inputs), model.generate(**inputs))


def test_tags_are_the_detected_objects_names(siglip, detr):
    settings = {"views": {"objects": {"count": 2}}, "tag_tokens": 30, "graph_layers": []}
    model, processor = captioners.clmiu(siglip, detector=detr, **settings)
    model.config.detector_config.id2label = {0: "dog", 1: "red car"}
    assert isinstance(processor, CLMIUProcessor)
    objects = {"objects": torch.ones(2, 2, 38), "object_classes": torch.tensor([[1, 0], [0, -1]])}
    tags = model.read_views(features=objects)["tags"]
    assert processor.batch_decode(tags, skip_special_tokens=True) == ["red car dog", "dog"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"graph_layers": [4]}, "from 1 to 3"),
        ({"pretraining_losses": ["matching"]}, "list masked_token"),
        ({"pretraining": True, "views": {"objects": {"size": 4}}}, "reconstruction needs"),
        ({"views": {"text_whole": {"k": 2}}}, "concepts or captions"),
        ({"image_size": 400}, "max_image_size"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        CLMIUConfig(**settings)
