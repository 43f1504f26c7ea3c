import pytest

from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.sources.wordnet import DEFAULT_FOLDER, WordNet, read_wordnet

FILES = {
    "data.noun": """\
  1 A licence, which is indented.
00000001 03 n 01 physical_entity 0 004 ~ 02 n 0000 ~ 03 n 0000 ~ 04 n 0000 ~i 05 n 0000 | a thing
00000002 06 n 02 sofa 0 couch 0 001 @ 00000001 n 0000 | a long seat; "sit on the sofa"
00000003 05 n 02 mouse 0 house_mouse 0 000 | a rodent
00000004 06 n 03 mouse a computer_mouse 0 couch 1 000 | a pointing device
00000005 15 n 01 Paris 0 001 @i 00000001 n 0000 | a city
00000006 09 n 01 idea 0 000 | a thought
""",
    "index.noun": """\
  1 A licence.
computer_mouse n 1 0 1 0 00000004
couch n 2 1 @ 2 0 00000002 00000004
house_mouse n 1 0 1 0 00000003
idea n 1 0 1 0 00000006
mouse n 2 0 2 1 00000003 00000004
paris n 1 1 @i 1 0 00000005
physical_entity n 1 1 ~ 1 0 00000001
sofa n 1 1 @ 1 0 00000002
""",
    "data.adj": """\
00000001 00 a 01 chromatic 3 001 & 00000002 s 0000 | having hue
00000002 00 s 02 red 1 ruddy(a) 0 001 & 00000001 a 0000 | like blood
""",
    "index.adj": "chromatic a 1 0 1 0 00000001\nred a 1 0 1 1 00000002\nruddy a 1 0 1 0 00000002\n",
    "data.verb": """\
00000001 38 v 02 sit_down 0 perch 0 000 01 + 02 00 | take a seat
00000002 38 v 01 ride 0 000 01 + 02 00 | travel
""",
    "index.verb": "perch v 1 0 1 0 00000001\nride v 1 0 1 0 00000002\nsit_down v 1 0 1 0 00000001\n",
    "data.adv": "",
    "index.adv": "",
    "noun.exc": "mice mouse\n",
    "verb.exc": "sat sit\nsitting sit\n",
    "cntlist.rev": "mouse%1:05:00:: 1 14\nmouse%1:06:10:: 2 3\nred%5:00:01:chromatic:03 1 43\n",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_reads_physical_nouns_adjectives_and_verbs(folder):
    assert list(read_wordnet(folder)) == [
        Entry("physical entity", "object"),
        Entry("sofa", "object", ("couch",)),
        Entry("mouse", "object", ("house mouse", "computer mouse")),
        Entry("chromatic", "attribute"),
        Entry("red", "attribute", ("ruddy",)),
        Entry("sitting down", "action", ("perching",)),
        Entry("riding", "action"),
    ]


def test_counts_each_meaning(folder):
    wordnet = WordNet(folder)
    assert [wordnet.count("mouse", sense) for sense in wordnet.senses("mouse", "noun")] == [14, 3]
    [red] = wordnet.senses("red", "adj")
    assert (wordnet.count("red", red), wordnet.count("ruddy", red)) == (43, 0)


@pytest.mark.parametrize(
    ("noun", "plural"),
    [("mouse", "mice"), ("berry", "berries"), ("toy", "toys"), ("box", "boxes"), ("snowman", "snowmen")],
)
def test_plurals(folder, noun, plural):
    assert plural in WordNet(folder).plurals(noun)


def test_a_missing_database_says_what_to_install(tmp_path):
    with pytest.raises(InputError, match="apt install wordnet-base"):
        list(read_wordnet(tmp_path))


@pytest.mark.parametrize("damage", [b"00000001 03 n 02 cut", b"", b"\xff\xfe"])
def test_a_damaged_database_is_named(folder, damage):
    (folder / "data.noun").write_bytes(damage)
    with pytest.raises(InputError, match="damaged WordNet"):
        list(read_wordnet(folder))


@pytest.mark.skipif(not DEFAULT_FOLDER.is_dir(), reason="needs wordnet-base")
def test_the_real_database():
    entries = {(entry.text, entry.type): entry for entry in read_wordnet()}
    assert "automobile" in entries["car", "object"].aliases
    assert ("striped", "attribute") in entries
    for action in ("running", "dying", "dyeing", "seeing", "being", "skiing", "arguing", "canoeing"):
        assert (action, "action") in entries
    assert not {("paleface", "object"), ("happiness", "object"), ("Eiffel Tower", "object")} & set(entries)
