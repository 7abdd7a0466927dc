"""The signs that a step, or a whole file, fails only because its notation was not understood."""

from collections import Counter
from dataclasses import replace

from downslope.calculus.checking.claims import Claim, Comparison
from downslope.calculus.checking.customs import DATA, PARAMETERS, is_whole_cost, names_in
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.readings import Reading
from downslope.calculus.checking.trials import Failure, Trials, entries_of, refuse_empty_derivatives, without_names
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import INDEX_LETTERS, MADE_UP, free_indices, limit_names, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ZERO,
    Add,
    Apply,
    Cases,
    Deriv,
    Div,
    Expr,
    Matrix,
    MatrixCall,
    Mul,
    Num,
    Prime,
    Sum,
    Sym,
    contains,
    nodes_of,
    walk,
)
from downslope.messages import Message

_FOLLOW_PARAMETERS = frozenset("hfgŷ")
"""Names that stand for the model's output, so that one which is left undefined is no constant."""
_SIGNS_OF_MISREADING = ("check.unexplained", "check.vector")
_SIGNS = ("check.sign", "check.term_sign")


def withheld_if_misread(outcomes: list[Outcome]) -> list[Outcome]:
    """Where much of the notation is not understood, a repair may hold by chance. One of a sign seldom does."""
    causes = [each.cause.key for each in outcomes if each.cause and each.kind == "unreadable"]
    failed, held = sum(map(causes.count, _SIGNS_OF_MISREADING)), sum(each.kind == "holds" for each in outcomes)
    is_misread = failed >= max(4, held / 2)
    is_half_read = len(causes) - causes.count("check.after_wrong") >= max(2, held)

    def is_weak(each: Outcome) -> bool:
        """The lines below a slip may fail because of it, so the trouble must have begun above."""
        above = sum(other.kind == "unreadable" and other.line < each.line for other in outcomes)
        return is_misread or (is_half_read and above > 1 and each.slip is not None and each.slip.key not in _SIGNS)

    doubt = Message("check.misread")
    return [
        replace(one, kind="unreadable", cause=doubt) if one.kind == "wrong" and is_weak(one) else one
        for one in outcomes
    ]


def earlier_misfit(claim: Claim, failure: Failure, trials: Trials) -> Unclear | None:
    """Shapes that do not fit in the line before say nothing against this one."""
    try:
        if failure.misfit:
            next(entries_of(replace(failure.comparison, second=ZERO), claim, trials.budget), None)
    except Unclear as error:
        return error
    return None


def refuse_weak_evidence(claim: Claim, reading: Reading, failure: Failure, trials: Trials) -> None:
    """Two lines may differ only because a name has a meaning, or two, that the notes do not give."""
    comparison = failure.comparison
    first, second, lines = comparison.first, comparison.second, (claim.earlier.expr, claim.later.expr)
    if reading.unknown and (contains(comparison.both, Deriv) or not _same_functions(claim, reading)):
        raise Unclear("check.no_definition", name=reading.unknown[0])
    if listed := _in_any_meaning(claim, comparison) & claim.context.unread_matrices:
        raise Unclear("check.unread_matrix", name=min(listed))
    if claim.context.values_are == "moved" and ("values", None) in reading.taken and not names_in(second):
        raise Unclear("check.moved")
    if (letter := _index_as_factor(claim.later.expr)) and not _index_as_factor(first):  # the i of pᵢ, not lowered
        raise Unclear("check.new_name", name=letter)
    halves = (half for line in lines for each in nodes_of(Div, line) for half in each.children)
    if any(isinstance(half, Mul) and half.factors[0] == Sym("d") for half in halves):
        raise Unclear("check.new_name", name="d")  # of a derivative that was not read as one
    is_primed = isinstance(primed := lines[0], Prime) and is_whole_cost(primed.body) and contains(first, Sum)
    if is_primed and len(names_in(primed) & PARAMETERS) != 1:  # J′(w) says what it is by
        raise Unclear("calculus.prime", part=text(primed))
    if _puts_in_data(comparison, claim):
        raise Unclear("check.data_not_read")
    is_equation = comparison.equations and claim.earlier is claim.opening
    if not is_equation and (misfit := earlier_misfit(claim, failure, trials)):
        raise misfit
    if new := _new_names(comparison, claim):
        raise Unclear("check.new_name", name=text(new[0]))
    for body in (without_names(node.body) for node in nodes_of(Deriv, first) if names_in(node.var) & PARAMETERS):
        if names_in(body) & PARAMETERS and (roles := sorted(names_in(body) & _FOLLOW_PARAMETERS)):
            raise Unclear("check.no_definition", name=roles[0])
    if words := [name for name in limit_names(comparison.both) if len(name) > 2]:
        raise Unclear("check.no_definition", name=words[0])
    if not failure.is_sound:
        raise Unclear(failure.misfit.key, **failure.misfit.values) if failure.misfit else Unclear("check.vector")
    if failure.entries and claim.earlier is not claim.opening:
        refuse_empty_derivatives(*failure.entries.pairs[0], claim, is_opening=False)
    split = {
        index
        for node in nodes_of(Cases, claim.later.expr)
        if node == claim.later.expr
        for each in node.conditions
        for index in each.letters
    }
    if summed := split & {total.index for total in nodes_of(Sum, claim.earlier.expr)} - claim.earlier.expr.letters:
        raise Unclear("check.cases_of_a_sum", index=min(summed))
    for one, other in ((first, second), (second, first)):
        for total in nodes_of(Sum, one):
            by = {name for node in nodes_of(Deriv, total.body) for name in node.var.letters}
            inner = {each.index for each in nodes_of(Sum, total.body)} | set(free_indices(other))
            if total.index in by and total.index in inner:
                raise Unclear("check.index_twice", index=total.index)
    if flat := flat_slope(claim, failure, trials):
        raise Unclear("check.flat", slope=text(flat))


