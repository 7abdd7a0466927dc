"""Where the table lies in a text file: its separator, its header, and the lines around it that are not data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from downslope.messages import InputError
from downslope.tables.marks import ACCOUNTING_ZERO, CURRENCY, MISSING_NUMBER, MISSING_TEXT, SPACES
from downslope.tables.options import ReadOptions
from downslope.tables.schema import MAX_COLUMNS

ONE_COLUMN = "\x1f"
"""The separator of a file that has none."""
_SAMPLE_LINES = 300
_NUMBER = re.compile(
    rf"[-+(]?(?:{CURRENCY}\s?)?(?:\d{{1,3}}(?:[\s'’]\d{{3}})+(?:[.,]\d+)?|[\d.,]*\d\.?(?:[eE][-+]?\d+)?)"
    rf"(?:\s?(?:{CURRENCY}|%))?\)?"
)
_RARE_IN_CELLS = re.compile(r"[\t;|]")
_VALUE = re.compile(
    rf"(?=.*\d)(?:{CURRENCY})?(?:[^\w#]|\d|(?<=[\d.])[eETZ])+(?:{CURRENCY})?|[-+]?(?i:inf|infinity)|{ACCOUNTING_ZERO}"
)
_MISSING = re.compile(MISSING_NUMBER)


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    width: int
    """The number of columns. A row may carry more fields than this, if they are empty."""
    fields: int
    """The number of fields in a typical row."""
    valued: frozenset[int]
    """The columns that hold numbers or dates."""
    start: int
    """The number of lines before the data."""
    skipped: list[tuple[int, str]]
    """The number and text of each line before the data that is neither empty nor the header."""

    @property
    def required(self) -> int:
        """The fewest fields that a row may have: it need not reach columns that have no name."""
        named = [index for index, name in enumerate(self.header or ()) if name]
        return max(named, default=self.width - 1) + 1

    def is_footnote(self, cells: list[str]) -> bool:
        """Whether a line under the data is a remark."""
        filled = [cell for cell in cells if cell]
        if self.width == 1 or not _is_word(filled[0]):
            return False
        labelled = bool(re.search("[:：]|^#", filled[0])) or len(filled[0]) > 40
        if len(filled) == 1 and cells[0]:
            return labelled or 0 in self.valued or len(cells) < self.required
        has_values = any(is_value(cells[index]) for index in self.valued if index < len(cells))
        return not self.required <= len(cells) <= self.fields and (labelled or not has_values)


def records(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each record's fields, with the number of lines read up to its end."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, fields) for fields in reader)


def trimmed(fields: list[str]) -> list[str]:
    return [field.strip(SPACES) for field in fields]


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or the mark for a missing one."""
    return bool(cell) and bool(_VALUE.fullmatch(cell) or cell in MISSING_TEXT or _MISSING.match(cell))


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_value(cell)


