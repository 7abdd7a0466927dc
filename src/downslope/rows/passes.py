"""The passes over all rows: their moments, and the gradient at a point."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from downslope.messages import InputError
from downslope.rows.basis import Basis, Terms, inverse_power_of_two
from downslope.rows.doubled import DOUBLED_ROUNDING, ROUNDING, Doubled, Floats
from downslope.rows.sources import Rows
from downslope.rows.sums import Precision, Sums, Weighing, column_ranges, gradient_sums, moment_sums
from downslope.tables.schema import Block

_PREVIEW_VALUES = 2**15
_PILOT_TERMS = 400  # beyond this, one more pass costs less than a pilot fit
_ROUNDINGS_PER_TERM = 8  # centring, weighting and multiplying, for each power of both factors
_GRADIENT_CHAIN = 400  # a block of 256 rows, then sums in pairs
# BLAS adds a few hundred float32 products in a row. This is their worst case, some hundred times what is seen.
_SINGLE_ROUNDING = 256 * 2.0**-24


@dataclass(frozen=True)
class Marginals:
    """What is known of each of [terms…, target] by itself. `low` and `high` are of the raw columns and the target."""

    column_means: Floats
    norms: Floats
    """Root mean squares."""
    spreads: Floats
    """Standard deviations."""
    weight: float
    rows: int
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Moments(Marginals):
    means: Floats
    """The weighted means of all products of [terms…, target, residual at `anchor`]."""
    exact: Doubled | None
    """In double-double, the sums behind `means`. There is then no residual."""
    anchor: Floats
    precision: Precision
    rounding: float
    """The error of an entry, at most, relative to the product of its two factors' root mean squares."""

    @property
    def noise(self) -> float:
        """The norm of the scaled matrix's error: n entries in a row, or 2√n where their signs are left to chance."""
        size = len(self.anchor)
        return self.rounding * (2 * math.sqrt(size) if self.precision is Precision.SINGLE else size)


def _assembled(terms: Terms, parts: list[Floats]) -> Floats:
    """The parts of a pass as one symmetric matrix, in the terms' order."""
    if terms.is_plain:
        gram = parts[0].astype(np.float64, copy=False)
        for constant_and_target in parts[1:]:
            gram[np.ix_([0, terms.size], [0, terms.size])] = constant_and_target
        return gram
    size = terms.size + len(parts[0]) - len(terms.dense)
    dense = np.append(terms.dense, np.arange(terms.size, size))
    gram = np.zeros((size + 1, size + 1))  # the baselines, at −1, land in the spare last row and column
    gram[np.ix_(dense, dense)] = parts[0]
    for places, sums in zip(terms.levels, parts[1:], strict=False):
        gram[np.ix_(places, dense)], gram[np.ix_(dense, places)], gram[places, places] = sums, sums.T, sums[:, 0]
    for (first, second), weights in zip(combinations(terms.levels, 2), parts[1 + len(terms.levels) :], strict=True):
        table = weights.reshape(len(first), len(second))
        gram[np.ix_(first, second)], gram[np.ix_(second, first)] = table, table.T
    return gram[:-1, :-1]


def _reweighed(task: Callable[[Block], Sums], reweigh: Callable[[Block], Block], chunk: Block) -> Sums:
    return task(reweigh(chunk))


