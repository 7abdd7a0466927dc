"""Spellings that stand for one level: they differ only in case, spacing, full-width letters or a closing period."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from downslope.tables.marks import HALF_WIDTH

_CODE = re.compile(r"[\W\d]*(?:([^\W\d])\1*|(?:([^\W\d])\2)+)[\W\d]*")
"""One letter, perhaps repeated, or pairs of letters: a, b2, aaa, aabb."""
_NEEDLESS = re.compile(r"(?<=\w)[.。]$|(?<=[一-鿿]) (?=[一-鿿])")
"""A closing period, or a space that pads a Chinese word."""
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


def _tidied(spelling: str) -> str:
    single_spaced = " ".join(spelling.translate(HALF_WIDTH).split())
    return _NEEDLESS.sub("", single_spaced)


def _folded(spelling: str) -> str:
    return _tidied(spelling).casefold()


class Spellings:
    """Finds the level that a spelling stands for."""

    def __init__(self, levels: Collection[str]) -> None:
        self._alike: dict[str, list[str]] = {}
        for level in levels:
            self._alike.setdefault(_folded(level), []).append(level)
        self._are_initials = set(self._alike) in _INITIALS

    def level(self, spelling: str) -> str | None:
        alike = self._alike.get(_folded(spelling), [])
        return spelling if spelling in alike else self._match(spelling, alike)

    def kept_apart(self) -> list[str]:
        """The levels that differ from another only in case."""
        return [level for alike in self._alike.values() if len(alike) > 1 for level in alike]

    def merged(self, counts: Counter[str]) -> Counter[str]:
        """The rows of each level, under its commonest spelling."""
        merged = Counter[str]()
        for alike in self._alike.values():
            chosen: list[str] = []
            for spelling in sorted(alike, key=lambda s: (-counts[s], s != _tidied(s), not s.istitle(), s)):
                level = self._match(spelling, chosen) or spelling
                if level == spelling:
                    chosen.append(level)
                merged[level] += counts[spelling]
        return merged

    def _match(self, spelling: str, levels: Iterable[str]) -> str | None:
        return next((level for level in levels if not self._case_matters(_tidied(spelling), _tidied(level))), None)

    def _case_matters(self, one: str, other: str) -> bool:
        """It does in grades and genotypes, and in symbols such as mW and MW, or Co and CO."""
        if one == other or self._are_initials:
            return False
        is_mixed = not all(spelling.isupper() or spelling.islower() for spelling in (one, other))
        is_symbol = len(one) == 2 and is_mixed and one.lower() not in ("no", "ok", "ja", "si", "sí", "mr", "ms", "dr")
        return is_symbol or bool(_CODE.fullmatch(one.casefold()))
