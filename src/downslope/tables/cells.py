"""A column of cells, read as numbers, dates or labels. A cell that cannot be read so becomes null."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl

from downslope.tables.centuries import NEAR
from downslope.tables.marks import ACCOUNTING_ZERO, CURRENCY, MISSING_NUMBER, MISSING_TEXT, SAME_UNIT, SIGN, SPACES
from downslope.tables.schema import Column

_MICROSECONDS_A_DAY = 86_400e6
_TYPED_FORMS = dict(
    zip("０１２３４５６７８９．，％（）＋－−–’\xa0\u2009\u202f", "0123456789.,%()+---'   ", strict=True)
)
_GROUPED = r"^[+-]?[1-9]\d{0,2}(?:(?:,\d{2,3})*,\d{3}|(?: \d{3})+|(?:'\d{3})+)(?:\.\d*)?(?:e-2)?$"

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*\.?"
MONTH_AND_YEAR = rf"(?i)^({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?(?:[-/]| ?')(\d\d)$"
FULL_YEAR = r"^[^:]*\d{4}"
# Each rewrites a form whose order is beyond doubt as year-month-day.
_TO_ISO = (
    (r"^(\d{4})年(\d\d?)月(\d\d?)日", "$1-$2-$3"),
    (r"^(\d{4})(?:[-/](\d\d)|年(\d\d?)月)$", "$1-$2$3-1"),
    (rf"^{_MONTH} (\d\d?),? (\d{{4}})", "$3-$1-$2"),
    (rf"^(\d\d?)[ -]?{_MONTH}[ ,-]*(\d{{4}}|\d\d)", "$3-$2-$1"),
    (rf"^{_MONTH}[ -](\d{{4}})$", "$2-$1-1"),
    (MONTH_AND_YEAR, "$2-$1-1"),
)
_DATE = (
    r"^(?<a>\d{4}|\d\d?)[-/.](?<b>\d\d?|[a-z]{3})[-/.](?<c>\d{4}|\d\d?)"
    r"(?:(?:t|,? +)(?<hour>[01]?\d|2[0-4]):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:\.\d+)?))? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)


def is_readable(cells: pl.Series) -> bool:
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object))


def is_number(cells: pl.Series) -> bool:
    return cells.dtype.is_numeric() or cells.dtype == pl.Duration


def is_date(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Date, pl.Datetime)


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Boolean:
        return cells.cast(pl.String).str.to_titlecase()
    return (numbers(cells) if cells.dtype == pl.Duration else cells).cast(pl.String)


def text(cells: pl.Series, na: Sequence[str]) -> pl.Series:
    """The cells as trimmed text, null where missing."""
    trimmed = as_text(cells).str.strip_chars(SPACES)
    return trimmed.set(trimmed.is_in([*MISSING_TEXT, *na]).fill_null(False), None)


def is_missing(cells: pl.Series, na: Sequence[str]) -> pl.Series:
    """Which cells of a column of numbers or dates hold no value."""
    if is_number(cells):
        as_floats = cells if cells.dtype.is_float() and not na else numbers(cells, na=na)
        return pl.Series(np.isnan(as_floats.to_numpy()))
    if is_date(cells):
        return dates(cells, na=na).is_nan().fill_null(True) if na else cells.is_null()
    return text(cells, na).str.contains(MISSING_NUMBER).fill_null(True)


def holds_mark(cells: pl.Series, mark: str, column: Column) -> bool:
    """Whether any cell is `mark`, in its text or by its value."""
    if not mark or (as_text(cells).str.strip_chars(SPACES) == mark).any():
        return True
    if column.kind == "category":
        return labels(cells, [mark]).null_count() > labels(cells, []).null_count()
    return values(cells, column, [mark]).is_nan().sum() > values(cells, column, []).is_nan().sum()


def values(cells: pl.Series, column: Column, na: Sequence[str]) -> pl.Series:
    """The cells of a column of numbers or dates."""
    if column.kind == "date":
        return dates(cells, column.date_order, column.first_year, na)
    return numbers(cells, column.decimal, na)


def first_true(mask: pl.Series) -> int | None:
    rows = mask.arg_true()
    return int(rows[0]) if len(rows) else None


def labels(cells: pl.Series, na: Sequence[str], levels: Sequence[str] = ()) -> pl.Series:
    """The cells as levels of a category, spelled alike whichever program wrote them: 3.0 is 3.

    One of the known `levels`, such as NA for North America, is missing only if it is in `na`.
    """
    kept = [mark for mark in MISSING_TEXT if mark in levels and mark not in na]

    def spell(distinct: pl.Series) -> pl.Series:
        spelled = text(distinct, na).str.normalize("NFC").str.replace_all(r"\r?\n", " ")
        spelled = text(spelled.str.replace(r"^(-?\d+)\.0+$", "$1"), na)
        for level in kept:
            spelled = spelled.set(distinct.str.strip_chars(SPACES).eq_missing(level), level)
        return spelled

    return _by_distinct(as_text(cells), spell)


def is_na_code(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(SPACES).eq_missing("NA")


def numbers(cells: pl.Series, decimal: str = ".", na: Sequence[str] = ()) -> pl.Series:
    """The cells as correctly rounded doubles. A number in `na` is missing however it is spelled."""
    if cells.dtype == pl.Duration:
        read = cells.dt.total_microseconds() / _MICROSECONDS_A_DAY
    elif cells.dtype.is_float() or cells.dtype.is_integer() or cells.dtype == pl.Boolean:
        read = cells.cast(pl.Float64)
    else:
        read = _parse_numbers(cells.cast(pl.String), "." if cells.dtype.is_decimal() else decimal)
    for mark in na:
        with suppress(ValueError):
            code = float(mark.replace(decimal, "."))
            # A float32 column holds the code rounded to its own precision.
            code = pl.Series([code]).cast(cells.dtype).item() if cells.dtype == pl.Float32 else code
            read = read.set((read == code).fill_null(False), float("nan"))
    return read


def units(cells: pl.Series) -> pl.Series:
    """The currency or percent sign of each text cell, spelled one way; null for none."""
    return _by_distinct(cells, lambda distinct: distinct.str.extract(SIGN).replace(SAME_UNIT))


def bare_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """The text cells that hold a number with no grouping, currency or the like."""
    if decimal == ",":
        cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    read = cells.cast(pl.Float64, strict=False)
    may_be_padded = read.null_count() - cells.null_count() > len(cells) / 8
    return cells.str.strip_chars(" ").cast(pl.Float64, strict=False) if may_be_padded else read


def _parse_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    read = bare_numbers(cells, decimal)
    if read.null_count() == cells.null_count():
        return read
    rest = (read.is_null() & cells.is_not_null()).arg_true()
    return read.scatter(rest, _by_distinct(cells.gather(rest), lambda distinct: _undress(distinct, decimal)))


def _undress(cells: pl.Series, decimal: str) -> pl.Series:
    """Numbers written with signs or grouping. The text is rewritten and then parsed, so that it is rounded once."""
    cell = pl.first().str.strip_chars(SPACES).str.replace_many(_TYPED_FORMS)
    if decimal == ",":
        cell = cell.str.replace_many([",", "."], [".", ","])
    for pattern, plain in (
        (ACCOUNTING_ZERO, "0"),
        (rf"^([(+-]?) *{CURRENCY} *", "$1"),
        (rf" *{CURRENCY}([)-]?)$", "$1"),
        (r"(\d\.)-+$", "$1"),  # a price of 12.- has no cents, and is not negative
        (r"^\((.+)\)$|^(.+)-$", "-$1$2"),
        (r" *%$", "e-2"),
    ):
        cell = cell.str.replace(pattern, plain)
    ungrouped = pl.when(pl.first().str.contains(_GROUPED)).then(pl.first().str.replace_all("[, ']", ""))
    bare = cells.to_frame().select(cell).select(ungrouped.otherwise(pl.first())).to_series()
    return bare.cast(pl.Float64, strict=False)


def dates(
    cells: pl.Series, order: str | None = None, first_year: int | None = None, na: Sequence[str] = ()
) -> pl.Series:
    """The cells as days since 1970-01-01, UTC. A date in `na` is NaN however it is spelled.

    `order` applies to dates that do not show their own. Two-digit years lie in the century from `first_year`.
    """
    if is_date(cells):
        microseconds = cells.dt.epoch("us")
    else:
        start = first_year or date.today().year + NEAR - 99
        microseconds = _by_distinct(cells.cast(pl.String), lambda distinct: _parse_dates(distinct, order, start))
    # Polars would multiply by the reciprocal, and a whole day would not always come out whole.
    days = pl.Series(microseconds.cast(pl.Float64).to_numpy() / _MICROSECONDS_A_DAY, nan_to_null=True)
    if not na:
        return days
    marked = dates(pl.Series(list(na)), order, first_year).drop_nulls()
    return days.set(days.is_in(marked.implode()).fill_null(False), float("nan"))


def _parse_dates(cells: pl.Series, order: str | None, first_year: int) -> pl.Series:
    cell = pl.first().str.strip_chars(SPACES).str.to_lowercase()
    for pattern, iso in _TO_ISO:
        cell = cell.str.replace(pattern, iso)
    # 1.2.10 is a version, and not a date.
    cell = cell.str.replace(r"^(?:\d\.\d\d?|\d\d\.\d)\.\d\d$", "")
    parts = cells.to_frame().select(cell.str.extract_groups(_DATE)).to_series().struct.unnest()

    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first = (a.str.len_bytes() == 4) | (b.str.len_bytes() == 3)
    ordered = {"ymd": (a, b, c), "dmy": (c, b, a), "mdy": (c, a, b), None: (pl.lit(None, pl.String),) * 3}[order]
    year, month, day = (pl.when(year_first).then(x).otherwise(y) for x, y in zip((a, b, c), ordered, strict=True))
    in_century = first_year + (year.cast(pl.Int32, strict=False) - first_year) % 100
    year = pl.when(year.str.len_bytes() == 2).then(in_century.cast(pl.String)).otherwise(year)
    month = month.replace(_MONTHS, [str(number) for number in range(1, 13)])
    iso_date = pl.format("{}-{}-{}", year, month, day).str.extract(r"^(\d{4}-.*)")

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "pm"))
    zone = (60 * number("zone_hour") + number("zone_minute")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    clock = (1e6 * (60 * (60 * hour + number("minute") - zone) + number("second"))).round().cast(pl.Int64)
    return parts.select(iso_date.str.to_date("%Y-%m-%d", strict=False).dt.epoch("us") + clock).to_series()


def _by_distinct(cells: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`read(cells)`, paying for each distinct cell once."""
    distinct = cells.unique()
    if 2 * len(distinct) >= len(cells):
        return read(cells)
    results = read(distinct)
    return cells.replace_strict(distinct, results, return_dtype=results.dtype)
