"""Which equations the notes may go on to solve: the gradients of their latest cost, set to zero."""

import re
from dataclasses import replace

from downslope.calculus.checking.claims import Claim, put_in
from downslope.calculus.checking.context import Context, Equation, Meaning
from downslope.calculus.checking.customs import (
    DATA,
    PARAMETERS,
    PREDICTIONS,
    cost_of,
    count_logarithms,
    is_cost,
    is_weights,
    moment_of,
    names_in,
    products_in,
)
from downslope.calculus.checking.expanding import names_under, written_out
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.mistyping import as_meant
from downslope.calculus.checking.progress import Progress
from downslope.calculus.checking.readings import Line
from downslope.calculus.checking.statements import Formula
from downslope.calculus.expression.names import free_indices, has_name, substitute, symbols, unused_name
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    TWO,
    UNNAMED,
    ZERO,
    Add,
    Apply,
    Call,
    Deriv,
    Expr,
    Matrix,
    MatrixCall,
    Named,
    Neg,
    Norm,
    Num,
    Pow,
    Prime,
    Sum,
    Sym,
    Transpose,
    contains,
    nodes_of,
    rational,
)
from downslope.messages import Message

_OBJECTIVE = Sym("objective")


def parameters_of(cost: Expr, context: Context) -> list[Sym]:
    """A family such as θₖ is one unknown, θ."""
    written = written_out(context, cost)
    if written is None:
        return []
    if not names_in(written) & {"X", "y", "Y"} and (Sym("A"), Sym("x")) in products_in(written):  # Ax = b
        return [Sym("x")]
    outputs = {"z", *PREDICTIONS} - (set() if count_logarithms(written) else {"a"})  # that of ax + b is a slope
    own = (context.cost_variables | {"a"}) - DATA - outputs if names_in(written) & {"x", "X"} else frozenset()
    own -= {node.symbol.name for node in nodes_of(Named, written)}
    used = [symbol for symbol, _ in symbols(written) if symbol.name in PARAMETERS | own]
    whole = {symbol.name for symbol in used if not _is_one_entry(symbol)}
    return list(dict.fromkeys(Sym(symbol.name) if symbol.name in whole else symbol for symbol in used))


def _is_one_entry(symbol: Sym) -> bool:
    return bool(symbol.indices) and isinstance(symbol.indices[0], Num)


def unknown_in(expr: Expr, context: Context) -> Sym | None:
    """What an equation that names no unknown is most likely to be solved for."""
    written = written_out(context, expr) or expr
    leaves = dict(symbols(written)).keys() - {node.symbol for node in nodes_of(Named, written)}
    ranked = sorted(leaves, key=lambda leaf: (leaf.name != "x", text(leaf)))
    return next(iter(parameters_of(expr, context) or ranked), None)


def with_cost(context: Context, cost: Expr) -> Context:
    equations = tuple(Equation(var, Deriv(var, cost)) for var in parameters_of(cost, context))
    optima = tuple(filter(None, dict.fromkeys((*context.optima, equations))))
    return replace(context, equations=equations, optima=optima, is_solving=False, last_equation=None)


def with_gradient(context: Context, derivative: Expr) -> Context:
    """A derivative that the notes work out is one that they may set to zero, unless it is only a part of the cost's."""
    if not isinstance(derivative, Deriv) or contains(derivative.body, Deriv):
        return context
    var = derivative.var
    if var == UNNAMED:
        var = next(iter(parameters_of(derivative.body, context)), Sym("θ"))
    if not isinstance(var, Sym) or context.find(var):
        return context
    kin = [each for each in context.equations if each.unknown.name == var.name]
    is_named = isinstance(derivative.body, Sym | Apply)
    if context.costs() and not cost_of(derivative) and (is_named or kin or var.name not in PARAMETERS):
        return context
    if _is_one_entry(var):
        if not all(_is_one_entry(each.unknown) for each in kin):
            return context
        kin = [each for each in kin if each.unknown == var]
    others = (each for each in context.equations if each not in kin)
    return replace(context, equations=(*others, Equation(var, derivative)))


