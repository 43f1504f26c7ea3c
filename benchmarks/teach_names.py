"""Teaches invented names with three photos each, then looks for them in all the other photos.

python benchmarks/teach_names.py FOLDER, where FOLDER/metadata.jsonl has `file_name` and `objects`.
"""

import random
from pathlib import Path
from typing import Annotated

import typer

import kaug_hf
from kaug_hf.data.tables import read_rows
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.knowledge.embed import Embedder
from kaug_hf.knowledge.selection import select_entries

NAMES = ("blorp", "quivex", "zanthu", "morvane", "tesk")


def main(
    folder: Path,
    kinds: Annotated[str, typer.Option(help="Five labels.")] = "giraffe,cat,airplane,donut,motorcycle",
    question: str = "What is in this photo?",
    seed: int = 0,
    work_dir: Annotated[Path | None, typer.Option(help="Keeps the photos' embeddings.")] = None,
) -> None:
    labels = {folder / row["file_name"]: row["objects"] for row in read_rows(folder / "metadata.jsonl")}
    taught = dict(zip(NAMES, kinds.split(","), strict=True))
    rng = random.Random(seed)
    examples = {
        name: tuple(rng.sample([photo for photo in labels if kind in labels[photo]], 3))
        for name, kind in taught.items()
    }
    entries = [kaug_hf.Entry(name, "name", photos=photos) for name, photos in examples.items()]
    store = kaug_hf.build_store(entries, extend=kaug_hf.KnowledgeStore.from_pretrained("bundled"))
    model, processor = kaug_hf.load(knowledge=store)
    config, regions = model.config, model.retriever.regions
    found = {
        photo: {
            one.text for one in select_entries(store, queries, regions, config.max_entries, config.min_score)
        }
        for photo, queries in zip(labels, Embedder(store.encoder, work_dir).photos(list(labels)), strict=True)
    }
    print("| Kind | New photos | Retrieved | In the answer | In the caption | Other photos |")
    for name, kind in taught.items():
        new = [photo for photo in labels if kind in labels[photo] and photo not in examples[name]]
        others = [photo for photo in labels if kind not in labels[photo]]
        answers, captions = (
            [
                text
                for (text,) in write_texts(
                    model, processor, prepare(processor, new, prompts), max_new_tokens=48
                )
            ]
            for prompts in ([question] * len(new), None)
        )
        counts = [sum(name in found[photo] for photo in new)]
        counts += [sum(name in text.lower() for text in texts) for texts in (answers, captions)]
        wrong = sum(name in found[photo] for photo in others) / len(others)
        print(f"| {kind} | {len(new)} | {' | '.join(map(str, counts))} | {wrong:.1%} |", flush=True)
        typer.echo("\n".join(f"  {a}  /  {c}" for a, c in zip(answers[:6], captions, strict=False)), err=True)


if __name__ == "__main__":
    typer.run(main)
