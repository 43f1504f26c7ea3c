"""Does the hint do harm where it has nothing to add? Pictures of text, sums and charts with exact answers.

Usage: python benchmarks/no_harm.py FOLDER [--images 240] [--seed 0]
"""

import io
import json
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import typer
from matplotlib.figure import Figure
from PIL import Image

from kaug_hf.evaluation import Judge, evaluate
from kaug_hf.evaluation.benchmark import SHORT_ANSWER

WORDS = """
apple harbor winter engine garden silver planet bridge coffee market tiger window rocket forest island
pencil butter castle river doctor yellow monday ticket summer office dragon button valley cheese london
""".split()  # noqa: SIM905
PAPERS = (("white", "black"), ("white", "navy"), ("#f3ecd8", "#333333"), ("#1e1e1e", "white"))
PAPERS += (("#234f32", "white"), ("#ffd83d", "black"), ("white", "black"), ("#dcecff", "darkred"))
Questions = list[tuple[str, object]]


def _write(figure: Figure, rng: random.Random, lines: list[str], size: int) -> None:
    paper, ink = rng.choice(PAPERS)
    figure.set_facecolor(paper)
    font = {"family": rng.choice(["sans-serif", "serif", "monospace"]), "size": size, "color": ink}
    figure.text(0.5, 0.5, "\n".join(lines), ha="center", va="center", ma="left", linespacing=1.6, **font)


def sign(figure: Figure, rng: random.Random) -> Questions:
    word, number = rng.choice(WORDS), rng.randrange(10, 999)
    _write(figure, rng, [rng.choice([word.upper(), word.title()]), str(number)], rng.randrange(28, 50))
    return [("What word is written here?", word), ("What number is shown?", number)]


def form(figure: Figure, rng: random.Random) -> Questions:
    labels = rng.sample(["room", "table", "seat", "gate", "page", "floor", "order", "box", "car"], 5)
    fields = dict(zip(labels, rng.sample(range(10, 99), 5), strict=True))
    _write(figure, rng, [f"{label.title()}: {value}" for label, value in fields.items()], 20)
    return [(f"What is the {label} number?", fields[label]) for label in rng.sample(labels, 2)]


def table(figure: Figure, rng: random.Random) -> Questions:
    goods = rng.sample(["pizza", "salad", "soup", "coffee", "cake", "burger", "juice", "sandwich"], 4)
    prices = dict(zip(goods, rng.sample(range(2, 40), 4), strict=True))
    axes = figure.subplots()
    axes.axis("off")
    axes.table(list(prices.items()), colLabels=["Item", "Price"], bbox=(0, 0, 1, 1)).set_fontsize(18)
    return [(f"What is the price of the {good}?", prices[good]) for good in rng.sample(goods, 2)]


def sums(figure: Figure, rng: random.Random) -> Questions:
    b, a = sorted(rng.sample(range(2, 13), 2))
    symbol, value = rng.choice([("+", a + b), ("+", a + b), ("-", a - b), ("×", a * b)])
    _write(figure, rng, [f"{a} {symbol} {b} = ?"], rng.randrange(26, 42))
    return [("What is the answer to the sum?", value), ("What is the first number in the equation?", a)]


def bars(figure: Figure, rng: random.Random) -> Questions:
    values = dict(zip(rng.sample(WORDS, 4), rng.sample(range(5, 95, 6), 4), strict=True))
    axes = figure.subplots()
    axes.bar_label(
        rng.choice([axes.bar, axes.barh])(*zip(*values.items(), strict=True), color=f"C{rng.randrange(9)}")
    )
    asked = rng.choice(list(values))
    return [
        ("Which bar is the largest?", max(values, key=values.get)),
        (f"What is the value of {asked}?", values[asked]),
    ]


