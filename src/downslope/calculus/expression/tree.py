"""The expression tree. Nodes are immutable, compare by structure, and keep terms in the order written."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, reduce
from itertools import chain, count, pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, dataclass_transform

Node = TypeVar("Node", bound="Expr")
_Value = TypeVar("_Value")
_BITS = count()


class _Kept(Generic[_Value]):
    """`cached_property` without the lock that it has in Python 3.11, which costs more than these properties do."""

    def __init__(self, work_out: Callable[[Any], _Value]) -> None:
        self.work_out, self.name = work_out, work_out.__name__

    def __get__(self, node: "Expr", _: type) -> _Value:
        object.__setattr__(node, self.name, value := self.work_out(node))
        return value


@dataclass_transform(field_specifiers=(field,))
def _node(kind: type[Node]) -> type[Node]:
    """A frozen dataclass that is hashed once, and not once for each tree that it is a part of."""
    kind = dataclass(frozen=True)(kind)
    own = {
        "_hash_fields": kind.__hash__,
        "__hash__": lambda node: node._hash,
        "bit": 1 << next(_BITS),
    }
    for name, value in own.items():
        setattr(kind, name, value)
    return kind


@_node
class Expr:
    """A node. Its children are those of its fields that hold expressions."""

    if TYPE_CHECKING:
        bit: ClassVar[int]

        def _hash_fields(self) -> int: ...

    @_Kept
    def _hash(self) -> int:
        return self._hash_fields()

    def __getstate__(self) -> dict[str, Any]:
        """Only the fields: a string has another hash in another process."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @_Kept
    def children(self) -> tuple["Expr", ...]:
        found: list[Expr] = []
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if isinstance(value, tuple):
                found += value
            elif isinstance(value, Expr):
                found.append(value)
        return tuple(found)

    @_Kept
    def kinds(self) -> int:
        """The `bit` of each type that one of its nodes has."""
        found = self.bit
        for child in self.children:
            found |= child.kinds
        return found

    @_Kept
    def uses(self) -> tuple[tuple["Sym", frozenset[str]], ...]:
        """Each use of a name, indices too, with the indices that enclosing sums bind. Bound indices are left out."""
        parts = [child.uses for child in self.children]
        if isinstance(self, Sum) and (index := self.index):
            parts[-1] = tuple((use, bound | {index}) for use, bound in parts[-1] if use.children or use.name != index)
        return tuple(chain.from_iterable(parts))

    @_Kept
    def printed(self) -> dict[object, str]:
        """For the printers to fill, by their style."""
        return {}

    @_Kept
    def _nodes_below(self) -> dict[int, list[Any]]:
        """A node keeps no reference to itself, which would leave every tree to the slow collector of cycles."""
        return {}

    def nodes(self, bits: int) -> list[Any]:
        """Those that have one of these `bit`s. A part that a rewritten tree keeps is not walked again."""
        if (below := self._nodes_below.get(bits)) is None:
            below = self._nodes_below[bits] = []
            for child in self.children:
                if child.kinds & bits:
                    below += child.nodes(bits)
        return [self, *below] if self.bit & bits else below

    @_Kept
    def size(self) -> int:
        return 1 + sum(child.size for child in self.children)

    @_Kept
    def letters(self) -> frozenset[str]:
        """The names that stand by themselves in it, and that no sum in it binds."""
        if isinstance(self, Sym) and not self.indices:
            return frozenset([self.name])
        if isinstance(self, Sum):
            return (self.body.letters - {self.index}).union(*(limit.letters for limit in self.children[:-1]))
        return frozenset().union(*(child.letters for child in self.children))

    def map(self, change: Callable[["Expr"], "Expr"]) -> "Expr":
        """This node with `change` applied to each child, from left to right."""
        return self.with_children(tuple(map(change, self.children))) if self.children else self

    def with_children(self, children: tuple["Expr", ...]) -> "Expr":
        """A part that is left as it was keeps what has been worked out about it."""
        if all(map(operator.is_, children, self.children)):
            return self
        fields: list[Any] = []
        at = 0
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if isinstance(value, tuple):
                value, at = children[at : at + len(value)], at + len(value)
            elif isinstance(value, Expr):
                value, at = children[at], at + 1
            fields.append(value)
        return type(self)(*fields)


