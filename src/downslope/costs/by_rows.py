"""Any loss on dense rows. One pass gives its value, its gradient and, when that has changed, its curvature."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from downslope.costs.curvature import WholeCurvature
from downslope.costs.factor import Factor, factor_of, resolution, without_dropped_powers
from downslope.costs.loss_pass import LossPass, Totals
from downslope.costs.losses import Loss, logistic
from downslope.costs.penalty import Standardised
from downslope.costs.quadratic import Quadratic, Slope, prediction_rounding
from downslope.costs.smooth import LossOnRows, whole_curvature
from downslope.costs.squared import SquaredCost
from downslope.rows.doubled import ROUNDING, Floats
from downslope.rows.median import Histogram, Window
from downslope.rows.moments import Marginals, Moments, moments_of
from downslope.rows.sums import Precision
from downslope.rows.terms import Indices

# The logistic curvature changes by at most the factor e^Δ when no prediction moves by more than Δ.
_STALE_AFTER = 0.05


class RowLoss(LossOnRows):
    """`first` holds the moments of the rows as they are. `kept` are the terms that are fitted."""

    local: Moments
    """The moments of the rows weighted by their curvature."""

    def __init__(self, first: Quadratic, loss: Loss, kept: Indices) -> None:
        self.first, self.loss, self.kept = first, loss, kept
        self.passes, self.size = first.passes, first.size
        self.is_cheap = first.is_exact and not first.passes.rows.compiled and first.moments.rows < 100_000
        mean_target = first.moments.column_means[self.size] + first.basis.offsets[-1]
        self.label_share = float(mean_target / first.basis.scale[-1])
        self.precision = Precision.DOUBLE
        self._measured_at: Floats | None = None
        self._factor: Factor | None = None
        self._extremes = self.passes.basis.extremes(first.moments.low, first.moments.high)

    @property
    def marginals(self) -> Marginals:
        return self.first.moments

    def task(self, theta: Floats) -> LossPass:
        return LossPass(self.passes.weighing, self.loss, theta, self.precision is Precision.DOUBLED)

    def largest_move(self, step: Floats) -> float:
        """The most that `step` can change a prediction."""
        terms, sizes = self.passes.terms, np.append(np.abs(step) * self._extremes, 0)
        return float(sizes[terms.dense].sum() + sum(sizes[places].max() for places in terms.levels))

    def _sums(self, theta: Floats, precision: Precision | None) -> Any:
        self.passes.count += 1
        self.totals = self.passes.rows.reduce(partial(self.task(theta).sums, precision))
        return self.totals.result

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        self.theta, gradient = theta, self._sums(theta, None) / self.first.moments.weight
        return float(self.totals.loss) / self.first.moments.weight, gradient

    def at(self, theta: Floats, afresh: bool = False) -> Slope:
        """`afresh` measures the curvature at θ, even if the last one would do to steer by."""
        self.theta, weight, size = theta, self.first.moments.weight, self.size
        may_spare = self.loss is logistic and self.precision is Precision.DOUBLE and not (afresh or self.is_cheap)
        if may_spare and not theta.any():
            gradient, rounding = self._logistic_at_zero(), self.first.moments.rounding
        elif may_spare and self._curvature_holds_at(theta):
            gradient, rounding = self._sums(theta, None) / weight, self.passes.gradient_rounding
        else:
            sums = self._sums(theta, self.precision)
            self.local = moments_of(sums, self.passes.terms, self.precision, np.zeros(size))
            self._measured_at, self._factor = theta, None
            gradient, rounding = self.local.means[size, :size] * self._share, self.local.rounding
        slope_size = np.sqrt(self.totals.slope_squared / weight)
        spread = min(slope_size * self._shrinkage(), self.local.norms[size] * self._share)
        # Rounding in a row's slope acts as rounding in its residual would; that in the sums acts on each term apart.
        residual_noise = (self._prediction_noise(theta) + 4 * ROUNDING * slope_size) * self._share
        return Slope(float(self.totals.loss / weight), gradient, rounding * np.sqrt(size) * spread, residual_noise)

    def _curvature_holds_at(self, theta: Floats) -> bool:
        return self._measured_at is not None and self.largest_move(theta - self._measured_at) < _STALE_AFTER

    def _prediction_noise(self, theta: Floats) -> float:
        """The target's own size does not count: a label is exact, and an outlier's rounding is clipped away."""
        if self.precision is Precision.DOUBLED:
            return float(8 * ROUNDING * np.sqrt(self.totals.curved_size / self.local.weight))
        return prediction_rounding(self.passes.terms) * float(np.abs(theta) @ self.first.moments.norms[: self.size])

    def _logistic_at_zero(self) -> Floats:
        """Every chance is then ½, so the first pass has told all."""
        moments, basis, size = self.first.moments, self.first.basis, self.size
        weight = moments.weight
        self.local = replace(moments, weight=weight / 4, exact=None, rounding=self.passes.gradient_rounding)
        self.totals = Totals(weight * np.log(2), weight / 4, weight * self.label_share, 0.0, 0.0, None)
        self._measured_at, self._factor = np.zeros(size), None
        with_labels = moments.means[size, :size] / basis.scale[-1]
        gradient: Floats = moments.column_means[:size] * (0.5 - basis.shift[-1]) - with_labels
        return gradient

    @property
    def _share(self) -> float:
        """The mean curvature of the loss."""
        return self.local.weight / self.first.moments.weight

    def _shrinkage(self) -> float:
        """How much smaller than its plain size a term may be, once the rows are weighted by their curvature."""
        return float(np.max(self.first.moments.norms[self.kept] / self.local.norms[self.kept], initial=1))

    def factor(self, distortion: float = 0.1) -> tuple[Factor, float]:
        """The factor of the curvature over its mean, and that mean."""
        while not (self._factor and (self._factor.exact or self._factor.distortion <= distortion)):
            self._factor = factor_of(self.local, self.passes.basis.with_plain_target(), self.kept, distortion)
            if not self._factor:
                self.sharpen()
                self.at(self.theta)
        factor, first = self._factor, self.first
        if isinstance(first, SquaredCost) and first.factor.redundant:
            factor = without_dropped_powers(factor, first.factor.redundant, first.basis, first.resolution[:-1])
        return factor, self._share

    def curvature(self, frame: Standardised) -> WholeCurvature:
        return whole_curvature(frame, self.local.means[: self.size, : self.size] * self._share, self.local.noise)

    def sharpen(self) -> bool:
        could, self.precision = self.precision is not Precision.DOUBLED, Precision.DOUBLED
        return could

    def residual_sizes(self, theta: Floats, window: Window) -> Histogram:
        self.passes.count += 1
        return self.passes.rows.reduce(partial(self.task(theta).residual_sizes, window))

    def separates(self, theta: Floats, heading: Floats) -> bool:
        if self.totals.least_margin > 0:
            return True
        # Some rows may be pushed apart for ever while the rest stay put. That takes an exact dependence among the rest.
        rows, basis = self.passes.rows, self.passes.basis
        if not heading.any() or rows.reduce(partial(self.task(heading).sides, 0.01))[1]:
            return False
        rest = self.passes.moments(Precision.DOUBLED, np.zeros(self.size), self.task(heading).undecided)
        factor = factor_of(rest, basis, self.kept, 1) if rest.weight else None
        if not (factor and factor.redundant):
            return False
        direction = heading[list(factor.redundant)] @ np.array(list(factor.redundant.values()))
        rounding = 1e3 * float(resolution(self.first.moments, basis)[:-1] @ np.abs(direction))
        right, wrong = rows.reduce(partial(replace(self.task(direction), exactly=True).sides, rounding))
        return bool(right and not wrong)
