"""When a step that fails may be called wrong: only if there is evidence that its notation was understood.

Most steps that fail in unfamiliar notation are right, and were misread. A misread line is seldom one small repair away
from holding, as a line with a slip is, so such a repair is the evidence. Only plain calculus needs none.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from heapq import merge

from downslope.calculus.checking.assumptions import comparison_for
from downslope.calculus.checking.claims import Claim
from downslope.calculus.checking.context import Context
from downslope.calculus.checking.customs import DATA, PARAMETERS, cost_of, count_logarithms, names_in, unsigned
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.misreading import earlier_misfit, flat_slope, refuse_weak_evidence
from downslope.calculus.checking.readings import Assumption, Reading
from downslope.calculus.checking.slips import escaped_index, repairs
from downslope.calculus.checking.trials import Failure, Trials, without_names
from downslope.calculus.evaluation.compare import Difference
from downslope.calculus.evaluation.entries import Conventions, ShapeError
from downslope.calculus.evaluation.matrices import fitting_entries
from downslope.calculus.evaluation.precise import Budget
from downslope.calculus.expression.errors import MAX_DIGITS, MAX_EXPONENT, Unclear
from downslope.calculus.expression.names import INDEX_LETTERS, MADE_UP, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ZERO,
    Apply,
    Deriv,
    Div,
    Expr,
    Matrix,
    Mul,
    Num,
    Sum,
    Sym,
    contains,
    has_matrices,
    nodes_of,
    walk,
)
from downslope.messages import Message

Failed = tuple[Reading, Failure]
_Mended = tuple[list[Message], Failure, Message, Claim]
"""The notes of a reading, how the step fails in it, the slip, and the step without it."""
_MAX_READINGS, _MAX_RANK = 4, 3
_FAR_FETCHED = frozenset(("swapped", "symmetric", "entry", "transposed", "product", "own_name", "older"))
"""Assumptions that change a formula so much that a repair on top of one may hold by chance.

The notes have shown that they mean one if their last step needed it.
"""
_ACCOUNTING = frozenset(("mean_cost", "all_rows", "size", "older", "bias_in_weights", "true_class"))
"""Assumptions that may account for a name or a sum which a step has, and the line before has not."""
_ONLY_THIS_READING = ("calculus.no_values", "calculus.no_such_part")
"""Reasons why one reading cannot be evaluated that say nothing against the others."""
_LAST_NUMBER = re.compile(r"\((\d+)\)$")


def verdict(claim: Claim, failed: list[Failed], trials: Trials, habits: frozenset[Assumption]) -> Outcome:
    """Of a step that holds in no reading. Raises `Unclear` where it is plain why the failures prove nothing."""
    reading, failure = _first_with_weight(claim, [each for each in failed if not each[0].doubt], trials)
    formula, later = claim.later.formula, claim.later.expr
    found = _example(failure)
    if found and _is_rounded(claim.earlier.expr, later, found):
        return Outcome(formula, "holds", None, [*reading.notes, Message("check.read_rounded")], later)
    notes, slip, repaired = list(reading.notes), None, claim
    if contains(later, Sum) and not failure.misfit:
        slip = escaped_index(failure.comparison.first, failure.comparison.second)
    if not slip and (mended := _repair(claim, _distinct(claim, [(reading, failure), *failed], trials, habits), trials)):
        found = found if mended[1] is failure else _example(mended[1])
        notes, failure, slip, repaired = mended
    if (number := _LAST_NUMBER.search(formula.text)) and slip == Message("check.extra_factor", factor=number[1]):
        raise Unclear("check.equation_number", number=number[1])
    details = [failure.misfit] if failure.misfit else []
    if not slip and found and _is_close(later, found):
        return Outcome(formula, "unreadable", Message("check.rounded"), notes, example=found)
    is_plain = _is_plain(reading, failure)
    holds_but_at_zero = failure.comparer is not None and bool(failure.comparer.pinned)
    if not (slip or holds_but_at_zero or is_plain or _cannot_fit(claim, failure, trials)):
        return Outcome(formula, "unreadable", Message("check.unexplained"), notes, example=found, details=details)
    if _may_be_owed(slip, failure) and not is_plain:
        return Outcome(formula, "unreadable", Message("check.may_vary"), notes, slip=slip)
    line = claim.earlier.formula.line
    cause = Message("check.differs_here") if line == formula.line else Message("check.differs", line=line)
    cause = Message("check.does_not_follow") if failure.comparison.equations else claim.cause or cause
    down = _lines_down(formula.text, later, repaired.later.expr)
    if repaired.earlier is not claim.earlier and failure.comparison.equations:  # the slip is on the left of an equation
        down = claim.earlier.formula.line - formula.line
        cause = Message("check.on_the_left", formula=text(claim.earlier.expr))
    return Outcome(formula, "wrong", cause, notes, slip=slip, example=found, details=details, lines_down=down)


def _may_be_owed(slip: Message | None, failure: Failure) -> bool:
    """Learners lose a derivative's terms, and seldom add one. A name that was misread as a constant loses it for us."""
    if slip is None or slip.key != "check.extra_term":
        return False
    slopes = list(nodes_of(Deriv, failure.comparison.first))
    plain = DATA | PARAMETERS | INDEX_LETTERS | set("λNMK") | names_in(*(each.var for each in slopes))
    return any(not name.startswith(MADE_UP) for name in names_in(*map(without_names, slopes)) - plain)


