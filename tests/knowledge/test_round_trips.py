"""Seeded properties of what is saved and read back."""

import unicodedata

import pyarrow as pa
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from kaug_hf import Entry, KnowledgeStore
from kaug_hf.knowledge.calibration import Calibration
from kaug_hf.knowledge.store import Photos
from kaug_hf.knowledge.store_files import SCHEMA
from kaug_hf.processors.caption_tokenizer import extend_tokenizer, train_tokenizer

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=30)
TEXT = st.text(st.characters(codec="utf-8"), max_size=12)
ENTRIES = st.builds(Entry, TEXT.filter(str.split), TEXT, st.tuples(TEXT), source_image=TEXT)
WORDS = st.text(
    st.characters(categories=["L", "M", "N", "So"], exclude_characters="▁"), min_size=1, max_size=6
)
CAPTIONS = st.lists(
    st.lists(WORDS | st.just("<eos>"), min_size=1, max_size=4).map(" ".join), min_size=1, max_size=4
)


@SEEDED
@given(st.lists(ENTRIES, min_size=1, max_size=6), st.booleans(), st.booleans(), st.integers(0, 99))
def test_a_store_reloads_whole(tmp_path_factory, entries, calibrated, has_photos, seed):
    generator = torch.Generator().manual_seed(seed)

    def units(*shape):
        return torch.nn.functional.normalize(torch.randn(*shape, 8, generator=generator), dim=-1)

    columns = zip(*((one.text, one.type, one.aliases, [one.source_image]) for one in entries), strict=True)
    store = KnowledgeStore(
        pa.table(list(map(list, columns)), schema=SCHEMA),
        units(len(entries)),
        "some/encoder",
        Photos(units(2).half(), torch.tensor([0, 0])) if calibrated and has_photos else None,
        Calibration.from_background(units(4, 3), units(4)) if calibrated else None,
    )
    store.save_pretrained(folder := tmp_path_factory.mktemp("store"))
    loaded = KnowledgeStore.from_pretrained(folder)
    assert loaded.entries(range(len(loaded))) == [Entry(one.text, one.type, one.aliases) for one in entries]
    assert (loaded.encoder, loaded.source_images) == (store.encoder, store.source_images)
    search = units(1, 3), 4, [entries[-1].source_image]
    assert all(map(torch.equal, loaded.search(*search), store.search(*search)))


@SEEDED
@given(CAPTIONS, CAPTIONS)
def test_the_caption_tokenizer_spells_anything_and_keeps_its_ids(tmp_path_factory, learnt, later):
    first = train_tokenizer(learnt, 300)
    extend_tokenizer(first, later, 5).save_pretrained(folder := tmp_path_factory.mktemp("tokenizer"))
    grown = AutoTokenizer.from_pretrained(folder)
    for text in (*learnt, *later):
        for writer, reader in ((first, first), (grown, grown), (first, grown)):
            ids = writer(text).input_ids
            assert ids.index(writer.eos_token_id) == len(ids) - 1
            spelt = reader.decode(ids, skip_special_tokens=True)
            assert unicodedata.normalize("NFC", spelt) == unicodedata.normalize("NFC", text)
