"""Losses. Each gives, for every row, its value and its first two derivatives by the prediction h."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from downslope.rows.doubled import Floats

LOSSES = ("squared", "huber", "logistic")
NORMAL_QUARTILE = 0.6744897501960817
HUBER_TUNING = 1.345
"""In robust standard deviations. It costs 5% of the efficiency when the errors are normal."""


class Derivatives(NamedTuple):
    value: Floats
    slope: Floats
    curvature: Floats
    """Above 0, even where the loss is straight, so that every row has a say in the metric."""


class Loss(Protocol):
    def __call__(self, h: Floats, y: Floats) -> Derivatives: ...


def squared(h: Floats, y: Floats) -> Derivatives:
    residual = h - y
    return Derivatives(residual**2 / 2, residual, np.ones_like(residual))


@dataclass(frozen=True)
class Huber:
    """½r² up to the threshold δ, and δ·(|r| − δ/2) beyond it."""

    threshold: float
    damping: float = 1.0
    """The curvature granted beyond the threshold, as a share of δ/|r|, at which a full step can never overshoot."""

    def __call__(self, h: Floats, y: Floats) -> Derivatives:
        residual = h - y
        slope, size = np.clip(residual, -self.threshold, self.threshold), np.abs(residual)
        beyond = self.damping * self.threshold / np.maximum(size, self.threshold)
        return Derivatives(slope * (residual - slope / 2), slope, np.where(size <= self.threshold, 1.0, beyond))


def sigmoid(h: Floats) -> Floats:
    small = np.exp(-np.abs(h))
    chance: Floats = np.where(h >= 0, 1.0, small) / (1 + small)
    return chance


def logistic(h: Floats, y: Floats) -> Derivatives:
    """log(1 + e^h) − y·h for y of 0 or 1, in a form that neither overflows nor cancels."""
    sign = 1 - 2 * y
    wrongness = sign * h
    small = np.exp(-np.minimum(np.abs(h), 230))
    larger_chance = 1 / (1 + small)
    smaller_chance = small * larger_chance
    slope = sign * np.where(wrongness > 0, larger_chance, smaller_chance)
    return Derivatives(np.maximum(wrongness, 0) + np.log1p(small), slope, larger_chance * smaller_chance)


@dataclass(frozen=True)
class Objective:
    """Σ w·loss / Σ w + l1·‖Dθ‖₁ + (l2/2)·‖Dθ‖², in the user's units."""

    loss: str = "squared"
    l1: float = 0.0
    l2: float = 0.0
    raw_penalty: bool = False
    threshold: float | None = None
    """Huber's δ. None lets it follow the residuals."""

    @property
    def is_penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    @property
    def is_least_squares(self) -> bool:
        return self.loss == "squared" and not self.is_penalised
