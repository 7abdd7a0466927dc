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
_BARE_TOTAL = re.compile(r"(?i)total|sum")
"""Labels of totals that may also name a company or a level."""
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


def has_total(closing: Iterable[ClosingRow]) -> bool:
    return any(TOTAL.fullmatch(row.label or "") for row in closing)


def subtotal_rows(
    closing: Sequence[ClosingRow], columns: Callable[[], Iterable[pl.Series]], levels: Collection[str]
) -> dict[int, str]:
    """In a table that closes with a total, the labels such as "Subtotal" or "North Total" in its text `columns`."""
    if not has_total(closing):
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
    if rows[0].cells.index(label) in body.valued:
        return True
    if TOTAL.fullmatch(label):
        may_be_data = _BARE_TOTAL.fullmatch(label) and body.is_whole and all(rows[0].cells)
        return not may_be_data or _is_total(_stated(rows, body))
    statistics_follow = any(row.label and not TOTAL.fullmatch(row.label) for row in rows[1:])
    if (statistics_follow or not body.is_whole) and not SHORT_NAME.fullmatch(label):
        return True
    verdicts = [_agrees(label, each, body.is_whole) for each in _stated(rows, body) if len(each.above) > 1]
    # An average may be weighted in some columns, but a row that is extreme in only some is an ordinary one.
    return bool(verdicts) and (all(verdicts) if SHORT_NAME.fullmatch(label) else 2 * sum(verdicts) > len(verdicts))


@dataclass(frozen=True)
class _Stated:
    """A number in a row that may be a summary, and the numbers above it."""

    cell: str
    value: float
    above: NDArray[Any]


def _stated(rows: Sequence[ClosingRow], body: Body) -> list[_Stated]:
    """The numbers in the first of `rows` that have others above them."""
    row = rows[0].cells
    indices = [index for index, cell in enumerate(row) if cell and index in body.valued][:_COLUMNS_CHECKED]
    found = []
    for index, above in zip(indices, body.columns(indices, without_last=len(rows)), strict=True):
        column = pl.concat([cells.as_text(above), pl.Series([row[index]])])
        numbers = min((cells.numbers(column, mark) for mark in ".,"), key=pl.Series.null_count).to_numpy()
        finite = numbers[np.isfinite(numbers)]
        if np.isfinite(numbers[-1]) and len(finite) > 1:
            found.append(_Stated(row[index], finite[-1], finite[:-1]))
    return found


def _is_total(stated: Sequence[_Stated]) -> bool:
    """Whether some number is a sum, or all are central as overall rates are, or are formulas never computed."""

    def is_sum(each: _Stated) -> bool:
        total = each.above.sum()
        # Subtotals double the sum of a column, and rows added later leave a typed total behind.
        is_near = np.isclose([total, total / 2], each.value, rtol=0.01, atol=0).any()
        return bool(each.value and (is_near or abs(each.value) > max(np.abs(each.above).max(), abs(total) / 3)))

    are_central = all(not each.value or abs(each.value - each.above.mean()) <= each.above.std() / 2 for each in stated)
    return bool(stated) and (are_central or any(map(is_sum, stated)))


def _agrees(label: str, stated: _Stated, is_whole: bool) -> bool:
    """Whether a number is the labelled statistic of those above it."""
    statistic = next(f for words, f in _STATISTICS.items() if re.fullmatch(f"(?i)(?:{words}){_CLOSE}", label))
    is_extreme = statistic in (np.max, np.min)
    expected = statistic(np.append(stated.above, stated.value) if is_extreme and not is_whole else stated.above)
    decimals = len(re.sub(r"^[^.,]*$|^.*[.,]|\D", "", stated.cell)) + (2 if "%" in stated.cell else 0)
    slack = 0.501 * 10.0**-decimals + (0 if is_extreme else 0.03 * min(np.std(stated.above), abs(expected)))
    return bool(abs(stated.value - expected) <= slack)