def with_unnamed_cost(context: Context, chain: list[Line]) -> Context:
    """Before "set its gradient to zero", a squared error that the notes have only worked out is their cost."""
    squares = (each for each in nodes_of(Pow, chain[0].expr) if each.exponent == TWO and "y" in names_in(each))
    is_cost = any(squares) and not contains(chain[0].expr, (Deriv, Prime))
    return with_cost(context, chain[0].expr) if is_cost else context


def is_solution(head: Sym, value: Expr, context: Context) -> bool:
    """Whether θ = (XᵀX)⁻¹Xᵀy claims to solve the equations, and so is no definition."""
    # W = diag(…), z = wᵀx and aᵢ = wᵀxᵢ are definitions.
    if isinstance(value, MatrixCall) or head.name == "z" or (head.name in PREDICTIONS and "i" in head.letters):
        return False
    is_closed_form = contains(value, Transpose) or bool(names_in(value) & {"x̄", "ȳ"})
    is_closed_form |= contains(written_out(context, value) or value, Sum) and bool(names_under(context, value) & DATA)
    is_closed_form |= any(map(moment_of, nodes_of(Sym, value)))
    if any(unknown.name.lower() == head.name.lower() for unknown, _ in context.equations):
        return context.is_solving or head.name in PARAMETERS or is_closed_form
    is_unknown = head.name in context.cost_variables - DATA and "y" in names_under(context, value)
    return (head.name in PARAMETERS or is_unknown) and is_closed_form


def best_variance(work: Progress, line: Line) -> Outcome | None:
    """σ² = … holds if the likelihood is level there. That equation is not linear, so it is put in and not solved."""
    sigma, context = Sym("σ"), work.context
    for cost in (each for each in context.costs() if sigma.name in names_under(context, each)):
        slope = put_in(Deriv(sigma, written_out(context, cost) or ZERO), {sigma: Call("sqrt", line.expr)})
        if work.holds(line.with_tree(slope), line.with_tree(ZERO), equations=()):
            return Outcome(line.formula, "holds", None, [Message("check.read_variance", cost=text(cost))], line.expr)
    return None


def optimum(work: Progress, formula: Formula) -> None:
    """arg min F = arg min G holds if the two rise and fall together. It also says which equations are to solve."""
    previous = work.chain[-1] if work.chain and work.chain[-1].formula.goal else None
    line = work.read(formula) if previous else work.notes.line(formula)
    line = as_meant(work, _OBJECTIVE, line) if line and not previous else line
    work.chain = [line] if line else []
    if line and previous:
        work.outcomes.append(_same_optimum(work, previous, line))
    if line and parameters_of(line.expr, work.context):
        work.context = with_objective(work.context, line, restates=bool(previous))


def with_objective(context: Context, line: Line, restates: bool = False) -> Context:
    """A formula with no name is the cost, unless another has a cost's name."""
    if all(cost == _OBJECTIVE for cost in context.costs()):
        context = replace(context, meanings=(*context.meanings, Meaning(_OBJECTIVE, line, restates)))
    return with_cost(context, line.expr)


def _same_optimum(work: Progress, earlier: Line, later: Line) -> Outcome:
    if work.has_undefined_probability(earlier.expr):
        return Outcome(later.formula, "stated", notes=[Message("check.read_model")])
    if isinstance(name := earlier.expr, Sym | Apply) and is_cost(name.name) and not work.context.find(name):
        work.state(meanings=(*work.context.meanings, Meaning(name, later)))
        return Outcome(later.formula, "stated", notes=[Message("check.read_definition", name=text(name))])
    turned = later.expr if earlier.formula.goal == later.formula.goal else Neg(later.expr)
    pairs = [(earlier.expr, turned)]
    for var in parameters_of(later.expr, work.context)[:1]:
        pairs.append((Call("sign", Deriv(var, earlier.expr)), Call("sign", Deriv(var, turned))))
    if len(pairs) == 1 and len(own := free_indices(later.expr)) == 1:  # the best of the classes
        other: dict[Expr, Expr] = {Sym(own[0]): Sym(unused_name(*pairs[0], prefer="ijkl"))}
        one, two = (Call("sign", Add((each, Neg(substitute(each, other))))) for each in pairs[0])
        pairs.append((one, two))
    for first, second in ((earlier.with_tree(one), later.with_tree(other)) for one, other in pairs):
        if held := work.judge.holds(Claim(first, second, replace(work.context, equations=()), first), points=40):
            return replace(held, tree=later.expr)
    same = earlier.with_tree(earlier.expr if turned is later.expr else Neg(earlier.expr))
    outcome = work.judge.decide(Claim(same, later, replace(work.context, equations=()), same))
    if outcome.kind == "wrong" and outcome.shows_a_slip:
        return outcome
    return Outcome(later.formula, "unreadable", Message("check.other_optimum"))


