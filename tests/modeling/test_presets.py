"""Every architecture and view preset, shrunk: it runs, trains all its weights, and reloads."""

import captioners
import pytest
import torch
import transformers as tf

from kaug_hf.training.presets import load_preset, preset_names

MODELS = {name: load_preset("modeling", name) for name in preset_names("modeling")}
CLMIU_VIEWS = {preset["default_views"] for preset in MODELS.values() if preset["model_type"] == "clmiu"}
PAIRS = [(model, None) for model in MODELS] + [
    ("haav" if views.startswith("siglip2") else "xmodal-ctx", views)
    for views in preset_names("processors")
    if views not in CLMIU_VIEWS
]


@pytest.mark.parametrize(("model_name", "views_name"), PAIRS)
def test_a_preset_trains_and_reloads(model_name, views_name, siglip, detr, tmp_path):
    settings = load_preset("modeling", model_name)
    default_views = settings.pop("default_views", "siglip2")
    settings |= (
        load_preset("processors", views_name or default_views) | captioners.SIZES | {"view_dropout": 0}
    )
    settings["views"] = {name: view for name, view in settings["views"].items() if "size" not in view}
    for replaced in ("encoder", "vocab_size", "default_recipe", "vision_backbone", "text_backbone"):
        settings.pop(replaced, None)
    if settings["model_type"] == "clmiu":
        for layers in {"graph_layers", "reconstruction_layers"} & set(settings):
            settings[layers] = [min(layer, 2) for layer in settings[layers]]
    if "detector" in settings:
        settings["detector"] = detr
    family = settings.pop("model_type")
    for stage in [{"pretraining": True}] * (family == "clmiu") + [{}]:
        model, processor = getattr(captioners, family)(siglip, **settings, **stage)
        inputs = processor(captioners.photos(3), captions=["A red dog.", "A cat", "A boat"])
        model.train()(**inputs).loss.backward()
        assert [
            name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None
        ] == []
    model.eval().save_pretrained(tmp_path)
    assert torch.equal(tf.AutoModel.from_pretrained(tmp_path)(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize(
    ("encoding", "views_meet"), [("shared", False), ("unshared", False), ("concatenated", True)]
)
def test_views_meet_in_the_encoder_only_when_concatenated(siglip, encoding, views_meet):
    model, processor = captioners.haav(siglip, view_encoding=encoding)
    views = model.read_views(**processor(captioners.photos(1)))
    changed = {**views, "regions": views["regions"].flip(-1)}
    cells = views["grid"].shape[1]
    grid, grid_after = (model.encode(each, None, False).levels[:, :, :cells] for each in (views, changed))
    assert ((grid - grid_after).abs().max().item() > 1e-4) == views_meet


def test_detected_objects_are_the_stock_detectors(siglip, detr):
    model, processor = captioners.haav(siglip, detector=detr, views={"objects": {"count": 5}})
    inputs = processor(captioners.photos(1))
    views = model.read_views(**inputs)
    output = tf.AutoModelForObjectDetection.from_pretrained(detr)(inputs.detector_pixel_values[:, 0])
    (found,) = tf.AutoImageProcessor.from_pretrained(detr).post_process_object_detection(output, 0, [(1, 1)])
    surest = found["scores"].argmax()
    assert views["objects"].shape == (1, 5, 38)
    torch.testing.assert_close(views["objects"][0, 0, 32:36], found["boxes"][surest])
    torch.testing.assert_close(views["objects"][0, 0, :32], output.last_hidden_state[0, surest])
    assert views["objects_mask"].sum() == (found["scores"] >= 0.3).sum().clamp(1, 5)
