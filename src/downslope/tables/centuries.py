"""Which hundred years a column's two-digit years stand for."""

from collections.abc import Collection
from itertools import pairwise

NEAR = 10
"""Years that are this close belong together."""
_CLEAR_BREAK = 30


def first_year(short_years: Collection[int], this_year: int) -> int | None:
    """The start of the century that is centred on these years, each from 0 to 99. None if it is in doubt.

    They are taken for the past, as dates of birth are, unless they run on through the present, as due dates do.
    """
    years = sorted({this_year - (this_year - year) % 100 for year in short_years})
    across_the_present = years[0] + 100 - years[-1]
    gap, before_gap = max(((later - earlier, earlier) for earlier, later in pairwise(years)), default=(0, 0))
    if across_the_present <= NEAR and gap > across_the_present:
        if gap < _CLEAR_BREAK:
            return None
        years = [year + 100 if year <= before_gap else year for year in years]
    middle = (min(years) + max(years) + 1) // 2
    if middle + 100 <= this_year + NEAR:
        middle += 100  # all of them lie in the next few years
    return middle - 50
