import math

import captioners
import pytest
import torch

from kaug_hf import HAAVConfig, HAAVModel
from kaug_hf.modeling.haav import contrastive
from kaug_hf.modeling.layers.dropout import Dropout, drop_some, spoil

VIEWS = {"a": {"size": 5}, "b": {"size": 5}}


@pytest.fixture
def model():
    torch.manual_seed(0)
    return HAAVModel(HAAVConfig(**{**captioners.SIZES, "queue_size": 10}, views=VIEWS, momentum=0.9)).train()


def step(model, image_ids):
    features = {name: torch.randn(len(image_ids), 4, 5) for name in VIEWS}
    return model(features=features, labels=torch.tensor([[7, 3]] * len(image_ids)), image_ids=image_ids)


def test_the_loss_follows_the_formula():
    torch.manual_seed(0)
    queries, keys, others = torch.randn(2, 3, 4), torch.randn(2, 3, 4), torch.randn(5, 4)
    usable = torch.tensor([[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]]).bool()
    terms = []
    for image in range(2):
        for query in queries[image]:
            negatives = sum(math.exp(query @ other / 0.5) for other in others[usable[image]])
            for key in keys[image]:
                positive = math.exp(query @ key / 0.5)
                terms.append(-math.log(positive / (positive + negatives)))
    loss = contrastive.multi_positive_loss(queries, keys, others, usable, 0.5)
    assert loss.item() == pytest.approx(sum(terms) / len(terms), rel=1e-5)


def test_an_image_is_never_its_own_negative(model, monkeypatch):
    masks = []
    monkeypatch.setattr(
        contrastive, "multi_positive_loss", lambda *args: masks.append(args[3]) or torch.zeros(())
    )
    step(model, ["x", "y"])
    step(model, ["x", "z", "x"])
    # Six keys of this batch, then the queue, which starts with x, x, y, y.
    assert masks[1][0].int().tolist() == [0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]
    assert masks[1][1].int().tolist() == [1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]


def test_the_queue_wraps_around(model):
    step(model, ["a", "b", "c"])
    first = model.contrast.queue.clone()
    step(model, ["d", "e", "f"])
    assert (model.contrast.queue != first).any(1).int().tolist() == [1, 1, 0, 0, 0, 0, 1, 1, 1, 1]
    torch.testing.assert_close(model.contrast.queue.norm(dim=1), torch.ones(10))
    assert step(model, list("ghijklm")).loss.isfinite()  # more keys than the queue holds


def test_the_momentum_copy_trails_the_encoder(model):
    weight = model.view_encoder.projections["a"].linear.weight
    copy = model.contrast.momentum_encoder.projections["a"].linear.weight
    start = weight.detach().clone()
    step(model, ["a", "b"])
    assert torch.equal(copy, start)
    weight.data += 1
    step(model, ["a", "b"])
    torch.testing.assert_close(copy, start + 0.1)


def test_evaluation_leaves_the_queue_alone(model):
    output = step(model.eval(), ["a", "b"])
    assert output.loss == output.caption_loss
    assert model.contrast.enqueued == 0


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = Dropout(share)(torch.ones(100_000, 4))
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full((4,), share), atol=0.005, rtol=0)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)


def test_sequence_dropout_keeps_a_real_token():
    present = torch.tensor([[False, True, True], [False, False, False]]).repeat(50, 1)
    kept = drop_some(present, 0.999)
    assert not (kept & ~present).any()
    assert torch.equal(kept.any(1), present.any(1))


def test_view_noise_spoils_most_tokens_of_its_share_of_the_photos():
    torch.manual_seed(0)
    vectors = torch.randn(4000, 40, 2)
    spoilt = spoil(vectors, 0.1)
    changed = (spoilt != vectors).all(-1).float().mean(1)
    assert (changed > 0).float().mean().item() == pytest.approx(0.1, abs=0.015)
    assert changed[changed > 0].mean().item() == pytest.approx(0.75, abs=0.03)
    assert (spoilt == 0).flatten(1).any(1).float().mean().item() == pytest.approx(0.05, abs=0.015)


def test_self_critical_rescoring_sees_unspoilt_views():
    torch.manual_seed(0)
    config = HAAVConfig(**captioners.SIZES, **{**captioners.NO_DROPOUT, "view_noise": 0.9}, views=VIEWS)
    model, features = HAAVModel(config), {name: torch.randn(4, 4, 5) for name in VIEWS}
    inputs = {"features": features, "labels": torch.tensor([[7, 3]] * 4)}
    clean = model.eval()(**inputs).logits
    torch.testing.assert_close(model.train()(**inputs, regularize=False).logits, clean)
    assert not torch.allclose(model(**inputs).logits, clean, atol=1e-3)
