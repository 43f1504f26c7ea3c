"""Fine-tuning KAug. The oracles are the stock processor and model, and rows that are read one at a time."""

import json
import shutil
import time

import captioners
import conversations
import pytest
import tiny
import torch
import transformers as tf
from safetensors.torch import load_file

import kaug_hf
from kaug_hf import Entry
from kaug_hf.data.conversations import Conversation, Photo
from kaug_hf.data.turns import Turn
from kaug_hf.modeling.kaug.hint import HintWriter
from kaug_hf.training.cache import file_digest
from kaug_hf.training.kaug.answers import AnswerTokenizer
from kaug_hf.training.kaug.cache import PhotoCache
from kaug_hf.training.kaug.collator import ConversationCollator
from kaug_hf.training.kaug.examples import own_entries, photos_of, read_examples
from kaug_hf.training.kaug.trainer import KAugTrainer
from kaug_hf.training.run import train

ADAPTER = "adapter_model.safetensors"
QUICK = {"bf16": False, "eval_strategy": "no", "eval_on_start": False, "disable_tqdm": True}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return conversations.save_llava(tmp_path_factory.mktemp("llava"))


@pytest.fixture(scope="module")
def words(tmp_path_factory, store):
    store.save_pretrained(folder := tmp_path_factory.mktemp("words"))
    return folder


def adapted(name, store, **options):
    """With weights as after some training, and no noise."""
    model, processor = kaug_hf.load(name, store, device="cpu", dtype=torch.float32)
    torch.manual_seed(0)
    model.add_lora(4, **options).config.update({"hint_dropout": 0.0, "hint_noise": 0.0})
    for key, weight in model.named_parameters():
        if "lora_B" in key:
            torch.nn.init.normal_(weight, std=0.05)
    return model, processor


def collator(model, processor, examples, folder, max_length=500):
    photos = photos_of(examples)
    digests = {key: file_digest(photo.read()) for key, photo in photos.items()}
    files = PhotoCache(folder, model, processor, len(photos)).encode(photos, digests)
    return ConversationCollator(AnswerTokenizer(model, processor, max_length), files, examples[0][0])


def about(path, *pairs):
    turns = [
        Turn(role, text) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    photos = (Photo(str(path), path.name, lambda: {"path": path}),) if path else ()
    return Conversation(photos, (turns[0]._replace(images=len(photos)), *turns[1:]))


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: weight.grad.clone() for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("kind", tiny.HOSTS)
def test_only_answers_are_scored_after_the_prompt_that_inference_gives(kind, host, store, tmp_path):
    model, processor = adapted(host(kind), store)
    (path,) = tiny.save_photos(tmp_path, [0])
    example = [about(path, ("Is there a dog?", "Is that a boat?"))]
    batch = collator(model, processor, [example], tmp_path)([example])
    answer = batch["labels"][batch["labels"] != -100]
    assert processor.decode(answer).strip() == "Is that a boat?</s>"

    inputs = processor(path, processor.prompt("Is there a dog?"), return_tensors="pt")
    length = inputs.input_ids.shape[1]
    for name in {"input_ids", "knowledge_mask", "qformer_input_ids"} & set(inputs):
        assert batch[name][:, :length].tolist() == inputs[name].tolist()
    forced = model.generate(
        **inputs,
        max_new_tokens=len(answer),
        prefix_allowed_tokens_fn=lambda _, ids: [answer[len(ids) - (1 if kind.endswith("t5") else length)]],
        output_logits=True,
        return_dict_in_generate=True,
    )
    expected = torch.nn.functional.cross_entropy(torch.cat(forced.logits), answer)
    torch.testing.assert_close(model(**batch).loss, expected, atol=1e-4, rtol=0)


def test_every_turn_is_scored_and_the_hint_reads_questions_but_no_answer(host, store, tmp_path, monkeypatch):
    model, processor = adapted(host("llava"), store)
    (path,) = tiny.save_photos(tmp_path, [0])
    example = [about(path, ("Is there a dog?", "Is it a boat?"), ("Is there a kite?", "No <image>"))]
    batch = collator(model, processor, [example], tmp_path)([example])
    assert processor.decode(batch["labels"][batch["labels"] != -100]) == " Is it a boat?</s> No < image></s>"
    asked, choose = [], HintWriter.choose
    monkeypatch.setattr(HintWriter, "choose", lambda *given: asked.extend(given[2]) or choose(*given))
    model(**batch)
    assert asked == ["Is there a dog?", "Is there a kite?"]


@pytest.mark.parametrize(("kind", "connector"), [("idefics3", False), ("llava", True)])
def test_packed_rows_give_the_loss_and_gradients_of_single_rows(kind, connector, host, store, tmp_path):
    model, processor = adapted(host(kind), store, connector=connector)
    one, two = tiny.save_photos(tmp_path, [0, 1])
    same = [about(one, ("Say?", answer)) for answer in ("A dog", "A dog runs", "A cat", "A cat")]
    examples = [
        [*same, about(one, *conversations.PAIRS)],
        [about(None, ("Hi", "Yo"))],
        [about(two, ("So", "No"))],
    ]
    collate = collator(model.train(), processor, examples, tmp_path)
    batch = collate(examples)
    assert ("image" in batch["features"]) != connector
    count = (batch["labels"] != -100).sum()
    singles = [collate([[row]]) | {"loss_only": False} for example in examples for row in example]
    expected = sum(model(**single, num_items_in_batch=count).loss for single in singles)
    wanted = gradients(model, expected)
    assert all(gradient.any() for gradient in wanted.values())

    shapes = []
    model.get_output_embeddings().register_forward_hook(lambda *given: shapes.append(given[2].shape))
    model.activation_checkpointing_enable()
    loss = model(**batch).loss
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradients(model, loss), wanted, atol=1e-5, rtol=1e-3)
    assert len(shapes[0]) == 2 and shapes[0][0] < count  # the captions share the logits of "A "


