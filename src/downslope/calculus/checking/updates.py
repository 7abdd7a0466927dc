"""What a learner's update θ := … should be: θ − rate·∂J/∂θ, for the cost and the rate that the notes imply."""

import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from downslope.calculus.checking.claims import Claim
from downslope.calculus.checking.context import Context, Meaning
from downslope.calculus.checking.customs import DATA, LIKELIHOODS, PARAMETERS, is_cost, names_in
from downslope.calculus.checking.expanding import is_bare_likelihood, names_under, written_out
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.judge import Judge
from downslope.calculus.checking.readings import Line
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import INDEX_LETTERS, MADE_UP, free_indices, limit_names, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    UNNAMED,
    ZERO,
    Add,
    Apply,
    Call,
    Deriv,
    Div,
    Expr,
    Gradient,
    Matrix,
    Mul,
    Named,
    Neg,
    Num,
    Pow,
    Prime,
    Sum,
    Sym,
    Transpose,
    contains,
    nodes_of,
    number,
    rational,
    swap,
)
from downslope.messages import Message

_COUNTS = tuple(map(Sym, "mnN"))
_AGES = ("new", "next", "old")


def as_update(head: Expr, line: Line, context: Context) -> tuple[Sym, Line] | None:
    """The variable and its new value, if that is made from the old: w := w − …, w_new = w − …, w_{t+1} = w_t − …."""
    indices = getattr(head, "indices", ())
    clocks = {part for index in indices if isinstance(index, Add) for part in (index, index.terms[0])}
    by = {node.var for node in nodes_of(Deriv, line.expr)}
    if isinstance(head, Sym) and indices == (ONE,) and Sym(head.name) in by:  # w₁ = w₀ − η dL/dw
        clocks = {ZERO, ONE}

    def is_time(index: Expr) -> bool:
        return index in clocks or any(age in text(index).replace(" · ", "") for age in _AGES)

    def timeless(expr: Expr) -> Expr:
        if (
            isinstance(expr, Pow)
            and isinstance(expr.base, Sym)
            and expr.base.name in PARAMETERS | context.cost_variables - DATA
        ):
            age = text(expr.exponent).replace(" · ", "")
            return timeless(expr.base) if age in (*_AGES, "0", "1", "t", "t + 1", "k", "k + 1") else expr
        if isinstance(expr, Prime) and isinstance(expr.body, Sym) and expr is head and expr.body.name in PARAMETERS:
            return expr.body
        if not isinstance(expr, Sym) or expr.name in DATA:
            return expr.map(timeless)
        sub, row = (tuple(index for index in each if not is_time(index)) for each in (expr.sub, expr.row))
        return replace(expr, name=re.sub(f"_({'|'.join(_AGES)})$", "", expr.name), sub=sub, row=row)

    target = timeless(head)
    if not isinstance(target, Sym) or (context.find(target) and target.name not in PARAMETERS):
        return None
    is_listed = isinstance(line.expr.arg if isinstance(line.expr, Transpose) else line.expr, Matrix)
    if is_listed or (target.name in ("x", "X") and isinstance(line.expr, Div)):
        return None
    source = next((each.line for each in reversed(context.meanings) if each.head == line.expr and each.line), line)
    value = Line(source.formula, {timeless(tree): notes for tree, notes in source.trees.items()})
    has_derivative = any(node.var == target for node in nodes_of(Deriv, value.expr))
    terms = value.expr.terms if isinstance(value.expr, Add) else (value.expr,)
    if (context.is_solving or target.name not in PARAMETERS) and line.formula.relation != ":=" and target not in terms:
        return None
    is_update = has_derivative or target in dict(symbols(value.expr))
    if is_update and target != head and not _cost(target, value.expr, context):
        return None
    return (target, value) if is_update else None


