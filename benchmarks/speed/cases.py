"""The table's rows. A peer comes before the rows that are compared with it."""

import json
from pathlib import Path
from typing import NamedTuple

FAMILIES = {"haav": "HAAV", "xmodal_ctx": "Xmodal-Ctx", "clmiu": "CLMIU"}
CAPTIONERS = ("SmolVLM", "BLIP")
ONE_PHOTO = "{input}/00000.jpg"


class Case(NamedTuple):
    work: str
    interface: str
    kind: str  # of input
    sizes: tuple[int, ...]  # the least that runs, which times start-up; then some, and ten times as many
    call: list[str]  # a command's words, or a function of ours.py or peers.py and its arguments
    peers: tuple[str, ...] = ()


def tenfold(some: int, least: int = 1) -> tuple[int, int, int]:
    return least, some, 10 * some


def all_cases(checkpoints: list[Path]) -> list[Case]:
    cases = [
        Case("SmolVLM", "peer", "photo", tenfold(10), ["peers.smolvlm", "20"]),
        Case("BLIP", "peer", "photo", tenfold(8), ["peers.blip"]),
    ]
    for checkpoint in checkpoints:
        cases += _captioner(checkpoint)
    return cases + _kaug() + _knowledge() + _scoring()


def _captioner(checkpoint: Path) -> list[Case]:
    family, model = json.loads((checkpoint / "config.json").read_text())["model_type"], str(checkpoint)
    name, command = FAMILIES[family], ["caption", "{input}", "--model", model]
    # The families read photos through the same code, so one of them stands for all at the extremes.
    photos = {"photo": 100, "thumbnail": 200, "12 MP": 16} if family == "haav" else {"photo": 32}
    work, some = f"{name} captions", tenfold(16)
    cases = [
        Case(work, "command", kind, tenfold(count), command, CAPTIONERS) for kind, count in photos.items()
    ]
    for kind in [kind for kind in photos if kind != "thumbnail"]:
        cases += [
            Case(work, "pipeline", kind, some, ["ours.pipeline", model], CAPTIONERS),
            Case(work, "`generate`", kind, some, ["ours.generate", model], CAPTIONERS),
        ]
    train = _train(family.replace("_", "-"))
    cases += [
        Case(f"{name} training", "command", "captioned photo", tenfold(24, 8), train),
        Case(f"{name} training", "`Trainer`", "captioned photo", tenfold(24, 2), ["ours.trainer", model]),
    ]
    if family == "haav":
        stock = ["ours.generate", model, "AutoModel"]
        cases.append(Case(work, "`generate`, float32", "photo", tenfold(8), stock, CAPTIONERS))
    if family == "clmiu":
        match = ["match", "{input}", "--text", "a dog on a beach", "--model", model]
        cases.append(Case("CLMIU matching", "command", "photo", some, match))
    return cases


def _train(model: str) -> list[str]:
    return [
        "train",
        "--model",
        model,
        "--dataset",
        "{input}",
        "--output-dir",
        "run",
        "--num_train_epochs",
        "1",
    ]


def _kaug() -> list[Case]:
    work, peer = "KAug captions", ("SmolVLM",)
    cases = [
        Case(work, "command", "photo", tenfold(16), ["caption", "{input}"], peer),
        Case(work, "command", "12 MP", tenfold(4), ["caption", "{input}"], peer),
        Case(work, "pipeline", "thumbnail", tenfold(8), ["ours.pipeline", ""], peer),
    ]
    for size, sizes in (("1", tenfold(2)), ("16", tenfold(8))):
        host = f"host, batch {size}"
        cases += [
            Case(host, "peer", "photo", sizes, ["peers.smolvlm", size, "14"]),
            Case(f"KAug, batch {size}", "`generate`", "photo", sizes, ["ours.kaug", size, "14"], (host,)),
        ]
    pope = ["evaluate", "--benchmark", "pope", "--dataset", "{input}/questions.jsonl"]
    return [
        *cases,
        Case("KAug answer", "command", "12 MP", (1,), ["ask", ONE_PHOTO, "What is happening?"]),
        Case("KAug explanation", "command", "12 MP", (1,), ["explain", ONE_PHOTO, "--output", "report.html"]),
        Case("KAug training", "command", "captioned photo", tenfold(8, 4), _train("kaug")),
        Case("host loop", "peer", "question", tenfold(6), ["peers.questions"]),
        Case("POPE", "command", "question", tenfold(48, 6), pope, ("host loop",)),
    ]


def _knowledge() -> list[Case]:
    texts, photos = (
        ["store", "build", source, "--output", "store"] for source in ("{input}/texts.txt", "{input}")
    )
    cases = [
        Case("text tower", "peer", "text", tenfold(96), ["peers.text_tower"]),
        Case("Store of texts", "command", "text", tenfold(1000), texts, ("text tower",)),
        Case("Store of photos", "command", "photo", tenfold(32), photos),
        Case("Store search", "command", "12 MP", (1,), ["store", "search", "bundled", ONE_PHOTO]),
    ]
    for keys, some in ((20_000, 1200), (200_000, 240)):
        flat = f"FAISS, {keys:,} keys"
        cases += [
            Case(flat, "peer", "query", tenfold(some, 15), ["peers.faiss", str(keys)]),
            Case(
                f"Search, {keys:,} keys",
                "Python",
                "query",
                tenfold(some, 15),
                ["ours.search", str(keys)],
                (flat,),
            ),
        ]
    return cases


def _scoring() -> list[Case]:
    sizes, peer = tenfold(700, 2), ("pycocoevalcap",)
    return [
        Case("pycocoevalcap", "peer", "prediction", sizes, ["peers.pycocoevalcap"]),
        Case("Caption scores", "Python", "prediction", sizes, ["ours.score"], peer),
        Case("Caption scores", "command", "prediction", sizes, ["score", "{input}/predictions.json"], peer),
    ]
