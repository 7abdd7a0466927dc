"""Huber's threshold, when it follows the residuals."""

import numpy as np

from downslope.costs.losses import HUBER_TUNING, NORMAL_QUARTILE, Huber
from downslope.costs.smooth import LossOnRows
from downslope.rows.doubled import Floats
from downslope.rows.median import weighted_median

_LEAST_THRESHOLD = 1e-12  # of the target's spread: where most rows fit exactly, δ must stay above their rounding


class Threshold:
    """Huber's δ, following 1.345 robust standard deviations of the residuals to its fixed point."""

    def __init__(self, smooth: LossOnRows, target_spread: float) -> None:
        self._smooth, self._floor = smooth, _LEAST_THRESHOLD * target_spread
        self._median: float | None = None
        self._gap = self._ratio = 0.0
        self._share = 1.0
        self.contraction = 0.5
        """The most of what is left of δ's way that a step has been seen to leave."""

    def follow(self, theta: Floats) -> None:
        smooth, last = self._smooth, self._median
        assert isinstance(smooth.loss, Huber)
        self._median = weighted_median(lambda window: smooth.residual_sizes(theta, window), last)
        wanted = max(HUBER_TUNING * self._median / NORMAL_QUARTILE, self._floor)
        present = wanted if last is None else smooth.loss.threshold
        gap = wanted - present
        ratio, move = gap / self._gap if self._gap else 0.0, self._share * gap
        if abs(gap) > 10 * self._floor:
            self.contraction = float(np.clip(ratio, self.contraction, 0.99)) if ratio < 1 else self.contraction
            if ratio < -0.5:  # it swings about the fixed point
                self._share, move = self._share / 2, move / 2
            elif 0.5 < ratio < 1 and abs(ratio - self._ratio) < 0.02 * (1 - ratio):
                # The gaps form a geometric series: go to its sum (Aitken), but not so far that much else changes.
                move, ratio = np.sign(gap) * min(abs(move) / (1 - ratio), max(abs(move), present / 10)), 0.0
        smooth.loss, self._gap, self._ratio = Huber(float(present + move), smooth.loss.damping), gap, ratio
