"""METEOR and SPICE, by pycocoevalcap's Java scorers."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kaug_hf.errors import InputError, first_line, require
from kaug_hf.metrics.cider import check_aligned
from kaug_hf.metrics.tokenizer import tokenize

JAVA_METRICS = ("meteor", "spice")


class JavaMetric:
    """Making one scores a caption, so that a scorer that cannot run says so before any real work."""

    def __init__(self, name: str) -> None:
        self.name = name.lower()
        if self.name not in JAVA_METRICS:
            raise InputError(f"unknown metric {name}; the optional ones are {' and '.join(JAVA_METRICS)}")
        module = require(f"pycocoevalcap.{self.name}.{self.name}", "java")
        if not shutil.which("java"):
            raise InputError(f"{self.name.upper()} needs Java, which is not on PATH; install a Java runtime")
        if self.name == "spice":
            _check_spice(Path(str(module.__file__)).parent)
        self._scorer: Any = getattr(module, self.name.title())()
        self(["a dog runs"], [["a dog runs on grass"]])

    def __call__(self, predictions: Sequence[str], references: Sequence[Sequence[str]]) -> float:
        check_aligned(predictions, references)
        targets = {index: list(map(_line, group)) for index, group in enumerate(references)}
        candidates = {index: [_line(text)] for index, text in enumerate(predictions)}
        try:
            return 100 * float(self._scorer.compute_score(targets, candidates)[0])
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            if self.name == "meteor":  # its destructor would wait for the lock, and trip on the pipe
                self._scorer.lock.release()
                with suppress(OSError):
                    self._scorer.meteor_p.stdin.close()
            raise InputError(
                f"{self.name.upper()} failed ({first_line(error)}); check `java -version`, or leave it out"
            ) from error


def _line(caption: str) -> str:
    # METEOR is sent one line for each image, with bars between its fields.
    return " ".join(word for word in tokenize(caption) if word != "|")


def _check_spice(folder: Path) -> None:
    # Left to itself, the scorer would fetch its jars over plain HTTP, unasked.
    if not all((folder / "lib" / f"stanford-corenlp-3.6.0{part}.jar").is_file() for part in ("", "-models")):
        raise InputError(
            f"SPICE needs Stanford CoreNLP 3.6.0; put its jar and its models jar in {folder / 'lib'}"
        )
    if not os.access(folder, os.W_OK):
        raise InputError(f"SPICE writes to {folder}, which is read-only; install pycocoevalcap elsewhere")
