"""The textbook methods on any cost, judged by their distance from where `auto` would go from the same place."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from downslope.descent.loop import Cost, Direction, Limit, Limits, Status, Step, StepSize, descend
from downslope.descent.methods import MOMENTUM, Adam, AnnealedRate, FixedRate, Momentum, WatchedRate, steepest
from downslope.descent.nonconvex.places import Place, Run, recorded
from downslope.descent.settings import Settings
from downslope.messages import Message
from downslope.rows.doubled import Floats

_RUNAWAY, _RISES_TO_DIVERGE = 1e12, 25
_POWER_STEPS = 8


def steepest_curvature(cost: Cost, theta: Floats) -> float:
    """The Hessian's largest eigenvalue in size, by power iteration on differences of the gradient; 0 if it has none."""
    vector, gradient, size = np.random.default_rng(0).standard_normal(len(theta)), cost(theta)[1], 0.0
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
        self.rule, self._cost, self.ceiling, self.noise = rule, cost, ceiling, noise
        self.rate, self.has_slope = rule.rate, True

    def cost(self, theta: Floats) -> tuple[float, Floats]:
        value, gradient = self._cost(theta)
        self.has_slope = not np.isnan(gradient).any() and (value == math.inf or bool(np.isfinite(gradient).all()))
        return value, gradient

    def accepts(self, before: float, after: float) -> bool:
        if self.rate and not (after <= self.ceiling and self.has_slope):
            self.rate = self.rate / 2 if self.rate > 1e-40 * self.rule.rate else 0.0
            return False
        accepted = self.rule.accepts(before, before if before < after <= before + self.noise else after)
        self.rate = self.rule.rate
        return accepted


class _Judge:
    def __init__(self, settle: Callable[[Floats], Run], tol: float, ceiling: float, goal: Run) -> None:
        self.settle, self.tol, self.ceiling, self.goal = settle, tol, ceiling, goal
        self.previous: Step | None = None
        self.next_look, self.rises, self.first = 0, 0, math.inf
        self.place: Place | None = None

    def distance(self, theta: Floats) -> float:
        return float(np.max(np.abs(theta - self.goal.point) / np.maximum(self.goal.sizes, 1e-300)))

    def __call__(self, step: Step) -> bool:
        previous, self.previous = self.previous, step
        self.first = step.cost if previous is None else self.first
        self.rises = self.rises + 1 if previous and step.cost > max(previous.cost, self.first) else 0
        if not step.cost <= self.ceiling or not np.isfinite(step.theta).all() or self.rises >= _RISES_TO_DIVERGE:
            self.place = Place.DIVERGED
        elif step.cost < -1e250:
            self.goal = self.settle(step.theta)
            self.place = Place.RUNAWAY
        else:
            scale = np.maximum(np.abs(step.theta), self.goal.sizes)
            resting = previous and np.all(np.abs(step.theta - previous.theta) <= self.tol * scale)
            if resting and step.number >= self.next_look:
                self.goal, self.next_look = self.settle(step.theta), 2 * step.number
            if self.goal.place is not Place.STOPPED and self.distance(step.theta) <= self.tol:
                self.place = self.goal.place
        return self.place is not None


def _step_size(settings: Settings, start: Floats, goal: Run, curvatures: tuple[float, float], slope: float) -> StepSize:
    """`curvatures` are those at the start and at the goal."""
    if settings.rate is not None:
        return FixedRate(settings.rate)
    way = start - goal.point if goal.place is Place.MINIMUM else start
    length = float(np.max(np.abs(way))) or 1.0
    if settings.method == "adam":  # it moves each θ by about the rate
        return AnnealedRate(0.1 * length)
    if settings.method == "batch":
        return WatchedRate(0.5 / (curvatures[1] or curvatures[0] or slope / length or 1))
    return AnnealedRate((0.1 if settings.method == "sgd" else 1) / (max(curvatures) or 10 * slope / length or 1))


def descend_plain(
    cost: Cost,
    start: Floats,
    settings: Settings,
    default_steps: int,
    settle: Callable[[Floats], Run],
    mini_batches: Direction | None = None,
) -> Run:
    """`settle` runs `auto` from a point. `mini_batches` is the direction of `sgd`."""
    goal, (first, gradient) = settle(start), cost(start)
    at_goal = steepest_curvature(cost, goal.point) if goal.place is Place.MINIMUM else 0.0
    curvatures = steepest_curvature(cost, start), at_goal
    slope = float(np.linalg.norm(gradient))
    height = abs(first) + slope * (float(np.linalg.norm(start)) or 1)
    rule = _step_size(settings, start, goal, curvatures, slope)
    guarded = _Guarded(rule, cost, first + height if settings.rate is None else math.inf, 1e-14 * abs(first))
    directions: dict[str, Direction] = {"batch": steepest, "momentum": Momentum(), "adam": Adam()}
    judge = _Judge(settle, settings.tol, first + _RUNAWAY * height, goal)
    limits = Limits(default_steps, settings.steps, settings.min_decrease)

    steps = descend(guarded.cost, start, mini_batches or directions[settings.method], guarded)
    history, limit = recorded(steps, judge, limits, settings.watch)

    last, rate = history.theta[-1], float(history.rate[-1])
    factor = {"momentum": 2 * (1 + MOMENTUM), "adam": math.inf}.get(settings.method, 2)
    rising = len(history.cost) > 3 and history.cost[-1] > first and bool(np.all(np.diff(history.cost[-4:]) > 0))
    stable = factor / max(curvatures) if max(curvatures) else math.inf
    if judge.place is Place.DIVERGED or (limit and rising and rate > stable):
        known = stable < rate
        advice = Message("minimize.rate_too_large", rate=rate, good=min(stable / factor if known else rate, rate) / 3)
        return Run(history, Place.DIVERGED, goal.sizes, advice=(advice,), max_stable_rate=stable if known else None)
    if not limit:
        return replace(judge.goal, history=history, place=judge.place or judge.goal.place, error=judge.distance(last))
    if limit is Limit.INTERRUPTED:
        return Run(history, Place.STOPPED, goal.sizes, limit)
    judge.goal = goal = settle(last)
    if goal.status is Status.NO_MINIMUM and limit is Limit.DEFAULT_STEPS:
        return replace(goal, history=history)
    if goal.place is not Place.MINIMUM:
        ahead = (Message("minimize.none_ahead"),) if goal.status is Status.NO_MINIMUM else ()
        return Run(history, Place.STOPPED, goal.sizes, limit, advice=ahead)
    if judge.distance(last) <= settings.tol:
        return replace(goal, history=history, error=judge.distance(last))
    notes, curvature = [Message("minimize.distance", error=judge.distance(last))], steepest_curvature(cost, goal.point)
    if settings.rate is not None and factor < math.inf and curvature and not 0.1 < rate * curvature < factor:
        key = "minimize.rate_too_small" if rate * curvature < 1 else "minimize.rate_too_large"
        notes.append(Message(key, rate=rate, good=1 / curvature))
    return Run(history, Place.STOPPED, goal.sizes, limit, error=judge.distance(last), advice=tuple(notes))
