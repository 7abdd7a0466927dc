"""Gives the grammar's outline its meaning: what a superscript is, and how far Σ, ∂/∂x and sin reach."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from lark import Token, Tree

from downslope.calculus.expression import printing
from downslope.calculus.expression.errors import MAX_DEPTH, MAX_EXPONENT, ParseError, parse_error
from downslope.calculus.expression.functions import FUNCTIONS
from downslope.calculus.expression.names import has_name, unused_name
from downslope.calculus.expression.tree import (
    ONE,
    ZERO,
    Add,
    Apply,
    Call,
    Deriv,
    Div,
    Dots,
    E,
    Expr,
    Mul,
    Neg,
    Num,
    Pow,
    Prime,
    Sum,
    Sym,
    add,
    mul,
    rational,
)
from downslope.calculus.parsing.notation import Notation
from downslope.calculus.parsing.outline import Factor, factors_of, inside, kind_of, lone_factor, place_of
from downslope.messages import Message

_FUNCTION_LETTERS = set("fghJLFφψℓ")
_LABEL_LETTERS = set("abcfghuvwxyz")
_Queue = deque[Factor]


class Builder:
    def __init__(self, text: str, notation: Notation, note: Callable[[Message], None]) -> None:
        self.text, self.notation, self.note = text, notation, note
        self.depth = 0

    def expression(self, outline: Any) -> Expr:
        terms = [self._product(factors_of(outline.children[0]))]
        for sign, term in zip(outline.children[1::2], outline.children[2::2], strict=True):
            value = self._product(factors_of(term))
            terms.append(Neg(value) if sign == "-" else value)
        return add(terms)

    def _error(self, where: Any, key: str, **values: object) -> ParseError:
        return parse_error(self.text, place_of(where), key, **values)

    @contextmanager
    def _deeper(self, where: Any) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self._error(where, "too_deep", limit=MAX_DEPTH)
        yield
        self.depth -= 1

    def _product(self, queue: _Queue, stop: Callable[[Factor], bool] = lambda _: False) -> Expr:
        negative, queue[0] = queue[0].negative, replace(queue[0], negative=False)
        factors = [self._operand(queue)]
        while queue and not stop(queue[0]):
            if queue[0].join == "/":
                factors = [Div(mul(factors), self._denominator(queue))]
                if chain_length(factors[0]) > MAX_DEPTH:
                    raise parse_error(self.text, 0, "too_deep", limit=MAX_DEPTH)
            elif not queue[0].join and queue[0].kind == "NUMBER" and isinstance(factors[-1], Num):
                raise self._error(queue[0].atom, "two_numbers")
            else:
                factors.append(self._operand(queue))
        return Neg(mul(factors)) if negative else mul(factors)

    def _denominator(self, queue: _Queue) -> Expr:
        """What follows a slash: one factor, but 1/2m is 1/(2m)."""
        first = queue[0]
        bottom = self._operand(queue)
        after = queue[0] if queue else None
        if after and not after.join and after.kind == "NAME" and first.kind in ("NUMBER", "NAME"):
            glued = first.atom.end_pos == after.atom.start_pos
            if glued and isinstance(bottom, Num) and after.atom in ("m", "n", "N") and not after.scripts:
                bottom = Mul((bottom, self._operand(queue)))
            if glued:
                self.note(Message("calculus.read_slash", bottom=printing.text(bottom)))
        return bottom

    def _operand(self, queue: _Queue) -> Expr:
        factor = queue.popleft()
        with self._deeper(factor.atom):
            if factor.kind == "BIG":
                value = self._big(factor, queue)
            elif factor.kind == "FUNCTION":
                value = self._function(factor, queue)
            elif derivative := self._derivative(factor, queue):
                value = derivative
            elif factor.kind == "NAME" and isinstance(factor.atom.value, Sym):
                value = self._named(factor, queue)
            else:
                value = self._scripted(self._atom(factor.atom), factor.scripts)
        if isinstance(value, Pow) and queue and factor.runs_into(queue[0]) and not is_monomial(value):
            self.note(Message("calculus.read_exponent", exponent=printing.text(value.exponent)))
        return Neg(value) if factor.negative else value

    def _needs_operand(self, operator: Factor, queue: _Queue) -> None:
        if not queue or queue[0].join == "/":
            raise self._error(operator.atom, "no_operand")

    def _atom(self, atom: Any) -> Expr:
        with self._deeper(atom) if kind_of(atom) in ("fraction", "root") else nullcontext():
            match kind_of(atom), getattr(atom, "children", None):
                case (("NUMBER" | "NAME"), _):
                    value: Expr = atom.value
                    return value
                case "DOTS", _:
                    return Dots()
                case (("group" | "braces"), [_, inner]):
                    return self.expression(inner)
                case (("group" | "braces"), [_, _, second, *_]):
                    raise self._error(second, "comma")
                case "bars", [_, inner]:
                    return Call("abs", self.expression(inner))
                case "fraction", [_, top, bottom]:
                    return Div(self._atom(top), self._atom(bottom))
                case "root", [_, degree, radicand]:
                    return Pow(self._atom(radicand), Div(ONE, self.expression(degree)))
                case "call", [name, group]:
                    return self._call(name, group)
        raise self._error(atom, "equals" if kind_of(atom) == "counter" else "no_operand", sign="=")

    def _list(self, atom: Any) -> tuple[Expr, ...]:
        if kind_of(atom) in ("group", "braces"):
            return tuple(self.expression(inner) for inner in atom.children[1:])
        return (self._atom(atom),)

    def _call(self, name: Token, group: Tree[Token]) -> Expr:
        if isinstance(name.value, Sym):
            return Apply(name.value.name, "", self._list(group))
        if name.value in FUNCTIONS:
            return Call(name.value, self._atom(group))
        match self._list(group):
            case [body]:
                return Sum(None, None, None, body, name == "prod")
            case [body, Sym(index, (), ()), low, high]:
                return Sum(index, low, high, body, name == "prod")
        raise self._error(name, "sum_form")

    def _scripted(self, base: Expr, scripts: tuple[Any, ...]) -> Expr:
        """`base` with its primes and powers. Powers group from the right, and a subscript after one is its own."""
        exponents: list[tuple[Expr, bool]] = []
        if len(scripts) > MAX_DEPTH:
            raise self._error(scripts[0], "too_deep", limit=MAX_DEPTH)
        for script in scripts:
            mark, *signs, atom = script.children * 2 if len(script.children) == 1 else script.children
            last = exponents[-1][0] if exponents else None
            if mark.type == "SUP":
                exponents.append((self._atom(atom), signs.count("-") % 2 == 1))
                if exponents[-1][0] == Sym("T") and self.notation.latex and base != E:
                    raise self._error(mark, "matrix", sign="^T")
            elif mark.type == "PRIME" and not exponents:
                base = Prime(base)
            elif mark.type == "SUB" and isinstance(last, Sym) and not last.sub:
                exponents[-1] = replace(last, sub=self._subscripts(atom)), exponents[-1][1]
            else:
                raise self._error(mark, "unexpected", sign=str(mark))
        power: Expr | None = None
        for exponent, negative in reversed(exponents):
            power = exponent if power is None else Pow(exponent, power)
            power = Neg(power) if negative else power
            if abs(rough_value(power) or 0) > MAX_EXPONENT:
                raise self._error(scripts[0], "big_exponent", limit=MAX_EXPONENT)
        return base if power is None else Pow(base, power)

    def _subscripts(self, atom: Any) -> tuple[Expr, ...]:
        """x_{ij} has the two subscripts i and j. x_{max} has a label, which stands as one name."""
        match self._list(atom):
            case [Sym("", pair)]:
                return pair
            case [Mul(parts)] if all(isinstance(part, Sym) for part in parts):
                letters = "".join(map(printing.text, parts))
                return parts if len(parts) == 2 else (Sym(letters),)
            case [Sym(name, (), ())] if len(name) == 2 and set(name) <= set("ijk"):
                return Sym(name[0]), Sym(name[1])
            case listed:
                return listed
        raise AssertionError

    def _symbol(self, factor: Factor) -> tuple[Sym, tuple[Any, ...]]:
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
                    symbol = Sym(f"{symbol.name}_{sub[0].name}", row=symbol.row)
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
            return Sym("i") if only.atom == "i" and (subscripted or self.notation.raised_rows) else None
        if only.kind != "group" or len(only.atom.children) != 2:
            return None
        letters = [token.value for token in only.atom.scan_values(lambda token: token.type != "OPEN")]
        match letters:
            case [Sym("i" | "j" | "k")]:
                return self._atom(only.atom)
            case [Sym() | Num()] | [Sym("t" | "k" | "i"), "+", Num()] | [Sym("t" | "i"), "-", Num()] if braced:
                return self._atom(only.atom)
        return None

    def _named(self, factor: Factor, queue: _Queue) -> Expr:
        symbol, scripts = self._symbol(factor)
        after = queue[0] if queue else None
        transposed = len(scripts) == 1 and "".join(map(str, inside(scripts[0]))) in ("^T", r"^\top", r"^\intercal")
        if after and transposed and (self.notation.latex or not after.join or symbol.name in "θwβ"):
            return self._dot_product(symbol, scripts[0], queue)
        own = symbol.name in self.notation.functions
        if after and not after.join and after.kind == "group" and after.atom.children[0] == "(":
            likely = symbol.name in _FUNCTION_LETTERS - self.notation.defined - self.notation.names
            names = [token.value for token in inside(after.atom) if isinstance(token.value, Sym)]
            # h(1 − h) is a product, whatever h is.
            bare_again = Sym(symbol.name) in names and sum(token == "(" for token in inside(after.atom)) == 1
            if (own or likely or len(after.atom.children) > 2) and not bare_again:
                queue.popleft()
                label = ",".join(map(printing.text, symbol.sub))
                call = Apply(symbol.name, label, self._list(after.atom))
                if symbol.row or any("-" in inside(script) for script in scripts):
                    raise self._error(factor.scripts[0], "unexpected", sign="^")
                return self._scripted(self._scripted(call, scripts), after.scripts)
        return self._scripted(symbol if own else self._labelled(symbol), scripts)

    def _labelled(self, symbol: Sym) -> Sym:
        """The x of μ_x counts nothing, and is no use of the variable x: it is a part of the name."""
        match symbol.sub:
            case [Sym(letter, (), ())] if letter in _LABEL_LETTERS - self.notation.counters:
                spelling = f"{symbol.spelling or symbol.name}_{letter}"
                return Sym(f"{symbol.name}_{letter}", (), symbol.row, spelling)
        return symbol

    def _dot_product(self, left: Sym, mark: Any, queue: _Queue) -> Expr:
        """θᵀx, as the sum that it stands for."""
        after = queue.popleft()
        is_name = after.kind == "NAME" and isinstance(after.atom.value, Sym) and after.join != "/"
        right, scripts = self._symbol(after) if is_name and not after.negative else (None, ())
        if right is None or scripts or left.name.isupper() or right.name.isupper():
            raise self._error(mark, "matrix", sign="^T")
        index = Sym(unused_name(left, right))
        terms = Mul(tuple(Sym(side.name, (*side.sub, index), side.row) for side in (left, right)))
        total = Sum(index.name, ZERO if "θ" in (left.name, right.name) else ONE, Sym("n"), terms)
        written = f"{printing.text(left)}ᵀ{printing.text(right)}"
        self.note(Message("calculus.read_as", written=written, meaning=printing.text(total)))
        return total

    def _function(self, factor: Factor, queue: _Queue) -> Expr:
        """sin x, sin²(x), sin⁻¹ x and log_2 x. With no bracket, the argument is the numbers and names that follow."""
        if not queue or queue[0].join:
            raise self._error(factor.atom, "no_operand")
        name, outer = factor.atom.value, ()
        if queue[0].kind in ("group", "braces", "bars"):
            enclosed = queue.popleft()
            arg, outer = self._atom(enclosed.atom), enclosed.scripts
        elif name == "sqrt":
            arg = self._operand(queue)
            if queue and not queue[0].join:
                self.note(Message("calculus.read_root", radicand=printing.text(arg)))
        else:
            arg = self._product(queue, lambda after: bool(after.join) or after.kind not in ("NUMBER", "NAME"))
            if isinstance(arg, Mul):
                self.note(Message("calculus.read_reach", formula=printing.text(Call(name, arg))))
        value: Expr = Call(name, arg)
        scripts = list(factor.scripts)
        if scripts and scripts[0].children[0].type == "SUB" and name == "log":
            base = self._atom(scripts.pop(0).children[-1])
            named = f"log{rational(base)}"
            value = Call(named, arg) if named in FUNCTIONS else Div(Call("ln", arg), Call("ln", base))
        value = self._scripted(value, tuple(scripts))
        if isinstance(value, Pow) and rational(value.exponent) == -1:
            if not FUNCTIONS[name].inverse:
                raise self._error(scripts[0], "unexpected", sign="^{-1}")
            self.note(Message("calculus.read_as", written=f"{name}⁻¹", meaning=FUNCTIONS[name].inverse))
            value = Call(FUNCTIONS[name].inverse, arg)
        return self._scripted(value, outer)

    def _big(self, factor: Factor, queue: _Queue) -> Expr:
        """Σ covers the rest of its product, short of a division by another Σ."""
        index, low, high = None, None, None
        for script in factor.scripts:
            mark, atom = script.children[0], script.children[-1]
            if mark.type == "SUB" and not (index or low) and kind_of(atom) == "counter":
                index, low = atom.children[1].value, self.expression(atom.children[2])
            elif mark.type == "SUB" and not (index or low):
                limit = self._atom(atom)
                index, low = (limit, None) if isinstance(limit, Sym) else (None, limit)
            elif mark.type == "SUP" and high is None and len(script.children) == 2:
                high = self._atom(atom)
            else:
                raise self._error(mark, "sum_form")
        if (low and not high) or (index and (not isinstance(index, Sym) or index.indices)):
            raise self._error(factor.atom, "sum_form")
        self._needs_operand(factor, queue)
        body = self._product(queue, lambda after: after.join == "/" and after.kind == "BIG")
        return Sum(
            index.name if index else None, low or (high and ONE), high, body, factor.atom in ("Π", r"\prod", "prod")
        )

    def _derivative(self, factor: Factor, queue: _Queue) -> Expr | None:
        """Any of ∂/∂x …, (∂/∂x) …, ∂J/∂x and their stacked forms; None if `factor` begins none of them."""
        if factor.kind == "PARTIAL":
            top = deque([factor])
            while queue and not (queue[0].join == "/" and queue[0].kind == "PARTIAL"):
                top.append(queue.popleft())
            if len(queue) < 2:
                raise self._error(factor.atom, "derivative_form")
            bottom = deque([queue.popleft(), queue.popleft()])
            if queue and len(top) > 1 and bottom[1].atom in self.notation.functions and queue[0].kind == "group":
                bottom.append(queue.popleft())
            scripts: tuple[Any, ...] = ()
        elif halves := factor.derivative_halves():
            (top, bottom), scripts = halves, factor.scripts
        else:
            return None
        variables = self._variables(top.popleft(), bottom)
        if not top and scripts:
            raise self._error(scripts[0], "derivative_form")
        body = self._product(top) if top else self._reach(factor, queue)
        for var in variables:
            body = Deriv(var, body)
        return self._scripted(body, scripts)

    def _variables(self, sign: Factor, bottom: _Queue) -> list[Expr]:
        """What stands under the line: one variable, or more for ∂²/∂x² and ∂²/∂x∂y."""
        order = rational(getattr(self._scripted(ONE, sign.scripts), "exponent", ONE))
        variables: list[Expr] = []
        while len(bottom) > 1 and bottom[0].kind == "PARTIAL" and not bottom.popleft().scripts:
            var = self._product(bottom, lambda after: after.kind == "PARTIAL")
            repeated = isinstance(var, Pow) and order in (2, 3) and rational(var.exponent) == order
            variables += [var.children[0]] * int(order or 1) if repeated else [var]
        if bottom or len(variables) != order or not all(map(has_name, variables)):
            raise self._error(sign.atom, "derivative_form")
        return variables

    def _reach(self, operator: Factor, queue: _Queue) -> Expr:
        """What ∂/∂x applies to. As usually read, a bracket and then a multiplication sign end it."""
        self._needs_operand(operator, queue)
        reach = self.notation.reach
        closed = queue[0].kind in ("group", "call", "FUNCTION") or queue[0].atom in self.notation.functions
        closed = closed and any(token.type == "NAME" for token in inside(queue[0].atom)) | (queue[0].kind != "group")
        seen: list[Factor] = []

        def ends(after: Factor) -> bool:
            seen.append(after)
            another = after.kind == "PARTIAL" or bool(after.derivative_halves())
            return another or reach == "narrow" or (reach == "usual" and closed and after.join == "*")

        body = self._product(queue, ends)
        if any(after.join == "*" and after.kind != "PARTIAL" and not after.derivative_halves() for after in seen):
            self.note(Message("calculus.read_derivative", body=printing.text(body)))
        return body


def rough_value(expr: Expr) -> float | None:
    """The size of a tree that is all numbers, which may be infinite; None for any other."""
    parts = [value for child in expr.children if (value := rough_value(child)) is not None]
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


def is_monomial(power: Pow) -> bool:
    """Nobody means x^(2y) by x^2y."""
    return isinstance(power.exponent, Num) and has_name(power.base)


def chain_length(expr: Expr) -> int:
    """How deeply a/b*c/d… has nested."""
    length = 0
    while isinstance(expr, Div | Mul):
        expr, length = expr.children[0], length + 1
    return length
