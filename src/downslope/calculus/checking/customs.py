"""What the names in course notes customarily stand for."""

import re
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise, permutations
from typing import TypeGuard

from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import INDEX_LETTERS, PARAMETER_LETTERS, free_indices, substitute, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    PROBABILITY,
    TWO,
    ZERO,
    Add,
    Apply,
    Call,
    Condition,
    Deriv,
    Div,
    Dots,
    E,
    Expr,
    Matrix,
    MatrixCall,
    Mul,
    Named,
    Neg,
    Num,
    Pow,
    Stack,
    Sum,
    Sym,
    Transpose,
    add,
    nodes_of,
    number,
)

PARAMETERS = frozenset((*PARAMETER_LETTERS, "b"))
LABELS = frozenset("yYt")
DATA = LABELS | {"x", "X"}
LIKELIHOODS = frozenset(("ℓ", "l", "L", "ll", "LL"))
_COSTS = {*"JLECFQRSℓl", "ll", "error", "mse", "sse", "rss", "ssr", "nll", "ce", "bce", "objective"}
_COST_WORD = re.compile("(?i)loss|cost|entropy|损失|代价")
PREDICTIONS = ("ŷ", "a", "p", "h", "f")
SHARES = (*PREDICTIONS, "s", "S", "σ", "q", "π", "p̂", "P", "μ", "o")
"""What a probability may be called."""
RESIDUALS = ("e", "ε", "r", "u", "ê", "û", "ẽ", "ũ")
_MOMENT = re.compile("(?:var|cov|ss?|sp|l|σ)_?(?P<of>[xy]{1,2})")
ANY_COST = Sym("cost")
ROW = Sym("i")
VARIANCE = Pow(Sym("σ"), TWO)
POSITIVE = Apply(f"{PROBABILITY}1", "", (Sym("y"), Sym("x")))
"""P(y = 1 | x)."""


def is_cost(name: str) -> bool:
    base = name if name.startswith("S_") else name.partition("_")[0]
    return base in _COSTS or (len(base) > 1 and base.lower() in _COSTS) or bool(_COST_WORD.search(name))


def is_whole_cost(use: Expr) -> TypeGuard[Sym | Apply]:
    """Sᵢ is a softmax, and Lᵢ one sample's share of a cost."""
    return isinstance(use, Sym | Apply) and is_cost(use.name) and not free_indices(use)


def defines_a_cost(head: Sym | Apply, body: Expr | None) -> bool:
    """S is a sum of squares in some notes, and in others a softmax, its denominator or a diagonal. Jᵢⱼ is none."""
    is_total = isinstance(body, Sum) and is_exponential(body.body)
    is_matrix = (isinstance(body, MatrixCall) and body.name == "diag") or len(free_indices(head)) > 1
    return is_cost(head.name) and not (is_matrix or (head.name == "S" and (is_total or bool(free_indices(head)))))


def cost_of(expr: Expr) -> str | None:
    """The name of the cost that `expr` is a derivative of, if it is one."""
    body = expr.body if isinstance(expr, Deriv) else None
    return body.name if isinstance(body, Sym | Apply) and is_cost(body.name) else None


def moment_of(use: Sym | Apply) -> str:
    """The letters of the data in Var(x), Cov(x, y), Sₓᵧ, sₓ or SSXY; nothing if it is no such name."""
    parts = "".join(text(part) for part in use.children)
    found = _MOMENT.fullmatch((use.name + parts).lower())
    return found["of"] if found and (len(found["of"]) == 2 or use.name[0] not in "lL") else ""


def is_of_label(condition: Condition) -> bool:
    """As y = 1 is."""
    left, right = condition.sides[0], condition.sides[-1]
    return condition.signs == "=" and isinstance(left, Sym) and left.name in LABELS and right in (ZERO, ONE)


def is_true_class(expr: Expr) -> bool:
    """As y and yᵢ are, when an index is set equal to them."""
    return isinstance(expr, Sym) and expr.name == "y" and expr.indices in ((), (Sym("i"),))


def is_exponential(expr: Expr) -> bool:
    return (isinstance(expr, Pow) and expr.base == E) or (isinstance(expr, Call) and expr.name == "exp")


