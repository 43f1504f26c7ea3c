import json
import random
import shutil

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from kaug_hf.errors import InputError
from kaug_hf.metrics import DocumentFrequencies, cider_d, document_frequencies, score_captions, tokenize

REFERENCES = [
    ["a dog runs on the grass"],
    ["two cats sleep on a red sofa", "cats asleep"],
    ["a man rides a bike"],
]


def random_corpus(seed, images):
    rng = random.Random(seed)
    words = [f"w{n}" for n in range(rng.choice([3, 8, 40]))]
    longest = rng.choice([3, 12, 80])

    def sentence(shortest):
        return " ".join(rng.choices(words, k=rng.randint(shortest, longest)))

    references = [[sentence(1) for _ in range(rng.randint(1, 5))] for _ in range(images)]
    return [sentence(0) for _ in range(images)], references


def split(predictions, references):
    return [text.split() for text in predictions], [[text.split() for text in group] for group in references]


@pytest.mark.parametrize("seed", range(20))
def test_scores_equal_pycocoevalcap(seed):
    predictions, references = random_corpus(seed, 2 + seed)
    pair = dict(enumerate(references)), {index: [text] for index, text in enumerate(predictions)}
    cider, per_image = Cider().compute_score(*pair)
    expected = [*Bleu(4).compute_score(*pair, verbose=0)[0], Rouge().compute_score(*pair)[0], cider]
    scores = score_captions(predictions, references)
    assert list(scores) == ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"]
    np.testing.assert_allclose(list(scores.values()), 100 * np.array(expected), atol=1e-8)
    np.testing.assert_allclose(cider_d(*split(predictions, references)), 100 * per_image, atol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_supplied_frequencies_give_each_image_its_corpus_score(seed):
    predictions, references = random_corpus(seed, 8)
    predictions[0] += " never seen " + references[0][0]
    frequencies = document_frequencies(references)
    alone = [
        score_captions([p], [r], frequencies)["cider"] for p, r in zip(predictions, references, strict=True)
    ]
    np.testing.assert_allclose(alone, cider_d(*split(predictions, references)), atol=1e-8)


def test_one_perfect_caption_is_explained_not_zero():
    with pytest.raises(InputError, match=r"one image.*document_frequencies"):
        score_captions(REFERENCES[0], REFERENCES[:1])
    scores = score_captions(REFERENCES[0], REFERENCES[:1], document_frequencies(REFERENCES))
    assert scores["cider"] == pytest.approx(1000)


def test_identical_references_are_explained(caplog):
    assert score_captions(["a dog"] * 2, [["a dog"]] * 2)["cider"] == 0
    assert "same references" in caplog.text


def test_token_ids_with_an_end_token_favour_the_finished_sentence():
    references = [[[4, 5, 6, 7, 8, 9, 3]], [[4, 10, 11, 3]]]
    whole, cut = cider_d(
        [references[0][0], [4, 5, 6, 7, 8, 3]], references[:1] * 2, DocumentFrequencies(references)
    )
    assert whole == pytest.approx(1000)
    assert 0 < cut < whole


@pytest.mark.parametrize("gap", ["\n", "\r\n", "\r", "\u2028", "\u00a0"])
def test_line_breaks_are_spaces(gap):
    def scores(space):
        return score_captions(["a dog runs", f"two cats{space}sleep", "a man rides"], REFERENCES)

    assert scores(gap) == scores(" ")


@pytest.mark.parametrize("caption", ["", "...", "|||"])
def test_empty_captions_score_zero(caption):
    assert max(score_captions([caption] * 3, REFERENCES).values()) < 1e-3


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        (["a", "b"], REFERENCES, "2 predictions but 3"),
        ([], [], "no predictions"),
        (["a", "b"], ["a dog", "a cat"], "list of strings"),
        (["a", None], [["a"], ["b"]], "list of strings"),
        (["a", "b"], [["a"], []], "prediction 1 has no references"),
    ],
)
def test_misshapen_input_is_refused(predictions, references, message):
    with pytest.raises(InputError, match=message):
        score_captions(predictions, references)


@pytest.mark.skipif(not shutil.which("java"), reason="Stanford's tokenizer needs Java")
def test_tokenizer_equals_stanfords():
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    captions = [
        "The man's dog doesn't run; it cannot, and they're gonna wait...",
        'A "STOP" sign (red) on Main St. at 3:30 p.m. in the U.S.',
        "Two 1,000-piece puzzles cost $5.50 -- 20% off!",
        "A black/white T-shirt, b&w photos and an AT&T van at six o'clock.",
        "The girls' café isn’t open.It rains?!",
    ]
    expected = PTBTokenizer().tokenize({index: [{"caption": text}] for index, text in enumerate(captions)})
    assert [tokenize(text) for text in captions] == [group[0].split() for group in expected.values()]


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("一只狗在跑。", "一 只 狗 在 跑"),
        ("「コーヒー」を2杯、iPhoneで", "コ ー ヒ ー を 2 杯 iphone で"),
        ("สุนัขวิ่ง", "สุ นั ข วิ่ ง"),
        ("एक कुत्ता दौड़ता है।", "एक कुत्ता दौड़ता है"),
        ("개가 달린다.", "개가 달린다"),
        ("«Собака» бежит — быстро", "собака бежит быстро"),
        ("كَلب يركض، بسرعة؟", "كَلب يركض بسرعة"),
        ("¿Un cafe\u0301?", "un café"),
    ],
)
def test_other_scripts(caption, tokens):
    assert tokenize(caption) == tokens.split()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("coco_magic", [56.8203, 12.8778, 39.8795, 49.2887]),
        ("flickr30k_retrieval", [38.4609, 5.1966, 27.6043, 9.9522]),
    ],
)
def test_real_outputs_get_their_recorded_scores(shared_data, name, expected):
    rows = json.loads((shared_data / f"scored/captions/{name}.json").read_text(encoding="utf-8"))
    scores = score_captions([row["prediction"] for row in rows], [row["captions"] for row in rows])
    assert [scores[key] for key in ("bleu1", "bleu4", "rouge_l", "cider")] == pytest.approx(
        expected, abs=0.02
    )
