"""Stream the rows of CSV and JSON files as people save them."""

import ast
import codecs
import csv
import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from kaug_hf.data.limits import MAX_CHARACTERS, MAX_DEPTH, Nesting
from kaug_hf.data.text import CODE_FENCE, clean_text, open_text, read_lines
from kaug_hf.errors import InputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv")
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_MAX_TITLE_LINES = 50


class Row(dict[str, Any]):
    """One record, with keys in lower_snake_case. `where` names its file and line, for messages."""

    def __init__(self, cells: Mapping[str, Any], where: str) -> None:
        super().__init__((column_name(key), value) for key, value in cells.items())
        self.where = where

    def first(self, names: Collection[str]) -> Any:
        """The first of these columns that holds something, or None."""
        return next((self[name] for name in names if self.get(name) not in (None, "", [])), None)


@lru_cache(maxsize=1024)
def column_name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


def format_of(path: Path) -> str:
    """The lower-case extension, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(path: str | Path, columns: Collection[str] = ()) -> Iterator[Row]:
    """Yield the rows of a CSV, TSV or JSON Lines file, or of a JSON list.

    Args:
        path: The file, gzipped or not.
        columns: A CSV's header is its first line that names any of these, so titles above it are skipped.
            Errors suggest the first.
    """
    path = Path(path)
    if format_of(path) not in JSON_SUFFIXES:
        yield from _read_csv(path, columns)
    elif is_json_list(path):
        yield from read_json_rows(path)
    else:
        for number, line in read_lines(path):
            where = f"{path}, line {number}"
            yield _json_row(parse_json_line(line, where), where)


def parse_json_line(line: str, where: str) -> Any:
    if line.count("[") + line.count("{") > MAX_DEPTH:
        Nesting(where).check(line.encode())
    try:
        return json.loads(line)
    except ValueError as error:
        reason = getattr(error, "msg", error)
        raise InputError(f"{where}: invalid JSON ({reason}); write one object a line") from error


def is_json_list(path: Path) -> bool:
    with open_text(path) as file:
        return file.read(4096).lstrip().startswith("[")


def read_json_rows(path: Path, key: str = "") -> Iterator[Row]:
    """Stream the objects of a JSON list: the whole file, or the list under a top-level key."""
    prefix = f"{key}.item" if key else "item"
    for number, item in enumerate(read_json_items(path, prefix), 1):
        yield _json_row(item, f"{path}, {prefix.replace('.', ' ')} {number}")


def read_json_items(path: Path, prefix: str) -> Iterator[Any]:
    """Stream the values at an ijson prefix, such as `images.item`, from a JSON file of any size."""
    with open_text(path) as file:
        file.read(1)  # names a wrong encoding, which the parser would call a syntax error
    with open_text(path, binary=True) as file:
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        nesting = Nesting(path)
        checked = SimpleNamespace(read=lambda size: nesting.check(file.read(size)))
        try:
            yield from ijson.items(checked, prefix, use_float=True, multiple_values=True)
        except ijson.JSONError as error:
            said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            reason = clean_text(said.partition("(right here)")[0][:1000])[:160]
            fix = "save it as UTF-8" if "UTF8" in reason else "repair it or download it again"
            raise InputError(f"{path}: invalid JSON ({reason}); {fix}") from error


def as_id(cell: Any) -> str:
    """An id as text. pandas writes 12 as 12.0 in a column that has blanks."""
    return "" if cell is None else re.sub(r"^(\d+)\.0$", r"\1", str(cell).strip())


def as_list(cell: Any) -> list[Any]:
    """A cell's values: a list, a list written out as text (as pandas saves one), one value or none."""
    if isinstance(cell, str) and re.fullmatch(r"""\[\s*(["'].*["'])?\s*\]""", cell, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            try:
                return list(parse(cell))
            except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                continue
    values = cell if isinstance(cell, list) else [cell]
    return [value for value in values if value not in (None, "") and value == value]  # NaN is pandas' blank


def _json_row(item: Any, where: str) -> Row:
    if not isinstance(item, dict):
        raise InputError(f'{where}: expected an object, such as {{"name": "value"}}, not {item!r:.40}')
    return Row(item, where)


def find_header(path: Path, columns: Collection[str]) -> tuple[int, str]:
    """The header's line number and delimiter."""
    found = []
    for number, line in islice(read_lines(path), _MAX_TITLE_LINES):
        for delimiter in _DELIMITERS:
            names = [column_name(cell.strip().strip('"')) for cell in line.split(delimiter)]
            if any(name in columns if columns else name for name in names):
                found.append((sum(map(bool, names)), len(names), number, delimiter))
        if found:
            *_, width, number, delimiter = max(found, key=lambda candidate: candidate[:2])
            # With one column, a comma is part of the text.
            return number, delimiter if width > 1 else _NO_DELIMITER
    wanted = f" with a {next(iter(columns))!r} column" if columns else ""
    raise InputError(f"{path} has no header line{wanted}; add one")


def _read_csv(path: Path, columns: Collection[str]) -> Iterator[Row]:
    start, delimiter = find_header(path, columns)
    with open_text(path) as file:
        reader = csv.reader(
            islice(file, start - 1, None), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        header: list[str] = []
        number = start
        try:
            for record in reader:
                where, number = f"{path}, line {number}", start + reader.line_num
                cells = [cell.lstrip("\ufeff").strip() for cell in record]
                if not header:
                    header = _check_header(cells, where)
                elif any(cells) and not _repeats(header, cells) and not CODE_FENCE.fullmatch(cells[0]):
                    if any(cells[len(header) :]):
                        raise InputError(
                            f"{where} has {len(cells)} cells but the header has {len(header)}; "
                            f"put double quotes around text that holds {delimiter!r}"
                        )
                    cells += [""] * (len(header) - len(cells))
                    yield Row({name: cell for name, cell in zip(header, cells, strict=False) if name}, where)
        except csv.Error as error:
            if "field limit" in str(error):
                raise InputError(
                    f"{path}, line {number}: a cell has over {MAX_CHARACTERS:,} characters; "
                    "shorten it, or close its quote"
                ) from error
            raise InputError(
                f'{path}, line {number}: {error}; close every quote, and write a quote inside one as ""'
            ) from error


def _check_header(cells: list[str], where: str) -> list[str]:
    header = [column_name(cell) for cell in cells]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{where}: two columns are named {repeated[0]!r}; rename one")
    return header


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Whether a row is the header again, as in files joined end to end."""
    return len(header) == len(cells) > 1 and all(map(str.__eq__, header, map(column_name, cells)))
