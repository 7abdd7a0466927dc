"""Adds a definition to the context, and tells a second definition of a name from a step."""

from dataclasses import replace
from functools import partial
from typing import TypeGuard

from downslope.calculus.checking import equations
from downslope.calculus.checking.abbreviations import spelled_out
from downslope.calculus.checking.claims import Claim
from downslope.calculus.checking.context import Context, Meaning
from downslope.calculus.checking.customs import (
    DATA,
    LIKELIHOODS,
    PARAMETERS,
    ROW,
    SHARES,
    count_logarithms,
    is_cost,
    is_of_label,
    is_of_one_row,
    is_weights,
    is_whole_cost,
    names_in,
    one_term,
    without_row,
)
from downslope.calculus.checking.expanding import written_out
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.inferring import despite_undefined_names
from downslope.calculus.checking.mistyping import as_meant
from downslope.calculus.checking.progress import Progress
from downslope.calculus.checking.readings import Line, Reading
from downslope.calculus.expression.names import free_indices, substitute, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ZERO,
    Apply,
    Call,
    Deriv,
    Div,
    Expr,
    Norm,
    Sum,
    Sym,
    contains,
    nodes_of,
    swap,
)
from downslope.messages import Message


def is_head(expr: Expr, context: Context) -> TypeGuard[Sym | Apply]:
    """Whether it is a name, or a function of names, that a definition could give a meaning to."""
    if not isinstance(expr, Sym | Apply) or context.definitions(Reading()).partial(expr):
        return False
    args = expr.args if isinstance(expr, Apply) else ()
    kinds = Sym | Apply | Call if is_cost(expr.name) or args[1:] else Sym
    return all(isinstance(arg, kinds) for arg in args) and len(set(args)) == len(args)


def is_new_name(expr: Expr, context: Context) -> TypeGuard[Sym | Apply]:
    return is_head(expr, context) and not context.find(expr)


def defines_again(work: Progress, head: Sym | Apply, opening: Line, line: Line) -> bool:
    """A known name on the left begins a step, or has a new meaning."""
    known, context = work.context.find(head), work.context
    assert known
    if known.body and known.head == head and _is_second_name(name := line.expr, head, context):
        define(work, name, line.with_tree(known.body))
        return True
    if held := work.holds(opening, line) or _with_a_name_written_out(work, opening, line):
        context = work.context
        work.outcomes.append(held)
        work.keep_meanings(held)
        work.chain.append(line)
        used = {node.name for node in nodes_of(Apply, line.expr)} | names_in(line.expr)
        harmless = {
            "x0",
            "size",
            "rows_implied",
            "bias_in_weights",
            *(["values"] if context.values.keys() == {Sym("x", (ZERO,))} else []),
        }
        is_general = all(kind in harmless for kind, _ in held.assumed)
        is_stacked = isinstance(head, Sym) and "X" in used  # h = g(Xθ), after h(x) = g(θᵀx)
        if (
            is_stacked or (is_general and (type(known.head), known.head.children) == (type(head), head.children))
        ) and head.name not in used:
            work.state(meanings=(*context.meanings, Meaning(head if is_stacked else known.head, line, restates=True)))
        if is_cost(head.name) and (not context.equations or ("bias_in_weights", None) in held.assumed):
            work.context = equations.with_cost(work.context, head)
        return True
    is_worked_out = known.body and contains(known.body, Deriv) and not contains(line.expr, Deriv)
    if is_worked_out or any(map(is_of_label, context.conditions)):
        return False
    if known.body and (spelled := spelled_out(known.body, line.expr, context)):
        define(work, spelled[0], line.with_tree(spelled[1]))
        work.chain = [line]
        return True
    old, new = (written_out(context, each) for each in (head, line.expr))
    if old and new and head.name in LIKELIHOODS and count_logarithms(new) and not count_logarithms(old):
        return takes_the_logarithm(work, head, line, of=head)
    is_total = bool(old and _totals(work, head, old, line))
    is_in_doubt = is_cost(head.name) and work.just_defined == head and not (work.statement.follows_words or is_total)
    if old and new and not is_total and _ingredients(old, head) == _ingredients(new, head):
        is_use = isinstance(head, Apply) and len(head.args) == 1 and known.head.children != head.children
        is_use &= not (is_cost(head.name) and work.statement.follows_words)
        if (work.just_defined == head and not work.statement.follows_words) or is_use:
            return False
        is_new_problem = len(names_in(line.expr)) < 2 or "one_sample" in work.statement.cues
        is_new_problem |= "i" in free_indices(old) and "i" not in free_indices(new)  # from one row to all
        is_new_problem |= getattr(head, "label", "") == "i" and known.head != head  # and fᵢ, after f
        is_new_problem |= (
            isinstance(head, Apply) and len(known.head.children) < len(head.args) and not contains(new, Sum)
        )
        is_multiple = not is_new_problem and _is_a_multiple(work, head, line)
        # Courses go from ½Σ to (1/2m)Σ and back, with a few words: the minimum is the same.
        is_announced = work.statement.follows_words or sum(each.head == head for each in context.meanings) > 1
        is_in_doubt = not (is_new_problem or (is_multiple and is_announced))
        if is_in_doubt and not is_multiple:
            outcome = work.judge.decide(Claim(opening, line, context, opening))
            # Words may announce the other convention for X.
            if outcome.shows_a_slip and not (work.statement.introduced and outcome.details):
                return False
    if is_in_doubt:
        work.not_checked(line.formula, Message("check.restated", name=text(head)))
        work.postponed.append((work.outcomes[-1], context, [opening, line], partial(_restates, work, opening)))
    define(work, head, line, "check.redefined", restates=is_in_doubt or is_total)
    work.chain = [line]
    return True