def test_the_same_modules_run_and_learn_with_no_hint_or_no_image(host, store, tmp_path):
    model, processor = adapted(host("llava"), store, connector=True)
    (path,) = tiny.save_photos(tmp_path, [0])
    examples = [[about(path, ("Say?", "A dog"))], [about(None, ("Hi", "Yo"))]]
    collate, calls = collator(model.train(), processor, examples, tmp_path), []
    for name, module in model.named_modules():
        module.register_forward_hook(lambda *_, name=name: calls[-1].append(name))
    for dropout, example in ((0.0, examples[0]), (1.0, examples[0]), (0.0, examples[1])):
        model.config.hint_dropout = dropout
        calls.append([])
        assert all(
            one.isfinite().all() for one in gradients(model, model(**collate([example])).loss).values()
        )
    assert calls[0] == calls[1] == calls[2]


def test_hints_are_spoilt_at_the_set_rates_and_only_in_training(host, siglip):
    model, processor = adapted(host("idefics3"), kaug_hf.build_store([f"w{i}" for i in range(99)], siglip))
    model.config.update({"hint_dropout": 0.25, "hint_noise": 0.2})
    inputs = dict(processor(tiny.photo(0), "Hi?", return_tensors="pt"))
    inputs["features"] = {"regions": model.retriever(inputs["retriever_pixel_values"]).queries}
    inputs["labels"] = torch.full_like(inputs["input_ids"], -100)
    (clean,) = model.retrieve(**inputs)
    assert all(model.retrieve(**inputs) == [clean] for _ in range(10))
    model.train()
    hints = [model.retrieve(**inputs)[0] for _ in range(300)]
    assert sum(not hint.text for hint in hints) / 300 == pytest.approx(0.25, abs=0.07)
    swapped = [a != b for hint in hints for a, b in zip(hint.entries, clean.entries, strict=False)]
    assert sum(swapped) / len(swapped) == pytest.approx(0.2, abs=0.05)


def test_a_photo_never_retrieves_its_own_captions(host, siglip, tmp_path, monkeypatch):
    texts = [[f"Photo {n}, caption {k} ." for k in range(2)] for n in range(5)]
    folder = captioners.save_dataset(tmp_path / "photos", [pair[:1] for pair in texts])
    names = ["COCO_train2014_0.png", "1.png", "renamed.png", "3.png", "4.png"]
    entries = [Entry(text, "caption", source_image=names[n]) for n in range(5) for text in texts[n]]
    store = kaug_hf.build_store(entries, siglip)
    store.save_pretrained(tmp_path / "store")
    examples = [example for split in read_examples(folder, 5, False, 0) for example in split]
    own = own_entries(examples, store)
    for key, photo in photos_of(examples).items():
        assert sorted(store.texts[row] for row in own[key]) == texts[int(photo.name[0])]

    seen, retrieve = [], kaug_hf.KAugModel.retrieve

    def watch(model, ids, *given, **named):
        hints = retrieve(model, ids, *given, **named)
        seen.extend(zip(model.tokenizer.batch_decode(ids), hints, strict=True))
        return hints

    monkeypatch.setattr(kaug_hf.KAugModel, "retrieve", watch)
    train(
        folder, tmp_path / "out", model=host("idefics3"), knowledge=tmp_path / "store", max_steps=8, **QUICK
    )
    assert sum(len(hint.entries) for _, hint in seen) > 20
    assert not any(entry.text[:8] in text for text, hint in seen for entry in hint.entries)


