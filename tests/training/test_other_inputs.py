"""Training and evaluating with a detector, precomputed features, unlabelled photos and image keys."""

import json

import captioners
import numpy as np
import pytest
import tiny
import torch
from transformers import AutoModel, pipeline

from kaug_hf import Entry, InputError, KnowledgeStore, build_store
from kaug_hf.data.captions import load_captions
from kaug_hf.data.feature_files import FeatureFiles
from kaug_hf.training import stores
from kaug_hf.training.data import CachedCaptions
from kaug_hf.training.features import FeatureCache
from kaug_hf.training.run import train

h5py = pytest.importorskip("h5py")


@pytest.fixture
def run(siglip, tmp_path):
    photos = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES)
    fixed = {"model": captioners.save_preset(tmp_path / "tiny.json"), "encoder": siglip, "use_cpu": True}
    steps = {
        "max_steps": 2,
        "eval_steps": 2,
        "save_steps": 2,
        "per_device_train_batch_size": 5,
        "bf16": False,
    }

    def start(views=None, **options):
        (tmp_path / "views.json").write_text(json.dumps(views or {}))
        return train(
            photos, tmp_path / "model", views=str(tmp_path / "views.json"), **fixed, **steps, **options
        )

    return start


def write(path, items):
    with h5py.File(path, "w") as file:
        for name, array in items.items():
            file[name] = array
    return path


def test_the_authors_layouts(tmp_path):
    rng = np.random.default_rng(0)
    objects, image, whole, five = (
        rng.random(shape, "float32") for shape in ((7, 6), (4,), (16, 3), (5, 16, 3))
    )
    files = FeatureFiles(
        [
            write(tmp_path / "oscar.hdf5", {"42/obj_features": objects}),
            write(tmp_path / "vis_ctx.hdf5", {"42": image}),
            write(tmp_path / "txt_ctx.hdf5", {"42/whole/features": whole, "42/five/features": five}),
        ]
    )
    views = {"objects": {}, "image": {}, "text_whole": {"k": 12}, "text_five": {"k": 2}}
    found = files.read("val2014/COCO_val2014_000000000042.jpg", views)
    expected = {
        "objects": np.pad(objects, ((0, 43), (0, 0))),
        "image": image,
        "text_whole": whole[None, :12],
        "text_five": five[:, :2],
    }
    torch.testing.assert_close(found, {name: torch.from_numpy(array) for name, array in expected.items()})
    with pytest.raises(InputError, match=r"no features for 43\.jpg"):
        files.read("43.jpg", views)
    with pytest.raises(InputError, match="not an HDF5 file"):
        FeatureFiles([__file__])


def test_precomputed_objects_train_and_evaluate_alike(run, kaug, tmp_path):
    rng = np.random.default_rng(0)
    file = write(tmp_path / "objects.hdf5", {f"{i}/obj_features": rng.random((i + 1, 6)) for i in range(12)})
    views = {"views": {"objects": {"size": 6}, "grid": {"side": 2}}}
    with pytest.raises(InputError, match="give --features"):
        run(views)
    folder = run(views, features=[file]).folder
    command = (
        "evaluate",
        "--benchmark",
        "captions",
        "--dataset",
        tmp_path / "photos",
        "--model",
        folder,
        "--split",
        "train",
        "--json",
    )
    assert json.loads(kaug(*command, "--features", file)[1])["images"] == 12
    assert "the view objects is missing" in kaug(*command)[2]


def test_a_detector_travels_with_its_captioner(run, detr):
    folder = run({"detector": detr, "views": {"objects": {"count": 4}, "text_whole": {"k": 2}}}).folder
    stock = AutoModel.from_pretrained(detr).state_dict()
    torch.testing.assert_close(AutoModel.from_pretrained(folder).detector.model.model.state_dict(), stock)
    assert (
        len(pipeline("image-to-text", model=str(folder))([tiny.photo(0), tiny.photo(1)], batch_size=2)) == 2
    )


def test_unlabelled_photos_feed_the_queue(run, kaug, tmp_path):
    tiny.save_photos(tmp_path / "more", range(8, 20))
    folder = run(unlabelled=tmp_path / "more").folder
    assert AutoModel.from_pretrained(folder).contrast.enqueued == 2 * (5 + 5) * 4
    command = ("evaluate", "--benchmark", "captions", "--dataset", tmp_path / "photos", "--model", folder)
    assert "the store holds captions of 10 evaluated" in kaug(*command)[2]
    assert json.loads(kaug(*command, "--split", "validation", "--json")[1])["images"] == 2


def test_unlabelled_images_leave_the_caption_loss_alone(siglip):
    model, processor = captioners.haav(siglip, **captioners.NO_DROPOUT)
    inputs = processor(captioners.photos(2), captions=["A red dog.", "A cat"])
    alone = model.train()(**inputs)
    mixed = model(**processor(captioners.photos(4)), labels=inputs.labels, unlabelled=2)
    torch.testing.assert_close(mixed.caption_loss, alone.caption_loss)


def test_captions_are_found_by_their_photos(run, siglip, tmp_path, monkeypatch):
    tiny.save_photos(tmp_path / "others", range(100, 130))
    calibrated = build_store(["sky"], siglip, background=tmp_path / "others").calibration
    monkeypatch.setattr(
        stores,
        "build_store",
        lambda *args, **options: build_store(*args, **{**options, "background": calibrated}),
    )
    (tmp_path / "recipe.json").write_text('{"store_keys": "image"}')
    folder = run(recipe=str(tmp_path / "recipe.json")).folder
    model, store = AutoModel.from_pretrained(folder), KnowledgeStore.from_pretrained(folder / "knowledge")
    image_id, (row,) = next(iter(store.source_images.items()))
    query = model.retriever(model.retriever.pixels([tmp_path / "photos" / image_id])).queries[:, 0]
    assert store.search(query, 1).ids.item() == row
    assert store.search(query, 1, [image_id]).ids.item() != row


def test_moved_photos_do_not_retrieve_their_own_captions(siglip, tmp_path):
    model, processor = captioners.haav(siglip, views={"text_whole": {"k": 12}})
    entries = [
        Entry(text, "caption", source_image=f"old/{i}.png") for i, text in enumerate(captioners.SENTENCES)
    ]
    model.set_knowledge(build_store(entries, siglip))
    split = load_captions(captioners.save_dataset(tmp_path / "new", captioners.SENTENCES), False)["train"]
    cache = FeatureCache(tmp_path / "cache", model, processor)
    examples = CachedCaptions(split, cache)
    examples.retrieve(cache, split["image_id"])
    for example in (examples[i] for i in range(12)):
        found = {model.knowledge.texts[i] for i in example["features"]["text_whole_ids"][0] if i >= 0}
        assert found == set(captioners.SENTENCES) - set(example["captions"])


def test_a_file_never_replaces_what_the_retriever_makes(run, tmp_path):
    file = write(tmp_path / "vis_ctx.hdf5", {f"{i}/grid_features": np.ones((9, 32)) for i in range(12)})
    with pytest.raises(InputError, match=r"no view from vis_ctx\.hdf5"):
        run(features=[file])
