"""One formula of a learner's notes, in each of the ways that it can be read."""

from contextlib import suppress
from dataclasses import dataclass, replace

from downslope.calculus.checking.statements import Formula
from downslope.calculus.expression.errors import ParseError
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import Deriv, Expr, nodes_of
from downslope.calculus.parsing.cases import parse_with_cases
from downslope.calculus.parsing.notation import Notation, Reach
from downslope.messages import Message

_OTHER_REACHES: tuple[Reach, ...] = ("wide", "narrow")


@dataclass
class Line:
    formula: Formula
    readings: dict[Expr, list[Message]]
    """Its trees, the usual one first, each with its notes. Once a step has relied on one, only that is left."""

    @property
    def expr(self) -> Expr:
        return next(iter(self.readings))

    @property
    def notes(self) -> list[Message]:
        return self.readings[self.expr]

    def as_opening(self) -> "Line":
        return replace(self, formula=replace(self.formula, relation=""))


def read_line(formula: Formula, notation: Notation) -> Line:
    """Raises `ParseError` if the usual reading fails. Only the reach of a derivative sign makes for others."""
    notes: list[Message] = []
    usual = parse_with_cases(formula.text, notation, notes.append)
    readings = {usual: notes}
    usual_bodies = {node.body for node in nodes_of(Deriv, usual)}
    with suppress(ParseError):
        for reach in _OTHER_REACHES if usual_bodies else ():
            notes = []
            expr = parse_with_cases(formula.text, replace(notation, reach=reach), notes.append)
            bodies = (node.body for node in nodes_of(Deriv, expr) if node.body not in usual_bodies)
            notes += [Message("calculus.read_derivative", body=text(body)) for body in bodies]
            readings.setdefault(expr, notes)
    return Line(formula, readings)