def _restates(work: Progress, opening: Line, context: Context, line: Line) -> Outcome:
    return work.judge.holds(Claim(opening, line, context, opening)) or Outcome(line.formula, "unreadable")


def _totals(work: Progress, head: Sym | Apply, old: Expr, line: Line) -> bool:
    """Whether it sums the old cost over the rows, or some words lead from one sample's cost to a sum."""
    term = one_term(line.expr, ROW, is_scaled=False)
    if term is None or not is_of_one_row(old) or contains(old, Norm):
        return False
    one = line.with_tree(without_row(term, ROW.name))
    return work.statement.follows_words or bool(work.holds(line.with_tree(head), one))


def _is_second_name(name: Expr, head: Sym | Apply, context: Context) -> TypeGuard[Apply]:
    """As π is in P(y = 1 | x) = π(x)."""
    is_function = isinstance(name, Apply) and name.name in SHARES and set(name.args) <= set(head.children)
    return is_function and is_new_name(name, context)


def _with_a_name_written_out(work: Progress, opening: Line, line: Line) -> Outcome | None:
    if opening.expr.letters & PARAMETERS and isinstance(opening.expr, Sym):
        return None
    return despite_undefined_names(
        work, [opening, line], lambda context, later: work.judge.decide(Claim(opening, later, context, opening))
    )


def takes_the_logarithm(work: Progress, head: Sym | Apply, line: Line, of: Sym | Apply) -> bool:
    """A likelihood may keep its name through its logarithm, and may change its sign or its scale on the way."""
    logarithm = line.with_tree(Call("log", of))
    outcome = work.judge.decide(Claim(logarithm, line, work.context, logarithm))
    if outcome.kind == "holds" or (outcome.shows_a_slip and not _is_a_multiple(work, logarithm.expr, line)):
        work.outcomes.append(outcome)
    key = "check.read_logarithm" if outcome.kind == "holds" else "check.redefined"
    define(work, head, line, key if head == of else "check.read_definition")
    work.chain = [line]
    return True


def _is_a_multiple(work: Progress, old: Expr, new: Line) -> bool:
    ratios = [new.with_tree(Deriv(var, Div(new.expr, old))) for var in equations.parameters_of(old, work.context)]
    return bool(ratios and work.holds(ratios[0], new.with_tree(ZERO), equations=()))


def define(
    work: Progress, head: Sym | Apply, line: Line | None, key: str = "check.read_definition", restates: bool = False
) -> None:
    context = work.context
    if (
        line
        and isinstance(head, Apply)
        and (call := next((arg for arg in head.args if not isinstance(arg, Sym)), None))
    ):  # Cost(h(x), y)
        head = replace(head, args=tuple(swap(arg, call, Sym("ŷ")) for arg in head.args))
        line = Line(line.formula, {swap(tree, call, Sym("ŷ")): notes for tree, notes in line.trees.items()})
    if line and isinstance(head, Apply) and head.args == (Sym("x"),) and names_in(line.expr) & {"x", "X"} == {"X"}:
        line = line.with_tree(substitute(line.expr, {Sym("X"): Sym("x")}))  # h(x) = g(wᵀX)
    if line:
        line = as_meant(work, head, line)
    values = {name: value for name, value in context.values.items() if name != head}
    lapsed = "lapsed" if context.values_are == "used" else context.values_are
    work.state(meanings=(*context.meanings, Meaning(head, line, restates)), values=values, values_are=lapsed)
    work.just_defined = head
    work.guessed.pop(head.name, None)
    if line and all(each.formula != line.formula or each.kind != "wrong" for each in work.outcomes):
        work.note(line.formula, Message(key, name=text(head)), *line.trees[line.expr])
    if is_cost(head.name) and equations.parameters_of(head, work.context):
        work.context = equations.with_cost(work.context, head)
    elif isinstance(head, Apply) and not context.costs():
        work.state(equations=(), is_solving=False)
    elif not context.equations and context.costs():  # the cost may have parameters only now
        work.context = equations.with_cost(work.context, context.costs()[0])


def keeps_both_meanings(work: Progress, line: Line) -> None:
    """After p = A = B, where B was not shown to equal A, or only in some case, the writer may build on either."""
    meanings = work.context.meanings
    is_usable = meanings and meanings[-1].head.name not in line.expr.letters and written_out(work.context, line.expr)
    if is_usable and meanings[-1].line in work.chain:
        work.state(meanings=(*meanings, Meaning(head := meanings[-1].head, line, restates=True)))
        work.context = equations.with_cost(work.context, head) if is_whole_cost(head) else work.context


def _ingredients(written: Expr, head: Sym | Apply) -> tuple[set[tuple[str, int]], bool]:
    """Two formulas for one name with the same ingredients suggest a restatement, and not a new problem."""
    leaves = {(symbol.name.lower(), 0 if is_cost(head.name) else len(symbol.indices)) for symbol, _ in symbols(written)}
    chief = {leaf for leaf in leaves if leaf[0] in DATA | PARAMETERS | {"λ", "α"}}
    has_absolute_weights = any(call.name == "abs" and is_weights(call.arg) for call in nodes_of(Call, written))
    if has_absolute_weights or any(node.order == 1 for node in nodes_of(Norm, written)):
        chief.add(("lasso", 0))
    return chief or leaves, any(call.name in ("log", "ln", "sin", "cos") for call in nodes_of(Call, written))
