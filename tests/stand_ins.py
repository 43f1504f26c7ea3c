"""Tiny models and datasets, under the names that the docs use."""

import gzip
import json
import shutil
from pathlib import Path

import benchmark_files
import captioners
import conversations
import fake_hub
import tiny
import transformers as tf

import kaug_hf
from kaug_hf.hub.files import read_json
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER
from kaug_hf.modeling.kaug.model import DEFAULT_HOST

HUB_MODELS = {
    DEFAULT_ENCODER: tiny.save_siglip,
    DEFAULT_HOST: lambda folder: tiny.save_host(folder, "idefics3"),
    "llava-hf/llava-1.5-7b-hf": lambda folder: tiny.save_host(folder, "llava"),
    "Salesforce/instructblip-vicuna-7b": lambda folder: tiny.save_host(folder, "instructblip"),
    "facebook/detr-resnet-50": tiny.save_detr,
    "google/vit-base-patch16-224": captioners.save_vit,
    "google-bert/bert-base-uncased": captioners.save_bert,
    "sentence-transformers/all-MiniLM-L6-v2": captioners.save_bert,
}
WORDS = ["dog", "cat", "spoon", "wine glass", "tree", "boat"]
# Each noun is common enough to become one of CLMIU's concepts.
CAPTIONS = [
    [f"The {thing} is {colour}.", f"A {colour} {thing}.", f"The {thing} waits."]
    for colour in ("red", "green", "blue", "white", "black")
    for thing in ("dog", "cat")
]
SPLITS = ["train"] * 6 + ["val"] * 2 + ["test"] * 2
SHORT_RUN = {"max_steps": 1, "warmup_steps": 0, "dataloader_num_workers": 0, "bf16": False}


class HubAndJudge(fake_hub.Handler):
    """Also a chat endpoint, which gives every answer full marks."""

    def do_POST(self):
        if self.path != "/v1/chat/completions":
            return super().do_POST()
        self.rfile.read(int(self.headers["Content-Length"]))
        return self.reply({"choices": [{"message": {"content": "1.0"}}]})


def read_shrunk_preset(file):
    """The package's preset with a tiny model, or its recipe with one step in each stage."""
    preset = read_json(file)
    if "arguments" in preset:
        preset["arguments"] |= SHORT_RUN
    elif "model_type" in preset:
        sizes = captioners.CLMIU_SETTINGS if preset["model_type"] == "clmiu" else captioners.SIZES
        preset |= {name: size for name, size in sizes.items() if name not in ("views", "queue_size")}
        for layers in {"graph_layers", "reconstruction_layers"} & set(preset):
            preset[layers] = [min(layer, 2) for layer in preset[layers]]
    return preset


def publish_models(hub, folder):
    for name, save in HUB_MODELS.items():
        save(saved := folder / name)
        files = filter(Path.is_file, saved.rglob("*"))
        hub.repos[name] = fake_hub.Repo(private=False)
        hub.repos[name].commit({file.relative_to(saved).as_posix(): file.read_bytes() for file in files})


def save_bundled_store(folder):
    background = tiny.save_photos(folder / "background", range(20))
    entries = [kaug_hf.Entry(word, "object") for word in WORDS]
    kaug_hf.build_store(entries, background=background).save_pretrained(folder / "store")
    return folder / "store"


def save_files():
    """Fill the working directory with whatever a page expects its reader to have."""
    _save_photos()
    _save_datasets()
    _save_knowledge()
    _save_judge()
    model, processor = captioners.haav(DEFAULT_ENCODER)
    for name in ("my-captioner", "my-haav", "flickr8k-captioner"):
        model.save_pretrained(name)
        processor.save_pretrained(name)
    for name, knowledge in (("runs/new", "own"), ("runs/old", "none")):
        kaug_hf.evaluate("mme", dataset="MME_Benchmark", knowledge=knowledge, output=name)
    shutil.copytree("runs/new/submission", "mme_results")
    rows = ({"image": f"my_photos/{i}.png", "caption": group[0]} for i, group in enumerate(CAPTIONS))
    benchmark_files.write_rows(Path("captions.jsonl"), rows)


def _save_photos():
    for seed, name in enumerate(["photo.jpg", "new.jpg", "a.jpg", "b.jpg"]):
        tiny.photo(seed).save(name)
    for name in ("holiday", "more/2020", "pets/Rex"):
        tiny.save_photos(Path(name), range(3), ".jpg")
    tiny.save_photos(Path("scans/2020"), range(2), ".tif")
    tiny.save_photos(Path("val2014"), range(3))


def _save_datasets():
    for name in ("photos", "my_photos", "my-photos", "captioned-photos"):
        captioners.save_dataset(Path(name), CAPTIONS)
    for name in ("coco", "flickr8k", "flickr30k"):
        photos = tiny.save_photos(Path(name, "images"), range(len(CAPTIONS)))
        images = [
            {"filename": photo.name, "split": split, "sentences": [{"raw": text} for text in group]}
            for photo, split, group in zip(photos, SPLITS, CAPTIONS, strict=True)
        ]
        Path(name, f"dataset_{name}.json").write_text(json.dumps({"images": images}))
    for folder in (Path(), Path("playground/data")):
        conversations.save_llava(folder, photos=4, text_only=1)
    shutil.copy("llava_v1_5_mix665k.json", "chats.json")
    benchmark_files.pope(Path("pope"))
    benchmark_files.pope(Path(), name="presence.jsonl")
    benchmark_files.mme(Path("MME_Benchmark"))
    benchmark_files.mmvet(Path("mmvet"))
    benchmark_files.coco(Path("coco-sample"))
    Path("synonyms.txt").write_text("dog, puppy\ncat, kitten\nbed\nbus\n")
    # The loopback Hub serves no datasets, and a folder may stand for a Hub id.
    benchmark_files.parquet(Path("owner/dataset"), benchmark_files.hub_rows("flickr8k"))
    benchmark_files.parquet(Path("yerevann/coco-karpathy"), benchmark_files.hub_rows("coco"))


def _save_knowledge():
    Path("birds.txt").write_text("a robin on a fence\na heron in a pond\n")
    Path("parts.csv").write_text("text,type\ntorque wrench,object\n")
    edges = [("RelatedTo", "dog", "cat"), ("HasProperty", "dog", "loyal"), ("IsA", "cat", "pet")]
    Path("conceptnet").mkdir()
    Path("conceptnet/edges.csv").write_text("".join(f"{','.join(edge)}\n" for edge in edges))
    assertions = "".join(f"/a/[]\t/r/{r}\t/c/en/{head}\t/c/en/{tail}\t{{}}\n" for r, head, tail in edges)
    Path("conceptnet-assertions-5.7.0.csv.gz").write_bytes(gzip.compress(assertions.encode()))


def _save_judge():
    """It writes "1" and stops."""
    tokenizer = tiny.byte_tokenizer(chat_template="{{ messages[0]['content'][-20:] }}")
    model = tf.LlamaForCausalLM(tf.LlamaConfig(**tiny.SIZES, vocab_size=len(tokenizer), pad_token_id=0))
    one = tokenizer.convert_tokens_to_ids("1")
    model.generation_config.update(sequence_bias=[[[one], 50.0], [[one, tokenizer.eos_token_id], 100.0]])
    for part in (model, tokenizer):
        part.save_pretrained("a-local-chat-model")
    Path("mmvet_prompt.txt").write_text("Mark the answer from 0.0 to 1.0.")
