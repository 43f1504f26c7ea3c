import re
from collections import Counter

import pytest

from kaug_hf import KnowledgeStore
from kaug_hf.knowledge.bundled.vocabulary import everyday_entries
from kaug_hf.knowledge.sources.wordnet import DEFAULT_FOLDER

pytestmark = pytest.mark.skipif(not DEFAULT_FOLDER.is_dir(), reason="needs wordnet-base")


@pytest.fixture(scope="module")
def entries():
    pytest.importorskip("wordfreq")
    pytest.importorskip("wordsegment")
    return everyday_entries()


@pytest.fixture(scope="module")
def owners(entries):
    return {word: entry for entry in entries for word in (entry.text, *entry.aliases)}


def test_is_mostly_objects(entries):
    types = Counter(entry.type for entry in entries)
    assert 5000 <= len(entries) <= 6000
    assert 200 <= types["attribute"] <= 500 and 200 <= types["action"] <= 500


def test_no_word_occurs_twice(entries):
    words = [word.lower() for entry in entries for word in (entry.text, *entry.aliases)]
    assert len(words) == len(set(words))


def test_synonyms_and_spellings_share_an_entry(owners):
    for alias, text in [("automobile", "car"), ("jewellery", "jewelry"), ("rucksack", "backpack")]:
        assert owners[alias].text == text


def test_types_and_order(entries, owners):
    assert [owners[word].type for word in ("kettle", "striped", "singing")] == [
        "object",
        "attribute",
        "action",
    ]
    assert all(entry.text.endswith("ing") for entry in entries if entry.type == "action")
    assert entries.index(owners["door"]) < entries.index(owners["kettle"]) < entries.index(owners["trellis"])


def test_common_compounds_get_in_and_rare_ones_do_not(owners):
    assert {"swimming pool", "washing machine", "T-shirt"} <= set(owners)
    assert not {"house dog", "man of war", "water dog"} & set(owners)


def test_leaves_out_what_a_photo_cannot_show(owners):
    assert not {"entity", "system", "justice", "bacteria", "aspirin", "London", "must"} & set(owners)


def test_guesses_nothing_about_a_person(owners):
    tokens = {token for word in owners for token in re.split("[ -]", word.lower())}
    guesses = """asian african indian arab jew jewish muslim christian hindu priest nun monk rabbi imam hijab
    turban burqa cassock gay lesbian transgender obese fat skinny dwarf disabled pregnant wheelchair crutch
    patient breast penis gorilla ape chimpanzee monkey baboon orangutan"""
    assert not tokens & set(guesses.split())


def test_holds_no_word_that_wordnet_marks_as_a_slur(owners):
    # Read apart from the package's parser. 06718862 is WordNet 3.0's "ethnic slur" domain.
    lines = (DEFAULT_FOLDER / "data.noun").read_text().splitlines()
    marked = [line.split() for line in lines if ";u 06718862 n" in line]
    slurs = {word.lower() for f in marked for word in f[4 : 4 + 2 * int(f[3], 16) : 2]}
    assert len(slurs) > 30
    assert not slurs & {token for word in owners for token in (word.replace(" ", "_"), *word.split())}


def test_the_bundled_store_holds_exactly_these_entries(entries):
    store = KnowledgeStore.from_pretrained("bundled")
    assert store.entries(range(len(store))) == entries
