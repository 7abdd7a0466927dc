"""A model's error on some rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from downslope.rows.doubled import Floats


@dataclass(frozen=True)
class Score:
    """Weighted sums over the rows. Adding two gives the score of both sets of rows."""

    rows: int = 0
    weight: float = 0.0
    mean: float = 0.0
    variation: float = 0.0
    """Of the target about `mean`."""
    squared_error: float = 0.0
    absolute_error: float = 0.0

    @classmethod
    def of(cls, target: Floats, prediction: Floats, weights: Floats | None) -> Self:
        shares = np.ones(len(target)) if weights is None else weights.astype(np.float64)
        if not shares.any():
            return cls()
        mean, error = float(shares @ target / shares.sum()), target - prediction
        sums = shares @ (target - mean) ** 2, shares @ error**2, shares @ np.abs(error)
        return cls(int(np.count_nonzero(shares)), float(shares.sum()), mean, *map(float, sums))

    def __add__(self, other: "Score") -> "Score":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        return Score(
            self.rows + other.rows,
            weight,
            self.mean + share * gap,
            self.variation + other.variation + self.weight * share * gap * gap,  # Chan's update
            self.squared_error + other.squared_error,
            self.absolute_error + other.absolute_error,
        )

    def measures(self) -> dict[str, float]:
        mean_square = self.squared_error / self.weight
        return {
            "rmse": math.sqrt(mean_square),
            "mae": self.absolute_error / self.weight,
            "r_squared": 1 - self.squared_error / self.variation if self.variation else math.nan,
            "cost": mean_square / 2,
        }
