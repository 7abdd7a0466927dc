"""The lines under a table's data: rows that summarise it, and remarks."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from downslope.tables import cells
from downslope.tables.layout import Layout, records, trimmed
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


@dataclass(frozen=True)
class Footer:
    """Lines are counted from the end of the data."""

    lines: dict[int, str] = field(default_factory=dict)
    summaries: dict[int, list[str]] = field(default_factory=dict)
    """The cells of those lines that summarise the data."""


def split_footer(
    text: bytes, tail: int, layout: Layout, levels: Collection[str], is_whole: bool
) -> tuple[bytes, Footer]:
    """The data in `text`, and the footer in its last `tail` bytes. A label among `levels` is always data."""
    lines = text[-tail:].splitlines(keepends=True)[len(text) > tail :]
    rows: dict[int, list[str]] = {}
    labels: dict[int, str] = {}
    for index in reversed(range(len(lines))):
        line = lines[index].decode(errors="replace")
        if line.count('"') % 2:
            break
        row = trimmed(next(records([line], layout.separator))[1])
        label = next(filter(SUMMARY.fullmatch, row), None) if layout.width > 1 else None
        if label and label not in levels and not _recurs(label, text, layout.separator):
            labels[index] = label
        elif any(row) and not layout.is_footnote(row):
            break
        rows[index] = row

    def above(index: int) -> bytes:
        return text[: len(text) - sum(map(len, lines[index:]))]

    keep = len(lines)
    for index, row in sorted(rows.items()):
        if index not in labels:
            if any(row) or (len(row) <= 1 and not lines[index].startswith(b'"')):
                keep = min(keep, index)
            elif not any(any(rows[earlier]) for earlier in range(keep, index)):
                keep = len(lines)  # a row of empty cells is still a row to predict
            continue
        label = labels[index]
        more_follow = any(later > index and not TOTAL.fullmatch(other) for later, other in labels.items())
        is_plain = TOTAL.fullmatch(label) or row.index(label) in layout.valued
        is_plain = is_plain or (more_follow and not SHORT_NAME.fullmatch(label))
        if is_plain or _agrees(label, row, above(index), layout, is_whole):
            keep = min(keep, index)
            break
        keep = len(lines)
    shown = {i: lines[i].decode(errors="replace") for i, row in rows.items() if i >= keep and any(row)}
    return above(keep), Footer(
        {index - keep: line.strip(SPACES + layout.separator) for index, line in shown.items()},
        {index - keep: rows[index] for index in sorted(labels) if index >= keep},
    )


def _recurs(label: str, text: bytes, separator: str) -> bool:
    """Whether other rows have the same cell, which makes it a level of a category."""
    edges = (separator + "\r\n").encode() + b"\t" * (separator == " ")
    padding, count = bytes(set(b' "') - set(edges)), 0
    for match in re.finditer(re.escape(label.encode()), text):
        before = text[max(match.start() - 40, 0) : match.start()].rstrip(padding)[-1:]
        count += before in edges and text[match.end() : match.end() + 40].lstrip(padding)[:1] in edges
        if count > 1:
            return True
    return False


def _agrees(label: str, row: list[str], above: bytes, layout: Layout, is_whole: bool) -> bool:
    """Whether the row's numbers are the statistic that it names, of the rows `above`. These may be only the last."""
    statistic = next(f for words, f in _STATISTICS.items() if re.fullmatch(f"(?i)(?:{words}){_CLOSE}", label))
    is_extreme = statistic in (np.max, np.min)
    if not (is_whole or SHORT_NAME.fullmatch(label)):
        return True
    body = [fields for _, fields in records(above.decode(errors="replace").splitlines(), layout.separator)]
    verdicts = []
    for index in sorted(index for index in layout.valued if index < len(row) and row[index])[:20]:
        column = pl.Series([*(fields[index] for fields in body if index < len(fields)), row[index]])
        numbers = min((cells.numbers(column, mark) for mark in ".,"), key=pl.Series.null_count).to_numpy()
        values, stated = numbers[:-1][np.isfinite(numbers[:-1])], numbers[-1]
        if len(values) > 1 and np.isfinite(stated):
            expected = statistic(np.append(values, stated) if is_extreme and not is_whole else values)
            places = len(re.sub(r"^[^.,]*$|^.*[.,]|\D", "", row[index])) + 2 * ("%" in row[index])
            slack = 0.501 * 10.0**-places + (0 if is_extreme else 0.03 * min(np.std(values), abs(expected)))
            verdicts.append(abs(stated - expected) <= slack)
    # An average may be weighted in some columns, but a row that is extreme in only some is an ordinary one.
    return bool(verdicts) and (all(verdicts) if SHORT_NAME.fullmatch(label) else 2 * sum(verdicts) > len(verdicts))
