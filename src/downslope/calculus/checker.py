"""Goes through a learner's derivation, and compares each step with the one before it."""

import math
import re
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import product
from typing import Literal

from downslope.calculus.alphabet import fold
from downslope.calculus.cases import parse_with_cases
from downslope.calculus.compare import Comparer, Difference
from downslope.calculus.definitions import Definitions
from downslope.calculus.document import Formula, Statement, statements
from downslope.calculus.errors import ParseError, Unclear
from downslope.calculus.guards import derivatives, names_in, refuse_empty_derivatives, refuse_muddles, refuse_vectors
from downslope.calculus.habits import limits_of, notation_of
from downslope.calculus.notation import Notation, Reach
from downslope.calculus.precise import Budget
from downslope.calculus.printing import text
from downslope.calculus.slips import name_slip
from downslope.calculus.tree import (
    INDEX_LETTERS,
    ONE,
    ZERO,
    Add,
    Apply,
    Deriv,
    Expr,
    Num,
    Prime,
    Sum,
    Sym,
    contains,
    free_indices,
    rational,
    substitute,
    symbols,
    walk,
)
from downslope.messages import Message

_WORK_PER_STEP, _WORK_PER_FILE = 1_000_000, 8_000_000
_REACHES: tuple[Reach, ...] = ("usual", "wide", "narrow")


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


@dataclass
class _Line:
    formula: Formula
    readings: dict[Expr, list[Message]]
    """Its trees, the usual one first, each with its notes. Once a step has relied on one, only that is left."""

    @property
    def expr(self) -> Expr:
        return next(iter(self.readings))

    def as_opening(self) -> "_Line":
        return replace(self, formula=replace(self.formula, relation=""))


def review(notes: str) -> Review:
    found = statements(notes)
    notation = notation_of(found)
    checker = _Checker(notation, limits_of(found, notation))
    for statement, following in zip(found, [*found[1:], None], strict=False):
        checker.take(statement, following)
    return checker.review


