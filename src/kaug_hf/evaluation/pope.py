"""POPE: yes-or-no questions about which objects are in a photo."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from kaug_hf.data.tables import read_rows
from kaug_hf.errors import InputError
from kaug_hf.evaluation.leaks import refuse_leak
from kaug_hf.inference.generation import BATCH_SIZE, check_answers_questions, prepare, write_texts

INSTRUCTION = "\nAnswer the question using a single word or phrase."
# The parser reads only as far as the first full stop.
_NEW_TOKENS = 16


class Question(NamedTuple):
    image: Path
    text: str
    is_yes: bool


def read_questions(file: str | Path) -> list[Question]:
    """Rows with `image`, `text` and `label`; the photos are in `images/` beside the file."""
    file = Path(file)
    if not file.is_file():
        raise InputError(f"{file} is not a file; give POPE's question file, with images/ beside it")
    questions = []
    for row in read_rows(file, ("text", "question")):
        image, text = row.first(["image"]), row.first(["text", "question"])
        label = str(row.first(["label", "answer"])).strip().lower()
        if not image or not text or label not in ("yes", "no"):
            raise InputError(f"{row.where}: a POPE row needs an image, a text and a label of yes or no")
        path = file.parent / "images" / str(image).strip().replace("\\", "/")
        if not path.is_file():
            raise InputError(f"{row.where}: {path} does not exist; put the photos in images/ beside the file")
        questions.append(Question(path, str(text).strip(), label == "yes"))
    if not questions:
        raise InputError(f"{file} holds no questions; give POPE's question file")
    return questions


def says_yes(answer: str) -> bool:
    """LLaVA's rule: yes, unless the first sentence has the word no or not."""
    return {"No", "no", "not"}.isdisjoint(answer.partition(".")[0].replace(",", "").split(" "))


def score_answers(answers: Sequence[str], labels: Sequence[bool]) -> dict[str, float]:
    said = [says_yes(answer) for answer in answers]
    pairs = list(zip(said, labels, strict=True))
    true_yes = pairs.count((True, True))
    return {
        "accuracy": 100 * (true_yes + pairs.count((False, False))) / len(pairs),
        "precision": 100 * true_yes / max(1, sum(said)),
        "recall": 100 * true_yes / max(1, sum(labels)),
        "f1": 200 * true_yes / max(1, sum(said) + sum(labels)),
        "yes_ratio": 100 * sum(said) / len(pairs),
    }


def answer_questions(
    model: Any, processor: Any, questions: Sequence[Question], wrong_knowledge: bool = False
) -> list[str]:
    """The model's answers. With `wrong_knowledge`, each hint is retrieved from another of the photos."""
    check_answers_questions(model)
    photos = list(dict.fromkeys(question.image for question in questions))
    refuse_leak(model.knowledge, dict.fromkeys(photos))
    other = dict(zip(photos, photos[1:] + photos[:1], strict=True))
    if wrong_knowledge and (len(photos) < 2 or model.knowledge is None):
        raise InputError("wrong knowledge needs a store and at least two photos; leave the option out")
    # Neighbouring questions about one photo share its encoding.
    order = sorted(range(len(questions)), key=lambda i: questions[i].image)
    answers = [""] * len(questions)
    with tqdm(total=len(questions), desc="Answering", unit=" questions", delay=1) as progress:
        for start in range(0, len(order), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            paths = [questions[i].image for i in rows]
            inputs = prepare(processor, paths, [questions[i].text + INSTRUCTION for i in rows])
            if wrong_knowledge:
                inputs["retriever_pixel_values"] = model.retriever.pixels([other[path] for path in paths])
            texts = write_texts(model, processor, inputs, max_new_tokens=_NEW_TOKENS, do_sample=False)
            for i, (text,) in zip(rows, texts, strict=True):
                answers[i] = text
            progress.update(len(rows))
    return answers


def evaluate_pope(
    model: Any, processor: Any, questions: Sequence[Question], wrong_knowledge: bool = False
) -> dict[str, Any]:
    answers = answer_questions(model, processor, questions, wrong_knowledge)
    return {
        **score_answers(answers, [question.is_yes for question in questions]),
        "questions": len(questions),
        "unclear_answers": sum(not answer.lower().startswith(("yes", "no")) for answer in answers),
        "prompt": "{question}" + INSTRUCTION,
        "parser": "llava",
    }
