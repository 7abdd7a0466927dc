"""Models that the user writes, `formula=` and `hypothesis=`: the columns that they read, and the way to their fit."""

from downslope.api.request import Request
from downslope.api.written.base import Written
from downslope.api.written.formula import WrittenFormula
from downslope.api.written.hypothesis import WrittenHypothesis

__all__ = ["Written", "WrittenHypothesis", "written_model"]


def written_model(formula: object, hypothesis: object, has_target: bool, features: object, request: Request) -> Written:
    written = WrittenFormula(formula, has_target) if hypothesis is None else WrittenHypothesis(hypothesis, has_target)
    written.refuse(features=features is not None, degree=request.degree != 1)
    if hypothesis is not None:
        written.refuse(
            formula=formula is not None,
            intercept=not request.intercept,
            standardize=request.settings.standardize,
            penalty=request.objective.is_penalised,
            loss=request.objective.loss != "squared",
        )
    return written
