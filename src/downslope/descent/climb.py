"""The two signs that a textbook descent is diverging: its cost has run away, or it rises step after step."""

import math

import numpy as np

from downslope.descent.loop import Step

_RUNAWAY = 1e12
_NEAR_OVERFLOW = 1e300


class Climb:
    def __init__(self, start_cost: float, height: float, counted_above: float = -math.inf) -> None:
        """`height` is about how much a sound descent can change the cost. Rises below `counted_above` are ignored."""
        self._ceiling = min(start_cost + _RUNAWAY * height, max(start_cost, _NEAR_OVERFLOW))
        self._counted_above = counted_above
        self._previous = start_cost
        self.rises = 0
        self.has_run_away = False

    def see(self, step: Step, remember: bool = False) -> None:
        """A step that does not rise starts the count again, unless `remember` is set."""
        if step.cost > max(self._previous, self._counted_above):
            self.rises += 1
        elif not remember:
            self.rises = 0
        self._previous = step.cost
        self.has_run_away = not step.cost <= self._ceiling or not np.isfinite(step.theta).all()
