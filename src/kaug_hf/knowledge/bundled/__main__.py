"""Rebuilds the bundled store from WordNet: `python -m kaug_hf.knowledge.bundled`."""

from pathlib import Path
from typing import Annotated

import typer

from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.bundled.vocabulary import everyday_entries
from kaug_hf.knowledge.store import BUNDLED_FOLDER


def rebuild(
    wordnet: Annotated[Path | None, typer.Option(help="WordNet 3.0's folder.")] = None,
    background: Annotated[Path | None, typer.Option(help="Photos for a new calibration.")] = None,
    output: Path = BUNDLED_FOLDER,
) -> None:
    store = build_store(everyday_entries(wordnet), background=background or "auto")
    store.save_pretrained(output)
    print(f"{store} saved in {output}")


if __name__ == "__main__":
    typer.run(rebuild)
