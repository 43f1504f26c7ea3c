import json

import pytest
import tiny
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import normalize

from kaug_hf import HAAVModel
from kaug_hf.errors import InputError
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.encoders.openclip import OpenClipVision
from kaug_hf.knowledge.regions import patch_coverage, regions_of
from kaug_hf.knowledge.retriever import Retriever

TEXTS = ["a dog", "a red bus on a wet street"]
TIMM_SIGLIP = {
    "timm_model_name": "vit_base_patch16_siglip_224",
    "timm_pool": "map",
    "timm_proj": "none",
    "image_size": 80,
    "timm_model_kwargs": {"embed_dim": 32, "depth": 1, "num_heads": 2, "img_size": 80},
}
NATIVE_VIT = {"image_size": 32, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8}


def encode(retriever, images):
    return retriever(retriever.pixels(images)).queries


def test_crop_boxes_are_the_papers():
    boxes = [region.pixel_box(641, 480) for region in regions_of(["whole", "five", "nine"])]
    assert len(boxes) == 15
    assert boxes[:3] == [(0, 0, 641, 480), (0, 0, 385, 288), (256, 0, 641, 288)]
    assert boxes[5] == (128, 96, 513, 384)
    assert boxes[6:9] == [(0, 0, 256, 192), (192, 0, 448, 192), (384, 0, 641, 192)]
    assert boxes[14] == (384, 288, 641, 480)


def test_coverage_matches_a_painted_mask():
    regions = regions_of(["whole", "five", "nine"])
    for region, coverage in zip(regions, patch_coverage(regions, 14), strict=True):
        left, top, right, bottom = region.pixel_box(140, 140)
        mask = torch.zeros(140, 140)
        mask[top:bottom, left:right] = 1
        torch.testing.assert_close(coverage, mask.view(14, 10, 14, 10).mean(dim=(1, 3)).flatten())


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_real_crops_and_texts_match_the_stock_model(name, request):
    folder = request.getfixturevalue(name)
    image = tiny.photo(0, (160, 120))
    retriever = Retriever.from_encoder(folder, mode="crops")
    crops = [image.crop(region.pixel_box(*image.size)) for region in retriever.regions]
    pixels = tf.AutoImageProcessor.from_pretrained(folder)(crops, return_tensors="pt")
    ids = tf.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding="max_length", max_length=64, return_tensors="pt"
    ).input_ids
    stock = tf.AutoModel.from_pretrained(folder)(input_ids=ids, **pixels)
    torch.testing.assert_close(encode(retriever, [image])[0], stock.image_embeds, atol=0.01, rtol=0)
    torch.testing.assert_close(build_store(TEXTS, folder).keys.float(), stock.text_embeds, atol=0.02, rtol=0)


def test_one_pass_is_the_pooling_head_on_the_regions_patches(siglip):
    retriever = Retriever.from_encoder(siglip, mode="one_pass")
    queries, patches = retriever(retriever.pixels([tiny.photo(0)]))
    grid = patches.unflatten(1, (10, 10))
    for number, region in enumerate(retriever.regions):
        left, top, right, bottom = region.pixel_box(10, 10)
        expected = retriever.tower.model.head(grid[:, top:bottom, left:right].flatten(1, 2))
        torch.testing.assert_close(queries[:, number], normalize(expected), atol=1e-4, rtol=0)


def test_patch_means_add_each_regions_mean_patch_to_the_whole_image(siglip):
    retriever = Retriever.from_encoder(siglip)
    queries, patches = retriever(retriever.pixels([tiny.photo(0), tiny.photo(1)]))
    head, grid = retriever.tower.model.head, patches.unflatten(1, (10, 10))
    whole = normalize(head(patches))
    torch.testing.assert_close(queries[:, 0], whole)
    for number, region in enumerate(retriever.regions[1:], 1):
        left, top, right, bottom = region.pixel_box(10, 10)
        own = grid[:, top:bottom, left:right].flatten(1, 2)
        attention = head.attention(head.probe.expand(2, -1, -1), own, own, average_attn_weights=False)[1]
        local = normalize(head((attention.log().mean(1) / 2).softmax(-1) @ own))
        torch.testing.assert_close(queries[:, number], normalize(local + 0.3 * whole), atol=1e-4, rtol=0)


def test_an_encoder_with_no_pooling_head_uses_real_crops(clip, siglip):
    assert Retriever.from_encoder(clip).pixels([tiny.photo(0)]).shape == (1, 15, 3, 40, 40)
    assert Retriever.from_encoder(siglip).pixels([tiny.photo(0)]).shape == (1, 1, 3, 40, 40)


@pytest.mark.parametrize("size", [(1, 1), (3, 5000)])
def test_extreme_shapes(clip, size):
    assert encode(Retriever.from_encoder(clip), [Image.new("RGB", size, "red")]).isfinite().all()


@pytest.mark.parametrize(("vision", "mode"), [(NATIVE_VIT, "crops"), (TIMM_SIGLIP, "patch_means")])
def test_open_clip_matches_its_own_encoders(tmp_path, vision, mode):
    open_clip = pytest.importorskip("open_clip")
    text = {"context_length": 16, "width": 32, "heads": 2, "layers": 1}
    config = {"embed_dim": 32, "vision_cfg": vision, "text_cfg": text}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), tmp_path / "open_clip_model.safetensors")
    name = f"local-dir:{tmp_path}"
    stock, _, transform = open_clip.create_model_and_transforms(name)
    image = tiny.photo(0, (160, 160))

    retriever = Retriever.from_encoder(name)
    queries = encode(retriever, [image])
    assert retriever.config.mode == mode
    expected = stock.eval().encode_image(transform(image)[None], normalize=True)
    torch.testing.assert_close(queries[:, 0], expected, atol=1e-3, rtol=0)
    assert not torch.allclose(queries[:, 6], queries[:, 14])
    expected = stock.encode_text(open_clip.get_tokenizer(name)(TEXTS), normalize=True)
    torch.testing.assert_close(build_store(TEXTS, name).keys.float(), expected, atol=0.02, rtol=0)

    HAAVModel.from_encoder(name, {"mode": mode}, hidden_size=16).save_pretrained(tmp_path / "model")
    torch.testing.assert_close(
        encode(tf.AutoModel.from_pretrained(tmp_path / "model").retriever, [image]), queries
    )


def test_open_clips_salience_is_its_mean_attention_logit():
    pytest.importorskip("open_clip")
    settings = {"embed_dim": 32, "patch_dim": 32, "vision_cfg": TIMM_SIGLIP, "quick_gelu": False}
    tower, patches = OpenClipVision(settings), torch.randn(2, 25, 32)
    head, seen = tower.model.trunk.attn_pool, []
    for part in (head.q_norm, head.k_norm):
        part.register_forward_hook(lambda _, __, output: seen.append(output))
    head(patches)
    expected = (seen[0] @ seen[1].mT * head.scale).mean(1)[:, 0]
    torch.testing.assert_close(tower.salience(patches).log_softmax(-1), expected.log_softmax(-1))


def test_bad_encoders_are_named(tmp_path):
    with pytest.raises(InputError, match="missing does not exist"):
        Retriever.from_encoder(tmp_path / "missing")
    tf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="is a bert model; use a CLIP or SigLIP"):
        Retriever.from_encoder(tmp_path)
