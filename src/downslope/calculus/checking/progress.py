"""How far the check of some notes has come: what they have stated, the chain in hand, and the outcomes so far."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from downslope.calculus.checking.claims import Claim
from downslope.calculus.checking.context import Context
from downslope.calculus.checking.customs import names_in
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.judge import Judge
from downslope.calculus.checking.near_misses import NearMiss
from downslope.calculus.checking.notes import Notes
from downslope.calculus.checking.readings import Line
from downslope.calculus.checking.statements import Formula, Statement
from downslope.calculus.expression.tree import PROBABILITY, Apply, Dots, Expr, nodes_of
from downslope.messages import Message

Judging = Callable[[Context, Line], Outcome]
"""Gives the verdict on a line, in the place of a step's last."""


class Progress:
    def __init__(self, notes: Notes, judge: Judge) -> None:
        self.notes, self.context, self.judge = notes, notes.first_context(), judge
        self.outcomes: list[Outcome] = []
        self.postponed: list[tuple[Outcome, Context, list[Line], Judging]] = []
        """Steps that did not hold, and how to judge them again if something is defined further down."""
        self.premises: list[Outcome] = []
        """Equations that are no identities. They are listed as not checked until the notes go on to solve them."""
        self.chain: list[Line] = []
        """The lines of the current chain that could be read."""
        self.is_open = False
        """Whether the chain is only its left side so far, which may be a name that is about to be defined."""
        self.unsettled: set[Line] = set()
        """The lines that were not shown to equal the one before."""
        self.interrupted: list[list[Line]] = []
        """The last few chains, the latest first, to which a later step may go back."""
        self.is_quoted = False
        """Whether words introduce the current chain on its own line."""
        self.doubted: list[Line] = []
        """A definition, for each step that was tried with the usual formula in its place."""
        self.suspects: list[tuple[Line, NearMiss]] = []
        """Definitions that are nearly a usual one, until a step shows which of the two is meant."""
        self.guessed: dict[str, Line] = {}
        """For each name whose meaning is a guess, the opening of the chain that gave it."""
        self.failed_guesses = 0
        self.just_defined: Expr | None = None
        self.statement: Statement
        self.place = 0
        """That of the statement in hand."""

    def state(self, **facts: Any) -> None:
        self.context = replace(self.context, **facts)

    def keep_meanings(self, held: Outcome) -> None:
        meant = {about for kind, about in held.assumed if kind in ("function", "true_class")}
        self.state(meant=self.context.meant | meant)

    def read(self, formula: Formula) -> Line | None:
        """A formula that cannot be read is reported."""
        if error := self.notes.error(formula):
            self.outcomes.append(Outcome(formula, "unreadable", error.cause, place=error.position))
        return self.notes.line(formula)

    def not_checked(self, formula: Formula, cause: Message) -> None:
        self.outcomes.append(Outcome(formula, "unreadable", cause))

    def note(self, formula: Formula, *notes: Message) -> None:
        self.outcomes.append(Outcome(formula, "stated", notes=list(notes)))

    def holds(self, earlier: Line, later: Line, **facts: Any) -> Outcome | None:
        opening = self.chain[0] if earlier in self.chain else earlier
        return self.judge.holds(Claim(earlier, later, replace(self.context, **facts), opening))

    def open(self, line: Line | None) -> None:
        self.chain, self.is_open = [line] if line else [], line is not None

    def has_undefined_probability(self, expr: Expr) -> bool:
        uses = [use for use in nodes_of(Apply, expr) if use.name.startswith(PROBABILITY)]
        known = (self.context.find(use) or self.context.from_positive_class(use) for use in uses)
        # P(Y | X) is of all the data, and P(Y = 1 | X) of one sample.
        given = (use.args for use in uses if use.name == PROBABILITY)
        return not all(known) or any(names_in(*args) & {"X", "Y", "D"} or Dots() in args for args in given)
