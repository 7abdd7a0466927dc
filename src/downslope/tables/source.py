"""Any input as one sequence of rows under one list of names."""

import os
import re
import shutil
import sys
import tempfile
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError, Message, unknown_name
from downslope.tables.columnar import frame_part, parquet_part
from downslope.tables.delimited import DelimitedFile
from downslope.tables.lazy import PARTITION_ROWS, Partition, locate_in_partition
from downslope.tables.marks import SPACES
from downslope.tables.options import Progress, ReadOptions, paths_of
from downslope.tables.part import Expected, Part, Piece
from downslope.tables.schema import MAX_COLUMNS
from downslope.tables.workbook import Sheet

IN_MEMORY_BYTES = 16 << 20


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source, as they were read."""

    start: int
    piece: Piece
    indices: Mapping[str, int]
    is_text: bool
    """In text, NaN is something written. In a frame it is how an empty cell is stored."""

    def __len__(self) -> int:
        return self.piece.height

    def columns(self, names: Collection[str]) -> dict[str, pl.Series]:
        distinct = list(dict.fromkeys(names))
        return dict(zip(distinct, self.piece.columns([self.indices[name] for name in distinct]), strict=True))

    def blank(self) -> "Chunk":
        """As many rows, with nothing in them."""
        nothing = pl.repeat(None, len(self), dtype=pl.String, eager=True)
        return replace(self, piece=replace(self.piece, columns=lambda indices: [nothing] * len(indices)))

    def empty_rows(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Those of `rows` that have nothing in any column."""
        for column in self.columns(self.indices).values() if len(rows) else ():
            some = column.gather(rows)
            if some.dtype == pl.String:
                some = some.str.strip_chars(SPACES).replace("", None)
            elif some.dtype.is_float() and not self.is_text:
                some = some.fill_nan(None)
            rows = rows[some.is_null().to_numpy()]
        return rows


class Source:
    """Owns the temporary files behind standard input and workbooks, until it is closed."""

    def __init__(
        self,
        source: Any,
        options: ReadOptions,
        progress: Progress | None,
        *,
        expected: Collection[str],
        na: Collection[str],
        extras: Mapping[str, Any],
        name_columns: Callable[[int], list[str]],
        levels: Collection[str] = (),
        wants_summaries: bool = False,
    ) -> None:
        """`expected` names help to find the header, and `name_columns` names the columns of a file that has none."""
        self.options, self._progress, self._cleanup = options, progress, ExitStack()
        self._partition = source.number if isinstance(source, Partition) else None
        with self._cleanup:
            paths = paths_of(source)
            if paths is None:
                self.parts: list[Part] = [frame_part(source if self._partition is None else source.frame, extras)]
            else:
                known = Expected(expected, na, levels, wants_summaries)
                self.parts = [part for path in paths for part in self._open(path, known)]
            first = self.parts[0]
            if not first.width:
                raise InputError("tables.no_columns")
            if first.width > MAX_COLUMNS + len(extras):
                raise InputError("tables.too_many_columns", count=first.width, limit=MAX_COLUMNS)
            named = [_unique(part.header) if part.header else name_columns(part.width) for part in self.parts]
            self.names, self.header = named[0], first.header or named[0]
            self._indices = [self._matched(part, names) for part, names in zip(self.parts, named, strict=True)]
            room = IN_MEMORY_BYTES
            self.in_memory = all((room := room - part.size(room)) >= 0 for part in self.parts)
            self.in_memory &= self._partition is None
            self._cleanup = self._cleanup.pop_all()
        self.unnamed = {name for name, cell in zip(self.names, self.header, strict=True) if not cell.strip(SPACES)}
        self._starts: dict[int, int] = {}

    def close(self) -> None:
        self._cleanup.close()

    def chunks(self, numeric: Mapping[str, str] | None = None) -> Iterator[Chunk]:
        """One pass. `numeric` gives the decimal mark of columns that should hold numbers, to parse them faster."""
        start = (self._partition or 0) * PARTITION_ROWS
        for number, (part, indices) in enumerate(zip(self.parts, self._indices, strict=True)):
            self._starts[number] = start
            for piece in part.pieces({indices[name]: mark for name, mark in (numeric or {}).items()}):
                yield Chunk(start, piece, indices, part.separator is not None)
                start += piece.height
                if self._progress and not self.in_memory:
                    self._progress(start, (number + piece.fraction) / len(self.parts))

    def locate(self, position: int) -> Message:
        if self._partition is not None:
            return locate_in_partition(position)
        number = bisect_right(list(self._starts.values()), position) - 1
        return self.parts[number].locate(int(position) - self._starts[number])

    def find(self, name: str) -> str | None:
        """The column called `name`, or else the only one that differs from it in case or spacing."""
        if name in self._indices[0]:
            return name
        alike = [other for other in self.names if _folded(other) == _folded(name)]
        return alike[0] if len(alike) == 1 else None

    def hint(self, name: str, remedy: Message | None = None) -> Message:
        """What to try for a name that `find` does not find: `remedy`, or else another name."""
        first, hint = self.parts[0], remedy or unknown_name(name, self.names)
        if isinstance(first, Sheet):
            return Message("tables.check_sheet", hint=hint, form=first.form())
        if isinstance(first, DelimitedFile) and not first.encoding.startswith("utf") and not name.isascii():
            return Message("tables.check_encoding", hint=hint, encoding=first.encoding)
        return hint

    def notes(self) -> list[Message]:
        notes = [note for part in self.parts for note in part.notes()][:6]
        renamed = [
            new for new, old in zip(self.names, self.header, strict=True) if old and _folded(new) != _folded(old)
        ]
        return [*notes, Message("tables.renamed", names=renamed)] if renamed else notes

    def summary(self, rows: int) -> list[Message]:
        """What was read and how, unless it was a frame."""
        first, others = self.parts[0], len(self.parts) - 1
        if first.file is None:
            return []
        form = first.form() if isinstance(first, DelimitedFile) else "Parquet"
        files = Message("tables.and_others", file=first.file, count=others) if others else first.file
        return [Message("tables.read", count=rows, files=files, form=form)]

    def _open(self, given: str, expected: Expected) -> list[Part]:
        path, file = Path(given).expanduser(), "<stdin>" if given == "-" else given
        try:
            if given != "-" and path.is_dir():
                return _folder(path)
            if given == "-" or not path.is_file():
                path = self._spooled(given, path)
            with path.open("rb") as stream:
                magic = stream.read(4)
            if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                return [Sheet(path, file, self.options, expected, self._temporary())]
        except OSError as error:
            raise InputError("tables.unreadable", file=file, reason=error.strerror) from None
        if self.options.sheet is not None:
            raise InputError("tables.not_a_workbook", file=file)
        return [parquet_part(path, file, {}) if magic == b"PAR1" else DelimitedFile(path, file, self.options, expected)]

    def _temporary(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="downslope-"))) / "table"

    def _spooled(self, given: str, path: Path) -> Path:
        """A copy of a stream that can be read only once."""
        if given != "-" and not path.exists():
            raise InputError("tables.no_file", file=given)
        spool = self._temporary()
        with ExitStack() as streams:
            stream = sys.stdin.buffer if given == "-" else streams.enter_context(path.open("rb"))
            shutil.copyfileobj(stream, streams.enter_context(spool.open("wb")))
        return spool

    def _matched(self, part: Part, names: list[str]) -> dict[str, int]:
        if differing := set(names) ^ set(self.names):
            first = self.parts[0].file
            raise InputError("tables.columns_differ", file=part.file, first=first, names=sorted(differing)[:8])
        return {name: index for index, name in enumerate(names)}


