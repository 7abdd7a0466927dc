"""The names of columns: how they are made distinct, and how they are compared."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from downslope.tables.marks import HALF_WIDTH, SPACES


def numbered_names(width: int) -> list[str]:
    """The names of the columns of a file with no header."""
    return [*(f"x{number}" for number in range(1, width)), "y"]


def folded(name: str) -> str:
    """The name without its case, its spacing or the full width of its signs."""
    return "".join(unicodedata.normalize("NFC", name).translate(HALF_WIDTH).casefold().split())


def distinct_names(header: Sequence[str]) -> list[str]:
    """Names for the columns. All that share a name are numbered, so that the bare name picks none by chance."""
    names = [unicodedata.normalize("NFC", re.sub(r"\s*\n\s*", " ", name)) for name in header]
    counts = Counter(names)
    seen = Counter[str]()
    taken = set(names)
    for index, name in enumerate(names):
        if not name.strip(SPACES) or counts[name] > 1:
            seen[name] += 1
            new = f"{name}_{seen[name]}" if name.strip(SPACES) else f"column_{index + 1}"
            names[index] = unused(new, taken)
            taken.add(names[index])
    return names


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, or else the first of name_2, name_3, … that is not taken."""
    new, number = name, 1
    while new in taken:
        number += 1
        new = f"{name}_{number}"
    return new
