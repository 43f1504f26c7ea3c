"""`kaug match`."""

import json
import sys
from typing import Annotated

import typer
from torch import Tensor
from tqdm import tqdm

from kaug_hf.cli.options import Knowledge
from kaug_hf.data.collection import Collection
from kaug_hf.data.text import printable
from kaug_hf.errors import InputError
from kaug_hf.inference.loading import OWN, load
from kaug_hf.inference.photos import in_batches
from kaug_hf.modeling.clmiu.matching import check_matches, match_logits


def match(
    paths: Annotated[list[str], typer.Argument(help="Photos, folders, globs or datasets.")],
    text: Annotated[list[str], typer.Option(help="A description to look for. Repeat it.")],
    model: Annotated[str, typer.Option(help="A CLMIU checkpoint's folder or Hub id.")],
    knowledge: Knowledge = OWN,
    top: Annotated[int | None, typer.Option(min=1, help="Only this many photos for each text.")] = None,
) -> bool:
    """Rank photos by how well a text describes them."""
    photos = Collection(paths, None)
    loaded, processor = load(model, knowledge)
    check_matches(loaded)
    scores: dict[str, Tensor] = {}
    results = in_batches(
        photos.names,
        lambda name: processor.open_image(photos.source(name)),
        lambda images: match_logits(loaded, processor, images, text),
    )
    for name, result in tqdm(results, total=len(photos.names), unit=" photos", smoothing=0, delay=5):
        if isinstance(result, InputError):
            print(f"kaug: {printable(str(result))}", file=sys.stderr)
        else:
            scores[name] = result
    for column, wanted in enumerate(text):
        for name, row in sorted(scores.items(), key=lambda item: -float(item[1][column]))[:top]:
            print(
                json.dumps({"text": wanted, "image": name, "score": round(row[column].sigmoid().item(), 4)})
            )
    return len(scores) < len(photos.names)
