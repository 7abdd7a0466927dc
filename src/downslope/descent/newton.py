"""`auto` for any loss and penalty: descent in the metric of the cost's own curvature, with a line search."""

import math
from dataclasses import replace

import numpy as np

from downslope.costs.by_rows import RowLoss
from downslope.costs.coordinates import Coordinates
from downslope.costs.losses import Huber, Objective, logistic
from downslope.costs.smooth import LossOnRows, Smooth
from downslope.costs.threshold import Threshold
from downslope.descent.history import Recorder
from downslope.descent.loop import Limit, Limits, Status, Step, descend, follow
from downslope.descent.plans import Factored, Metric, Plan, Proximal
from downslope.descent.settings import Outcome, Settings
from downslope.rows.doubled import ROUNDING, Floats

_MOST_STEPS = 1000
_PATIENCE = 4  # steps without a new low in the distance, before the run counts as stuck
_POLISHED = 1e-14
_SAFETY = 2  # for the change in curvature over what is left of the way


class _Newton:
    """The cost, the direction, the step size and the judge of one run."""

    plan: Plan

    def __init__(self, metric: Metric, objective: Objective, tol: float, hint: Floats | None) -> None:
        self.metric, self.smooth, self.objective, self.tol, self._hint = metric, metric.smooth, objective, tol, hint
        self.threshold = None
        if isinstance(self.smooth, LossOnRows) and objective.loss == "huber" and objective.threshold is None:
            self.threshold = Threshold(self.smooth, metric.coordinates.target_spread)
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

    def _labels_separate(self, point: Floats) -> bool:
        smooth = self.smooth
        if not (isinstance(smooth, LossOnRows) and smooth.loss is logistic) or self.objective.is_penalised:
            return False
        # The costlier proof, along the way down, is tried now and then, once the steps have stopped shrinking.
        heading = -self.plan.way_down if self._waited % 6 == 5 else np.zeros_like(point)
        return smooth.separates(self.metric.to_basis(point), self.metric.to_basis(heading))

    def judge(self, step: Step) -> Status | None:
        self._make_plan(step)
        plan, smooth = self.plan, self.smooth
        gaining = plan.distance < (0.99 if self.threshold else 0.7) * self._least_distance
        self._least_distance = min(self._least_distance, plan.distance)
        self._waited = 0 if gaining else self._waited + 1
        if self.threshold and not step.number:
            return None
        if step.number and self._labels_separate(step.theta):
            return Status.NO_MINIMUM
        optimal = self.has_bound or plan.optimality is None or plan.optimality <= self.tol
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
    def has_bound(self) -> bool:
        return self.plan.doubt is not None and not self.objective.l1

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
    metric = Factored(smooth, coordinates) if factored else Proximal(smooth, coordinates, objective)

    def in_users_units(step: Step) -> Step:
        shown = metric.in_users_units(step)
        return shown if step.number else shown._replace(theta=start)

    run, recorder = _Newton(metric, objective, settings.tol, hint), Recorder(settings.watch, in_users_units)
    steps = descend(run.cost, metric.from_basis(coordinates.to_basis(start)), run.direction, run)
    limits = Limits(_MOST_STEPS, settings.steps)
    last, status, limit = follow(steps, run.judge, limits, recorder)
    if limit is Limit.INTERRUPTED:  # the plan may be another point's, or missing
        run.value, run.plan = last.cost, Plan(last.theta, math.inf, None)
    bounded = run.has_bound and run.bound < 0.1
    bound, optimality = (run.bound, None) if bounded else (math.inf, run.plan.optimality)
    point, zeros = metric.exactly_in_basis(last.theta), metric.zeros(last.theta)
    return Outcome(point, run.value, status, limit, bound, recorder.history(last), optimality=optimality, zeros=zeros)
