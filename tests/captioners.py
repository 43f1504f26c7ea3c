"""Tiny captioners and datasets."""

import json

import tiny
import torch
import transformers as tf

from kaug_hf import HAAVConfig, HAAVModel, HAAVProcessor, XmodalCtxModel
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.graph import ConceptGraph
from kaug_hf.modeling.clmiu import CLMIUConfig, CLMIUModel, CLMIUProcessor
from kaug_hf.processors.caption_tokenizer import train_tokenizer
from kaug_hf.training.presets import load_preset

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "decoder_layers": 2,
    "queue_size": 50,
}
VIEWS = {"grid": {"side": 3}, "regions": {}, "text_whole": {"k": 4}, "text_five": {"k": 2}}
CLMIU_SETTINGS = {
    **{name: size for name, size in SIZES.items() if name != "queue_size"},
    "views": {"grid": {"side": 4}, "image": {}},
    "patch_size": 4,
    "image_size": 16,
    "max_image_size": 24,
    "position_side": 4,
    "graph_size": 8,
    "seeds": 2,
    "neighbours": 1,
}
SENTENCES = [
    f"A {colour} {thing} rests."
    for colour in ("red", "green", "blue")
    for thing in ("dog", "cat", "car", "boat")
]
NO_DROPOUT = {name: 0.0 for name in vars(HAAVConfig()) if name.endswith(("dropout", "noise"))}
CLMIU_NO_DROPOUT = {name: 0.0 for name in vars(CLMIUConfig()) if name.endswith("dropout")}


def haav(encoder, family=HAAVModel, **settings):
    """A random model with a store, and its processor."""
    torch.manual_seed(0)
    tokenizer = train_tokenizer(SENTENCES, 400)
    model = family.from_encoder(
        encoder, **{**SIZES, "views": VIEWS, "vocab_size": len(tokenizer), **settings}
    )
    model.set_tokenizer(tokenizer)
    model.set_knowledge(build_store(SENTENCES, encoder))
    processor = HAAVProcessor(
        tokenizer, model.config.retriever_config.pixel_settings, model.config.detector_pixels
    )
    model.fit_features(model.eval().read_views(**processor(photos(8))))
    return model, processor


def xmodal_ctx(encoder, **settings):
    return haav(encoder, XmodalCtxModel, **settings)


def concept_graph(size=8):
    """Four things, three colours as their neighbours, and a node that no edge reaches."""
    names = ["dog", "cat", "car", "boat", "red", "green", "blue", "lamp"]
    edges = [[0, 0, 1], [2, 0, 3], [0, 1, 4], [1, 1, 5], [2, 1, 4], [3, 1, 6], [4, 0, 6]]
    vectors = torch.randn(2, len(names), size, generator=torch.Generator().manual_seed(0))
    return ConceptGraph(
        names,
        {form: node for node, name in enumerate(names[:4]) for form in (name, f"{name}s")},
        [[name, "object"] for name in names[:4]],
        ["RelatedTo", "HasProperty"],
        torch.tensor(edges, dtype=torch.int32),
        *torch.nn.functional.normalize(vectors, dim=-1).half().unbind(),
    )


def clmiu(encoder, **settings):
    """A random model with a graph and a store, and its processor."""
    torch.manual_seed(0)
    tokenizer = train_tokenizer(SENTENCES, 400)
    model = CLMIUModel.from_encoder(encoder, **{**CLMIU_SETTINGS, "vocab_size": len(tokenizer), **settings})
    model.set_tokenizer(tokenizer)
    if model.config.graph_layers:
        model.set_graph(concept_graph(model.config.graph_size))
    model.set_knowledge(build_store(model.graph.store_entries() if model.graph else SENTENCES, encoder))
    processor = CLMIUProcessor(tokenizer, **model.config.processor_settings)
    model.fit_features(model.eval().read_views(**processor(photos(8))))
    return model, processor


def save_vit(folder, kind="vit"):
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(kind, **tiny.SIZES, image_size=16, patch_size=4, initializer_range=0.2)
    model = tf.AutoModel.from_config(config)
    for weight in model.parameters():  # or every norm and layer scale would be the same
        weight.data += torch.randn_like(weight) / 10
    for part in (model, tf.ViTImageProcessor(size={"height": 16, "width": 16})):
        part.save_pretrained(folder)
    return str(folder)


def save_bert(folder):
    torch.manual_seed(0)
    letters = [start + letter for start in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz."]
    words = [word.lower() for sentence in SENTENCES for word in sentence[:-1].split()]
    tokens = dict.fromkeys(["[PAD]", *letters, "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    model = tf.BertForMaskedLM(tf.BertConfig(**tiny.SIZES, vocab_size=len(tokens)))
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / 10
    for part in (model, tf.BertTokenizer({token: index for index, token in enumerate(tokens)})):
        part.save_pretrained(folder)
    return str(folder)


def save_graph_sources(folder):
    """A file of edges for `SENTENCES`, and a GloVe file for its terms."""
    folder.mkdir(parents=True, exist_ok=True)
    graph = concept_graph()
    edges = (
        f"{graph.relations[r]}\t{graph.names[h]}\t{graph.names[t]}\n" for h, r, t in graph.edges.tolist()
    )
    (folder / "edges.tsv").write_text("".join(edges))
    rows = zip(graph.names, graph.word_vectors.tolist(), strict=True)
    (folder / "glove.txt").write_text("".join(f"{name} {' '.join(map(str, row))}\n" for name, row in rows))
    return folder / "edges.tsv", folder / "glove.txt"


def photos(count):
    return [tiny.photo(seed) for seed in range(count)]


def save_dataset(folder, captions, first_seed=0):
    """An image folder with one photo for each caption or list of captions."""
    paths = tiny.save_photos(folder, range(first_seed, first_seed + len(captions)))
    rows = [
        json.dumps({"file_name": path.name, "text": text}) for path, text in zip(paths, captions, strict=True)
    ]
    (folder / "metadata.jsonl").write_text("\n".join(rows), encoding="utf-8")
    return folder


def save_clmiu_preset(path, preset="clmiu", **settings):
    """A CLMIU preset of the package, shrunk. Its backbones, if any, are tiny ones saved beside it."""
    whole = load_preset("modeling", preset) | {
        name: one for name, one in CLMIU_SETTINGS.items() if name != "views"
    }
    for name, save in (("vision_backbone", save_vit), ("text_backbone", save_bert)):
        if name in whole:
            whole[name] = save(path.parent / name)
    for layers in {"graph_layers", "reconstruction_layers"} & set(whole):
        whole[layers] = [min(layer, 2) for layer in whole[layers]]
    path.write_text(json.dumps(whole | settings))
    return str(path)


def save_preset(path, **settings):
    sizes = {k: v for k, v in SIZES.items() if k != "queue_size" or "model_type" not in settings}
    path.write_text(json.dumps({"model_type": "haav", **sizes, **settings}))
    return str(path)
