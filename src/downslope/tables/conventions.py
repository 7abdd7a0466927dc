"""How a column's numbers and dates are written, where its cells could be read in two ways."""

from collections import Counter
from collections.abc import Iterable, Sequence

from downslope.messages import InputError
from downslope.tables.schema import Column
from downslope.tables.source import Chunk, Source
from downslope.tables.survey import Profile, survey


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
        position, cell = min(doubtful.values())
        raise InputError("tables.doubtful_decimal", name=profile.name, value=cell, place=self._source.locate(position))

    def date_order(self, profile: Profile, trained: str | None = None) -> str | None:
        if (given := self._source.options.date_order) or profile.example_date is None:
            return given or trained
        if trained == "ymd" and not profile.year_last:
            return trained
        order = _voted([profile]) or trained or _voted(self._profiles)
        # Days taken for years scatter a column over decades, so the right order tends to move least from row to row.
        is_smoother = 1.25 * profile.travel["ymd"] <= profile.travel[order or "dmy"]
        if (
            order not in ("ymd", trained or "ymd")
            and not profile.year_last
            and is_smoother
            and "year" in profile.two_ways
        ):
            key, (position, cell) = "tables.doubtful_year", profile.two_ways["year"]
        elif order or "date" not in profile.two_ways:
            return order or "dmy"
        else:
            key, (position, cell) = "tables.doubtful_date", profile.two_ways["date"]
        place = self._source.locate(position)
        raise InputError(key, name=profile.name, value=cell, place=place, order=order or "dmy")

    def column(self, profile: Profile) -> Column:
        if profile.kind == "date":
            return Column(profile.name, "date", date_order=self.date_order(profile))
        if profile.kind == "category":
            return Column(profile.name, "category", tuple(profile.levels))
        return self.number(profile)

    def number(self, profile: Profile) -> Column:
        return Column(profile.name, decimal=self.decimal(profile), unit=profile.unit)


def _voted(profiles: Iterable[Profile]) -> str | None:
    votes = sum((profile.votes for profile in profiles if profile.kind == "date"), Counter[str]())
    # A date that fits only year first outweighs those that would also fit it, and those are counted under "dmy".
    order = "ymd" if votes["ymd"] > votes["mdy"] + votes["dmy"] / 2 else max(("dmy", "mdy"), key=votes.__getitem__)
    return order if votes[order] else None
