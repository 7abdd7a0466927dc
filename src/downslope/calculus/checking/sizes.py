"""What a reading may assume about how many rows and features a step has, and how far its sums run."""

import re
from collections.abc import Set
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import combinations, islice

from downslope.calculus.checking.claims import Claim, Comparison, put_in
from downslope.calculus.checking.customs import (
    PARAMETERS,
    is_over_rows,
    names_in,
    with_row,
    without_row,
)
from downslope.calculus.checking.readings import Reading, Standing
from downslope.calculus.expression.names import PARAMETER_LETTERS, free_indices, limit_names, substitute, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    ZERO,
    Add,
    Apply,
    Deriv,
    Expr,
    Mul,
    Named,
    Neg,
    Num,
    Stack,
    Sum,
    Sym,
    Transpose,
    contains,
    nodes_of,
)

_MARKED_X = re.compile(r"\\(?:wide)?(?:tilde|hat)[{ ]*(?:\\[a-z]+[{ ]*)?x")


def share_limits(comparison: Comparison, trees: list[Expr], reading: Reading) -> None:
    """A Σ with no limits runs as far as another over the same names does.

    So may one that ends at another letter, unless one of the step's `trees` has both.
    """

    def places(body: Expr, index: Expr) -> set[tuple[str, int, int]]:
        found = (symbol for symbol, bound in symbols(body) if index.letters.isdisjoint(bound))
        return {(one.name, len(one.indices), at) for one in found for at, own in enumerate(one.indices) if own == index}

    def extent(total: Sum) -> tuple[Expr, Expr]:
        """The dots of a₀ + a₁ + … + aₙ reach from a₀ to aₙ."""
        match total.range:
            case index, Add([_, Num(1)]), last:
                last = last.terms[0] if isinstance(last, Add) and last.terms[1:] == (Neg(ONE),) else last
                return ZERO if places(total.body, Sym(index)) & places(both, ZERO) else ONE, last
        return total.range[1:]

    both = comparison.both
    sums = [total for total in nodes_of(Sum, both) if total.high and total.index]
    if len({(total.low, total.high) for total in sums}) < 2:
        return
    sums = [total for total in sums if extent(total)[1].letters.isdisjoint(set(free_indices(both)) & set("ij"))]
    sums.sort(key=lambda total: (total.limits_implied, total.range[2].size))
    extents = [(places(total.body, Sym(total.range[0])), total) for total in sums]
    # The j of yⱼ and zⱼ shows that y is as long as z.
    links = [*(each for each, _ in extents), *(places(both, Sym(free)) for free in free_indices(both))]

    def shared(expr: Expr) -> Expr:
        if isinstance(expr, Sum) and expr.limits_implied:
            own = places(expr.body, Sym(expr.range[0]))
            linked = own.union(*(others for others in links if others & own))
            low, high = extent(next((total for others, total in extents if others & linked), expr))
            return replace(expr, low=low, high=high, body=shared(expr.body))
        return expr.map(shared)

    comparison.change(shared)
    ends = [(own, extent(total)[1]) for own, total in extents if not total.limits_implied or total.low != ONE]
    for (own, one), (others, other) in combinations(ends, 2):
        size, same = sorted((one, other), key=lambda each: each.size)
        is_another = isinstance(size, Sym) and same.letters and size.letters.isdisjoint(same.letters)
        is_meant = isinstance(same, Mul) or any(size.letters | same.letters <= set(limit_names(tree)) for tree in trees)
        standing: Standing = "doubtful" if is_meant else "reasonable"
        if is_another and own & others and reading.assumes("size", size, standing, name=text(size), value=text(same)):
            return comparison.change(partial(substitute, changes={size: same}))


def assume_rows(comparison: Comparison, claim: Claim, reading: Reading) -> None:
    """Notes often drop the sum over rows to treat one sample, and often drop the row's index inside it."""

    def completed(expr: Expr) -> Expr:
        if isinstance(expr, Sum) and expr.index and is_over_rows(expr):
            return replace(expr, body=with_row(without_row(expr.body, expr.index), Sym(expr.index)))
        return expr.map(completed)

    def lacks_row(total: Sum) -> bool:
        data = (symbol for symbol, _ in symbols(total.body) if symbol.name in ("x", "y"))
        return any(not symbol.row and Sym(total.index or "") not in symbol.indices for symbol in data)

    def one_sample(expr: Expr) -> Expr:
        if isinstance(expr, Sum) and expr.index and is_over_rows(expr):
            return one_sample(without_row(expr.body, expr.index))
        return expr.map(one_sample)

    sums = [total for total in nodes_of(Sum, comparison.both) if is_over_rows(total)]
    if any(map(lacks_row, sums)) and reading.assumes("rows_implied"):
        comparison.change(completed)
    second = comparison.second
    free_row = "i" in free_indices(comparison.both) and "x" in names_in(comparison.both)
    is_dropped = sums and second != ZERO and not any(map(is_over_rows, nodes_of(Sum, second)))
    is_dropped = is_dropped and "X" not in names_in(second)
    by = {node.var for node in nodes_of(Deriv, comparison.both)}
    is_by_one_row = any(Sym(node.symbol.name) in by for node in nodes_of(Named, *sums) if node.symbol.indices)
    if comparison.equations or contains(second, Stack) or not (is_dropped or is_by_one_row or (free_row and not sums)):
        return
    counts = {Sym(name): ONE for total in sums if total.high for name in total.high.letters}
    is_stated = "one_sample" in claim.context.cues
    keeps_count = any(count.name in claim.later.expr.letters for count in counts)
    if keeps_count and not is_stated:
        return
    is_plain = not sums or is_stated or claim.is_update or "i" not in free_indices(second)
    standing: Standing = "stated" if is_stated and is_dropped else "reasonable" if is_plain else "doubtful"
    if reading.assumes("one_sample", None, "doubtful" if keeps_count else standing):
        comparison.change(lambda expr: put_in(without_row(one_sample(expr), "i"), counts))


