"""Goes through a learner's derivation, and compares each step with the one before it."""

import math
import re
from contextlib import suppress
from dataclasses import replace

from downslope.calculus.checking.findings import Line, Review
from downslope.calculus.checking.guards import names_in
from downslope.calculus.checking.habits import notation_of, readable
from downslope.calculus.checking.judge import Judge
from downslope.calculus.checking.statements import Formula, Statement, statements
from downslope.calculus.checking.update_rule import as_assignment, descent_rule
from downslope.calculus.checking.values import Values
from downslope.calculus.expression.alphabet import fold
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.errors import ParseError, Unclear
from downslope.calculus.expression.names import has_name, substitute, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.shorthand import written_out
from downslope.calculus.expression.tree import ZERO, Apply, Deriv, Expr, Prime, Sym, contains, walk
from downslope.calculus.parsing.cases import parse_with_cases
from downslope.calculus.parsing.notation import Notation, Reach
from downslope.messages import Message

_REACHES: tuple[Reach, ...] = ("usual", "wide", "narrow")


def review(notes: str) -> Review:
    found = statements(notes)
    notation = notation_of(found)
    checker = _Checker(notation, readable(found, notation))
    for statement, following in zip(found, [*found[1:], None], strict=False):
        checker.take(statement, following)
    return checker.review


