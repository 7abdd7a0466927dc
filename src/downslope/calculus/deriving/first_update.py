"""One update of gradient descent on real rows, computed from a derived gradient and from nothing else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from downslope.calculus.deriving.regression import Regression
from downslope.calculus.evaluation.arrays import evaluate
from downslope.calculus.expression.names import substitute
from downslope.calculus.expression.tree import ZERO, Apply, Expr, Sum, Sym, walk
from downslope.messages import InputError

Floats = NDArray[np.float64]
Columns = Callable[[], Iterator[tuple[Sequence[Floats], Floats]]]
"""Starts a pass over the rows: for each run of them, the features' columns and the target's."""

FIRST_ROWS = 4
_SHOWN_FEATURES = 2


@dataclass(frozen=True)
class Update:
    gradients: tuple[Expr, ...]
    """For each parameter, its derivative as a formula."""
    sums: dict[Expr, float]
    """The value of each Σ over the rows in those formulas."""
    columns: tuple[Expr, ...]
    """What `sample` holds for a row: some features, y, h, h − y, and what the first sums add up."""
    sample: dict[int, list[float]]
    """The first few rows and the last, by their number from 1."""
    rows: int
    rate: float
    start: Floats
    gradient: Floats
    theta: Floats
    cost_before: float
    cost_after: float
    threshold: float | None
    """Huber's δ."""


def first_update(
    cast: Regression, gradients: Sequence[Expr], read: Columns, start: Floats, rate: float, threshold: float | None
) -> Update:
    fixed: dict[Expr, Any] = {cast.loss.threshold: threshold} if cast.loss.threshold else {}
    totals = [total for gradient in gradients for total in _row_sums(gradient, cast)]
    features = cast.features[:_SHOWN_FEATURES]
    shown = [total for gradient in gradients[: _SHOWN_FEATURES + 1] for total in _row_sums(gradient, cast)]
    data = map(cast.in_row, (*features, cast.target))
    columns = tuple(dict.fromkeys((*data, cast.prediction, cast.residual, *(total.body for total in shown))))
    with np.errstate(all="ignore"):
        known, sample = _add_up(cast, [*totals, *_row_sums(cast.cost, cast)], read, fixed, start, columns)
        gradient = np.array([evaluate(formula, known) for formula in gradients], dtype=np.float64)
        theta = start - rate * gradient
        before = float(evaluate(cast.cost, known))
        if not np.isfinite([before, *theta]).all():
            raise InputError("derive.not_finite")
        after = float(evaluate(cast.cost, _add_up(cast, _row_sums(cast.cost, cast), read, fixed, theta, ())[0]))
    sums: dict[Expr, float] = {total: known[total] for total in totals}
    rows = int(known[cast.rows])
    return Update(tuple(gradients), sums, columns, sample, rows, rate, start, gradient, theta, before, after, threshold)


def _row_sums(expr: Expr, cast: Regression) -> list[Sum]:
    return [node for node in walk(expr) if isinstance(node, Sum) and node.index == cast.row.name]


def _add_up(
    cast: Regression,
    totals: Sequence[Sum],
    read: Columns,
    fixed: dict[Expr, Any],
    theta: Floats,
    columns: Sequence[Expr],
) -> tuple[dict[Expr, Any], dict[int, list[float]]]:
    """The values of the parameters, of m and of `totals`, and the `columns` of the first rows and the last."""
    parameters = fixed | dict(zip(cast.parameters, theta, strict=True))
    hypothesis = substitute(cast.hypothesis, dict(zip(cast.head.args, cast.prediction.args, strict=True)))
    sums: dict[Expr, Any] = dict.fromkeys(totals, 0.0)
    uses = {node for total in totals for node in walk(total) if isinstance(node, Apply)}
    first: dict[int, list[float]] = {}
    last: list[float] = []
    rows = 0
    for features, target in read():
        known = {**parameters, cast.in_row(cast.target): target}
        known |= zip(map(cast.in_row, cast.features), features, strict=True)
        known.setdefault(cast.in_row(Sym("x", (ZERO,))), 1.0)
        known[cast.prediction] = score = evaluate(hypothesis, known)
        if link := cast.loss.link:
            known[cast.prediction] = evaluate(cast.loss.definitions.unfold(link), {link.args[0]: score})
            # ln(1 − h) is lost where h rounds to 1, so the cost is taken from the score.
            known[cast.row_loss] = np.logaddexp(0, (1 - 2 * target) * score)
        for use in uses:
            if use not in known:
                known[use] = evaluate(cast.loss.definitions.unfold(use), known)
        for total in dict.fromkeys(totals):
            sums[total] += float(np.broadcast_to(evaluate(total.body, known), target.shape).sum())
        shown = [np.broadcast_to(evaluate(column, known), target.shape) for column in columns]
        for place in range(min(len(target), FIRST_ROWS - rows)):
            first[rows + place + 1] = [float(column[place]) for column in shown]
        rows, last = rows + len(target), [float(column[-1]) for column in shown]
    if not rows:
        raise InputError("derive.no_rows")
    return {**parameters, **sums, cast.rows: float(rows)}, first | {rows: last}
