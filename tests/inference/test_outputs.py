import csv
import errno
import io
import json
import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kaug_hf import InputError
from kaug_hf.inference.outputs import Output, RowFile

SUFFIXES = [".jsonl", ".csv"]
NASTY = st.text("ab =+-@;,'\"\\\t\n\ré犬\u2028{}", max_size=8)


def write(path, captions, overwrite=False):
    with closing(RowFile(path, overwrite)) as output:
        for image, caption in captions.items():
            if output.needs(image):
                output.write(image, caption)
    return path.read_bytes()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.dictionaries(NASTY.map("{}.jpg".format), NASTY, min_size=1, max_size=4), st.sampled_from(SUFFIXES))
def test_any_row_is_found_again_and_is_never_a_formula(tmp_path_factory, captions, suffix):
    path = tmp_path_factory.mktemp("rows") / f"out{suffix}"
    first = write(path, captions)
    assert write(path, dict.fromkeys(captions, "Other.")) == first
    write(path, dict.fromkeys(captions, "Other."), overwrite=True)
    assert write(path, captions, overwrite=True) == first
    if suffix == ".jsonl":
        assert {row["image"]: row["caption"] for row in map(json.loads, first.splitlines())} == captions
        return
    for delimiter in ",;":
        rows = csv.reader(io.StringIO(first.decode("utf-8-sig"), newline=""), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_row_cut_anywhere_is_written_again(tmp_path, suffix):
    path, captions = tmp_path / f"out{suffix}", {"a.jpg": "A cat.", "犬, 1.jpg": "A dog, é."}
    start = len(write(path, {"a.jpg": "A cat."}))
    whole = write(path, captions)
    for end in range(start, len(whole)):
        path.write_bytes(whole[:end])
        assert write(path, captions).rstrip() == whole.rstrip(), whole[:end]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_name_that_is_not_unicode_is_captioned_once(tmp_path, suffix):
    path, captions = tmp_path / f"out{suffix}", {os.fsdecode(b"caf\xe9.jpg"): "A cup."}
    assert write(path, captions) == write(path, captions)


def test_a_file_saved_again_by_a_spreadsheet_keeps_its_form(tmp_path):
    path = tmp_path / "out.csv"
    edited = '\ufeffMy photos\r\nStars;Caption;Image\r\n5;Mine, é;a.jpg\r\n\r\n1;"Two\nlines";b.jpg'
    path.write_bytes(edited.encode())
    added = edited + '\r\n"";"New.";"c.jpg"\r\n'
    assert write(path, dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], "New.")).decode() == added
    replaced = added.replace("5;Mine, é;a.jpg", '"5";"New.";"a.jpg"')
    assert write(path, {"a.jpg": "New."}, overwrite=True).decode() == replaced


def test_the_users_own_rows_and_fields_stay(tmp_path):
    path = tmp_path / "out.jsonl"
    own = '{"image": "a.jpg", "caption": "One."}\n{"image":"a.jpg","caption":"Two."}\n'
    path.write_text(own + '{"image": "b.jpg", "caption": "Old.", "stars": 5}\n')
    path.chmod(0o600)
    assert (
        write(path, {"b.jpg": "New."}, True).decode()
        == own + '{"image": "b.jpg", "caption": "New.", "stars": 5}\n'
    )
    assert path.stat().st_mode & 0o777 == 0o600


def test_accents_spelt_by_a_mac_are_the_same_photo(tmp_path):
    (photo := tmp_path / "café.jpg").touch()
    before = write(tmp_path / "out.csv", {str(tmp_path / "cafe\u0301.jpg"): "Mine."})
    assert write(tmp_path / "out.csv", {str(photo): "New."}) == before


def test_standard_output_is_utf_8_in_any_locale(monkeypatch):
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    Output().write("犬.jpg", "A dog.")
    assert json.loads(pipe.buffer.getvalue()) == {"image": "犬.jpg", "caption": "A dog."}


def test_two_runs_cannot_share_an_output(tmp_path):
    with closing(RowFile(tmp_path / "out.csv", False)), pytest.raises(InputError, match="another run"):
        RowFile(tmp_path / "out.csv", False)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_full_disk_leaves_whole_rows(tmp_path, overwrite):
    resource = pytest.importorskip("resource")
    path = tmp_path / "out.jsonl"
    before, limits = write(path, {"a.jpg": "A cat."}), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            write(path, {"a.jpg" if overwrite else "b.jpg": "A dog. " * 20}, overwrite)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(path))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
