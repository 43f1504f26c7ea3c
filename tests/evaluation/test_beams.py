import json

import captioners
import torch

import kaug_hf
from kaug_hf.inference.generation import prepare, write_texts


def test_a_kaug_checkpoints_own_beams_write_its_captions(kaug_checkpoint, tmp_path):
    model, processor = kaug_hf.load(kaug_checkpoint, dtype=torch.float32, device="cpu")
    model.generation_config.update(num_beams=3, max_new_tokens=8)
    dataset = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES[:3])
    result = kaug_hf.evaluate("captions", model, dataset, processor=processor, output=tmp_path / "run")
    rows = map(json.loads, (tmp_path / "run/predictions.jsonl").read_text(encoding="utf-8").splitlines())
    inputs = prepare(processor, captioners.photos(3))
    beams, greedy = ([text for (text,) in write_texts(model, processor, inputs, num_beams=n)] for n in (3, 1))
    assert result["decoding"] == "3 beams"
    assert [row["prediction"] for row in rows] == beams != greedy
