"""Why a textbook descent diverged or crawled, read from the shape of the cost, and what to change."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from downslope.descent.history import History
from downslope.descent.loop import Status
from downslope.descent.methods import MOMENTUM
from downslope.descent.settings import Settings
from downslope.messages import InputError, Message
from downslope.rows.doubled import Floats

_NARROW = 2000  # at this ratio of curvatures, even the best rate needs about 20,000 steps


def _rounded_down(value: float, digits: int) -> float:
    """So that a printed rate is still on the safe side."""
    unit = 10.0 ** (math.floor(math.log10(value)) - digits + 1)
    return float(f"{math.floor(value / unit * (1 + 1e-12)) * unit:.{digits}g}")


@dataclass(frozen=True)
class Valley:
    """The curvatures of a quadratic cost: the extreme eigenvalues of XᵀX/m, and its diagonal."""

    steepest: float
    flattest: float
    mean_curvature: float
    least_own_curvature: float
    steepest_at_minimum: float | None = None
    """Set for a cost that is not quadratic. The other figures are then the most that its curvature can be."""

    @classmethod
    def of(cls, root: Floats) -> Self:
        own = np.einsum("ij,ij->j", root, root)
        if not len(root):
            return cls(1, 1, 1, 1)
        if not 1e-290 < own.max() < 1e290:
            raise InputError("fit.out_of_range")
        values = np.linalg.svd(root, compute_uv=False) ** 2
        return cls(float(values[0]), float(values[-1]), float(own[own > 0].mean()), float(own[own > 0].min()))

    def stable_rate(self, method: str) -> float:
        """A step multiplies the error along the steepest direction by 1 − α·λmax, which must stay above −1."""
        return {"momentum": 2 * (1 + MOMENTUM), "adam": math.inf}.get(method, 2) / (
            self.steepest_at_minimum or self.steepest
        )

    def advice(self, settings: Settings, history: History, status: Status, error: float) -> tuple[Message, ...]:
        found = [self._on_rate(settings, history, status, error)]
        if self.steepest > _NARROW * self.flattest:
            ratio = self.steepest / max(self.flattest, self.steepest * 1e-32)
            found.append(Message("verdict.correlated" if settings.standardize else "verdict.badly_scaled", ratio=ratio))
        return tuple(filter(None, found))

    def _on_rate(self, settings: Settings, history: History, status: Status, error: float) -> Message | None:
        method, rate, limit = settings.method, float(history.rate[-1]), self.stable_rate(settings.method)
        if method == "adam":
            return Message("verdict.adam_jitters")
        good = _rounded_down((0.3 if method == "sgd" else 1) / self.steepest, 1)
        if settings.rate is None and history.step[-1] == 0:
            return None
        if rate > limit:
            return Message("verdict.rate_too_large", rate=rate, limit=_rounded_down(limit, 3), good=good)
        if method == "sgd" and status is Status.DIVERGED:
            return Message("verdict.sgd_unstable", rate=rate, good=_rounded_down(rate / 10, 1))
        if settings.rate is not None and rate < good / 5:
            return Message("verdict.rate_too_small", rate=rate, good=good, limit=_rounded_down(limit, 3))
        if method == "sgd":
            return Message("verdict.sgd_jitters")
        if self.steepest_at_minimum:
            return None
        if method == "batch" and rate * (self.steepest + self.flattest) > 2 and rate > 0.9 * limit:
            return Message("verdict.oscillates", rate=rate, limit=_rounded_down(limit, 3), good=good)
        if method == "batch" and self.steepest <= _NARROW * self.flattest and settings.tol < error < math.inf:
            shrink = max(abs(1 - rate * self.flattest), abs(1 - rate * self.steepest), 1e-3)
            more = math.log(settings.tol / error) / math.log(shrink) if shrink < 1 else 0
            return Message("verdict.more_steps", count=math.ceil(_rounded_down(more, 2))) if more >= 1 else None
        return None
