"""How far `auto` steps on a cost with no rows, and when it can go no further."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from downslope.costs.surface import Surface
from downslope.descent.history import History
from downslope.descent.loop import Limit, Limits, Step, descend
from downslope.descent.nonconvex.headings import Newton, QuasiNewton, finite_part
from downslope.descent.nonconvex.places import Watch, recorded
from downslope.rows.doubled import ROUNDING, Floats

BOTTOMLESS = -1e290
NEGLIGIBLE = 1e-12
"""A parameter that has shrunk to this share of the way that it has come is on its way to 0."""

_SUFFICIENT = 0.1  # of the fall that the slope promises. Asking this much keeps a step out of distant valleys.
_MOST_TRIES = 80
_PATIENCE = 6


class _Point(NamedTuple):
    theta: Floats
    cost: float
    gradient: Floats


class _Bracket:
    """The longest rate found too short and the shortest found too long, which close in on a good one."""

    def __init__(self) -> None:
        self.short = 0.0
        self.long = math.inf
        self.tries = 0

    def next_rate(self) -> float:
        """Strides lengthen with each try, since the right rate can be hundreds of powers of ten away."""
        self.tries += 1
        stride = 2.0 ** max(self.tries - 3, 1)
        if self.long == math.inf:
            return self.short * stride
        if not self.short:
            return self.long / stride
        if self.long > 4 * self.short:
            return math.sqrt(self.short) * math.sqrt(self.long)
        return (self.short + self.long) / 2


class LineSearch:
    """The cost, the direction and the step size of one run, and the test that it can go no further.

    A step must meet Wolfe's conditions: the cost falls by a fair share of what the slope promised, and the slope has
    flattened. One that leaves the domain, or passes over a pole or a ridge, is shortened like any that is too long.
    """

    _here: _Point
    _tried: _Point

    def __init__(self, surface: Surface, start: Floats, extent: Floats, floor: float = BOTTOMLESS) -> None:
        """`extent` is how far each parameter has come already. The run ends if the cost falls below `floor`."""
        self.surface = surface
        self.start = start
        self.extent = extent
        self.floor = floor
        self.horizon = np.minimum(1e100 * np.maximum(np.abs(start), 1), 1e300)
        self.abyss: Floats | None = None
        """The last point at which the cost was −∞."""
        self.rate = 1.0
        self._metric = Newton(surface) if surface.smooth else QuasiNewton()
        self._free = np.ones_like(start)  # 0 for each parameter that the edge of the domain holds back
        self._met_edge = False
        self._idle_steps = 0
        self._least_slopes = np.full_like(start, np.inf)

    def run(
        self, limits: Limits, watch: Watch | None = None, until: Callable[[Step], bool] = lambda step: False
    ) -> tuple[History, Limit | None]:
        steps = descend(self.cost, self.start, self.direction, self)
        return recorded(steps, lambda step: until(step) or self._has_ended(step), limits, watch)

    def cost(self, theta: Floats) -> tuple[float, Floats]:
        value, gradient = self.surface(theta)
        if value == -math.inf:
            self.abyss = theta
        self._met_edge |= not math.isfinite(value)
        self._tried = _Point(theta, value, gradient)
        return value, gradient

    def _is_out_of_reach(self, point: _Point) -> bool:
        return point.cost < self.floor or bool((np.abs(point.theta) > self.horizon).any())

    def _has_ended(self, step: Step) -> bool:
        """Also finds the next heading, so that a run does not take a step to learn that there is none."""
        fall = self._here.cost - step.cost if step.number else math.inf
        self._here = _Point(step.theta, step.cost, finite_part(step.gradient))
        self.extent = np.maximum(self.extent, np.abs(step.theta - self.start))
        self._noise, self._gradient_noise = self.surface.rounding(step.theta, step.cost)
        # Where rounding hides the fall in the cost, a slope that keeps shrinking still shows progress.
        slopes = np.abs(self._here.gradient)
        shrunk = slopes < self._least_slopes / 2
        self._least_slopes = np.where(shrunk, slopes, self._least_slopes)
        self._idle_steps = 0 if shrunk.any() or fall > 4 * self._noise else self._idle_steps + 1
        if self._is_out_of_reach(self._here) or self._idle_steps > _PATIENCE:
            return True
        return not (self._heads_for_zero() or self._heads_downhill(step))

    def _heads_for_zero(self) -> bool:
        """Floats crowd without end near 0, so the last of the way there is tried in one step."""
        theta, cost, _ = self._here
        self._heading = theta * (np.abs(theta) < NEGLIGIBLE * self.extent)
        self._is_settled = True
        if not self._heading.any():
            return False
        at_zero, _ = self.surface(theta - self._heading)
        if at_zero == -math.inf:
            self.abyss = theta - self._heading
            return False
        if at_zero == cost and not self._idle_steps:
            beyond, _ = self.surface(theta - 2 * self._heading)
            return beyond >= cost
        return at_zero < cost

    def _heads_downhill(self, step: Step) -> bool:
        if self._idle_steps == _PATIENCE // 2:
            self._metric.forget()
        self._find_free(np.isfinite(step.gradient))
        gradient = self._here.gradient * self._free
        clear = gradient * (np.abs(gradient) > 4 * self._gradient_noise)
        if step.number % 2 and clear.any():  # one parameter's rounding must not drown another's slope
            gradient = clear
        self._counted = (gradient != 0) | (self._here.gradient == 0)  # all but the slopes that were just set aside
        own = np.abs(step.theta)
        sizes = np.maximum(own, np.minimum(self.extent, 1e3 * own))
        sizes = np.where(sizes > 0, sizes, self.extent)
        self._heading = self._metric(step.theta, gradient, self._free, sizes) * self._free
        self._slope = float(gradient @ self._heading)
        self._is_settled = False
        return bool(gradient.any() and np.isfinite(self._heading).all() and self._slope >= 0)

    def _find_free(self, has_slope: Floats) -> None:
        """Once the edge of the domain has been met, hold each parameter whose least move downhill would cross it."""
        theta, _, gradient = self._here
        is_near_edge = self._met_edge or not self._free.all()
        self._free = has_slope.astype(float)
        self._met_edge = False
        if is_near_edge:
            for place in np.flatnonzero(gradient):
                nudged = theta.copy()
                nudged[place] -= math.copysign(max(8 * ROUNDING * abs(theta[place]), 1e-300), gradient[place])
                self._free[place] = not math.isnan(self.surface(nudged)[0])

    def direction(self, theta: Floats, gradient: Floats) -> Floats:
        self.rate = 1.0
        self._bracket = _Bracket()
        return self._heading

    def accepts(self, before: float, after: float) -> bool:
        if self._is_settled:
            return True
        bracket = self._bracket
        slope = float(finite_part(self._tried.gradient) * self._counted @ self._heading)
        fall, promised = before - after, self.rate * self._slope
        if abs(fall) <= 4 * (self._noise + ROUNDING * abs(before)):
            fall = self.rate * (self._slope + slope) / 2  # the trapezoid rule, from the slopes alone
        if not (math.isfinite(after) and fall >= _SUFFICIENT * promised):
            bracket.long = self.rate
        elif share := self._barrier(promised):
            bracket.long = share * self.rate
            if bracket.short >= bracket.long:  # a shorter step crossed it unseen
                bracket.short = 0
        elif slope <= self._metric.flattened * self._slope or self._is_out_of_reach(self._tried):
            return True
        else:
            bracket.short = self.rate
        self.rate = bracket.next_rate()
        if self._is_closed():
            self.rate = bracket.short
            self._is_settled = True
        return False

    def _barrier(self, promised: float) -> float | None:
        """The share of the step at which it meets a pole, or starts up a ridge that it goes on to cross."""
        theta, move = self._here.theta, -self.rate * self._heading
        level = 1e-6 * promised + 8 * float(self._gradient_noise @ np.abs(move))
        return self.surface.pole_along(theta, move, promised) or self.surface.ridge_along(theta, move, level)

    def _is_closed(self) -> bool:
        """Whether no further try could tell anything new."""
        bracket, theta = self._bracket, self._here.theta
        if bracket.tries >= _MOST_TRIES or self.rate in (bracket.long, math.inf):
            return True
        reached, ahead = theta - bracket.short * self._heading, theta - self.rate * self._heading
        return bracket.long < math.inf and np.array_equal(reached, ahead)
