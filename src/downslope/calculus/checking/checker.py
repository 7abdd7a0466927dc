"""Goes through a learner's derivation, and compares each step with the one before it."""

import math
import re

from downslope.calculus.checking.findings import Review
from downslope.calculus.checking.guards import names_in
from downslope.calculus.checking.habits import notation_of, readable
from downslope.calculus.checking.judge import Judge
from downslope.calculus.checking.lines import Line, read_line
from downslope.calculus.checking.statements import Formula, Statement, statements
from downslope.calculus.checking.updates import Updates
from downslope.calculus.checking.values import Values
from downslope.calculus.expression.alphabet import fold
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.errors import ParseError
from downslope.calculus.expression.names import free_names, has_name
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import ZERO, Apply, Deriv, Expr, Prime, Sym, contains
from downslope.calculus.parsing.notation import Notation
from downslope.messages import Message


def review(notes: str) -> Review:
    found = statements(notes)
    notation = notation_of(found)
    checker = _Checker(notation, readable(found, notation))
    stated = [statement for statement in found if not statement.aside]
    for place, statement in enumerate(stated):
        checker.take(statement, _is_carried_on(stated[place + 1 :]))
    checker.review.findings.sort(key=lambda finding: finding.line)
    return checker.review


def _is_carried_on(later: list[Statement]) -> bool:
    """Whether a step comes next, perhaps after some quoted rules."""
    following = next((each for each in later if each.formulas[0].relation or not each.introduced), None)
    return following is not None and bool(following.formulas[0].relation)


