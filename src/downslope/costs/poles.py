"""Finds the poles that a step would jump over. The cost at the step's two ends says nothing of them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from downslope.calculus.deriving.gradients import unwritten_derivative
from downslope.calculus.evaluation.program import Program
from downslope.calculus.expression.tree import Call, Div, Expr, Pow, Sym, contains, rational, walk
from downslope.rows.doubled import Floats

_DIVIDES_BY = {"tan": "cos", "sec": "cos", "cot": "sin", "csc": "sin"}
_GRID = np.linspace(0, 1, 65)
_MOST_SUSPECTS, _MOST_ZOOMS = 8, 60
_GAPS = (1e-3, 1e-6, 1e-12)
_STEEPER = 500


def divisors_in(expr: Expr) -> Iterator[Expr]:
    """The parts at whose zeros `expr` may be infinite."""
    for node in walk(expr):
        match node:
            case Div(_, part) | Call("log" | "ln" | "log2" | "log10", part):
                yield part
            case Pow(base, exponent) if (rational(exponent) or -1) < 0:  # one that is not a number may be negative
                yield base
            case Call(name, arg) if name in _DIVIDES_BY:
                yield Call(_DIVIDES_BY[name], arg)


class Poles:
    """A divisor can reach zero only where its sign changes or, as (x − 3)² does, where it turns round."""

    def __init__(self, expr: Expr, variables: Sequence[Sym], steepness: Callable[[Floats, Floats], float]) -> None:
        """`steepness` is the size of the cost's slope at a point along a move, less what rounding may account for."""
        divisors = [part for part in dict.fromkeys(divisors_in(expr)) if contains(part, Sym)]
        lines = [line for part in divisors for line in (part, *(unwritten_derivative(part, var) for var in variables))]
        self._program = Program(lines, variables)
        self._count = len(divisors)
        self._steepness = steepness

    def first(self, start: Floats, move: Floats, slope: float) -> float | None:
        """The share of `move` at which it meets a pole, if it does. `slope` is the cost's at `start`, along `move`."""
        if not self._count:
            return None
        passed = 0.0
        for _ in range(_MOST_SUSPECTS):
            if (suspect := self._suspect(start, move, passed)) is None:
                break
            share, passed = suspect
            # sin(x)/x and 1/(1 + x²) are suspects too, but only a pole makes the slope grow without bound.
            if any(not self._steepness(start + share * (1 - gap) * move, move) <= _STEEPER * slope for gap in _GAPS):
                return passed
        return None

    def _suspect(self, start: Floats, move: Floats, low: float) -> tuple[float, float] | None:
        """Two shares close about the first place past `low` at which a divisor changes its sign or turns."""
        high = 1.0
        for _ in range(_MOST_ZOOMS):
            shares = low + (high - low) * _GRID
            outputs = self._program(list(start[:, None] + move[:, None] * shares))
            lines = np.array(np.broadcast_arrays(shares, *outputs)[1:]).reshape(self._count, -1, len(shares))
            values, slopes = lines[:, 0], move @ lines[:, 1:]
            signs = np.nan_to_num(np.sign(np.vstack([values, slopes])))
            at_first = signs[:, :1]
            changed = np.flatnonzero(((signs != at_first) & (at_first != 0)).any(axis=0))
            if not len(changed):
                return None
            low, high = float(shares[changed[0] - 1]), float(shares[changed[0]])
            if high - low < _GAPS[-1] * high:
                break
        return low, high