def judge_update(judge: Judge, target: Sym, context: Context, line: Line) -> Outcome:
    if line.expr == target:
        return Outcome(line.formula, "holds", tree=target)
    if _is_newtons_rule(target, line.expr):
        return Outcome(line.formula, "holds", None, [Message("check.read_newton")], line.expr)
    if not target.indices and line.expr.children[:1] == (start := replace(target, sub=(ZERO,)),):  # w = w₀ − …
        line = line.with_tree(swap(line.expr, start, target))
    try:
        return _judge_update(target, line, context, judge)
    except Unclear as error:
        return Outcome(line.formula, "unreadable", error.message)


def _is_newtons_rule(target: Sym, update: Expr) -> bool:
    """θ − H⁻¹∇J or θ − ℓ′(θ)/ℓ″(θ), with neither derivative written out."""

    def order(expr: Expr) -> tuple[str, int]:
        if isinstance(expr, Deriv | Prime):
            name, inner = order(expr.body)
            return name, inner + 1
        name = expr.name if isinstance(expr, Sym | Apply) else ""
        return name, {"g": 1, "H": 2}.get(name, 0)

    match update:
        case Add([start, Neg(Mul([Pow(bend, Neg(Num(1))), slope]) | Div(slope, bend))]) if start == target:
            (above, low), (below, high) = order(slope), order(bend)
            return bool(above) and below in (above, "H") and high == low + 1
    return False


def _judge_update(target: Sym, line: Line, context: Context, judge: Judge) -> Outcome:
    if (cost := _cost(target, line.expr, context)) is None:
        raise Unclear("check.no_cost", name=text(target))
    is_newton = any(rational(node.exponent) == -1 for node in nodes_of(Pow, line.expr) if node.base not in _COUNTS)
    if is_newton and not target.indices and "X" in names_in(line.expr):
        gradient = Gradient(target, cost)
        rule = line.with_tree(Add((target, Neg(Mul((Pow(Gradient(target, gradient), Neg(ONE)), gradient))))))
        if held := judge.holds(Claim(rule, line, context, rule, is_update=True), points=4):
            return replace(held, notes=[*held.notes, Message("check.read_newton")])
    if is_newton or any(ZERO in node.factors for node in nodes_of(Mul, line.expr)):
        raise Unclear("check.no_rate", name=text(target))
    is_given = bool((context.find(cost) or context.costs()) and written_out(context, Deriv(target, cost)))
    is_given &= target.name != "θ" or "θ" in names_under(context, cost) or not context.find(cost)
    if not is_given and any(node.body == cost for node in nodes_of(Deriv, line.expr)):
        # The general rule is right for any cost, or for none.
        anything = Sum(None, None, None, Call("sin", Mul((target, Sym("X" if not target.indices else "c")))))
        anything_line = line.with_tree(anything.body if target.indices or target.name == "b" else anything)
        context = replace(context, meanings=(*context.meanings, Meaning(cost, anything_line)))

    def claim(first: Expr, second: Expr | Line) -> Claim:
        earlier = line.with_tree(first)
        return Claim(earlier, second if isinstance(second, Line) else line.with_tree(second), context, earlier, True)

    slope, step = Deriv(target, cost), Add((target, Neg(line.expr)))
    rate = _rate(target, line.expr, slope, context) or _numeric_rate(claim(step, slope), judge)
    if rate is None:
        raise Unclear("check.no_rate", name=text(target))
    descent, ascent = (Add((target, move)) for move in (Neg(Mul((rate, slope))), Mul((rate, slope))))
    rules = [descent]
    if cost.name in LIKELIHOODS or "ascent" in context.cues:
        entry = target if target.indices or target.name == "b" else replace(target, sub=(Sym("j"),))
        curved = Call("log", cost) if is_bare_likelihood(context, cost) else cost
        bends = [Call("sign", Deriv(var, Deriv(var, curved))) for var in (entry, target)]
        # The writer's own gradient may have the wrong sign, so it has no say in which way the cost bends.
        own = replace(context, derivatives={})
        is_concave, is_convex = (
            is_given and any(judge.holds(replace(claim(bend, sign), context=own), points=6) for bend in bends)
            for sign in (Neg(ONE), ONE)
        )
        rules = [descent, ascent] if is_concave == is_convex else [ascent] if is_concave else rules

    def follows(rule: Expr) -> Claim:
        earlier = Line(line.formula, {rule: [Message("check.read_update", rule=text(rule))]})
        cause = Message("check.not_descent" if rule is descent else "check.not_ascent", rule=text(rule))
        return Claim(earlier, line, context, earlier, is_update=True, cause=cause)

    outcome = judge.decide(follows(rules[0]), lambda: judge.holds(follows(rules[1])) if rules[1:] else None)
    is_turned = outcome.slip is not None and outcome.slip.key == "check.term_sign"  # y + p has the sign of y − p at ±1
    if not is_turned and (outcome.kind == "wrong" or (outcome.kind != "holds" and outcome.example)):
        direction = Call("sign", Add((target, Neg(rules[0]))))
        if judge.holds(claim(direction, Call("sign", step)), points=40):
            raise Unclear("check.other_rate", rule=text(rules[0]))
    return outcome