def _lines_down(written: str, later: Expr, repaired: Expr) -> int:
    """To the part that the repair has changed. A lost xⱼ is missed at that part's end."""
    old, new = _changed_part(later, repaired)
    places = [node.place for node in walk(old) if isinstance(node, Sym | Num) and node.place is not None]
    if isinstance(new, Mul) and new.factors[0] == old and "x" in names_in(*new.factors[1:]):
        return written.count("\n", 0, max(places, default=0))
    return 0 if old is later else written.count("\n", 0, min(places, default=0))


def _changed_part(old: Expr, new: Expr) -> tuple[Expr, Expr]:
    """The smallest that holds every difference."""
    if type(old) is not type(new) or isinstance(old, Sym):
        return old, new
    changed = [(one, other) for one, other in zip(old.children, new.children, strict=False) if one != other]
    is_first_of_a_shift = changed and len(old.children) != len(new.children)  # after a child that has come or gone
    return _changed_part(*changed[0]) if len(changed) == 1 or is_first_of_a_shift else (old, new)


def _example(failure: Failure) -> Difference | None:
    if not (failure.difference and failure.entries and failure.comparer):
        return None
    comparer, pair = failure.comparer, failure.entries.pairs[0]
    if any(map(count_logarithms, pair)) and not (comparer.choices or comparer.totals):  # the y of a cross-entropy
        comparer = replace(comparer, choices={"y": ("0", "1")})
    with suppress(Unclear):
        return comparer.simplest(*pair, failure.difference)
    return failure.difference


