"""What a pass computes for one chunk of rows under any loss."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from downslope.costs.losses import Derivatives, Loss
from downslope.rows.doubled import Doubled, Floats
from downslope.rows.median import Histogram, Window
from downslope.rows.sums import Precision, Weighing
from downslope.rows.tasks import gradient_sums, moment_sums, predictions
from downslope.tables.schema import Block


@dataclass(frozen=True)
class Totals:
    """Weighted sums over some rows, at one point. Adding two gives those of both sets of rows."""

    loss: float
    slope_squared: float
    residual_squared: float
    curved_size: float
    """Of curvature·h²."""
    least_margin: float
    """The least prediction on the side of its label: above 0, the classes are separated."""
    result: Any
    """The gradient's sums, or the moments'."""

    @classmethod
    def of(cls, h: Floats, y: Floats, at: Derivatives, weights: Floats | None, result: Any) -> Self:
        def total(values: Floats) -> float:
            return np.sum(values if weights is None else weights * values)

        margin = float(np.min((2 * y - 1) * h, initial=np.inf))
        return cls(total(at.value), total(at.slope**2), total((h - y) ** 2), total(at.curvature * h**2), margin, result)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.loss + other.loss,
            self.slope_squared + other.slope_squared,
            self.residual_squared + other.residual_squared,
            self.curved_size + other.curved_size,
            min(self.least_margin, other.least_margin),
            self.result + other.result,
        )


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
        return Totals.of(h, y, derivatives, self.weighing.weights(chunk), result)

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
