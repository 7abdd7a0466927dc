"""What a reader of the fit should know about how its columns were read, and what may be amiss in them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import Message
from downslope.tables import cells
from downslope.tables.choice import Request, is_identifier, too_thin
from downslope.tables.profile import Profile
from downslope.tables.schema import Block, Column, Schema, date_text
from downslope.tables.source import Source
from downslope.tables.spelling import Spellings
from downslope.tables.summaries import SHORT_NAME, SUMMARY, TOTAL

_CELLS_SEARCHED = 1 << 21
_FEWEST_SUMMED = 5
_MOST_ROWS_SUMMED = 20_000
_MOST_TRIED = 3
_CODE = re.compile(r"-9{2,}(?:\.9+)?|-[1-9]0{2,}|9{3,}(?:\.9+)?")


def reading_notes(columns: Sequence[Column], profiles: Mapping[str, Profile]) -> list[Message]:
    """How numbers and dates that are not plain were read."""
    numbers = [column for column in columns if column.kind == "number"]
    notes = [Message("tables.decimal_comma")] if any(column.decimal == "," for column in numbers) else []
    if percentages := [column.name for column in numbers if column.unit == "%"]:
        notes.append(Message("tables.percent", names=percentages))
    for column in columns:
        if column.kind == "date":
            notes += _date_notes(column, profiles[column.name])
    return notes


def _date_notes(column: Column, profile: Profile) -> list[Message]:
    example = profile.example_date or profile.example_month
    days = cells.values(pl.Series([example]), column, ()).item() if example else None
    if days is None:
        notes = [Message("tables.dates", name=column.name)]
    else:
        notes = [Message("tables.dates_in_order", name=column.name, example=example, meaning=date_text(days))]
    if column.first_year:
        notes.append(Message("tables.century", name=column.name, first=column.first_year, last=column.first_year + 99))
    return notes


def cautions(profile: Profile, request: Request, source: Source) -> list[Message]:
    """What may be amiss in a feature that is used all the same."""
    name = profile.name
    notes = []
    if profile.kind == "category" and name not in request.categorical:
        if profile.first_word and profile.numbers:
            position, word = profile.first_word
            notes.append(Message("tables.mixed", name=name, value=word[:40], place=source.locate(position)))
        if reason := too_thin(profile):
            notes.append(Message("tables.thin", name=name, reason=reason))
    if profile.kind == "category" and "NA" in profile.levels:
        notes.append(Message("tables.na_level", name=name))
    if profile.kind == "category" and (alike := Spellings(sorted(profile.levels)).kept_apart()):
        notes.append(Message("tables.kept_apart", name=name, levels=shortened(alike, 6)))
    unasked = name not in request.named and name not in source.unnamed
    if profile.kind == "number" and unasked and profile.id_like and "id" in name.lower() and not is_identifier(profile):
        notes.append(Message("tables.id_as_number", name=name))
    return notes


def total_labels(profiles: Iterable[Profile]) -> list[Message]:
    """A caution for each column that labels some rows as totals, or a single row as an average or the like."""

    def labels(profile: Profile) -> Iterable[str]:
        for label in filter(SUMMARY.fullmatch, profile.levels):
            if TOTAL.fullmatch(label) or (profile.levels[label] == 1 and not SHORT_NAME.fullmatch(label)):
                yield label

    found = ((profile.name, min(labels(profile), default=None)) for profile in profiles)
    return [Message("tables.total_label", name=name, value=label) for name, label in found if label]


def sum_rows(block: Block, source: Source) -> list[Message]:
    """A caution for a first row that sums the others, or for rows that each sum the run of rows above them."""
    if not _FEWEST_SUMMED < len(block) <= _MOST_ROWS_SUMMED:
        return []
    rows = [0] if _is_sum(block, 0, slice(1, None)) else list(_running_totals(block))
    places = [source.locate(block.positions[row]) for row in rows[:7]]
    return [Message("tables.sum_rows", count=len(rows), places=shortened(places, 6))] if rows else []


def _running_totals(block: Block) -> Iterator[int]:
    start = 0
    while True:
        target = block.target[start:]
        with np.errstate(all="ignore"):
            likely = np.flatnonzero(np.isclose(np.cumsum(target), 2 * target, rtol=1e-4, atol=0) & (target != 0))
        rows = start + likely[likely >= _FEWEST_SUMMED][:_MOST_TRIED]
        if (row := next((int(row) for row in rows if _is_sum(block, row, slice(start, row))), None)) is None:
            return
        yield row
        start = row + 1


def _is_sum(block: Block, row: int, others: slice) -> bool:
    """Whether a row is the sum of `others`, in the target and in a feature."""

    def holds(values: NDArray[Any]) -> bool:
        with np.errstate(all="ignore"):
            is_close = np.isclose(values[others].sum(axis=0), values[row], rtol=2e-4, atol=0)
        return bool((is_close & (values[row] != 0)).any())

    return holds(block.target) and holds(block.numbers)


def missing_codes(block: Block, schema: Schema) -> list[Message]:
    """A caution for a value such as −999 that recurs, at least twice as far out as any other in its column."""
    names = [column.name for column in (*schema.features, schema.target) if column.kind != "category"]
    found: dict[str, list[str]] = {}
    block = block.take(slice(_CELLS_SEARCHED // (len(names) + 1)))
    lows, highs = (np.append(end(block.numbers, axis=0), end(block.target)) for end in (np.min, np.max))
    columns = (*block.numbers.T, block.target)
    # A target of labels has no name here, and is passed over.
    for name, values, low, high in zip(names, columns, lows.tolist(), highs.tolist(), strict=False):
        for extreme in {low, high}:
            if _CODE.fullmatch(code := str(extreme).removesuffix(".0")):
                others = values[values != extreme]
                if 1 < len(others) < len(values) - 1 and (others / extreme).max() < 0.5 and others.min() < others.max():
                    found.setdefault(code, []).append(name)
    return [Message("tables.missing_code", value=code, names=shortened(names, 4)) for code, names in found.items()]


def shortened(items: Sequence[object], limit: int) -> list[object]:
    return [*items[:limit], "…"] if len(items) > limit else list(items)
