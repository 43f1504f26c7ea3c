"""Example photos, named after their folder: `rex/*.jpg` teaches "rex"."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.folders import find_images
from kaug_hf.data.text import clean_text
from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry


def read_photos(path: Path) -> Iterator[Entry]:
    """Read one photo, a folder of photos, or a folder of such folders."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a link's own name is the one to teach)
    root = path if path.is_dir() else path.parent
    groups: defaultdict[Path, list[Path]] = defaultdict(list)
    for photo in find_images(path):
        groups[root if photo.parent == root else root / photo.relative_to(root).parts[0]].append(photo)
    if root in groups and len(groups) > 1:
        raise InputError(
            f"{root} holds both photos ({groups[root][0].name}) and folders of photos, so the names to teach "
            "are unclear; move each photo into the folder of its name"
        )
    for folder, photos in groups.items():
        yield Entry(clean_text(folder.name.replace("_", " ")), "name", photos=tuple(photos))