def test_a_long_conversation_loses_its_end_and_never_its_image(host, store, tmp_path):
    model, processor = adapted(host("llava"), store)
    example = [about(tiny.save_photos(tmp_path, [0])[0], ("Say?", "word " * 200))]
    for limit, length in ((80, 80), (2048, 512), (5, 24)):
        batch = collator(model, processor, [example], tmp_path, limit)([example])
        assert batch["input_ids"].shape[1] == length
        assert model(**batch).loss.isfinite()


def test_instructblip_forgets_old_turns_and_keeps_the_question_and_answer(host, store, tmp_path):
    model, processor = adapted(host("instructblip"), store)
    pairs = [(f"What is number {n}?", f"It is {n}.") for n in range(20)]
    example = [about(tiny.save_photos(tmp_path, [0])[0], *pairs)]
    for limit in (128, 2048):
        batch = collator(model, processor, [example], tmp_path, limit)([example])
        assert processor.decode(batch["labels"][batch["labels"] != -100]) == " It is 19.</s>"
        asked = processor.host.qformer_tokenizer.decode(batch["qformer_input_ids"][0])
        assert asked.endswith("It is 18. Question: What is number 19? Answer:")


def test_one_command_teaches_captions_and_encodes_each_photo_once(
    kaug, kaug_checkpoint, tmp_path, monkeypatch
):
    folder = captioners.save_dataset(tmp_path / "photos", ["red. big"] * 6)
    (folder / "5.png").write_bytes(b"cut")
    encoded, forward = [], tf.Idefics3VisionTransformer.forward
    monkeypatch.setattr(
        tf.Idefics3VisionTransformer, "forward", lambda *a, **k: encoded.append(1) or forward(*a, **k)
    )
    flags = ["--max_steps", 60, "--learning_rate", 0.01, "--bf16", "false", "--save_steps", 60]
    status, _, errors = kaug(
        "train", "--model", kaug_checkpoint, "--dataset", folder, "--output-dir", tmp_path / "out", *flags
    )
    assert status == 0, errors
    assert len(encoded) == 5
    model, processor = kaug_hf.load(tmp_path / "out", dtype=torch.float32)
    assert model.generation_config.num_beams == 3
    model.generation_config.max_new_tokens = 20
    captioner = tf.pipeline("image-to-text", model=model, processor=processor)
    assert captioner(str(folder / "0.png")) == [{"generated_text": "red. big"}]


@pytest.mark.parametrize(
    ("recipe", "kind"),
    [
        ("kaug-llava-1.5-7b", "llava"),
        ("kaug-instructblip", "instructblip"),
        ("kaug-instructblip", "instructblip_t5"),
    ],
)
def test_a_full_size_recipe_runs_shrunk(recipe, kind, host, words, dataset, tmp_path):
    shrunk = {
        "max_steps": 2,
        "per_device_train_batch_size": 1,
        "dataloader_num_workers": 0,
        "warmup_steps": 0,
    }
    train(dataset, tmp_path, recipe, model=host(kind), knowledge=words, lora=4, disable_tqdm=True, **shrunk)
    weights = load_file(tmp_path / ADAPTER)
    stock = tf.AutoModelForImageTextToText.from_pretrained(host(kind)).state_dict()
    moved = [
        (weight - stock[name.removeprefix("host.")].to(torch.bfloat16 if bf16(tmp_path) else weight.dtype))
        .abs()
        .max()
        for name, weight in weights.items()
        if name.removeprefix("host.") in stock
    ]
    # Adam's steps are about as long as the learning rate, which is ten times lower for the connector.
    assert (
        1e-5 < max(moved) < 6e-5 < max(one.abs().max() for name, one in weights.items() if "lora_B" in name)
    )
    photo = str(dataset / "coco/train2017/0.jpg")
    captioner = tf.pipeline("image-to-text", model=str(tmp_path))
    letters = captioner.processor.tokenizer.convert_tokens_to_ids(list("abcdef"))
    (result,) = captioner(photo, max_new_tokens=5, prefix_allowed_tokens_fn=lambda *_: letters)
    assert captioner.model.has_adapter and len(result["generated_text"]) == 6


def bf16(folder):
    return json.loads((folder / "config.json").read_text())["dtype"] == "bfloat16"


