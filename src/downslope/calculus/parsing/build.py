"""Makes the grammar's outline a tree, by deciding how far a slash, Σ, ∂/∂x and sin reach along a product."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from downslope.calculus.expression import printing
from downslope.calculus.expression.errors import MAX_DEPTH, parse_error
from downslope.calculus.expression.functions import FUNCTIONS
from downslope.calculus.expression.names import DATA_LETTERS, PARAMETER_LETTERS, has_name, unused_name
from downslope.calculus.expression.tree import (
    ONE,
    TWO,
    UNNAMED,
    ZERO,
    Apply,
    Call,
    Cases,
    Condition,
    Deriv,
    Div,
    Expr,
    Gradient,
    Hadamard,
    Mul,
    Neg,
    Num,
    Pow,
    Sum,
    Sym,
    add,
    mul,
    rational,
)
from downslope.calculus.parsing.atoms import Atoms, Factor, factors_of, inside, kind_of
from downslope.calculus.parsing.notation import Notation
from downslope.messages import Message

_FUNCTION_LETTERS = set("fghJLFφψℓ")
_Queue = deque[Factor]


class Builder:
    def __init__(self, text: str, notation: Notation, note: Callable[[Message], None]) -> None:
        self.text, self.notation, self.note = text, notation, note
        self.atoms = Atoms(text, notation, note, self.expression)

    def expression(self, outline: Any) -> Expr:
        terms = [(False, factors_of(outline.children[0]))]
        for sign, term in zip(outline.children[1::2], outline.children[2::2], strict=True):
            queue = factors_of(term)
            if sign == "-" and terms[-1][1][-1].awaits_operand:  # Σ −y ln p
                terms[-1][1].extend((replace(first := queue.popleft(), negative=not first.negative), *queue))
            else:
                terms.append((sign == "-", queue))
        return add(Neg(self._product(queue)) if negative else self._product(queue) for negative, queue in terms)

    def _product(self, queue: _Queue, stop: Callable[[Factor], bool] = lambda _: False) -> Expr:
        negative = queue[0].negative
        queue[0] = replace(queue[0], negative=False)
        factors = [self._operand(queue)]
        while queue and not stop(queue[0]):
            if queue[0].join == "/":
                factors = [Div(mul(factors), self._denominator(queue))]
                if _chain_length(factors[0]) > MAX_DEPTH:
                    raise parse_error(self.text, 0, "too_deep", limit=MAX_DEPTH)
            elif queue[0].join == "⊙":
                factors[-1] = Hadamard(factors[-1], self._operand(queue))
                if _chain_length(factors[-1]) > MAX_DEPTH:
                    raise parse_error(self.text, 0, "too_deep", limit=MAX_DEPTH)
            elif not queue[0].join and queue[0].kind == "NUMBER" and isinstance(factors[-1], Num):
                raise self.atoms.error(queue[0].atom, "two_numbers")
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
        with self.atoms.deeper(factor.atom):
            if factor.kind == "BIG":
                value = self._big(factor, queue)
            elif factor.kind == "FUNCTION":
                value = self._function(factor, queue)
            elif factor.kind == "NABLA":
                value = self._gradient(factor, queue)
            elif derivative := self._derivative(factor, queue):
                value = derivative
            elif factor.kind == "NAME" and isinstance(factor.atom.value, Sym):
                value = self._named(factor, queue)
            else:
                value = self.atoms.scripted(self.atoms.value(factor.atom), factor.scripts)
        if isinstance(value, Pow) and queue and factor.runs_into(queue[0]) and not _is_monomial(value):
            self.note(Message("calculus.read_exponent", exponent=printing.text(value.exponent)))
        return Neg(value) if factor.negative else value

    def _needs_operand(self, operator: Factor, queue: _Queue) -> None:
        if not queue or queue[0].join == "/":
            raise self.atoms.error(operator.atom, "no_operand")

    def _named(self, factor: Factor, queue: _Queue) -> Expr:
        symbol, scripts = self.atoms.symbol(factor)
        after = queue[0] if queue else None
        transposed = len(scripts) == 1 and "".join(map(str, inside(scripts[0]))) in ("^T", r"^\top", r"^\intercal")
        transposed = transposed and not self.notation.matrices
        if after and transposed and (self.notation.latex or not after.join or symbol.name in "θwβ"):
            return self._dot_product(symbol, scripts[0], queue)
        is_transposed = any(script.children[0].type == "TRANSPOSE" for script in scripts)
        own = not self.notation.functions.isdisjoint((symbol.name, factor.atom.value.name))  # as C_ridge(θ) is
        if after and not after.join and after.kind == "group" and after.atom.children[0] == "(" and not is_transposed:
            may_have_row = symbol.name in DATA_LETTERS and not (own or scripts or symbol.row)
            if may_have_row and inside(after.atom) == ["(", "i"]:  # x(i), as x⁽ⁱ⁾ comes out when it is copied
                self.note(Message("calculus.read_as", written="x(i)", meaning="x⁽ⁱ⁾"))
                return self.atoms.scripted(replace(symbol, row=(Sym("i"),)), queue.popleft().scripts)
            likely = symbol.name in _FUNCTION_LETTERS - self.notation.defined - self.notation.names
            names = [token.value for token in inside(after.atom) if isinstance(token.value, Sym)]
            # h(1 − h) is a product, whatever h is.
            bare_again = Sym(symbol.name) in names and sum(token == "(" for token in inside(after.atom)) == 1
            bare_again |= bool(symbol.row) and Sym(symbol.name) in names
            if (own or likely or len(after.atom.children) > 2) and not bare_again:
                queue.popleft()
                label = ",".join(map(printing.text, symbol.sub))
                call = Apply(symbol.name, label, self.atoms.listed(after.atom))
                if symbol.row or any("-" in inside(script) for script in scripts):
                    raise self.atoms.error(factor.scripts[0], "unexpected", sign="^")
                return self.atoms.scripted(self.atoms.scripted(call, scripts), after.scripts)
        return self.atoms.scripted(symbol if own else self.atoms.labelled(symbol), scripts)

    def _dot_product(self, left: Sym, mark: Any, queue: _Queue) -> Expr:
        """θᵀx, as the sum that it stands for."""
        after = queue.popleft()
        is_name = after.kind == "NAME" and isinstance(after.atom.value, Sym) and after.join != "/"
        right, scripts = self.atoms.symbol(after) if is_name and not after.negative else (None, ())
        if right is None or scripts or left.name.isupper() or right.name.isupper():
            raise self.atoms.error(mark, "matrix", sign="^T")
        index = Sym(unused_name(left, right))
        terms = Mul(tuple(Sym(side.name, (*side.sub, index), side.row) for side in (left, right)))
        total = Sum(index.name, ZERO if "θ" in (left.name, right.name) else ONE, Sym("n"), terms)
        written = f"{printing.text(left)}ᵀ{printing.text(right)}"
        self.note(Message("calculus.read_as", written=written, meaning=printing.text(total)))
        return total

    def _function(self, factor: Factor, queue: _Queue) -> Expr:
        """sin x, sin²(x), sin⁻¹ x and log_2 x. With no bracket, the argument is the numbers and names that follow."""
        if not queue or queue[0].join:
            raise self.atoms.error(factor.atom, "no_operand")
        name, outer = factor.atom.value, ()
        reach = self.notation.function_reach if name in ("log", "ln") else "usual"
        if reach == "wide":
            arg = self._product(queue)
        elif queue[0].kind in (("group",) if name == "tr" else ("group", "braces", "bars")):
            enclosed = queue.popleft()
            arg, outer = self.atoms.value(enclosed.atom), enclosed.scripts
        elif name == "tr":
            arg = self._product(queue, lambda after: after.starts_derivative or after.kind == "FUNCTION")
        elif name == "sqrt" or reach == "narrow":
            arg = self._operand(queue)
            if queue and not queue[0].join and name == "sqrt":
                self.note(Message("calculus.read_root", radicand=printing.text(arg)))
        else:
            arg = self._product(queue, lambda after: bool(after.join) or after.kind not in ("NUMBER", "NAME"))
            if isinstance(arg, Mul):
                self.note(Message("calculus.read_reach", formula=printing.text(Call(name, arg))))
        if name not in FUNCTIONS:
            return self.atoms.scripted(self.atoms.matrix_call(factor.atom, (arg,)), outer)
        value: Expr = Call(name, arg)
        scripts = list(factor.scripts)
        if scripts and scripts[0].children[0].type == "SUB" and name == "log":
            base = self.atoms.value(scripts.pop(0).children[-1])
            named = f"log{rational(base)}"
            value = Call(named, arg) if named in FUNCTIONS else Div(Call("ln", arg), Call("ln", base))
        value = self.atoms.scripted(value, tuple(scripts))
        if isinstance(value, Pow) and rational(value.exponent) == -1:
            if not FUNCTIONS[name].inverse:
                raise self.atoms.error(scripts[0], "unexpected", sign="^{-1}")
            self.note(Message("calculus.read_as", written=f"{name}⁻¹", meaning=FUNCTIONS[name].inverse))
            value = Call(FUNCTIONS[name].inverse, arg)
        return self.atoms.scripted(value, outer)

    def _big(self, factor: Factor, queue: _Queue) -> Expr:
        """Σ covers the rest of its product, short of a division by another Σ, or of the second Σ in Σx Σy."""
        index, low, high, skipped = None, None, None, None
        for script in factor.scripts:
            mark, atom = script.children[0], script.children[-1]
            if mark.type == "SUB" and not (index or low) and kind_of(atom) == "counter":
                index, low = atom.children[1].value, self.expression(atom.children[2])
                skipped = self.expression(atom.children[-1]) if len(atom.children) > 3 else None
            elif mark.type == "SUB" and not (index or low) and kind_of(atom) == "all_but":
                index, skipped = atom.children[1].value, self.expression(atom.children[-1])
            elif mark.type == "SUB" and not (index or low):
                limit = self.atoms.value(atom)
                index, low = (limit, None) if isinstance(limit, Sym) else (None, limit)
            elif mark.type == "SUP" and high is None and len(script.children) == 2:
                high = self.atoms.value(atom)
            elif mark.type == "TRANSPOSE" and high is None:
                high = Sym("T")
            else:
                raise self.atoms.error(mark, "sum_form")
        if (low and not high and not self.notation.matrices) or (
            index and (not isinstance(index, Sym) or index.indices)
        ):
            raise self.atoms.error(factor.atom, "sum_form")
        self._needs_operand(factor, queue)

        def ends(after: Factor) -> bool:
            return after.kind == "BIG" and (after.join == "/" or not (factor.scripts or after.scripts))

        body = self._product(queue, ends)
        is_product = factor.atom in ("Π", r"\prod", "prod")
        if index and isinstance(low, Sym) and not high:  # Σ_{j=i} is the one term that Σ_{j≠i} leaves out
            body, low = Cases((body, ONE if is_product else ZERO), (Condition((index, low), "="),)), None
        if index and skipped:
            body = Cases((body, ONE if is_product else ZERO), (Condition((index, skipped), "≠"),))
        if high and not low:
            low = ONE
        return Sum(index.name if index else None, low, high, body, is_product)

    def _derivative(self, factor: Factor, queue: _Queue) -> Expr | None:
        """Any of ∂/∂x …, (∂/∂x) …, ∂J/∂x and their stacked forms; None if `factor` begins none of them."""
        if factor.kind == "PARTIAL":
            top = deque([factor])
            while queue and not (queue[0].join == "/" and queue[0].kind == "PARTIAL"):
                top.append(queue.popleft())
            if len(queue) < 2:
                raise self.atoms.error(factor.atom, "derivative_form")
            bottom = deque([queue.popleft(), queue.popleft()])
            if queue and len(top) > 1 and bottom[1].atom in self.notation.functions and queue[0].kind == "group":
                bottom.append(queue.popleft())
            elif factor.scripts and len(queue) > 1 and queue[0].kind == "PARTIAL" and not queue[0].join:  # ∂²J/∂w∂b
                bottom += (queue.popleft(), queue.popleft())
            scripts: tuple[Any, ...] = ()
        elif halves := factor.derivative_halves():
            (top, bottom), scripts = halves, factor.scripts
        else:
            return None
        variables = self._variables(top.popleft(), bottom)
        if not top and scripts:
            raise self.atoms.error(scripts[0], "derivative_form")
        after = queue[0] if queue and top and not (scripts or queue[0].join or queue[0].starts_derivative) else None
        if after and self.notation.matrices and _is_point(after, variables[0]):
            queue.popleft()
        elif after and len(top) == 1 and self.notation.idle_numerators:
            top.clear()
        body = self._product(top) if top else self._reach(factor, queue)
        for var in variables:
            body = Deriv(var, body)
        return self.atoms.scripted(body, scripts)

    def _gradient(self, factor: Factor, queue: _Queue) -> Expr:
        """∇J, ∇_θ J, and the Hessian ∇²J."""
        scripts = {script.children[0].type: script.children[-1] for script in factor.scripts}
        var = self.atoms.value(scripts.pop("SUB")) if "SUB" in scripts else UNNAMED
        order = self.atoms.value(scripts.pop("SUP")) if "SUP" in scripts else ONE
        if scripts or order not in (ONE, TWO) or not has_name(var):
            raise self.atoms.error(factor.atom, "derivative_form")
        gradient = Gradient(var, self._reach(factor, queue))
        return gradient if order == ONE else Gradient(var, gradient)

    def _variables(self, sign: Factor, bottom: _Queue) -> list[Expr]:
        """What stands under the line: one variable, or more for ∂²/∂x² and ∂²/∂x∂y."""
        raised = self.atoms.scripted(ONE, sign.scripts)
        order = rational(raised.exponent if isinstance(raised, Pow) else ONE)
        variables: list[Expr] = []
        while len(bottom) > 1 and bottom[0].kind == "PARTIAL":
            scripts = bottom.popleft().scripts  # ∂²w is often written for ∂w²
            var = self._product(bottom, lambda after: after.kind == "PARTIAL")
            var = var if isinstance(var, Pow) else self.atoms.scripted(var, scripts)
            if isinstance(var, Pow) and order in (2, 3) and rational(var.exponent) == order:
                variables += [var.base] * int(order or 1)
            else:
                variables.append(var)
        if bottom or order not in (len(variables), 1) or not variables or not all(map(has_name, variables)):
            raise self.atoms.error(sign.atom, "derivative_form")
        return variables

    def _reach(self, operator: Factor, queue: _Queue) -> Expr:
        """What ∂/∂x applies to. As usually read, a bracket and then a multiplication sign end it."""
        self._needs_operand(operator, queue)
        reach = self.notation.reach
        first = queue[0]
        if first.kind == "group":
            closed = any(token.type == "NAME" for token in inside(first.atom))
        else:
            closed = first.kind in ("call", "FUNCTION") or first.atom in self.notation.functions
        seen: list[Factor] = []

        def ends(after: Factor) -> bool:
            seen.append(after)
            return after.starts_derivative or reach == "narrow" or (reach == "usual" and closed and after.join == "*")

        body = self._product(queue, ends)
        if any(after.join == "*" and not after.starts_derivative for after in seen):
            self.note(Message("calculus.read_derivative", body=printing.text(body)))
        return body


def _is_point(factor: Factor, var: Expr) -> bool:
    """As the bracket of (∂J/∂w)(w, b) is, which says where the derivative is taken."""
    tokens = inside(factor.atom) if factor.kind == "group" and not factor.scripts else []
    is_plain = all(token.type in ("OPEN", "NAME", "SUB", "SUP", "NUMBER") for token in tokens)
    names = [token.value.name for token in tokens if isinstance(token.value, Sym)]
    if not (is_plain and isinstance(var, Sym) and var.name in names):
        return False
    is_alone = names == [var.name, *(each.name for each in var.indices if isinstance(each, Sym))]
    return is_alone or len(factor.atom.children) > 2 or (var.name in PARAMETER_LETTERS and names[0] == var.name)


def _is_monomial(power: Pow) -> bool:
    """Nobody means x^(2y) by x^2y."""
    return isinstance(power.exponent, Num) and has_name(power.base)


def _chain_length(expr: Expr) -> int:
    """How deeply a/b*c/d… has nested."""
    length = 0
    while isinstance(expr, Div | Mul | Hadamard):
        expr = expr.children[0]
        length += 1
    return length
