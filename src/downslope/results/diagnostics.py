"""Remarks on what would mislead, from the residuals of a sample of rows. They cost no pass."""

from collections.abc import Callable

import numpy as np

from downslope.costs.squared import SquaredCost
from downslope.descent.settings import Outcome
from downslope.messages import Message
from downslope.results.inference import Residuals
from downslope.rows.doubled import Floats

_WHOLE_INPUT_VALUES = 2_000_000
_FEWEST_ROWS = 12
_CHI_SQUARED = 12.0  # one degree of freedom, p = 0.0005: a remark should not appear by chance
_NOTABLE_RATIO = 1.2
_NOTABLE_CORRELATION = 0.3


def sample_size(width: int) -> int:
    """How many rows the diagnostics look at, when they cannot look at all."""
    return int(np.clip(400_000 // width, 1000, 20_000))


def _correlation(a: Floats, b: Floats) -> float:
    a, b = a - a.mean(), b - b.mean()
    size = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / size) if size > 0 else 0.0


def _unequal_variance(
    errors: Floats, fitted: Floats, leverage: Floats, pulls: Floats, names: list[str]
) -> Message | None:
    """Koenker's test says whether the variance is unequal; White's error over the classical, whether it matters."""
    squares, shares = errors**2, pulls**2
    if len(errors) * max(_correlation(squares, fitted) ** 2, _correlation(squares, leverage) ** 2) < _CHI_SQUARED:
        return None
    shares /= shares.sum(axis=0)
    ratios = np.sqrt(squares @ shares / squares.mean())
    rests_on_many_rows = np.sum(shares**2, axis=0) < 0.2
    departure = np.where(rests_on_many_rows, np.abs(np.log(ratios)), 0)
    # An error that is too small misleads more than one that is too large.
    too_small = np.where(ratios > _NOTABLE_RATIO, departure, 0)
    worst = int(np.argmax(too_small if too_small.any() else departure))
    if departure[worst] < np.log(_NOTABLE_RATIO):
        return None
    return Message("remarks.unequal_variance", name=names[worst], ratio=float(ratios[worst]))


def _serial_correlation(errors: Floats, positions: Floats, whole: bool) -> Message | None:
    neighbours = np.flatnonzero(whole | (np.diff(positions) == 1))
    if len(neighbours) < _FEWEST_ROWS:
        return None
    correlation = _correlation(errors[neighbours], errors[neighbours + 1])
    if abs(correlation) < _NOTABLE_CORRELATION or len(neighbours) * correlation**2 < _CHI_SQUARED:
        return None
    return Message("remarks.serial_correlation", correlation=correlation)


def _driving_row(errors: Floats, leverage: Floats, variance: float, count: int) -> int | None:
    """The row whose Cook's distance is largest, if that exceeds 1, or one that the fit is bound to pass through."""
    slack = np.maximum(1 - leverage, 1e-12)
    distance = np.where(slack < 1e-4, np.inf, errors**2 * leverage / (count * variance * slack**2))
    return int(np.argmax(distance)) if distance.max() > 1 else None


def diagnose(squared: SquaredCost, outcome: Outcome, robust: bool, locate: Callable[[int], Message]) -> list[Message]:
    basis, moments, factor = squared.basis, squared.moments, squared.factor
    count = len(factor.kept)
    if not count or moments.rows < max(2 * count, 6):
        return []
    small = moments.rows * squared.size <= _WHOLE_INPUT_VALUES
    sample = squared.passes.rows.sample(2**62 if small else sample_size(squared.size))
    if len(sample) < 6:
        return []
    weights = squared.passes.weighing.weights(sample)
    roots = np.ones(len(sample)) if weights is None else np.sqrt(weights)
    errors = Residuals(squared.passes.weighing, outcome.point, factor.exact)(sample) * roots
    whitened = basis.combine(sample, factor.whitener) * roots[:, None]
    leverage = np.einsum("ij,ij->i", whitened, whitened) / moments.weight
    whole = len(sample) == moments.rows

    found = [_serial_correlation(errors, np.asarray(sample.positions, dtype=float), whole)]
    if not robust:
        pulls = whitened @ basis.uncentred(factor.whitener)[factor.kept].T  # each row's part in each coefficient
        names = [basis.terms.names[term - 1] if term else str(Message("summary.intercept")) for term in factor.kept]
        found.insert(0, _unequal_variance(errors, basis.combine(sample, outcome.point.high), leverage, pulls, names))
    row = _driving_row(errors, leverage, 2 * outcome.cost * moments.weight / (moments.rows - count), count)
    if row is not None:
        found.append(Message("remarks.driving_row", place=locate(int(sample.positions[row]))))
    remarks = [remark for remark in found if remark]
    return (
        remarks if whole else [Message("remarks.on_a_sample", remark=remark, count=len(sample)) for remark in remarks]
    )
