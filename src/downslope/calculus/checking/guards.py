"""Steps on which numbers would give a verdict that the writer's notation does not support. Each raises `Unclear`."""

from dataclasses import replace

from downslope.calculus.evaluation.compare import Comparer
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import free_indices, free_names, limit_names, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.shorthand import written_out
from downslope.calculus.expression.tree import Add, Deriv, Expr, Num, Sum, Sym, nodes_of


def derivatives(expr: Expr) -> list[tuple[Sym, list[Sym]]]:
    """Each derivative's variable, with the names in its body."""
    found = nodes_of(Deriv, expr)
    return [(node.var, [each for each, _ in symbols(node.body)]) for node in found if isinstance(node.var, Sym)]


def refuse_empty_derivatives(start: Expr) -> None:
    """dy/dx with y undefined would be 0, and so would most things claimed of it."""
    found = [(var, names) for var, names in derivatives(start) if names]
    if found and not any(name.name == var.name for var, names in found for name in names):
        var, names = found[0]
        raise Unclear("check.independent", name=text(names[0]), var=text(var))


def refuse_vectors(expr: Expr) -> None:
    """The derivative of w·x by w_j would be 0 too."""
    for var, names in derivatives(expr):
        shapes = {len(name.indices) for name in names if name.name == var.name}
        if shapes and len(var.indices) not in shapes:
            raise Unclear("check.vector", name=var.name)


def refuse_muddles(first: Expr, second: Expr, definitions: Definitions) -> None:
    """Two lines may differ only because a letter has two meanings. That is called neither wrong nor right."""
    for one, other in ((first, second), (second, first)):
        for total in nodes_of(Sum, one):
            by = {name for node in nodes_of(Deriv, total.body) for name in free_names(node.var)}
            if total.index in by and total.index in free_indices(other):
                raise Unclear("check.index_twice", index=total.index)
    for symbol, _ in symbols(Add((first, second))):
        entry = definitions.find(Sym(symbol.name)) if symbol.indices else None
        if entry and entry.body and not definitions.find(symbol) and names_in(entry.body, definitions):
            raise Unclear("check.other_indices", use=text(symbol), head=text(entry.head))


def refuse_one_size(first: Expr, second: Expr, comparer: Comparer) -> None:
    """θᵀx = θ₀ + θ₁x₁ is right for one feature, and the notes may well have only one."""
    for summed, listed in ((first, second), (second, first)):
        numbered = {index.value for name, _ in symbols(listed) for index in name.sub if isinstance(index, Num)}
        sizes = set(limit_names(summed)) - set(free_names(listed))
        if len(numbered) > 1 and len(sizes) == 1:
            size, last = sizes.pop(), int(max(numbered))
            if replace(comparer, pinned={size: last}).difference(first, second) is None:
                raise Unclear("check.only_for_size", size=size, value=last)


def names_in(expr: Expr, definitions: Definitions) -> set[str]:
    """The names that `expr` rests on; none if it cannot be written out."""
    try:
        return {symbol.name for symbol, _ in symbols(written_out(expr, definitions))}
    except Unclear:
        return set()