class _Checker:
    def __init__(self, notation: Notation, definitions: Definitions) -> None:
        self.notation = notation
        self.review = Review()
        self.definitions = definitions
        self.chain: list[_Line] = []
        """The lines of the current chain that could be read."""
        self.last_line = -math.inf
        self.just_defined: Expr | None = None
        self.update: tuple[Sym, _Line] | None = None
        """The latest update rule that still has a derivative in it."""
        self.variable: Expr | None = None
        """What a prime differentiates by: the variable of the chain's first derivative."""
        self.work_left = float(_WORK_PER_FILE)

    def take(self, statement: Statement, following: Statement | None) -> None:
        first, *rest = statement.formulas
        carried_on = following is not None and bool(following.formulas[0].relation)
        if statement.aside:
            return
        if first.relation:
            self._steps(statement.formulas)
        elif rest:
            self._begin(first, rest)
        elif carried_on:
            self.chain = [line] if (line := self._read(first)) else []
        elif self._looks_like_a_step(first):
            self._unreadable(first, Message("check.no_equals"))
        if first.relation or rest:
            self.last_line = statement.formulas[-1].line
            if statement.remark:
                self._note(statement.formulas[-1].line, Message("check.read_remark", remark=statement.remark[:60]))

    def _looks_like_a_step(self, formula: Formula) -> bool:
        """Whether a formula with no relation sign stands so close to the last step that it may be meant as more."""
        below, written = formula.line - self.last_line, fold(formula.text)
        has_operator = re.search(r"[-+*/^\d\\]", written)
        return below == 0 or (below == 1 and bool(has_operator)) or (below == 2 and written[0] in "+-*/")

    def _read(self, formula: Formula, *, quietly: bool = False) -> _Line | None:
        readings: dict[Expr, list[Message]] = {}
        for reach in _REACHES:
            notes: list[Message] = []
            try:
                expr = parse_with_cases(formula.text, replace(self.notation, reach=reach), notes.append)
            except ParseError as error:
                if not (quietly or readings):
                    self._unreadable(formula, error.cause, error.position)
                break
            if readings:
                bodies = (node.body for node in walk(expr) if isinstance(node, Deriv))
                usual = {node.body for node in walk(next(iter(readings))) if isinstance(node, Deriv)}
                notes += [Message("calculus.read_derivative", body=text(body)) for body in bodies if body not in usual]
            readings.setdefault(expr, notes)
            if not contains(expr, Deriv):
                break
        return _Line(formula, readings) if readings else None

    def _unreadable(self, formula: Formula, cause: Message, place: int | None = None) -> None:
        column = formula.column + (place or 0)
        self.review.findings.append(Finding(formula.line, "unreadable", cause, formula.text, column, place))

    def _note(self, line: int, reading: Message) -> None:
        if all(reading != known for _, known in self.review.readings):
            self.review.readings.append((line, reading))

    def _is_head(self, line: _Line | None) -> bool:
        """Whether a formula is a name, or a function of names, that a definition could give a meaning to."""
        match line and line.expr:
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

    def _is_new_name(self, line: _Line | None) -> bool:
        if not (line and self._is_head(line)):
            return False
        assert isinstance(line.expr, Sym | Apply)
        return self.definitions.find(line.expr) is None

    def _steps(self, formulas: tuple[Formula, ...]) -> None:
        for place, formula in enumerate(formulas):
            line = self._read(formula)
            opening = self.chain[0] if self.chain and not self.chain[-1].formula.relation else None
            if opening and self._is_head(opening) and formula.relation != "≈" and self._names(opening, line, formula):
                if place + 1 < len(formulas) and self._is_new_name(line) and line:
                    self.chain = [line.as_opening()]
                continue
            if line is None:
                continue
            self.just_defined = None if opening else self.just_defined
            if formula.relation == "≈":
                self._unreadable(formula, Message("check.approximate"))
            elif self.chain:
                self._compare(self.chain, line)
            else:
                self._unreadable(formula, Message("check.nothing_before"))
            self.chain.append(line)

    def _names(self, opening: _Line, line: _Line | None, formula: Formula) -> bool:
        """Take `name = formula` as an update or a definition. False if it is rather a claim about a known name."""
        head = opening.expr
        assert isinstance(head, Sym | Apply)
        known = self.definitions.find(head)
        if line and isinstance(head, Sym) and any(symbol == head for symbol, _ in symbols(line.expr)) and not known:
            self._update(head, line)
            return True
        if known and line and not (isinstance(head, Sym) and rational(line.expr) is not None):
            other_arguments = known.head != head and not (isinstance(head, Apply) and len(head.args) > 1)
            if other_arguments or self.just_defined == head or self._agrees(opening, line):
                return False
            # The same ingredients suggest a restatement gone wrong, and not a new problem.
            names = names_in(line.expr, self.definitions)
            if len(names) > 1 and known.body and names == names_in(known.body, self.definitions):
                self._unreadable(formula, Message("check.restated", name=text(head)))
            else:
                self._note(formula.line, Message("check.redefined", name=text(head)))
        elif line and rational(line.expr) is not None:
            self._note(formula.line, Message("check.read_value", name=text(head), value=text(line.expr)))
        elif line:
            self._note(formula.line, Message("check.read_definition", name=text(head)))
        if formula.relation != ":=" or line:
            self.definitions.define(head, line.expr if line else None)
        self.chain, self.just_defined = [line] if line else [], head
        for reading in next(iter(line.readings.values())) if line else ():
            self._note(formula.line, reading)
        return True

    def _agrees(self, earlier: _Line, later: _Line) -> bool:
        try:
            return self._judge([earlier], earlier.expr, later.expr, [], Comparer(Budget(_WORK_PER_STEP / 10))) is None
        except Unclear:
            return False

    def _update(self, target: Sym, line: _Line) -> None:
        """θ := θ − … starts a chain, and is also a step from the general rule, if one came before."""
        if self.update and (rule := self._rule_for(target, *self.update)):
            self._compare([rule], line)
        if contains(line.expr, Deriv):
            self.update = target, line
        self.chain, self.just_defined = [line], None

    def _rule_for(self, target: Sym, general: Sym, rule: _Line) -> _Line | None:
        if target == general:
            return rule
        if target.name == general.name and len(general.sub) == len(target.sub) == 1 and isinstance(general.sub[0], Sym):
            return _Line(rule.formula, {substitute(rule.expr, {general.sub[0]: target.sub[0]}): []})
        return None

    def _comparer(self, budget: Budget) -> Comparer:
        given = {
            (entry.head.name, int(entry.head.sub[0].value)): value
            for entry in self.definitions.entries
            if isinstance(entry.head, Sym) and len(entry.head.sub) == 1 and isinstance(entry.head.sub[0], Num)
            if (value := rational(entry.body)) is not None
        }
        return Comparer(budget, given)

    def _compare(self, chain: list[_Line], later: _Line) -> None:
        earlier, number = chain[-1], later.formula.line
        budget = Budget(allowed := min(self.work_left, _WORK_PER_STEP))
        comparer, notes = self._comparer(budget), [*earlier.readings[earlier.expr], *later.readings[later.expr]]
        try:
            found = None
            for before, after in product(earlier.readings, later.readings):
                tried = [*earlier.readings[before], *later.readings[after]]
                differs = self._judge(chain, before, after, tried, comparer)
                if found is None or differs is None:
                    found, notes = differs, tried
                if differs is None:
                    later.readings = {after: later.readings[after]}
                    self.review.held.append((number, after))
                    break
            if found:
                self._wrong(chain, later, found, comparer)
        except Unclear as error:
            self._unreadable(later.formula, error.message)
        self.work_left -= allowed - budget.left
        for reading in notes:
            self._note(number, reading)

    def _judge(
        self, chain: list[_Line], before: Expr, after: Expr, notes: list[Message], comparer: Comparer
    ) -> Difference | None:
        nodes = (node for expr in (*(line.expr for line in chain), after) for node in walk(expr))
        self.variable = next((node.var for node in nodes if isinstance(node, Deriv)), None)
        first, second = (
            self.definitions.written_out(each, by=self.variable, note=notes.append) for each in (before, after)
        )
        if len(chain) == 1 and after != ZERO:
            refuse_empty_derivatives(first)
        refuse_vectors(Add((first, second)))
        with_ones = replace(comparer, given={("x", 0): Fraction(1), **comparer.given})
        if (found := comparer.difference(first, second)) is not None:
            reads_x0 = any(name == "x" and indices[-1:] == (0,) for name, indices in found.point.values)
            if not reads_x0 or with_ones.difference(first, second) is not None:
                return found
            notes.append(Message("check.read_x0"))
        for index, only_a_pair in _parameter_indices(Add((first, second))):
            if found := replace(with_ones, pinned={index: 0}).difference(first, second, points=3):
                # With only θ₀ and θ₁, nobody writes θⱼ to mean θ₁ alone.
                if only_a_pair:
                    return found
                notes.append(Message("calculus.not_at_zero", index=index))
        return None

    def _wrong(self, chain: list[_Line], later: _Line, found: Difference, comparer: Comparer) -> None:
        earlier = chain[-1]

        def write_out(expr: Expr) -> Expr:
            return self.definitions.written_out(expr, by=self.variable)

        first, second = write_out(earlier.expr), write_out(later.expr)
        refuse_muddles(first, second, self.definitions)
        slip = None
        try:
            found = comparer.simplest(first, second, found)
            wrong_before = any(each.formula == earlier.formula.text for each in self.review.findings[-1:])
            if wrong_before and len(chain) > 1 and comparer.difference(write_out(chain[-2].expr), second) is None:
                slip = Message("check.mended", line=chain[-2].formula.line)
            slip = slip or name_slip(earlier.expr, later.expr, found, write_out, comparer)
        except Unclear:
            pass  # The step is wrong all the same.
        formula = later.formula
        same_line = earlier.formula.line == formula.line
        cause = Message("check.differs_here") if same_line else Message("check.differs", line=earlier.formula.line)
        self.review.findings.append(
            Finding(formula.line, "wrong", cause, formula.text, formula.column, None, slip, found)
        )


def _parameter_indices(expr: Expr) -> set[tuple[str, bool]]:
    """The j of each ∂/∂θ_j where there is a θ_0 too, and whether θ_0 and θ_1 are all that there are."""
    sums_from_zero = any(isinstance(node, Sum) and node.low == ZERO for node in walk(expr))
    return {
        (index, {name.sub for name in names if name.name == var.name and name != var} == {(ZERO,), (ONE,)})
        for var, names in derivatives(expr)
        if sums_from_zero or Sym(var.name, (ZERO,)) in names
        for index in free_indices(var)
        if index in INDEX_LETTERS and index in free_indices(expr)
    }
