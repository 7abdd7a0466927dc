"""The step that a cost's curvature asks for, with or without a penalty, and what it says of the distance left."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from downslope.costs.by_rows import RowLoss
from downslope.costs.coordinates import Coordinates
from downslope.costs.losses import Huber, Objective, logistic
from downslope.costs.penalty import Penalty, Standardised
from downslope.costs.quadratic import Slope
from downslope.costs.smooth import Smooth
from downslope.costs.squared import read
from downslope.descent.loop import Step
from downslope.descent.proximal import proximal_step
from downslope.rows.doubled import ROUNDING, Doubled, Floats
from downslope.rows.terms import Indices


class Plan(NamedTuple):
    """The next step, and what it says of the present point. All but `way_down` are relative errors."""

    way_down: Floats
    distance: float
    doubt: float | None
    """What rounding may hide, or None if that is unknown."""
    optimality: float | None = None
    hidden: float = 0.0
    """With no `doubt`, the least that rounding is known to hide."""


class Metric(ABC):
    """Coordinates to descend in, and the step that the curvature asks for."""

    def __init__(self, smooth: Smooth, coordinates: Coordinates) -> None:
        self.smooth, self.coordinates = smooth, coordinates

    @abstractmethod
    def cost(self, point: Floats, slope: Slope) -> tuple[float, Floats]: ...

    @abstractmethod
    def plan(self, point: Floats, slope: Slope) -> Plan: ...

    def to_basis(self, point: Floats) -> Floats:
        return point

    def from_basis(self, theta: Floats) -> Floats:
        return theta

    def in_users_units(self, step: Step) -> Step:
        coordinates = self.coordinates
        theta, gradient = coordinates.from_basis(step.theta), coordinates.gradient(step.gradient)
        return Step(step.number, theta, coordinates.cost(step.cost), gradient, step.rate)

    def exactly_in_basis(self, point: Floats) -> Doubled:
        return Doubled(point)

    def zeros(self, point: Floats) -> Indices:
        """The terms that a penalty holds at exactly 0."""
        return np.empty(0, np.intp)


class Factored(Metric):
    """With no penalty: the basis itself, and a triangular factor as for least squares."""

    smooth: RowLoss

    def cost(self, point: Floats, slope: Slope) -> tuple[float, Floats]:
        return slope.cost, slope.gradient

    def plan(self, point: Floats, slope: Slope) -> Plan:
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
        return Plan(way_down, distance, doubt if len(factor.kept) == len(self.smooth.kept) else math.inf)


class Proximal(Metric):
    """With a penalty, or with no room for a factor: standardised coordinates."""

    def __init__(self, smooth: Smooth, coordinates: Coordinates, objective: Objective) -> None:
        super().__init__(smooth, coordinates)
        self.frame, self._flattest = Standardised(coordinates), 0.0
        self.penalty = Penalty.of(objective, coordinates, self.frame.per_unit, coordinates.target_scale)

    def to_basis(self, point: Floats) -> Floats:
        return self.frame.to_basis(point)

    def from_basis(self, theta: Floats) -> Floats:
        return self.frame.from_basis(theta)

    def in_users_units(self, step: Step) -> Step:
        coordinates = self.coordinates
        theta = coordinates.from_basis(self.to_basis(step.theta))
        theta[self.zeros(step.theta) - coordinates.first] = 0
        gradient = coordinates.gradient_from_standardised(step.gradient)
        return Step(step.number, theta, coordinates.cost(step.cost), gradient, step.rate)

    def exactly_in_basis(self, point: Floats) -> Doubled:
        return self.frame.to_basis_exactly(point)

    def zeros(self, point: Floats) -> Indices:
        return np.flatnonzero(point[1:] == 0) + 1

    def cost(self, point: Floats, slope: Slope) -> tuple[float, Floats]:
        gradient = self.frame.products(slope.gradient) + self.penalty.l2 * point
        return slope.cost + self.penalty.value(point), self.penalty.violation(point, gradient)

    def plan(self, point: Floats, slope: Slope) -> Plan:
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
            hidden = 0.0 if penalty.l1.any() else self._flattest * 8 * ROUNDING * scale
            return Plan(way_down, distance, None, optimality, coordinates.sizes(theta).relative(hidden, 0))
        noise = flatness * (slope.gradient_noise * coordinates.off_centre + rounding)
        noise += math.sqrt(flatness) * slope.residual_noise
        # The solve is damped, so what it leaves of the gradient counts too.
        left_over = violation - curvature.times(way_down) - penalty.l2 * way_down
        noise += flatness * float(np.linalg.norm(left_over[moving]))
        return Plan(way_down, distance, coordinates.sizes(theta).relative(noise, noise), optimality)
