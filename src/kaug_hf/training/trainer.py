"""A `Trainer` that validates by captioning, and keeps the best model whole in its output folder."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from tqdm.auto import tqdm
from transformers import EvalPrediction, Trainer, TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from transformers.utils import SAFE_WEIGHTS_NAME

from kaug_hf.errors import InputError
from kaug_hf.metrics import score_captions
from kaug_hf.modeling.layers.positions import IGNORE
from kaug_hf.training.output import move_into
from kaug_hf.training.self_critical import CiderReward, self_critical_inputs

_FROZEN = ("retriever.", "detector.")
_SAMPLES = 3


class _EpochCounter(TrainerCallback):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.dataset.epoch = int(state.epoch or 0)


class CaptionTrainer(Trainer):
    """Takes `CachedCaptions` as its datasets. Step checkpoints leave out what is frozen, and the store.

    Args:
        self_critical: `generate`'s options for each image's candidates. With them, the loss is self-critical,
            and the collator must keep the references.
    """

    def __init__(self, *args: Any, self_critical: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, compute_metrics=self._score, **kwargs)
        self.add_callback(_EpochCounter(self.train_dataset))
        self.search = self_critical
        if self_critical is not None:
            self.reward = CiderReward(self.train_dataset.rows["captions"])
            self.model_accepts_loss_kwargs = False  # its loss is a mean over images, not over tokens

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if self.search is not None:
            with self.accelerator.autocast():
                inputs = self_critical_inputs(
                    self.model, self.processing_class.tokenizer, self.reward, inputs, self.search
                )
        return super().compute_loss(model, inputs, *args, **kwargs)

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(*args, **kwargs)
        gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
        # Under float16, the loss scaler expects some overflows and skips those steps itself.
        checked = loss if self.args.fp16 else loss + torch.nn.utils.get_total_norm(gradients)
        if not checked.isfinite():
            raise InputError(
                f"the loss or its gradient is {checked.item()} at step {self.state.global_step + 1}; "
                "lower --learning_rate"
            )
        return loss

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

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        metrics = super().evaluate(*args, **kwargs)
        best = best_evaluation(self.state.log_history)
        if self.is_in_train and best is not None and best["step"] == self.state.global_step:
            self.publish()
        return metrics

    def publish(self) -> None:
        """Put the whole model in the output folder. A failed save leaves the last one loadable."""
        with tempfile.TemporaryDirectory(dir=self.args.output_dir, prefix=".saving-") as staging:
            self.save_model(staging, _internal_call=True)
            Path(staging, "training_args.bin").unlink(missing_ok=True)  # a pickle
            move_into(Path(staging), Path(self.args.output_dir))

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        if output_dir is None or Path(output_dir).name != f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}":
            super()._save(output_dir, state_dict)
        elif self.args.should_save:
            weights = (state_dict or self.model.state_dict()).items()
            # Cloned, since safetensors refuses tied weights.
            trained = {name: tensor.clone() for name, tensor in weights if not name.startswith(_FROZEN)}
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            save_file(trained, Path(output_dir, SAFE_WEIGHTS_NAME), {"format": "pt"})

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        missing = [name for name in load_result.missing_keys if not name.startswith(_FROZEN)]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))


def best_evaluation(log_history: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The record with the highest validation CIDEr. On a tie, longer training wins."""
    scored = [record for record in log_history if "eval_cider" in record]
    return max(scored, key=lambda record: (record["eval_cider"], record["step"]), default=None)
