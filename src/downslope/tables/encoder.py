"""From a chunk of cells to a block of numbers and codes, with every cell checked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError, Message
from downslope.tables import cells
from downslope.tables.marks import SIGN
from downslope.tables.schema import Block, Column
from downslope.tables.source import Chunk, Source
from downslope.tables.spelling import Spellings
from downslope.tables.tally import Tally
from downslope.tables.workbook import Sheet

UNSEEN = -1
"""The code of a level that the column does not list."""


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
        self._numeric = [column for column in features if column.kind != "category"]
        self._numeric += filter(None, (target, weights))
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
        if not tally.marks.issuperset(self._na):
            tally.marks |= self._marks_among(columns, gaps)

        usable = np.ones(len(chunk), bool)
        if self._weights:
            self._refuse("tables.negative_weight", self._weights, values[:, -1] < 0, values[:, -1], chunk.start)
            usable = values[:, -1] != 0
            tally.weightless += int((~usable).sum())
        if gaps:
            counted = usable.copy()
            masks = list(gaps.values())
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
            # Taking from the transpose keeps each column contiguous.
            values = values.T.take(rows, axis=1).T
            codes = codes.T.take(rows, axis=1).T
            positions = decoded.start + rows
        target = values[:, self._width] if self._target else np.full(len(values), np.nan)
        return Block(values[:, : self._width], codes, target, values[:, -1] if self._weights else None, positions)

    def _labels(self, column: Column, read: pl.Series, tally: Tally) -> pl.Series:
        """The cells, each spelled as the level that it stands for, if there is one."""
        labels = cells.labels(read, self._na, column.levels)
        others = labels.filter(~labels.is_in(column.levels)).unique()
        levels = {other: level for other in others if (level := self._spellings[column.name].level(other))}
        tally.respelled |= {(column.name, other): level for other, level in levels.items()}
        return labels.replace(levels) if levels else labels

    def _numbers(self, column: Column, read: pl.Series, start: int, tally: Tally) -> pl.Series:
        if column.kind == "category":
            return self._label_codes(column, self._labels(column, read, tally), start)
        values = cells.values(read, column, self._na)
        if self._na and read.dtype == pl.String:
            values = values.set(cells.text(read, self._na).is_null(), None)
        if values.null_count() > read.null_count():
            unread = (values.is_null() & read.is_not_null()).arg_true()
            stray = unread.filter(~cells.is_missing(read.gather(unread), self._na))
            if len(stray):
                raise self._stray(column, str(read[stray[0]]).strip(), start + stray[0])
        if column.kind == "number":
            self._check_units(column, read, values, start)
        return values

    def _stray(self, column: Column, value: str, position: int) -> InputError:
        """The error for a cell that is not of its column's kind, with the remedies that the user has."""
        found = {"name": column.name, "value": value[:60], "place": self._source.locate(position)}
        if any(value in re.split("[,，]", mark) for mark in self._na):
            return InputError("tables.marks_in_a_list", **found)
        if column.kind == "date":
            key = "tables.serial_in_dates" if re.fullmatch(r"\d{5}(?:\.\d+)?", value) else "tables.stray_in_dates"
        elif cells.numbers(pl.Series([value]), "," if column.decimal == "." else ".").null_count():
            key = "tables.stray"
        else:
            return InputError("tables.stray_mark", mark=column.decimal, **found)
        if self._is_trained or column in (self._target, self._weights):
            return InputError(key, **found)
        remedy = "tables.or_exclude" if column.kind == "date" else "tables.or_categorical"
        return InputError(remedy, error=Message(key, **found))

    def _check_units(self, column: Column, read: pl.Series, values: pl.Series, start: int) -> None:
        """Stop at a number on another scale than its column's: in another currency, or a percentage or not."""
        unit = self._units[column.name]
        is_text = read.dtype == pl.String
        if unit != "%" and not (is_text and read.str.contains(SIGN).any()):
            return
        found = cells.units(read) if is_text else pl.repeat(None, len(read), dtype=pl.String, eager=True)
        has_scale = (values != 0) & values.is_not_nan()
        if unit == "%":
            # Frames and workbooks store a percentage as a fraction.
            is_stored = not is_text or any(isinstance(part, Sheet) for part in self._source.parts)
            differs = (found != unit).fill_null((values.abs() > 1) | (not is_stored))
        else:
            currency = unit or next(iter(found.filter(has_scale & (found != "%")).head(1)), None)
            unit = self._units[column.name] = currency
            differs = found.is_not_null() & (found != (unit or ""))
        if (row := cells.first_true(has_scale & differs)) is not None:
            key = "bare_in_percent" if found[row] is None else "other_unit" if unit else "percent_in_bare"
            holds = Message("tables.held" if self._is_trained else "tables.holds", name=column.name)
            place = self._source.locate(start + row)
            raise InputError(f"tables.{key}", holds=holds, unit=unit, value=str(read[row]).strip()[:60], place=place)

    def _label_codes(self, column: Column, labels: pl.Series, start: int) -> pl.Series:
        """A target's two labels, as 0 and 1."""
        codes = _codes(labels, column)
        if (row := cells.first_true(codes.is_null() & labels.is_not_null())) is not None:
            place = self._source.locate(start + row)
            raise InputError(
                "tables.third_label", name=column.name, value=labels[row][:60], place=place, labels=column.levels
            )
        return codes.cast(pl.Float64)

    def _marks_among(self, columns: Mapping[str, pl.Series], gaps: Mapping[str, NDArray[np.bool_]]) -> set[str]:
        found = set()
        for column in (*self._numeric, *self.categories):
            if column.name in gaps:
                missing = columns[column.name].filter(gaps[column.name]).drop_nulls().unique()
                found |= {mark for mark in self._na if cells.holds_mark(missing, mark, column)}
        return found

    def _refuse(
        self, key: str, column: Column, bad: NDArray[np.bool_], values: NDArray[np.float64], start: int
    ) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise InputError(key, name=column.name, value=float(values[row]), place=self._source.locate(start + row))


def _codes(labels: pl.Series, column: Column) -> pl.Series:
    """Each label's place among the column's levels, or null."""
    return labels.cast(pl.Enum(column.levels), strict=False).to_physical().cast(pl.Int32)
