"""The value of a tree in float64, over whole columns at once."""

from collections.abc import Mapping
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np

from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.functions import FUNCTIONS
from downslope.calculus.expression.names import substitute
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import Add, Call, Cases, Const, Div, Expr, Mul, Neg, Num, Pow, Sum, Sym, number
from downslope.calculus.parsing.parser import formula_in


def evaluate(expr: Expr, known: Mapping[Expr, Any]) -> Any:
    """`known` gives a number or an array for each name, and may give one for any larger part too.

    Outside a function's domain the value is NaN or infinite, as in NumPy.
    """
    if expr in known:
        return known[expr]
    match expr:
        case Num(value):
            return np.float64(Decimal(value.numerator) / value.denominator)
        case Const(name):
            return np.float64(np.e if name == "e" else np.pi)
        case Add(terms):
            return reduce(np.add, (evaluate(term, known) for term in terms))
        case Mul(factors):
            return reduce(np.multiply, (evaluate(factor, known) for factor in factors))
        case Neg(arg):
            return np.negative(evaluate(arg, known))
        case Div(top, bottom):
            return np.divide(evaluate(top, known), evaluate(bottom, known))
        case Pow(base, exponent):
            return np.power(evaluate(base, known), evaluate(exponent, known), dtype=np.float64)
        case Call(name, arg) if FUNCTIONS[name].meaning:
            return evaluate(formula_in(FUNCTIONS[name].meaning, Sym("u")), {Sym("u"): evaluate(arg, known)})
        case Call(name, arg):
            return getattr(np, FUNCTIONS[name].routine or name)(evaluate(arg, known))
        case Sum(str(index), Num(low), Num(high), body, False):
            places = range(int(low), int(high) + 1)
            return sum(evaluate(substitute(body, {Sym(index): number(place)}), known) for place in places)
        case Cases(values, conditions):
            met = [condition.holds(lambda side: evaluate(side, known)) for condition in conditions]
            choices = [*(evaluate(value, known) for value in values), np.nan]
            return np.select(met, choices[: len(met)], choices[len(met)])
    raise Unclear("calculus.undefined", name=text(expr))