def assume_sizes(comparison: Comparison, claim: Claim, reading: Reading) -> None:
    """A model with its two or three features or classes written out is a case of the one with a Σ, or with a matrix."""
    for listed, general in ((comparison.first, comparison.second), (comparison.second, comparison.first)):
        sums = (total for total in nodes_of(Sum, general) if isinstance(total.high, Sym) and not is_over_rows(total))
        ends = ((total.range[2], last) for total in sums if (last := _last_entry(listed, _counted_by(total))))
        for size, last in islice(ends, 1):
            if reading.assumes("size", size, name=text(size), value=text(last)):
                comparison.change(partial(substitute, changes={size: last}))
    before, after = names_in(comparison.first), names_in(comparison.second)
    _assume_bias(comparison, claim, reading)
    is_stacked = "X" in before | after or contains(comparison.both, Transpose)
    numbers = {each.sub for each in nodes_of(Sym, comparison.both) if each.name in PARAMETERS and each.sub}
    by_any = {each.sub[-1:] for each in nodes_of(Sym, comparison.second) if each.name == "x"} & {(Sym("j"),)}
    has_no_model = not all(map(claim.context.find, nodes_of(Apply, claim.later.expr)))
    is_a_line = numbers - by_any == {(ZERO,), (ONE,)} or (numbers == {(ONE,)} and has_no_model)
    if (is_stacked or by_any) and is_a_line and reading.assumes("one_feature"):
        comparison.change(_as_first_feature)
        comparison.points["given"] = {("x", 0): Fraction(1)}


def _assume_bias(comparison: Comparison, claim: Claim, reading: Reading) -> None:
    """The intercept joins the weights in Xw, in w̃ᵀx̃, and in a β that the notes give as (w; b)."""
    before, after = names_in(comparison.first), names_in(comparison.second)
    joined = claim.context.joined
    renamed: dict[Expr, Expr] = {
        part: whole for whole, part in joined if whole != part and whole.name in before | after
    }
    match (
        sorted((before - after) & {*PARAMETER_LETTERS}),
        sorted((names_in(claim.later.expr) - before) & {*PARAMETER_LETTERS}),
    ):
        case [part], [whole] if "b" in before - after and "λ" not in before:  # wᵀx + b = θᵀx
            renamed[Sym(part)] = Sym(whole)
    is_marked = bool(_MARKED_X.search(claim.later.formula.text)) and not _MARKED_X.search(claim.earlier.formula.text)
    biases = [Sym("b"), *(Sym(name, (ZERO,)) for name in sorted(before & PARAMETERS) if is_marked)]
    used = [set(nodes_of(Sym, side)) for side in (comparison.first, comparison.second)]
    lost = (used[0] | used[1] if renamed else used[0] - used[1]).intersection(biases)
    if lost and (renamed or is_marked or "X" in after - before) and reading.assumes("bias_in_weights"):
        comparison.change(lambda expr: put_in(substitute(expr, renamed), dict.fromkeys(lost, ZERO)))


def _last_entry(expr: Expr, names: Set[str]) -> Num | None:
    """Its number, if these names have several entries and all are numbered."""
    places = {each.sub[-1] for each in nodes_of(Sym, expr) if each.name in names and each.sub}
    numbers = [place for place in places if isinstance(place, Num)]
    return max(numbers, key=lambda each: each.value) if 1 < len(numbers) == len(places) else None


def _counted_by(total: Sum) -> set[str]:
    return {each.name for each in nodes_of(Sym, total.body) if Sym(total.index or "") in each.sub}


def _as_first_feature(expr: Expr) -> Expr:
    """The x of w₀ + w₁x, and of any formula that has no vectors."""
    if (
        isinstance(expr, Sym)
        and expr.name == "x"
        and len(expr.indices) < 2
        and expr.sub[:1] not in ((ONE,), (Sym("j"),))
    ):
        return Sym("x", (ONE,), expr.indices)
    is_dot_product = isinstance(expr, Mul) and any(
        isinstance(each, Transpose) and each.arg.letters & PARAMETERS and isinstance(each.arg, Sym)
        for each in expr.factors
    )
    return expr if is_dot_product else expr.map(_as_first_feature)
