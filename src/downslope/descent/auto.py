"""`auto` for squared error: descent in whitened coordinates, where the cost is a round bowl and the rate is 1."""

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.costs.squared import Reading, SquaredCost, read
from downslope.descent.history import Recorder
from downslope.descent.loop import Limits, Status, Step, descend, follow
from downslope.descent.methods import FixedRate
from downslope.descent.settings import Outcome, Settings
from downslope.rows.doubled import ROUNDING, Doubled, Floats

_MOST_STEPS, _MOST_PASSES = 100, 12
_POLISHED = 1e-22  # past this, even a coefficient far smaller than the others keeps its last digit
_FINAL_ROUNDING = 4 * ROUNDING


class _Whitened:
    """The cost, the direction and the judge of one run. It asks for a pass only when the error bound needs one."""

    reading: Reading

    def __init__(self, squared: SquaredCost, coordinates: Coordinates, tol: float) -> None:
        self.squared, self.coordinates, self.tol = squared, coordinates, tol
        self._last_length = np.inf
        self._gain = self._slopes_gain()

    def _slopes_gain(self) -> float:
        factor = self.squared.factor
        return factor.reach if self.squared.basis.terms.degree == 1 else self.coordinates.slopes_gain(factor.whitener)

    def _relative(self, theta: Floats, length: float) -> float:
        """The most that a change of this length in the predictions can mean as a relative error."""
        error = self.coordinates.relative_error(theta - self.reading.way_down, self._gain * length, length)
        return error / (1 - error) if error < 1 else np.inf  # the size that it is relative to is as uncertain

    def doubt(self, theta: Floats) -> float:
        """The error bound of θ − way_down."""
        return self._relative(theta, self.reading.doubt)

    def bound(self, theta: Floats) -> float:
        """The error bound of θ."""
        doubt, way_down = self.doubt(theta), self.reading.way_down
        return self.coordinates.distance(theta - way_down, way_down) * (1 + doubt) + doubt + _FINAL_ROUNDING

    def cost(self, theta: Floats) -> tuple[float, Floats]:
        squared = self.squared
        reading = self.reading = read(squared.at(theta), squared.factor)
        measured_here = False
        while not squared.is_exact and not self._is_enough(theta):
            would_do = 2 * self._relative(theta, squared.noise_after_a_pass(theta, reading.slope)) <= self.tol
            if would_do and not measured_here and squared.passes.count < _MOST_PASSES:
                squared.measure_at(theta)
                measured_here = True
            elif measured_here and would_do:
                break  # the factor's distortion is all that is left, and a step shrinks that
            else:
                squared.make_exact()
                self._gain, self._last_length = self._slopes_gain(), np.inf
            reading = self.reading = read(squared.at(theta), squared.factor)
        return reading.slope.cost, reading.slope.gradient

    def _is_enough(self, theta: Floats) -> bool:
        """Whether the reading either proves convergence or shows a way down that stands out from its noise."""
        return (
            self.reading.slope.cost_is_sharp
            if self.bound(theta) <= self.tol
            else self.reading.length > self.reading.noise
        )

    def direction(self, theta: Floats, gradient: Floats) -> Floats:
        return self.reading.way_down

    def judge(self, step: Step) -> Status | None:
        within_tolerance = self.bound(step.theta) <= self.tol
        if not self.squared.is_exact:
            return Status.CONVERGED if within_tolerance and self.reading.slope.cost_is_sharp else None
        # Steps now need no pass, so go on while they gain anything.
        gaining, self._last_length = self.reading.length < self._last_length / 2, self.reading.length
        if gaining and not (within_tolerance and self.doubt(step.theta) <= _POLISHED):
            return None
        return Status.CONVERGED if self.doubt(step.theta) + _FINAL_ROUNDING <= self.tol else Status.STALLED


def descend_auto(squared: SquaredCost, coordinates: Coordinates, settings: Settings, start: Floats) -> Outcome:
    run, recorder = _Whitened(squared, coordinates, settings.tol), Recorder(settings.watch)

    def shown(step: Step) -> Step:
        theta = coordinates.from_basis(step.theta) if step.number else start
        return Step(step.number, theta, coordinates.cost(step.cost), coordinates.gradient(step.gradient), step.rate)

    steps = descend(run.cost, coordinates.to_basis(start), run.direction, FixedRate(1.0))
    last, status, limit = follow(
        steps, run.judge, Limits(_MOST_STEPS, settings.steps), lambda step: recorder(shown(step))
    )
    history = recorder.history(shown(last))
    if status is Status.STOPPED:
        run.reading = read(squared.at(last.theta), squared.factor)  # an interruption may have left another point's
        return Outcome(Doubled(last.theta), last.cost, status, limit, run.bound(last.theta), history)
    # What is left of the way down is too small to count as a step, and becomes the low half of the answer.
    point, cost = Doubled.of_sum(last.theta, -run.reading.way_down), squared.least_cost(last.theta, run.reading)
    return Outcome(point, cost, status, limit, run.doubt(last.theta) + _FINAL_ROUNDING, history)
