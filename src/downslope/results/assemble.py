"""From the end of a descent to the record of a fit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from downslope.costs.coordinates import Coordinates
from downslope.costs.squared import SquaredCost
from downslope.descent.loop import Status
from downslope.descent.settings import Outcome, Settings
from downslope.messages import InputError, Message
from downslope.results import dependence
from downslope.results.diagnostics import diagnose
from downslope.results.inference import MOST_TERMS, has_constant, infer, null_cost
from downslope.results.model import LinearModel
from downslope.results.record import Inference, Record
from downslope.rows.doubled import ROUNDING, Floats
from downslope.tables.schema import Schema

_CANCELLATION = 100  # float64 may lose two digits of a prediction; beyond that it is made in double-double


@dataclass(frozen=True)
class Origin:
    """Where the rows came from."""

    schema: Schema
    rows_dropped: int
    left_out: Mapping[str, Message]
    notes: tuple[Message, ...]
    locate: Callable[[int], Message]


@dataclass(frozen=True)
class _Equation:
    """The coefficients in the user's units, and what rounding them to float64 does."""

    theta: Floats
    miss: float
    """The relative error that it adds to the prediction at the column means."""
    cancellation: float
    """The size of the equation's terms, over the target's spread."""
    level: float
    """The size of the predictions, likewise."""


def _equation(coordinates: Coordinates, outcome: Outcome, tol: float) -> _Equation:
    basis, spread = coordinates.basis, coordinates.target_spread
    exact, means = coordinates.uncentred(outcome.point), basis.uncentred_products(coordinates.means)
    level = max(abs(coordinates.level(outcome.point.high)), spread)
    miss = float(exact.low @ means)
    if abs(miss) > tol * level / 4 and basis.terms.intercept and basis.terms.degree == 1:
        # Huge slopes that cancel: let the intercept make up for their rounding.
        exact[0] = exact[0] + float(exact.low[1:] @ means[1:])
        miss = float(exact.low[0])
    size = float(np.abs(exact.high) @ np.hypot(means, coordinates.spreads))
    return _Equation(exact.high * basis.units, abs(miss) / level, size / spread, level / spread)


def _inference_and_remarks(
    squared: SquaredCost, coordinates: Coordinates, outcome: Outcome, std_errors: str | None, origin: Origin
) -> tuple[Inference | None, list[Message | None]]:
    exact = dependence.exact_fit(squared, coordinates, outcome, origin.schema.target.name)
    if std_errors is None or squared.moments.rows == len(squared.factor.kept):
        return None, [exact]
    if squared.size - 1 > MOST_TERMS:
        return None, [exact, Message("remarks.too_wide", count=squared.size - 1, limit=MOST_TERMS)]
    diagnostics = [] if exact else diagnose(squared, outcome, std_errors == "robust", origin.locate)
    return infer(squared, outcome, std_errors, exact is not None), [exact, *diagnostics]


def assemble(
    squared: SquaredCost,
    coordinates: Coordinates,
    outcome: Outcome,
    settings: Settings,
    std_errors: str | None,
    origin: Origin,
) -> Record:
    basis, moments, history = squared.basis, squared.moments, outcome.history
    equation, bound = _equation(coordinates, outcome, settings.tol), outcome.error_bound
    theta, cost = equation.theta, coordinates.cost(outcome.cost)
    if settings.method != "auto" and not settings.standardize:
        theta = np.append(np.zeros(coordinates.first), history.theta[-1])
    theta[list(squared.factor.redundant)] = 0
    if settings.method == "auto":  # the last entry takes in the polish that was too small to count as a step
        history.cost[-1] = cost
        if history.step[-1] and not settings.standardize:
            history.theta[-1] = theta[coordinates.first :]

    inference, remarks = None, [dependence.near_dependence(squared, coordinates)]
    if outcome.status is Status.CONVERGED:
        lost = (theta == 0) & (basis.uncentred(outcome.point.high) != 0) & (basis.units < 1e-290)
        if not np.isfinite(theta).all() or not math.isfinite(cost) or lost.any():
            raise InputError("fit.out_of_range")
        inference, more = _inference_and_remarks(squared, coordinates, outcome, std_errors, origin)
        remarks += more
        # The bound covers the printed equation too, unless float64 cannot hold that. It then covers `predict`.
        holds = bound + equation.miss <= settings.tol
        bound += equation.miss if holds else 0
        if not holds or ROUNDING * equation.cancellation > settings.tol * equation.level:
            remarks.append(Message("remarks.equation_cancels", error=ROUNDING * equation.cancellation))
    else:
        bound += equation.miss

    baseline, residual_df = null_cost(squared), moments.rows - len(squared.factor.kept)
    unexplained = outcome.cost / baseline if baseline > 0 else math.nan
    adjustment = (moments.rows - has_constant(squared)) / residual_df if residual_df else math.nan
    cancels = np.abs(outcome.point.high) @ moments.norms[: squared.size] > _CANCELLATION * coordinates.target_spread
    return Record(
        schema=origin.schema,
        model=LinearModel(basis, outcome.point, bool(cancels)),
        ranges=np.array([moments.low[:-1], moments.high[:-1]]),
        theta=theta,
        standardised_theta=history.theta[-1] if settings.standardize else None,
        equation_digits=int(np.clip(np.log10(np.nan_to_num(equation.cancellation) + 1) + 4, 6, 17))
        if outcome.status is Status.CONVERGED
        else 7,
        method=settings.method,
        status=outcome.status,
        limit=outcome.limit,
        steps=int(history.step[-1]),
        error_bound=float(bound) if math.isfinite(bound) else None,
        max_stable_rate=outcome.max_stable_rate,
        cost=float(cost),
        r_squared=1 - unexplained,
        adjusted_r_squared=1 - unexplained * adjustment,
        rows_used=moments.rows,
        rows_dropped=origin.rows_dropped,
        dropped={**origin.left_out, **dependence.redundant_terms(squared, coordinates)},
        advice=outcome.advice,
        notes=origin.notes,
        remarks=tuple(filter(None, remarks)),
        inference=inference,
    )
