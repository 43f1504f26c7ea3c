"""Name insertion, with a host that recites a script."""

import pytest
import tiny
import torch
from torch.nn.functional import normalize

from kaug_hf import KnowledgeStore
from kaug_hf.knowledge.selection import Retrieved
from kaug_hf.knowledge.store import Photos
from kaug_hf.modeling.kaug.hint import Hint, Item
from kaug_hf.modeling.kaug.naming import NameInserter


@pytest.fixture(scope="module")
def taught():
    """The bundled store, whose entry 0 is taught by a photo that lies on the word "dog"."""
    words = KnowledgeStore.from_pretrained("bundled")
    photo = normalize(words.keys[[words.texts.index("dog")]].float())
    return KnowledgeStore(
        words.table, words.keys, words.encoder, Photos(photo, torch.tensor([0])), words.calibration
    )


def answer(store, prompt, script):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_tokens([" bed", " on"])  # whole words, as a real vocabulary has
    hint = Hint("", [], [Item("Rex", Retrieved(0, "Rex", "name", 0.5, "whole", (0, 0, 1, 1), True))])
    insert = NameInserter(store, tokenizer, [[hint]], [prompt], start=0)
    todo, written = [*tokenizer.encode(script), tokenizer.eos_token_id], []
    while todo:
        scores = torch.zeros(1, len(tokenizer))
        scores[0, todo[0]] = 1
        chosen = insert(torch.tensor([written], dtype=torch.long), scores)
        written.append(int(chosen.argmax()))
        if chosen.isfinite().all() or tokenizer.decode(written[-2:]) == ").":
            todo.pop(0)
    return tokenizer.decode(written, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("prompt", "script", "expected"),
    [
        ("Caption:", "a dog on a mat, by a dog.", "a dog called Rex on a mat, by a dog."),
        ("What is this?", "Dog", "Dog called Rex"),
        ("Caption:", "a dog bed.", "a dog bed (Rex)."),
        ("Caption:", "a dog's hat.", "a dog's hat (Rex)."),
        ("Who is that?", "It is rex, a dog.", "It is rex, a dog."),
        ("Is there a cat?", "No.", "No."),
        ("What colour is it?", "Brown.", "Brown."),
    ],
)
def test_where_the_name_goes(taught, prompt, script, expected):
    assert answer(taught, prompt, script) == expected
