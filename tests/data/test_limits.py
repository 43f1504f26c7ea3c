import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kaug_hf import Entry, InputError, read_source
from kaug_hf.data.limits import MAX_DEPTH, Nesting
from kaug_hf.data.tables import read_rows
from kaug_hf.hub.files import read_json

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=80)
DEEP = "[" * 500_000


@SEEDED
@given(st.text('[]{}"\\a'), st.integers(MAX_DEPTH - 3, MAX_DEPTH + 1), st.integers(1, 50))
def test_depth_ignores_strings_however_the_bytes_are_cut(text, depth, step):
    value = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    data, nesting = json.dumps(value).encode(), Nesting("a.json")
    try:
        for start in range(0, len(data), step):
            nesting.check(data[start : start + step])
    except InputError:
        assert depth > MAX_DEPTH
    else:
        assert depth <= MAX_DEPTH


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", DEEP, "nested over 100"),
        ("a.json", '{"images": ' + DEEP, "nested over 100"),
        ("a.jsonl", '{"text": "a"}\n{"text": ' + DEEP, "line 2: the JSON is nested over 100"),
        ("a.txt", "a\n" + "b " * 60_000, "line 2 has 119,999 characters, over 100,000"),
        ("a.csv", "text\n" + "b " * 90_000, "line 2: a cell has over 100,000"),
        ("a.jsonl", '{"text": "cut \\ud83d"}', "line 1 is not valid Unicode"),
    ],
    ids=range(6),
)
def test_sources_beyond_a_limit_name_it(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        list(read_source(tmp_path / name))


def test_limits_hold_in_python_and_in_checkpoints(tmp_path):
    assert len(Entry("a" * 100_000).text) == 100_000
    with pytest.raises(InputError, match="over 100,000"):
        Entry("a" * 100_001)
    (tmp_path / "config.json").write_text(DEEP)
    with pytest.raises(InputError, match="nested over 100"):
        read_json(tmp_path / "config.json")


@SEEDED
@given(
    st.lists(st.text(st.characters(codec="utf-8")), min_size=1, max_size=4),
    st.sampled_from(["list", "\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.booleans(),
)
def test_any_json_text_reads_back(tmp_path_factory, texts, form, encoding, escaped):
    lines = [json.dumps({"Text": text}, ensure_ascii=escaped) for text in texts]
    path = tmp_path_factory.mktemp("json") / "a.json"
    path.write_bytes((f"[{','.join(lines)}]" if form == "list" else form.join(lines)).encode(encoding))
    assert [row["text"] for row in read_rows(path)] == texts


PIECES = [
    "text",
    "image",
    "caption",
    "photos",
    "images",
    ",",
    ";",
    "\t",
    "\n",
    "\r",
    '"',
    ":",
    *"[]{}\\1é\0 ",
]


@settings(SEEDED, max_examples=300)
@given(st.lists(st.sampled_from(PIECES)), st.sampled_from([".csv", ".json", ".jsonl", ".txt", ".csv.gz"]))
def test_any_file_gives_entries_or_names_itself(tmp_path_factory, pieces, suffix):
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    path.write_bytes("".join(pieces).encode())
    try:
        assert all(entry.text for entry in read_source(path))
    except InputError as error:
        assert str(path) in str(error)
        assert "\n" not in str(error)
