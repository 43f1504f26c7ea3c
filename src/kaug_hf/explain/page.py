"""An explanation as one HTML page."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from PIL import Image

from kaug_hf.explain.drawing import draw_graph

if TYPE_CHECKING:
    from kaug_hf.explain.explanation import Explanation, Tile

PHOTO_SIDE = 1024
_FAMILY_NAMES = {"haav": "HAAV", "xmodal_ctx": "Xmodal-Ctx", "clmiu": "CLMIU", "kaug": "KAug"}
_VIEW_NAMES = {"text_whole": "Text, whole", "text_five": "Text, 5 crops", "text_nine": "Text, 9 crops"}
_REGION_SETS = {"whole": "Whole photo", "five": "Large crop", "nine": "Small crop"}


def render(explanation: "Explanation") -> str:
    photo, graph = explanation.photo, explanation.graph
    scale = min(1, PHOTO_SIDE / max(photo.size))  # `thumbnail` can round a thin photo's side to nothing
    width, height = (max(1, round(side * scale)) for side in photo.size)
    photo = photo.resize((width, height), Image.Resampling.LANCZOS)
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=85)  # pixels only: no place, date or camera
    return _template().render(
        vars(explanation),
        family_name=_FAMILY_NAMES[explanation.family],
        jpeg=base64.b64encode(file.getvalue()).decode(),
        width=photo.width,
        height=photo.height,
        drawing=graph and draw_graph(graph),
        attention={
            concept: max((word.concepts[concept] for word in explanation.words), default=0)
            for concept in (graph.concepts if graph else ())
        },
    )


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="kaug explain">' in file.read(200)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda share: "<1%" if share < 0.005 else f"{share:.0%}",
        "view_name": lambda name: _VIEW_NAMES.get(name, name.replace("_", " ").capitalize()),
        "region_name": _region_name,
        "lit": _lit,
    }
    return environment.get_template("page.html")


def _region_name(name: str) -> str:
    region_set, _, place = name.partition("/")
    return ", ".join(filter(None, [_REGION_SETS[region_set], place.replace("-", " ")]))


def _lit(tiles: list["Tile"]) -> list["Tile"]:
    """The tiles that counted for the word, weakest first, with the strongest at 1."""
    most = max(tile.weight for tile in tiles)
    scaled = [tile._replace(weight=round(tile.weight / most, 2)) for tile in tiles if tile.weight > 0]
    return sorted((tile for tile in scaled if tile.weight), key=lambda tile: tile.weight)
