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
    def __init__(self, watch: Callable[[Step], None] | None = None) -> None:
        self._watch = watch
        self._steps: list[Step] = []
        self._stride = 1

    def __call__(self, step: Step) -> None:
        if step.number % self._stride == 0:
            self._steps.append(step)
            if len(self._steps) > _MOST_STEPS or len(self._steps) * len(step.theta) > _MOST_VALUES:
                self._steps, self._stride = self._steps[::2], 2 * self._stride
        if self._watch:
            self._watch(step)

    def history(self, last: Step) -> History:
        steps = [*(step for step in self._steps if step.number < last.number), last]
        return History(*map(np.array, zip(*steps, strict=True)))
