"""What depends on what: redundant columns, nearly dependent ones, and a target that the columns give exactly."""

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.costs.squared import SquaredCost
from downslope.descent.settings import Outcome
from downslope.messages import Message, first_few
from downslope.rows.basis import Indices
from downslope.rows.doubled import Floats

_NOTABLE_INFLATION = 10  # times the standard error of an unrelated column: a variance inflation factor of 100


def _parts(squared: SquaredCost, coordinates: Coordinates, combination: Floats, rounding: float) -> Indices:
    """The terms that really take part in a combination, beyond what `rounding` could have put there."""
    shares = np.abs(squared.basis.uncentred(combination)) * coordinates.spreads
    return np.flatnonzero(shares > max(1e-8 * shares.max(), min(100 * rounding, shares.max() / 2)))


def redundant_terms(squared: SquaredCost, coordinates: Coordinates) -> dict[str, Message]:
    terms, resolution, reasons = squared.basis.terms, squared.resolution()[:-1], {}
    for term, combination in squared.factor.redundant.items():
        rounding = float(resolution @ np.abs(combination))
        others = [
            terms.names[other - 1] for other in _parts(squared, coordinates, combination, rounding) if other < term
        ]
        raw_size = np.abs(squared.basis.uncentred(np.abs(combination)))[0] + 1
        needs_intercept = abs(squared.basis.uncentred(combination)[0]) > 1e-8 * raw_size
        if others:
            parts = [Message("remarks.the_intercept")] * bool(needs_intercept) + first_few(others)
            reasons[terms.names[term - 1]] = Message("remarks.redundant", parts=parts)
        else:
            reasons[terms.names[term - 1]] = Message("remarks.constant" if terms.intercept else "remarks.all_zero")
    return reasons


def near_dependence(squared: SquaredCost, coordinates: Coordinates) -> Message | None:
    """Columns that the others almost give. Powers or levels of one column alone are not worth a remark."""
    terms, whitener = squared.basis.terms, squared.factor.whitener
    sizes = (squared.moments.spreads if terms.intercept else squared.moments.norms)[1 : squared.size]
    inflation = np.sqrt(np.einsum("ij,ij->i", whitener[1:], whitener[1:])) * sizes
    involved = np.flatnonzero(inflation > _NOTABLE_INFLATION)
    if len({terms.sources[term + 1] for term in involved}) < 2:
        return None
    names = [terms.names[term] for term in involved]
    return Message("remarks.nearly_dependent", names=first_few(names), factor=float(f"{inflation.max():.2g}"))


def exact_fit(squared: SquaredCost, coordinates: Coordinates, outcome: Outcome, target: str) -> Message | None:
    """The target is itself redundant: what is left of it is within the rounding of the values."""
    if squared.moments.rows == len(squared.factor.kept):
        return Message("remarks.saturated", count=squared.moments.rows)
    point = outcome.point.high
    rounding = float(squared.resolution() @ np.abs(np.append(point, 1)))
    if np.sqrt(2 * outcome.cost) > rounding:
        return None
    names = [squared.basis.terms.names[term - 1] for term in _parts(squared, coordinates, point, rounding)]
    if not names:
        return Message("remarks.constant_target", target=target)
    return Message("remarks.exact_fit", count=len(names), names=first_few(names), target=target)
