"""Whether two written-out trees are the same function, judged at seeded random points and sizes.

There is no tolerance. A difference that shrinks when the digits are doubled is rounding; one that stays is real.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from itertools import product
from random import Random
from typing import Any

from downslope.calculus.evaluation.arrays import evaluate
from downslope.calculus.evaluation.precise import Budget, Evaluator, Key, NoValue, Point, System
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import INDEX_LETTERS, free_indices, free_names, limit_names, symbols
from downslope.calculus.expression.tree import (
    TWO,
    ZERO,
    Add,
    Condition,
    Deriv,
    Expr,
    InverseEntry,
    Num,
    Sum,
    Sym,
    contains,
    nodes_of,
    number,
)

POINTS = 12
_FEWEST_POINTS = 3
_ATTEMPTS = 96
_DIGITS = 80
_USUAL_SPREAD, _MAX_SPREAD = 100, 1100
_RANGES = (
    (-2, 2),
    (0, 1),
    (-3, 0),
    (1, 5),
    (-1, 1),
    (-15, 15),
    (-2, 2),
    (0, 2),
    (-300, 0),
    (0, 300),
    (-5, 5),
    (0, 0.1),
)
_WIDE_RANGES = ((0, 10_000), (-10_000, 0), (0, 1e-3), (0, 30))
_EASY_VALUES = ("1 2 3", "-2 -1 1 2 3", "0.1 0.2 0.5")
_EASY_EXTRAS = (0, 0, 0, 1, 1, 1, 2, 2)  # by how much a size may pass the least that it can be


@dataclass(frozen=True)
class Difference:
    """A point at which two formulas differ."""

    point: Point
    first: Any
    second: Any

    def values(self) -> list[tuple[Sym, Fraction]]:
        """Sizes and indices, and then each name with its indices filled in."""
        listed = [(Sym(name), Fraction(value)) for name, value in self.point.whole.items()]
        for key in sorted(self.point.values, key=lambda key: (key[0].isascii(), key[0], str(key[1]))):
            indices = tuple(number(index) if isinstance(index, int) else Sym(index) for index in key[1])
            rows = len(self.point.shown_as[key].row)
            listed.append((Sym(key[0], indices[rows:], indices[:rows]), self.point.values[key]))
        return listed


@dataclass
class Comparer:
    budget: Budget = field(default_factory=lambda: Budget(4_000_000))
    given: Mapping[tuple[str, int | str], Fraction] = field(default_factory=dict)
    pinned: Mapping[str, int] = field(default_factory=dict)
    """Indices and sizes to hold at one value. Other indices run from 1."""
    ranges: Mapping[str, tuple[Expr, Expr]] = field(default_factory=dict)
    """The first and last value of those free indices for which they are known."""
    conditions: tuple[Condition, ...] = ()
    """Only points that meet these count."""
    totals: Mapping[str, tuple[Expr, Expr, Fraction]] = field(default_factory=dict)
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The values of the names that take only a few."""
    classes: Mapping[str, tuple[Expr, Expr]] = field(default_factory=dict)
    """The limits of the names that take only whole values."""
    system: System | None = None
    """Equations to solve at each point before the comparison."""

    def difference(self, first: Expr, second: Expr, points: int = POINTS) -> Difference | None:
        """A point where both have a value and the values differ, or None if there seems to be none."""
        random = Random(0)
        counts = self._counts(first, second)
        agreed, weight = 0, 0.0
        for attempt in range(_ATTEMPTS // 4 if self.system else _ATTEMPTS):
            stretching = attempt >= _ATTEMPTS // 2
            ranges = _RANGES + _WIDE_RANGES if stretching else _RANGES
            low, high = ranges[attempt % len(ranges)]
            point = self._point(counts.draw(random, 1 + attempt % 3), _uniform(random, low, high), random)
            try:
                found = self._at(point, first, second, _MAX_SPREAD if stretching else _USUAL_SPREAD)
            except NoValue:
                continue
            if isinstance(found, Difference):
                return found
            agreed += 1
            weight += 1 if found else 1 / 3  # two formulas that are often 0 agree there by chance
            if weight >= points:
                break
        if agreed < min(points, _FEWEST_POINTS):
            raise Unclear("calculus.no_values")
        return None

    def simplest(self, first: Expr, second: Expr, known: Difference) -> Difference:
        """A difference in numbers that are easy to check by hand, or else the `known` one."""
        random = Random(0)
        counts = self._counts(first, second)
        for choices, extra in product(_EASY_VALUES, _EASY_EXTRAS):
            point = self._point(counts.draw(random, extra), _one_of(random, choices.split()), random)
            try:
                if isinstance(found := self._at(point, first, second, _USUAL_SPREAD), Difference):
                    return found
            except NoValue:
                continue
        return known

    def still_differ(self, first: Expr | None, second: Expr, known: Difference) -> bool:
        """At the known point, where any equations are solved already. `first` is None if it has not changed."""
        point = replace(known.point, values=dict(known.point.values), shown_as=dict(known.point.shown_as))
        evaluator = Evaluator(point, _DIGITS, self.budget, _MAX_SPREAD)
        try:
            one, other = known.first if first is None else evaluator.value(first), evaluator.value(second)
        except NoValue:  # unless the point only lacks a size, they could agree only because such points are left out
            return point.whole.keys() >= set(limit_names(second))
        return bool(abs(one - other) > 1e-6 * max(abs(one), abs(other), abs(known.first - known.second)))

    def _counts(self, first: Expr, second: Expr) -> "_Counts":
        residuals = self.system.residuals if self.system else ()
        return _Counts(Add((first, second, *residuals)), self.pinned, self.ranges, roomy=bool(self.system))

    def _point(self, whole: dict[str, int], draw: Callable[[], Fraction], random: Random) -> Point:
        choices = {name: _one_of(random, list(values)) for name, values in self.choices.items()}
        for name, limits in self.classes.items():
            choices[name] = _one_of(random, list(map(str, _between(limits, whole))))
        return Point(whole, draw, self.given, self.totals, choices)

    def _at(self, point: Point, first: Expr, second: Expr, max_spread: float) -> Any:
        """The `Difference` at a point, or else the value that both have there."""
        solution: dict[Key, Fraction] = {}

        def values(digits: int) -> tuple[Any, Any, float]:
            evaluator = Evaluator(point, digits, self.budget, max_spread + (digits if digits > _DIGITS else 0))
            if not all(condition.holds(evaluator.value) for condition in self.conditions):
                raise NoValue
            if self.system:
                evaluator.solve(self.system)
            solution.update(evaluator.solution)
            return evaluator.value(first), evaluator.value(second), evaluator.spread

        digits = _DIGITS
        a, b, spread = values(digits)
        # Very large or small numbers on the way can swallow a term whole, so they call for more digits.
        if spread > 10:
            digits *= 2 + int(spread) // 20
            a, b, _ = values(digits)
        if not (rough := a - b):
            return a
        # A difference in the first digits is far beyond what rounding does to numbers of moderate size.
        if spread > 10 or abs(rough) < 1e-6 * max(1, abs(a)):
            a, b, _ = values(2 * digits)
        if abs(a - b) < abs(rough) * 1e-8:
            return a
        if abs(a - b - rough) < abs(rough) * 1e-6:
            return Difference(replace(point, values=point.values | solution), a, b)
        raise NoValue


class _Counts:
    """Sizes big enough for every subscript that is written as a number, and indices within them."""

    def __init__(
        self, both: Expr, pinned: Mapping[str, int], ranges: Mapping[str, tuple[Expr, Expr]], roomy: bool
    ) -> None:
        self.pinned, self.ranges = pinned, ranges
        self.roomy = roomy or contains(both, InverseEntry)
        """Whether one size should be well above the rest: with few rows, every fit is exact or not unique."""
        both = Add((both, *(Sum(index, *limits, Sym(index)) for index, limits in ranges.items())))
        written = [index for symbol, _ in symbols(both) for index in symbol.sub if isinstance(index, Num)]
        written += [node.low for node in nodes_of(Sum, both) if isinstance(node.low, Num)]
        written += [TWO for node in nodes_of(Sum, both) if node.low == ZERO and isinstance(node.high, Add)]  # to K − 1
        self.least = max([1, *(int(index.value) for index in written)])
        # The t of pₜ counts too, in a formula with the case i = t.
        compared = {name for each in nodes_of(Condition, both) for name in "ct" if Sym(name) in each.sides}
        counted = {
            name
            for symbol, _ in symbols(both)
            for index in symbol.indices
            for name in free_names(index)
            if name in INDEX_LETTERS | compared or not isinstance(index, Sym)
        }
        bound = {node.index for node in nodes_of(Sum, both)}
        free = [name for name in free_indices(both) if name in counted | bound]
        # The j of "1 if i = j" is an index too, though it subscripts nothing.
        paired = (each.letters for each in nodes_of(Condition, both) if each.signs in "=≠" and each.letters & {*free})
        free += sorted(set().union(*paired) & both.letters & INDEX_LETTERS - {*free, "m", "n"})
        free += compared & both.letters & {"c"} - {*free}  # the true class of a one-hot label
        by = {name for node in nodes_of(Deriv, both) for name in free_indices(node.var)}
        sizes = list(dict.fromkeys([*limit_names(both), *(name for name in free if name in {"m", "n"} - by)]))
        # k counts the classes in Σ₁ᵏ, and is one of them where another sum goes on from it.
        places = {"i", "j", *by, *(name for node in nodes_of(Sum, both) if node.low for name in node.low.letters)}
        self.sizes = [name for name in sizes if name not in (places & {"i", "j", "k"}) and name not in ranges]
        labelled = (node for node in nodes_of(Sum, both) if _counts_labels(node))
        self.rows = sorted({name for node in labelled for name in node.range[2].letters}.intersection(self.sizes))
        self.indices = {name: _ends(both, name) for name in (*free, *sizes) if name not in (*self.sizes, *ranges)}

    def draw(self, random: Random, extra: int) -> dict[str, int]:
        whole = {name: self.least + random.randint(extra // 2, extra) for name in self.sizes}
        if self.roomy and self.sizes:
            whole[random.choice(self.rows or self.sizes)] += 2
        whole |= {name: value for name, value in self.pinned.items() if name in whole}
        for name, ends in self.indices.items():
            reached = [int(end.value) for end in ends if isinstance(end, Num)]
            reached += [whole.get(end.name, 0) for end in ends if isinstance(end, Sym)]
            last = max(reached, default=0) or min(whole.values(), default=3)
            whole[name] = self.pinned.get(name, random.randint(1, max(1, last)))
        for name, limits in self.ranges.items():
            whole[name] = self.pinned.get(name, random.choice(_between(limits, whole)))
        return whole


def _counts_labels(total: Sum) -> bool:
    return any(each.name == "y" and each.indices[:1] == (Sym(total.range[0]),) for each, _ in symbols(total.body))


def _between(limits: tuple[Expr, Expr], whole: Mapping[str, int]) -> range:
    known: dict[Expr, int] = {Sym(size): whole.get(size, 1) for limit in limits for size in limit.letters}
    low, high = (int(evaluate(limit, known)) for limit in limits)
    return range(low, max(low, high) + 1)


def _ends(both: Expr, index: str) -> list[Expr | None]:
    """How far the j of θ_j runs: as far as θ's subscripts run anywhere else."""
    places = {
        (symbol.name, len(symbol.indices), place)
        for symbol, bound in symbols(both)
        for place, each in enumerate(symbol.indices)
        if each == Sym(index) and index not in bound
    }

    names = {name for name, _, _ in places}

    def reach(expr: Expr, limits: dict[str, Expr | None]) -> Iterator[Expr | None]:
        if isinstance(expr, Sym) and expr.name in names:
            for place, each in enumerate(expr.indices):
                if (expr.name, len(expr.indices), place) in places:
                    yield limits.get(each.name, each) if isinstance(each, Sym) else each
        inner = {**limits, expr.index or "": expr.high} if isinstance(expr, Sum) else limits
        for child in expr.children:
            yield from reach(child, inner)

    return list(reach(both, {})) if places else []


def _uniform(random: Random, low: float, high: float) -> Callable[[], Fraction]:
    return lambda: Fraction(Decimal(f"{random.uniform(low, high):.6e}"))


def _one_of(random: Random, choices: list[str]) -> Callable[[], Fraction]:
    return lambda: Fraction(random.choice(choices))
