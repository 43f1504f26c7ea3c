"""`kaug caption`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer
from tqdm.auto import tqdm

from kaug_hf.cli.options import Knowledge, MaxNewTokens, Model
from kaug_hf.data.images import find_images
from kaug_hf.errors import InputError
from kaug_hf.inference.loading import OWN, load
from kaug_hf.inference.outputs import JsonLines, Output, Sidecars
from kaug_hf.inference.photos import caption_files


def caption(
    paths: Annotated[list[str], typer.Argument(help="Photos, folders or globs.")],
    model: Model = None,
    knowledge: Knowledge = OWN,
    prompt: Annotated[
        str | None, typer.Option(help="KAug's instruction, or a captioner's first words.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="A JSON Lines file to add to.")] = None,
    sidecar: Annotated[bool, typer.Option("--sidecar", help="Write photo.txt beside each photo.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing captions.")] = False,
    batch_size: Annotated[int | None, typer.Option(min=1)] = None,
    max_new_tokens: MaxNewTokens = None,
) -> None:
    """Caption photos. A rerun with --output or --sidecar does only what is missing."""
    images = find_images(paths)
    sidecars: list[Output] = [Sidecars(images, overwrite)] if sidecar else []
    outputs = sidecars + ([JsonLines(output, overwrite)] if output else []) or [Output()]
    missing = [image for image in images if any(out.needs(image) for out in outputs)]
    if kept := len(images) - len(missing):
        print(f"{kept} photo(s) already have captions; --overwrite replaces them", file=sys.stderr)
    if not missing:
        return
    options = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    results = caption_files(*load(model, knowledge), missing, prompt, batch_size, **options)
    progress = tqdm(results, total=len(missing), unit=" photos", disable=len(missing) == 1 or None)
    with ExitStack() as stack:
        for out in outputs:
            stack.enter_context(closing(out))
        failures = sum(not _record(image, result, outputs) for image, result in progress)
    if failures:
        raise typer.Exit(1)


def _record(image: Path, result: str | InputError, outputs: list[Output]) -> bool:
    with tqdm.external_write_mode():
        if isinstance(result, InputError):
            print(f"kaug: {result}", file=sys.stderr)
            return False
        for out in outputs:
            if out.needs(image):
                out.write(image, result)
    return True
