"""The textbook methods on a linear model, judged by their distance from the minimum that `auto` finds."""

import math
from dataclasses import replace

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.costs.squared import SquaredCost
from downslope.costs.textbook_cost import Compressed, TextbookCost
from downslope.descent.advice import Valley, furthest_coefficient
from downslope.descent.auto import descend_auto
from downslope.descent.climb import Climb
from downslope.descent.history import Recorder
from downslope.descent.loop import Limits, Status, Step, descend, follow
from downslope.descent.methods import TEXTBOOK, Method, Scales
from downslope.descent.settings import DEFAULT_TOLERANCE, Outcome, Settings
from downslope.messages import InputError, Message
from downslope.rows.doubled import ROUNDING, Doubled, Floats

_RISES_TO_DIVERGE = 10
_DEFAULT_WORK = 2e9  # with no limit from the user, stop after a few seconds


def reference_settings(settings: Settings) -> Settings:
    """For the run of `auto` that finds the minimum, which must be nearer to it than a verdict needs."""
    return Settings(tol=min(settings.tol, DEFAULT_TOLERANCE) / 4)


class _Judge:
    climb: Climb

    def __init__(self, cost: TextbookCost, minimum: Outcome, tol: float, stable_rate: float) -> None:
        self.cost = cost
        self.tol = tol
        self.stable_rate = stable_rate
        self.minimum = minimum.point.high
        # An L1 minimum has no bound of its own. It is taken as exact, and no bound is reported.
        is_exact = minimum.status is Status.CONVERGED and minimum.optimality is not None
        self.minimum_error = 0 if is_exact else minimum.error_bound
        # The distance takes longer to measure than a step, and cannot be within `tol` while the cost is above this.
        coordinates = cost.coordinates
        slopes = max(coordinates.slopes_size(self.minimum), coordinates.target_spread)
        level = max(abs(coordinates.level(self.minimum)), coordinates.target_spread)
        self.near = coordinates.cost((tol * (math.sqrt(len(self.minimum)) * slopes + level)) ** 2)

    def bound(self, theta: Floats) -> float:
        coordinates = self.cost.coordinates
        point = coordinates.to_basis(theta)
        rounding = 4 * ROUNDING * coordinates.distance(self.minimum, np.abs(point))
        distance = coordinates.distance(self.minimum, point - self.minimum)
        return (distance + rounding) * (1 + 1e-6) + self.minimum_error

    def is_unstable(self, step: Step, rises: int) -> bool:
        return step.rate > self.stable_rate and self.climb.rises >= rises

    def __call__(self, step: Step) -> Status | None:
        if step.number == 0:
            if not math.isfinite(step.cost):
                raise InputError("fit.out_of_range")
            # A method that is stable at any rate comes back from any height.
            self.climb = Climb(step.cost, step.cost + self.cost.reach**2 if self.stable_rate < math.inf else math.inf)
        # A loss with a bounded slope cannot run away. Too large a rate makes it rise and fall by turns, for ever.
        self.climb.see(step, remember=bool(self.cost.steepest_at_minimum) and step.rate > self.stable_rate)
        if self.climb.has_run_away or self.is_unstable(step, _RISES_TO_DIVERGE):
            return Status.DIVERGED
        return Status.CONVERGED if self.cost.excess <= self.near and self.bound(step.theta) <= self.tol else None


def _scales(valley: Valley, cost: TextbookCost, batch_size: int) -> Scales:
    trace = valley.mean_curvature * len(cost.root)
    return Scales(
        steepest=valley.steepest,
        typical=valley.mean_curvature,
        steepest_of_a_batch=valley.steepest + trace / batch_size,
        distance=cost.reach / math.sqrt(valley.least_own_curvature) or 10.0,
    )


def _limits(method: Method, cost: TextbookCost, settings: Settings) -> Limits:
    most = 10_000 if method.uses_mini_batches else 100_000
    return Limits(int(np.clip(_DEFAULT_WORK // cost.work, 1000, most)), settings.steps, settings.min_decrease)


def descend_on(cost: TextbookCost, minimum: Outcome, settings: Settings, start: Floats) -> Outcome:
    method, coordinates = TEXTBOOK[settings.method], cost.coordinates
    valley = replace(Valley.of(cost.root), steepest_at_minimum=cost.steepest_at_minimum)
    stable_rate = valley.stable_rate(method)
    batches = cost.batches(settings.batch_size, settings.seed)
    direction = method.direction(lambda theta: cost.batch_gradient(theta, next(batches)))
    step_size = method.step_size(settings.rate, _scales(valley, cost, settings.batch_size))
    shrink = cost.penalty.shrink if cost.penalty and cost.penalty.l1.any() else None
    judge = _Judge(cost, minimum, settings.tol, stable_rate)
    recorder = Recorder(settings.watch)

    steps = descend(cost, start, direction, step_size, shrink)
    last, status, limit = follow(steps, judge, _limits(method, cost, settings), recorder)

    if status is Status.STOPPED and last.number and judge.is_unstable(last, rises=1):
        status, limit = Status.DIVERGED, None
    if minimum.status is Status.NO_MINIMUM:
        status, limit = minimum.status, None
    point, bound = Doubled(coordinates.to_basis(last.theta)), judge.bound(last.theta)
    advice: list[Message] = []
    if status is Status.STOPPED and minimum.status is Status.CONVERGED:
        advice += furthest_coefficient(coordinates, point, minimum.point)
    if status in (Status.STOPPED, Status.DIVERGED):
        advice += valley.advice(settings, last, status, bound)
    rests_on_optimality = shrink is not None and status is Status.CONVERGED
    return Outcome(
        status=status,
        limit=limit,
        history=recorder.history(last),
        point=point,
        cost=last.cost * coordinates.target_scale * coordinates.target_scale,
        error_bound=math.inf if rests_on_optimality else bound,
        advice=tuple(advice),
        max_stable_rate=stable_rate if status is Status.DIVERGED and stable_rate < math.inf else None,
        optimality=cost.optimality(last.theta, last.gradient) if rests_on_optimality else None,
        zeros=np.flatnonzero(last.theta == 0) + coordinates.first,
    )


def descend_textbook(squared: SquaredCost, coordinates: Coordinates, settings: Settings, start: Floats) -> Outcome:
    """For least squares."""
    minimum = descend_auto(squared, coordinates, reference_settings(settings), np.zeros_like(start))
    return descend_on(Compressed(squared, coordinates, minimum.point.high, minimum.cost), minimum, settings, start)