class Reader:
    """A context manager that closes its source."""

    _source: Source

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._source.close()

    def locate(self, position: int) -> Message:
        """Where the row at one of `Block.positions` lies. This still works after closing."""
        return self._source.locate(position)


def _folder(folder: Path) -> list[Part]:
    """The Parquet files under `folder`, with the columns spelled by folders such as `year=2024`."""
    parts: list[Part] = []
    for path in sorted(folder.rglob("*"), key=_natural_order):
        steps = path.relative_to(folder).parts
        if not path.is_file() or any(step[0] in "._" and "=" not in step for step in steps):
            continue
        with path.open("rb") as stream:
            if stream.read(4) != b"PAR1" and path.suffix.lower() != ".parquet":
                continue
        pairs = [map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step]
        partitions = {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
        parts.append(parquet_part(path, str(path), partitions))
    if not parts:
        raise InputError("tables.no_parquet", folder=folder)
    return parts


def _natural_order(path: os.PathLike[str]) -> str:
    """Sorts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), os.fspath(path))


def _folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFC", name).casefold().split())


def _unique(header: Sequence[str]) -> list[str]:
    """Names for the columns. All that share a name are numbered, so that the bare name picks none by chance."""
    names = [unicodedata.normalize("NFC", re.sub(r"\s*\n\s*", " ", name)) for name in header]
    counts, seen, taken = Counter(names), Counter[str](), set(names)
    for index, name in enumerate(names):
        if not name.strip(SPACES) or counts[name] > 1:
            seen[name] += 1
            new = f"{name}_{seen[name]}" if name.strip(SPACES) else f"column_{index + 1}"
            names[index] = unused(new, taken)
            taken.add(names[index])
    return names


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, or else the first of name_2, name_3, … that is not taken."""
    return next(new for k in range(1, len(taken) + 2) if (new := f"{name}_{k}" if k > 1 else name) not in taken)