class _Checker:
    def __init__(self, notation: Notation, formulas: list[Expr]) -> None:
        self.notation = notation
        self.review = Review()
        self.definitions, self.values = Definitions.around(formulas), Values(formulas)
        self.judge = Judge(self.review, self.definitions, self.values)
        self.chain: list[Line] = []
        """The lines of the current chain that could be read."""
        self.interrupted: list[Line] = []
        """The chain before any statements that words introduce, since those may be only quoted."""
        self.last_line = -math.inf
        self.just_defined: Expr | None = None
        self.updates = Updates(self.judge)

    def take(self, statement: Statement, carried_on: bool) -> None:
        first, *rest = statement.formulas
        if not first.relation:
            self.updates.end_chain()
        if first.relation:
            self._steps(statement.formulas if self._resume(first) else tuple(rest))
        elif rest:
            self.interrupted = (self.interrupted or self.chain) if statement.introduced else []
            self._begin(first, rest)
        elif carried_on:
            self.interrupted = []
            self.chain = [line] if (line := self._read(first)) else []
        elif self._looks_like_a_step(first):
            self.review.unreadable(first, Message("check.no_equals"))
        if first.relation or rest:
            self.last_line = statement.formulas[-1].line
            if statement.remark:
                remark = Message("check.read_remark", remark=statement.remark[:60])
                self.review.note(statement.formulas[-1].line, remark)

    def _resume(self, step: Formula) -> bool:
        """Go back to the interrupted chain if `step` belongs to it. False if it is unclear to which it belongs."""
        earlier = self.interrupted
        self.interrupted = []
        line = self._read(step, quietly=True) if earlier else None
        if line is None or (self.chain and self.judge.agrees(self.chain[-1], line)):
            return True
        fits_by_letters = self._fits_by_letters(line, earlier)
        if not (fits_by_letters or self.judge.agrees(earlier[-1], line)):
            return True
        is_clear = fits_by_letters or self.just_defined is not None
        if is_clear:
            self.review.note(step.line, Message("check.read_quoted"))
        else:
            self.review.unreadable(step, Message("check.which_chain", line=earlier[-1].formula.line))
        self.chain = earlier if is_clear else [*earlier, line]
        return is_clear

    def _fits_by_letters(self, line: Line, earlier: list[Line]) -> bool:
        """Whether `line` has letters that the quoted formula lacks, and that the work before it has."""

        def letters(lines: list[Line]) -> set[str]:
            return {name for each in lines for name in names_in(each.expr, self.definitions) or free_names(each.expr)}

        own = letters([line])
        return own <= letters(earlier) and not own <= letters(self.chain)

    def _looks_like_a_step(self, formula: Formula) -> bool:
        """Whether a formula with no relation sign stands so close to the last step that it may be meant as more."""
        below = formula.line - self.last_line
        written = fold(formula.text)
        has_operator = re.search(r"[-+*/^\d\\]", written)
        return below == 0 or (below == 1 and bool(has_operator)) or (below == 2 and written[0] in "+-*/")

    def _read(self, formula: Formula, *, quietly: bool = False) -> Line | None:
        try:
            return read_line(formula, self.notation)
        except ParseError as error:
            if not quietly:
                self.review.unreadable(formula, error.cause, error.position)
            return None

    def _is_head(self, line: Line | None) -> bool:
        """Whether a formula is a name, or a function of names, that a definition could give a meaning to."""
        match line and line.expr:
            case Sym() | Apply() as use if self.definitions.partial(use):
                return False
            case Sym():
                return True
            case Apply(_, _, args):
                return all(isinstance(arg, Sym) for arg in args) and len(set(args)) == len(args)
        return False

    def _begin(self, first: Formula, rest: list[Formula]) -> None:
        head = self._read(first)
        labelled = head and isinstance(head.expr, Prime) and isinstance(head.expr.body, Sym)
        if labelled and len(rest) > 1 and self._is_new_name(named := self._read(rest[0], quietly=True)):
            head = named and named.as_opening()
            rest = rest[1:]
        self.chain = [head] if head else []
        self._steps(tuple(rest))

    def _is_new_name(self, line: Line | None) -> bool:
        if not (line and self._is_head(line)):
            return False
        assert isinstance(line.expr, Sym | Apply)
        return self.definitions.find(line.expr) is None

    def _steps(self, formulas: tuple[Formula, ...]) -> None:
        for place, formula in enumerate(formulas):
            line = self._read(formula)
            opening = self.chain[0] if self.chain and not self.chain[-1].formula.relation else None
            if opening and contains(opening.expr, (Deriv, Prime)):
                self.judge.solving = False
            if opening and self._is_head(opening) and formula.relation != "≈" and self._names(opening, line, formula):
                if place + 1 < len(formulas) and self._is_new_name(line) and line:
                    self.chain = [line.as_opening()]
                continue
            if line is None:
                continue
            if opening:
                self.just_defined = None
            if formula.relation == "≈":
                self.review.unreadable(formula, Message("check.approximate"))
            elif self.chain:
                self.judge.compare(self.chain, line)
            else:
                self.review.unreadable(formula, Message("check.nothing_before"))
            self.chain.append(line)

    def _names(self, opening: Line, line: Line | None, formula: Formula) -> bool:
        """Take `name = formula` as an update or a definition. False if it is rather a claim about a known name."""
        head = opening.expr
        assert isinstance(head, Sym | Apply)
        if line is None:
            if formula.relation != ":=":
                self._define(head, None)
            self.chain = []
            self.just_defined = head
        elif isinstance(head, Sym) and self.updates.take(head, line):
            self.chain = [line]
            self.just_defined = None
        elif self._is_claim(opening, head, line):
            return False
        else:
            self._give_meaning(head, line)
            self.chain = [line]
            self.just_defined = head
        return True

    def _is_claim(self, opening: Line, head: Sym | Apply, line: Line) -> bool:
        """Whether `head = line` says what a defined name comes to, and so is a step."""
        known = self.definitions.find(head)
        if known is None:
            return False
        ingredients = names_in(head, self.definitions) - {head.name}
        if not has_name(line.expr) and any(self.values.among(Sym(name)) for name in ingredients):
            return True
        if _is_value(head, line.expr):
            return False
        other_arguments = known.head != head and not (isinstance(head, Apply) and len(head.args) > 1)
        return other_arguments or line.expr == ZERO or self.just_defined == head or self.judge.agrees(opening, line)

    def _give_meaning(self, head: Sym | Apply, line: Line) -> None:
        place = line.formula.line
        is_value = _is_value(head, line.expr)
        if is_value:
            self.review.note(place, Message("check.read_value", name=text(head), value=text(line.expr)))
        elif known := self.definitions.find(head):
            self.updates.rule = None
            # The same ingredients suggest a restatement gone wrong, and not a new problem.
            names = names_in(line.expr, self.definitions)
            if len(names) > 1 and known.body and names == names_in(known.body, self.definitions):
                self.review.unreadable(line.formula, Message("check.restated", name=text(head)))
            else:
                self.review.note(place, Message("check.redefined", name=text(head)))
        else:
            self.review.note(place, Message("check.read_definition", name=text(head)))
        if isinstance(head, Sym) and self.values.is_variable(head) and (is_value or self.judge.solving):
            self.values.give(head, line.expr)
        else:
            self._define(head, line.expr)
            self.updates.named[head] = line
        for reading in line.notes:
            self.review.note(place, reading)

    def _define(self, head: Sym | Apply, body: Expr | None) -> None:
        self.definitions.define(head, body)
        self.values.forget(head)
        self.updates.named.pop(head, None)
        if self.values.used and not (body and _is_value(head, body)):
            self.values.lapsed = True
        self.judge.solving = False


def _is_value(head: Sym | Apply, body: Expr) -> bool:
    return isinstance(head, Sym) and not has_name(body)
