"""The smooth part of an objective, as the general descent sees it: any loss, on any kind of rows."""

from abc import ABC, abstractmethod

import numpy as np

from downslope.costs.curvature import Curvature, WholeCurvature
from downslope.costs.losses import HUBER_TUNING, NORMAL_QUARTILE, Huber, Loss, squared
from downslope.costs.penalty import Standardised
from downslope.costs.quadratic import Quadratic, Slope
from downslope.rows.doubled import Floats
from downslope.rows.median import Histogram, Window, weighted_median

_LEAST_THRESHOLD = 1e-12  # of the target's spread: where most rows fit exactly, δ must stay above their rounding


class Smooth(ABC):
    """Points are in the basis. Everything but `at` speaks of the point that `at` was last given."""

    loss: Loss = staticmethod(squared)
    has_whole_curvature = True
    is_cheap: bool
    """Whether a further step costs so little that it is worth taking for its last digits."""

    @abstractmethod
    def at(self, theta: Floats) -> Slope: ...

    @abstractmethod
    def curvature(self, frame: Standardised) -> Curvature: ...

    def sharpen(self) -> bool:
        """Compute more precisely from now on, if that is possible."""
        return False

    def separates(self, theta: Floats, heading: Floats) -> bool:
        """Whether θ, or going on along `heading`, proves that the logistic loss has no minimum."""
        return False

    def residual_sizes(self, theta: Floats, window: Window) -> Histogram:
        """One pass for the absolute residuals."""
        raise NotImplementedError


def whole_curvature(frame: Standardised, gram: Floats, noise: float) -> WholeCurvature:
    return WholeCurvature(frame.products(frame.products(gram).T), noise)


class SquaredSmooth(Smooth):
    """Squared loss on rows whose moments are known. Its steps need no pass."""

    is_cheap = True

    def __init__(self, quadratic: Quadratic) -> None:
        self.quadratic = quadratic
        self._curvature: WholeCurvature | None = None
        self._measured = False

    def at(self, theta: Floats) -> Slope:
        self._theta = theta
        return self.quadratic.at(theta)

    def curvature(self, frame: Standardised) -> WholeCurvature:
        moments, size = self.quadratic.moments, self.quadratic.size
        self._curvature = self._curvature or whole_curvature(frame, moments.means[:size, :size], moments.noise)
        return self._curvature

    def sharpen(self) -> bool:
        if self.quadratic.is_exact:
            return False
        if self._measured:
            self.quadratic.make_exact()
        else:
            self.quadratic.measure_at(self._theta)
        self._curvature, self._measured = None, True
        return True


class Threshold:
    """Huber's δ, following 1.345 robust standard deviations of the residuals to its fixed point."""

    def __init__(self, smooth: Smooth, target_spread: float) -> None:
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
