"""Finds the slips that a definition shows by itself, and mends them so that the steps after it can be judged."""

from contextlib import suppress
from dataclasses import replace

from downslope.calculus.checking.claims import Claim
from downslope.calculus.checking.customs import (
    ANY_COST,
    LABELS,
    cross_entropies,
    is_logarithm,
    names_in,
    products_in,
    unsigned,
)
from downslope.calculus.checking.evidence import misfit_in
from downslope.calculus.checking.expanding import written_out
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.near_misses import NearMiss, is_chance, near_misses
from downslope.calculus.checking.progress import Judging, Progress
from downslope.calculus.checking.readings import Line
from downslope.calculus.checking.slips import idle_sum
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import free_indices, substitute, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    Add,
    Apply,
    Expr,
    MatrixCall,
    Neg,
    Num,
    Pow,
    Sum,
    Sym,
    Transpose,
    contains,
    nodes_of,
    swap,
)
from downslope.messages import Message


def as_meant(work: Progress, head: Sym | Apply, line: Line) -> Line:
    """An index that can only be a slip of the pen is put right. A slip that changes the meaning is reported too."""
    match head, line.expr:
        case Sym(sub=(own,)), MatrixCall("softmax", Sym(sub=(_,)) as score):  # pⱼ = softmax(oᵢ)
            line = line.with_tree(MatrixCall("softmax", replace(score, sub=(own,))))
    meant = _with_index_of(head, _with_sums_over_their_terms(line.expr, head))
    if found := idle_sum(meant):
        work.not_checked(line.formula, Message("check.idle_sum", written=text(found[0]), right=text(found[1])))
        meant = swap(meant, *found)
    misses = list(near_misses(meant, head, work.context.cues))
    mended = [each.mended(meant) for each in _reported(work, head, line, misses)] or [meant]
    if mended == [meant] and (verdict := _chances_that_miss_one(work, line) or _misfit(work, line)):
        work.outcomes.append(verdict)
    if mended != [line.expr]:
        line.trees = _read_as(*mended) | line.trees
    work.suspects += [(line, each) for each in misses if not each.is_certain]
    return line


def report_what_was_never_compared(work: Progress) -> None:
    """A model, an objective or a step that could not be judged may have a slip that it shows by itself."""
    judged = {each.formula for each in work.outcomes if each.kind in ("holds", "wrong")}
    for formula in (each for statement in work.notes.statements for each in statement.formulas):
        if formula not in judged and (line := work.notes.line(formula)):
            head = ANY_COST if formula.is_extreme else None
            _reported(work, head, line, list(near_misses(line.expr, head, work.context.cues)))


def _reported(work: Progress, head: Sym | Apply | None, line: Line, misses: list[NearMiss]) -> list[NearMiss]:
    """The ways to mend the first slip that is certain, in every parse. Later steps show which way is meant."""
    if not (certain := [each for each in misses if each.is_certain]):
        return []
    first, others = certain[0], list(line.trees)[1:]
    if first.form == "cross_entropy":  # a parse in which the Σ stops short of its second term is none
        others = list(filter(cross_entropies, others))
    if not all(any(near_misses(each, head, work.context.cues)) for each in others):
        return []
    work.outcomes = [each for each in work.outcomes if each.formula != line.formula or each.kind != "unreadable"]
    work.outcomes.append(Outcome(line.formula, "wrong", Message(f"check.form_{first.form}"), slip=first.slip))
    return [each for each in certain if each.written == first.written]


def despite_a_near_miss(work: Progress, line: Line, judge: Judging, outcome: Outcome) -> Outcome | None:
    """A definition that is nearly the usual one has a slip if a step needs that one, before any has needed its own."""
    for definition, miss in list(work.suspects):
        # The line itself changes, since the chain may have it too. A copy of the context has nothing written out yet.
        as_written, definition.trees = definition.trees, _read_as(miss.mended(definition.expr))
        with work.judge.hastily():
            mended = judge(context := replace(work.context), line)
        holds_as_written, holds_if_mended = outcome.kind == "holds", mended.kind == "holds"
        if holds_as_written != holds_if_mended:
            work.suspects.remove((definition, miss))
        if holds_if_mended and not holds_as_written:
            cause = Message("check.usual_form", line=line.formula.line)
            work.outcomes.append(Outcome(definition.formula, "wrong", cause, slip=miss.slip))
            work.context = context
            return mended
        definition.trees = as_written
    return None