def _distinct(claim: Claim, failed: list[Failed], trials: Trials, habits: frozenset[Assumption]) -> list[Failed]:
    """The first few that compare different formulas, and that rest on no guess which the first does not make."""

    def reparses_definition(taken: frozenset[Assumption]) -> bool:
        """One lost bracket up there has so many places that they would crowd out every other reading."""
        lines = {about[0] for kind, about in taken if kind == "parse" and isinstance(about, tuple)}
        return bool(lines - {claim.earlier, claim.later})

    first, kept = failed[0][0], dict[object, Failed]()
    for reading, failure in sorted(failed, key=lambda each: reparses_definition(each[0].taken - first.taken)):
        added = {kind for kind, about in reading.taken - first.taken if (kind, about) not in habits}
        is_near = first.taken <= reading.taken and _FAR_FETCHED.isdisjoint(added)
        if is_near and failure.is_sound and set(reading.unknown) <= set(first.unknown):
            points = failure.comparison.points
            compared = failure.entries and (
                failure.entries.pairs,
                points.get("conditions"),
                points.get("choices") == {"y": ("0", "1")},
            )
            kept.setdefault(compared or reading.taken, (reading, failure))

    def granted(reading: Reading, failure: Failure) -> Failed:
        """Whatever holds at all points holds at some, so what only rules points out may as well be assumed."""
        fair = (each for each, standing in reading.offered.items() if standing != "doubtful")
        wider = Reading(reading.taken | {each for each in fair if each[0] in ("x0", "total")})
        with suppress(Unclear):
            if again := trials.failure(claim, wider):
                return wider, again
        return reading, failure

    return [granted(*each) for each in list(kept.values())[:_MAX_READINGS]]


def _repair(claim: Claim, failed: list[Failed], trials: Trials) -> _Mended | None:
    """The likeliest small repair with which the step holds, in the likeliest reading."""

    def tries(place: int, reading: Reading, failure: Failure) -> Iterator[tuple[int, int, Claim, Message]]:
        earlier, later = (line.tree(Reading(reading.taken)) for line in (claim.earlier, claim.later))
        comparison, found = failure.comparison, failure.difference
        if later == ZERO and comparison.equations and earlier.children:
            return
        for rank, tree, slip in repairs(later, earlier, comparison.given, found):
            if rank + place > _MAX_RANK:
                return
            yield rank + place, place, replace(claim, later=claim.later.with_tree(tree)), slip

    def tries_on_the_left(reading: Reading, failure: Failure) -> Iterator[tuple[int, int, Claim, Message]]:
        """Neither side of an equation is given, and a right gradient may stand under another's name."""
        if claim.earlier is claim.opening and isinstance(slope := claim.earlier.expr, Deriv) and cost_of(slope):
            for var in _other_unknowns(slope.var, claim):
                slip = Message("check.other_variable", written=text(slope.var), right=text(var))
                yield _MAX_RANK, 0, replace(claim, earlier=claim.earlier.with_tree(replace(slope, var=var))), slip
            return
        if failure.comparison.equations and claim.earlier is claim.opening and claim.earlier.expr.children:
            for rank, tree, slip in repairs(
                claim.earlier.expr, claim.later.expr, failure.comparison.given, failure.difference
            ):
                yield rank, 0, replace(claim, earlier=claim.earlier.with_tree(tree)), slip

    notes = [list(reading.notes) for reading, _ in failed]
    queues = (tries(place, *each) for place, each in enumerate(failed))
    for _, place, repaired, slip in merge(*queues, tries_on_the_left(*failed[0]), key=lambda each: each[:2]):
        if trials.budget.left <= 0:
            break
        if trials.mends(repaired, *failed[place]) and not flat_slope(claim, failed[place][1], trials):
            return notes[place], failed[place][1], slip, repaired
    return None


def _other_unknowns(var: Expr, claim: Claim) -> list[Sym]:
    """The b beside w, or the β₁ beside β₀. Not the θ beside θⱼ, which may be meant."""
    unknowns = [unknown for unknown, _ in claim.context.equations]
    return [each for each in unknowns if each != var] if var in unknowns else []


def _is_plain(reading: Reading, failure: Failure) -> bool:
    """Whether it is calculus in plain numbers, where nothing is left to convention."""
    both = failure.comparison.both
    if reading.unknown or failure.misfit or contains(both, Sum) or has_matrices(both):
        return False
    used = {symbol for symbol, _ in symbols(without_names(both)) if not symbol.name.startswith(MADE_UP)}
    if any(symbol.indices for symbol in used):
        return False
    return len(used) <= 1 or contains(failure.comparison.first, Deriv)


