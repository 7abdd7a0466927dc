"""A method is a direction and a step size."""

import math

import numpy as np

from downslope.rows.doubled import ROUNDING, Floats

MOMENTUM = 0.9


def steepest(theta: Floats, gradient: Floats) -> Floats:
    return gradient


class Momentum:
    """Polyak's heavy ball: v := β·v + gradient."""

    def __init__(self) -> None:
        self.velocity: Floats | float = 0.0

    def __call__(self, theta: Floats, gradient: Floats) -> Floats:
        self.velocity = MOMENTUM * self.velocity + gradient
        return self.velocity


class Adam:
    """Kingma and Ba: the running mean of the gradient over its running root mean square."""

    def __init__(self) -> None:
        self.mean: Floats | float = 0.0
        self.square: Floats | float = 0.0
        self.count = 0

    def __call__(self, theta: Floats, gradient: Floats) -> Floats:
        self.count += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient**2
        return self.mean / (1 - 0.9**self.count) / (np.sqrt(self.square / (1 - 0.999**self.count)) + 1e-8)


class FixedRate:
    def __init__(self, rate: float) -> None:
        self.rate = rate

    def accepts(self, before: float, after: float) -> bool:
        return True


class WatchedRate:
    """The tutorials' advice: if the cost rises, take the step back and lower the rate, as in 1, 0.3, 0.1, 0.03."""

    def __init__(self, at_least: float) -> None:
        self._rung = math.ceil(2 * math.log10(at_least))
        self._set_rate()

    def _set_rate(self) -> None:
        self.rate = float(f"{3 if self._rung % 2 else 1}e{self._rung // 2}")

    def accepts(self, before: float, after: float) -> bool:
        if after <= before + 8 * ROUNDING * abs(before) or not self.rate:
            return True
        self._rung -= 1
        self._set_rate()
        return False


class AnnealedRate:
    """For methods whose cost jitters: halve the rate when no new low has come for a while, then wait longer."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._lowest, self._waited, self._patience = math.inf, 0, 50.0

    def accepts(self, before: float, after: float) -> bool:
        self._lowest, self._waited = (after, 0) if after < self._lowest else (self._lowest, self._waited + 1)
        if self._waited >= self._patience:
            self.rate, self._waited, self._patience = self.rate / 2, 0, 1.5 * self._patience
        return True
