"""The textbook methods for squared error, in the user's coordinates, judged by their distance from the minimum."""

import math
from dataclasses import replace

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.costs.squared import SquaredCost
from downslope.descent.advice import Valley
from downslope.descent.auto import descend_auto
from downslope.descent.history import History, Recorder
from downslope.descent.loop import Direction, Limits, Status, Step, StepSize, descend, follow
from downslope.descent.methods import Adam, AnnealedRate, FixedRate, Momentum, WatchedRate, steepest
from downslope.descent.settings import DEFAULT_TOLERANCE, Outcome, Settings
from downslope.messages import InputError
from downslope.rows.doubled import ROUNDING, Doubled, Floats
from downslope.rows.sums import gradient_sums

_RISES_TO_DIVERGE = 10
_RUNAWAY = 1e12


class _Compressed:
    """The same cost from n rows in place of m: J(θ) = J* + ½‖Mθ − c‖², where MᵀM = XᵀX/m and Mᵀc = Xᵀy/m.

    Its gradient Mᵀ(Mθ − c) is the textbook's (1/m)·Xᵀ(Xθ − y), and the cost does not cancel near a perfect fit.
    """

    def __init__(self, squared: SquaredCost, coordinates: Coordinates, minimum: Outcome) -> None:
        root, scale = squared.factor.root, coordinates.target_scale
        self.columns = coordinates.products(root.T) / scale
        self.columns[[term - coordinates.first for term in squared.factor.redundant]] = 0
        self.rows = np.ascontiguousarray(self.columns.T)
        self.target = root @ (minimum.point.high - coordinates.to_basis(np.zeros(len(self.columns)))) / scale
        self.least_cost = coordinates.cost(minimum.cost)

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        residual = self.rows @ theta - self.target
        self.excess = float(residual @ residual) / 2
        return self.least_cost + self.excess, self.columns @ residual


class _MiniBatches:
    """The gradient of the next few rows, in place of the gradient of all."""

    def __init__(self, squared: SquaredCost, coordinates: Coordinates, settings: Settings) -> None:
        self.batches = squared.passes.rows.shuffled(settings.batch_size, np.random.default_rng(settings.seed))
        self.weighing, self.coordinates = replace(squared.passes.weighing, compiled=False), coordinates
        self.mean_weight = squared.moments.weight / squared.moments.rows
        self.dropped = [term - coordinates.first for term in squared.factor.redundant]

    def __call__(self, theta: Floats, gradient: Floats) -> Floats:
        batch = next(self.batches)
        sums = gradient_sums(self.weighing, self.coordinates.to_basis(theta), batch)
        estimate = self.coordinates.gradient(sums[:-1] / (len(batch) * self.mean_weight))
        estimate[self.dropped] = 0
        return estimate


class _Judge:
    def __init__(self, cost: _Compressed, coordinates: Coordinates, minimum: Outcome, tol: float, limit: float) -> None:
        self.cost, self.coordinates, self.tol, self.stable_rate = cost, coordinates, tol, limit
        self.minimum = minimum.point.high
        self.minimum_error = minimum.error_bound
        # The distance takes longer to measure than a step, and cannot be within `tol` while the cost is above this.
        sizes = coordinates.slopes_size(self.minimum), abs(coordinates.level(self.minimum)), coordinates.target_spread
        self.near = coordinates.cost(tol**2 * (math.sqrt(len(self.minimum)) * max(sizes[::2]) + max(sizes[1:])) ** 2)
        self.rises, self.previous, self.ceiling = 0, math.inf, math.inf

    def bound(self, theta: Floats) -> float:
        point = self.coordinates.to_basis(theta)
        rounding = 4 * ROUNDING * self.coordinates.distance(self.minimum, np.abs(point))
        distance = self.coordinates.distance(self.minimum, point - self.minimum)
        return (distance + rounding) * (1 + 1e-6) + self.minimum_error

    def is_unstable(self, step: Step) -> bool:
        return step.rate > self.stable_rate and self.rises > 0

    def __call__(self, step: Step) -> Status | None:
        self.rises, self.previous = self.rises + 1 if step.cost > self.previous else 0, step.cost
        if step.number == 0:
            if not math.isfinite(step.cost):
                raise InputError("fit.out_of_range")
            self.ceiling = _RUNAWAY * (step.cost + float(self.cost.target @ self.cost.target))
        elif not step.cost <= self.ceiling or (self.rises >= _RISES_TO_DIVERGE and self.is_unstable(step)):
            return Status.DIVERGED if self.stable_rate < math.inf or not math.isfinite(step.cost) else None
        return Status.CONVERGED if self.cost.excess <= self.near and self.bound(step.theta) <= self.tol else None


def _step_size(settings: Settings, valley: Valley, cost: _Compressed) -> StepSize:
    if settings.rate is not None:
        return FixedRate(settings.rate)
    if settings.method == "batch":  # from the rate that would suit a round bowl; the watching does the rest
        return WatchedRate(1 / valley.mean_curvature)
    if settings.method == "momentum":
        return FixedRate(1 / valley.steepest)
    if settings.method == "sgd":  # a mini-batch's curvature exceeds the whole's by about trace / size
        return AnnealedRate(0.5 / (valley.steepest + valley.mean_curvature * len(cost.rows) / settings.batch_size))
    # Adam moves each θ by about the rate, so that is a length: a tenth of what it takes to reach the target.
    return AnnealedRate(0.1 * float(np.linalg.norm(cost.target)) / math.sqrt(valley.least_own_curvature) or 1.0)


def _default_steps(method: str, size: int) -> int:
    """About a second's work."""
    return 10_000 if method == "sgd" else int(np.clip(2e9 // size**2, 1000, 100_000))


def descend_textbook(squared: SquaredCost, coordinates: Coordinates, settings: Settings, start: Floats) -> Outcome:
    reference = Settings(tol=min(settings.tol, DEFAULT_TOLERANCE) / 4)
    minimum = descend_auto(squared, coordinates, reference, np.zeros_like(start))
    cost = _Compressed(squared, coordinates, minimum)
    valley = Valley.of(cost.rows)
    stable_rate = valley.stable_rate(settings.method)
    directions: dict[str, Direction] = {"batch": steepest, "momentum": Momentum(), "adam": Adam()}
    direction = directions.get(settings.method) or _MiniBatches(squared, coordinates, settings)
    judge, recorder = _Judge(cost, coordinates, minimum, settings.tol, stable_rate), Recorder()
    limits = Limits(_default_steps(settings.method, len(start)), settings.steps, settings.min_decrease)

    steps = descend(cost, start, direction, _step_size(settings, valley, cost))
    last, status, limit = follow(steps, judge, limits, recorder)

    history: History = recorder.history(last)
    if status is Status.STOPPED and judge.is_unstable(last):
        status, limit = Status.DIVERGED, None
    bound = judge.bound(last.theta)
    return Outcome(
        Doubled(coordinates.to_basis(last.theta)),
        last.cost * coordinates.target_scale * coordinates.target_scale,
        status,
        limit,
        bound,
        history,
        () if status is Status.CONVERGED else valley.advice(settings, history, status, bound),
        stable_rate if status is Status.DIVERGED and stable_rate < math.inf else None,
    )
