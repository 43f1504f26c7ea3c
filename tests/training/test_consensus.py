import captioners
import pytest
import torch

from kaug_hf.training.consensus import consensus_weights
from kaug_hf.training.data import CaptionCollator


def test_the_odd_caption_counts_least_and_a_lone_one_counts_once():
    groups = [["a dog runs", "sunday in june", "the dog runs"], ["a blue boat"], ["one cat", "one cat"]]
    odd, lone, twins = (weights.tolist() for weights in consensus_weights(groups, 1.5))
    assert 0 < odd[1] < 1 < min(odd[0], odd[2])
    assert sum(odd) == pytest.approx(3)
    assert (lone, twins) == ([1], [1, 1])


def test_each_weight_scales_its_own_captions_loss(siglip):
    model, processor = captioners.haav(siglip)
    first, second = captioners.photos(2)
    collate = CaptionCollator(processor)
    batch = collate(
        [
            {"image_id": "a", "image": first, "captions": ["A red dog", "A cat"], "weights": [0.0, 2.0]},
            {"image_id": "b", "image": second, "captions": ["A"], "weights": [0.0]},
        ]
    )
    alone = model(**collate([{"image_id": "a", "image": first, "captions": ["A cat"]}])).loss
    torch.testing.assert_close(model(**batch).loss, alone * 2 * 3 / 9)  # 3 of the batch's 9 tokens
