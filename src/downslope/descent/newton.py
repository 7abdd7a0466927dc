"""`auto` for any loss and penalty: descent in the metric of the cost's own curvature, with a line search."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from downslope.costs.by_rows import RowLoss
from downslope.costs.coordinates import Coordinates
from downslope.costs.losses import Huber, Objective, logistic
from downslope.costs.penalty import Penalty, Standardised
from downslope.costs.quadratic import Slope
from downslope.costs.smooth import Smooth, Threshold
from downslope.costs.squared import read
from downslope.descent.history import Recorder
from downslope.descent.loop import Limit, Limits, Status, Step, descend, follow
from downslope.descent.proximal import proximal_step
from downslope.descent.settings import Outcome, Settings
from downslope.rows.doubled import ROUNDING, Doubled, Floats

_MOST_STEPS = 1000
_PATIENCE = 4  # steps without a new low in the distance, before the run counts as stuck
_POLISHED = 1e-14
_SAFETY = 2  # for the change in curvature over what is left of the way


class _Plan(NamedTuple):
    """The next step, and what it says of the present point. All but `way_down` are relative errors."""

    way_down: Floats
    distance: float
    doubt: float | None
    """What rounding may hide, or None if that is unknown."""
    optimality: float | None = None
    hidden: float = 0.0
    """With no `doubt`, the least that rounding is known to hide."""


class _Metric(ABC):
    """Coordinates to descend in, and the step that the curvature asks for."""

    def __init__(self, smooth: Smooth, coordinates: Coordinates) -> None:
        self.smooth, self.coordinates = smooth, coordinates

    @abstractmethod
    def cost(self, point: Floats, slope: Slope) -> tuple[float, Floats]: ...

    @abstractmethod
    def plan(self, point: Floats, slope: Slope) -> _Plan: ...

    def to_basis(self, point: Floats) -> Floats:
        return point

    def from_basis(self, theta: Floats) -> Floats:
        return theta


class _Factored(_Metric):
    """With no penalty: the basis itself, and a triangular factor as for least squares."""

    smooth: RowLoss

    def cost(self, point: Floats, slope: Slope) -> tuple[float, Floats]:
        return slope.cost, slope.gradient

    def plan(self, point: Floats, slope: Slope) -> _Plan:
        precision, coordinates = self.smooth.precision, self.coordinates
        factor, share = self.smooth.factor()
        slope = slope if precision is self.smooth.precision else self.smooth.at(point)
        reading = read(slope, factor)
        way_down, doubt = reading.way_down / share, reading.doubt / share
        level_gain = float(np.linalg.norm(coordinates.means @ factor.whitener))
        doubt = coordinates.sizes(point).relative(coordinates.slopes_gain(factor.whitener) * doubt, level_gain * doubt)
        distance = coordinates.distance(point, way_down)
        if self.smooth.loss is logistic and self.smooth.largest_move(way_down) > 0.1:
            distance = max(distance, self.smooth.largest_move(way_down))  # the curvature will not hold over this step
        # Where the curvature has lost a term, the minimum along it is not pinned down.
        return _Plan(way_down, distance, doubt if len(factor.kept) == len(self.smooth.kept) else math.inf)


class _Proximal(_Metric):
    """With a penalty, or with no room for a factor: standardised coordinates."""

    def __init__(self, smooth: Smooth, coordinates: Coordinates, objective: Objective) -> None:
        super().__init__(smooth, coordinates)
        self.frame, self._flattest = Standardised(coordinates), 0.0
        self.penalty = Penalty.of(objective, coordinates, self.frame.per_unit, coordinates.target_scale)

    def to_basis(self, point: Floats) -> Floats:
        return self.frame.to_basis(point)

    def from_basis(self, theta: Floats) -> Floats:
        return self.frame.from_basis(theta)

    def cost(self, point: Floats, slope: Slope) -> tuple[float, Floats]:
        gradient = self.frame.products(slope.gradient) + self.penalty.l2 * point
        return slope.cost + self.penalty.value(point), self.penalty.violation(point, gradient)

    def plan(self, point: Floats, slope: Slope) -> _Plan:
        frame, penalty, coordinates = self.frame, self.penalty, self.coordinates
        curvature, pull = self.smooth.curvature(frame), frame.products(slope.gradient)
        gradient, theta = pull + penalty.l2 * point, frame.to_basis(point)
        # Huber's slope is at most δ, so that is the size against which its gradient is small or not.
        loss, scale = self.smooth.loss, coordinates.target_spread
        scale = min(scale, loss.threshold) if isinstance(loss, Huber) else scale
        rounding = 8 * ROUNDING * float(np.linalg.norm(pull))
        floor = rounding + 64 * ROUNDING * scale
        way_down = proximal_step(curvature, penalty, point, gradient, frame.free, floor)
        distance = coordinates.distance(theta, frame.to_basis(way_down))
        violation = penalty.violation(point, gradient)
        optimality = float(np.abs(violation).max()) / scale
        moving = frame.free[(point != 0)[frame.free] | (penalty.l1 == 0)[frame.free]]
        flatness = curvature.flatness(moving, penalty.l2)
        if flatness is None:
            # There is no bound, but a very flat direction shows that rounding in the gradient can hide a long way.
            self._flattest = max(self._flattest, curvature.flattest_seen)
            hidden = self._flattest * 8 * ROUNDING * scale * (not penalty.l1.any())
            return _Plan(way_down, distance, None, optimality, coordinates.sizes(theta).relative(hidden, 0))
        noise = flatness * (slope.gradient_noise * coordinates.off_centre + rounding)
        noise += math.sqrt(flatness) * slope.residual_noise
        # The solve is damped, so what it leaves of the gradient counts too.
        noise += flatness * float(
            np.linalg.norm((violation - curvature.times(way_down) - penalty.l2 * way_down)[moving])
        )
        return _Plan(way_down, distance, coordinates.sizes(theta).relative(noise, noise), optimality)


class _Newton:
    """The cost, the direction, the step size and the judge of one run."""

    plan: _Plan

    def __init__(self, metric: _Metric, objective: Objective, tol: float, hint: Floats | None) -> None:
        self.metric, self.smooth, self.objective, self.tol, self._hint = metric, metric.smooth, objective, tol, hint
        follows = objective.loss == "huber" and objective.threshold is None
        self.threshold = Threshold(self.smooth, metric.coordinates.target_spread) if follows else None
        self.rate, self._backed_off = 1.0, False
        self._least_distance, self._waited = math.inf, 0

    def cost(self, point: Floats) -> tuple[float, Floats]:
        self.slope = self.smooth.at(self.metric.to_basis(point))
        self.value, self.gradient = self.metric.cost(point, self.slope)
        return self.value, self.gradient

    def direction(self, point: Floats, gradient: Floats) -> Floats:
        hint, self._hint = self._hint, None
        way_down = self.plan.way_down if hint is None else point - self.metric.from_basis(hint)
        self._before, self._backed_off = self.value, False
        self._slack = 1e-13 * abs(self.value) + self.slope.residual_noise * math.sqrt(8 * abs(self.value))
        return way_down

    def accepts(self, before: float, after: float) -> bool:
        """`before` may have been measured with another threshold, so the value from the last plan is used."""
        if after <= self._before + self._slack or not self.slope.cost_is_sharp or self.rate < 1e-300:
            self.rate = 1.0
            return True
        self.rate *= min(0.5, max(self._before / after, 1e-10)) if math.isfinite(after) else 1e-10
        self._backed_off = True
        return False

    @property
    def bound(self) -> float:
        slowness = 1 / (1 - self.threshold.contraction) if self.threshold else 1
        return slowness * (_SAFETY * self.plan.distance + (self.plan.doubt or self.plan.hidden)) + 8 * ROUNDING

    def _make_plan(self, step: Step) -> None:
        smooth = self.smooth
        if isinstance(smooth.loss, Huber) and step.number:
            damping = min(max(smooth.loss.damping * (100 if self._backed_off else 0.1), 1e-9), 1)
            smooth.loss = replace(smooth.loss, damping=damping)
            if self.threshold:
                self.threshold.follow(self.metric.to_basis(step.theta))
                self.cost(step.theta)
        self.plan = self.metric.plan(step.theta, self.slope)
        while self._is_blurred() and smooth.sharpen():
            self.cost(step.theta)
            self.plan, self._least_distance = self.metric.plan(step.theta, self.slope), math.inf

    def _is_blurred(self) -> bool:
        """Whether rounding, and not the distance, is what stands between this point and a verdict."""
        if self.bound <= self.tol:
            return not self.slope.cost_is_sharp
        return (self.plan.doubt or 0) >= self.plan.distance and self.plan.distance < 1e-3

    def judge(self, step: Step) -> Status | None:
        self._make_plan(step)
        plan, smooth = self.plan, self.smooth
        gaining = plan.distance < (0.99 if self.threshold else 0.7) * self._least_distance
        self._least_distance = min(self._least_distance, plan.distance)
        self._waited = 0 if gaining else self._waited + 1
        if self.threshold and not step.number:
            return None
        if smooth.loss is logistic and not self.objective.is_penalised and step.number:
            # The costlier proof is tried now and then, once the steps have stopped shrinking.
            heading = -self.metric.to_basis(plan.way_down) * (self._waited % 6 == 5)
            if smooth.separates(self.metric.to_basis(step.theta), heading):
                return Status.NO_MINIMUM
        optimal = (
            plan.optimality is None or (plan.doubt is not None and not self.objective.l1) or plan.optimality <= self.tol
        )
        if self.bound <= self.tol and optimal and (plan.doubt is not None or self.may_go_unbounded):
            return None if smooth.is_cheap and gaining and plan.distance > _POLISHED else Status.CONVERGED
        # Where the minimum is too flat for its distance to be measured, the optimality conditions alone can speak.
        settled = self.may_go_unbounded and plan.optimality is not None and plan.optimality <= self.tol / 1000
        if self._waited < (50 if self.threshold else _PATIENCE):
            return None
        if settled and plan.hidden <= self.tol:
            return Status.CONVERGED
        return None if self._before - self.value > 10 * self._slack else Status.STALLED

    @property
    def may_go_unbounded(self) -> bool:
        return bool(self.objective.l1) or not self.smooth.has_whole_curvature


def descend_newton(
    smooth: Smooth,
    coordinates: Coordinates,
    objective: Objective,
    settings: Settings,
    start: Floats,
    hint: Floats | None = None,
) -> Outcome:
    """`hint`, a point in the basis, is where the first step heads."""
    factored = isinstance(smooth, RowLoss) and not objective.is_penalised
    metric = _Factored(smooth, coordinates) if factored else _Proximal(smooth, coordinates, objective)

    def in_users_units(step: Step) -> Step:
        theta = coordinates.from_basis(metric.to_basis(step.theta)) if step.number else start
        if isinstance(metric, _Proximal):
            gradient = coordinates.gradient_from_standardised(step.gradient)
            theta = theta * np.append(True, step.theta[1:] != 0)[coordinates.first :] + 0.0
        else:
            gradient = coordinates.gradient(step.gradient)
        return Step(step.number, theta, coordinates.cost(step.cost), gradient, step.rate)

    run, recorder = _Newton(metric, objective, settings.tol, hint), Recorder(settings.watch, in_users_units)
    steps = descend(run.cost, metric.from_basis(coordinates.to_basis(start)), run.direction, run)
    limits = Limits(_MOST_STEPS, settings.steps)
    last, status, limit = follow(steps, run.judge, limits, recorder)
    if limit is Limit.INTERRUPTED:  # the plan may be another point's, or missing
        run.value, run.plan = last.cost, _Plan(last.theta, math.inf, None)
    bounded = run.plan.doubt is not None and not objective.l1 and run.bound < 0.1
    point, zeros = Doubled(last.theta), np.zeros(len(last.theta), dtype=bool)
    if isinstance(metric, _Proximal):
        point, zeros[1:] = metric.frame.to_basis_exactly(last.theta), last.theta[1:] == 0
    bound, optimality = (run.bound, None) if bounded else (math.inf, run.plan.optimality)
    history = recorder.history(last)
    return Outcome(point, run.value, status, limit, bound, history, optimality=optimality, zeros=np.flatnonzero(zeros))
