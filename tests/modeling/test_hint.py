"""The hint's wording, on the bundled store, with queries that lie on chosen words."""

import pytest
import tiny
import torch
from torch.nn.functional import normalize

from kaug_hf import KAugConfig, KnowledgeStore
from kaug_hf.knowledge.regions import regions_of
from kaug_hf.modeling.kaug.hint import HintWriter
from kaug_hf.processors.text import last_question


@pytest.fixture(scope="module")
def hint():
    store = KnowledgeStore.from_pretrained("bundled")
    writer = HintWriter(store, regions_of(["whole"]), tiny.byte_tokenizer(), KAugConfig())

    def run(seen, question, count=1):
        query = normalize(store.keys[[store.texts.index(word) for word in seen]].float().sum(0, keepdim=True))
        return writer.write(writer.choose(query, [last_question(question)], count), 200).text

    return run


def test_what_the_question_names_is_confirmed_only_if_seen(hint):
    assert hint(["zebra"], "Is there a ladder in the photo?") == "The image may contain: zebra.\n"
    assert hint(["zebra"], "is there a zebra").startswith("There is a zebra in the image. ")
    assert hint(["zebra"], "Are the zebras asleep?") == "The image may contain: zebras.\n"
    assert hint(["zebra"], "Describe a zebra.") == "The image may contain: zebra.\n"


def test_a_phrase_needs_all_its_words(hint):
    assert "purple" not in hint(["zebra"], "Is there a purple zebra?")
    assert "There is a purple zebra" in hint(["zebra", "purple"], "Is there a purple zebra?")


def test_near_synonyms_do_not_crowd_the_hint(hint):
    words = (
        hint(["door", "banana"], "Describe it.", count=4).removeprefix("The image may contain: ").split(", ")
    )
    assert sum("door" in word for word in words) == 1
    assert any("banana" in word for word in words)


def test_nothing_matching_gives_no_hint():
    store = KnowledgeStore.from_pretrained("bundled")
    writer = HintWriter(store, regions_of(["whole"]), tiny.byte_tokenizer(), KAugConfig())
    noise = normalize(torch.randn(1, 768, generator=torch.Generator().manual_seed(0)))
    assert writer.choose(noise, [], 4) == []
