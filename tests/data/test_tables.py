import csv
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kaug_hf.data.tables import as_list, read_rows
from kaug_hf.data.text import read_lines
from kaug_hf.errors import InputError

ROWS = [{"file_name": "a.jpg", "caption": "café, 犬\u2028runs"}, {"file_name": "b.jpg", "caption": "a cat"}]
CSV = 'file_name,caption\na.jpg,"café, 犬\u2028runs"\nb.jpg,a cat\n'
JSONL = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


def rows(tmp_path, name, content, columns=("file_name",)):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(tmp_path / name, columns))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CSV),
        ("windows.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("old_mac.csv", CSV.replace("\n", "\r")),
        ("semicolons.csv", "sep=;\nFile Name;CAPTION;\na.jpg;café, 犬\u2028runs;\n;;\n\nb.jpg ; a cat;"),
        ("title.csv", 'My "best photos, 2026\n\n' + CSV),
        ("pasted.csv", f"```csv\n{CSV}```"),
        ("joined.csv", CSV.replace("b.jpg", "\ufefffile_name,caption\nb.jpg")),
        ("tabs.tsv", "file_name\tcaption\na.jpg\tcafé, 犬\u2028runs\nb.jpg\ta cat"),
        ("zipped.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("lines.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace("caption", "Caption")),
        ("lines.json", JSONL),
        ("list.json", "\ufeff" + json.dumps(ROWS, indent=2)),
    ],
)
def test_saved_forms_give_the_clean_rows(tmp_path, name, content):
    assert rows(tmp_path, name, content) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", CSV.encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "file_name\ncafé.jpg\n".encode("cp1252"), "not UTF-8"),
        ("a.json", json.dumps(ROWS).encode("utf-16"), "not UTF-8"),
        ("a.csv", "Title\nfile_name,caption\na.jpg,a dog, running", "line 3 has 3 cells.*quotes"),
        ("a.csv", 'file_name,caption\na.jpg,"a dog\nb.jpg,a cat', "line 2: .*close every quote"),
        ("a.csv", "a.jpg,a dog", "no header line with a 'file_name' column"),
        ("a.csv", "file_name,caption,Caption", "two columns are named 'caption'"),
        ("a.jsonl", JSONL + "\n\n{'a': 1}", "line 4: invalid JSON"),
        ("a.json", json.dumps(ROWS)[:-9], "invalid JSON"),
        ("a.json", '["a dog"]', "item 1: expected an object"),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-12], "damaged gzip"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        rows(tmp_path, name, content)


def test_one_column_keeps_its_commas(tmp_path):
    assert rows(tmp_path, "a.csv", 'text\nred, ripe\n"a, b"', ["text"]) == [
        {"text": "red, ripe"},
        {"text": "a, b"},
    ]


def test_lines_are_numbered_and_split_only_at_line_ends(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffone\u2028two \r\n\r\n three".encode())
    assert list(read_lines(tmp_path / "a.txt")) == [(1, "one\u2028two"), (3, "three")]


def test_lists_written_as_text():
    assert as_list("['a dog', \"it's\"]") == ["a dog", "it's"]
    assert as_list("[blurred] a dog") == ["[blurred] a dog"]
    assert as_list(float("nan")) == as_list("[]") == []


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.text("ab ,;|\t\n\"'é犬\u2028"), max_size=5), st.sampled_from(",;\t"))
def test_whatever_csv_writes_reads_back(tmp_path_factory, captions, delimiter):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "caption"), *enumerate(captions)])
    assert [row["caption"] for row in read_rows(path)] == [caption.strip() for caption in captions]
