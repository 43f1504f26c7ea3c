"""The `Trainer` for KAug's adapters."""

from typing import Any

import torch

from kaug_hf.modeling.kaug import hosts
from kaug_hf.training.base import Trainer


def upcast_trained(model: torch.nn.Module) -> None:
    """Small steps would round to nothing in half precision."""
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()


class KAugTrainer(Trainer):
    """Validates by the answers' loss, and can give the connector a learning rate of its own."""

    connector_learning_rate: float | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        upcast_trained(self.model)
        for module in self.model.modules():
            if hasattr(module, "cast_input_dtype_enabled"):
                # PEFT would copy each layer's input to float32, only for autocast to round it again.
                module.cast_input_dtype_enabled = not (self.args.bf16 or self.args.fp16)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new and self.connector_learning_rate:
            connector = set(
                self.model.host.get_submodule(hosts.parts(self.model.host).connector).parameters()
            )
            groups = []
            for group in optimizer.param_groups:
                for inside, rate in ((False, group["lr"]), (True, self.connector_learning_rate)):
                    if weights := [weight for weight in group["params"] if (weight in connector) == inside]:
                        groups.append({**group, "params": weights, "lr": rate})
            optimizer.param_groups = groups
        return optimizer
