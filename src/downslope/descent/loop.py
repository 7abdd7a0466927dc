"""The one descent loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from typing import NamedTuple, Protocol

from downslope.rows.doubled import Floats

Cost = Callable[[Floats], tuple[float, Floats]]
"""θ → the cost and its gradient."""
Direction = Callable[[Floats, Floats], Floats]
"""θ and the gradient there → the direction to step against."""


class StepSize(Protocol):
    rate: float

    def accepts(self, before: float, after: float) -> bool:
        """Whether a step that changed the cost so may stand. If not, `rate` has been lowered for another try."""


class Step(NamedTuple):
    """Where the descent stands after `number` updates."""

    number: int
    theta: Floats
    cost: float
    gradient: Floats
    rate: float


class Status(StrEnum):
    CONVERGED = "converged"
    STOPPED = "stopped"
    DIVERGED = "diverged"
    STALLED = "stalled"
    NO_MINIMUM = "no_minimum"


class Limit(StrEnum):
    """Which limit stopped a descent."""

    STEPS = "steps"
    MIN_DECREASE = "min_decrease"
    DEFAULT_STEPS = "default_steps"
    INTERRUPTED = "interrupted"


def descend(
    cost: Cost,
    theta: Floats,
    direction: Direction,
    step_size: StepSize,
    shrink: Callable[[Floats, float], Floats] | None = None,
) -> Iterator[Step]:
    """θ := θ − α·∂J/∂θ, for all θ at once, without end.

    A method may put another direction in the gradient's place, and an L1 penalty adds its proximal step, `shrink`.
    """
    value, gradient = cost(theta)
    yield Step(0, theta, value, gradient, step_size.rate)
    for number in count(1):
        heading = direction(theta, gradient)
        while True:
            rate = step_size.rate
            updated = theta - rate * heading
            updated = shrink(updated, rate) if shrink else updated
            new_value, gradient = cost(updated)
            if step_size.accepts(value, new_value):
                break
        theta, value = updated, new_value
        yield Step(number, theta, value, gradient, rate)


@dataclass(frozen=True)
class Limits:
    default_steps: int
    steps: int | None = None
    min_decrease: float | None = None

    def reached(self, step: Step, previous: Step | None) -> Limit | None:
        # A small drop says nothing about the distance to the minimum, so it is a limit and never a verdict.
        if previous and self.min_decrease is not None and 0 <= previous.cost - step.cost <= self.min_decrease:
            return Limit.MIN_DECREASE
        if self.steps is None:
            return Limit.DEFAULT_STEPS if step.number >= self.default_steps else None
        return Limit.STEPS if step.number >= self.steps else None


class Ending(NamedTuple):
    step: Step
    status: Status
    limit: Limit | None = None


def follow(
    steps: Iterator[Step], judge: Callable[[Step], Status | None], limits: Limits, watch: Callable[[Step], None]
) -> Ending:
    """Take steps until `judge` gives a verdict or a limit comes first. `watch` sees each one, and may interrupt."""
    previous, step = None, next(steps)
    try:
        while True:
            watch(step)
            if status := judge(step):
                return Ending(step, status)
            if limit := limits.reached(step, previous):
                return Ending(step, Status.STOPPED, limit)
            previous, step = step, next(steps)
    except KeyboardInterrupt:
        return Ending(step, Status.STOPPED, Limit.INTERRUPTED)
