"""Word vectors, whose cosines rank a concept's neighbours."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kaug_hf.data.skipped import Skipped
from kaug_hf.data.text import read_lines
from kaug_hf.errors import InputError, first_line, require

DEFAULT_WORD_VECTORS = "sentence-transformers/all-MiniLM-L6-v2"


def word_vectors(terms: Sequence[str], source: str | Path) -> Tensor:
    """Unit vectors (terms, size) from a GloVe text file or a sentence-transformers model."""
    if Path(source).is_file():
        return F.normalize(_glove(terms, Path(source)), dim=-1)
    library = require("sentence_transformers", "graph")
    try:
        model = library.SentenceTransformer(str(source))
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load word vectors {source} ({first_line(error)}); "
            "give a GloVe text file or a sentence-transformers model"
        ) from error
    return torch.from_numpy(model.encode(list(terms), batch_size=256, normalize_embeddings=True))


def _glove(terms: Sequence[str], path: Path) -> Tensor:
    """A phrase is the sum of its words. An unknown word is zeros, and so like no other."""
    wanted = {word for term in terms for word in term.split()}
    known, size, skipped = {}, 0, Skipped()
    for number, line in read_lines(path):
        word, *values = line.split(maxsplit=1)
        if size and word not in wanted:
            continue
        try:
            vector = np.array(" ".join(values).split(), np.float32)
        except ValueError:
            vector = np.empty(0, np.float32)
        if len(vector) > 1 and len(vector) == (size or len(vector)) and np.isfinite(vector).all():
            known[word], size = vector, len(vector)
        elif number > 1 or not word.isdigit():  # word2vec's text files start with their shape
            skipped.add("malformed", f"line {number}")
    if not size:
        raise InputError(f"{path} holds no word vectors; give a text file with a word and its numbers a line")
    skipped.log(path)
    unknown = np.zeros(size, np.float32)
    return torch.from_numpy(np.array([sum(known.get(w, unknown) for w in term.split()) for term in terms]))
