"""A formula as data for the page's evaluator."""

from collections.abc import Sequence
from typing import Any

from downslope.calculus.deriving.gradients import unwritten_derivative
from downslope.calculus.evaluation.program import Program
from downslope.calculus.expression.tree import Expr, Sym
from downslope.rows.doubled import Floats

_MOST_OPERATIONS = 5000


class _Listing(Program):
    def to_json(self) -> dict[str, Any]:
        return {
            "constants": [0 if slot is None else float(slot) for slot in self._slots],
            "steps": [[place, operation.__name__, *arguments] for place, operation, arguments in self._steps],
            "outputs": self._outputs,
        }


def formula_json(
    expr: Expr, parameters: Sequence[Sym], columns: Sequence[Sym], point: Floats, free: int
) -> dict[str, Any] | None:
    """Its value, and its slopes by the first `free` parameters. None if it is too long to follow a pointer."""
    inputs = [*parameters, *columns]
    gradient = [unwritten_derivative(expr, parameter) for parameter in parameters[:free]]
    value, slopes = _Listing([expr], inputs), _Listing(gradient, inputs)
    if len(slopes) > _MOST_OPERATIONS:
        return None
    return {"value": value.to_json(), "slopes": slopes.to_json(), "point": point}
