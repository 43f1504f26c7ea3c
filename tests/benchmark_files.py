"""Small benchmarks in their official layouts, and as Parquet with the Hub's columns."""

import io
import json

import datasets
import tiny

MME = [
    (subtask, photo, f"Is it {word}? Please answer yes or no.", label)
    for subtask, photo in (("color", 0), ("color", 1), ("code_reasoning", 2))
    for word, label in (("red", "Yes"), ("blue", "No"))
]
MMVET = [("What is x?", "1<OR>one", ["ocr", "math"]), ("Who?", "a<AND>b", ["rec"]), ("Sum?", "4", ["math"])]
LLAVA = [("Where?", "conv"), ("Describe.", "detail"), ("Why?", "complex")]
CAPTIONS = [["A dog runs.", "A brown dog."], ["Two cats sleep.", "Cats on a bed."], ["A red bus.", "A bus."]]
OBJECTS = [["dog"], ["cat", "bed"], ["bus"]]
DOMAINS = ["in-domain", "near-domain", "out-domain"]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def pope_rows(photos=3):
    return [
        {
            "question_id": 2 * photo + i + 1,
            "image": f"{photo}.png",
            "text": f"Is there a {word}?",
            "label": label,
        }
        for photo in range(photos)
        for i, (word, label) in enumerate((("dog", "yes"), ("wine glass", "no")))
    ]


def pope(folder, photos=3, name="questions.jsonl"):
    tiny.save_photos(folder / "images", range(photos))
    return write_rows(folder / name, pope_rows(photos))


def mme(folder):
    """The release, in which some subtasks keep their photos and questions apart."""
    for subtask, photo, question, label in MME:
        apart = subtask == "color"
        tiny.save_photos(folder / subtask / ("images" * apart), [photo])
        (texts := folder / subtask / ("questions_answers_YN" * apart)).mkdir(exist_ok=True)
        with (texts / f"{photo}.txt").open("a") as file:
            file.write(f"{question}\t{label}\n")
    return folder


def mmvet(folder):
    tiny.save_photos(folder / "images", range(3))
    questions = {
        f"v1_{i}": {"imagename": f"{i}.png", "question": question, "answer": answer, "capability": capability}
        for i, (question, answer, capability) in enumerate(MMVET)
    }
    (folder / "mm-vet.json").write_text(json.dumps(questions))
    return folder


def llava_bench(folder):
    tiny.save_photos(folder / "images", range(3))
    questions = [
        {"image": f"{i}.png", "text": t, "category": c, "question_id": i} for i, (t, c) in enumerate(LLAVA)
    ]
    write_rows(folder / "questions.jsonl", questions)
    write_rows(folder / "context.jsonl", ({"image": f"{i}.png", "caption": f"Scene {i}."} for i in range(3)))
    write_rows(folder / "answers_gpt4.jsonl", ({"question_id": i, "text": f"Best {i}."} for i in range(3)))
    return folder


def coco(folder, name="captions.json"):
    tiny.save_photos(folder / "images", range(3))
    images = [{"id": i, "file_name": f"{i}.png"} for i in range(3)]
    captions = [{"image_id": i, "caption": text} for i, group in enumerate(CAPTIONS) for text in group]
    listed = [image | {"domain": domain} for image, domain in zip(images, DOMAINS, strict=True)]
    (folder / name).write_text(json.dumps({"images": listed, "annotations": captions}))
    names = ["dog", "cat", "bed", "bus"]
    labels = [
        {"image_id": i, "category_id": names.index(n)} for i, group in enumerate(OBJECTS) for n in group
    ]
    categories = [{"id": i, "name": name} for i, name in enumerate(names)]
    (folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": labels, "categories": categories})
    )
    return folder


def _cell(seed):
    tiny.photo(seed).save(file := io.BytesIO(), "png")
    return {"bytes": file.getvalue(), "path": f"{seed}.png"}


def hub_rows(name):
    numbers = range(3)
    return {
        "pope": lambda: [
            {"image": _cell(int(row["image"][0])), "question": row["text"], "answer": row["label"]}
            | {"question_id": str(row["question_id"])}
            for row in pope_rows()
        ],
        "mme": lambda: [
            {"image": _cell(photo), "question": question, "answer": label}
            | {"category": subtask, "question_id": f"{subtask}/{photo}.png"}
            for subtask, photo, question, label in MME
        ],
        "mmvet": lambda: [
            {
                "image": _cell(i),
                "question": q,
                "answer": a,
                "capability": ",".join(c),
                "question_id": f"v1_{i}",
            }
            for i, (q, a, c) in enumerate(MMVET)
        ],
        "llava_bench": lambda: [
            {"image": _cell(i), "question": text, "gpt_answer": f"Best {i}.", "caption": f"Scene {i}."}
            | {"category": category, "question_id": i}
            for i, (text, category) in enumerate(LLAVA)
        ],
        "coco": lambda: [
            {
                "url": f"http://127.0.0.1:9/{i}.png",
                "filename": f"{i}.png",
                "imgid": 7 + i,
                "sentences": CAPTIONS[i],
            }
            for i in numbers
        ],
        "flickr8k": lambda: [
            {"image": _cell(i), "caption_0": CAPTIONS[i][0], "caption_1": CAPTIONS[i][1]} for i in numbers
        ],
        "flickr30k": lambda: [{"image": _cell(i), "img_id": str(i), "caption": CAPTIONS[i]} for i in numbers],
        "nocaps": lambda: [
            {"image": _cell(i), "image_id": i, "annotations_captions": CAPTIONS[i], "domain": DOMAINS[i]}
            for i in numbers
        ],
        "chair": lambda: [{"image": _cell(i), "question_id": i, "gt_object": OBJECTS[i]} for i in numbers],
    }[name]()


def parquet(folder, rows, split="test"):
    dataset = datasets.Dataset.from_list(rows)
    if "image" in dataset.features:
        dataset = dataset.cast_column("image", datasets.Image())
    (folder / "data").mkdir(parents=True, exist_ok=True)
    dataset.to_parquet(folder / "data" / f"{split}-00000-of-00001.parquet")
    return folder
