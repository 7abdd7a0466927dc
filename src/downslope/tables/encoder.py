"""From a chunk of cells to a block of numbers and codes, with every cell checked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError, Message
from downslope.tables import cells
from downslope.tables.notes import shortened
from downslope.tables.schema import Block, Column
from downslope.tables.source import Chunk, Source, readable

UNSEEN = -1
"""The code of a level that the column does not list."""


@dataclass
class Tally:
    """What became of the rows of one pass."""

    used: int = 0
    dropped: int = 0
    weightless: int = 0
    missing: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.used + other.used, self.dropped + other.dropped, self.weightless + other.weightless
        return Tally(*counts, self.missing + other.missing)

    def costs(self) -> list[object]:
        """The columns that cost the most rows."""
        costs = [Message("tables.cost", name=name, count=count) for name, count in (+self.missing).most_common()]
        return shortened(costs, 12)


@dataclass(frozen=True)
class Decoded:
    start: int
    values: NDArray[np.float64]
    """Rows × the numeric features, then the target and the weights, if they are read. Missing values are NaN."""
    labels: list[pl.Series]
    usable: NDArray[np.bool_]


class Encoder:
    def __init__(
        self,
        source: Source,
        features: Sequence[Column],
        target: Column | None,
        weights: Column | None,
        na: Sequence[str],
    ) -> None:
        self._source, self._target, self._weights, self._na = source, target, weights, na
        self.recipe = partial(Encoder, features=features, target=target, weights=weights, na=na)
        """Makes this encoder for another source."""
        self.categories = [column for column in features if column.kind == "category"]
        self._width = len(features) - len(self.categories)
        self._numeric = [column for column in features if column.kind != "category"] + [
            c for c in (target, weights) if c
        ]
        self._codes = [_code_table(column.levels) for column in self.categories]

    @property
    def plain_numbers(self) -> dict[str, str]:
        """The columns that a file's parser may convert by itself, with their decimal marks."""
        others = {column.name for column in (*self._numeric, *self.categories) if column.kind != "number"}
        return {column.name: column.decimal for column in self._numeric if column.name not in others}

    def decode(self, chunk: Chunk, tally: Tally) -> Decoded:
        columns = chunk.columns([column.name for column in (*self._numeric, *self.categories)])
        values = np.empty((len(chunk), len(self._numeric)), order="F")
        gaps: dict[str, NDArray[np.bool_]] = {}
        for column, out in zip(self._numeric, values.T, strict=True):
            out[:] = self._numbers(column, readable(column.name, columns[column.name]), chunk.start).to_numpy()
            if not np.isfinite(out).all():
                self._refuse("tables.infinite", column, np.isinf(out), out, chunk.start)
                gaps[column.name] = np.isnan(out)
        labels = [cells.labels(readable(c.name, columns[c.name]), self._na, "NA" in c.levels) for c in self.categories]
        for column, label in zip(self.categories, labels, strict=True):
            if label.null_count():
                gaps[column.name] = label.is_null().to_numpy()

        usable = np.ones(len(chunk), bool)
        if self._weights:
            self._refuse("tables.negative_weight", self._weights, values[:, -1] < 0, values[:, -1], chunk.start)
            usable = values[:, -1] != 0
            tally.weightless += int((~usable).sum())
        if gaps:
            counted, masks = usable.copy(), list(gaps.values())
            if len(gaps) == len(columns):
                counted[chunk.empty_rows(np.flatnonzero(np.all(masks, axis=0)))] = False
            usable &= ~np.any(masks, axis=0)
            tally.dropped += int((counted & ~usable).sum())
            tally.missing.update({name: int((mask & counted).sum()) for name, mask in gaps.items()})
        tally.used += int(usable.sum())
        return Decoded(chunk.start, values, labels, usable)

    def codes(self, decoded: Decoded) -> NDArray[np.int32]:
        codes = np.empty((len(decoded.usable), len(self.categories)), np.int32, order="F")
        for out, label, (spellings, numbers) in zip(codes.T, decoded.labels, self._codes, strict=True):
            out[:] = label.replace_strict(spellings, numbers, default=UNSEEN, return_dtype=pl.Int32).to_numpy()
        return codes

    def block(self, decoded: Decoded, codes: NDArray[np.int32]) -> Block:
        """The usable rows. With no target to read, the block's is NaN."""
        values = decoded.values
        positions: range | NDArray[np.int64] = range(decoded.start, decoded.start + len(values))
        if not decoded.usable.all():
            rows = np.flatnonzero(decoded.usable)
            values, codes, positions = values.T.take(rows, axis=1).T, codes.T.take(rows, axis=1).T, decoded.start + rows
        target = values[:, self._width] if self._target else np.full(len(values), np.nan)
        return Block(values[:, : self._width], codes, target, values[:, -1] if self._weights else None, positions)

    def _numbers(self, column: Column, read: pl.Series, start: int) -> pl.Series:
        if column.kind == "category":
            return self._label_codes(column, read, start)
        is_date = column.kind == "date"
        values = cells.dates(read, column.date_order) if is_date else cells.numbers(read, column.decimal, self._na)
        if self._na and read.dtype == pl.String:
            values = values.set(cells.text(read, self._na).is_null(), None)
        if values.null_count() > read.null_count():
            rows = (values.is_null() & read.is_not_null()).arg_true()
            stray = rows.filter(~cells.is_missing(read.gather(rows), self._na))
            if len(stray):
                value, place = str(read[stray[0]]).strip(), self._source.locate(start + stray[0])
                other_mark = cells.numbers(pl.Series([value]), "," if column.decimal == "." else ".")
                key = "stray_in_dates" if is_date else "stray" if other_mark.null_count() else "stray_mark"
                raise InputError(f"tables.{key}", name=column.name, value=value[:60], place=place, mark=column.decimal)
        return values

    def _label_codes(self, column: Column, read: pl.Series, start: int) -> pl.Series:
        """A target's two labels, as 0 and 1."""
        labels = cells.labels(read, self._na, "NA" in column.levels)
        codes = labels.replace_strict(*_code_table(column.levels), default=None, return_dtype=pl.Int32)
        for row in (codes.is_null() & labels.is_not_null()).arg_true()[:1]:
            place = self._source.locate(start + row)
            raise InputError(
                "tables.third_label", name=column.name, value=labels[row][:60], place=place, labels=column.levels
            )
        return codes.cast(pl.Float64)

    def _refuse(
        self, key: str, column: Column, bad: NDArray[np.bool_], values: NDArray[np.float64], start: int
    ) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise InputError(key, name=column.name, value=float(values[row]), place=self._source.locate(start + row))


def _code_table(levels: Sequence[str]) -> tuple[pl.Series, pl.Series]:
    """Spellings and their codes. Programs differ in how they spell true and false."""
    table = {
        spell(level): code
        for code, level in enumerate(levels)
        if level.lower() in ("true", "false")
        for spell in (str.lower, str.upper, str.title)
    } | {level: code for code, level in enumerate(levels)}
    return pl.Series(list(table), dtype=pl.String), pl.Series(list(table.values()), dtype=pl.Int32)
