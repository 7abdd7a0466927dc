"""What a column holds, judged from counts that add up over chunks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError
from downslope.tables import cells
from downslope.tables.marks import CURRENCY, MISSING_NUMBER
from downslope.tables.schema import MAX_LEVELS, Column
from downslope.tables.source import Chunk, Source

_FEW_WORDS = 10
_ID_WORDS = "id|uid|uuid|idx|index|key|no|nr|num|number|row|rownum|rowid|rownames|obs|record|instant|seq|serial|rank"
_ID_NAME = re.compile(
    rf"(?i:^(?:{_ID_WORDS}|#|№|unnamed: \d+|level_0|\.\.\.1|row[ _.]?(?:names?|num(?:ber)?))\.?$)"
    r"|(?i:[ _.-](?:id|idx|key|no|nr)\.?$|^id[ _.-])|[a-z]I[dD]$|(?:序号|编号|行号|学号|工号|单号|ID)$"
)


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
    two_ways: dict[str, tuple[int, str]] = field(default_factory=dict)
    """The position and text of the first cell with two readings, under the mark that it holds or "date"."""
    signs: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    first_word: tuple[int, str] | None = None
    example_date: str | None = None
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

    def add(self, column: pl.Series, positions: NDArray[np.intp], na: Sequence[str]) -> None:
        self.rows += len(column)
        self.is_category |= column.dtype in (pl.Categorical, pl.Enum)
        self.is_boolean = column.dtype == pl.Boolean
        self.is_readable &= cells.is_readable(column)
        if not self.is_readable:
            return
        if cells.is_number(column) or cells.is_date(column):
            count = len(column) - int(cells.is_missing(column, na).sum())
            self.filled, self.values = self.filled + count, self.values + count
            self.dates += count * cells.is_date(column)
            self.numbers += count * cells.is_number(column)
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
        counts = ("rows", "filled", "values", "numbers", "dates", "serial", "votes", "na_codes")
        is_full = len(self.levels) > MAX_LEVELS
        return replace(
            self,
            **{count: getattr(self, count) + getattr(later, count) for count in counts},
            is_category=self.is_category or later.is_category,
            is_readable=self.is_readable and later.is_readable,
            is_boolean=self.is_boolean or later.is_boolean,
            is_typed=self.is_typed and later.is_typed,
            two_ways=later.two_ways | self.two_ways,
            signs=self.signs | later.signs,
            words=self.words | later.words if len(self.words) <= _FEW_WORDS else self.words,
            first_word=self.first_word or later.first_word,
            example_date=self.example_date or later.example_date,
            levels=self.levels if is_full else self.levels + later.levels,
            has_all_levels=self.has_all_levels and later.has_all_levels and not is_full,
        )

    def finish(self, na: Sequence[str]) -> None:
        """Among codes such as EU and APAC, NA is North America or Namibia, and not a missing value."""
        is_coded = self.kind == "category" and all(re.fullmatch("[A-Z]{2,5}", level) for level in self.levels)
        if self.na_codes and self.levels and is_coded and "NA" not in na:
            self.levels["NA"] = self.na_codes
            self.filled += self.na_codes

    def _add_serial(self, values: pl.Series) -> None:
        if len(values) and (values == values.floor()).all():
            spread = max(values.n_unique(), int((values.diff() == 1).sum()))
            self.serial += len(values) * (spread >= 0.9 * len(values))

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
        count = int((is_plain & cells.numbers(plain, mark, na).is_not_nan() if na else is_plain).sum())
        self.filled, self.values, self.numbers = self.filled + count, self.values + count, self.numbers + count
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

        def first(found: pl.DataFrame) -> tuple[int, str]:
            index = text.is_in(found["cell"].implode()).arg_true()[0]
            return int(positions[index]), text[index]

        found = rest.alias("cell").value_counts().filter(~pl.col("cell").str.contains(MISSING_NUMBER))
        self.values += _total(found)
        has_digit = found["cell"].str.contains(r"\d")
        others, words = found.filter(has_digit), found.filter(~has_digit)
        for sift in (self._sift_numbers, self._sift_dates):
            if not others.is_empty():
                others, doubtful = sift(others)
                self.two_ways = {key: first(rows) for key, rows in doubtful.items() if len(rows)} | self.two_ways
        words = pl.concat([words, others])
        if len(words):
            self.words.update(words["cell"].head(_FEW_WORDS + 1) if len(self.words) <= _FEW_WORDS else ())
            self.first_word = self.first_word or first(words)
        return len(words) > 0

    def _sift_numbers(self, found: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
        """Counts the numbers. Returns the other cells, and those with two readings."""
        cell = found["cell"]
        point, comma = cells.numbers(cell, "."), cells.numbers(cell, ",")
        # Those who put these signs first write a decimal point.
        only_point = point.is_not_null() & (comma.is_null() | ((point != comma) & cell.str.contains("^[(-]?[$£¥￥]")))
        self.votes["."] += _total(found.filter(only_point))
        self.votes[","] += _total(found.filter(comma.is_not_null() & point.is_null()))
        is_number = point.is_not_null() | comma.is_not_null()
        self.numbers += _total(found.filter(is_number))
        self.signs.update(
            cell.filter(is_number).str.extract(f"({CURRENCY}|[%％])").drop_nulls().unique().replace("％", "%")
        )
        doubtful = found.filter((point != comma) & ~only_point)
        return found.filter(~is_number), {
            m: doubtful.filter(pl.col("cell").str.contains(m, literal=True)) for m in ".,"
        }

    def _sift_dates(self, found: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
        """Likewise the dates."""
        is_iso = cells.dates(found["cell"], None).is_not_null()
        self.dates += _total(found.filter(is_iso))
        found = found.filter(~is_iso)
        if not found["cell"].str.contains(r"^\d\d?[-/.]").any():
            return found, {}
        cell = found["cell"]
        dmy, mdy, ymd = (cells.dates(cell, order) for order in ("dmy", "mdy", "ymd"))
        # Dates written with points put the day first everywhere.
        only_dmy = dmy.is_not_null() & (mdy.is_null() | cell.str.contains(r"^\d+\."))
        self.votes["dmy"] += _total(found.filter(only_dmy))
        self.votes["mdy"] += _total(found.filter(mdy.is_not_null() & dmy.is_null()))
        is_date = dmy.is_not_null() | mdy.is_not_null() | (ymd.is_not_null() & ~cell.str.contains(r"^\d+\."))
        self.votes["ymd"] += _total(found.filter(is_date & dmy.is_null() & mdy.is_null()))
        self.dates += _total(found.filter(is_date))
        if is_date.any() and self.example_date is None:
            telling = cell.filter(is_date & dmy.ne_missing(mdy))
            self.example_date = str(telling.min() or cell.filter(is_date).min())
        return found.filter(~is_date), {"date": found.filter((dmy != mdy) & ~only_dmy)}


def _total(found: pl.DataFrame) -> int:
    return int(found["count"].sum())


@dataclass(frozen=True)
class Survey:
    """Profiles that can still be added to those of later rows."""

    profiles: dict[str, Profile]

    def __add__(self, later: "Survey") -> "Survey":
        return Survey({name: profile + later.profiles[name] for name, profile in self.profiles.items()})

    def finished(self, na: Sequence[str]) -> dict[str, Profile]:
        profiles = {name: replace(each, levels=each.levels.copy()) for name, each in self.profiles.items()}
        for profile in profiles.values():
            profile.finish(na)
        return profiles


def survey(source: Source, chunks: Iterable[Chunk], names: Sequence[str], na: Sequence[str]) -> dict[str, Profile]:
    return unfinished_survey(source, chunks, names, na).finished(na)


def unfinished_survey(
    source: Source,
    chunks: Iterable[Chunk],
    names: Sequence[str],
    na: Sequence[str],
    categorical: Sequence[str] = (),
    target: str | None = None,
) -> Survey:
    """Profiles of the columns `names`, over the rows that have a `target`, if one is given."""
    profiles = {n: Profile(n, n in source.unnamed or bool(_ID_NAME.search(n)), n in categorical) for n in names}
    for chunk in chunks:
        columns, positions = chunk.columns(names), np.arange(chunk.start, chunk.start + len(chunk))
        if target is not None and cells.is_readable(columns[target]):
            absent = cells.is_missing(columns[target], na)
            if absent.any():
                columns = {name: column.filter(~absent) for name, column in columns.items()}
                positions = positions[~absent.to_numpy()]
        for name, column in columns.items():
            profiles[name].add(column, positions, na)
    return Survey(profiles)


class Conventions:
    """Settles each column's decimal mark and order of dates: by option, by its own cells, then by its neighbours'."""

    def __init__(self, source: Source, head: Chunk, profiles: Iterable[Profile], na: Sequence[str]) -> None:
        self._source, self._head, self._profiles, self._na = source, head, list(profiles), na
        self._shown = {profile.decimal for profile in self._profiles if profile.kind == "number"} - {None}

    def decimal(self, profile: Profile, trained: str | None = None) -> str:
        """`trained` is the mark that the column had in a model's training table."""
        if mark := self._source.options.decimal or profile.decimal:
            return mark
        doubtful = {mark: cell for mark, cell in profile.two_ways.items() if mark != "date"}
        shown = self._shown
        if doubtful and not shown:
            others = survey(self._source, [self._head], list(self._head.indices), self._na).values()
            shown = {other.decimal for other in others if other.kind == "number"} - {None}
        if len(shown) == 1:
            return next(iter(shown)) or "."
        separator = self._source.parts[0].separator
        if not doubtful or not shown:
            if trained == "," and (separator != "," or not doubtful):
                return ","
            # Semicolons are the separator of those who write a decimal comma, but others use them too.
            usual = separator == "," or ("," not in doubtful and separator != ";")
            if not doubtful or (usual and trained != ",") or (trained == "." and "," not in doubtful):
                return "."
        position, cell = min(doubtful.values())
        raise InputError("tables.doubtful_decimal", name=profile.name, value=cell, place=self._source.locate(position))

    def date_order(self, profile: Profile, trained: str | None = None) -> str | None:
        if profile.example_date is None:
            return self._source.options.date_order or trained
        if order := self._source.options.date_order or _voted([profile]) or trained or _voted(self._profiles):
            return order
        if "date" not in profile.two_ways:
            return "dmy"
        position, cell = profile.two_ways["date"]
        raise InputError("tables.doubtful_date", name=profile.name, value=cell, place=self._source.locate(position))

    def column(self, profile: Profile) -> Column:
        if profile.kind == "date":
            return Column(profile.name, "date", date_order=self.date_order(profile))
        if profile.kind == "category":
            return Column(profile.name, "category", tuple(profile.levels))
        if len(profile.signs) > 1:
            raise InputError("tables.mixed_signs", name=profile.name, signs=sorted(profile.signs))
        return Column(profile.name, decimal=self.decimal(profile))


def _voted(profiles: Iterable[Profile]) -> str | None:
    votes = sum((profile.votes for profile in profiles if profile.kind == "date"), Counter[str]())
    # A date that fits only year first outweighs those that would also fit it, and those are counted under "dmy".
    order = "ymd" if votes["ymd"] > votes["mdy"] + votes["dmy"] / 2 else max(("dmy", "mdy"), key=votes.__getitem__)
    return order if votes[order] else None