def test_a_restart_gives_the_same_weights_and_its_checkpoint_captions(host, words, dataset, tmp_path):
    recipe = tmp_path / "recipe.json"
    recipe.write_text(json.dumps({"lora": {"dropout": 0.1}, "options": {"connector_learning_rate": 0.001}}))
    options = {
        "model": host("llava"),
        "knowledge": words,
        "max_steps": 4,
        "save_steps": 2,
        "save_total_limit": 2,
    }
    options |= {"per_device_train_batch_size": 3, **QUICK}
    train(dataset, tmp_path / "a", str(recipe), **options)
    shutil.copytree(tmp_path / "a/checkpoint-2", tmp_path / "b/checkpoint-2")
    shutil.copy(tmp_path / "a/run.json", tmp_path / "b")
    train(dataset, tmp_path / "b", str(recipe), **options)
    whole, resumed, halfway = (load_file(tmp_path / name / ADAPTER) for name in ("a", "b", "b/checkpoint-2"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    for part in ("lora_A", "lora_B", "multi_modal_projector", "knowledge_tokens"):
        assert any(part in name and not torch.equal(whole[name], halfway[name]) for name in whole)
    captioner = tf.pipeline("image-to-text", model=str(tmp_path / "b/checkpoint-2"))
    assert captioner(tiny.photo(0), min_new_tokens=5, max_new_tokens=5)[0]["generated_text"]

    # Training goes on from an adapter's weights, and leaves its connector alone unless asked.
    train(dataset, tmp_path / "c", model=tmp_path / "a", max_steps=2, learning_rate=1e-5, **QUICK)
    further = load_file(tmp_path / "c" / ADAPTER)
    torch.testing.assert_close(further, whole, atol=3e-5, rtol=0)
    assert all(torch.equal(further[name], whole[name]) == ("projector" in name) for name in whole)


def test_accumulated_batches_train_as_one_does(kaug_checkpoint, dataset, tmp_path):
    (recipe := tmp_path / "recipe.json").write_text('{"settings": {"hint_dropout": 0.0, "hint_noise": 0.0}}')
    options = {"model": kaug_checkpoint, "max_steps": 2, "optim": "sgd", "learning_rate": 0.1, **QUICK}
    for size in (4, 1):
        batches = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 4 // size}
        train(dataset, tmp_path / str(size), str(recipe), max_grad_norm=0, **options, **batches)
    one, many = (load_file(tmp_path / name / ADAPTER) for name in "41")
    assert max(weight.abs().max() for name, weight in one.items() if "lora_B" in name) > 1e-3
    torch.testing.assert_close(many, one, atol=1e-5, rtol=0)


def test_without_knowledge_the_adapter_has_no_store_or_tokens(kaug_checkpoint, dataset, tmp_path):
    train(dataset, tmp_path, model=kaug_checkpoint, knowledge="none", max_steps=1, **QUICK)
    assert all(".lora_" in name for name in load_file(tmp_path / ADAPTER))
    assert tf.AutoModel.from_pretrained(tmp_path).knowledge is None


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"options": {"group": 2}}, "unknown key group"),
        ({"options": {"group_size": 0}}, "above 0"),
        ({"settings": {"hint_dropout": 15}}, "from 0 to 1"),
        ({"lora": {"r": 4}}, "no option r"),
        ({"views": "siglip2"}, "leave out --views"),
    ],
)
def test_a_bad_recipe_is_explained(recipe, message, kaug_checkpoint, dataset, tmp_path):
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    with pytest.raises(kaug_hf.InputError, match=message):
        train(dataset, tmp_path / "out", str(tmp_path / "recipe.json"), model=kaug_checkpoint)


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda",
            marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")],
        ),
    ],
)
def test_lora_steps_on_a_random_llava(device, host, store, tmp_path, capsys):
    """On CUDA it has LLaVA-1.5-7B's sizes and its recipe's settings, and needs a 24 GB card."""
    is_cuda = device == "cuda"
    model, processor = kaug_hf.load(host("llava"), store, device=device)
    if is_cuda:
        config = tf.LlavaConfig(image_token_index=model.host.config.image_token_id)
        with torch.device(device):
            model.host = tf.AutoModelForImageTextToText.from_config(config, dtype=model.dtype)
        assert model.host.num_parameters() > 7e9
        model.config.host_config = model.host.config
        processor.host.image_processor = processor.image_processor = tf.CLIPImageProcessor(
            size=336, crop_size=336
        )
        processor.host.patch_size = 14
    model.add_lora(128, dropout=0.05, connector=True)
    examples = [[about(path, *conversations.PAIRS)] for path in tiny.save_photos(tmp_path, range(4))]
    half = {"bf16": model.dtype == torch.bfloat16, "fp16": model.dtype == torch.float16}
    args = tf.TrainingArguments(
        tmp_path,
        max_steps=3,
        per_device_train_batch_size=4,
        activation_checkpointing=True,
        use_cpu=not is_cuda,
        save_strategy="no",
        remove_unused_columns=False,
        **half,
    )
    args._n_gpu = int(is_cuda)  # or a machine with several would copy the model to each
    trainer = KAugTrainer(model, args, collator(model, processor, examples, tmp_path, 2048), examples)
    start = time.perf_counter()
    loss = trainer.train().training_loss
    assert 0 < loss < 20
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    if is_cuda:
        with capsys.disabled():
            seconds, memory = (time.perf_counter() - start) / 3, torch.cuda.max_memory_allocated() / 2**30
            print(f"\n{torch.cuda.get_device_name()}: {seconds:.2f} s a step of 4, {memory:.1f} GiB at most")
