"""The smooth part of an objective, as the general descent sees it: any loss, on any kind of rows."""

from abc import ABC, abstractmethod

import numpy as np

from downslope.costs.curvature import Curvature, WholeCurvature
from downslope.costs.loss_pass import Totals
from downslope.costs.losses import Loss, squared
from downslope.costs.penalty import Standardised
from downslope.costs.quadratic import Quadratic, Slope
from downslope.rows.doubled import Floats
from downslope.rows.median import Histogram, Window
from downslope.rows.moments import Marginals


class Smooth(ABC):
    """Points are in the basis. Everything but `at` speaks of the point that `at` was last given."""

    loss: Loss = staticmethod(squared)
    has_whole_curvature = True
    is_cheap: bool
    """Whether a further step costs so little that it is worth taking for its last digits."""

    @property
    @abstractmethod
    def marginals(self) -> Marginals: ...

    @abstractmethod
    def at(self, theta: Floats) -> Slope: ...

    @abstractmethod
    def curvature(self, frame: Standardised) -> Curvature: ...

    def sharpen(self) -> bool:
        """Compute more precisely from now on, if that is possible."""
        return False

    @abstractmethod
    def costs_at(self, theta: Floats) -> tuple[float, float]:
        """The mean loss, and half the mean squared residual."""


class LossOnRows(Smooth):
    """One whose every point takes a pass. Only these may be Huber's or logistic."""

    totals: Totals
    theta: Floats
    label_share: float

    def costs_at(self, theta: Floats) -> tuple[float, float]:
        if not np.array_equal(self.theta, theta):
            self.at(theta)
        return self.totals.loss / self.marginals.weight, self.totals.residual_squared / self.marginals.weight / 2

    @abstractmethod
    def separates(self, theta: Floats, heading: Floats) -> bool:
        """Whether θ, or going on along `heading`, proves that the logistic loss has no minimum."""

    @abstractmethod
    def residual_sizes(self, theta: Floats, window: Window) -> Histogram:
        """One pass for the absolute residuals."""


def whole_curvature(frame: Standardised, gram: Floats, noise: float) -> WholeCurvature:
    return WholeCurvature(frame.products(frame.products(gram).T), noise)


class SquaredSmooth(Smooth):
    """Squared loss on rows whose moments are known. Its steps need no pass."""

    is_cheap = True

    def __init__(self, quadratic: Quadratic) -> None:
        self.quadratic = quadratic
        self._curvature: WholeCurvature | None = None
        self._measured = False

    @property
    def marginals(self) -> Marginals:
        return self.quadratic.moments

    def at(self, theta: Floats) -> Slope:
        self._theta = theta
        return self.quadratic.at(theta)

    def costs_at(self, theta: Floats) -> tuple[float, float]:
        cost = self.quadratic.at(theta).cost
        return cost, cost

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
