"""Finds where notes take up another problem, whose names need not mean what they meant above."""

import re
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from downslope.calculus.checking.customs import (
    DATA,
    PARAMETERS,
    SHARES,
    cost_of,
    count_logarithms,
    cross_entropies,
    defines_a_cost,
    is_cost,
    is_over_classes,
    is_whole_cost,
)
from downslope.calculus.checking.findings import Outcome
from downslope.calculus.checking.notes import Notes
from downslope.calculus.checking.prose import headings
from downslope.calculus.checking.statements import Statement
from downslope.calculus.expression.tree import TWO, Apply, Deriv, Expr, Pow, Sym, Transpose, contains, nodes_of, walk
from downslope.messages import Message

_MODELS = {
    "softmax": r"softmax|multinomial|multi-?class|多分类|多项逻辑",
    "logistic": r"logistic|逻辑|邏輯|对数几率|对率",
    "linear": r"linear regression|least.squares?|\bOLS\b|ridge|线性回归|線性[回迴]歸|最小二乘|岭回归",
}
_PRECEDENCE = ("stated", "holds", "unreadable", "wrong")
"""Of several outcomes for one formula, the last of these counts."""


@dataclass
class Problem:
    """A run of sections. It begins where a heading names another model, or leads to another cost."""

    whole: Notes
    lines: range
    family: range
    """The lines of the problems that have its model, and so may share its costs and predictions."""
    is_announced: bool
    """Whether it has a cost of its own, and a heading that names its model if that is new."""

    @cached_property
    def notes(self) -> Notes:
        """By itself, with the definitions that it lacks. A cost further down is another problem's."""
        whole = self.whole
        taken = [each for each in whole.found if each.formulas[0].line in self.lines]
        defined = {_defined_by(each, whole) for each in taken} | DATA | PARAMETERS
        needed = _names(taken, whole)
        for statement in reversed(whole.statements):
            line, name = statement.formulas[0].line, _defined_by(statement, whole)
            is_shared = line in self.family or not (name in SHARES or is_cost(name))
            if is_shared and name in needed - defined and (line < self.lines.start or not is_cost(name)):
                taken.append(statement)
                needed |= _names([statement], whole)
        written = whole.written.split("\n")[self.lines.start - 1 : self.lines.stop - 1]
        return Notes("\n".join(written), sorted(taken, key=lambda each: each.formulas[0].line))

    def revised(self, outcomes: list[Outcome], alone: list[Outcome]) -> list[Outcome]:
        """The findings in its lines may give way to what became of the same formulas when it was taken `alone`."""
        verdicts = {each.formula: each for each in sorted(alone, key=lambda each: _PRECEDENCE.index(each.kind))}
        stands_alone = self.is_announced and not self._lacks_its_prediction()
        is_afresh = stands_alone and 1 < self.lines.start == self.family.start

        def revise(old: Outcome) -> Outcome:
            new = verdicts.pop(old.formula, None) if old.is_a_finding and old.line in self.lines else None
            is_redefined = is_afresh and old.cause is not None and old.cause.key == "check.restated"
            if (
                new is None
                or (new.kind == "unreadable" and not is_afresh)
                or (new.kind == "stated" and not is_redefined)
            ):
                return old
            if new.kind == "holds" and not stands_alone:
                return Outcome(old.formula, "unreadable", Message("check.another_problem", line=self.lines.start))
            return replace(new, notes=[Message("check.read_alone", line=self.lines.start), *new.notes])

        return list(map(revise, outcomes))

    def _lacks_its_prediction(self) -> bool:
        """Whether it uses an h that only another model defines, and that it may mean all the same."""
        anywhere, here = ({_defined_by(one, self.whole) for one in each.found} for each in (self.whole, self.notes))
        return bool(_names(self.notes.found, self.whole) & (anywhere - here) & set(SHARES))


@dataclass
class _Start:
    line: int
    opens_family: bool
    is_named: bool
    """Whether a heading names its model, if that is new."""
    has_cost: bool = False


def problems_in(notes: Notes) -> list[Problem]:
    starts, end = _starts(notes), notes.written.count("\n") + 2
    families = [range(*ends) for ends in pairwise([*(each.line for each in starts if each.opens_family), end])]
    return [
        Problem(notes, range(start.line, stop), family, start.has_cost and start.is_named)
        for start, stop in zip(starts, [*(each.line for each in starts[1:]), end], strict=True)
        for family in families
        if start.line in family
    ]


def _starts(notes: Notes) -> list[_Start]:
    starts = [_Start(1, opens_family=True, is_named=True, has_cost=True)]
    model, has_met_a_cost = "", False
    since_cost: list[tuple[int, int]] = []  # the level and the line of each heading since a cost was last used
    for (line, level, title), (stop, _, _) in pairwise([(1, 0, ""), *headings(notes.written), (sys.maxsize, 0, "")]):
        within = [each for each in notes.statements if line <= each.formulas[0].line < stop]
        cost = next(filter(None, (_cost_in(each, notes) for each in within)), None)
        named = next((name for name, words in _MODELS.items() if re.search(words, title, re.IGNORECASE)), "")
        shown = _model_of(cost) if cost else ""
        own = named or (shown if shown != "linear" or not model else "")  # a sigmoid's error may be squared too
        is_another = bool(own and model and own != model)
        since_cost.append((level, line))
        if (named and is_another) or (cost and has_met_a_cost):
            first = line if named else min(since_cost)[1]  # the first heading of the highest level
            starts.append(_Start(first, opens_family=is_another, is_named=bool(named) or not is_another))
            has_met_a_cost = False
        model = own or model
        starts[-1].has_cost |= cost is not None
        if cost or any(map(cost_of, nodes_of(Deriv, *notes.trees_of(within)))):
            has_met_a_cost, since_cost = True, []
    return starts


def _cost_in(statement: Statement, notes: Notes) -> Expr | None:
    """The last formula of a cost's definition."""
    match notes.trees_of([statement]):
        case [head, *_, last] if is_whole_cost(head) and defines_a_cost(head, last) and last.children:
            return None if statement.formulas[0].relation else last
    return None


def _model_of(cost: Expr) -> str:
    if cross_entropies(cost):
        return "logistic"
    if count_logarithms(cost):
        return "softmax" if is_over_classes(cost) else ""
    has_squares = contains(cost, Transpose) or any(each.exponent == TWO for each in nodes_of(Pow, cost))
    return "linear" if has_squares else ""


def _defined_by(statement: Statement, notes: Notes) -> str:
    head, *rest = statement.formulas
    line = notes.line(head) if rest and rest[0].relation == "=" and not head.relation else None
    return line.expr.name if line and isinstance(line.expr, Sym | Apply) else ""


def _names(statements: list[Statement], notes: Notes) -> set[str]:
    return {use.name for tree in notes.trees_of(statements) for use in walk(tree) if isinstance(use, Sym | Apply)}
