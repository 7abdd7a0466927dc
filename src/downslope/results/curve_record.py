"""From the end of a hypothesis's descent to the record of its fit."""

import math
from functools import partial

import numpy as np

from downslope.costs.hypothesis_cost import HypothesisCost, Tangent, triangle
from downslope.descent.nonconvex.curve import Curve
from downslope.descent.nonconvex.curve_starts import Trials
from downslope.descent.nonconvex.places import Place, Run
from downslope.messages import Message
from downslope.results.assemble import Origin
from downslope.results.curve_model import CurveModel
from downslope.results.record import Inference, Record
from downslope.rows.doubled import Floats

_LOOSE = 1e4  # times the standard error that a parameter would have if the others were known


def named_values(names: list[str], values: Floats) -> list[str]:
    return [f"{name} = {value:.6g}" for name, value in zip(names, values, strict=True)]


def _inference(cost: HypothesisCost, tangent: Tangent, kind: str) -> Inference:
    """The linear fit's formulas, with ∂h/∂θ for the columns."""
    rows, whitener = cost.extent.rows, tangent.whitener
    residual_df = rows - tangent.rank
    exact = math.sqrt(2 * tangent.cost) <= 4 * cost.rounding(tangent)
    root = whitener * math.sqrt(2 * tangent.cost / residual_df)
    if kind == "robust" and not exact:
        meat = cost.rows.reduce(partial(triangle, cost.hypothesis, tangent.theta, robust=True)).root[:, :-1]
        root = whitener @ (meat @ whitener).T / cost.extent.weight * math.sqrt(rows / residual_df)  # HC1
    errors = np.hypot.reduce(np.abs(root), axis=1)
    errors[tangent.undetermined] = np.nan
    residual_sd = math.sqrt(2 * tangent.cost * cost.extent.weight / residual_df)
    padded = np.vstack([np.zeros(root.shape[1]), root])  # a record's entry 0 is the intercept, of which there is none
    return Inference(kind, np.append(np.nan, errors), padded, residual_sd, residual_df, 0, math.nan, exact)


def _on_parameters(cost: HypothesisCost, tangent: Tangent) -> list[Message]:
    names = np.array(cost.hypothesis.names)
    if len(tangent.undetermined):
        return [Message("hypothesis.undetermined", names=names[tangent.undetermined].tolist())]
    loose = tangent.sensitivities * tangent.effects > _LOOSE
    return [Message("hypothesis.loose", names=names[loose].tolist())] if loose.any() else []


def _on_starts(trials: Trials, names: list[str]) -> list[Message]:
    best, equals, count = trials.best, trials.equals, len(trials.runs)
    if count == 1:
        return []
    if best.place is not Place.MINIMUM:
        return [Message("hypothesis.no_start_settled", count=count)]
    remarks = [Message("hypothesis.starts", count=count, agreeing=len(equals))]
    highest_equal = max(run.cost for run in equals)
    if worse := [run.cost for run in trials.runs if run.place is Place.MINIMUM and run.cost > highest_equal]:
        remarks.append(Message("hypothesis.starts_disagree", count=len(worse), cost=min(worse), best=best.cost))
    twin = next((run for run in equals if np.any(np.abs(run.point - best.point) > 1e-5 * best.sizes)), None)
    if twin and not best.involved:
        remarks.append(Message("hypothesis.twin", values=named_values(names, twin.point)))
    return remarks


def _advice(run: Run, names: list[str], method: str) -> list[Message]:
    if run.place is Place.MINIMUM:
        evidence = Message("hypothesis.minimum" if method == "auto" else "hypothesis.reached", error=run.error)
        return [evidence, *run.advice]
    if run.place in (Place.STOPPED, Place.DIVERGED):
        return list(run.advice)
    return [Message(f"hypothesis.{run.place}", names=[names[place] for place in run.involved], error=run.error)]


def curve_record(curve: Curve, run: Run, trials: Trials | None, std_errors: str | None, origin: Origin) -> Record:
    cost, hypothesis, extent = curve.cost, curve.cost.hypothesis, curve.cost.extent
    inference = None
    rank = len(hypothesis.names)
    remarks = _on_starts(trials, hypothesis.names) if trials else []
    if trials and len(trials.runs) > 1 and (curve.settings.method != "auto" or run.limit):
        remarks.append(Message("hypothesis.started_from", values=named_values(hypothesis.names, run.history.theta[0])))
    if run.place is Place.MINIMUM:
        tangent = cost.tangent(run.point)
        rank = tangent.rank
        remarks = [*_on_parameters(cost, tangent), *remarks]
        if extent.rows == rank:
            remarks.append(Message("remarks.saturated", count=rank))
        elif std_errors:
            inference = _inference(cost, tangent, std_errors)
            if inference.exact_fit:
                remarks.append(Message("hypothesis.exact_fit"))
        if extent.spread and 2 * run.cost > extent.spread**2 * (1 + 1e-6):
            remarks.append(Message("hypothesis.worse_than_mean"))
    unexplained = 2 * run.cost / extent.spread / extent.spread if extent.spread else math.nan
    return Record(
        schema=origin.schema,
        model=CurveModel(hypothesis, run.point.copy()),
        ranges=np.array([extent.low, extent.high], dtype=np.float64),
        theta=np.append(0, run.point),
        standardised_theta=None,
        equation_digits=9,
        method=curve.settings.method,
        status=run.status,
        limit=run.limit,
        steps=run.steps,
        error_bound=None,
        max_stable_rate=run.max_stable_rate,
        cost=run.cost,
        r_squared=1 - unexplained,
        adjusted_r_squared=1 - unexplained * (extent.rows - 1) / (extent.rows - rank or math.nan),
        rows_used=extent.rows,
        rows_dropped=origin.rows_dropped,
        dropped=dict(origin.left_out),
        advice=tuple(_advice(run, hypothesis.names, curve.settings.method)),
        notes=(*origin.notes, *hypothesis.notes),
        remarks=tuple(remarks),
        inference=inference,
    )
