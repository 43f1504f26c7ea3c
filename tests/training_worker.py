"""One of several processes: runs each job in a JSON file, and writes down what it saw."""

import json
import os
import signal
import sys
from pathlib import Path

import torch

from kaug_hf import distributed
from kaug_hf.training.base import Trainer
from kaug_hf.training.run import train


class Interrupted(Exception):
    pass


def run(job):
    stop = job.pop("stop", None)

    def step(trainer, model, *args):
        if stop and trainer.state.global_step == 3:
            distributed.wait()
            if stop == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise Interrupted
        seen.update(
            engine=type(model).__name__,
            stage=model.zero_optimization_stage() if trainer.is_deepspeed_enabled else None,
            processes=torch.distributed.get_world_size(),
            sharded=any(weight.shape == (0,) for weight in trainer.model.parameters()),
            checkpointing=trainer.model.is_activation_checkpointing,
            steps=[*seen.get("steps", []), trainer.state.global_step],
        )
        loss = STEP(trainer, model, *args)
        buffers = trainer.model.named_buffers()
        seen["contrast"] = {
            n: b.double().sum().item() for n, b in buffers if "queue" in n or "momentum_encoder" in n
        }
        return loss

    seen = {}
    Trainer.training_step = step
    try:
        train(**job)
    except Interrupted:
        return
    Path(job["output_dir"], f"seen-{distributed.rank()}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    STEP = Trainer.training_step
    for job in json.loads(Path(sys.argv[1]).read_text()):
        run(job)
    distributed.leave()
