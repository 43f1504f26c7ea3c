"""What a release saved opens in every later one. The files in `formats/` are never rewritten."""

from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor

from kaug_hf import KnowledgeStore

VERSION_1, VERSION_2 = (Path(__file__).parent / "formats" / name for name in "12")


@pytest.mark.parametrize(
    ("version", "family", "options"),
    [
        *((VERSION_1, family, {}) for family in ("kaug", "haav", "xmodal_ctx")),
        *((VERSION_2, adapter, {"base": VERSION_1 / adapter}) for adapter in ("kaug", "haav")),
        (VERSION_2, "clmiu", {}),
    ],
)
def test_a_checkpoint_gives_the_logits_that_it_gave(version, family, options):
    model, report = AutoModel.from_pretrained(
        version / family, dtype=torch.float32, output_loading_info=True, **options
    )
    inputs = AutoProcessor.from_pretrained(version / family)(
        images=[tiny.photo(0)], text="A", return_tensors="pt"
    )
    output = model.generate(**inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
    assert not any(report.values())
    torch.testing.assert_close(
        output.logits[0], load_file(version / "logits.safetensors")[family], atol=1e-3, rtol=0
    )


def test_a_version_1_store_is_whole():
    store = KnowledgeStore.from_pretrained(VERSION_1 / "kaug" / "knowledge")
    assert store.texts == ["dog", "A cat rests.", "Rex"]
    assert store.entries([0])[0].aliases == ("hound",)
    assert (store.source_images, store.photo_ids) == ({"1.jpg": [1]}, {2})
    assert store.search(store.photos.keys.float(), 1).scores.item() == pytest.approx(1, abs=0.01)
