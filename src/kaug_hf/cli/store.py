"""`kaug store build` and `kaug store search`."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, TextIO

import typer

from kaug_hf.data.images import open_image
from kaug_hf.data.text import printable
from kaug_hf.errors import InputError
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.retriever import Retriever, RetrieverConfig
from kaug_hf.knowledge.selection import Retrieved, select_entries
from kaug_hf.knowledge.sources import read_source
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.knowledge.store_files import MANIFEST

app = typer.Typer(help="Build and search knowledge stores.", no_args_is_help=True)


@app.command()
def build(
    sources: Annotated[
        list[str], typer.Argument(help="Text, CSV or JSON Lines files, photo folders, datasets.")
    ],
    output: Annotated[Path, typer.Option(help="The store's folder.")],
    encoder: Annotated[str | None, typer.Option(help="A CLIP, SigLIP or open_clip encoder.")] = None,
    extend: Annotated[str | None, typer.Option(help="A store to start from, or `bundled`.")] = None,
    background: Annotated[
        str, typer.Option(help="Ordinary photos to calibrate on, or `none` for plain cosines.")
    ] = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a store in the output.")] = False,
) -> None:
    """Embed sources as a store. After a kill, the same command resumes."""
    if output.is_file():
        raise InputError(f"{output} is a file; a store is a folder, so choose another --output")
    grows_in_place = extend is not None and Path(extend).resolve() == output.resolve()
    if (output / MANIFEST).exists() and not (overwrite or grows_in_place):
        raise InputError(f"{output} already holds a store; add --extend {output} to grow it, or --overwrite")
    work_dir = output / ".building"
    store = build_store(
        _counted(chain(*map(read_source, sources))),
        encoder,
        extend=extend,
        background=None if background == "none" else background,
        work_dir=work_dir,
    )
    store.save_pretrained(output)
    shutil.rmtree(work_dir, ignore_errors=True)
    print(f"Saved {len(store):,} entries in {output}")


def _counted(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Say how the sources were understood, before the wait for their embeddings."""
    types: Counter[str] = Counter()
    for entry in entries:
        types[entry.type] += 1
        yield entry
    print(
        "Read " + ", ".join(f"{count:,} of type {name}" for name, count in types.most_common(8)),
        file=sys.stderr,
    )


@app.command()
def search(
    store: Annotated[str, typer.Argument(help="A store's folder or Hub id, or `bundled`.")],
    image: Annotated[str, typer.Argument(help="A photo's path or URL.")],
    count: Annotated[int, typer.Option("--count", "-k", min=1, help="The most entries to print.")] = 10,
    crops: Annotated[bool, typer.Option("--crops", help="Encode real crops, as the papers do.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object per entry.")] = False,
) -> None:
    """Print what a photo retrieves, best first: text, score, type and region."""
    photo = open_image(image)
    knowledge = KnowledgeStore.from_pretrained(store)
    retriever = Retriever.fastest(knowledge.encoder, mode="crops" if crops else RetrieverConfig.mode)
    (queries,) = retriever(retriever.pixels([photo])).queries
    entries = select_entries(knowledge, queries, retriever.regions, count)
    if not entries:
        print("Nothing in the store matches this photo", file=sys.stderr)
    elif as_json:
        print(*(json.dumps(asdict(entry), ensure_ascii=False) for entry in entries), sep="\n")
    else:
        print_entries(entries, sys.stdout)


def print_entries(entries: list[Retrieved], file: TextIO) -> None:
    width = min(40, max((len(entry.text) for entry in entries), default=0))
    for entry in entries:
        print(
            printable(f"{entry.text:{width}}  {entry.score:5.2f}  {entry.type:9}  {entry.region}"), file=file
        )
