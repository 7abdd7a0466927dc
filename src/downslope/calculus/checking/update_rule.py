"""What a learner's update θ := … should be: θ − rate·∂J/∂θ, for the cost and the rate that the notes imply."""

import re
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from downslope.calculus.checking.guards import names_in
from downslope.calculus.evaluation.compare import Comparer
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import MADE_UP, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.shorthand import written_out
from downslope.calculus.expression.tree import ONE, Add, Apply, Deriv, Expr, Mul, Neg, Num, Sym, nodes_of, number

_LIKELIHOODS = {"ℓ", "l", "ll", "LL"}
_COSTS = {"J", "L", "E", "C", "Q", "R", "S", "loss", "cost", "error", "mse", "sse", "rss", *_LIKELIHOODS}


class Assignment(NamedTuple):
    target: Sym
    value: Expr


def descent_rule(target: Sym, update: Expr, definitions: Definitions, comparer: Comparer) -> Expr:
    """Raises `Unclear` if there is no cost, or if `update` is not meant as a plain step of gradient descent."""
    cost = _cost(target, definitions)
    slope = Deriv(target, cost)
    written, gradient = written_out(update, definitions, by=target), written_out(slope, definitions)
    known = {symbol.name for symbol, _ in symbols(gradient)}
    new = [name for name in dict(symbols(written)) if name.name not in known and not name.name.startswith(MADE_UP)]
    new = [name for name in new if not definitions.find(name)]
    rate = new[0] if new else _numeric_rate(target, written, gradient, comparer)
    if rate is None or len(new) > 1:
        raise Unclear("check.no_rate", name=text(target))
    if cost.name in _LIKELIHOODS:
        climb = Add((target, Mul((rate, gradient))))
        if comparer.difference(climb, written) is None:
            raise Unclear("check.ascent", cost=text(cost))
    return Add((target, Neg(Mul((rate, slope)))))


def as_assignment(head: Sym, value: Expr, definitions: Definitions) -> Assignment | None:
    """w_new = w − … or w_{t+1} = w_t − …, as w := w − …, if a cost depends on w."""
    clocks = {part for index in head.indices if isinstance(index, Add) for part in (index, index.terms[0])}

    def timeless(expr: Expr) -> Expr:
        if not isinstance(expr, Sym):
            return expr.map(timeless)
        sub, row = (tuple(index for index in each if index not in clocks) for each in (expr.sub, expr.row))
        return Sym(re.sub("_(new|next|old)$", "", expr.name), sub, row)

    target, value = timeless(head), timeless(value)
    with suppress(Unclear):
        if isinstance(target, Sym) and target != head and target in dict(symbols(value)):
            _cost(target, definitions)
            return Assignment(target, value)
    return None


def _cost(target: Sym, definitions: Definitions) -> Sym | Apply:
    """The latest definition in `target` that has a cost's name or, failing that, has it as an argument."""
    heads = [entry.head for entry in reversed(definitions.entries) if definitions.find(entry.head) is entry]
    named = [head for head in heads if {head.name, head.name.lower()} & _COSTS]
    named = [head for head in named if isinstance(head, Apply) or not head.indices]
    functions = [
        head for head in heads if isinstance(head, Apply) and any(arg.name == target.name for arg, _ in symbols(head))
    ]
    for head in (*named, *functions):
        if target.name in names_in(head, definitions):
            return head
    raise Unclear("check.no_cost", name=text(target))


def _numeric_rate(target: Sym, written: Expr, gradient: Expr, comparer: Comparer) -> Expr | None:
    """The constant by which the step is a multiple of the gradient; if there is none, the first decimal in it."""
    step = Add((target, Neg(written)))
    found = comparer.difference(step, gradient)
    if found is None:
        return ONE
    if found.second and 1e-12 < abs(found.first / found.second) < 1e12:
        ratio = Fraction(float(found.first / found.second))
        for simple in (ratio.limit_denominator(10**6), Fraction(f"{float(ratio):.12g}")):
            if simple and comparer.difference(step, Mul((number(simple), gradient))) is None:
                return number(abs(simple), decimal=True)
    return next((node for node in nodes_of(Num, written) if node.value.denominator > 1), None)
