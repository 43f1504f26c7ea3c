"""Caption rows as JSON Lines or as CSV. Rows that are already in a file keep their exact text."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from kaug_hf.data.tables import column_name, find_header, parse_json_line
from kaug_hf.data.text import open_text
from kaug_hf.errors import InputError

# A spreadsheet runs a cell that starts so, and in much of the world it starts a cell at any semicolon.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@＝＋－＠])")


class SavedRow(NamedTuple):
    text: str  # with its line end
    image: str | None  # None for a header or a blank line
    cells: Any = None


def as_cell(text: str) -> str:
    """Text that no spreadsheet takes for a formula."""
    return _FORMULA.sub("'", text)


class JsonLines:
    start = ""  # of a new file
    newline = "\n"

    def __init__(self, path: Path) -> None:
        self.path = path

    def is_cut(self, line: bytes) -> bool:
        """Whether a last line with no line end is one of our rows, cut short."""
        return b'{"image": "'.startswith(line[:11]) and not line.rstrip().endswith(b"}")

    def rows(self) -> Iterator[SavedRow]:
        with open_text(self.path, newline="") as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    yield SavedRow(line, None)
                    continue
                row = parse_json_line(line.lstrip("\ufeff"), f"{self.path}, line {number}")
                if not (isinstance(row, dict) and isinstance(row.get("image"), str) and "caption" in row):
                    raise InputError(
                        f"{self.path}, line {number} is not a caption row; mend it, or choose another output"
                    )
                yield SavedRow(line, row["image"], row)

    @staticmethod
    def line(image: str, caption: str, cells: Any = None) -> str:
        """A new row, or the row that had `cells`, with its other fields kept."""
        return json.dumps({"image": image, **(cells or {}), "caption": caption}, ensure_ascii=False) + "\n"


class Csv:
    """Follows the delimiter and columns of a file that a spreadsheet has saved again."""

    start = "\ufeffimage,caption\r\n"  # without the mark, Excel garbles all but ASCII
    newline = "\r\n"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header_line, self.delimiter = find_header(path, ["image"])
        with open_text(path, newline="") as file:
            header = next(csv.reader(islice(file, self.header_line - 1, None), delimiter=self.delimiter))
        self.columns = list(map(column_name, header))
        if not {"image", "caption"} <= set(self.columns):
            raise InputError(f"{path} has no image and caption columns; choose another output")

    def is_cut(self, line: bytes) -> bool:
        """Our rows quote every cell, so a cut one has a quote open, or stops before a cell's quote."""
        quotes = line.count(b'"')
        cells = line.split(f'"{self.delimiter}"'.encode())
        stops_early = len(cells) < len(self.columns) and quotes == 2 * len(cells)
        at_a_quote = line.removesuffix(self.delimiter.encode()).endswith(b'"')
        return line.startswith(b'"') and bool(quotes % 2 or (stops_early and at_a_quote))

    def rows(self) -> Iterator[SavedRow]:
        with open_text(self.path, newline="") as file:
            yield SavedRow("".join(islice(file, self.header_line)), None)
            read: list[str] = []

            def lines() -> Iterator[str]:
                for line in file:
                    read.append(line)
                    yield line

            reader = csv.reader(lines(), delimiter=self.delimiter, strict=True)
            try:
                for cells in reader:
                    cells += [""] * (len(self.columns) - len(cells))
                    yield SavedRow("".join(read), cells[self.columns.index("image")] or None, cells)
                    read.clear()
            except csv.Error as error:
                where = f"{self.path}, line {self.header_line + reader.line_num - len(read) + 1}"
                raise InputError(f"{where}: {error}; mend it, or choose another output") from error

    def line(self, image: str, caption: str, cells: Any = None) -> str:
        if cells is None:
            cells = [""] * len(self.columns)
            # With ./ in front, =a.jpg is no formula and still a path.
            cells[self.columns.index("image")] = as_cell("./" * bool(_FORMULA.match(image)) + image)
        cells[self.columns.index("caption")] = as_cell(" ".join(caption.split()))
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter, quoting=csv.QUOTE_ALL).writerow(cells)
        return text.getvalue()


FORMATS: dict[str, type[JsonLines] | type[Csv]] = {".jsonl": JsonLines, ".ndjson": JsonLines, ".csv": Csv}