def same_but_for_a_constant(work: Progress, claim: Claim) -> Outcome | None:
    """Notes drop the terms that have no parameter under a min, or gather them as + const."""
    lines = (claim.earlier, claim.later)
    terms = claim.later.expr.terms if isinstance(claim.later.expr, Add) else ()
    is_gathered = any(isinstance(term, Sym) and re.fullmatch("(?i)c|const.*|常数", term.name) for term in terms)
    is_gathered &= not names_in(*terms) <= names_under(claim.context, claim.earlier.expr)
    is_dropped = is_gathered or all(each.formula.is_extreme for each in lines)
    unknowns = parameters_of(claim.later.expr, claim.context) if is_dropped else []
    held = None
    for var in unknowns:
        first, second = (each.with_tree(Deriv(var, each.expr)) for each in lines)
        if not (held := work.judge.holds(Claim(first, second, replace(claim.context, equations=()), first))):
            return None
    return held and replace(held, tree=claim.later.expr, notes=[Message("check.read_constant")], assumed=frozenset())


def relates_two_things(work: Progress, earlier: Line, line: Line) -> bool:
    """Xθ = y or p/(1 − p) = eᶻ. Sides with no name in common make no identity: they state a model."""
    context, both = work.context, Add((earlier.expr, line.expr))
    left, right = (names_under(context, each.expr) for each in (earlier, line))
    is_first = earlier is work.chain[0] and not earlier.formula.relation and earlier.expr.children
    if not (is_first and left and right) or {*map(str.lower, left)} & {*map(str.lower, right)}:
        return False
    if contains(both, (Deriv, Prime, Sum)) or isinstance(earlier.expr, Sym | Apply) or context.is_solving:
        return False
    work.note(line.formula, Message("check.read_relation"))
    if not context.equations and (unknown := unknown_in(earlier.expr, context)):
        gap = Add((earlier.expr, Neg(line.expr)))
        # More equations than unknowns are solved by least squares.
        residual = Deriv(unknown, Pow(Norm(gap), TWO)) if left & {"X", "A"} else gap
        work.state(equations=(Equation(unknown, residual),), is_solving=True)
    return True


def sets_to_a_number(work: Progress, earlier: Line, line: Line) -> bool:
    """∂J/∂w = 0, Σ tₖ = 1 or 2x + 3 = 7, where that is neither an identity nor follows from what is known."""
    context, opening = work.context, work.chain[0]
    if earlier.expr == ZERO and earlier is opening and has_name(line.expr):
        opening, earlier, line = line, line, line.with_tree(ZERO)
    is_zero = line.expr == ZERO or (isinstance(line.expr, Matrix) and set(line.expr.entries) == {ZERO})
    is_derivative = contains(opening.expr, (Deriv, Prime))
    if has_name(line.expr) or not has_name(earlier.expr) or (is_derivative and not is_zero):
        return False
    if not (is_derivative or written_out(context, earlier.expr)):
        return False
    if "boundary" in work.statement.cues and is_zero and not is_derivative:
        work.note(line.formula, Message("check.read_boundary"))
        return True
    match earlier.expr:
        case Sum(body=Sym(name) as entry, product=False) if entry.indices and written_out(context, entry) == entry:
            if (total := rational(line.expr)) is not None and (total or not context.is_solving):
                work.state(totals={**context.totals, name: total})
                work.note(line.formula, Message("check.read_constraint"))
                return True
    if work.holds(earlier, line, equations=() if is_derivative else context.equations):
        return False
    is_at_values = bool(names_under(context, earlier.expr) & {name.name for name in context.values})
    unknowns = {unknown.name.lower() for unknown, _ in context.equations}
    own = {name.lower() for name in names_under(context, earlier.expr) & PARAMETERS}
    is_solving = context.is_solving and not (own and own.isdisjoint(unknowns))
    if not is_derivative and (is_solving or earlier is not opening or is_at_values):
        return False
    if not is_derivative and own and own <= unknowns:
        outcome = work.judge.decide(Claim(earlier, line, replace(context, is_solving=True), opening))
        if outcome.shows_a_slip:
            begin_solving(work)
            return False
    if earlier is opening and is_derivative and (step := _rewrites_the_gradient(work, earlier)):
        work.outcomes.append(step)
        return True
    return _sets_equation(work, opening.expr, earlier, line)