@_node
class Num(Expr):
    """A whole or decimal number, never negative."""

    value: Fraction
    place: int | None = field(default=None, compare=False, repr=False)


@_node
class Const(Expr):
    """π or e."""

    name: str


@_node
class Sym(Expr):
    """A name with its indices: x_j^(i) has `row` (i,) and `sub` (j,). `spelling` is how it was typed."""

    name: str
    sub: tuple[Expr, ...] = ()
    row: tuple[Expr, ...] = ()
    spelling: str = field(default="", compare=False, repr=False)
    bold: bool = field(default=False, compare=False, repr=False)
    place: int | None = field(default=None, compare=False, repr=False)
    """Where it stands in the text that was parsed."""

    @property
    def indices(self) -> tuple[Expr, ...]:
        """Row first, so that x_j^(i) and x_{ij} are one number, as are x^(i) and x_i."""
        return self.row + self.sub

    @property
    def uses(self) -> tuple[tuple["Sym", frozenset[str]], ...]:
        return ((self, frozenset()), *(use for index in self.children for use in index.uses))


@_node
class Add(Expr):
    terms: tuple[Expr, ...]


@_node
class Neg(Expr):
    arg: Expr


@_node
class Mul(Expr):
    factors: tuple[Expr, ...]


@_node
class Div(Expr):
    top: Expr
    bottom: Expr


@_node
class Pow(Expr):
    base: Expr
    exponent: Expr


@_node
class Call(Expr):
    """A function from the table in `functions`."""

    name: str
    arg: Expr


@_node
class Apply(Expr):
    """A function that the writer defines, such as h_θ(x). `label` is its subscript, which is no index."""

    name: str
    label: str
    args: tuple[Expr, ...]


@_node
class Sum(Expr):
    """Σ, or Π if `product`. An index or limits that the writer left out are None."""

    index: str | None
    low: Expr | None
    high: Expr | None
    body: Expr
    product: bool = False
    limits_implied: bool = field(default=False, compare=False, repr=False)

    @property
    def range(self) -> tuple[str, Expr, Expr]:
        """The index and limits of a sum that has been written out, and so has them all."""
        if self.index is None or self.low is None or self.high is None:
            raise ValueError("the sum has not been written out")
        return self.index, self.low, self.high


@_node
class Stack(Sum):
    """The column whose entry is `body` for each value of the index. It binds the index as a sum does."""


@_node
class Deriv(Expr):
    """The derivative of `body` by `var`, which is a name or, as in the chain rule, a part of `body`."""

    var: Expr
    body: Expr


@_node
class Gradient(Deriv):
    """A derivative written with ∇. `var` is `UNNAMED` if it has no subscript. The Hessian is one inside another."""


@_node
class Transpose(Expr):
    arg: Expr


@_node
class Norm(Expr):
    """‖arg‖ of `order` 1 or 2, over all entries. Of a matrix, that is the Frobenius norm."""

    arg: Expr
    order: int = 2


@_node
class Hadamard(Expr):
    """The product entry by entry."""

    left: Expr
    right: Expr


@_node
class MatrixCall(Expr):
    """tr, diag, mean or softmax: a function of a whole vector or matrix."""

    name: str
    arg: Expr


@_node
class Matrix(Expr):
    """Entries that are listed, row by row."""

    entries: tuple[Expr, ...]
    width: int


@_node
class Entry(Expr):
    """One entry, or one row, of a vector or a matrix."""

    body: Expr
    indices: tuple[Expr, ...]


@_node
class InverseEntry(Expr):
    """One entry of an inverse. `matrix` is a Σ over rows of a Σ over columns, which only bind the two indices."""

    matrix: Sum
    row: Expr
    column: Expr


@_node
class Prime(Expr):
    """A derivative that does not name its variable."""

    body: Expr


@_node
class Dots(Expr):
    """The terms left out of a + … + z."""


@_node
class Named(Expr):
    """A definition written out. It keeps its name, so that one can still differentiate by it."""

    symbol: Sym
    body: Expr

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        """The name may be given other indices, but it stays a name."""
        symbol, body = children
        return super().with_children((symbol if isinstance(symbol, Sym) else self.symbol, body))