def find_layout(sample: str, file: str, options: ReadOptions, names: Collection[str], na: Collection[str]) -> Layout:
    """The layout of a file that begins with `sample`. `names` are columns that the caller expects to find."""
    top = max((options.header or 1) - 1, 0)
    lines = list(islice(io.StringIO(sample, newline=""), top + _SAMPLE_LINES))
    separator = options.separator_character or _separator(lines[top:], names)
    rows: list[tuple[int, int, list[str]]] = []
    begin = top
    for count, fields in records(lines[top:], separator):
        if any(cells := trimmed(fields)):
            rows.append((begin, top + count, cells))
        begin = top + count
    if not rows:
        raise InputError("tables.no_header_line" if top else "tables.empty_file", file=file, line=top + 1)

    grid = [["NA" if cell and cell in na else cell for cell in cells] for _, _, cells in rows]
    fields_in_row = _usual_width([len(cells) for cells in grid if not cells[0].startswith("#")] or [len(grid[0])])
    if fields_in_row > MAX_COLUMNS + 1:
        raise InputError("tables.too_many_columns", count=fields_in_row, limit=MAX_COLUMNS)
    body = [cells for cells in grid if len(cells) == fields_in_row]
    valued = _valued_columns(body[len(body) // 3 :] if len(body) > 2 else body[-1:])
    if options.header is None:
        at = _header_row(grid, [row[0] for row in rows], fields_in_row, valued, names, separator == " ")
        if at is None:
            _refuse_doubtful_start(grid, [row[0] for row in rows], valued, file)
    else:
        at = 0 if options.header else None

    if at is None:
        header = None
        first = next((i for i, cells in enumerate(grid) if _count(cells, valued)[0] and not _is_title(cells)), 0)
        if fields_in_row == 1 or len(grid[first]) == 1:
            first = next((i for i, cells in enumerate(grid) if _count(cells, valued)[0]), 0)
        width = max(index + 1 for cells in body for index, cell in enumerate(cells) if cell)
        start = rows[first][0] if any(_count(cells, valued)[1] or _is_title(cells) for cells in grid[:first]) else 0
    else:
        header = _column_names(rows[at][2], body, lines[rows[at][0]], separator)
        width, first = len(header), at + 1
        if first < len(grid) - 1 and _is_subheader(grid[first], valued):
            first += 1
        start = rows[first - 1][1]
    skipped = [(b + 1, lines[b].strip(SPACES + separator)) for i, (b, _, _) in enumerate(rows) if b < start and i != at]
    return Layout(separator, header, width, max(fields_in_row, width), valued, start, skipped)


def _usual_width(widths: list[int]) -> int:
    counts = Counter(widths)
    # A lone long row is a fault in that row, but a few rows of data outweigh as many short lines of title.
    return max(counts, key=lambda width: (counts[width] * (min(width, 4) if counts[width] > 1 else 1), width))


def _separator(lines: list[str], names: Collection[str]) -> str:
    """The separator that splits the most lines alike, a header among them, and into the most numbers."""
    lines = [line for line in lines if line.strip(SPACES)]
    if lines and (declared := re.fullmatch(r'"?sep=([^"\w])"?\s*', lines[0], re.ASCII)) and declared[1].isascii():
        return declared[1]
    if lines and lines[0].strip(SPACES + '"') in names and not any(n in "".join(lines[1:3]) for n in names):
        return ONE_COLUMN
    lines = [line for line in lines if not line.startswith("#")] or lines

    def score(separator: str) -> float:
        rows = [fields for _, fields in records(lines, separator)]
        split = [fields for fields in rows if len(fields) > 1]
        if 3 * len(split) <= len(rows):
            return 0
        width = _usual_width([len(fields) for fields in split])
        alike = [fields for fields in split if len(fields) == width]
        cells = [cell for fields in alike[-20:] for cell in trimmed(fields[:50]) if cell]
        numeric = sum(map(_evidence, cells)) / max(len(cells), 1)
        has_header = not any(map(_evidence, trimmed(alike[0])))
        # Spaces occur inside cells more often than the others do, so they must win by a margin.
        return len(alike) / len(rows) + (numeric + has_header) / 2 - 0.15 * (separator == " ")

    scores = {separator: score(separator) for separator in "\t;|, "}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 0 else ONE_COLUMN


def _evidence(cell: str) -> int:
    """1 for a number, which speaks for the separator that cut it out; −1 for a cell that another would have cut."""
    return -1 if _RARE_IN_CELLS.search(cell) else int(bool(_NUMBER.fullmatch(cell)))


def _valued_columns(rows: list[list[str]]) -> frozenset[int]:
    columns = enumerate(zip(*rows[:: len(rows) // 30 + 1], strict=True))
    return frozenset(i for i, cells in columns if sum(map(is_value, cells)) >= max(1, sum(map(bool, cells)) / 2))


def _count(cells: list[str], valued: frozenset[int]) -> tuple[int, int]:
    """How many values, and how many words, a row has in the columns that hold values."""
    filled = [cell for index, cell in enumerate(cells) if cell and index in valued]
    values = sum(map(is_value, filled))
    return values, len(filled) - values


def _is_title(cells: list[str]) -> bool:
    return _is_word(cells[0]) and (len(cells) == 1 or cells[0].endswith((":", "：")) or cells[0].startswith("# "))


def _header_row(
    grid: list[list[str]], lines: list[int], fields: int, valued: frozenset[int], names: Collection[str], spaced: bool
) -> int | None:
    """Of the rows above the first row of data, the one with the most different names.

    Among equals it is the first after the last empty line: titles stand apart, and units come second.
    """
    candidates: list[tuple[int, ...]] = []
    for index, cells in enumerate(grid):
        values, words = _count(cells, valued)
        wide = len(cells) >= min(fields, 2) and 2 * sum(map(bool, cells)) >= min(len(valued), fields)
        commented = cells[0].startswith("#") and len(cells) != fields + (cells[0] == "#" and spaced)
        named = len(cells) >= fields and any(c in names and (words or i in valued) for i, c in enumerate(cells))
        if wide and not commented and (words > values or not valued or (named and (words or not candidates))):
            distinct, paragraph = len({*cells} - {""}), lines[index] - index
            # A comment is the header only for want of any other, and then the last one is.
            is_comment = cells[0] == "#" if len(cells) > fields else cells[0].startswith("# ")
            rank = (0, 0, index) if is_comment else (distinct <= fields, distinct, paragraph)
            candidates.append((named, *rank, -index))
        elif 2 * values > len(valued) and len(cells) >= fields and not _is_title(cells):
            break
        if not valued and candidates and len(cells) >= fields:
            break
    return -max(candidates)[-1] if candidates else None


def _refuse_doubtful_start(grid: list[list[str]], lines: list[int], valued: frozenset[int], file: str) -> None:
    """Stop at a first row that could be data or names, such as `country,2019,2020` or `0,1,2`."""

    def counts_up(cells: list[str]) -> bool:
        run = [int(cell) for cell in cells if re.fullmatch(r"\d{1,4}", cell)]
        labels = len(run) >= max(2, len(cells) - 2) and (run[0] > 1800 or (run[0] == 0 and len(run) > 2))
        return labels and all(b == a + 1 for a, b in pairwise(run))

    for index, cells in enumerate(grid[:-1]):
        values, words = _count(cells, valued)
        if values and not _is_title(cells):
            if words or (counts_up(cells) and not counts_up(grid[index + 1])):
                raise InputError("tables.doubtful_header", file=file, line=lines[index] + 1, cells=cells[:4])
            return


def _is_subheader(cells: list[str], valued: frozenset[int]) -> bool:
    """Whether the row under the header holds units or other names. One word alone could be a slip in the data."""
    filled = [cell for index, cell in enumerate(cells) if cell and index in valued]
    if any(_VALUE.fullmatch(cell) for cell in filled):
        return False
    words = [cell for cell in filled if _is_word(cell)]
    return len(words) > 1 or any(re.fullmatch(rf"[(\[（].*|%|{CURRENCY}", word) for word in words)


def _column_names(cells: list[str], body: list[list[str]], line: str, separator: str) -> list[str]:
    if cells[0] == "#" and separator == " " and len(cells) > len(body[-1]):
        cells = cells[1:]
    cells = [cells[0].removeprefix("# "), *cells[1:]]
    # R's write.table leaves out the header's first field, above the row names.
    row_names = len(body[-1]) == len(cells) + 1 and line.startswith('"') and any(row[-1] for row in body)
    return ["", *cells] if row_names and len({row[0] for row in body}) == len(body) else cells
