"""`kaug convert`."""

from pathlib import Path
from typing import Annotated

import typer

from kaug_hf.convert import authors
from kaug_hf.errors import InputError


def convert(
    weights: Annotated[Path, typer.Argument(help="The authors' .pth file.")],
    output_dir: Annotated[Path, typer.Option(help="Where the model goes.")],
    vocab: Annotated[
        Path | None, typer.Option(help="Their vocab_coco.pkl; without it, words are ids.")
    ] = None,
) -> None:
    """Convert a HAAV or Xmodal-Ctx checkpoint from the authors' code."""
    if output_dir.is_file() or (output_dir / "config.json").exists():
        raise InputError(f"{output_dir} is a file or already holds a model; choose another --output-dir")
    model, processor = authors.convert(weights, vocab)
    processor.save_pretrained(output_dir)
    model.save_pretrained(output_dir)
    views = ", ".join(f"{name} ({size}-d)" for name, size in model.config.view_sizes.items())
    print(f"{output_dir}: {model.config.model_type}, which reads the features {views}")
