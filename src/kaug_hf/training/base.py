"""The `Trainer` under every family: saves that survive a kill, in one process or many."""

import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from transformers.integrations.deepspeed import deepspeed_load_checkpoint
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from transformers.utils import SAFE_WEIGHTS_NAME

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.hub.push import push_folder
from kaug_hf.hub.record import write_record
from kaug_hf.training.output import FROZEN_WEIGHTS, link_frozen, naming_failure, staged

_ONE_FILE = "1000GB"


class Trainer(transformers.Trainer):
    """The stock `Trainer`, with whole step checkpoints, checked saves, and pushes that are private.

    Attributes:
        kept_by: The validation metric, higher being better, whose best model `output_dir` keeps.
        provenance: What the model card says of the training data.
    """

    kept_by: str | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        distributed.join(self.args.use_cpu)
        self.model.refuse_base(Path(self.args.output_dir))
        self.provenance: dict[str, Any] = {}
        self._frozen_file: Path | None = None
        self._unrounded: dict[str, torch.Tensor] = {}

    @property
    def _frozen(self) -> set[str]:
        """Buffers may change, so none is among these."""
        weights = self.model.named_parameters(remove_duplicate=False)
        return {name for name, weight in weights if not weight.requires_grad}

    def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
        result = super().compute_loss(*args, **kwargs)
        if self.model.training:  # DeepSpeed changes the weights within its backward pass
            self._check_finite(result[0] if isinstance(result, tuple) else result, "loss")
        return result

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(*args, **kwargs)
        # Under float16, the loss scaler expects some overflows and skips those steps itself.
        if not (self.args.fp16 or self.is_deepspeed_enabled):
            gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
            self._check_finite(torch.nn.utils.get_total_norm(gradients), "gradient")
        return loss

    def _check_finite(self, value: torch.Tensor, what: str) -> None:
        if not value.isfinite().all():
            step = self.state.global_step + 1
            raise InputError(f"the {what} is {value.sum().item()} at step {step}; lower --learning_rate")

    def best_evaluation(self) -> dict[str, Any] | None:
        return best_evaluation(self.state.log_history, self.kept_by)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        metrics = super().evaluate(*args, **kwargs)
        best = self.best_evaluation()
        if self.is_in_train and best is not None and best["step"] == self.state.global_step:
            self.save_model(_internal_call=True)
        return metrics

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Every process must call this. A failed save leaves the folder's last model loadable."""
        folder = Path(output_dir or self.args.output_dir)
        is_step = folder.name == f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        self.model.refuse_base(folder)
        names = set(self.model.state_dict())
        if self.model.has_adapter:
            names = self.model.adapter_keys()
        elif is_step and (frozen := self._frozen):
            self._frozen_file = self._frozen_file or self._save_frozen(self._weights(frozen))
            names -= frozen
        weights = self._weights(names)
        if self.args.should_save:
            with staged(folder) as staging:
                self.model.save_pretrained(
                    staging, state_dict=weights, **{"max_shard_size": _ONE_FILE} if is_step else {}
                )
                if self.processing_class is not None:
                    self.processing_class.save_pretrained(staging)
                if not is_step:
                    write_record(
                        staging, {**self.provenance, "steps": self.state.global_step}, self._scores()
                    )
                elif self._frozen_file and not self.model.has_adapter:
                    link_frozen(self._frozen_file, staging)
        distributed.wait()
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def _weights(self, wanted: set[str]) -> dict[str, torch.Tensor]:
        gathered: dict[int, torch.Tensor] = {}  # by identity, so that tied weights stay tied
        named = {name: one for name, one in self.model.state_dict(keep_vars=True).items() if name in wanted}
        for name, weight in named.items():
            if name in self._unrounded:
                gathered[id(weight)] = self._unrounded[name]
            elif id(weight) not in gathered:
                value = distributed.whole(weight)
                # Copied, because DeepSpeed keeps many weights in one block of memory.
                gathered[id(weight)] = (
                    value.to("cpu", copy=self.is_deepspeed_enabled)
                    if self.args.should_save
                    else value[None][:0].clone()
                )
        return {name: gathered[id(weight)] for name, weight in named.items()}

    def _save_frozen(self, weights: dict[str, torch.Tensor]) -> Path:
        file = Path(self.args.output_dir, "_frozen", FROZEN_WEIGHTS)
        if self.args.should_save:
            with staged(file.parent) as staging, tempfile.TemporaryDirectory(dir=staging) as whole:
                self.model.save_pretrained(whole, state_dict=weights, max_shard_size=_ONE_FILE)
                Path(whole, SAFE_WEIGHTS_NAME).rename(staging / FROZEN_WEIGHTS)
        return file

    def _scores(self) -> dict[str, float]:
        """The validation scores of the weights as they are now."""
        now = (one for one in reversed(self.state.log_history) if one["step"] == self.state.global_step)
        record: dict[str, Any] = next((one for one in now if "eval_runtime" in one), {})
        return {
            name.removeprefix("eval_"): value
            for name, value in record.items()
            if name.startswith("eval_") and not name.endswith(("runtime", "second", "time", "loss"))
        }

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        with naming_failure(Path(output_dir), RuntimeError):  # what torch.save raises on a full disk
            if not self.is_deepspeed_enabled:
                return super()._save_optimizer_and_scheduler(output_dir)
            self.model_wrapped.save_checkpoint(output_dir, exclude_frozen_parameters=True)
            if self.args.should_save:
                torch.save(
                    self.lr_scheduler.state_dict(), Path(output_dir, transformers.trainer.SCHEDULER_NAME)
                )

    def _save_rng_state(self, output_dir: str) -> None:
        with naming_failure(Path(output_dir), RuntimeError):
            super()._save_rng_state(output_dir)
        distributed.wait()  # the state file, which marks a checkpoint whole, is written next

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if self.model.has_adapter:
            self.model.load_trained(resume_from_checkpoint)
        else:  # what it lacks is frozen, or tied
            self.model.load_state_dict(
                load_file(Path(resume_from_checkpoint, SAFE_WEIGHTS_NAME)), strict=False
            )

    def _prepare_for_training(
        self, max_steps: int, train_dataloader: Any, resume_from_checkpoint: str | None
    ) -> Any:
        if self.is_deepspeed_enabled and not self.model.has_adapter:
            # DeepSpeed will round them, and a later stage would then have to encode every photo again.
            self._unrounded = self._weights(self._frozen)
        # The stock method insists on finding the frozen weights in DeepSpeed's files.
        stock = None if self.is_deepspeed_enabled else resume_from_checkpoint
        prepared = super()._prepare_for_training(max_steps, train_dataloader, stock)
        if resume_from_checkpoint and not stock:
            deepspeed_load_checkpoint(self.model_wrapped, resume_from_checkpoint, load_module_strict=False)
            self._load_optimizer_and_scheduler(resume_from_checkpoint)
        if self.args.world_size > 1:  # the shuffle is settled; dropout and samples should differ
            transformers.set_seed(self.args.seed + self.args.process_index)
        return prepared

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """The repository is made by the push, which makes it private."""

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Only the finished model is pushed."""

    def push_to_hub(
        self, commit_message: str = "Upload the trained model", blocking: bool = True, **options: Any
    ) -> Any:
        """Upload the model, its processor and its card. A new repository is private by default."""
        if self.best_evaluation() is None:
            self.save_model(_internal_call=True)
        if self.is_world_process_zero():
            return push_run(self.args, commit_message=commit_message, run_as_future=not blocking, **options)
        return None


def push_run(args: transformers.TrainingArguments, **options: Any) -> Any:
    """Upload the model in a run's output folder, and nothing else that lies there."""
    folder = Path(args.output_dir)
    given = {"private": args.hub_private_repo, "token": args.hub_token, "revision": args.hub_revision}
    return push_folder(
        folder, args.hub_model_id or folder.absolute().name, only_recorded=True, **given | options
    )


def best_evaluation(log_history: list[dict[str, Any]], metric: str | None) -> dict[str, Any] | None:
    """The record with the highest validation score. On a tie, longer training wins."""
    scored = [record for record in log_history if f"eval_{metric}" in record]
    return max(scored, key=lambda record: (record[f"eval_{metric}"], record["step"]), default=None)
