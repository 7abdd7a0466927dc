"""Where the descents of one `minimize` ended, gathered into distinct places."""

from dataclasses import dataclass

import numpy as np

from downslope.descent.loop import Limit, Status
from downslope.descent.nonconvex.places import Place, Run

# With no minimum to show, the status is that of the first of these that any start met.
_TELLING = (Status.CONVERGED, Status.NO_MINIMUM, Status.DIVERGED, Status.STALLED, Status.STOPPED)
_AT_A_POINT = (Place.MINIMUM, Place.SADDLE, Place.ROUNDING)


@dataclass(frozen=True)
class End:
    """A place where descents ended. Those that did not end at a definite point are gathered by their kind alone."""

    point: dict[str, float]
    value: float
    runs: tuple[int, ...]
    """Which of the runs ended here. `point` is that of the first, which came lowest."""
    kind: Place

    @property
    def starts(self) -> int:
        return len(self.runs)


@dataclass(frozen=True)
class Valleys:
    names: list[str]
    method: str
    runs: list[Run]
    ends: list[End]
    """Lowest first."""

    @property
    def minima(self) -> list[End]:
        return [end for end in self.ends if end.kind is Place.MINIMUM]

    @property
    def status(self) -> Status:
        return min((run.status for run in self.runs), key=_TELLING.index)

    @property
    def has_answer(self) -> bool:
        """A minimum was found, or every descent stopped where the user asked."""
        return bool(self.minima) or all(run.limit not in (None, Limit.DEFAULT_STEPS) for run in self.runs)

    @property
    def leading(self) -> End:
        """The lowest of the ends that decide the status."""
        return next(end for end in self.ends if end.kind.status is self.status)


def _same_place(one: Run, other: Run, tol: float) -> bool:
    if one.place is not other.place or one.place not in _AT_A_POINT:
        return one.place is other.place
    vagueness = 0 if one.place is Place.MINIMUM else 1e-6
    reach = 4 * max(tol, one.error or 0, other.error or 0, vagueness)
    return bool(np.all(np.abs(one.point - other.point) <= reach * np.maximum(one.sizes, other.sizes)))


def gathered(names: list[str], method: str, runs: list[Run], tol: float) -> Valleys:
    groups: list[list[int]] = []
    for number in np.argsort([run.cost for run in runs], kind="stable").tolist():
        for group in groups:
            if _same_place(runs[group[0]], runs[number], tol):
                group.append(number)
                break
        else:
            groups.append([number])

    def end(group: list[int]) -> End:
        lowest = runs[group[0]]
        point = dict(zip(names, (lowest.point + 0.0).tolist(), strict=True))  # adding 0 turns −0 into 0
        return End(point, lowest.cost + 0.0, tuple(group), lowest.place)

    return Valleys(names, method, runs, list(map(end, groups)))
