"""The squared-error cost J = (1/2m)·Σ(h − y)², from the moments of the rows, with an estimate of its own rounding."""

from dataclasses import dataclass

import numpy as np

from downslope.costs.factor import Factor, exact_factor, float_factor
from downslope.messages import InputError
from downslope.rows.doubled import DOUBLED_ROUNDING, ROUNDING, Doubled, Floats
from downslope.rows.passes import Passes
from downslope.rows.sums import Precision

_RESOLUTION = 8 * ROUNDING  # a few units in the last place, which also covers data saved with 15 digits
_COST_TOLERANCE = 1e-9
_SMALL_TERMS, _SMALL_DISTORTION = 200, 1e-10  # with so few terms the exact factor costs next to nothing


@dataclass(frozen=True)
class Reading:
    """The cost at a point. Lengths are root mean squares of a change in the predictions."""

    cost: float
    gradient: Floats
    way_down: Floats
    """G⁻¹·gradient: subtracting it leads to the minimum."""
    length: float
    """The length of `way_down`."""
    noise: float
    """The length of what rounding in the gradient may have put into `way_down`."""
    doubt: float
    """How far from the minimum `way_down` may end: the noise, and the factor's distortion."""
    cost_is_sharp: bool


@dataclass(frozen=True)
class _Anchor:
    """A point at which a pass measured the residuals. The cost is a quadratic about it."""

    theta: Floats
    gradient: Floats
    mean_square: float
    rounding: float


def require_enough_rows(rows: int, coefficients: int) -> None:
    if rows < coefficients:
        raise InputError("fit.too_few_rows", count=rows, coefficients=coefficients)


class SquaredCost:
    """Starts from the cheapest moments that can be factored to within `distortion`, and is sharpened on demand.

    Points and costs are in the basis's units.
    """

    def __init__(self, passes: Passes, precision: Precision, distortion: float) -> None:
        self.passes, self.size = passes, passes.terms.size
        self._distortion = distortion
        self._terms = np.arange(0 if passes.terms.intercept else 1, self.size)
        self.moments = passes.first_moments(precision)
        self.basis = passes.basis
        require_enough_rows(self.moments.rows, len(self._terms))
        self.factor = self._usable_factor()

    @property
    def is_exact(self) -> bool:
        return self.moments.exact is not None

    def resolution(self) -> Floats:
        """For each term, then the target, the size below which it is only rounding: of the raw values, and our own."""
        norms, terms = self.moments.norms[: self.size + 1], self.basis.terms
        linear, raw_over_centred = np.append(terms.powers[0], self.size), np.ones(self.size + 1)
        if terms.intercept:
            raw = np.hypot(self.moments.spreads[linear], self.moments.means[0, linear] + self.basis.offsets)
            raw_over_centred[linear] = raw / np.where(norms[linear] > 0, norms[linear], np.inf)
            raw_over_centred[terms.powers] = raw_over_centred[terms.powers[0]]
        return _RESOLUTION * norms * (1 + raw_over_centred)

    def read(self, theta: Floats) -> Reading:
        mean_square, gradient, gradient_noise, residual_noise, cost_noise = (
            self._from_anchor(theta) if self.moments.exact is None else self._from_exact(theta, self.moments.exact)
        )
        factor = self.factor
        whitened = gradient @ factor.whitener
        length, noise = float(np.linalg.norm(whitened)), factor.reach * gradient_noise + residual_noise
        doubt = (noise + factor.distortion * length) / (1 - factor.distortion) if factor.distortion < 1 else np.inf
        sharp = self.is_exact or cost_noise <= _COST_TOLERANCE * mean_square + residual_noise**2
        return Reading(max(mean_square, 0) / 2, gradient, factor.whitener @ whitened, length, noise, doubt, sharp)

    def least_cost(self, theta: Floats, reading: Reading) -> float:
        """The cost at θ − way_down. What is smaller than the arithmetic can show is 0."""
        mean_square = 2 * reading.cost - reading.length**2
        return mean_square / 2 if mean_square > DOUBLED_ROUNDING * self._bulk(theta) ** 2 else 0.0

    def noise_after_a_pass(self, theta: Floats, reading: Reading) -> float:
        """What `Reading.noise` would be if the gradient were measured at θ itself."""
        spread = np.sqrt(self.size * 2 * reading.cost)
        return float(self.factor.reach * self.passes.gradient_rounding * spread) + self._residual_noise(theta)

    def measure_at(self, theta: Floats) -> None:
        """One more pass in float64, for the residuals at θ."""
        means = self.passes.gradient(theta) / self.moments.weight
        self._anchor = _Anchor(theta, means[:-1], means[-1], self.passes.gradient_rounding)

    def make_exact(self) -> None:
        """One more pass in double-double, after which no point needs another."""
        self.moments = self.passes.moments(Precision.DOUBLED, np.zeros(self.size))
        self.factor = self._usable_factor()

    def _usable_factor(self) -> Factor:
        while True:
            moments, size = self.moments, self.size
            self._anchor = _Anchor(moments.anchor, moments.means[-1, :size], moments.means[-1, -1], moments.rounding)
            resolution = self.resolution()[:size]
            factor = float_factor(moments.means[:size, :size], self._terms, self._curvature_noise(), resolution)
            allowed = _SMALL_DISTORTION if self.is_exact and size <= _SMALL_TERMS else self._distortion
            if factor and factor.distortion <= allowed:
                return factor
            if moments.exact is not None:
                return exact_factor(moments.exact[:size, :size], moments.weight, self._terms, resolution, self.basis)
            finer = Precision.DOUBLE if moments.precision is Precision.SINGLE else Precision.DOUBLED
            self.moments = self.passes.moments(finer, moments.anchor)

    def _curvature_noise(self) -> float:
        """The norm of the scaled G's error: n entries in a row, or 2√n where their signs are left to chance."""
        count = 2 * np.sqrt(self.size) if self.moments.precision is Precision.SINGLE else self.size
        return float(count * self.moments.rounding)

    def _bulk(self, theta: Floats) -> float:
        """The size of the numbers that cancel in a residual."""
        return float(np.abs(theta) @ self.moments.norms[: self.size] + self.moments.norms[self.size])

    def _residual_noise(self, theta: Floats) -> float:
        terms = self.basis.terms
        return (len(terms.dense) + len(terms.levels) + 4 * terms.degree) * ROUNDING * self._bulk(theta)

    def _from_anchor(self, theta: Floats) -> tuple[float, Floats, float, float, float]:
        anchor, size = self._anchor, self.size
        move = theta - anchor.theta
        gradient = anchor.gradient + self.moments.means[:size, :size] @ move
        mean_square = anchor.mean_square + move @ (anchor.gradient + gradient)
        distance = float(np.linalg.norm(self.moments.norms[:size] * move))
        gradient_noise = anchor.rounding * np.sqrt(size * anchor.mean_square) + self._curvature_noise() * distance
        cost_noise = anchor.rounding * anchor.mean_square + 2 * distance * gradient_noise
        return float(mean_square), gradient, gradient_noise, self._residual_noise(anchor.theta), cost_noise

    def _from_exact(self, theta: Floats, sums: Doubled) -> tuple[float, Floats, float, float, float]:
        point = np.append(theta, -1)  # the residual is [terms…, target]·point
        products = sums.dot(point)
        mean_square = float((products * point).sum().high) / self.moments.weight
        gradient_noise = DOUBLED_ROUNDING * np.sqrt(self.size) * self._bulk(theta)
        return mean_square, products.high[:-1] / self.moments.weight, gradient_noise, 0.0, 0.0
