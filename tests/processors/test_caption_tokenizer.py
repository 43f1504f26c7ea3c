import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from kaug_hf.processors.caption_tokenizer import extend_tokenizer, train_tokenizer

ENGLISH = ["A dog runs on the grass .", "Two dogs play , then rest .", "A girl's red T-shirt."]
OTHERS = [
    "一只狗在草地上奔跑。",
    "एक कुत्ता घास पर दौड़ रहा है।",
    "Un garçon naïf à côté de l'église !",
    "Ein Hund läuft über die Straße.",
    "كلب يركض على العشب",
    "สุนัขวิ่งบนหญ้า",
    "개가 달린다 🐕 3.5 km, <eos> <0x41>",
]


def round_trip(tokenizer, text):
    return tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True)


@pytest.fixture(scope="module")
def english():
    return train_tokenizer(ENGLISH, 1000)


@pytest.mark.parametrize("text", OTHERS)
def test_every_script_survives_whether_or_not_it_was_learnt(english, text, tmp_path):
    train_tokenizer(OTHERS, 1000).save_pretrained(tmp_path)
    learnt = AutoTokenizer.from_pretrained(tmp_path)
    assert round_trip(learnt, text) == round_trip(english, text) == text
    assert len(learnt(text).input_ids) < len(english(text).input_ids)
    assert learnt(text).input_ids.count(learnt.eos_token_id) == 1


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.sampled_from("aZé1狗ि<>'-_\\"), min_size=1))
def test_any_word_survives(english, word):
    assert round_trip(english, f"A {word} dog") == f"A {word} dog"


def test_research_spacing_becomes_presentable(english):
    assert round_trip(english, " Two dogs\nplay ,  then .5 rest . ") == "Two dogs play, then .5 rest."


def test_special_ids_are_the_authors(english):
    assert (english.unk_token_id, english.pad_token_id, english.bos_token_id, english.eos_token_id) == (
        0,
        1,
        2,
        3,
    )


def test_vocabulary_stays_within_its_size():
    assert len(train_tokenizer(ENGLISH + OTHERS, 300)) <= 300


def test_extending_adds_whole_words_and_keeps_old_ids(english):
    grown = extend_tokenizer(english, ["A giraffe eats.", "长颈鹿"], limit=100)
    assert grown.tokenize("A giraffe 长颈鹿") == ["▁A", "▁giraffe", "▁长", "颈", "鹿"]
    assert english.get_vocab().items() <= grown.get_vocab().items()
    assert grown(ENGLISH).input_ids == english(ENGLISH).input_ids
