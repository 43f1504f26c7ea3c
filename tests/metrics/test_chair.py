import pytest

from kaug_hf.errors import InputError
from kaug_hf.metrics.chair import Synonyms, chair_scores
from kaug_hf.metrics.counts import total


@pytest.mark.parametrize(
    ("text", "objects"),
    [
        ("Two hot dogs and a dog's teddy bears.", ["hot dog", "dog", "teddy bear"]),
        ("A baby elephant, a baby and passenger trains", ["elephant", "person", "train"]),
        ("The toilet has a seat", ["toilet"]),
        (
            "Children, women, mice, knives, buses and puppies",
            ["person", "person", "mouse", "knife", "bus", "dog"],
        ),
        ("Nobody cares about train tracks or glasses", []),
        ("wine glasses, skis, scissors", ["wine glass", "skis", "scissors"]),
    ],
)
def test_mentions(text, objects):
    assert Synonyms().mentions(text) == objects


def test_scores_worked_out_by_hand():
    synonyms = Synonyms(["dog, hound", "cat", "bed"])
    counts = [
        synonyms.counts("A cat, a cat and a hound.", ["dog", "bed"]),
        synonyms.counts("A cat.", ["bed"], ["Cats asleep."]),
    ]
    assert chair_scores(total(counts)) == {"chair_s": 50, "chair_i": 50, "recall": 50, "mean_words": 4.5}
    with pytest.raises(InputError, match="no object 'bus'"):
        synonyms.counts("A bus.", ["bus"])


def test_our_list_has_each_of_cocos_classes():
    assert len(set(Synonyms().classes.values())) == 80
