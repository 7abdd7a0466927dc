"""The textbook methods, in the user's coordinates, judged by their distance from the minimum that `auto` finds."""

import math
from dataclasses import replace

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.costs.squared import SquaredCost
from downslope.costs.textbook_cost import Compressed, TextbookCost
from downslope.descent.advice import Valley
from downslope.descent.auto import descend_auto
from downslope.descent.history import Recorder
from downslope.descent.loop import Direction, Limits, Status, Step, StepSize, descend, follow
from downslope.descent.methods import Adam, AnnealedRate, FixedRate, Momentum, WatchedRate, steepest
from downslope.descent.settings import DEFAULT_TOLERANCE, Outcome, Settings
from downslope.messages import InputError
from downslope.rows.doubled import ROUNDING, Doubled, Floats

_RISES_TO_DIVERGE = 10
_RUNAWAY = 1e12


def reference_settings(settings: Settings) -> Settings:
    """For the run of `auto` that finds the minimum, which must be nearer to it than a verdict needs."""
    return Settings(tol=min(settings.tol, DEFAULT_TOLERANCE) / 4)


class _Judge:
    def __init__(
        self, cost: TextbookCost, coordinates: Coordinates, minimum: Outcome, tol: float, limit: float
    ) -> None:
        self.cost, self.coordinates, self.tol, self.stable_rate = cost, coordinates, tol, limit
        self.minimum = minimum.point.high
        # An L1 minimum has no bound of its own. It is taken as exact, and no bound is reported.
        self.minimum_error = (
            0 if minimum.status is Status.CONVERGED and minimum.optimality is not None else minimum.error_bound
        )
        # The distance takes longer to measure than a step, and cannot be within `tol` while the cost is above this.
        slopes = max(coordinates.slopes_size(self.minimum), coordinates.target_spread)
        level = max(abs(coordinates.level(self.minimum)), coordinates.target_spread)
        self.near = coordinates.cost((tol * (math.sqrt(len(self.minimum)) * slopes + level)) ** 2)
        self.rises, self.previous, self.ceiling = 0, math.inf, math.inf

    def bound(self, theta: Floats) -> float:
        point = self.coordinates.to_basis(theta)
        rounding = 4 * ROUNDING * self.coordinates.distance(self.minimum, np.abs(point))
        distance = self.coordinates.distance(self.minimum, point - self.minimum)
        return (distance + rounding) * (1 + 1e-6) + self.minimum_error

    def is_unstable(self, step: Step) -> bool:
        return step.rate > self.stable_rate and self.rises > 0

    def __call__(self, step: Step) -> Status | None:
        # A loss with a bounded slope cannot run away. Too large a rate makes it rise and fall by turns, for ever.
        remembered = self.rises if self.cost.steepest_at_minimum and step.rate > self.stable_rate else 0
        self.rises, self.previous = self.rises + 1 if step.cost > self.previous else remembered, step.cost
        if step.number == 0:
            if not math.isfinite(step.cost):
                raise InputError("fit.out_of_range")
            self.ceiling = _RUNAWAY * (step.cost + self.cost.reach**2) if self.stable_rate < math.inf else 1e300
        elif not step.cost <= self.ceiling or (self.rises >= _RISES_TO_DIVERGE and self.is_unstable(step)):
            return Status.DIVERGED
        return Status.CONVERGED if self.cost.excess <= self.near and self.bound(step.theta) <= self.tol else None


def _step_size(settings: Settings, valley: Valley, cost: TextbookCost) -> StepSize:
    if settings.rate is not None:
        return FixedRate(settings.rate)
    if settings.method == "batch":  # from the rate that would suit a round bowl; the watching does the rest
        return WatchedRate(1 / valley.mean_curvature)
    if settings.method == "momentum":
        return FixedRate(1 / valley.steepest)
    if settings.method == "sgd":  # a mini-batch's curvature exceeds the whole's by about trace / size
        return AnnealedRate(0.5 / (valley.steepest + valley.mean_curvature * len(cost.root) / settings.batch_size))
    # Adam moves each θ by about the rate, so that is a length: a tenth of what it takes to reach the target.
    return AnnealedRate(0.1 * cost.reach / math.sqrt(valley.least_own_curvature) or 1.0)


def _direction(settings: Settings, cost: TextbookCost) -> Direction:
    if settings.method != "sgd":
        directions: dict[str, Direction] = {"batch": steepest, "momentum": Momentum(), "adam": Adam()}
        return directions[settings.method]
    batches = cost.first.passes.rows.shuffled(settings.batch_size, np.random.default_rng(settings.seed))
    return lambda theta, gradient: cost.gradient_on(next(batches), theta)


def descend_on(
    cost: TextbookCost, minimum: Outcome, coordinates: Coordinates, settings: Settings, start: Floats
) -> Outcome:
    valley = replace(Valley.of(cost.root), steepest_at_minimum=cost.steepest_at_minimum)
    stable_rate = valley.stable_rate(settings.method)
    judge, recorder = _Judge(cost, coordinates, minimum, settings.tol, stable_rate), Recorder(settings.watch)
    # With no limit from the user, stop after a few seconds' work.
    default_steps = int(np.clip(2e9 // cost.work, 1000, 10_000 if settings.method == "sgd" else 100_000))
    limits = Limits(default_steps, settings.steps, settings.min_decrease)
    shrink = cost.penalty.shrink if cost.penalty and cost.penalty.l1.any() else None

    steps = descend(cost, start, _direction(settings, cost), _step_size(settings, valley, cost), shrink)
    last, status, limit = follow(steps, judge, limits, recorder)

    history, bound = recorder.history(last), judge.bound(last.theta)
    if status is Status.STOPPED and judge.is_unstable(last):
        status, limit = Status.DIVERGED, None
    if minimum.status is Status.NO_MINIMUM:
        status, limit = minimum.status, None
    advised = status in (Status.STOPPED, Status.DIVERGED)
    return Outcome(
        status=status,
        limit=limit,
        history=history,
        point=Doubled(coordinates.to_basis(last.theta)),
        cost=last.cost * coordinates.target_scale * coordinates.target_scale,
        error_bound=math.inf if shrink and status is Status.CONVERGED else bound,
        advice=valley.advice(settings, history, status, bound) if advised else (),
        max_stable_rate=stable_rate if status is Status.DIVERGED and stable_rate < math.inf else None,
        optimality=cost.optimality(last.theta, last.gradient) if shrink and status is Status.CONVERGED else None,
        zeros=np.flatnonzero(last.theta == 0) + coordinates.first,
    )


def descend_textbook(squared: SquaredCost, coordinates: Coordinates, settings: Settings, start: Floats) -> Outcome:
    """For least squares."""
    minimum = descend_auto(squared, coordinates, reference_settings(settings), np.zeros_like(start))
    cost = Compressed(squared, coordinates, minimum.point.high, minimum.cost)
    return descend_on(cost, minimum, coordinates, settings, start)
