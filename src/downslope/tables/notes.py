"""What a reader of the fit should know about how its columns were read, and what may be amiss in them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta

import numpy as np
import polars as pl

from downslope.messages import Message
from downslope.tables import cells
from downslope.tables.choice import Request, is_identifier, too_thin
from downslope.tables.schema import Block, Column, Schema
from downslope.tables.source import Source
from downslope.tables.spelling import Spellings
from downslope.tables.summaries import SHORT_NAME, SUMMARY, TOTAL
from downslope.tables.survey import Profile

_CELLS_SEARCHED = 1 << 21
_CODE = re.compile(r"-9{2,}(?:\.9+)?|-[1-9]0{2,}|9{3,}(?:\.9+)?")


def reading_notes(columns: Sequence[Column], profiles: Mapping[str, Profile]) -> list[Message]:
    """How numbers and dates that are not plain were read."""
    numbers = [column for column in columns if column.kind == "number"]
    notes = [Message("tables.decimal_comma")] if any(column.decimal == "," for column in numbers) else []
    if percentages := [column.name for column in numbers if column.unit == "%"]:
        notes.append(Message("tables.percent", names=percentages))
    for column in columns:
        if column.kind == "date":
            example = profiles[column.name].example_date or profiles[column.name].example_month
            days = cells.dates(pl.Series([example]), column.date_order).item() if example else None
            meaning = None if days is None else str(date(1970, 1, 1) + timedelta(days))
            key = "tables.dates_in_order" if meaning else "tables.dates"
            notes.append(Message(key, name=column.name, example=example, meaning=meaning))
    return notes


def cautions(profile: Profile, request: Request, source: Source) -> list[Message]:
    """What may be amiss in a feature that is used all the same."""
    notes, name = [], profile.name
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


def sum_row(block: Block, source: Source) -> list[Message]:
    """A caution if the first or last row is the sum of the others, in the target and in a feature."""
    for row in (0, -1) if len(block) > 5 else ():
        with np.errstate(all="ignore"):
            if block.target[row] and np.isclose(block.target.sum(), 2 * block.target[row], rtol=1e-4, atol=0):
                sums = block.numbers.sum(axis=0)
                if (np.isclose(sums, 2 * block.numbers[row], rtol=1e-4, atol=0) & (sums != 0)).any():
                    return [Message("tables.sum_row", place=source.locate(block.positions[row]))]
    return []


def missing_codes(block: Block, schema: Schema) -> list[Message]:
    """A caution for a value such as −999 that recurs, at least twice as far out as any other in its column."""
    names = [column.name for column in (*schema.features, schema.target) if column.kind != "category"]
    found: dict[str, list[str]] = {}
    block = block.take(slice(_CELLS_SEARCHED // (len(names) + 1)))
    lows, highs = (np.append(end(block.numbers, axis=0), end(block.target)) for end in (np.min, np.max))
    for name, values, *ends in zip(
        names, (*block.numbers.T, block.target), lows.tolist(), highs.tolist(), strict=False
    ):
        for extreme in set(ends):
            if _CODE.fullmatch(code := str(extreme).removesuffix(".0")):
                others = values[values != extreme]
                if 1 < len(others) < len(values) - 1 and (others / extreme).max() < 0.5 and others.min() < others.max():
                    found.setdefault(code, []).append(name)
    return [Message("tables.missing_code", value=code, names=shortened(names, 4)) for code, names in found.items()]


def shortened(items: Sequence[object], limit: int) -> list[object]:
    return [*items[:limit], "…"] if len(items) > limit else list(items)
