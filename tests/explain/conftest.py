import functools
import shutil

import captioners
import pytest
import torch

import kaug_hf


@pytest.fixture(scope="session")
def family(siglip, kaug_checkpoint):
    """A tiny model of the family, and its processor. It writes a few whole words."""

    @functools.cache
    def make(name):
        if name == "kaug":
            model, processor = kaug_hf.load(kaug_checkpoint, device="cpu", dtype=torch.float32)
        else:
            model, processor = getattr(captioners, name)(siglip, tie_word_embeddings=False)
        pieces = processor.tokenizer.batch_decode([[token] for token in range(len(processor.tokenizer))])
        others = [token for token, piece in enumerate(pieces) if not (piece.isascii() and piece.isalpha())]
        model.generation_config.update(max_new_tokens=6, suppress_tokens=others)
        return model, processor

    return make


@pytest.fixture(scope="module")  # its event loop must not outlive the browser tests
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[no_names])
