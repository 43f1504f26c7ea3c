"""What `train` asks of a family."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

from transformers import TrainingArguments

from kaug_hf.data.feature_files import FeatureFiles
from kaug_hf.training.base import Trainer


class Sources(NamedTuple):
    """What the user gave besides the recipe. `train` describes each."""

    dataset: str | Path
    cache_dir: Path
    encoder: str | None = None
    features: FeatureFiles | None = None
    unlabelled: str | Path | None = None
    knowledge: str | Path | None = None
    graph: tuple[Path, ...] = ()


class Stage(Protocol):
    """One stage of a recipe, made from a `Recipe` and its `Sources`. Making it loads no weights."""

    def __len__(self) -> int:
        """The training examples."""

    def identity(self) -> dict[str, Any]:
        """What a resumed run must agree on, as JSON."""

    def trainer(self, args: TrainingArguments) -> Trainer:
        """Load the model, and do the frozen work. Every process calls this."""