def _rewrites_the_gradient(work: Progress, slope: Line) -> Outcome | None:
    """∇[…] = 0, after ∇J = 0, is a step if it is that gradient or plainly a slip from it. Else it is a new equation."""
    own = next(nodes_of(Deriv, slope.expr), None)
    if own is None or isinstance(own.body, Sym | Apply) or not work.context.is_solving:
        return None
    for residual in (residual for unknown, residual in work.context.equations if unknown == own.var):
        before = slope.with_tree(residual)
        claim = Claim(
            before, slope, replace(work.context, equations=()), before, cause=Message("check.does_not_follow")
        )
        outcome = work.judge.decide(claim)
        if outcome.kind == "holds" or (outcome.slip and outcome.slip.key == "check.term_sign"):
            return outcome
    return None


def _sets_equation(work: Progress, opening: Expr, earlier: Line, line: Line) -> bool:
    """Unless nothing in it varies, and so it is simply wrong."""
    by = next((node.var for node in nodes_of(Deriv, opening) if node.var != UNNAMED), None)
    if isinstance(opening, Prime) and isinstance(opening.body, Apply) and len(opening.body.args) == 1:
        by = opening.body.args[0]
    unknown = by if isinstance(by, Sym) else unknown_in(earlier.expr, work.context)
    if unknown is None:
        return False
    residual = earlier.expr if contains(opening, (Deriv, Prime)) else Add((earlier.expr, Neg(line.expr)))
    slope, zero = earlier.with_tree(Deriv(unknown, residual)), line.with_tree(ZERO)
    is_meant = cost_of(opening) or (by and "zero" in work.statement.cues)
    if not (is_meant or work.judge.differs(Claim(slope, zero, work.context, slope))):
        return False
    work.context = with_gradient(work.context, opening)
    if not (contains(opening, Deriv) and any(var.name == unknown.name for var, _ in work.context.equations)):
        work.state(equations=(Equation(unknown, residual),))
    elif not cost_of(opening):  # it may be the gradient of another cost than the latest
        work.state(optima=(*work.context.optima, (Equation(unknown, opening),)))
    work.state(is_solving=True, last_equation=None)
    work.premises.append(Outcome(line.formula, "unreadable", Message("check.equation")))
    work.outcomes.append(work.premises[-1])
    is_customary = cost_of(opening) and (earlier.expr != opening or work.statement.follows_words)
    is_by_weights = isinstance(opening, Deriv) and is_weights(opening.var)
    is_customary = is_customary or (is_by_weights and "X" in names_under(work.context, opening))
    is_of_a_fit = isinstance(opening, Deriv) and contains(written_out(work.context, opening.body) or ZERO, Sum)
    is_of_a_fit = is_of_a_fit and {"x", "y"} <= names_under(work.context, opening)
    if is_customary or is_of_a_fit or "zero" in work.statement.cues:
        begin_solving(work)
    return True


def begin_solving(work: Progress) -> None:
    work.state(is_solving=True)
    while work.premises:
        premise = work.premises.pop()
        premise.kind, premise.cause, premise.notes = "stated", None, [Message("check.read_equation")]
