"""What a column holds, judged from counts that add up over chunks."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.tables import cells
from downslope.tables.marks import ACCOUNTING_ZERO, MISSING_NUMBER
from downslope.tables.schema import MAX_LEVELS
from downslope.tables.spelling import Spellings

_FEW_WORDS = 10
_ORDERS = ("dmy", "mdy", "ymd")
_COUNTS = (
    *("rows", "filled", "values", "numbers", "dates", "serial", "na_codes", "year_last"),
    *("votes", "units", "travel", "short_years"),
)


class Cell(NamedTuple):
    position: int
    text: str


@dataclass(frozen=True)
class _Placed:
    """Cells, with the positions of their rows."""

    text: pl.Series
    positions: NDArray[np.intp]

    def first(self, among: pl.Series) -> Cell:
        index = self.text.is_in(among.implode()).arg_true()[0]
        return Cell(int(self.positions[index]), self.text[index])


@dataclass
class Profile:
    name: str
    id_like: bool
    """Whether the name is blank or that of an identifier."""
    is_category: bool
    """Whether the user or the column's type says so."""
    is_readable: bool = True
    is_boolean: bool = False
    is_typed: bool = True
    """Whether the cells came as numbers or dates, and not as text."""
    rows: int = 0
    filled: int = 0
    """Cells that are not missing, if the column is text."""
    values: int = 0
    """Cells that are not missing, if it is numbers or dates."""
    numbers: int = 0
    dates: int = 0
    serial: int = 0
    """Cells in chunks of whole numbers that nearly all differ, or count up."""
    votes: Counter[str] = field(default_factory=Counter)
    """Cells that can be read with one decimal mark and not the other, or in one order of date."""
    two_ways: dict[str, Cell] = field(default_factory=dict)
    """The first cell with two readings, under the mark that it holds, "date" or "year"."""
    units: Counter[str] = field(default_factory=Counter)
    """Numbers in text by their currency or percent sign. Under "" are those, other than 0, that have none."""
    year_last: int = 0
    """Dates that need an order, and cannot be read with the year first."""
    travel: Counter[str] = field(default_factory=Counter)
    """Until there is such a date: the days from each row to the next, summed, in each order."""
    short_years: Counter[tuple[str | None, int]] = field(default_factory=Counter)
    """Two-digit years, under the order that reads them so; None for dates that show their own."""
    words: set[str] = field(default_factory=set)
    first_word: Cell | None = None
    example_date: str | None = None
    example_month: str | None = None
    levels: Counter[str] = field(default_factory=Counter)
    has_all_levels: bool = True
    na_codes: int = 0

    @property
    def kind(self) -> Literal["number", "date", "category"]:
        """Numbers or dates with stray words stay numbers or dates, so that the words get reported."""
        if self.is_category:
            return "category"
        count = max(self.numbers, self.dates)
        is_mixture = len(self.words) > _FEW_WORDS and count < 0.9 * self.values
        has_placeholder = len(self.words) <= 2 and len(self.levels) > _FEW_WORDS + 2
        if is_mixture or (2 * count < self.values and not has_placeholder):
            return "category"
        return "date" if self.dates > self.numbers else "number"

    @property
    def present(self) -> int:
        return self.filled if self.kind == "category" else self.values

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if the column's own cells show it."""
        return max(".,", key=self.votes.__getitem__) if self.votes["."] or self.votes[","] else None

    @property
    def unit(self) -> str | None:
        """The commonest sign. A currency is often left off, but a percent sign changes the number."""
        signs = (sign for sign in self.units if sign and (sign != "%" or self.units[sign] >= self.units[""]))
        return max(sorted(signs), key=self.units.__getitem__, default=None)

    def add(self, column: pl.Series, positions: NDArray[np.intp], na: Sequence[str]) -> None:
        self.rows += len(column)
        self.is_category |= column.dtype in (pl.Categorical, pl.Enum)
        self.is_boolean = column.dtype == pl.Boolean
        self.is_readable &= cells.is_readable(column)
        if not self.is_readable:
            return
        if cells.is_number(column) or cells.is_date(column):
            count = len(column) - int(cells.is_missing(column, na).sum())
            self.filled += count
            self.values += count
            if cells.is_date(column):
                self.dates += count
            else:
                self.numbers += count
            has_words = False
        else:
            self.is_typed = False
            has_words = self._add_text(cells.as_text(column), positions, na)
        if self.id_like and not has_words and not cells.is_date(column):
            self._add_serial(cells.numbers(column).fill_nan(None).drop_nulls())
        if (has_words or self.is_category) and len(self.levels) <= MAX_LEVELS:
            counts = cells.labels(column, na).alias("level").drop_nulls().value_counts()
            self.levels.update(dict(counts.head(MAX_LEVELS + 1).rows()))
        elif column.null_count() < len(column):
            self.has_all_levels = False

    def __add__(self, later: "Profile") -> "Profile":
        """The profile of these rows and then those, while neither is finished."""
        is_full = len(self.levels) > MAX_LEVELS
        return replace(
            self,
            **{count: getattr(self, count) + getattr(later, count) for count in _COUNTS},
            is_category=self.is_category or later.is_category,
            is_readable=self.is_readable and later.is_readable,
            is_boolean=self.is_boolean or later.is_boolean,
            is_typed=self.is_typed and later.is_typed,
            two_ways=later.two_ways | self.two_ways,
            words=self.words | later.words if len(self.words) <= _FEW_WORDS else self.words,
            first_word=self.first_word or later.first_word,
            example_date=self.example_date or later.example_date,
            example_month=self.example_month or later.example_month,
            levels=self.levels if is_full else self.levels + later.levels,
            has_all_levels=self.has_all_levels and later.has_all_levels and not is_full,
        )

    def finish(self, na: Sequence[str]) -> None:
        if self.kind == "category" and len(self.levels) <= MAX_LEVELS:
            self.levels = Spellings(self.levels).merged(self.levels)
        # Among codes such as EU and APAC, NA is North America or Namibia, and not a missing value.
        is_coded = self.kind == "category" and all(re.fullmatch("[A-Z]{2,5}", level) for level in self.levels)
        if self.na_codes and self.levels and is_coded and "NA" not in na:
            self.levels["NA"] = self.na_codes
            self.filled += self.na_codes

    def _add_serial(self, values: pl.Series) -> None:
        if len(values) and (values == values.floor()).all():
            spread = max(values.n_unique(), int((values.diff() == 1).sum()))
            if spread >= 0.9 * len(values):
                self.serial += len(values)

    def _add_plain(self, column: pl.Series, na: Sequence[str]) -> pl.Series:
        """Counts the bare numbers, which are most cells and are cheap to read. Returns which cells those are."""
        mark = self.decimal or ("," if any("," in cell for cell in column.head(20).to_list() if cell) else ".")
        plain = cells.bare_numbers(column, mark)
        is_plain = plain.is_not_nan().fill_null(False)
        two_ways = re.compile(rf"^\s*[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$")
        votes = sum(mark in cell and not two_ways.match(cell) for cell in column.filter(is_plain).head(50).to_list())
        if not votes:
            is_plain &= ~column.str.contains(two_ways.pattern).fill_null(False)
            votes = int((is_plain & column.str.contains(mark, literal=True)).sum())
        self.votes[mark] += votes
        is_number = is_plain & cells.numbers(plain, mark, na).is_not_nan() if na else is_plain
        count = int(is_number.sum())
        self.units[""] += int((is_number & (plain != 0)).sum())
        self.filled += count
        self.values += count
        self.numbers += count
        return is_plain

    def _add_text(self, column: pl.Series, positions: NDArray[np.intp], na: Sequence[str]) -> bool:
        """Returns whether any cell is a word."""
        is_plain = self._add_plain(column, na)
        if is_plain.all():
            return False
        column, positions = column.filter(~is_plain), positions[~is_plain.to_numpy()]
        self.na_codes += int(cells.is_na_code(column).sum())
        text = cells.text(column, na)
        rest = text.drop_nulls()
        self.filled += len(rest)
        if rest.is_empty():
            return False
        placed = _Placed(text, positions)
        found = rest.alias("cell").value_counts().filter(~pl.col("cell").str.contains(MISSING_NUMBER))
        self.values += _total(found)
        has_digit = found["cell"].str.contains(rf"\d|{ACCOUNTING_ZERO}")
        others, words = found.filter(has_digit), found.filter(~has_digit)
        if len(others):
            others = self._sift_numbers(others, placed)
        if len(others) and not _counts_days(rest):
            others = self._sift_dates(others, placed)
        if self.example_date and not self.year_last:
            for order in _ORDERS:
                self.travel[order] += int(cells.dates(rest, order).drop_nulls().diff().abs().sum())
        words = pl.concat([words, others])
        if len(words):
            self.words.update(words["cell"].head(_FEW_WORDS + 1) if len(self.words) <= _FEW_WORDS else ())
            self.first_word = self.first_word or placed.first(words["cell"])
        return len(words) > 0

    def _sift_numbers(self, found: pl.DataFrame, placed: _Placed) -> pl.DataFrame:
        """Counts the numbers among some distinct cells, each with its count. Returns the others."""
        cell = found["cell"]
        point, comma = cells.numbers(cell, "."), cells.numbers(cell, ",")
        # Those who put these signs first write a decimal point.
        only_point = point.is_not_null() & (comma.is_null() | ((point != comma) & cell.str.contains("^[(-]?[$£¥￥]")))
        self.votes["."] += _total(found.filter(only_point))
        self.votes[","] += _total(found.filter(comma.is_not_null() & point.is_null()))
        is_number = point.is_not_null() | comma.is_not_null()
        self.numbers += _total(found.filter(is_number))
        signed = found.with_columns(cell=cells.units(cell).fill_null("")).filter(point.fill_null(comma) != 0)
        self.units.update(dict(signed.group_by("cell").sum().rows()))
        doubtful = cell.filter((point != comma) & ~only_point)
        for mark in ".,":
            self._add_two_ways(mark, doubtful.filter(doubtful.str.contains(mark, literal=True)), placed)
        return found.filter(~is_number)

    def _sift_dates(self, found: pl.DataFrame, placed: _Placed) -> pl.DataFrame:
        """Likewise the dates."""
        iso = cells.dates(found["cell"])
        is_iso = iso.is_not_null()
        self._add_short_years(found["cell"], iso, None)
        self.dates += _total(found.filter(is_iso))
        months = found["cell"].filter(found["cell"].str.contains(cells.MONTH_AND_YEAR))
        self.example_month = self.example_month or next(iter(months.sort()), None)
        found = found.filter(~is_iso)
        if not found["cell"].str.contains(r"^\d\d?[-/.]").any():
            return found
        cell = found["cell"]
        dmy, mdy, ymd = (cells.dates(cell, order) for order in _ORDERS)
        for order, days in zip(_ORDERS, (dmy, mdy, ymd), strict=True):
            self._add_short_years(cell, days, order)
        # Dates written with points put the day first everywhere.
        only_dmy = dmy.is_not_null() & (mdy.is_null() | cell.str.contains(r"^\d+\."))
        self.votes["dmy"] += _total(found.filter(only_dmy))
        self.votes["mdy"] += _total(found.filter(mdy.is_not_null() & dmy.is_null()))
        is_date = dmy.is_not_null() | mdy.is_not_null() | (ymd.is_not_null() & ~cell.str.contains(r"^\d+\."))
        self.votes["ymd"] += _total(found.filter(is_date & dmy.is_null() & mdy.is_null()))
        self.dates += _total(found.filter(is_date))
        self.year_last += _total(found.filter(is_date & ymd.is_null()))
        if is_date.any() and self.example_date is None:
            telling = cell.filter(is_date & dmy.ne_missing(mdy))
            self.example_date = str(telling.min() or cell.filter(is_date).min())
        self._add_two_ways("date", cell.filter((dmy != mdy) & ~only_dmy), placed)
        self._add_two_ways("year", cell.filter(dmy != ymd), placed)
        return found.filter(~is_date)

    def _add_two_ways(self, key: str, doubtful: pl.Series, placed: _Placed) -> None:
        if len(doubtful) and key not in self.two_ways:
            self.two_ways[key] = placed.first(doubtful)

    def _add_short_years(self, text: pl.Series, days: pl.Series, order: str | None) -> None:
        short = days.filter(~text.str.contains(cells.FULL_YEAR)).drop_nulls()
        years = short.floor().cast(pl.Int32).cast(pl.Date).dt.year().unique()
        self.short_years.update((order, year % 100) for year in years)


def _counts_days(text: pl.Series) -> bool:
    """Whether cells such as Jan-20 run on to Jan-21 and Jan-22, as days with no year do and Excel's months do not."""
    if not re.match(cells.MONTH_AND_YEAR, text[0]):
        return False
    steps = text.unique(maintain_order=True).str.extract(cells.MONTH_AND_YEAR, 2).cast(pl.Int8, strict=False).diff()
    return len(steps) > 2 and (steps.abs() == 1).sum() > 0.8 * (len(steps) - 1)


def _total(found: pl.DataFrame) -> int:
    return int(found["count"].sum())
