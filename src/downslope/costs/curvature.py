"""A curvature matrix as the penalised solver sees it: held whole, or known only by its products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from downslope.costs.factor import float_factor
from downslope.rows.basis import Indices
from downslope.rows.doubled import Floats

_DAMPING = 1e-12  # makes a singular matrix solvable; the next step removes the bias that it leaves
_MOST_PRODUCTS = 2000


class Curvature(Protocol):
    @property
    def diagonal(self) -> Floats: ...

    def times(self, vector: Floats) -> Floats: ...

    def solve(self, free: Indices, extra: Floats, right: Floats, floor: float) -> Floats:
        """x, with (H + diag(extra))·x = right on the `free` entries and 0 elsewhere. `floor` is `right`'s noise."""

    def flatness(self, free: Indices, extra: Floats) -> float | None:
        """An upper estimate of the norm of that matrix's inverse, if one can be had cheaply."""


@dataclass(frozen=True)
class WholeCurvature:
    matrix: Floats
    noise: float

    @property
    def diagonal(self) -> Floats:
        return np.diag(self.matrix)

    def times(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def _block(self, free: Indices, extra: Floats, damping: float) -> Floats:
        block = self.matrix[np.ix_(free, free)]
        block[np.diag_indices(len(free))] = (self.diagonal + extra)[free] * (1 + damping)
        return block

    def solve(self, free: Indices, extra: Floats, right: Floats, floor: float) -> Floats:
        solution, scale = np.zeros(len(right)), 1 / np.sqrt((self.diagonal + extra)[free])
        scaled = self._block(free, extra, _DAMPING) * np.outer(scale, scale)
        solution[free] = np.linalg.solve(scaled, right[free] * scale) * scale
        return solution

    def flatness(self, free: Indices, extra: Floats) -> float | None:
        block = self._block(free, extra, 0)
        factor = float_factor(block, np.arange(len(free)), self.noise, np.zeros(len(free)))
        least = float(np.diag(block).min(initial=np.inf))
        return factor.reach**2 / (1 - factor.distortion) / least if factor else None


@dataclass(frozen=True)
class ImplicitCurvature:
    product: Callable[[Floats], Floats]
    diagonal: Floats
    accuracy: float
    """The share of the right side that a solution may leave. Less than that is wasted if the curvature will change."""

    def times(self, vector: Floats) -> Floats:
        return self.product(vector)

    def solve(self, free: Indices, extra: Floats, right: Floats, floor: float) -> Floats:
        """Conjugate gradients, on columns scaled to unit curvature."""
        inverse = np.zeros(len(right))
        inverse[free] = 1 / (self.diagonal + extra)[free]
        solution, residual = np.zeros(len(right)), np.where(inverse > 0, right, 0)
        heading = inverse * residual
        size, enough = residual @ heading, max(self.accuracy * float(np.linalg.norm(residual)), floor)
        for _ in range(_MOST_PRODUCTS):
            if np.linalg.norm(residual) <= enough:
                break
            image = np.where(inverse > 0, self.product(heading) + extra * heading, 0)
            bend = heading @ image
            if not bend > 0:
                break
            solution += size / bend * heading
            residual -= size / bend * image
            size, last_size = residual @ (inverse * residual), size
            heading = inverse * residual + size / last_size * heading
        return solution

    def flatness(self, free: Indices, extra: Floats) -> float | None:
        return None
