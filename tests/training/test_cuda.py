"""Training on a GPU. The same code runs on the CPU, so that it is known to work when a GPU comes."""

import captioners
import pytest
import torch

import kaug_hf
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.training.run import train

CUDA = pytest.param(
    "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("family", ["haav", "xmodal_ctx", "clmiu"])
def test_a_captioner_trains_in_both_stages_at_the_devices_best_precision(family, device, siglip, tmp_path):
    file = tmp_path / "tiny.json"
    preset = (
        captioners.save_clmiu_preset(file)
        if family == "clmiu"
        else captioners.save_preset(file, model_type=family)
    )
    dataset = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES)
    options = {"max_steps": 2, "eval_steps": 2, "save_steps": 2, "use_cpu": device == "cpu"}
    result = train(dataset, tmp_path / "model", "haav-flickr8k", model=preset, encoder=siglip, **options)
    model, processor = kaug_hf.load(result.folder, device=device)
    assert (model.config.model_type, model.device.type) == (family, device)
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert len(write_texts(model, processor, prepare(processor, captioners.photos(3)))) == 3
