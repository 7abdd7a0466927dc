"""What a fit says beyond its coefficients, for each kind of objective: R², inference, dropped terms and remarks."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from downslope.costs.by_rows import RowLoss
from downslope.costs.losses import Huber, Objective
from downslope.costs.smooth import SquaredSmooth
from downslope.costs.sparse import SparseLoss
from downslope.costs.squared import SquaredCost
from downslope.descent.general import Solution
from downslope.descent.loop import Status
from downslope.descent.settings import Outcome
from downslope.messages import Message
from downslope.results import dependence
from downslope.results.diagnostics import diagnose
from downslope.results.inference import MOST_TERMS, has_constant, infer, infer_for_loss, null_cost
from downslope.results.record import Inference
from downslope.rows.passes import Marginals


class Findings(NamedTuple):
    objective: Objective
    marginals: Marginals
    r_squared: float
    adjusted_r_squared: float
    dropped: dict[int, Message]
    inference: Inference | None
    remarks: list[Message | None]


def _too_wide(size: int) -> Message | None:
    return Message("remarks.too_wide", count=size - 1, limit=MOST_TERMS) if size - 1 > MOST_TERMS else None


def of_least_squares(
    squared: SquaredCost,
    outcome: Outcome,
    std_errors: str | None,
    target: str,
    locate: Callable[[int], Message],
) -> Findings:
    moments, terms = squared.moments, squared.basis.terms
    residual_df = moments.rows - len(squared.factor.kept)
    inference, remarks = None, [dependence.near_dependence(squared)]
    if outcome.status is Status.CONVERGED:
        remarks.append(exact := dependence.exact_fit(squared, outcome, target))
        if std_errors and residual_df:
            remarks.append(too_wide := _too_wide(squared.size))
            if not too_wide:
                remarks += [] if exact else diagnose(squared, outcome, std_errors == "robust", locate)
                inference = infer(squared, outcome, std_errors, exact is not None)
    unexplained = outcome.cost / (null_cost(moments, terms, squared.factor) or math.nan)
    adjusted = unexplained * (moments.rows - has_constant(moments, terms, squared.factor)) / (residual_df or math.nan)
    dropped = dependence.redundant_terms(squared)
    return Findings(Objective(), moments, 1 - unexplained, 1 - adjusted, dropped, inference, remarks)


def of_any_objective(solution: Solution, objective: Objective, std_errors: str | None) -> Findings:
    outcome, smooth, coordinates = solution
    terms, point, loss = coordinates.basis.terms, outcome.point.high, smooth.loss
    if isinstance(smooth, SquaredSmooth):
        marginals: Marginals = smooth.quadratic.moments
        mean_loss = squared_cost = smooth.quadratic.at(point).cost
    else:
        assert isinstance(smooth, RowLoss | SparseLoss)
        if not np.array_equal(smooth.theta, point):
            smooth.at(point)
        marginals = smooth.first.moments if isinstance(smooth, RowLoss) else smooth.rows.marginals
        mean_loss, _, squared_cost = smooth.totals.sums[:3] / marginals.weight * [1, 1, 0.5]
    if objective.loss == "logistic":  # McFadden's R²: against the loss of predicting the share of each label
        share = smooth.label_share if has_constant(marginals, terms) else 0.5  # type: ignore[union-attr]
        r_squared = 1 + mean_loss / (share * math.log(share) + (1 - share) * math.log1p(-share))
    else:
        r_squared = 1 - squared_cost / (null_cost(marginals, terms) or math.nan)
    follows = objective.threshold is None
    if isinstance(loss, Huber):
        objective = replace(objective, threshold=min(loss.threshold, 1e100) / coordinates.target_scale)

    inference, remarks = None, list[Message | None]()
    wanted = std_errors if outcome.status is Status.CONVERGED else None
    if isinstance(smooth, RowLoss) and isinstance(smooth.first, SquaredCost):
        dropped = dependence.redundant_terms(smooth.first)
        remarks.append(dependence.near_dependence(smooth.first))
        if wanted and marginals.rows > len(smooth.kept):
            remarks.append(too_wide := _too_wide(terms.size))
            # Huber's classical formula takes every row's clipped residual to be alike, which weights deny.
            kind = (
                "robust" if isinstance(loss, Huber) and smooth.passes.rows.preview(32).weights is not None else wanted
            )
            spread = coordinates.target_spread if follows else 0
            inference = None if too_wide else infer_for_loss(smooth, smooth.first, kind, spread)
            remarks.append(None if inference or too_wide else Message("remarks.threshold_too_small"))
            remarks.append(Message("remarks.mostly_exact") if inference and inference.exact_fit else None)
    else:
        reason = Message("remarks.constant" if terms.intercept else "remarks.all_zero")
        dropped = dict.fromkeys((np.flatnonzero(coordinates.spreads[1:] == 0) + 1).tolist(), reason)
        if not objective.is_penalised:
            remarks.append(Message("remarks.wide_sparse"))
    return Findings(objective, marginals, float(r_squared), math.nan, dropped, inference, remarks)