def flat_slope(claim: Claim, failure: Failure, trials: Trials) -> Expr | None:
    """A line with a derivative that is 0 everywhere. Any change that empties the other would pass for a repair."""
    lines = (claim.earlier.expr, claim.later.expr)
    for line, side in zip(lines, failure.entries.pairs[0] if failure.entries else (), strict=False):
        slopes = (node for node in walk(line) if isinstance(node, Deriv | Prime))
        is_of_a_name = any(isinstance(node.body, Sym | Apply) for node in slopes)
        if (is_of_a_name or all(contains(each, Deriv) for each in lines)) and trials.is_flat(side, failure):
            return line
    return None


def _in_any_meaning(claim: Claim, comparison: Comparison) -> set[str]:
    """The names that a step rests on, also by way of a definition that a later one has replaced."""
    names = names_in(claim.earlier.expr, claim.later.expr, comparison.both)
    others = (line.expr for head, line, _ in claim.context.meanings if line and head.name in names)
    return names | names_in(*others)


def _index_as_factor(expr: Expr) -> str | None:
    factors = (each for node in nodes_of(Mul, expr) for each in node.factors if isinstance(each, Sym))
    return next((each.name for each in factors if each.name in "ijl" and not each.indices), None)


def _new_names(comparison: Comparison, claim: Claim) -> list[Sym]:
    """Those that the claim has, and what is given has not. Neither side of an equation is given."""
    given, claimed = [comparison.first], comparison.second
    if comparison.equations:
        given, claimed = [residual for _, residual in comparison.equations], Add((comparison.first, claimed))
    known = {name.lower() for name in names_in(*given)} | INDEX_LETTERS - set("mn") | {"𝟏"}
    # A sum's limit is news only where it is written, and what is given sums nothing.
    sums_something = contains(Add(tuple(given)), (Sum, MatrixCall))
    if sums_something or any(total.limits_implied for total in nodes_of(Sum, claimed)):
        known |= {name.lower() for name in limit_names(claimed)}
    known |= (DATA | PARAMETERS | set(limit_names(claimed))) - {name.lower() for name in names_in(claim.later.expr)}
    used = (symbol for symbol, _ in symbols(without_names(claimed)) if not symbol.name.startswith(MADE_UP))
    capitals = set("IJKL") - names_in(*given)  # which are no indices
    return [each for each in used if each.name.lower() not in known or (each.indices and each.name in capitals)]


def _puts_in_data(comparison: Comparison, claim: Claim) -> bool:
    """Whether numbers stand where the samples were, as in a worked example whose data are in a table."""
    values, first = claim.context.values, comparison.first
    listed = {name.name for name, value in values.items() if contains(value, Matrix)}
    given = {name for name, count in Counter(each.name for each in values).items() if count > 1}
    samples = [symbol for symbol, _ in symbols(without_names(first)) if symbol.name in (DATA - given) | listed]
    is_of_weights = comparison.equations and names_in(claim.later.expr) & PARAMETERS
    if is_of_weights or not samples or names_in(without_names(comparison.second)) & (DATA | listed):
        return False
    if any(each.name in listed | {"y"} and each.sub and not names_in(*each.sub) for each in samples):  # y₂ was 1
        return True
    is_of_samples = any(symbol.indices or symbol.name.isupper() for symbol in samples)
    is_arithmetic = bool(claim.later.expr.children) and not names_in(claim.later.expr)
    if not contains(claim.earlier.expr, (Deriv, Prime)):
        is_of_samples |= is_arithmetic or bool(names_in(first) & PARAMETERS)
    new_numbers = Counter(nodes_of(Num, claim.later.expr)) - Counter(nodes_of(Num, first))
    return is_of_samples and bool(new_numbers.keys() - {ZERO})


def _same_functions(claim: Claim, reading: Reading) -> bool:
    """Plain algebra on a function that both lines have needs no definition of it."""
    lines = (claim.earlier.expr, claim.later.expr)
    return all(
        any(getattr(node, "name", "") == name for node in walk(line)) for line in lines for name in reading.unknown
    )
