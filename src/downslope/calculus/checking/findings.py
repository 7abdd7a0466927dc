"""What checking a learner's derivation found."""

from dataclasses import dataclass, field
from typing import Literal

from downslope.calculus.checking.statements import Formula
from downslope.calculus.evaluation.compare import Difference
from downslope.calculus.expression.tree import Expr
from downslope.messages import Message


@dataclass(frozen=True)
class Finding:
    """A step that is wrong, or one that could not be read or evaluated."""

    line: int
    kind: Literal["wrong", "unreadable"]
    cause: Message
    formula: str
    column: int
    place: int | None = None
    """Where in `formula` a syntax error lies."""
    slip: Message | None = None
    example: Difference | None = None


@dataclass
class Review:
    findings: list[Finding] = field(default_factory=list)
    held: list[tuple[int, Expr]] = field(default_factory=list)
    """The line and the formula of each step that holds."""
    readings: list[tuple[int, Message]] = field(default_factory=list)
    """How ambiguous notation was read, with the line where each reading was first used."""

    @property
    def first_wrong_line(self) -> int | None:
        return next((finding.line for finding in self.findings if finding.kind == "wrong"), None)

    def unreadable(self, formula: Formula, cause: Message, place: int | None = None) -> None:
        column = formula.column + (place or 0)
        self.findings.append(Finding(formula.line, "unreadable", cause, formula.text, column, place))

    def note(self, line: int, reading: Message) -> None:
        if all(reading != known for _, known in self.readings):
            self.readings.append((line, reading))
