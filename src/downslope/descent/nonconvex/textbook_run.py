"""The textbook methods on any cost, judged by their distance from where `auto` would go from the same place."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from downslope.descent.climb import Climb
from downslope.descent.history import History
from downslope.descent.loop import Cost, Limit, Limits, Status, Step, StepSize, descend
from downslope.descent.methods import TEXTBOOK, Scales
from downslope.descent.nonconvex.places import Place, Run, recorded
from downslope.descent.settings import Settings
from downslope.messages import Message
from downslope.rows.doubled import Floats

_RISES_TO_DIVERGE = 25  # a run may climb out of one valley and still settle in the next
_BOTTOMLESS = -1e250
_POWER_STEPS = 8


def steepest_curvature(cost: Cost, theta: Floats) -> float:
    """The Hessian's largest eigenvalue in size, by power iteration on differences of the gradient; 0 if it has none."""
    vector = np.random.default_rng(0).standard_normal(len(theta))
    _, gradient = cost(theta)
    reach = np.where(theta == 0, 1, np.abs(theta))
    for _ in range(_POWER_STEPS):
        nudge = 1e-6 * vector / np.max(np.abs(vector) / reach)
        vector = cost(theta + nudge)[1] - gradient
        size = float(np.linalg.norm(vector) / np.linalg.norm(nudge))
        if not 0 < size < math.inf:
            return 0.0
    return size


class _Guarded:
    """Halves any one step that leaves the domain or passes `ceiling`, and hides from `rule` a rise within `noise`."""

    def __init__(self, rule: StepSize, cost: Cost, ceiling: float, noise: float) -> None:
        self.rate = rule.rate
        self._rule = rule
        self._cost = cost
        self._ceiling = ceiling
        self._noise = noise
        self._has_slope = True

    def cost(self, theta: Floats) -> tuple[float, Floats]:
        value, gradient = self._cost(theta)
        # An overflow is for the judge to see. An infinite slope at a finite cost is the edge of the domain.
        self._has_slope = not np.isnan(gradient).any() and (value == math.inf or bool(np.isfinite(gradient).all()))
        return value, gradient

    def accepts(self, before: float, after: float) -> bool:
        if self.rate and not (after <= self._ceiling and self._has_slope):
            self.rate = self.rate / 2 if self.rate > 1e-40 * self._rule.rate else 0.0
            return False
        accepted = self._rule.accepts(before, before if before < after <= before + self._noise else after)
        self.rate = self._rule.rate
        return accepted


