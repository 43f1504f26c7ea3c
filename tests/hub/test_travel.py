import json
import shutil

import fake_hub
import pytest
import tiny
import transformers as tf

import kaug_hf


def caption(checkpoint, photo):
    return tf.pipeline("image-to-text", model=str(checkpoint))(str(photo))[0]["generated_text"]


def test_remote_code_survives_load_save_load(kaug_checkpoint, python, tmp_path):
    (photo,) = tiny.save_photos(tmp_path, [0])
    python(f"""
        from transformers import AutoModel, AutoProcessor
        AutoProcessor.from_pretrained({kaug_checkpoint!r}, trust_remote_code=True).save_pretrained("copy")
        AutoModel.from_pretrained({kaug_checkpoint!r}, trust_remote_code=True).save_pretrained("copy")
    """)
    printed = python("""
        import json
        from transformers import pipeline
        pipe = pipeline("image-to-text", model="copy", trust_remote_code=True)
        pipe.save_pretrained("again")
        print(json.dumps(pipe("0.png")))
    """)
    expected = caption(kaug_checkpoint, photo)
    assert json.loads(printed) == [{"generated_text": expected}]
    assert caption(tmp_path / "again", photo) == expected
    files = [file for file in (tmp_path / "again").rglob("*") if file.is_file()]
    assert [file.name for file in files if file.suffix == ".py"] == ["modeling_kaug_hf.py"]
    assert {file.suffix for file in files} == {".py", ".json", ".jinja", ".safetensors", ".parquet"}


def test_a_newer_checkpoint_asks_for_an_upgrade(kaug_checkpoint, tmp_path):
    config = shutil.copytree(kaug_checkpoint, tmp_path / "new") / "config.json"
    assert json.loads(config.read_text())["format_version"] == 2
    config.write_text(json.dumps({**json.loads(config.read_text()), "format_version": 99}))
    with pytest.raises(kaug_hf.InputError, match=r"format 99.*upgrade kaug_hf"):
        kaug_hf.load(config.parent)


@pytest.mark.hub
def test_stores_and_models_go_through_the_hub_privately(kaug_checkpoint, python, store, tmp_path):
    (photo,) = tiny.save_photos(tmp_path, [0])
    with fake_hub.serve() as hub:
        printed = python(
            f"""
            import json, kaug_hf, torch
            from transformers import pipeline
            model, processor = kaug_hf.load({kaug_checkpoint!r}, dtype=torch.float32)
            model.knowledge.push_to_hub("me/words")
            processor.push_to_hub("me/kaug")
            model.push_to_hub("me/kaug")
            model.save_pretrained("saved", push_to_hub=True, repo_id="me/saved")
            store = kaug_hf.KnowledgeStore.from_pretrained("me/words")
            assert torch.equal(store.keys, model.knowledge.keys)
            try:
                kaug_hf.load("me/typo")
            except kaug_hf.InputError as error:
                message = str(error)
            print(json.dumps([store.texts, pipeline("image-to-text", model="me/kaug")("0.png"), message]))
            """,
            **fake_hub.environment(hub, tmp_path / "home"),
        )
    texts, captions, message = json.loads(printed)
    assert texts == store.texts
    assert captions == [{"generated_text": caption(kaug_checkpoint, photo)}]
    assert message.startswith("model me/typo is not a folder")
    assert [repo.private for repo in hub.repos.values()] == [True] * 3
    assert "knowledge/entries.parquet" in hub.repos["me/saved"].files
    assert b"10 entries" in hub.repos["me/words"].files["README.md"]