@_node
class Condition(Expr):
    """a ≤ b, or a < b ≤ c. `signs` has one of `ORDERS` for each pair of neighbours."""

    sides: tuple[Expr, ...]
    signs: str

    def holds(self, value: Callable[[Expr], Any]) -> Any:
        pairs = zip(self.signs, pairwise(map(value, self.sides)), strict=True)
        return reduce(operator.and_, (ORDERS[sign](*pair) for sign, pair in pairs))


@_node
class Cases(Expr):
    """The first of `values` whose condition holds. A last value with no condition is for all other cases."""

    values: tuple[Expr, ...]
    conditions: tuple[Condition, ...]


@_node
class Text(Expr):
    """In a model formula, a level or a date that something is compared with."""

    text: str


@_node
class Transform(Expr):
    """A function or a sign that only a model formula has. `text` is how it was typed."""

    name: str
    args: tuple[Expr, ...]
    options: object = None
    text: str = field(default="", compare=False, repr=False)


ORDERS = {"<": operator.lt, "≤": operator.le, ">": operator.gt, "≥": operator.ge, "=": operator.eq, "≠": operator.ne}
ZERO, ONE, TWO = Num(Fraction(0)), Num(Fraction(1)), Num(Fraction(2))
E, PI = Const("e"), Const("π")
UNNAMED, ONES = Sym(""), Sym("𝟏")
PROBABILITY = "P|"
"""Begins the name of the function P(y | x). What y is set to follows it, as in "P|1" for P(y = 1 | x)."""


def number(value: int | Fraction, *, decimal: bool = False) -> Expr:
    """`value` as a tree: a fraction, unless `decimal` is asked for and is exact."""
    value = Fraction(value)
    if value < 0:
        return Neg(number(-value, decimal=decimal))
    if value.denominator == 1 or (decimal and 10 ** value.denominator.bit_length() % value.denominator == 0):
        return Num(value)
    return Div(number(value.numerator), number(value.denominator))


def rational(expr: Expr | None) -> Fraction | None:
    """The value of a number, a negated number or a fraction of numbers; otherwise None."""
    match expr:
        case Num(value):
            return value
        case Neg(arg) if (inner := rational(arg)) is not None:
            return -inner
        case Div(top, bottom) if (above := rational(top)) is not None and (below := rational(bottom)):
            return above / below
    return None


def add(terms: Iterable[Expr]) -> Expr:
    listed = tuple(terms) or (ZERO,)
    return Add(listed) if len(listed) > 1 else listed[0]


def mul(factors: Iterable[Expr]) -> Expr:
    listed = tuple(factors) or (ONE,)
    return Mul(listed) if len(listed) > 1 else listed[0]


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first, in reading order."""
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


@cache
def _bits_of(kind: Any) -> int:
    """Of a type and its subclasses, or of a tuple of types."""
    own, others = (0, kind) if isinstance(kind, tuple) else (kind.bit, kind.__subclasses__())
    return reduce(operator.or_, map(_bits_of, others), own)


def nodes_of(kind: type[Node], *trees: Expr) -> Iterator[Node]:
    """In reading order, parents first."""
    bits = _bits_of(kind)  # type: ignore[arg-type]
    return chain.from_iterable([tree.nodes(bits) for tree in trees if tree.kinds & bits])


def contains(expr: Expr, kind: type[Expr] | tuple[type[Expr], ...]) -> bool:
    return bool(expr.kinds & _bits_of(kind))  # type: ignore[arg-type]


def has_matrices(expr: Expr) -> bool:
    """Whether it has any notation that is only for vectors and matrices."""
    kinds = (Transpose, Norm, Hadamard, MatrixCall, Gradient, Matrix, Stack, Entry)
    return contains(expr, kinds) or any(symbol.bold for symbol, _ in expr.uses)


def indicator(left: Expr, sign: str, right: Expr) -> Expr:
    """1 where the relation holds, and 0 elsewhere."""
    return Cases((ONE, ZERO), (Condition((left, right), sign),))


def with_child(expr: Expr, place: int, child: Expr) -> Expr:
    return expr.with_children((*expr.children[:place], child, *expr.children[place + 1 :]))


def swap(expr: Expr, old: Expr, new: Expr) -> Expr:
    """Replace each copy of `old`. Unlike `substitute`, this lets the sums around it bind the indices in both."""
    if expr == old:
        return new
    return expr.map(lambda child: swap(child, old, new)) if expr.size > old.size else expr
