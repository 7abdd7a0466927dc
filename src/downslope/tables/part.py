"""What every kind of input offers: names, and rows of cells in bounded pieces."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from downslope.messages import Message

LINES_QUOTED = 8
"""The most rows that a note lists."""


@dataclass(frozen=True)
class Piece:
    height: int
    columns: Callable[[Collection[int]], list[pl.Series]]
    """Gives the columns at these indices. A columnar source reads no others."""
    fraction: float
    """How much of the part has been read."""
    summaries: Sequence[int] = ()
    """The rows that are totals or the like, and not data."""


@dataclass(frozen=True)
class Expected:
    """What the caller knows of an input before it is read."""

    names: Collection[str] = ()
    """Likely columns, which help to find the header."""
    na: Collection[str] = ()
    levels: Collection[str] = ()
    """Labels that are data, though they may look like those of totals."""
    wants_summaries: bool = False
    """Whether a text file's closing summaries should come as rows."""
    may_be_scenarios: bool = False
    """Whether a frame's rows such as "mean" and "max" are wanted for their own sake, as they are in predicting."""


class Part(Protocol):
    """One file or frame."""

    @property
    def file(self) -> str | None: ...

    @property
    def header(self) -> list[str] | None: ...

    @property
    def width(self) -> int: ...

    @property
    def separator(self) -> str | None: ...

    def size(self, limit: int) -> int:
        """Roughly the bytes that the cells take; anything over `limit` will do for more than that."""

    def pieces(self, numeric: Mapping[int, str]) -> Iterator[Piece]:
        """The rows, in at least one piece. The `numeric` columns, each with its decimal mark, may come as numbers."""

    def locate(self, row: int) -> Message:
        """Where a row that has been read lies."""

    def notes(self) -> list[Message]: ...
