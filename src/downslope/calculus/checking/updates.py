"""Recognises a learner's update θ := …, and has it judged against their own general rule or else the textbook's."""

from contextlib import suppress
from dataclasses import replace

from downslope.calculus.checking.judge import Judge
from downslope.calculus.checking.lines import Line
from downslope.calculus.checking.update_rule import as_assignment, descent_rule
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import has_name, substitute, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.shorthand import written_out
from downslope.calculus.expression.tree import Deriv, Expr, Sym, contains
from downslope.messages import Message


class Updates:
    def __init__(self, judge: Judge) -> None:
        self.judge, self.review, self.definitions = judge, judge.review, judge.general
        self.rule: tuple[Sym, Line] | None = None
        """The latest update that still has a derivative in it, after its variable."""
        self.named: dict[Expr, Line] = {}
        """The line that defines each name."""
        self._updated: Sym | None = None
        """The variable that the current chain is an update of."""

    def take(self, head: Sym, line: Line) -> bool:
        """Whether `head = line` is an update. If so, it has been judged."""
        if self._is_made_from(head, line):
            self._judge(head, self._spelled_out(line))
            return True
        if assignment := as_assignment(head, line.expr, self.definitions):
            self._judge(assignment.target, Line(line.formula, {assignment.value: line.notes}))
            self.definitions.define(head, line.expr)
            return True
        return False

    def end_chain(self) -> None:
        """The value given to a variable serves for the chain of its update, and is stale after it."""
        if self._updated and self.judge.values.among(self._updated):
            self.judge.values.moved = True
        self._updated = None

    def _spelled_out(self, line: Line) -> Line:
        """A slip in θ := temp lies on the line that defines temp, which has something to check after all."""
        source = self.named.get(line.expr)
        if source is None:
            return line
        with suppress(ValueError):
            self.review.readings.remove((source.formula.line, Message("check.read_definition", name=text(line.expr))))
        return source

    def _is_made_from(self, head: Sym, line: Line) -> bool:
        """Whether the new value is made from the old one, perhaps by way of a name: θ := temp."""
        known = self.definitions.find(head)
        if known and (known.body is None or has_name(known.body)):
            return False
        with suppress(Unclear):
            if line.formula.relation == ":=" and head in dict(symbols(written_out(line.expr, self.definitions))):
                return True
        return head in dict(symbols(line.expr))

    def _judge(self, target: Sym, line: Line) -> None:
        if rule := self._own_rule(target):
            self.judge.compare([rule], line)
        else:
            self._compare_with_descent(target, line)
        is_wrong = any(each.kind == "wrong" and each.line == line.formula.line for each in self.review.findings)
        if contains(line.expr, Deriv) and not is_wrong:
            self.rule = target, line
        self._updated = target

    def _own_rule(self, target: Sym) -> Line | None:
        """The writer's rule for θⱼ serves for θ₁ too."""
        if self.rule is None:
            return None
        general, rule = self.rule
        if target == general:
            return rule
        if target.name == general.name and len(general.sub) == len(target.sub) == 1 and isinstance(general.sub[0], Sym):
            return Line(rule.formula, {substitute(rule.expr, {general.sub[0]: target.sub[0]}): []})
        return None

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
