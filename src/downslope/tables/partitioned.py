"""A Dask frame as a table. Workers survey and encode the partitions, and the client chooses from what they report."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from downslope.messages import InputError, Message
from downslope.tables.aligning import partitions_of, require_paired
from downslope.tables.choice import Request, choose
from downslope.tables.encoder import Encoder
from downslope.tables.lazy import Partition
from downslope.tables.names import unused
from downslope.tables.notes import missing_codes
from downslope.tables.options import Progress, ReadOptions
from downslope.tables.part import Expected
from downslope.tables.partitions import Partitions, added
from downslope.tables.profile import Profile
from downslope.tables.schema import Block, Schema
from downslope.tables.source import Source
from downslope.tables.survey import Survey, unfinished_survey
from downslope.tables.table import Levels, Surveyed, Table, encoded, levels_in, require_rows
from downslope.tables.tally import Tally

_HEAD_ROWS = 1000


@dataclass(frozen=True)
class Account:
    """What became of the rows of some partitions."""

    tally: Tally
    survey: Survey | None
    cautions: list[Message] | None

    def __add__(self, other: "Account") -> "Account":
        cautions = other.cautions if self.cautions is None else self.cautions
        return Account(self.tally + other.tally, added(self.survey, other.survey), cautions)


@dataclass(frozen=True)
class Encoded:
    """The complete rows of a partition."""

    blocks: list[Block]
    account: Account | None = None

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    @staticmethod
    def read(number: int, encoded: "Encoded") -> tuple[list[Block], Account | None]:
        return encoded.blocks, encoded.account

    def __sizeof__(self) -> int:
        """Dask goes by this when it places and spills."""
        fields = (field for block in self.blocks for field in vars(block).values())
        return sum(getattr(field, "nbytes", 0) for field in fields)


@dataclass(frozen=True)
class _Head:
    """The first rows of a partition, and the survey of all of it."""

    partition: Partition
    survey: Survey


@dataclass(frozen=True)
class _Reader:
    """Opens a partition on a worker, as the client opened the frame."""

    options: ReadOptions
    na: tuple[str, ...]
    extras: tuple[str, ...]
    request: Request
    filler: str | None
    """A column that stands for those that were not read, lest a row be taken for wholly empty."""

    def source(self, number: int, frame: Any, *vectors: Any) -> Source:
        extras = dict(zip(self.extras, vectors, strict=True))
        require_paired(number, frame, extras)
        extras |= {self.filler: np.ones(len(frame), bool)} if self.filler else {}
        return _source(Partition(frame, number), self.options, extras)

    def survey_of(self, source: Source) -> Survey:
        request = self.request
        return unfinished_survey(source, source.chunks(), request.columns, self.na, request.labelled, request.target)

    def survey(self, number: int, *values: Any) -> Survey | None:
        source = self.source(number, *values)
        # The types of an empty partition are often only a guess.
        return self.survey_of(source) if len(values[0]) else None

    def head(self, number: int, *values: Any) -> list[_Head] | None:
        """In a list, so that those of several partitions add up."""
        survey = self.survey(number, *values)
        return None if survey is None else [_Head(Partition(values[0].head(_HEAD_ROWS).copy(), number), survey)]

    def levels(self, encoder: Callable[[Source], Encoder], number: int, *values: Any) -> Levels | None:
        source = self.source(number, *values)
        return levels_in(encoder(source), source.chunks()) if len(values[0]) else None

    def encode(
        self, encoder: Callable[[Source], Encoder], schema: Schema, surveying: bool, number: int, *values: Any
    ) -> Encoded:
        source = self.source(number, *values)
        if not len(values[0]):
            return Encoded([])
        tally = Tally()
        blocks = list(encoded(encoder(source), source.chunks(), tally))
        cautions = missing_codes(blocks[0], schema) if blocks else None
        return Encoded(blocks, Account(tally, self.survey_of(source) if surveying else None, cautions))


def _source(partition: Partition, options: ReadOptions, extras: Mapping[str, Any]) -> Source:
    return Source(partition, options, Expected(), extras=extras)


class PartitionedTable(Table):
    """Its rows stay on the workers. The first pass over `encoded()` must hand its account to `settle`."""

    _partitions: Partitions | None = None

    def _open(
        self, source: Any, options: ReadOptions, progress: Progress | None, expected: list[str], arrays: dict[str, Any]
    ) -> Source:
        self._frame, self._vectors, self._progress = source, arrays, progress
        return _source(Partition(source._meta, 0), options, dict.fromkeys(arrays, np.empty(0)))

    def close(self) -> None:
        if self._partitions:
            self._partitions.graph.close()

    def blocks(self) -> Iterator[Block]:
        raise TypeError("the rows of a Dask frame stay in their partitions")

    def encoded(self) -> Partitions:
        """Partitions that each hold an `Encoded`."""
        assert self._partitions
        encode = partial(self._reader.encode, self._encoder.recipe, self.schema, self._is_unsurveyed)
        return self._partitions.map("encode", encode)

    def settle(self, account: Account | None) -> None:
        """Take in what a whole pass found. A choice of columns that rested on one partition is checked against it."""
        account = account or Account(Tally(), None, None)
        if account.survey:
            left_out = choose(self._reader.request, account.survey.finished(self._na), self._source).left_out
            if name := next(iter(left_out), None):
                raise InputError("cluster.misjudged", name=name, reason=left_out[name])
        require_rows(account.tally)
        self._tally, self._codes_noted = account.tally, account.cautions

    def _survey(self, request: Request) -> Surveyed:
        frame, source = self._frame, self._source
        filler = None
        labels = list(frame.columns)
        used = [label for label in labels if label in request.columns]
        if labels == source.names[: len(labels)] and 0 < len(used) < len(labels):
            frame = frame[used]  # Parquet then reads no other column
            filler = unused("others", source.names)
        self._reader = reader = _Reader(source.options, self._na, tuple(self._vectors), request, filler)
        self._partitions = partitions = partitions_of(frame, self._vectors, self._progress)
        heads = next(filter(None, partitions.peeks(reader.head)), None)
        if not heads:
            raise InputError("tables.no_rows")
        head = heads[0]
        profiles = head.survey.finished(self._na)
        self._is_unsurveyed = all(map(_is_plain, profiles.values()))
        if not self._is_unsurveyed:
            partitions.keep()
            profiles = partitions.fold(reader.survey).finished(self._na)
        return Surveyed(next(_source(head.partition, source.options, {}).chunks()), profiles)

    def _levels(self, encoder: Encoder, enough: Mapping[str, Collection[str]] | None) -> Levels:
        assert self._partitions
        levels: Levels = self._partitions.fold(partial(self._reader.levels, encoder.recipe))
        return levels


def _is_plain(profile: Profile) -> bool:
    """Whether a column is typed as numbers or dates, and so full that a survey would not be worth a pass."""
    return (
        profile.is_typed and not profile.is_category and not profile.id_like and profile.present > 0.75 * profile.rows
    )
