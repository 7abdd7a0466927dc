"""A table to fit: its columns chosen and encoded, and its complete rows in blocks."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from downslope.messages import InputError, Message, first_few
from downslope.tables.choice import Request, choose, find_all, is_settled
from downslope.tables.conventions import Conventions
from downslope.tables.encoder import UNSEEN, Encoder
from downslope.tables.names import unused
from downslope.tables.notes import cautions, missing_codes, reading_notes, sum_rows, total_labels
from downslope.tables.options import Picker, Progress, ReadOptions, paths_of, require_same_order
from downslope.tables.part import Expected
from downslope.tables.plain import plain_numbers, with_numbers
from downslope.tables.profile import Profile
from downslope.tables.schema import MAX_LEVELS, Block, Column, Schema
from downslope.tables.source import Chunk, Reader, Source
from downslope.tables.survey import unfinished_survey
from downslope.tables.tally import Tally


@dataclass(frozen=True)
class Levels:
    """The levels of each category that occur in complete rows."""

    found: dict[str, set[str]]
    tally: Tally

    def __post_init__(self) -> None:
        for name, levels in self.found.items():
            if len(levels) > MAX_LEVELS:
                reason = Message("tables.too_many_levels", limit=MAX_LEVELS)
                raise InputError("tables.unusable", name=name, reason=reason)

    def __add__(self, other: "Levels") -> "Levels":
        return Levels(
            {name: levels | other.found[name] for name, levels in self.found.items()}, self.tally + other.tally
        )


def levels_in(encoder: Encoder, chunks: Iterable[Chunk], enough: Mapping[str, Collection[str]] | None = None) -> Levels:
    """It stops once it has found `enough`. Usually the first chunk shows every level in a complete row."""
    names = [column.name for column in encoder.categories]
    levels = Levels({name: set() for name in names}, Tally())
    for chunk in chunks:
        decoded = encoder.decode(chunk, tally := Tally())
        found = (set(labels.filter(decoded.usable).unique()) for labels in decoded.labels)
        levels += Levels(dict(zip(names, found, strict=True)), tally)
        if enough and all(levels.found[name].issuperset(enough[name]) for name in names):
            break
    return levels


def encoded(encoder: Encoder, chunks: Iterable[Chunk], tally: Tally) -> Iterator[Block]:
    """The complete rows."""
    for chunk in chunks:
        decoded = encoder.decode(chunk, tally)
        block = encoder.block(decoded, encoder.codes(decoded))
        if (block.codes == UNSEEN).any():
            raise InputError("tables.changed")
        if len(block):
            yield block


class Surveyed(NamedTuple):
    head: Chunk
    profiles: dict[str, Profile]


class Table(Reader):
    """`schema` and `left_out` are final from the start. The counts and notes are final after one pass of `blocks`."""

    def __init__(
        self,
        source: Any,
        roles: Mapping[str, Any],
        lists: Mapping[str, Sequence[str]],
        na: tuple[str, ...],
        options: ReadOptions,
        progress: Progress | None,
        picker: Picker | None = None,
        labels: bool = False,
    ) -> None:
        """`roles` holds the target and the weights; `lists` holds features, exclude and categorical."""
        arrays: dict[str, Any] = {}
        names = {role: _name_of(role, given, source, arrays) for role, given in roles.items()}
        expected = [name for given in (*names.values(), *lists.values()) for name in given]
        expected += picker.words if picker else []
        self._na = na
        self._source = self._open(source, options, progress, expected, arrays)
        self.in_memory = self._source.in_memory
        self._tally: Tally | None = None
        self._codes_noted: list[Message] | None = None
        self._chunks: list[Chunk] | None = None
        self._blocks: list[Block] | None = None
        self._matrix: NDArray[Any] | None = None
        """The numeric features, if they need no encoding."""
        try:
            asked: dict[str, Sequence[str]] = {**names, **lists}
            if picker:
                found = {option: find_all(self._source, given, option) for option, given in asked.items()}
                asked |= picker.pick(self._source.names, found)
            request = replace(Request.resolve(self._source, asked), has_labels=labels)
            self._notes = [] if asked["target"] else [Message("tables.default_target", name=request.target)]
            self._plan(request, weights_are_named=request.weights not in arrays)
            if self.in_memory:
                self._blocks = list(self.blocks())
                self._chunks = self._matrix = None
                if len(self._blocks) == 1:
                    self._notes += sum_rows(self._blocks[0], self._source)
        except BaseException:
            self.close()
            raise

    @property
    def rows_used(self) -> int:
        return self._tally.used if self._tally else 0

    @property
    def rows_dropped(self) -> int:
        """Rows with a missing value. Wholly empty rows and rows of weight 0 are not counted."""
        return self._tally.dropped if self._tally else 0

    def blocks(self) -> Iterator[Block]:
        """One pass over the complete rows, in order."""
        if self._blocks is not None:
            yield from self._blocks
            return
        tally = Tally()
        blocks = encoded(self._encoder, self._pass(self._encoder.plain_numbers), tally)
        for block in blocks if self._matrix is None else with_numbers(blocks, self._matrix):
            if self._codes_noted is None:
                self._codes_noted = missing_codes(block, self.schema)
            yield block
        if self._tally not in (None, tally):
            raise InputError("tables.changed")
        require_rows(tally)
        self._tally = tally

    def notes(self) -> list[Message]:
        tally = self._tally or Tally()
        rows = tally.used + tally.dropped
        notes = [*self._source.summary(rows + tally.weightless), *self._source.notes(), *self._notes]
        notes += [*tally.remarks(self._na if self._tally else ()), *(self._codes_noted or [])]
        if tally.dropped:
            key = "tables.most_dropped" if tally.dropped > tally.used else "tables.dropped"
            notes.append(Message(key, count=tally.dropped, rows=rows, costs=tally.costs()))
        return [*notes, Message("tables.weightless", count=tally.weightless)] if tally.weightless else notes

    def _open(
        self, source: Any, options: ReadOptions, progress: Progress | None, expected: list[str], arrays: dict[str, Any]
    ) -> Source:
        return Source(source, options, Expected(expected, self._na), extras=arrays, progress=progress)

    def _levels(self, encoder: Encoder, enough: Mapping[str, Collection[str]] | None) -> Levels:
        return levels_in(encoder, self._pass(encoder.plain_numbers), enough)

    def _pass(self, numeric: Mapping[str, str]) -> Iterable[Chunk]:
        return self._chunks or self._source.chunks(numeric)

    def _plan(self, request: Request, weights_are_named: bool) -> None:
        source = self._source
        head, profiles = self._survey(request)
        if not profiles[request.target].rows and not len(head):
            raise InputError("tables.no_rows")
        choice = choose(request, profiles, source)
        self.left_out = choice.left_out
        conventions = Conventions(source, head, profiles.values(), self._na)

        def numeric(name: str) -> Column:
            column = conventions.column(profiles[name])
            return column if column.kind != "category" else conventions.number(profiles[name])

        target = _two_labels(profiles[request.target]) if request.has_labels else numeric(request.target)
        weights = numeric(request.weights) if request.weights else None
        features = [conventions.column(profiles[name]) for name in choice.features]
        while True:
            features = self._with_levels(features, target, weights, profiles)
            lone = {c.name: _one_level(c, profiles[c.name]) for c in features if len(c.levels) == 1}
            if not lone:
                break
            # Without these columns more rows may be complete, and those may hold more levels.
            self.left_out |= lone
            features = [column for column in features if column.name not in lone]
        if not features:
            reasons = [Message("tables.because", name=name, reason=why) for name, why in self.left_out.items()]
            raise InputError("tables.none_left" if reasons else "tables.no_features", reasons=reasons[:6])

        conventions.refuse_idle_options(filter(None, [*features, target, weights]))
        self._encoder = self._encoder_of(features, target, weights)
        width = None if source.parts[0].header else len(source.names)
        self.schema = Schema(tuple(features), target, request.weights if weights_are_named else None, self._na, width)
        self._notes += reading_notes([*features, target], profiles) + total_labels(profiles.values())
        self._notes += [note for column in features for note in cautions(profiles[column.name], request, source)]

    def _survey(self, request: Request) -> Surveyed:
        """The profiles come from the first chunk alone, if it leaves no doubt."""

        def profiles_of(chunks: Iterable[Chunk]) -> dict[str, Profile]:
            found = unfinished_survey(self._source, chunks, request.columns, self._na, request.labelled, request.target)
            return found.finished(self._na)

        if self.in_memory:
            self._chunks = list(self._source.chunks())
            if not self._na and (found := plain_numbers(self._source, request, self._chunks)):
                self._matrix = found.matrix
                return Surveyed(self._chunks[0], found.profiles)
            return Surveyed(self._chunks[0], profiles_of(self._chunks))
        head = next(self._source.chunks())
        first = profiles_of([head])
        if is_settled(first.values(), self._source):
            return Surveyed(head, first)
        shown = {name: profile.decimal for name, profile in first.items() if profile.kind == "number"}
        plain = {name: mark for name, mark in shown.items() if mark and self._source.options.decimal in (None, mark)}
        whole = profiles_of(self._pass(plain))
        for name in plain:
            # Cells that reach the survey as numbers no longer show their decimal mark.
            whole[name].votes += first[name].votes
            whole[name].units |= first[name].units
        return Surveyed(head, whole)

    def _encoder_of(self, features: list[Column], target: Column, weights: Column | None) -> Encoder:
        encoded = [column for column in features if self._matrix is None or column.kind == "category"]
        return Encoder(self._source, encoded, target, weights, self._na)

    def _with_levels(
        self, features: list[Column], target: Column, weights: Column | None, profiles: Mapping[str, Profile]
    ) -> list[Column]:
        """The features, each category with the levels that occur in the rows that are used."""
        features = [replace(c, levels=tuple(profiles[c.name].levels)) if c.levels else c for c in features]
        encoder = self._encoder_of(features, target, weights)
        surveyed = [profiles[column.name] for column in encoder.categories]
        if not surveyed:
            return features
        is_known = all(profile.has_all_levels and profile.levels for profile in surveyed)
        found = {profile.name: set(profile.levels) for profile in surveyed}
        if not is_known or weights or any(profiles[c.name].present < profiles[c.name].rows for c in features):
            levels = self._levels(encoder, found if is_known else None)
            require_rows(levels.tally)
            found = levels.found
        return [replace(c, levels=_in_order(found[c.name])) if c.name in found else c for c in features]


def _name_of(role: str, given: Any, source: Any, arrays: dict[str, Any]) -> list[str]:
    """The name of a role's column, if it has one. An array in place of a name is added to `arrays`, under a new one."""
    if given is None:
        return []
    if isinstance(given, str | int | np.integer):
        return [str(given)]
    if paths_of(source) is not None:
        raise InputError("tables.array_with_file", option=role)
    require_same_order(source, given, role)
    name = getattr(given, "name", None)
    if not (isinstance(name, str) and name.strip()):
        name = "y" if role == "target" else role
    name = unused(name, [*map(str, getattr(source, "column_names", None) or getattr(source, "columns", ())), *arrays])
    arrays[name] = given
    return [name]


def _one_level(column: Column, profile: Profile) -> Message:
    has_blanks = len(profile.levels) == 1 and profile.present < profile.rows
    return Message("tables.one_level_or_blank" if has_blanks else "tables.one_level", level=column.levels[0][:40])


def _two_labels(profile: Profile) -> Column:
    levels = _in_order(set(profile.levels))
    if len(levels) != 2:
        raise InputError("tables.not_two_labels", name=profile.name, count=len(levels), labels=first_few(levels))
    return Column(profile.name, "category", levels)


def require_rows(tally: Tally) -> None:
    if not tally.used:
        key = "no_complete_rows" if tally.dropped else "all_weightless" if tally.weightless else "no_rows"
        raise InputError(f"tables.{key}", costs=tally.costs())


def _in_order(levels: set[str]) -> tuple[str, ...]:
    """By value if all are numbers, so that 2 comes before 10; otherwise by code point."""
    try:
        return tuple(sorted(sorted(levels), key=float))
    except ValueError:
        return tuple(sorted(levels))
