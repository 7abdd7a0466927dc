"""How a column's numbers and dates are written, where its cells could be read in two ways."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date

from downslope.messages import InputError
from downslope.tables.centuries import first_year
from downslope.tables.profile import Cell, Profile
from downslope.tables.schema import Column
from downslope.tables.source import Chunk, Source
from downslope.tables.survey import survey


class Conventions:
    """Settles each column's decimal mark and order of dates: by option, by its own cells, then by its neighbours'."""

    def __init__(self, source: Source, head: Chunk, profiles: Iterable[Profile], na: Sequence[str]) -> None:
        self._source, self._head, self._profiles, self._na = source, head, list(profiles), na
        self._shown = {profile.decimal for profile in self._profiles if profile.kind == "number"} - {None}

    def decimal(self, profile: Profile, trained: str | None = None) -> str:
        """`trained` is the mark that the column had in a model's training table."""
        if mark := self._source.options.decimal or profile.decimal:
            return mark
        doubtful = {mark: cell for mark, cell in profile.two_ways.items() if mark in ".,"}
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
        raise self._doubt("tables.doubtful_decimal", profile, min(doubtful.values()))

    def _date_order(self, profile: Profile, trained: str | None) -> str | None:
        if (given := self._source.options.date_order) or profile.example_date is None:
            return given or trained
        if trained == "ymd" and not profile.year_last:
            return trained
        order = _voted([profile]) or trained or _voted(self._profiles)
        if _year_may_be_first(profile, order, trained):
            raise self._doubt("tables.doubtful_year", profile, profile.two_ways["year"], order=order or "dmy")
        if not order and "date" in profile.two_ways:
            raise self._doubt("tables.doubtful_date", profile, profile.two_ways["date"])
        return order or "dmy"

    def dated(self, profile: Profile, trained: Column) -> Column:
        """The column, with its order of dates and its century. What it was `trained` with counts where it is set."""
        order = self._date_order(profile, trained.date_order)
        years = {year for reading, year in profile.short_years if reading in (None, order)}
        if trained.first_year or not years:
            return replace(trained, date_order=order)
        if (start := first_year(years, date.today().year)) is None:
            raise InputError("tables.doubtful_century", name=profile.name)
        return replace(trained, date_order=order, first_year=start)

    def refuse_idle_options(self, columns: Iterable[Column]) -> None:
        """A decimal mark or an order of dates must meet a column that is written as text."""
        texts = {profile.name for profile in self._profiles if self._source.has_text or not profile.is_typed}
        kinds = {column.kind for column in columns if column.name in texts}
        if self._source.options.decimal and "number" not in kinds:
            raise InputError("tables.no_text_numbers")
        if self._source.options.date_order and "date" not in kinds:
            raise InputError("tables.no_text_dates")

    def column(self, profile: Profile) -> Column:
        if profile.kind == "date":
            return self.dated(profile, Column(profile.name, "date"))
        if profile.kind == "category":
            return Column(profile.name, "category", tuple(profile.levels))
        return self.number(profile)

    def number(self, profile: Profile) -> Column:
        return Column(profile.name, decimal=self.decimal(profile), unit=profile.unit)

    def _doubt(self, key: str, profile: Profile, cell: Cell, **values: str) -> InputError:
        return InputError(key, name=profile.name, value=cell.text, place=self._source.locate(cell.position), **values)


def _year_may_be_first(profile: Profile, order: str | None, trained: str | None) -> bool:
    if order == "ymd" or (trained and order == trained) or profile.year_last or "year" not in profile.two_ways:
        return False
    # Days taken for years scatter a column over decades, so the right order tends to move least from row to row.
    return 1.25 * profile.travel["ymd"] <= profile.travel[order or "dmy"]


def _voted(profiles: Iterable[Profile]) -> str | None:
    votes = sum((profile.votes for profile in profiles if profile.kind == "date"), Counter[str]())
    # A date that fits only year first outweighs those that would also fit it, and those are counted under "dmy".
    order = "ymd" if votes["ymd"] > votes["mdy"] + votes["dmy"] / 2 else max(("dmy", "mdy"), key=votes.__getitem__)
    return order if votes[order] else None
