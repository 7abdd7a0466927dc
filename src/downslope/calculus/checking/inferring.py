"""Gives a step that did not hold another chance, with guesses for what the notes leave undefined.

The rest of the step is still compared, and every later use of a name is held to what was found.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, product

from downslope.calculus.checking.abbreviations import abbreviations, renamed_scores, shown_by_its_slope
from downslope.calculus.checking.claims import Claim
from downslope.calculus.checking.context import Context, Guess, Meaning
from downslope.calculus.checking.customs import (
    ANY_COST,
    cost_of,
    count_logarithms,
    has_product,
    is_whole_cost,
    names_in,
)
from downslope.calculus.checking.equations import with_cost
from downslope.calculus.checking.expanding import written_out
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.mistyping import despite_a_near_miss
from downslope.calculus.checking.near_misses import is_garbled_cost
from downslope.calculus.checking.progress import Judging, Progress
from downslope.calculus.checking.readings import Line
from downslope.calculus.checking.slips import plain_slips
from downslope.calculus.checking.statements import Formula
from downslope.calculus.checking.textbook import Textbook
from downslope.calculus.expression.names import (
    INDEX_LETTERS,
    free_indices,
)
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    PROBABILITY,
    TWO,
    Apply,
    Deriv,
    Expr,
    Mul,
    Neg,
    Pow,
    Prime,
    Sum,
    Sym,
    contains,
    nodes_of,
    walk,
)
from downslope.messages import Message

_MAX_GUESSES, _MAX_FAILED_GUESSES, _MAX_DOUBTS = 30, 200, 3
"""For a step; for a file; and of one definition."""
_MAX_LIKELY_GUESSES = 6
"""That are tried with each repair, in the search for a slip."""
_UNDERSTOOD = {f"check.{cause}" for cause in ("only_if", "other_rate", "after_wrong", "after_unchecked")}
"""Why a step may not be checked although its names are clear. Another meaning would only excuse it."""
UNDEFINED = {"check.no_definition", "check.independent", "check.new_name"}
_RESCALINGS = {f"check.{slip}" for slip in ("sign", "missing_factor", "extra_factor")}


def record(work: Progress, lines: list[Line], judge: Judging) -> Outcome:
    """Has a step judged. `lines` are its chain, or its one update."""
    outcome = judge(work.context, lines[-1])
    outcome = despite_a_near_miss(work, lines[-1], judge, outcome) or outcome
    is_open = outcome.kind == "unreadable"
    if outcome.kind == "wrong" and (
        doubt := _guessed_for_another_problem(work, lines) or _holds_for_another_guess(work, lines, judge)
    ):
        work.not_checked(outcome.formula, doubt)
        return work.outcomes[-1]  # not postponed: judged again, it would be wrong by the same guess
    if is_open and _is_chain_rule([line.expr for line in lines[-2:]]):
        outcome = Outcome(outcome.formula, "holds", None, [Message("check.read_chain_rule")], lines[-1].expr)
    elif outcome.cause and outcome.cause.key not in _UNDERSTOOD:
        held = despite_undefined_names(work, lines, judge) if is_open else None
        outcome = held or _despite_the_cost(work, lines, judge, is_open=not outcome.slip) or outcome
        if outcome.kind == "unreadable" and outcome.cause and outcome.cause.key in (*UNDEFINED, "check.no_cost"):
            outcome = _wrong_for_every_guess(work, lines, judge) or outcome
    work.outcomes.append(outcome)
    if outcome.kind != "holds":
        work.postponed.append((outcome, work.context, lines, judge))
    return outcome


def despite_undefined_names(work: Progress, lines: list[Line], judge: Judging) -> Outcome | None:
    book, trees = Textbook(work.context, work.notes, lines), [line.expr for line in lines[-2:]]
    guess, held = first_that_holds(work, book.any_model(), lines[-1], judge)
    if held:
        held.notes += [Message("check.read_any_function", name=name.name) for name in guess]
        return held
    guesses = book.for_what_is_undefined()
    if lines[1:]:
        own = (guesser(work.context, work.notes, *trees) for guesser in (shown_by_its_slope, abbreviations))
        guesses = chain(renamed_scores(work.context, trees[0]), *own, guesses)
    guess, held = first_that_holds(work, guesses, lines[-1], judge)
    if held:
        held.notes += notes_on(guess)
        work.context = _supposing(work.context, guess, lines[-1])
        work.guessed |= dict.fromkeys((name.name for name in guess), lines[0])
    return held


def _wrong_for_every_guess(work: Progress, lines: list[Line], judge: Judging) -> Outcome | None:
    """A step that no usual meaning bears out, and that one does after a plain repair, has that slip."""
    line, book = lines[-1], Textbook(work.context, work.notes, lines)
    is_regression = book.is_about_weights or any(map(cost_of, book.slopes))
    is_a_rule = len({getattr(node.body, "name", "") for node in walk(line.expr) if isinstance(node, Deriv | Prime)}) > 1
    if not (is_regression or is_a_rule or work.context.cues & {"sigmoid", "softmax"}):
        return None  # elsewhere, dP/dt = P(1 + P) is an equation in its own right
    parts = abbreviations(work.context, work.notes, lines[-2].expr, line.expr) if lines[1:] else ()
    chances = (guess for guess in parts if all(name.name.startswith(PROBABILITY) for name in guess))
    guesses = [{}, *islice(chain(chances, book.for_what_is_undefined()), _MAX_LIKELY_GUESSES)]
    by = book.opening.var if isinstance(book.opening, Deriv) else next(iter(line.expr.children), None)
    tries = list(product(guesses, plain_slips(line.expr, by, has_x="x" in work.notes.names)))
    own = book.own_cost() if lines[1:] and not contains(line.expr, Deriv) else None  # an ℓᵢ may have either sign
    if own and own.head.name not in work.guessed:  # else it may be a likelihood
        tries.append(({}, (Neg(line.expr), Message("check.sign"))))
    with work.judge.hastily():
        for guess, (tree, slip) in tries:
            context = _supposing(work.context, guess, line)
            if (held := judge(context, line.with_tree(tree))).kind == "holds":
                cause = Message("check.no_usual_meaning")
                return Outcome(line.formula, "wrong", cause, [*held.notes, *notes_on(guess)], slip=slip)
    return None


def _despite_the_cost(work: Progress, lines: list[Line], judge: Judging, is_open: bool) -> Outcome | None:
    """A step may hold for the cost of any course, and not for the notes' own.

    If theirs is nearly that one, the slip is in its definition. If it is a likelihood, they use its name twice.
    """
    context, book = work.context, Textbook(work.context, work.notes, lines)
    head, own, _ = book.own_cost() or Meaning(ANY_COST, None)
    if own is None or work.doubted.count(own) == _MAX_DOUBTS:
        return None
    is_garbled = is_garbled_cost(own.expr) and not (has_product(own.expr) or head.name in work.guessed)
    if not (is_open or is_garbled):
        return None
    work.doubted.append(own)
    guess, held = first_that_holds(work, book.with_cost(head), lines[-1], judge)
    if held is None:
        return None
    held.notes += [Message("calculus.read_as", written=text(a), meaning=text(b)) for a, b in guess.items()]
    if "X" in names_in(*guess.values()):  # the notes go from entries to matrices or add a penalty, and may go back
        return held if is_open and bool(count_logarithms(own.expr)) == bool(count_logarithms(guess[head])) else None
    usual, guessed = lines[-1].with_tree(guess[head]), _supposing(context, guess, lines[-1])
    compared = work.judge.decide(Claim(usual, own, replace(guessed, equations=()), usual))
    slip = compared.slip.key if compared.slip else ""
    is_mistyped = slip == "check.term_sign" or (is_garbled and slip == "check.instead")
    if slip in _RESCALINGS or (compared.kind == "holds" and not is_open):  # the step has rescaled it, more likely
        return None
    if compared.kind != "holds" and not has_product(own.expr):
        if len({(count_logarithms(each.expr), len(list(nodes_of(Sum, each.expr)))) for each in (own, usual)}) > 1:
            return None
        cause = Message("check.not_as_used", name=text(head), formula=text(usual.expr), line=usual.formula.line)
        work.outcomes.append(Outcome(own.formula, "wrong" if is_mistyped else "unreadable", cause, slip=compared.slip))
    work.context = guessed
    work.guessed[head.name] = lines[0]
    return held


def first_that_holds(
    work: Progress, guesses: Iterator[Guess], line: Line, judge: Judging, context: Context | None = None
) -> tuple[Guess, Outcome | None]:
    with work.judge.hastily():
        for guess in islice(guesses, min(_MAX_GUESSES, _MAX_FAILED_GUESSES - work.failed_guesses)):
            if (outcome := judge(_supposing(context or work.context, guess, line), line)).kind == "holds":
                return guess, outcome
            work.failed_guesses += 1
    return {}, None


def notes_on(guess: Guess) -> list[Message]:
    return [Message("check.read_function", name=text(a), formula=text(b)) for a, b in guess.items()]


def _supposing(context: Context, guess: Guess, line: Line) -> Context:
    meanings = (Meaning(name, line.with_tree(meaning)) for name, meaning in guess.items())
    kept = (each for each in context.meanings if each.head not in guess)
    fuller = replace(context, meanings=(*kept, *meanings))
    cost = next(filter(is_whole_cost, guess), None)
    return replace(with_cost(fuller, cost), is_solving=context.is_solving) if cost else fuller


def _guessed_for_another_problem(work: Progress, lines: list[Line]) -> Message | None:
    """A guess convicts no step of another exercise: one with a formula of its own, or with the same question."""
    opening = lines[0].expr
    is_own = isinstance(opening, Deriv) and not isinstance(opening.body, Sym | Apply)
    used = names_in(*(each for line in lines[-2:] for each in work.context.with_definitions(line.expr)))
    earlier = {name: first for name, first in work.guessed.items() if first is not lines[0]}
    unanswered = [each[0] for each in work.interrupted if contains(each[-1].expr, Deriv)]
    is_asked_again = {first: first.expr == opening and first not in unanswered for first in earlier.values()}
    others = (
        name for name, first in earlier.items() if is_own or (is_asked_again[first] and not work.context.conditions)
    )
    used -= names_in(opening) if is_own else set()
    return next((Message("check.no_definition", name=name) for name in others if name in used), None)


def _holds_for_another_guess(work: Progress, lines: list[Line], judge: Judging) -> Message | None:
    """A meaning was guessed from the first step that used its name, and the slip may as well be there."""
    book = Textbook(work.context, work.notes, lines)
    head, own, _ = book.own_cost() or Meaning(ANY_COST, None)
    is_guessed = work.guessed.get(head.name, lines[0]) is not lines[0]
    if own and is_guessed and first_that_holds(work, book.with_cost(head), lines[-1], judge)[1]:
        return Message("check.two_guesses", name=head.name, line=own.formula.line)
    for meaning in work.context.meanings:
        if meaning.line and meaning.head.name in work.guessed and not is_whole_cost(meaning.head):
            without = replace(work.context, meanings=tuple(each for each in work.context.meanings if each != meaning))
            others = chain([Guess()], Textbook(without, work.notes, lines).for_what_is_undefined())
            if first_that_holds(work, islice(others, _MAX_LIKELY_GUESSES), lines[-1], judge, without)[1]:
                return Message("check.two_guesses", name=meaning.head.name, line=meaning.line.formula.line)
    return None


def may_mean_another_cost(work: Progress, slope: Expr, formula: Formula) -> bool:
    """The words before a step say "instead", turn from squares to the cross-entropy, or rescale a Hessian."""
    if isinstance(slope, Deriv) and cost_of(slope.body):
        return work.notes.has_cue(formula, "rescaled")
    written = written_out(work.context, slope) or slope
    is_squared = any(each.exponent == TWO for each in nodes_of(Pow, written)) and not count_logarithms(written)
    cues = ("instead", "entropy") if is_squared else ("instead",)
    return bool(cost_of(slope)) and any(work.notes.has_cue(formula, cue) for cue in cues)


def _is_chain_rule(sides: list[Expr]) -> bool:
    slopes = {_as_slope(side) for side in sides}
    return len(sides) == 2 and len(slopes) == 1 and None not in slopes and not all(isinstance(e, Deriv) for e in sides)


def _as_slope(expr: Expr) -> tuple[Expr, Expr] | None:
    """The name and the variable of a derivative, or of a product of them whose parts cancel: ∂L/∂u · ∂u/∂w.

    A uᵢ cancels only under a sum over i, or within one row.
    """
    summed = [Sym(expr.index)] if isinstance(expr, Sum) and expr.index and not expr.product else []
    product = expr.body if isinstance(expr, Sum) and summed else expr
    factors = product.factors if isinstance(product, Mul) else (product,)
    slopes = [each for each in factors if isinstance(each, Deriv)]
    above, below = [each.body for each in slopes], [each.var for each in slopes]
    rows = {name for end in (*above[:1], *below[-1:]) if isinstance(end, Sym) for name in names_in(*end.row)}
    for var in [var for var in below if INDEX_LETTERS.intersection(free_indices(var)) - rows == names_in(*summed)]:
        same = (each for each in above if each == var or (isinstance(each, Apply) and Sym(each.name) == var))
        if (body := next(same, None)) and len(above) > 1:
            above.remove(body)
            below.remove(var)
    is_whole = len(slopes) == len(factors) and len(above) == 1 and not (summed and summed[0].name in below[0].letters)
    if not (is_whole and isinstance(above[0], Sym | Apply)) or (summed and not slopes[1:]):
        return None
    return Sym(above[0].name) if isinstance(above[0], Apply) else above[0], below[0]