def _cost(target: Sym, update: Expr, context: Context) -> Sym | Apply | None:
    """The one that the update names; or else the latest in `target` with a cost's name, or with it as an argument."""
    for node in nodes_of(Deriv, update):
        if isinstance(node.body, Sym | Apply) and node.var in (target, UNNAMED) and is_cost(node.body.name):
            return node.body
    heads = [head for head, _, _ in reversed(context.meanings)]
    functions = [head for head in heads if isinstance(head, Apply) and target.name in names_in(*head.args)]

    def lacks_rows(cost: Expr) -> bool:
        return all(total.index != "i" for total in nodes_of(Sum, written_out(context, cost) or ZERO))

    costs = sorted(context.costs(), key=lacks_rows) if contains(update, Sum) else context.costs()
    for head in (*costs, *functions):
        if target.name.lower() in {name.lower() for name in names_under(context, head)}:
            return head
    stated = [name for name, var in context.derivatives if var in (target, UNNAMED) and is_cost(name)]
    return Sym(stated[-1]) if stated else None


def _rate(target: Sym, update: Expr, slope: Expr, context: Context) -> Expr | None:
    """The one name in the update that the gradient lacks."""
    written, gradient = written_out(context, update), written_out(context, slope)
    if written is None or gradient is None:
        return next((Sym(name) for name in "αη" if name in names_in(update)), None)
    known = {name.lower() for name in names_in(gradient, target) | DATA | PARAMETERS - {"β"}}
    known |= {node.symbol.name.lower() for node in nodes_of(Named, written)}
    new = [name for name in dict(symbols(written)) if name.name.lower() not in known and name.name[:1] != MADE_UP]
    counters = {*free_indices(written), *limit_names(written)}
    new = [name for name in new if name.name not in INDEX_LETTERS - ({"k"} - counters)]
    if len(new) > 1:
        raise Unclear("check.no_rate", name=text(target))
    return new[0] if new else None


def _numeric_rate(claim: Claim, judge: Judge) -> Expr | None:
    """The constant by which the step is a multiple of the gradient; if there is none, the first decimal in it."""
    found = judge.difference(claim)
    if found is None:
        return ONE
    if found.second and 1e-12 < abs(found.first / found.second) < 1e12:
        ratio = Fraction(float(found.first / found.second))
        for simple in (ratio.limit_denominator(10**6), Fraction(f"{float(ratio):.12g}")):
            scaled = claim.later.with_tree(Mul((number(simple), claim.later.expr)))
            with suppress(Unclear):
                if simple and judge.difference(replace(claim, later=scaled)) is None:
                    return number(abs(simple), decimal=True)
    return next((node for node in nodes_of(Num, claim.earlier.expr) if node.value.denominator > 1), None)