class TextbookRun:
    """One descent. `settle` runs `auto` from a point, and `goal` is where that last led."""

    def __init__(self, cost: Cost, start: Floats, settings: Settings, settle: Callable[[Floats], Run]) -> None:
        self.cost = cost
        self.start = start
        self.settings = settings
        self.settle = settle
        self.method = TEXTBOOK[settings.method]
        self.goal = settle(start)
        self.start_cost, gradient = cost(start)
        slope = float(np.linalg.norm(gradient))
        self.height = abs(self.start_cost) + slope * (float(np.linalg.norm(start)) or 1)
        self.climb = Climb(self.start_cost, self.height, counted_above=self.start_cost)

        has_minimum = self.goal.place is Place.MINIMUM
        at_start = steepest_curvature(cost, start)
        at_goal = steepest_curvature(cost, self.goal.point) if has_minimum else 0.0
        self.curvature = max(at_start, at_goal)
        distance = float(np.max(np.abs(start - self.goal.point if has_minimum else start))) or 1.0
        # A straight slope has no curvature. It is given one with which a step covers a part of the distance.
        steepest = self.curvature or 10 * slope / distance or 1
        typical = 2 * (at_goal or at_start or slope / distance or 1)
        self.scales = Scales(steepest, typical, 5 * steepest, distance, is_guessed=True)

        self._previous: Step | None = None
        self._next_look = 0
        self._place: Place | None = None

    def descend(self, default_steps: int, batch_gradient: Callable[[Floats], Floats] | None = None) -> Run:
        """`batch_gradient` is that of the next mini-batch, for a cost that has rows."""
        settings = self.settings
        ceiling = self.start_cost + self.height if settings.rate is None else math.inf
        rule = self.method.step_size(settings.rate, self.scales)
        guarded = _Guarded(rule, self.cost, ceiling, noise=1e-14 * abs(self.start_cost))
        direction = self.method.direction(batch_gradient) if batch_gradient else self.method.new_direction()
        limits = Limits(default_steps, settings.steps, settings.min_decrease)

        steps = descend(guarded.cost, self.start, direction, guarded)
        history, limit = recorded(steps, self._has_ended, limits, settings.watch)

        if self._place is Place.DIVERGED or (limit and self._was_diverging(history)):
            return self._diverged(history)
        if limit:
            return self._stopped(history, limit)
        error = self._distance(history.theta[-1]) if self._place is Place.MINIMUM else self.goal.error
        return replace(self.goal, history=history, place=self._place or self.goal.place, error=error)

    def _distance(self, theta: Floats) -> float:
        return float(np.max(np.abs(theta - self.goal.point) / np.maximum(self.goal.sizes, 1e-300)))

    def _has_ended(self, step: Step) -> bool:
        self.climb.see(step)
        if self.climb.has_run_away or self.climb.rises >= _RISES_TO_DIVERGE:
            self._place = Place.DIVERGED
        elif step.cost < _BOTTOMLESS:
            self.goal = self.settle(step.theta)
            self._place = Place.RUNAWAY
        else:
            if step.number >= self._next_look and self._is_resting(step):  # perhaps in another valley than the goal's
                self.goal = self.settle(step.theta)
                self._next_look = 2 * step.number
            if self.goal.place is not Place.STOPPED and self._distance(step.theta) <= self.settings.tol:
                self._place = self.goal.place
        self._previous = step
        return self._place is not None

    def _is_resting(self, step: Step) -> bool:
        if self._previous is None:
            return False
        sizes = np.maximum(np.abs(step.theta), self.goal.sizes)
        return bool(np.all(np.abs(step.theta - self._previous.theta) <= self.settings.tol * sizes))

    def _was_diverging(self, history: History) -> bool:
        """When a limit came before the signs were certain."""
        last_costs = history.cost[-4:]
        is_rising = len(last_costs) == 4 and last_costs[-1] > self.start_cost and all(np.diff(last_costs) > 0)
        return bool(is_rising and history.rate[-1] > self.method.stable_rate(self.curvature))

    def _diverged(self, history: History) -> Run:
        rate, stable = float(history.rate[-1]), self.method.stable_rate(self.curvature)
        is_explained = stable < rate
        advice = Message("minimize.rate_too_large", rate=rate, good=(1 / self.curvature if is_explained else rate) / 3)
        known_limit = stable if is_explained else None
        return Run(history, Place.DIVERGED, self.goal.sizes, advice=(advice,), max_stable_rate=known_limit)

    def _stopped(self, history: History, limit: Limit) -> Run:
        if limit is Limit.INTERRUPTED:
            return Run(history, Place.STOPPED, self.goal.sizes, limit)
        self.goal = goal = self.settle(history.theta[-1])
        stopped = Run(history, Place.STOPPED, goal.sizes, limit)
        if goal.status is Status.NO_MINIMUM:
            if limit is Limit.DEFAULT_STEPS:
                return replace(goal, history=history)
            return replace(stopped, advice=(Message("minimize.none_ahead"),))
        if goal.place is not Place.MINIMUM:
            return stopped
        error = self._distance(history.theta[-1])
        if error <= self.settings.tol:
            return replace(goal, history=history, error=error)
        advice = (Message("minimize.distance", error=error), *self._on_rate(float(history.rate[-1]), error))
        return replace(stopped, error=error, advice=advice)

    def _on_rate(self, rate: float, error: float) -> list[Message]:
        curvature = steepest_curvature(self.cost, self.goal.point)
        stable = self.method.stable_rate(curvature)
        if self.settings.rate is None or stable == math.inf:
            return []
        if rate >= stable:
            return [Message("minimize.rate_too_large", rate=rate, good=self.method.good / curvature)]
        if rate * curvature <= 0.1 * self.method.good and error > math.sqrt(self.settings.tol):
            return [Message("minimize.rate_too_small", rate=rate, good=self.method.good / curvature)]
        return []