def is_logarithm(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.name in ("log", "ln")


def has_product(expr: Expr) -> bool:
    """A Π, as a likelihood has."""
    return any(total.product for total in nodes_of(Sum, expr))


def count_logarithms(expr: Expr) -> int:
    return sum(map(is_logarithm, nodes_of(Call, expr)))


def unsigned(term: Expr) -> Expr:
    return term.arg if isinstance(term, Neg) else term


def _is_cross_entropy(terms: tuple[Expr, ...]) -> bool:
    """Whether they are y ln p and (1 − y) ln(1 − p), in either order and with any signs."""
    match [unsigned(term) for term in terms]:
        case [Mul([one, Call("log" | "ln", chance)]), Mul([other, Call("log" | "ln", miss)])]:
            orders = permutations([(one, chance), (other, miss)])
            return any(rest == tuple(Add((ONE, Neg(each))) for each in own) for own, rest in orders)
    return False


def cross_entropies(expr: Expr) -> list[tuple[Add, tuple[Expr, Expr]]]:
    """The two terms of each, and the sum that they stand in."""
    return [(node, pair) for node in nodes_of(Add, expr) for pair in pairwise(node.terms) if _is_cross_entropy(pair)]


def one_term(cost: Expr, index: Expr, is_scaled: bool) -> Expr | None:
    """The Lᵢ of L = (1/m) Σ …, with the 1/m or without it."""
    match cost:
        case Sum(str(counter), _, _, body, False):
            return substitute(body, {Sym(counter): index})
        case Neg(rest) | Mul([*_, rest]) if term := one_term(rest, index, is_scaled):
            sizes: dict[Expr, Expr] = {} if is_scaled else dict.fromkeys(map(Sym, "mnN"), ONE)
            return cost.map(lambda part: term if part is rest else substitute(part, sizes))
    return None


def names_in(*trees: Expr) -> set[str]:
    return {symbol.name for tree in trees for symbol, _ in symbols(tree)}


def is_weights(*trees: Expr) -> bool:
    return bool(names := names_in(*trees) - INDEX_LETTERS) and names <= PARAMETERS


def model_in(cost: Expr) -> Expr | None:
    """The wx + b of (y − wx − b)², or of (wx + b − y)²."""
    for residual in nodes_of(Add, cost):
        for term in residual.terms:
            label, rest = unsigned(term), add(each for each in residual.terms if each != term)
            if isinstance(label, Sym) and label.name in ("y", "Y") and names_in(rest) & PARAMETERS:
                return rest if isinstance(term, Neg) else rest.arg if isinstance(rest, Neg) else Neg(rest)
    return None


def design_matrix(entries: tuple[Expr, ...], width: int) -> Expr | None:
    """X, or its transpose, if that is what the entries list."""
    listed = [entry for entry in entries if isinstance(entry, Sym)]
    if not listed or any(entry.name not in "xX" or len(entry.indices) != 2 for entry in listed):
        return None
    first_row = {entry.indices[0] for entry in entries[:width] if isinstance(entry, Sym)}
    return Sym("X") if len(first_row) == 1 else Transpose(Sym("X"))


def without_dots(entries: tuple[Expr, ...], width: int) -> tuple[Matrix, dict[Expr, Expr]]:
    """The listed entries alone, and the sizes at which the dots stand for nothing."""
    rows = [[each for each in entries[at : at + width] if each != Dots()] for at in range(0, len(entries), width)]
    rows = [row for row in rows if row]
    sizes: dict[Expr, Expr] = {}
    for line in (rows[0], [row[0] for row in rows]):
        first, last = ({index for use in nodes_of(Sym, each) for index in use.indices} for each in (line[0], line[-1]))
        before = {index for use in nodes_of(Sym, *line[-2:-1]) for index in use.indices} - last
        count = max((index.value + 1 for index in before if isinstance(index, Num)), default=len(line))
        sizes |= {size: number(count) for size in last - first if isinstance(size, Sym)}
    if not sizes or any(len(row) != len(rows[0]) for row in rows):
        raise Unclear("calculus.dots")
    return Matrix(tuple(entry for row in rows for entry in row), len(rows[0])), sizes


def arbitrary(name: str, args: tuple[Expr, ...]) -> Expr:
    """A smooth function with values in (0, 1) and no special property, which differs from name to name."""
    weights = (Num(Fraction(31 + (sum(map(ord, name)) * place) % 59, 100)) for place in range(1, len(args) + 1))
    inner = Add((ONE, *(Mul((weight, arg)) for weight, arg in zip(weights, args, strict=True))))
    return Div(Add((Num(Fraction(2)), Call("sin", inner))), Num(Fraction(4)))


def is_over_rows(total: Sum) -> bool:
    if total.index is None or isinstance(total, Stack):
        return False
    used = [symbol for symbol, _ in symbols(total.body)]
    counted = [symbol for symbol in used if symbol.indices[:1] == (Sym(total.index),)]
    if any(symbol.name in PARAMETERS for symbol in counted):
        return False
    has_features = any(symbol.name in ("x", "X") for symbol in used)
    has_features &= total.index in "in" or any(symbol.name in ("x", "X") for symbol in counted)
    is_labelled = any(symbol.row or (has_features and symbol.name in DATA) for symbol in counted)
    return is_labelled or (
        total.index == "i" and total.index not in total.body.letters and bool(names_in(total) & DATA)
    )


def is_over_classes(expr: Expr) -> bool:
    """Whether it has a Σ of exponentials, or one of the form Σ yₖ ln pₖ."""
    bodies = [total.body for total in nodes_of(Sum, expr)]
    return any(is_exponential(each) or (isinstance(each, Mul) and count_logarithms(each) == 1) for each in bodies)


def is_of_one_row(written: Expr) -> bool:
    """Whether its sums are only over features or classes, and it has no X."""
    sums = (total for total in nodes_of(Sum, written) if not is_exponential(total.body))
    has_rows = any(total.index in (None, "i", "n") or is_over_rows(total) for total in sums)
    return not has_rows and "X" not in names_in(written)


def with_row(expr: Expr, row: Expr) -> Expr:
    """The data, and the names that are defined from them, in that row."""
    names = names_in(expr) & set("xyt") | {node.symbol.name for node in nodes_of(Named, expr)}
    return substitute(expr, {Sym(name): Sym(name, row=(row,)) for name in names if name not in PARAMETERS})


def without_row(expr: Expr, index: str) -> Expr:
    if isinstance(expr, Sum) and expr.index == index:
        return expr
    if isinstance(expr, Sym) and expr.name not in PARAMETERS and expr.indices[:1] == (Sym(index),):
        return replace(expr, row=()) if expr.row else replace(expr, sub=expr.sub[1:])
    return expr.map(lambda child: without_row(child, index))


def products_in(*trees: Expr) -> list[tuple[Expr, Expr]]:
    """Each factor with the one after it, whatever braces stand round some of them."""

    def factors(expr: Expr) -> list[Expr]:
        return [each for factor in expr.factors for each in factors(factor)] if isinstance(expr, Mul) else [expr]

    return list(dict.fromkeys(pair for product in nodes_of(Mul, *trees) for pair in pairwise(factors(product))))
