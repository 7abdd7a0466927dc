"""What became of the rows of one pass."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from downslope.messages import Message
from downslope.tables.notes import shortened


@dataclass
class Tally:
    used: int = 0
    dropped: int = 0
    weightless: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    respelled: dict[tuple[str, str], str] = field(default_factory=dict)
    """The level that was read for a column's name and another spelling."""
    marks: set[str] = field(default_factory=set)
    """The user's marks for missing values that were met."""

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.used + other.used, self.dropped + other.dropped, self.weightless + other.weightless
        return Tally(*counts, self.missing + other.missing, self.respelled | other.respelled, self.marks | other.marks)

    def remarks(self, marks: Iterable[str]) -> list[Message]:
        """Which spellings were merged, and which of `marks` did nothing."""
        changes: dict[str, list[Message]] = {}
        for (name, spelling), level in sorted(self.respelled.items()):
            changes.setdefault(name, []).append(Message("tables.read_as", value=spelling[:40], level=level[:40]))
        notes = [Message("tables.respelled", name=name, changes=shortened(some, 6)) for name, some in changes.items()]
        return notes + [Message("tables.mark_unused", value=mark) for mark in marks if mark not in self.marks]

    def costs(self) -> list[object]:
        """The columns that cost the most rows."""
        costs = [Message("tables.cost", name=name, count=count) for name, count in (+self.missing).most_common()]
        return shortened(costs, 12)