def _cannot_fit(claim: Claim, failure: Failure, trials: Trials) -> bool:
    is_equation = claim.earlier is claim.opening and claim.later.expr == ZERO
    written = (claim.earlier if is_equation else claim.later).expr
    return bool(failure.misfit and misfit_in(written, claim.context, trials.budget))


def misfit_in(written: Expr, context: Context, budget: Budget) -> Message | None:
    """Why a line in X, y and the weights alone has no shapes that fit, as XᵀXw − yᵀX has none."""
    is_matrix = "X" in names_in(written) & context.matrices and not contains(written, (Apply, Sum, Matrix))
    is_matrix &= "X" not in names_in(*(node.bottom for node in nodes_of(Div, written)))  # there X is one column
    if not (is_matrix and names_in(written) <= DATA | PARAMETERS | set("λmnN")):
        return None
    lenient = Conventions(taken=frozenset(("entrywise", "flat") if "numpy" in context.cues else ()))
    try:
        next(fitting_entries([(written, ZERO)], lenient, budget))
    except ShapeError as error:
        return error.message if error.message.key in ("calculus.misfit_product", "calculus.misfit_sum") else None
    return None


def _is_close(later: Expr, found: Difference) -> bool:
    has_decimals = any(node.value.denominator > 1 for node in nodes_of(Num, later))
    return has_decimals and bool(abs(found.first - found.second) < 0.01 * abs(found.first))


def _first_with_weight(claim: Claim, failed: list[Failed], trials: Trials) -> Failed:
    """The likeliest failure, or else one in a reading that accounts for the step's names."""
    try:
        first = _likeliest(claim, failed, trials)
        refuse_weak_evidence(claim, *first, trials)
    except Unclear:
        for other in (each for each in failed if not _ACCOUNTING.isdisjoint(dict(each[0].taken))):
            with suppress(Unclear):
                refuse_weak_evidence(claim, *other, trials)
                return other
        raise
    return first


def _likeliest(claim: Claim, failed: list[Failed], trials: Trials) -> Failed:
    """The failure to report: with all that the notes state, and in a reading that gives each name one shape."""
    reading = Reading()
    with suppress(Unclear):
        comparison_for(claim, reading)
    stated = {each for each, standing in reading.offered.items() if standing == "stated"}
    names = names_in(claim.later.expr)
    has_only_data = (contains(claim.later.expr, Sum) or "X" in names) and not names & PARAMETERS
    if isinstance(claim.opening.expr, Sym) or has_only_data:  # only an equation ties the parameters to the data
        stated |= reading.offered.keys() & {("solved", None)}
    reading = Reading(frozenset(stated))
    try:
        known = next((pair for pair in failed if pair[0].taken == reading.taken), None)
        reading, failure = known or (reading, trials.failure(claim, reading))
    except Unclear as error:
        if reading.unknown:
            raise Unclear("check.no_definition", name=reading.unknown[0]) from None
        if error.message.key not in _ONLY_THIS_READING or not failed or "condition" in dict(reading.taken):
            raise
        reading, failure = failed[0]
    if failure is None:
        raise Unclear("calculus.too_much_work")
    if not failure.is_sound or earlier_misfit(claim, failure, trials):
        sound = (pair for pair in failed if pair[1].is_sound and pair[1].difference and reading.taken <= pair[0].taken)
        reading, failure = next(sound, (reading, failure))
    return reading, failure


def _is_rounded(earlier: Expr, later: Expr, found: Difference) -> bool:
    """Whether `later` is a decimal to which `earlier` rounds, or a large whole number where that has a logarithm."""
    number = unsigned(later)
    if not isinstance(number, Num) or found.values():
        return False
    if number.value.denominator == 1 and not (number.value >= 50 and count_logarithms(earlier)):
        return False
    places = next(count for count in range(0, MAX_DIGITS + MAX_EXPONENT) if 10**count % number.value.denominator == 0)
    return bool(abs(found.first - found.second) * 10**places < 0.5 + 1e-9)