def pie(figure: Figure, rng: random.Random) -> Questions:
    first, second = rng.randrange(45, 60), rng.randrange(10, 20)
    shares = dict(
        zip(rng.sample(WORDS, 3), rng.sample([first, second, 100 - first - second], 3), strict=True)
    )
    figure.subplots().pie(shares.values(), labels=list(shares), autopct="%.0f%%", textprops={"size": 13})
    asked = rng.choice(list(shares))
    return [
        ("Which slice is the largest?", max(shares, key=shares.get)),
        (f"What percentage is {asked}?", shares[asked]),
    ]


def line(figure: Figure, rng: random.Random) -> Questions:
    start = rng.randrange(1990, 2020)
    values = dict(zip(map(str, range(start, start + 5)), rng.sample(range(10, 90, 8), 5), strict=True))
    axes = figure.subplots()
    axes.plot(*zip(*values.items(), strict=True), marker="o", color=f"C{rng.randrange(9)}")
    axes.set_title(rng.choice(["Sales", "Visitors", "Rainfall"]))
    return [
        (f"In which year is the value {word}?", pick(values, key=values.get))
        for word, pick in (("highest", max), ("lowest", min))
    ]


def note(figure: Figure, rng: random.Random) -> Questions:
    name, word, hour = (
        rng.choice(["Anna", "Omar", "Lena", "Hugo", "Mei"]),
        rng.choice(WORDS),
        rng.randrange(2, 12),
    )
    lines = [f"Dear {name},", f"we meet at {hour} o'clock.", f"The password is {word}.", "Do not be late."]
    _write(figure, rng, lines, rng.randrange(14, 19))
    return [("What is the password?", word), ("Who is the letter addressed to?", name)]


KINDS: tuple[Callable[[Figure, random.Random], Questions], ...] = (
    sign,
    form,
    note,
    table,
    sums,
    bars,
    pie,
    line,
)


def render(count: int, seed: int) -> Iterator[tuple[str, Image.Image, Questions]]:
    """Each picture's kind, the picture, and its questions with their answers."""
    rng = random.Random(seed)
    for index in range(count):
        figure = Figure((rng.uniform(4.5, 6), rng.uniform(3.2, 4.5)), dpi=100)
        kind = KINDS[index % len(KINDS)]
        questions = kind(figure, rng)
        rng.shuffle(questions)
        figure.savefig(file := io.BytesIO(), format="png")
        yield kind.__name__, Image.open(file).convert("RGB"), questions


class ExactMatch(Judge):
    """Full marks for an answer that has the key as a whole word or number."""

    name = "exact match"

    def reply(self, prompt: str, temperature: float) -> str:
        material = json.loads(prompt[prompt.index("{") :])
        return (
            "1" if re.search(rf"(?<![\w.]){material['key']}\b", material["candidate"], re.IGNORECASE) else "0"
        )


def main(folder: Path, images: int = 240, seed: int = 0) -> None:
    # MM-Vet's layout suits any open questions. Of each pair, one is asked bare and one for a short answer.
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = {}
    for index, (kind, image, questions) in enumerate(render(images, seed)):
        image.save(folder / "images" / f"{index}.png")
        for style, prompt, (question, answer) in zip(
            ("bare", "short"), ("{question}", SHORT_ANSWER), questions, strict=True
        ):
            asked = {"imagename": f"{index}.png", "question": prompt.format(question=question)}
            rows[f"{index}-{style}"] = asked | {"answer": str(answer), "capability": [kind, style]}
    (folder / "mm-vet.json").write_text(json.dumps(rows))
    options = {"compare": True, "wrong_knowledge": False, "max_new_tokens": 20, "batch_size": 32}
    result = evaluate("mmvet", dataset=folder, output=folder / "run", judge=ExactMatch(), **options)
    for kind, found in result["differences"]["on"].items():
        line = "host {baseline:.1f}, with the hint {score:.1f}: {difference:+.1f} ({low:+.1f} to {high:+.1f})"
        print(f"{kind:6} {line.format(**found)}")


if __name__ == "__main__":
    typer.run(main)
