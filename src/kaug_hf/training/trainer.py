"""A `Trainer` that validates by captioning, and keeps the best model whole in its output folder."""

import sys
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm
from transformers import EvalPrediction, TrainerCallback

from kaug_hf.metrics import score_captions
from kaug_hf.modeling.layers.positions import IGNORE
from kaug_hf.training.base import Trainer
from kaug_hf.training.self_critical import CiderReward, self_critical_inputs

_SAMPLES = 3


class _EpochCounter(TrainerCallback):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.dataset.epoch = int(state.epoch or 0)


class CaptionTrainer(Trainer):
    """Takes `CachedCaptions` as its datasets.

    Args:
        self_critical: `generate`'s options for each image's candidates. With them, the loss is self-critical,
            and the collator must keep the references.
    """

    kept_by = "cider"

    def __init__(self, *args: Any, self_critical: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, compute_metrics=self._score, **kwargs)
        self.add_callback(_EpochCounter(self.train_dataset))
        self.search = self_critical
        self._parts: defaultdict[str, list[torch.Tensor]] = defaultdict(list)
        if self_critical is not None:
            self.reward = CiderReward(self.train_dataset.rows["captions"])
            self.model_accepts_loss_kwargs = False  # its loss is a mean over images, not over tokens

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        if self.search is not None:
            with self.accelerator.autocast():
                inputs = self_critical_inputs(
                    self.model, self.processing_class.tokenizer, self.reward, inputs, self.search
                )
        loss, outputs = super().compute_loss(model, inputs, True, **kwargs)
        if self.model.training and self.search is None:
            for name, part in outputs.items():
                if name.endswith("_loss"):
                    self._parts[name].append(part.detach())
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Adds each part of the loss: its mean in this process since the last line."""
        if "loss" in logs:
            logs |= {name: torch.stack(parts).float().mean().item() for name, parts in self._parts.items()}
            self._parts.clear()
        super().log(logs, *args, **kwargs)

    @torch.no_grad()
    def prediction_step(
        self, model: Any, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: Any = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        inputs = self._prepare_inputs(inputs)
        labels, _ = inputs.pop("labels"), inputs.pop("references", None)
        with self.accelerator.autocast():
            return model(**inputs, labels=labels).loss, self.model.generate(**inputs), labels

    def _score(self, output: EvalPrediction) -> dict[str, float]:
        tokenizer, rows = self.processing_class.tokenizer, self.eval_dataset.rows
        ids = np.where(output.predictions == IGNORE, tokenizer.pad_token_id, output.predictions)
        captions = tokenizer.batch_decode(ids, skip_special_tokens=True)
        scores = score_captions(captions, list(rows["captions"]))
        lines = [f"Step {self.state.global_step}: validation CIDEr {scores['cider']:.1f}"]
        for row in range(0, len(rows), -(-len(rows) // _SAMPLES)):
            lines.append(f"  {rows[row]['image_id']}: {captions[row]}")
        if self.is_world_process_zero():
            tqdm.write("\n".join(lines), sys.stderr)
        return scores
