"""The verdict on one step: it holds, it is wrong, or it is something that numbers cannot settle."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from itertools import product

from downslope.calculus.checking.findings import Finding, Review
from downslope.calculus.checking.guards import (
    derivatives,
    refuse_empty_derivatives,
    refuse_muddles,
    refuse_one_size,
    refuse_vectors,
)
from downslope.calculus.checking.lines import Line
from downslope.calculus.checking.slips import name_slip
from downslope.calculus.checking.values import Values
from downslope.calculus.evaluation.compare import Comparer, Difference
from downslope.calculus.evaluation.precise import Budget
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import INDEX_LETTERS, MADE_UP, free_indices, has_name, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.shorthand import written_out
from downslope.calculus.expression.tree import (
    ONE,
    ZERO,
    Add,
    Deriv,
    Expr,
    Num,
    Prime,
    Sum,
    Sym,
    contains,
    nodes_of,
    rational,
)
from downslope.messages import Message

_WORK_PER_STEP, _WORK_PER_FILE = 1_000_000, 8_000_000


class Judge:
    def __init__(self, review: Review, definitions: Definitions, values: Values) -> None:
        self.review, self.general, self.values = review, definitions, values
        self.definitions = definitions
        """Those of the step in hand: the general ones, or those and the values."""
        self.variable: Expr | None = None
        """What a prime differentiates by: the variable of the chain's first derivative."""
        self.solving = False
        """Whether an equation has been set up, so that the lines below may be its rearrangements."""
        self.work_left = float(_WORK_PER_FILE)
        self.budget = Budget(0)

    @contextmanager
    def spending(self, share: float = 1) -> Iterator[None]:
        allowed = min(self.work_left, share * _WORK_PER_STEP)
        self.budget = Budget(allowed)
        self.definitions = self.general
        try:
            yield
        finally:
            self.work_left -= allowed - self.budget.left

    @property
    def comparer(self) -> Comparer:
        given: dict[tuple[str, int | str], Fraction] = {
            (entry.head.name, int(entry.head.sub[0].value)): value
            for entry in self.definitions.entries
            if isinstance(entry.head, Sym) and len(entry.head.sub) == 1 and isinstance(entry.head.sub[0], Num)
            if (value := rational(entry.body)) is not None
        }
        return Comparer(self.budget, given)

    def agrees(self, earlier: Line, later: Line) -> bool:
        with self.spending(0.1), suppress(Unclear):
            return self._judge([earlier], earlier.expr, later.expr, []) is None
        return False

    def compare(self, chain: list[Line], later: Line, cause: Message | None = None) -> None:
        """Record the verdict on `later`. `cause` is what to say if it is wrong, where the chain is not the writer's."""
        notes = [*chain[-1].notes, *later.notes]
        with self.spending():
            try:
                found = self._in_any_reading(chain, later, notes)
                if found and (found := self._at_values(chain, later, found, notes)):
                    self._wrong(chain, later, found, cause)
                else:
                    self.review.held.append((later.formula.line, later.expr))
            except Unclear as error:
                self.review.unreadable(later.formula, error.message)
        for reading in notes:
            self.review.note(later.formula.line, reading)

    def _in_any_reading(self, chain: list[Line], later: Line, notes: list[Message]) -> Difference | None:
        earlier = chain[-1]
        found = None
        for before, after in product(earlier.readings, later.readings):
            tried = [*earlier.readings[before], *later.readings[after]]
            differs = self._judge(chain, before, after, tried)
            if found is None or differs is None:
                found = differs
                notes[:] = tried
            if differs is None:
                later.readings = {after: later.readings[after]}
                break
        return found

    def _at_values(self, chain: list[Line], later: Line, found: Difference, notes: list[Message]) -> Difference | None:
        """A step that is no identity may still put in the values that were given, or be an equation to solve."""
        before, values = chain[-1].expr, self.values
        first, second = self._write_out(before), self._write_out(later.expr)
        if values.among(Add((first, second))):
            told = values.told(Add((first, second)))
            left = values.among(second)
            self.definitions = values.added_to(self.general)
            there = self._in_any_reading(chain, later, notes)
            # A derivative that still has its variable in it is claimed for every value.
            is_general = (isinstance(before, Prime) and left) or (isinstance(before, Deriv) and before.var in left)
            if not (there or is_general):
                if left or values.lapsed:
                    raise Unclear("check.only_at", values=told)
                values.used = True
                notes.append(Message("check.read_at", formula=text(before), values=told))
                return None
            if there and not left and values.moved:
                raise Unclear("check.moved", values=told)
            if there and not (left or values.lapsed or later.expr == ZERO):
                return there
            self.definitions = self.general
        if self._is_equation(chain, later, first, second):
            self.solving = True
            raise Unclear("check.equation")
        return found

    def _is_equation(self, chain: list[Line], later: Line, first: Expr, second: Expr) -> bool:
        """Something that varies is set to 0, or to a number, or such an equation is rearranged."""
        before = chain[-1].expr
        opens = not chain[-1].formula.relation and not contains(before, (Deriv, Prime))
        if self.solving and (opens or before == ZERO):
            return True
        if opens and before == ZERO:
            first = second
        elif not (later.expr == ZERO or (opens and not has_name(later.expr))):
            return False
        unknowns = [self.variable] if isinstance(self.variable, Sym) else list(dict(symbols(first)))
        unknowns = [name for name in unknowns if not self.general.find(name) and not name.name.startswith(MADE_UP)]
        return any(self.comparer.difference(Deriv(name, first), ZERO, points=3) for name in unknowns)

    def _write_out(self, expr: Expr) -> Expr:
        return written_out(expr, self.definitions, by=self.variable)

    def _judge(self, chain: list[Line], before: Expr, after: Expr, notes: list[Message]) -> Difference | None:
        self.variable = next((node.var for node in nodes_of(Deriv, *(line.expr for line in chain), after)), None)
        first, second = (
            written_out(each, self.definitions, by=self.variable, note=notes.append) for each in (before, after)
        )
        if len(chain) == 1 and after != ZERO:
            refuse_empty_derivatives(first)
        refuse_vectors(Add((first, second)))
        comparer = self.comparer
        with_ones = _with_x0(comparer)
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

    def _wrong(self, chain: list[Line], later: Line, found: Difference, cause: Message | None) -> None:
        earlier, comparer, write_out = chain[-1], self.comparer, self._write_out
        first, second = write_out(earlier.expr), write_out(later.expr)
        refuse_muddles(first, second, self.definitions)
        refuse_one_size(first, second, _with_x0(comparer))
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
        if cause is None:
            same_line = earlier.formula.line == formula.line
            cause = Message("check.differs_here") if same_line else Message("check.differs", line=earlier.formula.line)
        self.review.findings.append(
            Finding(formula.line, "wrong", cause, formula.text, formula.column, slip=slip, example=found)
        )


def _with_x0(comparer: Comparer) -> Comparer:
    return replace(comparer, given={("x", 0): Fraction(1), **comparer.given})


def _parameter_indices(expr: Expr) -> set[tuple[str, bool]]:
    """The j of each ∂/∂θ_j where there is a θ_0 too, and whether θ_0 and θ_1 are all that there are."""
    sums_from_zero = any(node.low == ZERO for node in nodes_of(Sum, expr))
    return {
        (index, {name.sub for name in names if name.name == var.name and name != var} == {(ZERO,), (ONE,)})
        for var, names in derivatives(expr)
        if sums_from_zero or Sym(var.name, (ZERO,)) in names
        for index in free_indices(var)
        if index in INDEX_LETTERS and index in free_indices(expr)
    }
