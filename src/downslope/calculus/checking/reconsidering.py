"""Once all the notes are read, judges again the steps that did not hold.

First with what is defined further down, and then with the usual model for whatever still has no meaning.
"""

from dataclasses import replace
from itertools import chain

from downslope.calculus.checking.context import Context, Guess, Meaning
from downslope.calculus.checking.customs import is_whole_cost
from downslope.calculus.checking.expanding import written_out
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.inferring import UNDEFINED, first_that_holds, notes_on
from downslope.calculus.checking.progress import Judging, Progress
from downslope.calculus.checking.readings import Line
from downslope.calculus.checking.textbook import Textbook
from downslope.messages import Message

_NOT_FOLLOWED = UNDEFINED | {"check.vector", "check.flat"}
_NOT_FOLLOWED |= {f"calculus.{cause}" for cause in ("circular", "not_a_vector", "no_such_part")}
"""Why the notes' definitions may say nothing about a step, either for it or against it."""


def reconsider(work: Progress) -> None:
    final, usual = work.context, Guess()
    for outcome, context, lines, judge in work.postponed:
        latest = outcome
        if fuller := context.completed_from(final, [line.expr for line in lines]):
            # The search for a slip is most of the work, and a step that had one had all its names defined.
            was_searched = outcome.cause == Message("check.unexplained") and fuller.totals == context.totals
            work.judge.seeks_slips = outcome.kind != "wrong" and not was_searched
            again = judge(fuller, lines[-1])
            if again.kind == "holds" or (again.kind, outcome.kind) == ("wrong", "unreadable"):
                latest = again
        if latest.kind == "unreadable" and latest.cause and latest.cause.key in _NOT_FOLLOWED:
            work.context = _without_idle_definitions(fuller or context)
            latest = _in_the_usual_model(work, usual, lines, judge) or latest
        work.outcomes = [latest if each is outcome else each for each in work.outcomes]
    work.context, work.judge.seeks_slips = final, True


def _without_idle_definitions(context: Context) -> Context:
    """A guess may stand in for one that was read, but cannot be written out."""
    kept = (each for each in context.meanings if _stays(each, context))
    return replace(context, meanings=tuple(kept), derivatives={}, equations=(), is_solving=False)


def _stays(meaning: Meaning, context: Context) -> bool:
    """One that was not read may be of any model, and courses differ on a cost's sign and its ½."""
    return not meaning.line or is_whole_cost(meaning.head) or bool(written_out(context, meaning.head))


def _in_the_usual_model(work: Progress, usual: Guess, lines: list[Line], judge: Judging) -> Outcome | None:
    """`usual` has what earlier steps have needed. This one is held to that, and adds to it."""
    guesses = Textbook(work.context, work.notes, lines, is_afresh=True).for_what_is_undefined()
    alike = (guess for guess in guesses if all(usual.get(name, each) == each for name, each in guess.items()))
    guess, held = first_that_holds(work, chain([usual] if usual else [], alike), lines[-1], judge)
    if held:
        held.notes += notes_on(guess)
        usual |= guess
    return held
