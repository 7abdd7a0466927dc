"""Which rows of a table summarise the others, whatever form the table came in."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.tables import cells
from downslope.tables.layout import is_title, is_value
from downslope.tables.marks import SPACES

_TOTAL = r"(?:grand |sub-?)?totals?|sum|summe|gesamt|合\s*计|总\s*计|小\s*计|总和|求和"
_STATISTICS: dict[str, Callable[[Any], Any]] = {
    r"(?:grand |overall )?(?:average|mean)|avg|moyenne|mittelwert|durchschnitt|promedio|平\s*均[值数]?|均值": np.mean,
    r"m[eé]diane?|中位数": np.median,
    r"max(?:imum)?|最[大高]值?": np.max,
    r"min(?:imum)?|最[小低]值?": np.min,
    r"(?:std?|standard)\.? ?dev(?:iation)?|std|sd|[eé]cart[- ]type|标准差": lambda values: np.std(values, ddof=1),
    r"var(?:iance)?|方差": lambda values: np.var(values, ddof=1),
    r"count|n|计数|个数": len,
}
_CLOSE = r"\.?\s*[:：]?"
TOTAL = re.compile(rf"(?i)(?:{_TOTAL}){_CLOSE}")
SUMMARY = re.compile(rf"(?i)(?:{'|'.join([_TOTAL, *_STATISTICS])}){_CLOSE}")
SHORT_NAME = re.compile(r"(?i)max|min|sd|var|n")
"""Labels of statistics that are as often the names of people or places."""
_GROUP_TOTAL = r"(?i)^(?:(?:sub-?)?total\s+(.+)|(.+?)(?:\s+(?:sub-?)?total|\s*(?:汇总|小计|合计)))$"
_COLUMNS_CHECKED = 20


class Body(Protocol):
    """What the rules need to know of the table whose end they judge."""

    @property
    def valued(self) -> frozenset[int]:
        """The columns that hold numbers or dates."""

    @property
    def is_whole(self) -> bool:
        """Whether `columns` gives all the rows, and not only the last ones."""

    def is_level(self, label: str) -> bool:
        """Whether the label is a level of a category, as it is if other rows share it."""

    def is_remark(self, row: list[str]) -> bool:
        """Whether a row is plainly a remark, even with no summary above it."""

    def columns(self, indices: Sequence[int], without_last: int) -> list[pl.Series]: ...


@dataclass(frozen=True)
class ClosingRow:
    cells: list[str]
    """Trimmed. A blank line has none."""
    label: str | None = None
    """That of a summary."""


def closing_rows(backwards: Iterable[list[str]], body: Body) -> list[ClosingRow]:
    """The summaries and remarks that end a table, in order. `backwards` gives its rows from the last one up."""
    candidates = _candidates(backwards, body)
    closing: list[ClosingRow] = []
    for index, row in enumerate(candidates):
        if row.label:
            if _is_summary(row.label, candidates[index:], body):
                return closing + candidates[index:]
            closing = []
            continue
        is_under_remark = any(any(earlier.cells) for earlier in closing)
        if is_under_remark or not row.cells or (any(row.cells) and body.is_remark(row.cells)):
            closing.append(row)
        else:
            closing = []  # a row of empty cells is still a row to predict
    return closing


def subtotal_rows(
    closing: Sequence[ClosingRow], columns: Callable[[], Iterable[pl.Series]], levels: Collection[str]
) -> dict[int, str]:
    """In a table that closes with a total, the labels such as "Subtotal" or "North Total" in its text `columns`."""
    if not any(TOTAL.fullmatch(row.label or "") for row in closing):
        return {}
    found: dict[int, str] = {}
    for column in filter(cells.is_readable, columns()):
        text = cells.as_text(column).str.strip_chars(SPACES)
        group = text.str.extract(_GROUP_TOTAL, 1).fill_null(text.str.extract(_GROUP_TOTAL, 2))
        # A product called "Colgate Total" recurs, or has no rows called "Colgate".
        sums_a_group = group.is_in(text.drop_nulls().implode()) & text.is_unique()
        rows = (sums_a_group | text.str.contains(f"^(?:{TOTAL.pattern})$")).arg_true()
        found |= dict(zip(rows, text.gather(rows), strict=True))
    return {row: label for row, label in found.items() if label not in levels}


def _candidates(backwards: Iterable[list[str]], body: Body) -> list[ClosingRow]:
    """The rows below the last one that is certainly data."""
    rows: list[ClosingRow] = []
    for row in backwards:
        label = next(filter(SUMMARY.fullmatch, row), None) if len(row) > 1 else None
        if label and not body.is_level(label):
            rows.append(ClosingRow(row, label))
        elif not any(row) or body.is_remark(row) or _may_be_remark(row, body.valued):
            rows.append(ClosingRow(row))
        else:
            break
    return rows[::-1]


def _may_be_remark(row: list[str], valued: frozenset[int]) -> bool:
    """Whether a row has no values, or is a caption with only some, such as "Printed:" and a date."""
    values = sum(is_value(row[index]) for index in valued if index < len(row))
    return values < len(valued) and (not values or is_title(row))


def _is_summary(label: str, rows: Sequence[ClosingRow], body: Body) -> bool:
    """Whether the first of `rows`, which run to the table's end, is the summary that its label says."""
    if TOTAL.fullmatch(label) or rows[0].cells.index(label) in body.valued:
        return True
    statistics_follow = any(row.label and not TOTAL.fullmatch(row.label) for row in rows[1:])
    if (statistics_follow or not body.is_whole) and not SHORT_NAME.fullmatch(label):
        return True
    stated = {index: cell for index, cell in enumerate(rows[0].cells) if cell and index in body.valued}
    indices = list(stated)[:_COLUMNS_CHECKED]
    columns = zip(indices, body.columns(indices, without_last=len(rows)), strict=True)
    checks = (_agrees(label, stated[index], column, body.is_whole) for index, column in columns)
    verdicts = [verdict for verdict in checks if verdict is not None]
    # An average may be weighted in some columns, but a row that is extreme in only some is an ordinary one.
    return bool(verdicts) and (all(verdicts) if SHORT_NAME.fullmatch(label) else 2 * sum(verdicts) > len(verdicts))


def _agrees(label: str, cell: str, above: pl.Series, is_whole: bool) -> bool | None:
    """Whether `cell` is the labelled statistic of the cells `above` it; None if they are not numbers."""
    statistic = next(f for words, f in _STATISTICS.items() if re.fullmatch(f"(?i)(?:{words}){_CLOSE}", label))
    is_extreme = statistic in (np.max, np.min)
    column = pl.concat([cells.as_text(above), pl.Series([cell])])
    numbers: NDArray[Any] = min((cells.numbers(column, mark) for mark in ".,"), key=pl.Series.null_count).to_numpy()
    values, stated = numbers[:-1][np.isfinite(numbers[:-1])], numbers[-1]
    if len(values) < 2 or not np.isfinite(stated):
        return None
    expected = statistic(np.append(values, stated) if is_extreme and not is_whole else values)
    decimals = len(re.sub(r"^[^.,]*$|^.*[.,]|\D", "", cell)) + (2 if "%" in cell else 0)
    slack = 0.501 * 10.0**-decimals + (0 if is_extreme else 0.03 * min(np.std(values), abs(expected)))
    return bool(abs(stated - expected) <= slack)
