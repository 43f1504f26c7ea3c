"""Every layout of one conversation reads the same."""

import json

import captioners
import conversations
import datasets
import pytest
import tiny

from kaug_hf import InputError
from kaug_hf.data.conversations import load_conversations
from kaug_hf.data.images import open_image
from kaug_hf.data.turns import Turn

ASKED, ANSWER = "Is it a café?", "Yes, a small one."
PARTS = [{"type": "image"}, {"type": "text", "text": ASKED}]


def chat(content):
    return [{"role": "user", "content": content}, {"role": "assistant", "content": ANSWER}]


def read(source):
    return [
        (one.turns, [open_image(photo.read()) for photo in one.photos])
        for one in load_conversations(source)["train"]
    ]


EXPECTED = [((Turn("user", ASKED, 1), Turn("assistant", ANSWER)), [tiny.photo(0)])]


@pytest.mark.parametrize(
    "row",
    [
        conversations.llava_row("0.png", [(ASKED, ANSWER)]),
        {"image": "0.png", "messages": chat(f"{ASKED}\n<image>")},
        {"images": ["0.png"], "messages": [*chat(ASKED), {"role": "user", "content": "And?"}]},
        {"images": ["0.png"], "messages": chat(PARTS)},
        {"images": ["0.png"], "messages": [{"role": "assistant", "content": "Hello!"}, *chat(PARTS)]},
        {"images": ["0.png"], "messages": chat("Is\u00a0it a cafe\u0301?\0\r\n")},
        {"messages": chat([{"type": "image", "path": "0.png"}, PARTS[1]])},
        {"messages": chat([PARTS[1], {"type": "image_url", "image_url": {"url": "0.png"}}])},
        {"images": ["0.png"], "prompt": chat(PARTS)[:1], "completion": chat(PARTS)[1:]},
        {"images": ["0.png"], "texts": [{"user": ASKED, "assistant": ANSWER, "source": "x"}]},
        {"File Name": "0.png", "Question": ASKED, "Answer": ANSWER},
    ],
)
def test_json_layouts(row, tmp_path):
    tiny.save_photos(tmp_path / "images", [0])
    (tmp_path / "chat.jsonl").write_text(json.dumps(row), encoding="utf-8-sig")
    assert read(tmp_path) == read(tmp_path / "chat.jsonl") == EXPECTED


def test_a_spreadsheet_of_questions(tmp_path):
    tiny.save_photos(tmp_path, [0])
    (tmp_path / "qa.csv").write_text(
        f"Our questions\nimage;question;answer\r\n0.png;{ASKED};{ANSWER}\r\n", "utf-8"
    )
    assert read(tmp_path) == EXPECTED


def test_a_chat_dataset_with_embedded_photos(tmp_path):
    messages = [
        {"role": "user", "content": PARTS},
        {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
    ]
    rows = datasets.Dataset.from_list([{"messages": messages, "images": [tiny.photo(0)]}] * 2)
    rows.to_parquet(tmp_path / "train.parquet")
    assert read(tmp_path) == EXPECTED * 2
    assert len({one.photos[0].key for one in load_conversations(tmp_path)["train"]}) == 1


def test_an_answer_keeps_its_lines_and_a_photo_alone_asks_for_a_caption(tmp_path):
    tiny.save_photos(tmp_path, [0])
    rows = [
        conversations.llava_row("0.png", [("", "if a:\r\n    b")]),
        {"image": "0.png", "messages": chat(None)},
    ]
    (tmp_path / "chat.json").write_text(json.dumps(rows))
    (only,) = load_conversations(tmp_path)["train"]
    assert only.is_caption and only.turns[1].text == "if a:\n    b"


def test_captions_are_left_to_the_caption_reader(tmp_path):
    assert load_conversations(captioners.save_dataset(tmp_path, ["A dog."])) is None


def test_unusable_rows_are_named_and_left_out(tmp_path, caplog):
    tiny.save_photos(tmp_path, [0])
    good = {"image": "0.png", "messages": chat(ASKED)}
    rows = [
        good | {"image": "gone.png"},
        good,
        good | {"messages": chat(ASKED)[:1]},
        {"messages": chat(PARTS)},
    ]
    (tmp_path / "chat.json").write_text(json.dumps(rows))
    assert read(tmp_path) == EXPECTED
    assert all(
        text in caplog.text for text in ("missing photo: gone.png", "no answer", "item 3", "more <image>")
    )


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([{"role": "robot", "content": "Hi"}], "line 1: unknown role 'robot'"),
        (chat([{"type": "video"}]), "holds video"),
        ("Hi", "not a list of messages"),
        (chat(ASKED), "no conversation about a photo"),
    ],
)
def test_bad_files_are_explained(messages, message, tmp_path):
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": messages}))
    with pytest.raises(InputError, match=message):
        load_conversations(tmp_path)