class _Checker:
    def __init__(self, notation: Notation, formulas: list[Expr]) -> None:
        self.notation = notation
        self.review = Review()
        self.definitions, self.values = Definitions.around(formulas), Values(formulas)
        self.judge = Judge(self.review, self.definitions, self.values)
        self.chain: list[Line] = []
        """The lines of the current chain that could be read."""
        self.last_line = -math.inf
        self.just_defined: Expr | None = None
        self.update: tuple[Sym, Line] | None = None
        """The latest update rule that still has a derivative in it."""
        self.updated: Sym | None = None
        """The variable that the current chain is an update of."""

    def take(self, statement: Statement, following: Statement | None) -> None:
        first, *rest = statement.formulas
        carried_on = following is not None and bool(following.formulas[0].relation)
        if statement.aside:
            return
        if not first.relation and self.updated:
            self.values.moved |= bool(self.values.among(self.updated))
            self.updated = None
        if first.relation:
            self._steps(statement.formulas)
        elif rest:
            self._begin(first, rest)
        elif carried_on:
            self.chain = [line] if (line := self._read(first)) else []
        elif self._looks_like_a_step(first):
            self.review.unreadable(first, Message("check.no_equals"))
        if first.relation or rest:
            self.last_line = statement.formulas[-1].line
            if statement.remark:
                self.review.note(
                    statement.formulas[-1].line, Message("check.read_remark", remark=statement.remark[:60])
                )

    def _looks_like_a_step(self, formula: Formula) -> bool:
        """Whether a formula with no relation sign stands so close to the last step that it may be meant as more."""
        below, written = formula.line - self.last_line, fold(formula.text)
        has_operator = re.search(r"[-+*/^\d\\]", written)
        return below == 0 or (below == 1 and bool(has_operator)) or (below == 2 and written[0] in "+-*/")

    def _read(self, formula: Formula, *, quietly: bool = False) -> Line | None:
        readings: dict[Expr, list[Message]] = {}
        for reach in _REACHES:
            notes: list[Message] = []
            try:
                expr = parse_with_cases(formula.text, replace(self.notation, reach=reach), notes.append)
            except ParseError as error:
                if not (quietly or readings):
                    self.review.unreadable(formula, error.cause, error.position)
                break
            if readings:
                bodies = (node.body for node in walk(expr) if isinstance(node, Deriv))
                usual = {node.body for node in walk(next(iter(readings))) if isinstance(node, Deriv)}
                notes += [Message("calculus.read_derivative", body=text(body)) for body in bodies if body not in usual]
            readings.setdefault(expr, notes)
            if not contains(expr, Deriv):
                break
        return Line(formula, readings) if readings else None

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
            head, rest = named and named.as_opening(), rest[1:]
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
            self.just_defined = None if opening else self.just_defined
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
        known = self.definitions.find(head)
        if line and isinstance(head, Sym) and self._is_update(head, line):
            self._update(head, line)
            return True
        if line and isinstance(head, Sym) and (update := as_assignment(head, line.expr, self.definitions)):
            self._update(update[0], Line(formula, {update[1]: line.readings[line.expr]}))
            self.definitions.define(head, line.expr)
            self.chain = [line]
            return True
        is_number = line is not None and not has_name(line.expr)
        if (
            known
            and is_number
            and any(self.values.among(Sym(name)) for name in names_in(head, self.definitions) - {head.name})
        ):
            return False
        is_value = is_number and isinstance(head, Sym)
        if known and line and not is_value:
            other_arguments = known.head != head and not (isinstance(head, Apply) and len(head.args) > 1)
            if other_arguments or line.expr == ZERO or self.just_defined == head:
                return False
            if self.judge.agrees(opening, line):
                return False
            self.update = None
            # The same ingredients suggest a restatement gone wrong, and not a new problem.
            names = names_in(line.expr, self.definitions)
            if len(names) > 1 and known.body and names == names_in(known.body, self.definitions):
                self.review.unreadable(formula, Message("check.restated", name=text(head)))
            else:
                self.review.note(formula.line, Message("check.redefined", name=text(head)))
        elif line and is_value:
            self.review.note(formula.line, Message("check.read_value", name=text(head), value=text(line.expr)))
        elif line:
            self.review.note(formula.line, Message("check.read_definition", name=text(head)))
        if line and isinstance(head, Sym) and self.values.is_variable(head) and (is_value or self.judge.solving):
            self.values.give(head, line.expr)
        elif formula.relation != ":=" or line:
            self.definitions.define(head, line.expr if line else None)
            self.values.forget(head)
            self.values.lapsed |= self.values.used and not is_value
            self.judge.solving = False
        self.chain, self.just_defined = [line] if line else [], head
        for reading in next(iter(line.readings.values())) if line else ():
            self.review.note(formula.line, reading)
        return True

    def _is_update(self, head: Sym, line: Line) -> bool:
        """Whether the new value is made from the old one, perhaps by way of a name: θ := temp."""
        known = self.definitions.find(head)
        if known and not (known.body and not has_name(known.body)):
            return False
        with suppress(Unclear):
            if line.formula.relation == ":=" and head in dict(symbols(written_out(line.expr, self.definitions))):
                return True
        return head in dict(symbols(line.expr))

    def _update(self, target: Sym, line: Line) -> None:
        """θ := θ − … starts a chain. It is also a step, from the writer's general rule or else from the textbook's."""
        if self.update and (rule := self._rule_for(target, *self.update)):
            self.judge.compare([rule], line)
        else:
            self._compare_with_descent(target, line)
        is_wrong = any(each.kind == "wrong" and each.line == line.formula.line for each in self.review.findings)
        if contains(line.expr, Deriv) and not is_wrong:
            self.update = target, line
        self.chain, self.just_defined, self.updated = [line], None, target

    def _compare_with_descent(self, target: Sym, line: Line) -> None:
        try:
            with self.judge.spending():
                rule = descent_rule(target, line.expr, self.definitions, self.judge.comparer)
        except Unclear as error:
            self.review.unreadable(line.formula, error.message)
            return
        self.review.note(line.formula.line, Message("check.read_update", rule=text(rule)))
        cause = Message("check.not_descent", rule=text(rule))
        self.judge.compare([Line(replace(line.formula, relation=":="), {rule: []})], line, cause)

    def _rule_for(self, target: Sym, general: Sym, rule: Line) -> Line | None:
        if target == general:
            return rule
        if target.name == general.name and len(general.sub) == len(target.sub) == 1 and isinstance(general.sub[0], Sym):
            return Line(rule.formula, {substitute(rule.expr, {general.sub[0]: target.sub[0]}): []})
        return None
