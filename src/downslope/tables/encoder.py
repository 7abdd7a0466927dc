"""From a chunk of cells to a block of numbers and codes, with every cell checked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError, Message
from downslope.tables import cells
from downslope.tables.marks import SIGN
from downslope.tables.notes import shortened
from downslope.tables.schema import Block, Column
from downslope.tables.source import Chunk, Source
from downslope.tables.spelling import Spellings
from downslope.tables.workbook import Sheet

UNSEEN = -1
"""The code of a level that the column does not list."""
_EPOCH = date(1970, 1, 1)


@dataclass
class Tally:
    """What became of the rows of one pass."""

    used: int = 0
    dropped: int = 0
    weightless: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    respelled: dict[tuple[str, str], str] = field(default_factory=dict)
    """The level that was read for a column's name and another spelling."""
    future: dict[str, Message] = field(default_factory=dict)
    """By column, a caution for the first two-digit year that is yet to come."""

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.used + other.used, self.dropped + other.dropped, self.weightless + other.weightless
        return Tally(
            *counts, self.missing + other.missing, self.respelled | other.respelled, other.future | self.future
        )

    def remarks(self) -> list[Message]:
        changes: dict[str, list[Message]] = {}
        for (name, spelling), level in sorted(self.respelled.items()):
            changes.setdefault(name, []).append(Message("tables.read_as", value=spelling[:40], level=level[:40]))
        notes = [Message("tables.respelled", name=name, changes=shortened(some, 6)) for name, some in changes.items()]
        return [*notes, *self.future.values()]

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
        is_trained: bool = False,
    ) -> None:
        """With `is_trained` the columns are a model's, and the user can no longer choose them."""
        self._is_trained = is_trained
        self._source, self._target, self._weights, self._na = source, target, weights, na
        self.recipe = partial(Encoder, features=features, target=target, weights=weights, na=na, is_trained=is_trained)
        """Makes this encoder for another source."""
        self.categories = [column for column in features if column.kind == "category"]
        self._width = len(features) - len(self.categories)
        self._numeric = [column for column in features if column.kind != "category"] + [
            c for c in (target, weights) if c
        ]
        self._spellings = {c.name: Spellings(c.levels) for c in (*features, *self._numeric) if c.kind == "category"}
        self._units = {column.name: column.unit for column in self._numeric}

    @property
    def plain_numbers(self) -> dict[str, str]:
        """The columns that a file's parser may convert by itself, with their decimal marks."""
        others = {c.name for c in (*self._numeric, *self.categories) if c.kind != "number" or c.unit == "%"}
        return {column.name: column.decimal for column in self._numeric if column.name not in others}

    def decode(self, chunk: Chunk, tally: Tally) -> Decoded:
        columns = chunk.columns([column.name for column in (*self._numeric, *self.categories)])
        for name, read in columns.items():
            if not cells.is_readable(read):
                raise InputError("tables.not_cells", name=name)
        values = np.empty((len(chunk), len(self._numeric)), order="F")
        gaps: dict[str, NDArray[np.bool_]] = {}
        for column, out in zip(self._numeric, values.T, strict=True):
            out[:] = self._numbers(column, columns[column.name], chunk.start, tally).to_numpy()
            if not np.isfinite(out).all():
                self._refuse("tables.infinite", column, np.isinf(out), out, chunk.start)
                gaps[column.name] = np.isnan(out)
        labels = [self._labels(column, columns[column.name], tally) for column in self.categories]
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
        for out, labels, column in zip(codes.T, decoded.labels, self.categories, strict=True):
            out[:] = _codes(labels, column).fill_null(UNSEEN).to_numpy()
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

    def _labels(self, column: Column, read: pl.Series, tally: Tally) -> pl.Series:
        """The cells, each spelled as the level that it stands for, if there is one."""
        labels = cells.labels(read, self._na, "NA" in column.levels)
        others = labels.filter(~labels.is_in(column.levels)).unique()
        levels = {other: level for other in others if (level := self._spellings[column.name].level(other))}
        tally.respelled |= {(column.name, other): level for other, level in levels.items()}
        return labels.replace(levels) if levels else labels

    def _numbers(self, column: Column, read: pl.Series, start: int, tally: Tally) -> pl.Series:
        if column.kind == "category":
            return self._label_codes(column, self._labels(column, read, tally), start)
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
                error = Message(f"tables.{key}", name=column.name, value=value[:60], place=place, mark=column.decimal)
                if self._is_trained or column in (self._target, self._weights) or key == "stray_mark":
                    raise InputError(error.key, **error.values)
                raise InputError("tables.or_exclude" if is_date else "tables.or_categorical", error=error)
        if not is_date:
            self._check_units(column, read, values, start)
        elif read.dtype == pl.String and column.name not in tally.future:
            is_ahead = values >= (date.today() - _EPOCH).days + 1
            for row in (is_ahead & ~read.str.contains(r"^[^:]*\d{4}")).arg_true()[:1]:
                found = {"value": read[row].strip(), "meaning": str(_EPOCH + timedelta(values[row]))}
                place = self._source.locate(start + row)
                tally.future[column.name] = Message("tables.future", name=column.name, place=place, **found)
        return values

    def _check_units(self, column: Column, read: pl.Series, values: pl.Series, start: int) -> None:
        """Stop at a number on another scale than its column's: in another currency, or a percentage or not."""
        unit, is_text = self._units[column.name], read.dtype == pl.String
        if unit != "%" and not (is_text and read.str.contains(SIGN).any()):
            return
        found = cells.units(read) if is_text else pl.repeat(None, len(read), dtype=pl.String, eager=True)
        counts = (values != 0) & values.is_not_nan()
        if unit == "%":
            # Frames and workbooks store a percentage as a fraction.
            is_stored = not is_text or any(isinstance(part, Sheet) for part in self._source.parts)
            differs = (found != unit).fill_null((values.abs() > 1) | (not is_stored))
        else:
            currency = unit or next(iter(found.filter(counts & (found != "%")).head(1)), None)
            unit = self._units[column.name] = currency
            differs = found.is_not_null() & (found != (unit or ""))
        for row in (counts & differs).arg_true()[:1]:
            key = "bare_in_percent" if found[row] is None else "other_unit" if unit else "percent_in_bare"
            holds = Message("tables.held" if self._is_trained else "tables.holds", name=column.name)
            value, place = str(read[row]).strip()[:60], self._source.locate(start + row)
            raise InputError(f"tables.{key}", holds=holds, unit=unit, value=value, place=place)

    def _label_codes(self, column: Column, labels: pl.Series, start: int) -> pl.Series:
        """A target's two labels, as 0 and 1."""
        codes = _codes(labels, column)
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


def _codes(labels: pl.Series, column: Column) -> pl.Series:
    """Each label's place among the column's levels, or null."""
    return labels.cast(pl.Enum(column.levels), strict=False).to_physical().cast(pl.Int32)
