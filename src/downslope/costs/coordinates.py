"""The user's view of a point in the basis: raw or standardised coefficients, and the size of an error in them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from downslope.costs.factor import largest_gain
from downslope.messages import InputError
from downslope.rows.basis import Basis
from downslope.rows.doubled import ROUNDING, Doubled, Floats
from downslope.rows.passes import Marginals, Moments


def _down(vector: Floats, like: Floats) -> Floats:
    """`vector`, shaped to scale the rows of `like`."""
    return vector.reshape(-1, *[1] * (like.ndim - 1))


class Coordinates:
    """Converts between the basis and the θ that the user sees, which has the intercept first if there is one."""

    def __init__(
        self, basis: Basis, moments: Marginals, standardize: bool = False, spread: float | None = None
    ) -> None:
        """`spread` stands in for the target's standard deviation, in the user's units."""
        terms, size = basis.terms, basis.terms.size
        self.basis, self.standardize = basis, standardize
        self.first = 0 if terms.intercept else 1
        self.target_scale, self.target_offset = float(basis.scale[-1]), float(basis.offsets[-1])
        self.means = moments.column_means[:size].copy()
        sizes = moments.spreads if terms.intercept else moments.norms
        self.target_spread = spread * self.target_scale if spread else float(sizes[size]) or self.target_scale
        self.spreads = sizes[:size].copy()
        """Of the uncentred terms: standard deviations or, with no intercept, root mean squares."""
        self.off_centre = float(
            np.max(moments.norms[:size] / np.where(self.spreads > 0, self.spreads, np.inf), initial=1)
        )
        """The most that a term's size exceeds its spread."""
        if terms.degree > 1:
            assert isinstance(moments, Moments)
            products = moments.means[:size, :size] - terms.intercept * np.outer(self.means, self.means)
            self.spreads = np.sqrt(np.abs(np.diag(basis.uncentred_products(basis.uncentred_products(products).T))))
            # A raw power may be constant, as the square of ±1 is, though the centred powers that make it are not.
            outwards = replace(basis, shift=np.abs(basis.shift))
            parts = outwards.uncentred_products(np.append(1 - terms.intercept, moments.norms[1:size]))
            self.spreads[self.spreads < np.sqrt(16 * max(moments.rounding, ROUNDING)) * parts * terms.intercept] = 0
        self.spreads[0] = 0
        if not (np.isfinite(self.spreads).all() and basis.units.all()):
            raise InputError("fit.out_of_range")
        self._standard_units = np.where(self.spreads > 0, self.spreads, 1) / self.target_scale
        self.units = self._standard_units if standardize else basis.units
        """The factor from each uncentred coefficient to the user's θ."""

    def uncentred(self, point: Doubled) -> Doubled:
        """Times `Basis.units`, these are the coefficients in the user's units. Entry 0 is the intercept, or 0."""
        uncentred: Doubled = self.basis.uncentred(point)
        uncentred[0] = uncentred[0] + self.target_offset
        return uncentred

    def standardised(self, point: Floats) -> Floats:
        theta: Floats = self.basis.uncentred(point) * self._standard_units
        theta[0] = self.level(point) / self.target_scale
        return theta[self.first :]

    def from_basis(self, point: Floats) -> Floats:
        if self.standardize:
            return self.standardised(point)
        theta: Floats = self.basis.uncentred(point)
        theta[0] += self.target_offset
        return (theta * self.basis.units)[self.first :]

    def to_basis(self, theta: Floats) -> Floats:
        full = np.append(np.zeros(self.first), theta) / self.units
        point: Floats = self.basis.centred(full)
        if self.standardize and not self.first:
            point[0] = full[0] - self.means[1:] @ point[1:]
        point[0] -= self.target_offset
        return point

    def products(self, products: Floats) -> Floats:
        """Products with the user's columns, times the target's scale, from products with the terms."""
        if self.standardize and not self.first:
            centred = products - _down(self.means, products) * products[0]
            uncentred = self.basis.uncentred_products(centred)
            uncentred[0] = products[0]
        else:
            uncentred = self.basis.uncentred_products(products)
        return (uncentred / _down(self.units, products))[self.first :]

    def gradient(self, gradient: Floats) -> Floats:
        return self.products(gradient / self.target_scale) / self.target_scale

    def gradient_from_standardised(self, gradient: Floats) -> Floats:
        """From the gradient by the mean prediction and by each raw term's coefficient times its spread."""
        if self.standardize:
            return gradient[self.first :] / self.target_scale
        raw = np.append(0, gradient[1:] * self.spreads[1:]) + gradient[0] * self.basis.uncentred_products(self.means)
        return self.cost(raw / self.basis.units)[self.first :]  # type: ignore[no-any-return]

    def cost(self, cost: Any) -> Any:
        return cost / self.target_scale / self.target_scale

    def level(self, point: Floats) -> float:
        """The prediction at the column means."""
        return float(self.means @ point) + self.target_offset

    def slopes_size(self, point: Floats) -> float:
        """‖Dθ‖."""
        slopes = self.spreads * (point if self.basis.terms.degree == 1 else self.basis.uncentred(point))
        return math.sqrt(slopes @ slopes)

    def slopes_gain(self, whitener: Floats) -> float:
        """The most that ‖Dθ‖ changes when the predictions change by a root mean square of 1."""
        return largest_gain(self.basis.uncentred(whitener), self.spreads)

    def relative_error(self, minimum: Floats, slopes_error: float, level_error: float) -> float:
        """The measure behind `error_bound`, from the absolute errors of the slopes and of the level."""
        slopes_size = max(self.slopes_size(minimum), self.target_spread)
        return max(slopes_error / slopes_size, level_error / max(abs(self.level(minimum)), self.target_spread))

    def distance(self, minimum: Floats, offset: Floats) -> float:
        """The relative error of `minimum + offset`."""
        return self.relative_error(minimum, self.slopes_size(offset), abs(float(self.means @ offset)))
