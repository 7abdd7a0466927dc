"""Penalties, and the standardised coordinates in which they treat every coefficient alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.costs.losses import Objective
from downslope.rows.basis import down_rows
from downslope.rows.doubled import Doubled, Floats


@dataclass(frozen=True)
class Penalty:
    """Σ l1ⱼ·|θⱼ| + ½·l2ⱼ·θⱼ², with a strength for each coefficient."""

    l1: Floats
    l2: Floats

    @classmethod
    def of(cls, objective: Objective, coordinates: Coordinates, per_unit: Floats, cost_scale: float) -> Self:
        """In coordinates where 1 is `per_unit` of each uncentred coefficient, and the cost is times `cost_scale`²."""
        units = coordinates.basis.units if objective.raw_penalty else coordinates.spreads / coordinates.target_scale
        weights = units * per_unit * cost_scale
        weights[0] = 0
        return cls(objective.l1 * cost_scale * weights, objective.l2 * weights**2)

    def value(self, theta: Floats) -> float:
        return float(self.l1 @ np.abs(theta) + (self.l2 * theta) @ theta / 2)

    def shrink(self, theta: Floats, rate: float | Floats) -> Floats:
        """The proximal step of the L1 part: move each θ towards 0 by rate·l1, and stop there."""
        reach = rate * self.l1
        return theta - np.clip(theta, -reach, reach)

    def violation(self, theta: Floats, gradient: Floats) -> Floats:
        """The least subgradient of the objective, from the gradient of its smooth part. It is 0 just at the minimum."""
        return np.where(theta == 0, self.shrink(gradient, 1.0), gradient + self.l1 * np.sign(theta))


class Standardised:
    """v₀ is the mean prediction, and vⱼ is a raw term's coefficient times its spread, all in the basis's units."""

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates, self._basis = coordinates, coordinates.basis
        varies = coordinates.spreads > 0
        varies[0] = self._basis.terms.intercept
        self.free = np.flatnonzero(varies)
        self.per_unit = np.where(varies, 1 / np.where(coordinates.spreads > 0, coordinates.spreads, 1), 0)
        self.means = np.append(0, coordinates.means[1:] * self._basis.terms.intercept)

    def to_basis(self, v: Floats) -> Floats:
        point: Floats = self._basis.centred(v * self.per_unit)
        point[0] = v[0] - self.means @ point
        return point

    def to_basis_exactly(self, v: Floats) -> Doubled:
        point: Doubled = self._basis.centred(Doubled(v * self.per_unit))
        point[0] = Doubled(v[0] - self.means @ point.high)
        return point

    def from_basis(self, point: Floats) -> Floats:
        v: Floats = self._basis.uncentred(point) * self.coordinates.spreads
        v[0] = point[0] + self.means @ point
        return v

    def products(self, products: Floats) -> Floats:
        """`to_basis`, transposed: it carries a gradient, or the rows of a curvature, into these coordinates."""
        centred = products - down_rows(self.means, products) * products[0]
        centred[0] = 0
        result = self._basis.uncentred_products(centred)
        result[0] = products[0]
        return result * down_rows(self.per_unit, products)
