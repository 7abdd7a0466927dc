"""A tree in Python's syntax, calling only `abs` and functions that the `math` module has."""

import keyword
from fractions import Fraction

from downslope.calculus.expression.errors import MAX_NODES
from downslope.calculus.expression.functions import FUNCTIONS
from downslope.calculus.expression.names import substitute
from downslope.calculus.expression.printing import TextPrinter, as_decimal, is_extreme
from downslope.calculus.expression.tree import Add, Div, Expr, Neg, Num, Pow, Sum, Sym, add, number
from downslope.calculus.parsing.parser import formula_in


def python(expr: Expr) -> str:
    """For a tree with no Σ, derivative or defined function in it."""
    return _Python().show(expr)


def without_short_sums(expr: Expr) -> Expr:
    """`expr` with each Σ between two numbers written term by term, unless that would be very long."""
    match expr := expr.map(without_short_sums):
        case Sum(str(index), Num(low), Num(high), body, False) if (high - low) * body.size < MAX_NODES / 10:
            return add(substitute(body, {Sym(index): number(place)}) for place in range(int(low), int(high) + 1))
    return expr


class _Python(TextPrinter):
    minus = "-"

    def number(self, value: Fraction) -> str:
        return f"{as_decimal(value):{'e' if is_extreme(value) else 'f'}}"

    def constant(self, name: str) -> str:
        return {"π": "pi", "e": "exp(1)"}[name]

    def symbol(self, symbol: Sym) -> str:
        spelling = symbol.spelling if symbol.spelling and not keyword.iskeyword(symbol.spelling) else symbol.name
        # The spelling b1 already holds its subscript.
        indices = symbol.row if symbol.spelling[-1:].isdigit() else symbol.indices
        name = "_".join([spelling, *map(self.show, indices)])
        return name if name.isidentifier() else f"`{name}`"

    def factor(self, factor: Expr, last: bool) -> str:
        return self.wrap(factor, Add, Neg, Div)

    def join(self, left: Expr, right: Expr, before: str, after: str) -> str:
        return "*"

    def fraction(self, top: Expr, bottom: Expr) -> str:
        return f"{self.wrap(top, Add)}/{self.tight(bottom)}"

    def power(self, base: str, exponent: Expr) -> str:
        return f"exp({self.show(exponent)})" if base == "exp(1)" else f"{base}**{self.tight(exponent, Pow)}"

    def call(self, name: str, arg: Expr) -> str:
        function = FUNCTIONS[name]
        if function.meaning or name == "sign":
            return self.brackets(self.show(formula_in(function.meaning or "u/abs(u)", arg)))
        return f"{function.routine or name}({self.show(arg)})"
