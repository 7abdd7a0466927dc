"""The path that a descent took."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from downslope.descent.loop import Step
from downslope.rows.doubled import Floats

_MOST_STEPS, _MOST_VALUES = 200_000, 4_000_000


@dataclass(frozen=True)
class History:
    """One entry for each step, the start first. A huge run keeps evenly spaced steps and the last."""

    step: NDArray[np.int64]
    theta: Floats
    cost: Floats
    gradient: Floats
    rate: Floats


class Recorder:
    """Keeps the steps that it is given, and shows them to `watch`. `restate` first puts them in the user's units."""

    def __init__(
        self, watch: Callable[[Step], None] | None = None, restate: Callable[[Step], Step] = lambda step: step
    ) -> None:
        self._watch, self._restate = watch, restate
        self._steps: list[Step] = []
        self._stride = 1

    def __call__(self, step: Step) -> None:
        step = self._restate(step)
        if step.number % self._stride == 0:
            self._steps.append(step)
            if len(self._steps) > _MOST_STEPS or len(self._steps) * len(step.theta) > _MOST_VALUES:
                self._steps, self._stride = self._steps[::2], 2 * self._stride
        if self._watch:
            self._watch(step)

    def history(self, last: Step) -> History:
        has_last = self._steps and self._steps[-1].number == last.number
        steps = self._steps if has_last else [*self._steps, self._restate(last)]
        return History(*map(np.array, zip(*steps, strict=True)))
