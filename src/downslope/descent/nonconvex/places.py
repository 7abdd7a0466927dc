"""The kinds of place at which a descent can end, and the record of one run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from downslope.descent.history import History, Recorder
from downslope.descent.loop import Limit, Limits, Status, Step, follow
from downslope.messages import Message
from downslope.rows.doubled import Floats

Watch = Callable[[Step], None]


class Place(StrEnum):
    """The kind of place at which a descent ended."""

    MINIMUM = "minimum"
    SADDLE = "saddle"
    """The slope is zero, and yet the cost falls nearby. A peak or a point of inflection is one too."""
    FLAT = "flat"
    ROUNDING = "rounding"
    """At a minimum, which rounding blurs by more than the tolerance."""
    EDGE = "edge"
    """Against an edge of the domain that the descent cannot slide along."""
    STUCK = "stuck"
    RUNAWAY = "runaway"
    """The cost falls without end as θ grows."""
    LEVELS_OFF = "levels_off"
    """The cost falls, as θ grows, towards a value that it never reaches."""
    POLE = "pole"
    """The cost falls without end at a finite θ."""
    DIVERGED = "diverged"
    STOPPED = "stopped"

    @property
    def status(self) -> Status:
        if self in (Place.RUNAWAY, Place.LEVELS_OFF, Place.POLE):
            return Status.NO_MINIMUM
        named = {Place.MINIMUM: Status.CONVERGED, Place.DIVERGED: Status.DIVERGED, Place.STOPPED: Status.STOPPED}
        return named.get(self, Status.STALLED)


@dataclass(frozen=True)
class Run:
    history: History
    place: Place
    sizes: Floats
    """What the tolerance of each parameter is relative to."""
    limit: Limit | None = None
    involved: tuple[int, ...] = ()
    """The parameters that ran away, or that the cost does not determine."""
    error: float | None = None
    """The measure of optimality that the verdict rests on, relative to `sizes`."""
    advice: tuple[Message, ...] = ()
    max_stable_rate: float | None = None

    @property
    def point(self) -> Floats:
        point: Floats = self.history.theta[-1]
        return point

    @property
    def cost(self) -> float:
        return float(self.history.cost[-1])

    @property
    def steps(self) -> int:
        return int(self.history.step[-1])

    @property
    def status(self) -> Status:
        return self.place.status


def marked(flags: NDArray[np.bool_]) -> tuple[int, ...]:
    """The parameters for which `flags` is true, as `Run.involved` holds them."""
    return tuple(np.flatnonzero(flags).tolist())


def recorded(
    steps: Iterator[Step], has_ended: Callable[[Step], bool], limits: Limits, watch: Watch | None
) -> tuple[History, Limit | None]:
    """Follow a descent until it has ended, at a place that is still to be judged, or until a limit."""
    recorder = Recorder(watch)
    ending = follow(steps, lambda step: Status.STALLED if has_ended(step) else None, limits, recorder)
    return recorder.history(ending.step), ending.limit
