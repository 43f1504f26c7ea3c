"""One thing that a store knows."""

from dataclasses import dataclass
from pathlib import Path

from kaug_hf.data.limits import check_text
from kaug_hf.errors import InputError

# A bare word is far from what dual encoders saw in training, so it is embedded inside a phrase.
TEMPLATES = {
    "object": "a photo of a {}.",
    "attribute": "a photo of something {}.",
    "action": "a photo of someone {}.",
}


@dataclass(frozen=True)
class Entry:
    """A text to retrieve.

    Args:
        text: What the model reads.
        type: `object`, `attribute`, `action`, `caption`, `name`, or any label of your own.
        aliases: Other words by which a question may name the entry.
        photos: Example photos. When given, they find the entry in place of its text.
        source_image: The id of the image that the text describes, which must never retrieve it.
    """

    text: str
    type: str = "text"
    aliases: tuple[str, ...] = ()
    photos: tuple[Path, ...] = ()
    source_image: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", " ".join(check_text(self.text, "a store entry").split()))
        for name in ("aliases", "photos"):
            values = getattr(self, name)
            object.__setattr__(self, name, (values,) if isinstance(values, str | Path) else tuple(values))
        if not self.text:
            raise InputError("a store entry has no text; give it one or remove it")

    @property
    def key_text(self) -> str:
        """The phrase whose embedding finds this entry."""
        return TEMPLATES.get(self.type, "{}").format(self.text)
