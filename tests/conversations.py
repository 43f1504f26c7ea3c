"""Small conversation datasets for KAug."""

import json

import tiny

PAIRS = [("Is there a dog?", "Yes"), ("What is the colour?", "Red, mostly."), ("Is there a kite?", "No")]


def llava_row(image, pairs=PAIRS):
    messages = [
        {"from": who, "value": text}
        for pair in pairs
        for who, text in zip(("human", "gpt"), pair, strict=True)
    ]
    if image is None:
        return {"id": "text", "conversations": messages}
    messages[0]["value"] = f"<image>\n{messages[0]['value']}"
    return {"id": image, "image": image, "conversations": messages}


def save_llava(folder, photos=6, text_only=2):
    """As LLaVA 1.5's mixture lies on disk: one JSON list, photos in subfolders, and some rows with none."""
    paths = tiny.save_photos(folder / "coco" / "train2017", range(photos), ".jpg")
    rows = [llava_row(f"coco/train2017/{path.name}", PAIRS[seed % 3 :]) for seed, path in enumerate(paths)]
    rows += [llava_row(None, PAIRS[seed:]) for seed in range(text_only)]
    (folder / "llava_v1_5_mix665k.json").write_text(json.dumps(rows, indent=2), encoding="utf-8")
    return folder
