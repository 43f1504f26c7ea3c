"""What `explain` finds out, as plain data."""

from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from kaug_hf.explain.page import render
from kaug_hf.inference.outputs import replace_file

Box = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the photo


class Tile(NamedTuple):
    box: Box
    weight: float


@dataclass
class Word:
    """A word of the text. What a family cannot say about it is left empty.

    Args:
        probability: The model's probability of the word, after the words before it.
        probability_without: The same with knowledge off.
        views: HAAV's weight for each view.
        tiles: How much each part of the photo counted.
        concepts: CLMIU's attention to each concept.
    """

    text: str
    probability: float
    probability_without: float | None = None
    views: dict[str, float] = field(default_factory=dict)
    tiles: list[Tile] = field(default_factory=list)
    concepts: dict[str, float] = field(default_factory=dict)

    @property
    def box(self) -> Box | None:
        """The part of the photo that counted most."""
        best = max(self.tiles, key=lambda tile: tile.weight, default=None)
        return best.box if best and best.weight > 0 else None


class Match(NamedTuple):
    text: str
    score: float
    used: bool  # whether it reached the model


class RegionMatches(NamedTuple):
    name: str
    box: Box
    matches: list[Match]


class Graph(NamedTuple):
    concepts: list[str]
    seeds: int  # the first so many were retrieved, and the rest are their neighbours
    edges: list[tuple[int, str, int]]


@dataclass(repr=False)
class Explanation:
    """A caption or answer, and where it came from. A notebook shows it as a page.

    Args:
        text_without: What the model writes with knowledge off. None if it has none, or needs it.
        hint: What KAug's language model was told.
    """

    photo: Image.Image
    name: str
    family: str
    question: str | None
    text: str
    words: list[Word]
    text_without: str | None = None
    hint: str | None = None
    regions: list[RegionMatches] = field(default_factory=list)
    graph: Graph | None = None

    def to_html(self) -> str:
        """One page with no script, which loads nothing."""
        return render(self)

    def save(self, path: str | Path) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        replace_file(Path(path), [self.to_html()])

    def __repr__(self) -> str:
        return f"Explanation({self.text!r})"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and ids apart from the notebook's.
        style = "width:100%;height:820px;border:0;resize:vertical"
        return (
            f'<iframe title="Explanation" sandbox style="{style}" srcdoc="{escape(self.to_html())}"></iframe>'
        )
