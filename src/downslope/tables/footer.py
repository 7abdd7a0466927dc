"""The end of a text file, split into the last of its data and the lines that close it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from downslope.tables.layout import Layout, records, trimmed
from downslope.tables.marks import SPACES
from downslope.tables.summaries import ClosingRow, closing_rows


@dataclass(frozen=True)
class Footer:
    rows: list[ClosingRow] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """The text of each row."""
    size: int = 0
    """In bytes."""


class TextEnd:
    """The last piece of a file, as a `Body`. Only its last `tail` bytes are searched, and `levels` are always data."""

    def __init__(self, text: bytes, tail: int, layout: Layout, levels: Collection[str], is_whole: bool) -> None:
        self._text, self._layout, self._levels = text, layout, levels
        self.valued, self.is_whole = layout.valued, is_whole
        self._lines = text[-tail:].splitlines(keepends=True)
        if len(text) > tail:
            del self._lines[0]  # it may begin in mid-line

    def footer(self) -> Footer:
        rows = closing_rows(self._backwards(), self)
        lines = self._last_lines(len(rows))
        shown = [line.decode(errors="replace").strip(SPACES + self._layout.separator) for line in lines]
        return Footer(rows, shown, sum(map(len, lines)))

    def is_level(self, label: str) -> bool:
        if label in self._levels:
            return True
        text, separator = self._text, self._layout.separator
        edges = (" \t\r\n" if separator == " " else separator + "\r\n").encode()
        padding = b'"' if separator == " " else b' "'
        count = 0
        for match in re.finditer(re.escape(label.encode()), text):
            before = text[max(match.start() - 40, 0) : match.start()].rstrip(padding)[-1:]
            after = text[match.end() : match.end() + 40].lstrip(padding)[:1]
            if before in edges and after in edges:
                count += 1
            if count > 1:
                return True
        return False

    def is_remark(self, row: list[str]) -> bool:
        return self._layout.is_footnote(row)

    def columns(self, indices: Sequence[int], without_last: int) -> list[pl.Series]:
        above = self._text[: len(self._text) - sum(map(len, self._last_lines(without_last)))]
        rows = [fields for _, fields in records(above.decode(errors="replace").splitlines(), self._layout.separator)]
        return [pl.Series([row[index] for row in rows if index < len(row)], dtype=pl.String) for index in indices]

    def _last_lines(self, count: int) -> list[bytes]:
        return self._lines[len(self._lines) - count :]

    def _backwards(self) -> Iterator[list[str]]:
        for line in reversed(self._lines):
            if line.count(b'"') % 2:
                return  # the line is part of a cell
            text = line.decode(errors="replace")
            row = trimmed(next(records([text], self._layout.separator))[1])
            if row == [""] and not text.startswith('"'):
                yield []
            else:
                yield row