def _read_as(*trees: Expr) -> dict[Expr, list[Message]]:
    return {tree: [Message("check.read_formula", formula=text(tree))] for tree in trees}


def _with_index_of(head: Sym | Apply, body: Expr) -> Expr:
    """pⱼ = e^(aᵢ)/Σ … as pⱼ = e^(aⱼ)/Σ …."""
    match free_indices(head), free_indices(body):
        case [own], [other] if {own, other} <= set("ijk") and own not in body.letters:
            return substitute(body, {Sym(other): Sym(own)})
    return body


def _with_sums_over_their_terms(expr: Expr, head: Sym | Apply) -> Expr:
    """Σᵢ e^(zⱼ) as Σⱼ e^(zⱼ), where nothing else gives j a value."""
    if isinstance(expr, Sum) and expr.index and expr.index not in expr.body.letters:
        loose = [index for index in free_indices(expr.body) if index not in head.letters]
        expr = replace(expr, index=loose[0]) if len(loose) == 1 else expr
    return expr.map(lambda child: _with_sums_over_their_terms(child, head))


def _chances_that_miss_one(work: Progress, line: Line) -> Outcome | None:
    """The p and q of pʸq¹⁻ʸ, or of y ln p + (1 − y) ln q, must add up to 1 in some parse."""
    pairs = [_chances(tree) for tree in line.trees]
    if pairs[0] is None:
        return None
    for one, other in filter(None, pairs):
        is_given = isinstance(other, Sym | Apply) and other != one  # a slip in it belongs to its own definition
        is_plain = _is_made_of(work, other, one) and all(each.value in (0, 1) for each in nodes_of(Num, other))
        rest = line.with_tree(Add((ONE, Neg(one))))
        if other == rest.expr or is_given or not is_plain:
            return None
        claim = Claim(rest, line.with_tree(other), replace(work.context, equations=()), rest)
        if not work.judge.differs(claim) or work.judge.holds(claim):
            return None
    return Outcome(line.formula, "wrong", Message("check.chances", one=text(pairs[0][0]), other=text(pairs[0][1])))


def _chances(expr: Expr) -> tuple[Expr, Expr] | None:
    """Only where the first is plainly a chance: y ln(1 + e⁻ᶻ) and y ln(p + ε) are right too."""
    powers = {node.exponent: node.base for node in nodes_of(Pow, expr)}
    logarithms = {unsigned(weight): call.children[0] for weight, call in products_in(expr) if is_logarithm(call)}
    for found in (powers, logarithms):
        for label, chance in found.items():
            if getattr(label, "name", "") in LABELS and is_chance(chance) and Add((ONE, Neg(label))) in found:
                return chance, found[Add((ONE, Neg(label)))]
    return None


def _is_made_of(work: Progress, one: Expr, other: Expr) -> bool:
    """Whether the two have the same names in the end. If not, as with 1 − p + ε, more is meant than a chance."""
    first, second = (written_out(work.context, each) for each in (one, other))
    return bool(first and second and dict(symbols(first)).keys() == dict(symbols(second)).keys())


def _misfit(work: Progress, line: Line) -> Outcome | None:
    """In a definition that has the targets and some transposes, and lacks one in every parse."""
    if not (contains(line.expr, Transpose) and names_in(line.expr) & {"y", "Y"}):
        return None
    with suppress(Unclear):
        if all(found := [misfit_in(tree, work.context, work.judge.trials.budget) for tree in line.trees]):
            return Outcome(line.formula, "wrong", found[0])
    return None
