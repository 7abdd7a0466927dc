"""A cost with no rows behind it: a typed expression, or a Python function with its gradient."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from downslope.calculus.deriving.gradients import gradient_of, has_kinks, second_derivatives
from downslope.calculus.evaluation.program import Program
from downslope.calculus.expression.tree import Expr, Sym
from downslope.costs.poles import Poles
from downslope.messages import InputError
from downslope.rows.doubled import ROUNDING, Floats

# Unevenly spaced, so that no period can hide between them, and closer near the start, where the first ridge is.
_SHARES = np.linspace(0, 1, 257)[1:] ** 1.5


class Surface(Protocol):
    smooth: bool
    """Whether it is known to have no kinks, and `hessian` can be called."""

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        """The cost and its gradient. Outside the domain the cost is NaN or infinite."""

    def hessian(self, theta: Floats) -> Floats: ...

    def rounding(self, theta: Floats, cost: float) -> tuple[float, Floats]:
        """How far rounding may have moved the cost, and each entry of the gradient."""

    def pole_along(self, theta: Floats, move: Floats, slope: float) -> float | None:
        """The share of `move` at which it is known to meet a pole. `slope` is the size of the cost's along it."""

    def ridge_along(self, theta: Floats, move: Floats, level: float) -> float | None:
        """The share of `move` at which the cost is known to be rising, before it falls again.

        A slope along `move` that is smaller than `level` counts as neither.
        """


class ExpressionSurface:
    def __init__(self, expr: Expr, variables: Sequence[Sym]) -> None:
        self.expr = expr
        self.variables = variables
        self.smooth = not has_kinks(expr)
        self.gradient = gradient_of(expr, variables)
        self._first = Program([expr, *self.gradient], variables)
        self._poles = Poles(expr, variables, self._steepness)

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        cost, *gradient = self._first(list(theta))
        return float(cost), np.array(gradient)

    @cached_property
    def _second(self) -> tuple[Program, Any]:
        program = Program(second_derivatives(self.gradient, self.variables), self.variables)
        return program, np.tril_indices(len(self.variables))

    def hessian(self, theta: Floats) -> Floats:
        program, lower = self._second
        hessian = np.empty((len(theta), len(theta)))
        hessian[lower] = hessian[lower[::-1]] = program(list(theta))
        return hessian

    def rounding(self, theta: Floats, cost: float) -> tuple[float, Floats]:
        of_cost, *of_gradient = self._first.rounding(list(theta))
        return float(of_cost), np.array(of_gradient)

    def _steepness(self, theta: Floats, move: Floats) -> float:
        cost, gradient = self(theta)
        return float(abs(gradient @ move) - 8 * self.rounding(theta, cost)[1] @ np.abs(move))

    def pole_along(self, theta: Floats, move: Floats, slope: float) -> float | None:
        return self._poles.first(theta, move, slope)

    def ridge_along(self, theta: Floats, move: Floats, level: float) -> float | None:
        _, *gradient = self._first(list(theta[:, None] + move[:, None] * _SHARES))
        slopes = sum((part * slope for part, slope in zip(move, gradient, strict=True)), np.zeros_like(_SHARES))
        rising = np.flatnonzero(slopes > level)
        return float(_SHARES[rising[0]]) if len(rising) and (slopes[rising[0] :] < -level).any() else None


class FunctionSurface:
    """`gradient` is a function too, or True if `function` returns the cost and the gradient together."""

    smooth = False

    def __init__(self, function: Callable[[Floats], Any], gradient: Callable[[Floats], Any] | bool) -> None:
        self.function, self.gradient = function, gradient
        self.failure: Exception | None = None
        """The last error that was taken to mean that a point is outside the domain, as `math.log(-1)` does."""

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        try:
            result = self.function(theta.copy())
            pair = (result, self.gradient(theta.copy())) if callable(self.gradient) else result
        except (ArithmeticError, ValueError) as error:
            self.failure = error
            return math.nan, np.full_like(theta, np.nan)
        try:
            cost, gradient = pair
            if np.iscomplexobj(cost) or np.iscomplexobj(gradient):  # as (-1.0) ** 0.5 is
                return math.nan, np.full_like(theta, np.nan)
            return float(np.asarray(cost).item()), np.array(gradient, dtype=np.float64).reshape(theta.shape)
        except (TypeError, ValueError):
            raise InputError("minimize.bad_return", count=len(theta)) from None

    def hessian(self, theta: Floats) -> Floats:
        raise NotImplementedError

    def rounding(self, theta: Floats, cost: float) -> tuple[float, Floats]:
        return 4 * ROUNDING * abs(cost), np.zeros_like(theta)

    def pole_along(self, theta: Floats, move: Floats, slope: float) -> float | None:
        return None

    def ridge_along(self, theta: Floats, move: Floats, level: float) -> float | None:
        return None
