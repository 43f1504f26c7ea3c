"""`kaug explain`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from kaug_hf.cli.options import Knowledge, MaxNewTokens, Model
from kaug_hf.errors import InputError
from kaug_hf.explain import explain as explain_photo
from kaug_hf.explain.page import is_report
from kaug_hf.inference.loading import OWN


def explain(
    image: Annotated[str, typer.Argument(help="A photo's path or URL.")],
    output: Annotated[Path, typer.Option(help="The .html file to write.")],
    model: Model = None,
    knowledge: Knowledge = OWN,
    question: Annotated[str | None, typer.Option(help="Explain KAug's answer, not a caption.")] = None,
    max_new_tokens: MaxNewTokens = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is no report.")] = False,
) -> None:
    """Write a page that shows why each word was said."""
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise InputError(f"cannot write a page to {output}; give a file name that ends in .html")
    if output.exists() and not overwrite and output.stat().st_size and not is_report(output):
        raise InputError(f"{output} exists and is not a report; choose another name, or add --overwrite")
    options: dict[str, Any] = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    found = explain_photo(image, model, question=question, knowledge=knowledge, **options)
    found.save(output)
    print(found.text)
    print(f"Saved {output}", file=sys.stderr)
