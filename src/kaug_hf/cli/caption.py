"""`kaug caption`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from kaug_hf import distributed
from kaug_hf.cli.options import Knowledge, MaxNewTokens, Model
from kaug_hf.data.collection import Collection
from kaug_hf.data.text import printable
from kaug_hf.errors import InputError
from kaug_hf.inference.loading import OWN, load
from kaug_hf.inference.outputs import Output, RowFile, Sidecars
from kaug_hf.inference.photos import caption_files

_SECONDS_BETWEEN_LOG_LINES = 30


def caption(
    paths: Annotated[list[str], typer.Argument(help="Photos, folders, globs or datasets.")],
    model: Model = None,
    knowledge: Knowledge = OWN,
    prompt: Annotated[
        str | None, typer.Option(help="KAug's instruction, or a captioner's first words.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="A .jsonl or .csv file to add to.")] = None,
    sidecar: Annotated[bool, typer.Option("--sidecar", help="Write photo.txt beside each photo.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing captions.")] = False,
    split: Annotated[str | None, typer.Option(help="Only this split of a dataset.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Photos captioned at once.")] = None,
    max_new_tokens: MaxNewTokens = None,
) -> bool:
    """Caption photos. A rerun with --output or --sidecar does only what is missing."""
    distributed.join()
    with distributed.main_first():
        photos = Collection(paths, split)
    if sidecar and photos.embedded:
        raise InputError("photos inside a dataset's files have no folder for a sidecar; use --output")
    with ExitStack() as stack:
        # The first process alone reads and writes the outputs.
        outputs: list[Output] = []
        if distributed.rank() == 0:
            outputs += [Sidecars(photos.names, overwrite)] if sidecar else []
            outputs += [stack.enter_context(closing(RowFile(output, overwrite)))] if output else []
            outputs = outputs or [Output()]
        wanted = [name for name in photos.names if any(out.needs(name) for out in outputs)]
        missing = distributed.gather(wanted)[0]
        if outputs and (kept := len(photos.names) - len(missing)):
            print(f"{kept:,} photo(s) already have captions; --overwrite replaces them", file=sys.stderr)
        if not missing:
            return False
        options = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
        results = caption_files(
            *load(model, knowledge), missing, prompt, batch_size, photos.source, **options
        )
        failures = _record(results, len(missing), outputs)
    if outputs and (output or sidecar):
        failed = f"; {failures:,} failed, and a rerun tries them again" if failures else ""
        print(f"Captioned {len(missing) - failures:,} photo(s){failed}", file=sys.stderr)
    return failures > 0


def _record(results: Iterator[tuple[str, str | InputError]], total: int, outputs: list[Output]) -> int:
    """Write each result as it comes, and count the failures."""
    on_screen = sys.stderr.isatty()
    pause = 0 if on_screen else _SECONDS_BETWEEN_LOG_LINES
    bar = tqdm(
        results,
        total=total,
        unit=" photos",
        smoothing=0,  # results come a batch at a time
        miniters=1,
        delay=pause,
        mininterval=pause or 0.1,
        disable=total == 1 or not outputs,
    )
    failures = 0
    for image, result in bar:
        errors = [result] if isinstance(result, InputError) and outputs else []
        with tqdm.external_write_mode() if on_screen else nullcontext():
            for out in outputs:
                try:
                    if isinstance(result, str) and out.needs(image):
                        out.write(image, result)
                except InputError as error:
                    errors.append(error)
            for reason in errors:
                print(f"kaug: {printable(str(reason))}", file=sys.stderr)
        failures += bool(errors)
    return failures
