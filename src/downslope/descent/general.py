"""Descent for every linear model but plain least squares: it picks the smooth part, the start and the method."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from downslope.costs.by_rows import RowLoss
from downslope.costs.coordinates import Coordinates
from downslope.costs.losses import Huber, Loss, Objective, logistic, squared
from downslope.costs.penalty import Standardised
from downslope.costs.quadratic import Quadratic
from downslope.costs.smooth import Smooth, SquaredSmooth
from downslope.costs.sparse import SparseLoss
from downslope.costs.squared import SquaredCost
from downslope.costs.textbook_cost import General
from downslope.descent.loop import Status
from downslope.descent.newton import descend_newton
from downslope.descent.settings import Outcome, Settings
from downslope.descent.textbook import descend_on, reference_settings
from downslope.messages import InputError
from downslope.rows.doubled import Floats
from downslope.rows.moments import Marginals
from downslope.rows.passes import Passes
from downslope.rows.sources import RowsInMemory
from downslope.rows.sums import Precision
from downslope.rows.wide_sparse import WideSparseRows

_ROWS_PER_TERM, _FEWEST_SAMPLED = 400, 10_000


class Solution(NamedTuple):
    outcome: Outcome
    smooth: Smooth
    coordinates: Coordinates


def _loss(objective: Objective, coordinates: Coordinates) -> Loss:
    if objective.loss != "huber":
        return logistic if objective.loss == "logistic" else squared
    # A threshold that will follow the residuals starts past all of them, so that the first step is least squares.
    return Huber(1e100 if objective.threshold is None else objective.threshold * coordinates.target_scale)


def _robust_size(target: Floats, centred: bool, objective: Objective) -> tuple[float, float | None]:
    """The median, and a typical distance from it. Outliers must not set the scale on which Huber's fit is judged."""
    middle = float(np.median(target)) if centred else 0.0
    distances = np.abs(target - middle)
    if not distances.any():
        return middle, objective.threshold
    typical = np.median(distances) or np.quantile(distances[distances > 0], 0.25, method="lower")
    return middle, min(float(typical), 1000 * (objective.threshold or np.inf))


def _require_both_labels(share: float, marginals: Marginals) -> None:
    if marginals.low[-1] == marginals.high[-1] or not 1e-15 < share < 1 - 1e-15:
        raise InputError("fit.one_label")


def _fit_of_a_sample(first: Quadratic, objective: Objective, start: Floats) -> Floats | None:
    """Where to head first. A sample's minimum saves the early passes, and all rows still decide the verdict."""
    size = max(_ROWS_PER_TERM * first.size, _FEWEST_SAMPLED)
    if objective.loss != "logistic" or first.moments.rows < 10 * size or start.any():
        return None
    sample = first.passes.rows.sample(size)
    if np.ptp(sample.target) == 0:
        return None
    rows = RowsInMemory([sample])
    rows.compiled = first.passes.rows.compiled
    gently_penalised = replace(objective, l2=objective.l2 or 1e-3 / len(sample))  # in case the sample separates
    quadratic = Quadratic(Passes(rows, first.passes.terms), Precision.DOUBLE)
    outcome, _, coordinates = descend_dense(quadratic, gently_penalised, Settings(tol=1e-2, steps=15), start)
    return coordinates.from_basis(outcome.point.high) if outcome.status is Status.CONVERGED else None


def descend_dense(first: Quadratic, objective: Objective, settings: Settings, start: Floats) -> Solution:
    """`first` is a `SquaredCost`, which has found the redundant terms, unless there is a penalty."""
    passes, has_labels = first.passes, objective.loss == "logistic"
    if has_labels:
        passes.weighing = replace(passes.weighing, basis=passes.basis.with_plain_target())
    spread = 1.0 if has_labels else None
    if objective.loss == "huber":
        target = passes.rows.sample(_FEWEST_SAMPLED).target.astype(np.float64)
        middle, spread = _robust_size(target, passes.terms.intercept, objective)
        passes.weighing = replace(passes.weighing, basis=passes.basis.with_target(middle, passes.basis.scale[-1]))
    coordinates = Coordinates(passes.basis, first.moments, settings.standardize, spread)
    fitted = passes.terms.fitted
    kept = first.factor.kept if isinstance(first, SquaredCost) else Standardised(coordinates).free
    start = start * np.isin(fitted, kept)
    rows = None if objective.loss == "squared" else RowLoss(first, _loss(objective, coordinates), kept)
    smooth = rows or SquaredSmooth(first)
    if rows and has_labels:
        _require_both_labels(rows.label_share, first.moments)

    hint = _fit_of_a_sample(first, objective, start) if len(kept) == len(fitted) else None
    if hint is not None:
        hint = Coordinates(passes.basis, first.moments).to_basis(hint)
    if settings.method == "auto":
        return Solution(descend_newton(smooth, coordinates, objective, settings, start, hint), smooth, coordinates)
    minimum = descend_newton(smooth, coordinates, objective, reference_settings(settings), 0 * start, hint)
    landscape = General(first, rows, coordinates, objective, kept)
    if minimum.status is Status.CONVERGED:
        landscape.measure_minimum(minimum.point.high)
    return Solution(descend_on(landscape, minimum, settings, start), smooth, coordinates)


def descend_sparse(rows: WideSparseRows, objective: Objective, settings: Settings, start: Floats) -> Solution:
    spread = 1.0 if objective.loss == "logistic" else None
    if objective.loss == "huber":
        spread = _robust_size(
            rows.target[rows.weights > 0] / rows.basis.scale[-1], rows.basis.terms.intercept, objective
        )[1]
    coordinates = Coordinates(rows.basis, rows.marginals, settings.standardize, spread)
    smooth = SparseLoss(rows, _loss(objective, coordinates))
    if objective.loss == "logistic":
        _require_both_labels(smooth.label_share, rows.marginals)
    return Solution(descend_newton(smooth, coordinates, objective, settings, start), smooth, coordinates)
