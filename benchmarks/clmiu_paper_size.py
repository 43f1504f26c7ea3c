"""Pre-training steps of `clmiu-e`, from the real ViT-B/16 and BERT files, on one small batch.

    python benchmarks/clmiu_paper_size.py CHECKPOINT DATASET [STEPS]

The graph and store are those of any CLMIU checkpoint. Every step has the same four photos, holes and swaps,
so the losses are comparable. That shows that each loss trains, not that the model generalises.
"""

import sys
from pathlib import Path

import torch

from kaug_hf import ConceptGraph, KnowledgeStore
from kaug_hf.data.captions import load_captions
from kaug_hf.training.prepare import new_captioner
from kaug_hf.training.presets import load_preset


def main(checkpoint: str, dataset: str, steps: str = "12") -> None:
    torch.manual_seed(0)
    rows = load_captions(dataset)["train"].select(range(4))
    graph = ConceptGraph.from_pretrained(Path(checkpoint, "graph"))
    settings = load_preset("modeling", "clmiu-e")
    del settings["default_recipe"]
    settings |= load_preset("processors", settings.pop("default_views"))
    model, processor = new_captioner(
        settings | {"pretraining": True, "graph_size": graph.embeddings.shape[1]}, rows
    )
    model.set_graph(graph)
    model.set_knowledge(KnowledgeStore.from_pretrained(Path(checkpoint, "knowledge")))
    inputs = processor(list(rows["image"]), captions=[group[0] for group in rows["captions"]])
    labels, features = inputs.pop("labels"), model.eval().read_views(**inputs)
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-4, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.2, total_iters=4)
    print(f"{sum(map(torch.numel, weights)):,} trained weights; grids {inputs.patch_grid.tolist()}")
    for step in range(int(steps) + 1):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16):
            output = model(features=features, labels=labels)
        print(
            step, *(f"{name} {output[f'{name}_loss'].item():.4f}" for name in model.config.losses), flush=True
        )
        if step < int(steps):
            output.loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
