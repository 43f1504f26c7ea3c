"""Cards for Hub repositories, written from the files that are pushed."""

from pathlib import Path
from typing import Any

from huggingface_hub import CardData, ModelCard
from jinja2 import Environment, PackageLoader

from kaug_hf.data.layouts import HUB_ID
from kaug_hf.hub.files import read_json
from kaug_hf.hub.record import read_record

CARD_FILE = "README.md"
_START, _END = "<!-- Written by kaug_hf. Each push replaces this part. -->", "<!-- End of kaug_hf's part. -->"
_METRICS = {"cider": "CIDEr", "rouge_l": "ROUGE-L", **{f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}}


def write_card(folder: Path, files: list[str], repo_id: str, earlier: str | None, tags: list[str]) -> str:
    """The repository's card. Of an `earlier` one, whatever its owner wrote is kept."""

    def read(name: str) -> dict[str, Any]:
        return read_json(folder / name) if name in files else {}

    config, store = read("config.json"), read("knowledge/store.json") or read("store.json")
    if earlier and not (config or store):  # a processor joins its model's repository
        return earlier
    record, adapter = read_record(folder, files), config.get("adapter") or {}
    training = record.get("training", {})
    encoder = (config.get("retriever_config") or store).get("encoder")
    bases = [adapter.get("base"), training.get("start"), encoder]
    bases = list(dict.fromkeys(name for name in bases if name and HUB_ID.fullmatch(name)))
    scores = {_METRICS.get(name, name): round(value, 1) for name, value in record.get("scores", {}).items()}
    templates = Environment(loader=PackageLoader(__package__, "."), trim_blocks=True, lstrip_blocks=True)
    templates.filters["code"] = lambda text: f"`{' '.join(str(text).replace('`', ' ').split())}`"
    part = templates.get_template("card.md").render(
        repo_id=repo_id,
        family=config.get("model_type"),
        is_adapter=bool(adapter),
        store=store,
        bases=bases,
        training=training,
        changed=record.get("changed"),
        scores=scores,
    )
    card = ModelCard(earlier or "---\n{}\n---\n", ignore_metadata_errors=True)
    before, _, rest = card.text.partition(_START)
    data = card.data.to_dict()
    kinds = [config["model_type"], "image-captioning"] if config else ["knowledge-store"] * bool(store)
    data |= {
        "library_name": "kaug_hf",
        "tags": list(dict.fromkeys([*data.get("tags", ()), "kaug_hf", *kinds, *tags])),
        "pipeline_tag": "image-to-text" if config else None,
        "base_model": bases or None,
        "model-index": _model_index(repo_id, training.get("dataset", "unnamed"), scores),
    }
    text = f"{before.strip()}\n\n{_START}\n\n{part.strip()}\n\n{_END}\n{rest.partition(_END)[2].lstrip()}"
    return f"---\n{CardData(**data).to_yaml()}\n---\n\n{text.lstrip()}"


def _model_index(repo_id: str, dataset: str, scores: dict[str, float]) -> list[dict[str, Any]] | None:
    result = {
        "task": {"type": "image-to-text"},
        "dataset": {"type": dataset, "name": dataset, "split": "validation"},
        "metrics": [{"type": name.lower(), "name": name, "value": value} for name, value in scores.items()],
    }
    return [{"name": repo_id, "results": [result]}] if scores else None
