"""A fit as people read it: the equation, the coefficient table, the statistics and the verdict."""

import math
from typing import Any

import numpy as np
from rich.cells import cell_len

from downslope.descent.history import History
from downslope.descent.loop import Status
from downslope.messages import Message, plain
from downslope.results.record import Record
from downslope.results.score import MEASURES
from downslope.show.layout import Grid, Part, number

_LINE_WIDTH = 100
_EQUATION_TERMS, _TABLE_ROWS = 24, 200
_TRACE_PARAMETERS, _TRACE_ROWS = 6, 40


def equation(record: Record) -> list[str]:
    if hypothesis := record.hypothesis:
        roles = Message("hypothesis.roles", data=hypothesis.data, parameters=hypothesis.names)
        return [plain(f"{record.target} = {hypothesis.text}"), str(roles)]
    digits = record.equation_digits
    terms = [
        f"{'-' if value < 0 else '+'} {number(abs(value), digits)}·{plain(name)}"
        for name, value in zip(record.names, record.theta[1:], strict=True)
        if name not in record.dropped and (value or not record.objective.l1)
    ]
    if len(terms) > _EQUATION_TERMS:
        terms[_EQUATION_TERMS // 2 :] = ["+ …"]
    if record.has_intercept or not terms:
        terms.insert(0, number(record.theta[0], digits))
    else:
        terms[0] = terms[0].removeprefix("+ ").replace("- ", "-", terms[0].startswith("- "))
    lines = [f"{plain(record.target)} = {terms[0]}"]
    if labels := record.schema.target.levels:
        lines = [str(Message("summary.chance", target=record.target, label=labels[1])), f"h = {terms[0]}"]
    for term in terms[1:]:
        if cell_len(lines[-1] + term) >= _LINE_WIDTH:
            lines.append("   ")
        lines[-1] += f" {term}"
    return lines


def _p_value(value: float) -> str:
    return "<1e-16" if value < 1e-16 else number(value, 3)


def coefficient_table(record: Record) -> Grid:
    theta, inference, first = record.theta, record.inference, 0 if record.has_intercept else 1
    columns = {"estimate": [number(value, record.equation_digits) for value in theta]}
    if record.standardised_theta is not None:
        columns["standardised"] = [""] * first + [number(value, 7) for value in record.standardised_theta]
    if inference and not inference.exact_fit:
        reach = inference.multiplier(0.95) * inference.errors
        columns[f"{inference.kind}_error"] = [number(value, 4) for value in inference.errors]
        columns["z" if inference.normal else "t"] = [
            "" if math.isnan(t) else f"{t:.2f}" if abs(t) < 1e5 else f"{t:.2e}" for t in inference.t_values(theta)
        ]
        columns["p"] = [_p_value(value) for value in inference.p_values(theta)]
        # Enough digits to tell the two ends apart.
        digits = np.clip(np.nan_to_num(np.log10(np.abs(theta) / (reach + 1e-300) + 1), posinf=17) + 3, 4, 17).astype(
            int
        )
        columns["lower"] = list(map(number, theta - reach, digits))
        columns["upper"] = list(map(number, theta + reach, digits))
    names = [str(Message("summary.intercept")), *record.names]
    rows = [
        [name, str(Message("summary.dropped")), *[""] * (len(cells) - 1)]
        if place and name in record.dropped
        else [name, *cells]
        for place, (name, *cells) in enumerate(zip(names, *columns.values(), strict=True))
    ][first:]
    if len(rows) > _TABLE_ROWS:
        rows = _shortened(rows)
    return Grid(["", *(str(Message(f"summary.{key}")) for key in columns)], rows)


def _shortened(rows: list[list[str]]) -> list[list[str]]:
    """The first few levels of each category, so that the other columns are not buried, and at most a long page."""
    sources = [row[0].partition("[")[0] for row in rows]
    shown = [row for place, row in enumerate(rows) if place < 10 or sources[place - 10] != sources[place]][:_TABLE_ROWS]
    return [*shown, [str(Message("summary.more_rows", count=len(rows) - len(shown))), *[""] * (len(rows[0]) - 1)]]


def _near_one(value: float) -> str:
    """R², with the digits that it takes not to round up to 1."""
    return number(value, int(np.clip(2 - math.log10(max(1 - value, 1e-15)), 4, 15)) if value < 1 else 4) or "–"


def statistics(record: Record) -> list[str]:
    key = "summary.logistic_cost" if record.objective.loss == "logistic" else "summary.cost"
    lines = [Message(key, cost=number(record.cost), count=record.rows_used, r2=_near_one(record.r_squared))]
    inference = record.inference
    if inference and not (inference.exact_fit or inference.normal):
        lines.append(
            Message(
                "summary.residual_sd",
                sd=number(inference.residual_sd, 4),
                count=inference.residual_df,
                adjusted=_near_one(record.adjusted_r_squared),
            )
        )
        if inference.model_df:
            p_value = _p_value(inference.f_p_value)
            lines.append(
                Message(
                    "summary.f_test",
                    f=number(inference.f_statistic, 4),
                    model_df=inference.model_df,
                    residual_df=inference.residual_df,
                    p=p_value.replace("<", "< ") if "<" in p_value else f"= {p_value}",
                )
            )
    if record.holdout:
        measures = [" ".join(row) for row in _measures(record.holdout) if row[1]]
        lines.append(Message("summary.holdout", count=record.holdout["rows_used"], measures=measures))
    return [*_objective(record), *map(str, lines)]


def _objective(record: Record) -> list[str]:
    """What was minimised, unless it is the usual cost."""
    objective = record.objective
    if objective.is_least_squares:
        return []
    theta = "θ" if objective.raw_penalty else "Dθ"
    parts = [str(Message(f"summary.{objective.loss}_loss", threshold=number(objective.threshold or 0, 4)))]
    parts += [f"{objective.l1:g}·‖{theta}‖₁"] * bool(objective.l1) + [f"({objective.l2:g}/2)·‖{theta}‖²"] * bool(
        objective.l2
    )
    notes = [Message("summary.standardised_penalty")] * (objective.is_penalised and not objective.raw_penalty)
    notes += [Message("summary.no_p_values")] * objective.is_penalised
    if objective.l1:
        notes.append(Message("summary.zeros", count=int(np.sum(record.theta[1:] == 0)), total=len(record.names)))
    return [f"J = {' + '.join(parts)}", *map(str, notes)]


def _measures(score: dict[str, Any]) -> list[list[str]]:
    return [[str(Message(f"model.{name}")), number(score[name], 5)] for name in MEASURES if name in score]


def verdict(record: Record) -> list[str]:
    steps, bound = Message("verdict.steps", count=record.steps, method=record.method), record.error_bound
    if record.status is Status.CONVERGED:
        digits = int(np.clip(-math.log10(bound or 1e-15), 0, 15))
        lines = [Message("verdict.converged", steps=steps)]
        lines += [Message("verdict.digits", count=digits)] if bound is not None else []
        if record.optimality is not None:
            lines.append(Message("verdict.optimal", violation=max(record.optimality, 1e-16)))
    elif record.status is Status.STALLED and record.hypothesis:
        lines = [Message("hypothesis.stalled", steps=steps)]
    elif record.status is Status.NO_MINIMUM and record.hypothesis:
        lines = [Message("verdict.falls_without_end", steps=steps)]
    elif record.status is Status.STOPPED:
        lines = [Message(f"verdict.stopped_{record.limit}", steps=steps)]
    else:
        lines = [Message(f"verdict.{record.status}", steps=steps)]
    if record.status in (Status.STOPPED, Status.STALLED) and bound is not None:
        lines.append(Message("verdict.distance", error=f"{100 * bound:.3g}%" if 1e-4 < bound < 10 else f"{bound:.1e}"))
    return [str(line) for line in (*lines, *record.advice)]


def remarks(record: Record) -> list[str]:
    """What was read, what was left out, and what might mislead."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in record.dropped.items():
        by_reason.setdefault(str(reason), []).append(name)
    dropped = [Message("summary.left_out", names=names, reason=reason) for reason, names in by_reason.items()]
    if len(dropped) > 20:
        dropped[19:] = [Message("summary.more_left_out", count=sum(map(len, list(by_reason.values())[19:])))]
    return [plain(str(remark)) for remark in (*record.notes, *dropped, *record.remarks)]


def summary(record: Record) -> list[Part]:
    if record.status in (Status.DIVERGED, Status.NO_MINIMUM) or (record.hypothesis and record.status is Status.STALLED):
        return [verdict(record), [str(Message("summary.last_values"))], coefficient_table(record), statistics(record)]
    return [equation(record), coefficient_table(record), statistics(record), verdict(record)]


def score_table(record: Record, score: dict[str, Any]) -> Grid:
    title = Message("model.scored", count=score["rows_used"], target=record.target)
    return Grid([str(title), ""], _measures(score))


def _round_steps(steps: list[int]) -> list[int]:
    """Places in a long run to show: the first ten steps, the last, and round numbers between."""
    if len(steps) <= _TRACE_ROWS:
        return list(range(len(steps)))
    wanted = {*range(11), *(unit * 10**power for unit in (1, 2, 3, 5) for power in range(1, 12))}
    return [place for place, step in enumerate(steps) if step in wanted or place == len(steps) - 1]


def trace(history: History, labels: list[str]) -> Grid:
    """Step, θ, cost and gradient. Many parameters are cut to the first few, with the gradient's length."""
    count, shown = len(labels), min(len(labels), _TRACE_PARAMETERS)
    slopes = [f"∂J/∂{label}" for label in labels] if count <= 3 else ["‖∇J‖"]
    gradients = history.gradient if count <= 3 else np.hypot.reduce(history.gradient, axis=1, keepdims=True)
    more = ["…"] * (count > shown)
    rows = [
        [
            str(history.step[place]),
            *(number(value, 7) for value in history.theta[place, :shown]),
            *more,
            number(history.cost[place], 7),
            *(number(value, 4) for value in gradients[place]),
            number(history.rate[place], 3) if place else "",
        ]
        for place in _round_steps(history.step.tolist())
    ]
    step, cost, rate = (str(Message(f"summary.trace_{key}")) for key in ("step", "cost", "rate"))
    return Grid([step, *labels[:shown], *more, cost, *slopes, rate], rows)
