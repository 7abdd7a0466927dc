"""A linear model's objective as the textbook methods see it: a function of the user's own θ."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from downslope.costs.by_rows import RowLoss
from downslope.costs.coordinates import Coordinates
from downslope.costs.loss_pass import LossPass
from downslope.costs.losses import Loss, Objective, logistic, squared
from downslope.costs.penalty import Penalty
from downslope.costs.quadratic import Quadratic
from downslope.costs.squared import SquaredCost
from downslope.rows.doubled import Floats
from downslope.rows.terms import Indices
from downslope.tables.schema import Block


class TextbookCost(ABC):
    """Called with θ, it gives the objective and the gradient of its smooth part."""

    root: Floats
    """M, such that MᵀM is the curvature, or the most that the curvature can be."""
    steepest_at_minimum: float | None = None
    """For a loss whose curvature varies, the largest at the minimum: it decides which rates can settle there."""
    reach: float
    """The size of the predictions at the minimum."""
    work: float
    """About how many operations a step takes."""
    excess = 0.0
    """How far the last cost lay above the minimum, where that is known for free."""
    penalty: Penalty | None = None
    loss: Loss = staticmethod(squared)

    def __init__(self, first: Quadratic, coordinates: Coordinates, kept: Indices) -> None:
        self.first, self.coordinates = first, coordinates
        self.is_kept = np.isin(np.arange(coordinates.first, first.size), kept)

    @abstractmethod
    def __call__(self, theta: Floats) -> tuple[float, Floats]: ...

    def _gradient(self, theta: Floats, in_basis: Floats) -> Floats:
        gradient: Floats = self.coordinates.gradient(in_basis) * self.is_kept
        return gradient + self.penalty.l2 * theta if self.penalty else gradient

    def batches(self, size: int, seed: int) -> Iterator[Block]:
        """The rows are not asked for until a batch is, since a fit from merged chunks has none."""
        yield from self.first.passes.rows.shuffled(size, np.random.default_rng(seed))

    def batch_gradient(self, theta: Floats, batch: Block) -> Floats:
        """The gradient of a few rows, in place of the gradient of all."""
        moments = self.first.moments
        weighing = replace(self.first.passes.weighing, compiled=False)
        sums = LossPass(weighing, self.loss, self.coordinates.to_basis(theta), False).sums(None, batch).result
        return self._gradient(theta, sums * moments.rows / (len(batch) * moments.weight))

    def optimality(self, theta: Floats, gradient: Floats) -> float:
        """The largest violation of the optimality conditions, in standardised units."""
        assert self.penalty
        sizes = np.linalg.norm(self.root, axis=0)[self.is_kept]
        spread = self.coordinates.target_spread / self.coordinates.target_scale
        return float(np.max(np.abs(self.penalty.violation(theta, gradient))[self.is_kept] / sizes, initial=0)) / spread


class Compressed(TextbookCost):
    """Least squares from n rows in place of m: J(θ) = J* + ½‖Mθ − c‖², where MᵀM = XᵀX/m and Mᵀc = Xᵀy/m.

    Its gradient Mᵀ(Mθ − c) is the textbook's (1/m)·Xᵀ(Xθ − y), and the cost does not cancel near a perfect fit.
    """

    def __init__(self, cost: SquaredCost, coordinates: Coordinates, minimum: Floats, least_cost: float) -> None:
        super().__init__(cost, coordinates, cost.factor.kept)
        root, scale = cost.factor.root, coordinates.target_scale
        self._columns = coordinates.products(root.T) / scale * self.is_kept[:, None]
        self.root = np.ascontiguousarray(self._columns.T)
        self._target = root @ (minimum - coordinates.to_basis(np.zeros(len(self._columns)))) / scale
        self._least_cost = coordinates.cost(least_cost)
        self.reach = float(np.linalg.norm(self._target))
        self.work = len(self._columns) ** 2

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        residual = self.root @ theta - self._target
        self.excess = float(residual @ residual) / 2
        return self._least_cost + self.excess, self._columns @ residual


class General(TextbookCost):
    """Any loss and penalty. Squared loss still steps on the moments; the others read the rows at each step."""

    def __init__(
        self, first: Quadratic, rows: RowLoss | None, coordinates: Coordinates, objective: Objective, kept: Indices
    ) -> None:
        super().__init__(first, coordinates, kept)
        self._rows = rows
        size, scale = first.size, coordinates.target_scale
        penalty = Penalty.of(objective, coordinates, 1 / coordinates.units, 1)
        self.penalty = Penalty(penalty.l1[coordinates.first :], penalty.l2[coordinates.first :])
        self.loss = rows.loss if rows else squared
        most_curvature = 1 / 4 if self.loss is logistic else 1
        values, vectors = np.linalg.eigh(first.moments.means[:size, :size] * most_curvature)
        columns = coordinates.products(vectors * np.sqrt(np.maximum(values, 0))) / scale
        self.root = np.linalg.qr(np.vstack([columns.T, np.diag(np.sqrt(self.penalty.l2))]) * self.is_kept).R
        self.reach = float(np.hypot(coordinates.target_spread, coordinates.target_offset)) / scale
        self.work = 100_000 + size * (first.moments.rows if rows else size)

    def measure_minimum(self, point: Floats) -> None:
        if (rows := self._rows) and self.penalty:
            rows.at(point, afresh=True)
            coordinates, size = self.coordinates, rows.size
            gram = rows.local.means[:size, :size] * rows.local.weight / self.first.moments.weight
            curvature = coordinates.cost(coordinates.products(coordinates.products(gram).T)) + np.diag(self.penalty.l2)
            self.steepest_at_minimum = float(np.linalg.eigvalsh(curvature[self.is_kept][:, self.is_kept])[-1])

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        assert self.penalty
        point = self.coordinates.to_basis(theta)
        cost, gradient = self._rows.value_and_gradient(point) if self._rows else self.first.at(point)[:2]
        return self.coordinates.cost(cost) + self.penalty.value(theta), self._gradient(theta, gradient)
