"""The part of `derive` that reads a table and works the first update on it."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.api import options
from downslope.api.fitting import fit
from downslope.api.linear import MOST_MODEL_TERMS
from downslope.calculus.deriving.derivation import Working
from downslope.calculus.deriving.first_update import Floats, Update, first_update
from downslope.calculus.deriving.posing import hypothesis_problem, linear_problem
from downslope.calculus.deriving.problem import Problem
from downslope.calculus.evaluation.source import python
from downslope.calculus.expression.names import substitute
from downslope.calculus.expression.tree import Apply, Expr, Sym
from downslope.messages import ConvergenceWarning, InputError, Message
from downslope.rows.terms import Terms
from downslope.show.maths.blocks import Block
from downslope.show.maths.by_hand import by_hand
from downslope.tables import is_table, open_table

if TYPE_CHECKING:
    from downslope.tables.table import Table

COURSE_RATE = 0.01
_CELLS_AT_ONCE = 4_000_000


def derive_on_data(
    data: Any,
    target: str | None,
    features: list[str] | None,
    hypothesis: str | None,
    wrt: list[str],
    rate: float | None,
    start: options.Start | None,
    loss: str,
    threshold: float | None,
) -> tuple[Problem, tuple[Working, ...], Update, tuple[Block, ...]]:
    if not is_table(data):
        raise InputError("derive.not_a_table", kind=type(data).__name__)
    if wrt:
        raise InputError("derive.conflict", first="--wrt", second="--data")
    if rate is not None:
        options.positive("rate", rate)
    needs_threshold = loss == "huber" and threshold is None
    is_piped = isinstance(data, str) and data == "-"
    if needs_threshold and (is_piped or hypothesis is not None):
        raise InputError("derive_loss.needs_threshold")
    if is_piped and rate is None and hypothesis is None:
        raise InputError("derive.needs_rate")
    with open_table(data, target=target, features=features, labels=loss == "logistic") as table:
        terms = Terms(table.schema.features)
        if not 0 < len(terms.names) <= MOST_MODEL_TERMS:
            raise InputError("derive.term_count", count=len(terms.names), limit=MOST_MODEL_TERMS)
        problem = _problem(hypothesis, terms, table, loss)
        cast, workings = problem.regression, problem.solve()
        assert cast
        assert isinstance(problem.subject, Apply)
        names = terms.names if cast.linear else [feature.name for feature in cast.features]
        theta = options.start_vector(
            start, ["intercept", *names] if cast.linear else list(map(python, cast.parameters))
        )
        if cast.linear and (rate is None or needs_threshold):
            chosen = {"target": target, "features": features, "loss": loss, "huber_threshold": threshold}
            usual_rate, threshold = _choices_of_fit(data, start=theta, **chosen)
            rate = rate or usual_rate
        gradients, read = _for_each(cast.parameters, workings), partial(_columns, table, terms, names)
        update = first_update(cast, gradients, read, theta, float(rate or COURSE_RATE), threshold)
        notes = [*table.notes(), *(Message("derive.left_out", name=name) for name in table.left_out)]
        shown = tuple(by_hand(cast, problem.subject.name, update, names, table.schema.target, notes))
    return problem, workings, update, shown


def _problem(hypothesis: str | None, terms: Terms, table: "Table", loss: str) -> Problem:
    if hypothesis is None:
        return linear_problem(len(terms.names), loss=loss)
    # A column that the hypothesis names but cannot use must not pass for a parameter.
    columns = [*terms.names, *(column.name for column in terms.features), table.schema.target.name, *table.left_out]
    problem = hypothesis_problem(hypothesis, columns=list(dict.fromkeys(columns)), loss=loss)
    assert problem.regression
    for feature in problem.regression.features:
        if feature.name not in terms.names:
            raise InputError("derive.unusable_column", name=feature.name)
    return problem


def _for_each(parameters: Sequence[Sym], workings: Sequence[Working]) -> list[Expr]:
    """A formula for each parameter, where one derivation by θⱼ may have served them all."""
    if len(workings) == len(parameters):
        return [working.result for working in workings]
    return [substitute(workings[0].result, {workings[0].var.sub[0]: each.sub[0]}) for each in parameters]


def _choices_of_fit(data: Any, **given: Any) -> tuple[float | None, float | None]:
    """The rate that the textbook method takes first when it is given none, and its Huber threshold."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        result = fit(data, method="batch", steps=1, std_errors=None, **given)
    return next((rate for rate in result.history.rate[::-1] if rate > 0), None), result.huber_threshold


def _columns(table: "Table", terms: Terms, names: Sequence[str]) -> Iterator[tuple[list[Floats], Floats]]:
    rows = max(1, _CELLS_AT_ONCE // terms.size)
    for whole in table.blocks():
        for block in (whole.take(slice(at, at + rows)) for at in range(0, len(whole), rows)):
            columns = dict(zip(terms.numeric_names, block.numbers.T, strict=True))
            for places, codes in zip(terms.levels, block.codes.T, strict=True):
                columns |= {terms.names[place - 1]: codes == level for level, place in enumerate(places) if place > 0}
            yield [columns[name].astype(np.float64) for name in names], block.target.astype(np.float64)
