"""The tree of one factor: a number, a name or a bracket, and what its subscripts and superscripts mean."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from lark import Token, Tree

from downslope.calculus.expression import printing
from downslope.calculus.expression.errors import MAX_DEPTH, MAX_EXPONENT, ParseError, parse_error
from downslope.calculus.expression.functions import FUNCTIONS
from downslope.calculus.expression.names import PARAMETER_LETTERS
from downslope.calculus.expression.tree import (
    ONE,
    PROBABILITY,
    TWO,
    ZERO,
    Add,
    Apply,
    Call,
    Cases,
    Condition,
    Div,
    Dots,
    E,
    Entry,
    Expr,
    Hadamard,
    Matrix,
    MatrixCall,
    Mul,
    Neg,
    Norm,
    Num,
    Pow,
    Prime,
    Sum,
    Sym,
    Transpose,
    indicator,
    nodes_of,
    rational,
)
from downslope.calculus.parsing.notation import Notation
from downslope.messages import Message

_LABEL_LETTERS = set("abcfghuvwxyz")


@dataclass(frozen=True)
class Factor:
    """One member of a product. `join` is the sign before it: `*`, `/`, `⊙`, or nothing."""

    atom: Any
    scripts: tuple[Any, ...] = ()
    join: str = ""
    negative: bool = False

    @property
    def kind(self) -> str:
        return kind_of(self.atom)

    @property
    def starts_derivative(self) -> bool:
        return self.kind in ("PARTIAL", "NABLA") or bool(self.derivative_halves())

    @property
    def awaits_operand(self) -> bool:
        """Whether it is a Σ, a ∇ or a bare ∂/∂x."""
        halves = self.derivative_halves()
        return self.kind in ("BIG", "NABLA") or bool(halves and len(halves[0]) == 1)

    def runs_into(self, after: "Factor") -> bool:
        """Whether this ends in an exponent with no brackets, and `after` follows with no gap or sign: e^2x."""
        last = self.scripts[-1].children[-1] if self.scripts else None
        return isinstance(last, Token) and not after.join and last.end_pos == place_of(after.atom)

    def derivative_halves(self) -> tuple[deque["Factor"], deque["Factor"]] | None:
        """What is above and below the line, if this is a stacked derivative or a bracketed (d/dx)."""
        if self.kind == "fraction":
            top, bottom = (_contents(half) for half in self.atom.children[1:])
        elif self.kind == "braces" and (only := lone_factor(self.atom)) and not (only.scripts or only.negative):
            return only.derivative_halves()
        elif self.kind == "group" and len(listed := list(_contents(self.atom))) == 3 and listed[1].join == "/":
            top, bottom = deque(listed[:1]), deque(listed[1:])
        else:
            return None
        if top and bottom and (top[0].kind, bottom[0].kind) == ("PARTIAL", "NAME"):  # the lower ∂ is often forgotten
            bottom.appendleft(Factor(top[0].atom))
        both_partial = all(half and half[0].kind == "PARTIAL" and not half[0].negative for half in (top, bottom))
        return (top, bottom) if both_partial else None


def kind_of(atom: Any) -> str:
    """A terminal's type, or a rule's name."""
    return str(atom.type if isinstance(atom, Token) else atom.data)


def place_of(node: Any) -> int:
    while not isinstance(node, Token):
        node = node.children[0]
    return node.start_pos or 0


def inside(node: Any) -> list[Token]:
    """The terminals under a node, without braces."""
    found, pending = [], [node]
    while pending:
        if not isinstance(node := pending.pop(), Token):
            pending += reversed(node.children)
        elif node.type != "BRACE":
            found.append(node)
    return found


def factors_of(term: Any) -> deque[Factor]:
    found: deque[Factor] = deque()
    for member in term.children:
        *marks, factor = [member] if member.data == "factor" else member.children
        join = {"TIMES": "*", "OVER": "/", "ENTRYWISE": "⊙"}.get(marks[0].type, "") if marks else ""
        found.append(Factor(factor.children[0], tuple(factor.children[1:]), join, marks.count("-") % 2 == 1))
    return found


def lone_factor(atom: Any) -> Factor | None:
    found = _contents(atom)
    return found[0] if len(found) == 1 else None


def _contents(atom: Any) -> deque[Factor]:
    """The factors of a bracket that holds one product; none if it holds more."""
    if kind_of(atom) not in ("group", "braces"):
        return deque([Factor(atom)])
    single = len(atom.children) == 2 and len(atom.children[1].children) == 1
    found = factors_of(atom.children[1].children[0]) if single else deque()
    is_doubled = len(found) == 1 and found[0].kind == "braces" and not (found[0].scripts or found[0].negative)
    return (_contents(found[0].atom) or found) if is_doubled else found


class Atoms:
    """`expression` gives the tree of whatever a bracket holds."""

    def __init__(
        self, text: str, notation: Notation, note: Callable[[Message], None], expression: Callable[[Any], Expr]
    ) -> None:
        self.text, self.notation, self.note, self.expression = text, notation, note, expression
        self.depth = 0

    def error(self, where: Any, key: str, **values: object) -> ParseError:
        return parse_error(self.text, place_of(where), key, **values)

    @contextmanager
    def deeper(self, where: Any) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.error(where, "too_deep", limit=MAX_DEPTH)
        yield
        self.depth -= 1

    def value(self, atom: Any) -> Expr:
        with self.deeper(atom) if kind_of(atom) in ("fraction", "root") else nullcontext():
            match kind_of(atom), getattr(atom, "children", None):
                case (("NUMBER" | "NAME"), _):
                    value: Expr = atom.value
                    return value
                case "DOTS", _:
                    return Dots()
                case (("group" | "braces"), [_, inner]):
                    return self.expression(inner)
                case "group", [_, *entries] if self.notation.matrices:
                    return Matrix(self.listed(atom), len(entries))
                case "matrix", [_, *rows]:
                    return self._matrix(atom, [[self.expression(entry) for entry in row.children] for row in rows])
                case (("group" | "braces"), [_, _, second, *_]):
                    raise self.error(second, "comma")
                case "bars", [_, inner]:
                    return Call("abs", self.expression(inner))
                case "norm", [_, inner]:
                    return Norm(self.expression(inner))
                case "inner", [_, left, right]:
                    return Mul((Transpose(self.expression(left)), self.expression(right)))
                case "fraction", [_, top, bottom]:
                    return Div(self.value(top), self.value(bottom))
                case "root", [_, degree, radicand]:
                    return Pow(self.value(radicand), Div(ONE, self.expression(degree)))
                case "call", [name, group]:
                    return self._call(name, group)
        raise self.error(atom, "equals" if kind_of(atom) == "counter" else "no_operand", sign="=")

    def _matrix(self, atom: Any, rows: list[list[Expr]]) -> Matrix:
        width = len(rows[0])
        rows = [row * width if row == [Dots()] else row for row in rows]
        if any(len(row) != width for row in rows):
            raise self.error(atom, "ragged")
        return Matrix(tuple(entry for row in rows for entry in row), width)

    def listed(self, atom: Any) -> tuple[Expr, ...]:
        if kind_of(atom) in ("group", "braces"):
            only = lone_factor(atom)
            if only and only.kind == "braces" and not (only.scripts or only.negative):  # L({a, y})
                return self.listed(only.atom)
            return tuple(self.expression(inner) for inner in atom.children[1:])
        return (self.value(atom),)

    def _call(self, name: Token, group: Tree[Token]) -> Expr:
        if isinstance(name.value, Sym):
            return Apply(name.value.name, "", self.listed(group))
        if name.value in FUNCTIONS:
            return Call(name.value, self.value(group))
        if name.value.startswith(PROBABILITY):
            return _probability(name.value, self.listed(group))
        if name.value not in ("sum", "Sum", "prod"):
            return self.matrix_call(name, self.listed(group))
        match self.listed(group):
            case [body]:
                return Sum(None, None, None, body, name == "prod")
            case [body, Sym(index, (), ()), low, high]:
                return Sum(index, low, high, body, name == "prod")
        raise self.error(name, "sum_form")

    def matrix_call(self, name: Token, args: tuple[Expr, ...]) -> Expr:
        match name.value, args:
            case (("tr" | "diag" | "mean" | "softmax"), [arg]):
                return MatrixCall(name.value, arg)
            case "diag", [_, _, *_]:
                return MatrixCall("diag", Matrix(args, 1))
            case (("inv" | "pinv"), [matrix]):
                return Pow(matrix, Neg(ONE))
            case "solve", [matrix, vector]:
                return Mul((Pow(matrix, Neg(ONE)), vector))
            case "norm", [arg, *order] if order in ([], [ONE], [TWO]):
                return Norm(arg, 1 if order == [ONE] else 2)
            case (("dot" | "matmul"), [_, _]):
                return Mul(args)
            case "multiply", [left, right]:
                return Hadamard(left, right)
            case "outer", [left, right]:
                return Mul((left, Transpose(right)))
            case "transpose", [arg]:
                return Transpose(arg)
            case "logsumexp", [Sym() as scores]:
                return Call("log", Sum("k", None, None, Call("exp", replace(scores, sub=(*scores.sub, Sym("k"))))))
            case "softplus", [arg]:
                return Call("log", Add((ONE, Call("exp", arg))))
            case "square", [arg]:
                return Pow(arg, TWO)
            case "max", [left, right]:
                return Cases((left, right), (Condition((left, right), "≥"),))
            case "max", [Sym() as scores]:  # the shift that keeps a softmax from overflowing, and cancels in it
                return Sym(f"max_{scores.name}")
            case "1", [left, right]:
                return indicator(left, "=", right)
            case "eye", [_]:
                return Sym("I", bold=True)
        raise self.error(name, "arguments", name=name.value)

    def scripted(self, base: Expr, scripts: tuple[Any, ...]) -> Expr:
        """`base` with its primes and powers. Powers group from the right, and a subscript after one is its own."""
        if len(scripts) > MAX_DEPTH:
            raise self.error(scripts[0], "too_deep", limit=MAX_DEPTH)
        exponents: list[Expr] = []
        negated: list[bool] = []
        for place, script in enumerate(scripts):
            mark, atom = script.children[0], script.children[-1]
            if mark.type in ("TRANSPOSE", "METHOD"):
                base = self.scripted(base, scripts[:place])
                base = Transpose(base) if mark.type == "TRANSPOSE" else Mul((base, self.value(atom)))
                return self.scripted(base, scripts[place + 1 :])
            if mark.type == "SUB" and isinstance(base, Norm):
                order = self.value(atom)
                if order not in (ONE, TWO, Sym("F")):
                    raise self.error(mark, "norm_order")
                base = Norm(base.arg, int(rational(order) or 2))
                continue
            if mark.type == "SUB" and self.notation.matrices and not exponents:
                indices = self._subscripts(atom)
                base = replace(base, sub=base.sub + indices) if isinstance(base, Sym) else Entry(base, indices)
                continue
            last = exponents[-1] if exponents else None
            if mark.type == "SUP":
                exponents.append(self.value(atom))
                negated.append(script.children[1:-1].count("-") % 2 == 1)
                if exponents[-1] == Sym("T") and self.notation.latex and base != E:
                    raise self.error(mark, "matrix", sign="^T")
            elif mark.type == "PRIME" and not exponents:
                base = Prime(base)
            elif mark.type == "SUB" and isinstance(last, Sym) and not last.sub:
                exponents[-1] = replace(last, sub=self._subscripts(atom))
            else:
                raise self.error(mark, "unexpected", sign=str(mark))
        power: Expr | None = None
        for exponent, negative in zip(reversed(exponents), reversed(negated), strict=True):
            power = exponent if power is None else Pow(exponent, power)
            power = Neg(power) if negative else power
            if abs(_rough_value(power) or 0) > MAX_EXPONENT:
                raise self.error(scripts[0], "big_exponent", limit=MAX_EXPONENT)
        return base if power is None else Pow(base, power)

    def _subscripts(self, atom: Any) -> tuple[Expr, ...]:
        """x_{ij} has the two subscripts i and j. x_{max} has a label, which stands as one name."""
        match listed := self.listed(atom):
            case [Sym("", pair)] | [Matrix(pair)]:
                return pair
            case [Sym(name, (Num() as digit,), (), spelling)] if self.notation.matrices and spelling[-1:].isdigit():
                return Sym(name), digit  # x_{i1}
            case [Mul((Num(), Sym()) as pair)] if self.notation.matrices:
                return pair
            case [Mul(parts)] if all(isinstance(part, Sym) or (part == E and len(parts) > 2) for part in parts):
                letters = "".join(map(printing.text, parts))
                return parts if len(parts) == 2 else (Sym(letters),)
            case [Sym(name, (), ())] if len(name) == 2 and set(name) <= set("ijk"):
                return Sym(name[0]), Sym(name[1])
        return listed

    def symbol(self, factor: Factor) -> tuple[Sym, tuple[Any, ...]]:
        """A name with its subscript and row index, and the scripts that are left over."""
        symbol: Sym = factor.atom.value
        left: list[Any] = []
        subscripted = any(script.children[0].type == "SUB" for script in factor.scripts) or bool(symbol.sub)
        for script in factor.scripts:
            mark, atom = script.children[0], script.children[-1]
            raised_name = left and not self.notation.latex and kind_of(left[-1].children[-1]) == "NAME"
            if mark.type == "SUB" and not symbol.sub and not raised_name:
                sub = self._subscripts(atom)
                if len(sub) == 1 and isinstance(sub[0], Sym) and len(sub[0].name) > 1 and not sub[0].indices:
                    symbol = Sym(f"{symbol.name}_{sub[0].name}", row=symbol.row, bold=symbol.bold)
                else:
                    symbol = replace(symbol, sub=sub)
            elif mark == "^" and not (left or symbol.row) and (row := self._row(script, subscripted)):
                symbol = replace(symbol, row=(row,))
                self.note(Message("calculus.read_row"))
            else:
                left.append(script)
        return symbol, tuple(left)

    def _row(self, script: Any, subscripted: bool) -> Expr | None:
        """The index, if this superscript counts rows or iterations: x^{(i)}, x^(i), θ^{(t+1)} or x_j^i."""
        atom = script.children[-1]
        braced = kind_of(atom) == "braces"
        only = lone_factor(atom) if braced else Factor(atom)
        if len(script.children) > 2 or only is None or only.scripts or only.negative:
            return None
        if only.kind == "NAME":
            is_row = only.atom in self.notation.raised_rows or (only.atom == "i" and subscripted)
            return Sym(str(only.atom)) if is_row else None
        if only.kind != "group" or len(only.atom.children) != 2:
            return None
        letters = [token.value for token in only.atom.scan_values(lambda token: token.type != "OPEN")]
        match letters:
            case [Sym("i" | "j" | "k")]:
                return self.value(only.atom)
            case [Sym() | Num()] | [Sym("t" | "k" | "i"), "+", Num()] | [Sym("t" | "i"), "-", Num()] if braced:
                return self.value(only.atom)
        return None

    def labelled(self, symbol: Sym) -> Sym:
        """The x of μ_x counts nothing, and is no use of the variable x: it is a part of the name."""
        match symbol.sub:
            case [Sym(letter, (), ())] if letter in _LABEL_LETTERS - self.notation.counters:
                spelling = f"{symbol.spelling or symbol.name}_{letter}"
                return Sym(f"{symbol.name}_{letter}", (), symbol.row, spelling, symbol.bold)
        return symbol


def _probability(name: str, parts: tuple[Expr, ...]) -> Apply:
    """P(y | x; θ) as a function of y and x. The parameters are often left out, so they are no arguments."""
    parameters = (*PARAMETER_LETTERS, "b", "σ")
    event = parts[0]
    given = [part for part in parts[1:] if not any(each.name in parameters for each in nodes_of(Sym, part))]
    if isinstance(event, Sym) and event.name in ("x", "x̂") and not given:
        return Apply(name + "1" * (name == PROBABILITY), "", (Sym("y"), event))  # p(x; β), and p₁(x; β)
    if isinstance(event, Sym) and event.name == "C" and event.sub in ((ZERO,), (ONE,), (TWO,)):  # two classes
        name, event = PROBABILITY + ("1" if event.sub == (ONE,) else "0"), Sym("y")
    elif name != PROBABILITY and given and isinstance(given[0], Num | Neg):
        name = PROBABILITY + printing.text(given.pop(0))
    return Apply(name, "", (event, *given))


def _rough_value(expr: Expr) -> float | None:
    """The size of a tree that is all numbers, which may be infinite; None for any other."""
    parts = [value for child in expr.children if (value := _rough_value(child)) is not None]
    if len(parts) < len(expr.children):
        return None
    try:
        match expr:
            case Num():
                return float(expr.value)
            case Neg():
                return -parts[0]
            case Add():
                return sum(parts)
            case Mul():
                return math.prod(parts)
            case Div() if parts[1]:
                return parts[0] / parts[1]
            case Pow() if parts[0]:
                return math.pow(abs(parts[0]), parts[1])
    except OverflowError:
        return math.inf
    return None
