"""The recipes for a GPU, shrunk, on a few photos in the datasets' real layouts."""

import json

import captioners
import pytest
import tiny
import transformers as tf

from kaug_hf.training.presets import load_preset
from kaug_hf.training.run import train


def save_karpathy(folder, name):
    """Andrej Karpathy's split file, with COCO's two photo folders or Flickr30k's one."""
    images = []
    for index, caption in enumerate(captioners.SENTENCES):
        split = ("train", "restval" if name == "coco" else "train", "val", "test")[index % 4]
        place = ("train2014" if split == "train" else "val2014") if name == "coco" else "flickr30k-images"
        file = f"COCO_{place}_{index:012}.jpg" if name == "coco" else f"{1000 + index}.jpg"
        (folder / place).mkdir(parents=True, exist_ok=True)
        tiny.photo(index).save(folder / place / file)
        sentences = [{"raw": text, "tokens": text.lower().split()} for text in (caption, caption[:-7])]
        own = {"filepath": place, "cocoid": index} if name == "coco" else {}
        images.append({"filename": file, "imgid": index, "split": split, "sentences": sentences, **own})
    (folder / f"dataset_{name}.json").write_text(json.dumps({"dataset": name, "images": images}))
    return folder


SHORT = {
    "max_steps": 2,
    "eval_steps": 2,
    "save_steps": 2,
    "warmup_steps": 0,
    "dataloader_num_workers": 0,
    "bf16": False,
}


@pytest.mark.parametrize("name", ["haav-coco", "haav-flickr30k", "xmodal-ctx-coco"])
def test_a_recipe_runs_its_stages_and_captions_a_jpeg(name, siglip, detr, tmp_path):
    sizes = {key: value for key, value in captioners.SIZES.items() if key != "queue_size"}
    shrunk = {**load_preset("training", name), "settings": {**sizes, "detector": detr}}
    (tmp_path / "recipe.json").write_text(json.dumps(shrunk))
    dataset = save_karpathy(tmp_path / "data", name.rpartition("-")[2])
    result = train(dataset, tmp_path / "model", str(tmp_path / "recipe.json"), encoder=siglip, **SHORT)
    assert json.loads((result.folder / "run.json").read_text())["self_critical"]
    captioner = tf.pipeline("image-to-text", model=str(result.folder))
    assert len(captioner.model.knowledge.source_images) == 6
    (photo,) = tiny.save_photos(tmp_path, [99], ".jpg")
    assert captioner(str(photo), generate_kwargs={"min_new_tokens": 2})[0]["generated_text"]
