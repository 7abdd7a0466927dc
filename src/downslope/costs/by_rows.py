"""Any loss on dense rows. One pass gives its value, its gradient and, when that has changed, its curvature."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from downslope.costs.curvature import WholeCurvature
from downslope.costs.factor import Factor, factor_of, resolution, without_dropped_powers
from downslope.costs.losses import Derivatives, Loss, logistic
from downslope.costs.penalty import Standardised
from downslope.costs.quadratic import Quadratic, Slope
from downslope.costs.smooth import Smooth, whole_curvature
from downslope.costs.squared import SquaredCost
from downslope.rows.doubled import ROUNDING, Doubled, Floats
from downslope.rows.median import Histogram, Window
from downslope.rows.passes import Moments
from downslope.rows.sums import Precision, Weighing
from downslope.rows.tasks import gradient_sums, moment_sums, predictions
from downslope.rows.terms import Indices
from downslope.tables.schema import Block

# The logistic curvature changes by at most the factor e^Δ when no prediction moves by more than Δ.
_STALE_AFTER = 0.05


@dataclass(frozen=True)
class Totals:
    """Weighted sums of the loss, slope², residual² and curvature·h², with one more mergeable result."""

    sums: Floats
    least_margin: float
    """The least prediction on the side of its label: above 0, the classes are separated."""
    result: Any

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, min(self.least_margin, other.least_margin), self.result + other.result)


def totals_of(h: Floats, y: Floats, at: Derivatives, weights: Floats | None, result: Any) -> Totals:
    sums = [
        np.sum(part if weights is None else weights * part)
        for part in (at.value, at.slope**2, (h - y) ** 2, at.curvature * h**2)
    ]
    return Totals(np.array(sums), float(np.min((2 * y - 1) * h, initial=np.inf)), result)


@dataclass(frozen=True)
class LossPass:
    """What is done to each chunk. It holds no rows, so that it can travel to them."""

    weighing: Weighing
    loss: Loss
    theta: Floats
    exactly: bool

    def predicted(self, chunk: Block) -> tuple[Floats, Floats]:
        basis = self.weighing.basis
        if self.exactly:
            return basis.combine_exactly(chunk, Doubled(self.theta)).high, basis.scaled_target(chunk)
        return predictions(self.weighing, self.theta, chunk), basis.scaled_target(chunk)

    def sums(self, precision: Precision | None, chunk: Block) -> Totals:
        """With a precision, the moments of a least squares problem that has the loss's gradient and curvature."""
        h, y = self.predicted(chunk)
        _, slope, curvature = derivatives = self.loss(h, y)
        plain, zero = replace(self.weighing, basis=self.weighing.basis.with_plain_target()), np.zeros_like(self.theta)
        if precision is None:
            result: Any = gradient_sums(plain, zero, replace(chunk, target=-slope))[:-1]
        else:
            weights = curvature if chunk.weights is None else curvature * chunk.weights
            result = moment_sums(plain, zero, precision, replace(chunk, target=slope / curvature, weights=weights))
        return totals_of(h, y, derivatives, self.weighing.weights(chunk), result)

    def residual_sizes(self, window: Window, chunk: Block) -> Histogram:
        h, y = self.predicted(chunk)
        return window.count(np.abs(h - y), self.weighing.weights(chunk))

    def sides(self, rounding: float, chunk: Block) -> Floats:
        """How many rows the predictions put clearly on the side of their label, and how many on the other."""
        h, y = self.predicted(chunk)
        margins = (2 * y - 1) * h
        return np.array([np.sum(margins > rounding), np.sum(margins < -rounding)], dtype=float)

    def undecided(self, chunk: Block) -> Block:
        """Only the rows that a step by θ leaves nearly where they are keep their weight."""
        stays = np.abs(self.predicted(chunk)[0]) < 0.01
        return replace(chunk, weights=stays * (1.0 if chunk.weights is None else chunk.weights))


class RowLoss(Smooth):
    """`first` holds the unweighted-by-loss moments. `kept` are the terms that are fitted."""

    local: Moments
    """The moments of the rows weighted by their curvature."""
    totals: Totals
    theta: Floats

    def __init__(self, first: Quadratic, loss: Loss, kept: Indices) -> None:
        self.first, self.loss, self.kept = first, loss, kept
        self.passes, self.size = first.passes, first.size
        self.is_cheap = first.is_exact and not first.passes.rows.compiled and first.moments.rows < 100_000
        self.label_share = float(
            (first.moments.column_means[self.size] + first.basis.offsets[-1]) / first.basis.scale[-1]
        )
        self.precision = Precision.DOUBLE
        self._measured_at: Floats | None = None
        self._factor: Factor | None = None
        self._extremes = self.passes.basis.extremes(first.moments.low, first.moments.high)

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
        return float(self.totals.sums[0]) / self.first.moments.weight, gradient

    def at(self, theta: Floats, afresh: bool = False) -> Slope:
        self.theta, weight, size = theta, self.first.moments.weight, self.size
        fresh = self._measured_at is not None and self.largest_move(theta - self._measured_at) < _STALE_AFTER
        if self.loss is logistic and not (
            theta.any() or afresh or self.is_cheap or self.precision is Precision.DOUBLED
        ):
            gradient, rounding = self._logistic_at_zero(), self.first.moments.rounding
        elif fresh and self.loss is logistic and self.precision is Precision.DOUBLE and not (afresh or self.is_cheap):
            gradient, rounding = self._sums(theta, None) / weight, self.passes.gradient_rounding
        else:
            sums = self._sums(theta, self.precision)
            self.local = self.passes.summarise(sums, self.precision, np.zeros(size))
            self._measured_at, self._factor = theta, None
            gradient, rounding = self.local.means[size, :size] * self._share, self.local.rounding
        value, slope_squared = self.totals.sums[:2] / weight
        # Rounding in a row's slope acts as rounding in its residual would; that in the sums acts on each term apart.
        # The target's own size does not count: a label is exact, and an outlier's rounding is clipped away.
        norms, terms = self.first.moments.norms[:size], self.passes.terms
        if self.precision is Precision.DOUBLED:
            residual_noise = 8 * ROUNDING * np.sqrt(self.totals.sums[3] / self.local.weight)
        else:
            residual_noise = (
                (len(terms.dense) + len(terms.levels) + 4 * terms.degree) * ROUNDING * (np.abs(theta) @ norms)
            )
        residual_noise += 4 * ROUNDING * np.sqrt(slope_squared)
        spread = min(np.sqrt(slope_squared) * self._shrinkage(), self.local.norms[size] * self._share)
        return Slope(float(value), gradient, rounding * np.sqrt(size) * spread, residual_noise * self._share)

    def _logistic_at_zero(self) -> Floats:
        """Every chance is then ½, so the first pass has told all."""
        moments, basis, size = self.first.moments, self.first.basis, self.size
        self.local = replace(moments, weight=moments.weight / 4, exact=None, rounding=self.passes.gradient_rounding)
        self.totals = Totals(moments.weight * np.array([np.log(2), 0.25, self.label_share, 0]), 0.0, None)
        self._measured_at, self._factor = np.zeros(size), None
        gradient: Floats = (
            moments.column_means[:size] * (0.5 - basis.shift[-1]) - moments.means[size, :size] / basis.scale[-1]
        )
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
        if not (isinstance(self.first, SquaredCost) and self.first.factor.redundant):
            return self._factor, self._share
        first = self.first
        return without_dropped_powers(
            self._factor, first.factor.redundant, first.basis, first.resolution[:-1]
        ), self._share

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
