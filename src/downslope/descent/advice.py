"""What to say of a textbook descent that fell short: how far off it is, why, and what to change."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.descent.loop import Status, Step
from downslope.descent.methods import TEXTBOOK, Method
from downslope.descent.settings import Settings
from downslope.messages import InputError, Message
from downslope.rows.doubled import Doubled, Floats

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

    @property
    def is_narrow(self) -> bool:
        return self.steepest > _NARROW * self.flattest

    def stable_rate(self, method: Method) -> float:
        return method.stable_rate(self.steepest_at_minimum or self.steepest)

    def advice(self, settings: Settings, last: Step, status: Status, error: float) -> list[Message]:
        found = self._on_rate(settings, last, status, error)
        if self.is_narrow:
            ratio = self.steepest / max(self.flattest, self.steepest * 1e-32)
            found.append(Message("verdict.correlated" if settings.standardize else "verdict.badly_scaled", ratio=ratio))
        return found

    def _on_rate(self, settings: Settings, last: Step, status: Status, error: float) -> list[Message]:
        method, rate = TEXTBOOK[settings.method], last.rate
        limit = self.stable_rate(method)
        jitter = [Message(method.jitter)] if method.jitter else []
        if limit == math.inf:
            return jitter
        if settings.rate is None and last.number == 0:
            return []
        good = _rounded_down(method.good / self.steepest, 1)
        rates = {"rate": rate, "good": good, "limit": _rounded_down(limit, 3)}
        if rate > limit:
            return [Message("verdict.rate_too_large", **rates)]
        if method.uses_mini_batches and status is Status.DIVERGED:
            return [Message("verdict.sgd_unstable", rate=rate, good=_rounded_down(rate / 10, 1))]
        # Only plain steps on a quadratic cost can be foretold.
        is_foreseeable = settings.method == "batch" and not self.steepest_at_minimum
        if is_foreseeable and rate * (self.steepest + self.flattest) > 2 and rate > 0.9 * limit:
            return [Message("verdict.oscillates", **rates)]
        steps_left = self._steps_left(rate, error, settings.tol) if is_foreseeable else []
        # With half of the digits gained, most of the steps are behind it, however small the rate.
        if settings.rate is not None and rate < good / 5 and error > math.sqrt(settings.tol):
            return [Message("verdict.rate_too_small", **rates), *steps_left]
        return jitter + steps_left

    def _steps_left(self, rate: float, error: float, tol: float) -> list[Message]:
        shrink = max(abs(1 - rate * self.flattest), abs(1 - rate * self.steepest), 1e-3)
        if self.is_narrow or not (shrink < 1 and tol < error < math.inf):
            return []
        more = math.log(tol / error) / math.log(shrink)
        return [Message("verdict.more_steps", count=math.ceil(_rounded_down(more, 2)))] if more >= 1 else []


def furthest_coefficient(coordinates: Coordinates, point: Doubled, minimum: Doubled) -> list[Message]:
    """The error bound measures all coefficients together. One with a small effect can be much further off than that."""
    basis = coordinates.basis
    reached, best = (coordinates.uncentred(each).high * basis.units for each in (point, minimum))
    gaps = np.nan_to_num(np.abs(reached - best) / np.maximum(np.abs(reached), np.abs(best)))
    place = int(gaps.argmax())
    if not gaps[place]:
        return []
    digits = int(np.clip(3 - math.log10(gaps[place]), 4, 17))
    name = basis.terms.names[place - 1] if place else Message("summary.intercept")
    values = {"value": f"{reached[place] + 0:.{digits}g}", "best": f"{best[place] + 0:.{digits}g}"}
    return [Message("verdict.furthest", name=name, **values)]
