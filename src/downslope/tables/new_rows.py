"""Rows to predict or score: matched to a model's columns by name, and encoded as its training rows were."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError, Message, first_few
from downslope.tables.conventions import Conventions
from downslope.tables.encoder import UNSEEN, Decoded, Encoder, Tally
from downslope.tables.names import numbered_names
from downslope.tables.notes import shortened
from downslope.tables.options import Progress, ReadOptions
from downslope.tables.part import Expected
from downslope.tables.schema import Block, Column, Schema
from downslope.tables.source import Chunk, Reader, Source
from downslope.tables.survey import survey

_LEVELS_NAMED = 5


@dataclass(frozen=True)
class Batch:
    """Consecutive input rows. `block` holds those that `usable` marks."""

    block: Block
    usable: NDArray[np.bool_]
    _chunk: Chunk
    _source: Source

    def __len__(self) -> int:
        return len(self.usable)

    @property
    def header(self) -> list[str]:
        """The input's own column names, blank or repeated as they may be."""
        return self._source.header

    def columns(self) -> dict[str, pl.Series]:
        """The input's own columns, under distinct names. Those of a text file are its text."""
        return self._chunk.as_given(self._source.names)


class NewRows(Reader):
    """Iterate over it for the batches. The counts and notes are final after that."""

    def __init__(
        self,
        source: Any,
        schema: Schema,
        with_target: bool,
        unseen: str,
        na: tuple[str, ...],
        options: ReadOptions,
        progress: Progress | None,
    ) -> None:
        if unseen not in ("missing", "baseline"):
            raise InputError("common.bad_choice", option="--unseen", value=unseen, choices=["missing", "baseline"])
        self._schema, self._with_target, self._to_baseline = schema, with_target, unseen == "baseline"
        self._tally, self._unseen_rows = Tally(), Counter[str]()
        self._unseen_levels: dict[str, list[str]] = {}
        self.rows = self.rows_used = 0
        na = schema.na + na
        columns = (*schema.features, schema.target)
        levels = {level for column in columns for level in column.levels}
        expected = Expected([column.name for column in columns], na, levels, wants_summaries=True)
        self._source = Source(source, options, expected, progress=progress, name_columns=self._headerless_names)
        try:
            self._encoder = self._matched(na)
        except BaseException:
            self.close()
            raise

    @property
    def rows_dropped(self) -> int:
        """Rows with a missing value or an unseen level. Wholly empty rows and rows of weight 0 are not counted."""
        return self._tally.dropped + self._tally.used - self.rows_used

    def __iter__(self) -> Iterator[Batch]:
        self._tally, self._unseen_rows, self.rows, self.rows_used = Tally(), Counter(), 0, 0
        # Rows that are only scored are not written out, so their text need not be kept.
        for chunk in self._source.chunks(self._encoder.plain_numbers if self._with_target else None):
            decoded = self._encoder.decode(chunk, self._tally)
            codes = self._encoder.codes(decoded)
            is_unseen = (codes == UNSEEN) & decoded.usable[:, None]
            self._count_unseen(decoded, is_unseen)
            if self._to_baseline:
                codes[is_unseen] = 0
            else:
                decoded = replace(decoded, usable=decoded.usable & ~is_unseen.any(axis=1))
            block = self._encoder.block(decoded, codes)
            self.rows, self.rows_used = self.rows + len(chunk), self.rows_used + len(block)
            yield Batch(block, decoded.usable, chunk, self._source)

    def notes(self) -> list[Message]:
        notes = [*self._source.guessed_sheets(), *self._source.notes(), *self._tally.remarks()]
        if self._with_target and self._schema.weights and not self._source.find(self._schema.weights):
            notes.append(Message("tables.unweighted", name=self._schema.weights))
        if self._tally.dropped:
            key = "tables.unscored" if self._with_target else "tables.unpredicted"
            notes.append(Message(key, count=self._tally.dropped, costs=self._tally.costs()))
        for name, count in self._unseen_rows.items():
            shown = shortened(self._unseen_levels[name], _LEVELS_NAMED)
            key = "tables.unseen_as_baseline" if self._to_baseline else "tables.unseen"
            baseline = next(column.levels[0] for column in self._encoder.categories if column.name == name)
            notes.append(Message(key, name=name, count=count, levels=shown, baseline=baseline))
        return notes

    def _count_unseen(self, decoded: Decoded, is_unseen: NDArray[np.bool_]) -> None:
        for column, labels, rows in zip(self._encoder.categories, decoded.labels, is_unseen.T, strict=True):
            if rows.any():
                self._unseen_rows[column.name] += int(rows.sum())
                new = labels.filter(rows).unique(maintain_order=True).head(_LEVELS_NAMED + 1).str.head(40)
                known = self._unseen_levels.get(column.name, [])
                self._unseen_levels[column.name] = list(dict.fromkeys([*known, *new]))[: _LEVELS_NAMED + 1]

    def _headerless_names(self, width: int) -> list[str]:
        """Such a file has the training file's columns, or those less the target, or just the features."""
        features = [column.name for column in self._schema.features]
        trained = numbered_names(self._schema.headerless_width or len(features) + 1)
        if not set(features) <= set(trained):
            raise InputError("tables.header_needed", names=features[:8])
        for names in (
            trained,
            [name for name in trained if name != self._schema.target.name],
            [name for name in trained if name in features],
        ):
            if len(names) == width:
                return names
        raise InputError("tables.wrong_width", count=width, trained=len(trained), features=len(features))

    def _matched(self, na: tuple[str, ...]) -> Encoder:
        source, schema = self._source, self._schema
        weights = schema.weights if self._with_target and source.find(schema.weights or "") else None
        wanted = [*schema.features, *[schema.target] * self._with_target, *([Column(weights)] if weights else [])]
        # A column that has its own exact match must not stand in for one that differs from it only in case.
        exact = {column.name for column in wanted}
        names = [source.find(column.name) for column in wanted]
        for column, name in zip(wanted, names, strict=True):
            if name is None or (name != column.name and name in exact):
                near = get_close_matches(column.name, [other for other in source.names if other not in exact], n=1)
                remedy = Message(
                    "tables.rename" if near else "tables.add_column", names=near or first_few(source.names)
                )
                raise InputError("tables.column_needed", name=column.name, hint=source.hint(column.name, remedy))
        columns = [replace(column, name=str(name)) for column, name in zip(wanted, names, strict=True)]

        numeric = [column.name for column in columns if column.kind != "category"]
        head = next(source.chunks())
        profiles = survey(source, [head], numeric, na)
        if any(profile.two_ways and not profile.votes.total() for profile in profiles.values()):
            profiles = survey(source, source.chunks(), numeric, na)
        conventions = Conventions(source, head, profiles.values(), na)
        for index, column in enumerate(columns):
            if column.kind == "number":
                columns[index] = replace(column, decimal=conventions.decimal(profiles[column.name], column.decimal))
            elif column.kind == "date":
                order = conventions.date_order(profiles[column.name], column.date_order)
                columns[index] = replace(column, date_order=order)
        if weights:
            columns[-1] = replace(columns[-1], unit=profiles[weights].unit)
        count = len(schema.features)
        target = columns[count] if self._with_target else None
        return Encoder(source, columns[:count], target, columns[-1] if weights else None, na, is_trained=True)
