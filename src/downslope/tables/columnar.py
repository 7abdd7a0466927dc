"""What inputs in typed columns have in common: they are read by the column, from any row."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial

import polars as pl

from downslope.messages import Message
from downslope.tables import cells
from downslope.tables.layout import valued_columns
from downslope.tables.marks import SPACES
from downslope.tables.part import LINES_QUOTED, Expected, Piece
from downslope.tables.summaries import SUMMARY, closing_rows, has_total, subtotal_rows

TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
PIECE_CELLS = 1 << 21
_PIECE_ROWS = (1 << 10, 1 << 18)
_TAIL_ROWS = 50


class Columnar(ABC):
    """A data frame or a Parquet file. Where pandas has named the rows, the names are a hidden column after the last."""

    separator = None
    file: str | None
    header: list[str]
    height: int
    expected: Expected
    stored: list[int]
    """The columns that the input itself holds, with the rows' names first."""
    texts: list[int]
    """Those of them in which to look for the labels of summaries."""

    @abstractmethod
    def read(self, start: int, rows: int, indices: Collection[int]) -> list[pl.Series]: ...

    def tail(self, rows: int, indices: Collection[int]) -> list[pl.Series]:
        return self.read(self.height - rows, rows, indices)

    @property
    def width(self) -> int:
        return len(self.header)

    def size(self, limit: int) -> int:
        return 8 * self.height * self.width if self.file else 0

    def pieces(self, numeric: Mapping[int, str]) -> Iterator[Piece]:
        # Each column costs a fixed time in each piece, and a frame is in memory already.
        piece_cells = PIECE_CELLS if self.file else 8 * PIECE_CELLS
        step = min(max(piece_cells // self.width, _PIECE_ROWS[0]), _PIECE_ROWS[1])
        for start in range(0, max(self.height, 1), step):
            rows = min(step, self.height - start)
            summaries = [row - start for row in self._summaries if start <= row < start + rows]
            yield Piece(rows, partial(self.read, start, rows), (start + rows) / max(self.height, 1), summaries)

    def locate(self, row: int) -> Message:
        return Message("tables.row_of" if self.file else "tables.row", row=row + 1, file=self.file)

    def notes(self) -> list[Message]:
        labels = sorted((row, label) for row, label in self._summaries.items() if label)
        rows = [Message("tables.quoted_row", place=self.locate(row), text=label[:40]) for row, label in labels]
        return [Message("tables.summary_rows", count=len(rows), rows=rows[:LINES_QUOTED])] if rows else []

    @cached_property
    def _summaries(self) -> dict[int, str]:
        """The rows that are not data, each with its label or remark."""
        if not self.texts or not self.height:
            return {}
        count = min(self.height, _TAIL_ROWS)
        if not any(SUMMARY.fullmatch(cell) for column in self.tail(count, self.texts) for cell in _as_typed(column)):
            return {}
        rows = [list(row) for row in zip(*map(_as_typed, self.tail(count, self.stored)), strict=True)]
        closing = closing_rows(reversed(rows), _Body(self, valued_columns(rows)))
        if self.expected.may_be_scenarios and not has_total(closing):
            return {}
        end = self.height - len(closing)
        found = {at: row.label or next(filter(None, row.cells), "") for at, row in enumerate(closing, end)}
        return subtotal_rows(closing, partial(self.read, 0, end, self.texts), self.expected.levels) | found


class _Body:
    """A columnar input, as the rules for summaries see it. Its columns are those that are `stored`."""

    is_whole = True

    def __init__(self, part: Columnar, valued: frozenset[int]) -> None:
        self._part, self.valued = part, valued

    def is_level(self, label: str) -> bool:
        part = self._part
        if label in part.expected.levels:
            return True
        columns = part.read(0, part.height, part.texts)
        return sum((cells.text(column, ()) == label).sum() for column in columns if cells.is_readable(column)) > 1

    def is_remark(self, row: list[str]) -> bool:
        return False

    def columns(self, indices: Sequence[int], without_last: int) -> list[pl.Series]:
        part = self._part
        return part.read(0, part.height - without_last, [part.stored[index] for index in indices])


def _as_typed(column: pl.Series) -> list[str]:
    """The cells as they would stand in a text file."""
    if not cells.is_readable(column):
        return [""] * len(column)
    text = cells.as_text(column.fill_nan(None) if column.dtype.is_float() else column)
    return [(cell or "").strip(SPACES).removesuffix(".0") for cell in text]
