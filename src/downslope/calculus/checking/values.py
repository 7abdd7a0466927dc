"""Values that a learner gives to variables. Unlike a constant's, they must not decide whether an identity holds."""

from collections.abc import Sequence
from dataclasses import replace

from downslope.calculus.expression.definitions import Definition, Definitions
from downslope.calculus.expression.names import symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import ZERO, Apply, Deriv, Expr, Sym, nodes_of


class Values:
    def __init__(self, formulas: Sequence[Expr]) -> None:
        by = (node.var for node in nodes_of(Deriv, *formulas))
        self._families = {(var.name, len(var.indices)) for var in by if isinstance(var, Sym)}
        self._arguments = {Sym("x"), *(arg for head in formulas if isinstance(head, Apply) for arg in head.args)}
        self._given: dict[Sym, Expr] = {}
        self.used = False
        self.lapsed = False
        """Whether a new exercise has begun since they were used."""
        self.moved = False
        """Whether an update has changed one since they were given."""

    def is_variable(self, name: Sym) -> bool:
        """Whether the notes differentiate by it, or have a function of it. x₀ is the constant 1 all the same."""
        if name == Sym("x", (ZERO,)):
            return False
        return name in self._arguments or (name.name, len(name.indices)) in self._families

    def give(self, name: Sym, value: Expr) -> None:
        self._given[name] = value
        self.used = self.lapsed = self.moved = False

    def forget(self, name: Expr) -> None:
        self._given = {other: value for other, value in self._given.items() if other != name}

    def among(self, expr: Expr) -> list[Sym]:
        """The variables with a value that `expr` may depend on: θ_k may be θ₀."""
        used = {symbol.name for symbol, _ in symbols(expr)}
        return [name for name in self._given if name.name in used]

    def told(self, expr: Expr) -> list[str]:
        return [f"{text(name)} = {text(self._given[name])}" for name in self.among(expr)]

    def added_to(self, definitions: Definitions) -> Definitions:
        return replace(definitions, entries=[*definitions.entries, *map(Definition, self._given, self._given.values())])
