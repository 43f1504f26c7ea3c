"""Inputs of every kind and size, drawn afresh for each seed from Flickr8k's photos and captions."""

import json
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

SIZES = {"thumbnail": (160, 120), "photo": (640, 480), "12 MP": (4000, 3000)}
OBJECTS = ("dog", "person", "bicycle", "ball", "car", "boat")
_DISTINCT_GIANTS = 10  # they take long to make, and no model remembers a photo


def photos_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.jpg"))


def batches(folder: Path, size: int) -> list[list[Path]]:
    photos = photos_in(folder)
    return [photos[start : start + size] for start in range(0, len(photos), size)]


class Inputs:
    def __init__(self, flickr8k: Path, scratch: Path, seed: int) -> None:
        self.source, self.scratch, self.seed = flickr8k / "images", scratch, seed
        self.captions = defaultdict(list)
        for line in (flickr8k / "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines():
            name, caption = line.split("\t")
            self.captions[name.partition("#")[0]].append(caption)
        self.names = [name for name in self.captions if (self.source / name).exists()]
        random.Random(seed).shuffle(self.names)

    def make(self, kind: str, count: int) -> Path:
        """A folder that holds `count` items of this kind."""
        folder = self.scratch / f"{count} {kind}"
        if folder.exists():
            return folder
        folder.mkdir()
        names = self.names[:count]
        if kind in SIZES:
            self._link_photos(folder, kind, count)
        elif kind == "captioned photo":
            for photo, name in zip(self._link_photos(folder, "photo", count), names, strict=True):
                photo.with_suffix(".txt").write_text("\n".join(self.captions[name]), encoding="utf-8")
        elif kind == "question":
            self._ask(folder, count)
        elif kind == "text":
            texts = dict.fromkeys(text for name in self.names for text in self.captions[name])
            (folder / "texts.txt").write_text("\n".join(list(texts)[:count]), encoding="utf-8")
        elif kind == "prediction":
            rows = [{"prediction": first, "captions": rest} for first, *rest in map(self.captions.get, names)]
            (folder / "predictions.json").write_text(json.dumps(rows))
        elif kind == "query":
            np.save(
                folder / "queries.npy", np.random.default_rng(self.seed).standard_normal((count, 768), "f")
            )
        return folder

    def _ask(self, folder: Path, count: int) -> None:
        """In POPE's format, with six for each photo as there. Only their time is used, not their labels."""
        (folder / "images").mkdir()
        photos = self._link_photos(folder / "images", "photo", -(-count // len(OBJECTS)))
        asked = [(photo.name, f"Is there a {thing} in the image?") for photo in photos for thing in OBJECTS]
        rows = (
            json.dumps({"question_id": number, "image": image, "text": text, "label": "yes"})
            for number, (image, text) in enumerate(asked[:count])
        )
        (folder / "questions.jsonl").write_text("\n".join(rows))

    def _link_photos(self, folder: Path, kind: str, count: int) -> list[Path]:
        links = [folder / f"{number:05}.jpg" for number in range(count)]
        for number, link in enumerate(links):
            link.hardlink_to(self._photo(kind, number % _DISTINCT_GIANTS if kind == "12 MP" else number))
        return links

    def _photo(self, kind: str, number: int) -> Path:
        path = self.scratch / f"{kind}-{number}.jpg"
        if not path.exists():
            with Image.open(self.source / self.names[number]) as photo:
                pixels = np.asarray(photo.convert("RGB").resize(SIZES[kind]))
            # Without a sensor's grain, an enlarged photo would be a small file that decodes too fast.
            grain = np.random.default_rng(number).integers(-6, 7, (*pixels.shape[:2], 1), np.int16)
            Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(path, quality=92)
        return path
