import json

import captioners
import pytest
import tiny
import torch

import kaug_hf

LONG = {"max_new_tokens": 8, "min_new_tokens": 4}


@pytest.fixture(scope="module")
def folders(siglip, tmp_path_factory):
    saved = []
    for family in (captioners.haav, captioners.xmodal_ctx):
        model, processor = family(siglip, tie_word_embeddings=False)
        model.set_tokenizer(processor.tokenizer)
        saved.append(tmp_path_factory.mktemp("member"))
        model.save_pretrained(saved[-1])
        processor.save_pretrained(saved[-1])
    return saved


def first_step(folders):
    model, processor = kaug_hf.load(folders, dtype=torch.float32)
    output = model.generate(
        **processor(captioners.photos(2)), output_logits=True, return_dict_in_generate=True, **LONG
    )
    return output.logits[0].softmax(-1)


def test_probabilities_are_the_members_mean(folders):
    torch.testing.assert_close(first_step(folders), (first_step(folders[0]) + first_step(folders[1])) / 2)


def test_beams_agree_with_uncached_decoding_and_with_a_lone_member(folders):
    def beams(members, **options):
        model, processor = kaug_hf.load(members, dtype=torch.float32)
        return model.generate(**processor(captioners.photos(3)), num_beams=3, **LONG, **options)

    assert torch.equal(beams(folders), beams(folders, use_cache=False))
    assert torch.equal(beams([folders[0]] * 2), beams(folders[0]))


def test_the_command_takes_several_models(kaug, folders, kaug_checkpoint, tmp_path):
    (photo,) = tiny.save_photos(tmp_path, [0])
    status, out, _ = kaug(
        "caption", photo, "--model", folders[0], "--model", folders[1], "--max-new-tokens", 5
    )
    assert (status, json.loads(out)["image"]) == (0, str(photo))
    assert (
        "only HAAV, Xmodal-Ctx and CLMIU"
        in kaug("caption", photo, "--model", folders[0], "--model", kaug_checkpoint)[2]
    )
