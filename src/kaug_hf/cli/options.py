"""Options that several commands share."""

from typing import Annotated

import typer

Model = Annotated[
    list[str] | None,
    typer.Option(
        help="A folder or Hub id: a kaug_hf checkpoint, or a stock VLM to wrap. Repeat it for an ensemble.",
        show_default="SmolVLM",
    ),
]
Knowledge = Annotated[
    str,
    typer.Option(help="A store to use in place of the model's own, `bundled`, or `none`.", metavar="STORE"),
]
MaxNewTokens = Annotated[int | None, typer.Option(min=1, help="The most tokens to write.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
