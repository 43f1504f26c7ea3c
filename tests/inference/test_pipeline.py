import pytest
import tiny
import transformers as tf

import kaug_hf

PHOTOS = [tiny.photo(seed) for seed in range(5)]


@pytest.fixture(scope="module")
def pipe(kaug_checkpoint):
    return tf.pipeline("image-to-text", model=kaug_checkpoint, max_new_tokens=8)


@pytest.mark.parametrize("beams", [1, 3])
def test_batches_equal_single_calls_in_order(pipe, beams):
    singles = [pipe(photo, num_beams=beams) for photo in PHOTOS]
    assert len({single[0]["generated_text"] for single in singles}) == 5
    for batch_size in (1, 2, 8):
        assert pipe(PHOTOS, batch_size=batch_size, generate_kwargs={"num_beams": beams}) == singles


def test_lists_are_batched_unless_streamed(pipe):
    rows = []
    hook = pipe.model.retriever.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    pipe(PHOTOS)
    pipe(PHOTOS[:2], streamer=tf.TextStreamer(pipe.processor.tokenizer))
    next(iter(pipe(photo for photo in PHOTOS)))
    hook.remove()
    assert rows == [5, 1, 1, 1]


def test_several_sequences_are_grouped_by_image(pipe):
    options = {"num_beams": 3, "num_return_sequences": 2}
    together = pipe(PHOTOS[:2], batch_size=2, **options)
    assert [len(group) for group in together] == [2, 2]
    assert together == [pipe(photo, **options) for photo in PHOTOS[:2]]


def test_paths_generators_and_empty_lists(pipe, tmp_path):
    paths = tiny.save_photos(tmp_path, range(3))
    assert list(pipe((path for path in paths), batch_size=2)) == pipe(PHOTOS[:3])
    assert pipe(str(paths[0])) == pipe(images=PHOTOS[0])
    assert pipe([]) == []
    with pytest.raises(kaug_hf.InputError, match=r"nothing\.jpg: no such file"):
        pipe("nothing.jpg")


@pytest.mark.parametrize("kind", tiny.HOSTS)
def test_the_stock_pipeline_answers_as_ours_does(kind, host, store, tmp_path):
    for part in kaug_hf.load(host(kind), store):
        part.save_pretrained(tmp_path)
    options = {"model": str(tmp_path), "dtype": "float32", "max_new_tokens": 6}
    ours = [
        one[0]["generated_text"] for one in tf.pipeline("kaug-caption", **options)(PHOTOS[:2], prompt="Who?")
    ]
    chats = [
        [{"role": "user", "content": [{"type": "image", "image": photo}, {"type": "text", "text": "Who?"}]}]
        for photo in PHOTOS[:2]
    ]
    stock = tf.pipeline("image-text-to-text", **options)
    assert [stock(text=chat, return_full_text=False)[0]["generated_text"].strip() for chat in chats] == ours
    batched = stock(text=chats, return_full_text=False, batch_size=2)
    assert [one[0]["generated_text"].strip() for one in batched] == ours


def test_other_peoples_models_behave_as_before_the_import(host, python, tmp_path):
    tiny.save_photos(tmp_path, [0])
    before, after = python(f"""
        import transformers as tf
        def behaviour():
            pipe = tf.pipeline("image-to-text", model={host("llava")!r})
            answer = pipe("0.png", text="<image>Who?", max_new_tokens=5)
            return [type(pipe), pipe.task, type(pipe.model), type(pipe.processor), answer]
        print(ascii(behaviour()))
        import kaug_hf
        print(ascii(behaviour()))
    """).splitlines()
    assert before == after
    assert "ImageTextToTextPipeline" in after


def test_a_generator_may_reuse_one_file(pipe, tmp_path):
    def frames():
        for photo in PHOTOS[:3]:
            photo.save(tmp_path / "frame.png")
            yield tmp_path / "frame.png"

    assert list(pipe(frames(), batch_size=3)) == pipe(PHOTOS[:3])