class Passes:
    """Runs passes over `rows` in one basis, which is chosen from a preview and settled by the first pass."""

    def __init__(self, rows: Rows, terms: Terms) -> None:
        self.rows, self.terms = rows, terms
        self.count = 0
        width = len(terms.dense)
        self._preview = rows.preview(max(_PREVIEW_VALUES // width, 4 * width if width <= _PILOT_TERMS else 128))
        low, high = column_ranges(self._preview)
        if not np.isfinite([low, high]).all():
            rows.check_finite(terms.numeric_names)
        weights = np.ones(len(self._preview)) if self._preview.weights is None else self._preview.weights.astype(float)
        weight_scale = 1.0 if self._preview.weights is None else float(inverse_power_of_two(weights.max()))
        shares = weights * weight_scale / np.sum(weights * weight_scale)
        centre = np.append(shares @ self._preview.numbers, shares @ self._preview.target).astype(np.float64)
        self.weighing = Weighing(Basis.around(terms, centre, low, high), weight_scale, rows.compiled)

    @property
    def basis(self) -> Basis:
        return self.weighing.basis

    def first_moments(self, precision: Precision) -> Moments:
        """The first pass, taken again in a better basis if the preview misled it."""
        for _ in range(4):
            moments = self.moments(precision, self._pilot(precision))
            finite = np.isfinite(moments.means).all()
            if not finite:
                self.rows.check_finite(self.terms.numeric_names)
            better = self._better_basis(moments)
            if finite and better is None:
                return moments
            self.weighing = replace(self.weighing, basis=better or self.basis)
            precision = Precision.DOUBLE if precision is Precision.SINGLE else precision
        raise InputError("fit.out_of_range")

    def moments(self, precision: Precision, anchor: Floats, reweigh: Callable[[Block], Block] | None = None) -> Moments:
        """One pass. `reweigh` may give each chunk other weights first."""
        task = partial(moment_sums, self.weighing, anchor, precision)
        self.count += 1
        sums = self.rows.reduce(task if reweigh is None else partial(_reweighed, task, reweigh))
        return self.summarise(sums, precision, anchor)

    def summarise(self, sums: Sums, precision: Precision, anchor: Floats) -> Moments:
        exact = None
        if precision is Precision.DOUBLED:
            gram, rounding = _assembled(self.terms, [part.high for part in sums.parts]), DOUBLED_ROUNDING
            exact = Doubled(gram, _assembled(self.terms, [part.low for part in sums.parts]))
        else:
            gram = _assembled(self.terms, sums.parts)
            rounding = _SINGLE_ROUNDING if precision is Precision.SINGLE else self._rounding(sums.chain)
        weight = float(gram[0, 0])
        means = gram / weight
        squares = np.diag(means)
        spreads = np.sqrt(np.maximum(squares - means[0] ** 2, 0))
        marginals = means[0], np.sqrt(squares), spreads, weight, sums.rows, sums.low, sums.high
        return Moments(*marginals, means, exact, anchor, precision, rounding)

    def gradient(self, theta: Floats) -> Floats:
        """One pass for the sums of the residual's products with [terms…, residual]."""
        self.count += 1
        return self.rows.reduce(partial(gradient_sums, self.weighing, theta))

    @property
    def gradient_rounding(self) -> float:
        return self._rounding(_GRADIENT_CHAIN)

    def _rounding(self, chain: int) -> float:
        return (chain + _ROUNDINGS_PER_TERM * self.terms.degree) * ROUNDING

    def _pilot(self, precision: Precision) -> Floats:
        """A rough fit to the preview. Moments of its residuals do not cancel near a perfect fit, as the target's do."""
        theta, dense = np.zeros(self.terms.size), self.terms.dense
        long = self.rows.count is None or self.rows.count > 4 * len(self._preview)
        if precision is Precision.DOUBLE and len(dense) <= min(_PILOT_TERMS, len(self._preview) // 2) and long:
            first = 0 if self.terms.intercept else 1
            lines = self.basis.dense_terms(self._preview)[first:-1]
            gram = lines @ lines.T
            damping = np.diag(1e-9 * np.diag(gram)[:-1] + 1e-200)  # keeps it solvable whatever the preview holds
            theta[dense[first:]] = np.linalg.solve(gram[:-1, :-1] + damping, gram[-1, :-1])
        return theta

    def _better_basis(self, moments: Moments) -> Basis | None:
        """Another basis, if in this one some column overflows, underflows, or lies far from its shift."""
        basis, low, high = self.basis, moments.low, moments.high
        reach = np.maximum(high - basis.shift, basis.shift - low) * basis.scale
        limit = 2.0 ** ((20 if moments.precision is Precision.SINGLE else 200) / self.terms.degree + 1)
        if np.any((reach > limit) | ((reach < 1 / limit) & (high > low))):
            return Basis.around(self.terms, basis.shift, low, high)
        if not self.terms.intercept:
            return None
        linear = np.append(self.terms.powers[0], self.terms.size)
        means, tolerated = moments.means[0, linear], 1000 if self.terms.degree == 1 else 1
        # A shift cannot come nearer to the mean than the spacing of the values themselves.
        spacing = 2 * np.spacing(np.abs(basis.shift)) * basis.scale
        if np.any(np.abs(means) > tolerated * moments.spreads[linear] + spacing):
            return Basis.around(self.terms, basis.shift + means / basis.scale, low, high)
        return None
