"""`auto` for squared error: descent in whitened coordinates, where the cost is a round bowl and the rate is 1."""

import math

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
    doubt: float
    """The error bound of θ − way_down, for the θ that was last read."""
    bound: float
    """The error bound of that θ itself."""

    def __init__(self, squared: SquaredCost, coordinates: Coordinates, tol: float) -> None:
        self.squared, self.coordinates, self.tol = squared, coordinates, tol
        self._adopt_factor()

    def _adopt_factor(self) -> None:
        factor, has_powers = self.squared.factor, self.squared.basis.terms.degree > 1
        self._gain = self.coordinates.slopes_gain(factor.whitener) if has_powers else factor.reach
        self._last_length = math.inf

    def _make_exact(self) -> None:
        self.squared.make_exact()
        self._adopt_factor()

    def _relative(self, length: float) -> float:
        """The most that a change of this length in the predictions can mean as a relative error."""
        error = self._sizes.relative(self._gain * length, length)
        return error / (1 - error) if error < 1 else math.inf  # the size that it is relative to is as uncertain

    def read_at(self, theta: Floats) -> None:
        self.reading = reading = read(self.squared.at(theta), self.squared.factor)
        self._sizes = self.coordinates.sizes(theta - reading.way_down)
        self.doubt = self._relative(reading.doubt)
        distance = self._sizes.relative(*self.coordinates.lengths(reading.way_down))
        self.bound = distance * (1 + self.doubt) + self.doubt + _FINAL_ROUNDING

    def cost(self, theta: Floats) -> tuple[float, Floats]:
        squared, measured_here = self.squared, False
        self.read_at(theta)
        if not squared.is_exact and squared.is_worth_polishing(self.reading.slope):
            self._make_exact()
            self.read_at(theta)
        while not squared.is_exact and not self._is_enough():
            would_do = 2 * self._relative(squared.noise_after_a_pass(theta, self.reading.slope)) <= self.tol
            if would_do and not measured_here and squared.passes.count < _MOST_PASSES:
                squared.measure_at(theta)
                measured_here = True
            elif measured_here and would_do:
                break  # the factor's distortion is all that is left, and a step shrinks that
            else:
                self._make_exact()
            self.read_at(theta)
        return self.reading.slope.cost, self.reading.slope.gradient

    def _is_enough(self) -> bool:
        """Whether the reading either proves convergence or shows a way down that stands out from its noise."""
        reading = self.reading
        return reading.slope.cost_is_sharp if self.bound <= self.tol else reading.length > reading.noise

    def direction(self, theta: Floats, gradient: Floats) -> Floats:
        return self.reading.way_down

    def judge(self, step: Step) -> Status | None:
        within_tolerance = self.bound <= self.tol
        if not self.squared.is_exact:
            return Status.CONVERGED if within_tolerance and self.squared.least_cost_is_sharp(self.reading) else None
        # Steps now need no pass, so go on while they gain anything.
        gaining, self._last_length = self.reading.length < self._last_length / 2, self.reading.length
        if gaining and not (within_tolerance and self.doubt <= _POLISHED):
            return None
        return Status.CONVERGED if self.doubt + _FINAL_ROUNDING <= self.tol else Status.STALLED


def descend_auto(squared: SquaredCost, coordinates: Coordinates, settings: Settings, start: Floats) -> Outcome:
    def in_users_units(step: Step) -> Step:
        theta = coordinates.from_basis(step.theta) if step.number else start
        return Step(step.number, theta, coordinates.cost(step.cost), coordinates.gradient(step.gradient), step.rate)

    run, recorder = _Whitened(squared, coordinates, settings.tol), Recorder(settings.watch, in_users_units)
    steps = descend(run.cost, coordinates.to_basis(start), run.direction, FixedRate(1.0))
    last, status, limit = follow(steps, run.judge, Limits(_MOST_STEPS, settings.steps), recorder)
    history = recorder.history(last)
    if status is Status.STOPPED:
        run.read_at(last.theta)  # an interruption may have left another point's reading
        return Outcome(Doubled(last.theta), last.cost, status, limit, run.bound, history)
    # What is left of the way down is too small to count as a step, and becomes the low half of the answer.
    point, cost = Doubled.of_sum(last.theta, -run.reading.way_down), squared.least_cost(last.theta, run.reading)
    return Outcome(point, cost, status, limit, run.doubt + _FINAL_ROUNDING, history)
