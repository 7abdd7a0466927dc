"""The verdict on a place that the Hessian cannot judge: do descents from all around come back to it?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from downslope.costs.surface import Surface
from downslope.descent.loop import Limits, Step
from downslope.descent.nonconvex.line_search import LineSearch
from downslope.descent.nonconvex.places import Place, Run, marked
from downslope.messages import Message
from downslope.rows.doubled import ROUNDING, Floats

_RESTART_STEPS, _GLANCE_STEPS = 300, 15
_WIDE, _NARROW = 1e-3, 1e-6  # radii, relative to the parameters' sizes


class _Finding(NamedTuple):
    place: Place
    gaps: Floats
    """How far off the descents ended, in each parameter."""


def _directions(count: int) -> Iterator[Floats]:
    """In opposite pairs: some that favour no axis and, while they are few, the axes."""
    oblique = np.random.default_rng(0).standard_normal((3 if count > 1 else 0, count))
    for direction in (*oblique, *(np.eye(count) if count <= 4 else ())):
        yield from (direction, -direction)


@dataclass(frozen=True)
class Restarts:
    surface: Surface
    run: Run
    extent: Floats
    sizes: Floats
    tol: float

    def judged(self) -> Run:
        # A larger tolerance needs a wider circle. A narrower one is for a valley that is small beside its parameters.
        found = self._from_around(min(max(_WIDE, 30 * self.tol), 0.1))
        if found.place in (Place.SADDLE, Place.FLAT) and (closer := self._from_around(_NARROW)).place is Place.MINIMUM:
            found = closer
        run, error = self.run, float(found.gaps.max())
        nudges = np.diag(1e-9 * self.sizes)
        at_edge = any(math.isnan(self.surface(run.point + nudge)[0]) for nudge in (*nudges, *-nudges))
        if found.place is Place.MINIMUM:
            advice = (Message("minimize.on_edge"),) if at_edge else ()
            return replace(run, place=Place.MINIMUM, error=error, advice=advice)
        if at_edge:
            return replace(run, place=Place.EDGE)
        if found.place is Place.SADDLE:
            slopes = np.abs(run.history.gradient) @ self.sizes  # a kink stops a descent with its slope unspent
            return replace(run, place=Place.SADDLE if slopes[-1] <= 1e-6 * slopes.max() else Place.STUCK)
        return replace(run, place=found.place, error=error, involved=marked(found.gaps > error / 1000))

    def _gaps(self, theta: Floats) -> Floats:
        gaps: Floats = np.abs(theta - self.run.point) / self.sizes
        return gaps

    def _from_around(self, radius: float) -> _Finding:
        run, count = self.run, len(self.sizes)
        around = [run.point + radius * self.sizes * direction for direction in _directions(count)]
        inside = [(start, cost) for start in around if math.isfinite(cost := self.surface(start)[0])]
        if not inside:
            return _Finding(Place.FLAT, np.full(count, math.inf))
        noise = 8 * (self.surface.rounding(run.point, run.cost)[0] + ROUNDING * abs(run.cost))
        lower_ground = run.cost - noise - 1e-5 * max(abs(cost - run.cost) for _, cost in inside)
        home, nearby = min(self.tol, radius / 10), radius / 20

        def has_answered(step: Step) -> bool:
            gap = self._gaps(step.theta).max()
            return bool(gap <= home / 2 or (step.number >= _GLANCE_STEPS and gap > 3 * radius))

        gaps = np.zeros(count)
        for start, _ in inside:
            # Once one has stayed away, the rest need only look for lower ground.
            limits = Limits(_RESTART_STEPS + 20 * count if gaps.max() < nearby else _GLANCE_STEPS)
            history, _ = LineSearch(self.surface, start, self.extent, lower_ground).run(limits, until=has_answered)
            if history.cost[-1] < lower_ground:
                return _Finding(Place.SADDLE, gaps)
            gaps = np.maximum(gaps, self._gaps(history.theta[-1]))
        if gaps.max() <= home:
            return _Finding(Place.MINIMUM, gaps)
        return _Finding(Place.ROUNDING if gaps.max() < nearby else Place.FLAT, gaps)
