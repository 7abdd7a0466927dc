"""Names the slip in a wrong step, by finding one small repair that makes it right."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice, pairwise, product

from downslope.calculus.checking.customs import (
    LABELS,
    PREDICTIONS,
    SHARES,
    count_logarithms,
    has_product,
    is_exponential,
    names_in,
    unsigned,
)
from downslope.calculus.evaluation.compare import Difference
from downslope.calculus.expression.names import (
    INDEX_LETTERS,
    MADE_UP,
    PARAMETER_LETTERS,
    free_indices,
    substitute,
    symbols,
)
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    TWO,
    Add,
    Apply,
    Call,
    Cases,
    Condition,
    Deriv,
    Div,
    Expr,
    Matrix,
    Mul,
    Named,
    Neg,
    Num,
    Pow,
    Sum,
    Sym,
    Transpose,
    add,
    contains,
    has_matrices,
    mul,
    nodes_of,
    number,
    rational,
    swap,
    walk,
    with_child,
)
from downslope.messages import Message

_MAX_REPAIRS, _MAX_SIGNS = 300, 8
_MAX_STRAY_SIZE = 6
"""Of a divisor that may have crept in. A larger one was meant, and so the line before was misread."""
_SHARES = (*PREDICTIONS, "g", "σ", "sigmoid")
"""The names of an s whose derivative has the factor 1 − s."""
_Repair = tuple[Expr, Message]


def escaped_index(right: Expr, wrong: Expr) -> Message | None:
    """Of two formulas that are written out and differ, where the second has a sum's index outside that sum."""
    bound = {node.index for node in nodes_of(Sum, wrong)}
    escaped = (index for index in free_indices(wrong) if index in bound and index not in free_indices(right))
    return next((Message("check.index_outside", index=index) for index in escaped), None)


def idle_sum(expr: Expr) -> tuple[Expr, Expr] | None:
    """The Σₖ e^(zᵢ) under a softmax's line, and the Σₖ e^(zₖ) that it should be."""
    for total in nodes_of(Sum, expr):
        own = free_indices(total.body)
        if total.index and is_exponential(total.body) and len(own) == 1 and total.index not in total.body.letters:
            return total, replace(total, body=substitute(total.body, {Sym(own[0]): Sym(total.index)}))
    return None


def repairs(line: Expr, other: Expr, right: Expr, found: Difference | None) -> Iterator[tuple[int, Expr, Message]]:
    """Each small change to `line`, with its rank and the slip that it mends, the likeliest first.

    `other` is the line that it should equal, and `right` is that written out. They differ at `found`, or in shape.
    """
    is_matrix = has_matrices(Add((line, right)))
    ranks: list[Iterator[_Repair]] = [
        chain(_anywhere(line, _transposing), _transposing_all(line)) if is_matrix else iter(())
    ]
    if found:
        ranks = [
            chain(_scaling(line, found), *ranks, _anywhere(line, _take_away), _anywhere(line, _rewrapping(other))),
            chain(_adding(line, other, right), _anywhere(line, _regrouping(right)), _anywhere(line, _inserting(right))),
            chain(_anywhere(line, _raising), _anywhere(line, _replacing(Add((other, line, right))))),
            chain(
                _anywhere(line, _misapplying(right)),
                _renaming(line, right),
                _anywhere(line, _adding_term(other, right)),
            ),
        ]
    else:
        ranks.append(chain(_anywhere(line, _raising), _with_features(line, right), _anywhere(line, _inserting(right))))
        ranks.append(chain(_anywhere(line, _take_away), _anywhere(line, _replacing(Add((other, line))))))
    if found and count_logarithms(line) and has_product(other):
        ranks[0] = chain([(Call("exp", line), Message("check.logarithm"))], ranks[0])
    if idle := idle_sum(line):  # it is mostly copied throughout the line
        ranks[0] = chain([(swap(line, *idle), _instead(*idle)[1])], ranks[0])
    if isinstance(other, Deriv) and not contains(line, Deriv):
        ranks[0] = chain([(Deriv(other.var, line), Message("check.lost_derivative"))], ranks[0])
    if isinstance(other, Deriv) and contains(line, Deriv):
        ranks[0] = chain(ranks[0], _anywhere(line, _undoing))
    seen = {line, other, Mul((ONE, other))} if isinstance(other, Sym | Num) else {line}  # c = c is no repair
    for rank, listed in enumerate(ranks):
        for repaired, slip in islice(listed, _MAX_REPAIRS):
            if repaired not in seen:
                seen.add(repaired)
                yield rank, repaired, slip


def plain_slips(line: Expr, by: Expr | None, has_x: bool) -> Iterator[_Repair]:
    """The repairs that no cost's own conventions could call for, in a gradient `by` the weights, or in any line.

    The sign of the whole may be a convention, as may a number before it, and the sign of the b of wx − b.
    Unless the notes have an x somewhere, the weights may be the scores.
    """

    def turned(expr: Expr, _: bool) -> Iterator[_Repair]:
        is_update = expr is line and line.children[:1] == (by,)  # the sign of its step is that of the whole gradient
        for place, term in enumerate(expr.terms if isinstance(expr, Add) and not is_update else ()):
            if unsigned(term) != Sym("b"):
                yield _with_other_sign(expr, place)

    def in_matrices(expr: Expr, _: bool) -> Iterator[_Repair]:
        X = Sym("X")
        for place, factor in enumerate(expr.factors[:-1] if isinstance(expr, Mul) else ()):
            is_used_twice = list(nodes_of(Sym, expr)).count(X) > 1  # alone, it may have a sample in each column
            if factor == X and is_used_twice and names_in(expr.children[place + 1]) & LABELS:
                yield with_child(expr, place, Transpose(X)), Message("check.missing_transpose", part="X")
            elif factor == Mul((Transpose(X), X)):
                inverse, slip = _instead(factor, Pow(factor, Neg(ONE)))
                yield with_child(expr, place, inverse), slip

    yield from islice(_anywhere(line, turned), _MAX_SIGNS)
    yield from _anywhere(line, in_matrices)
    # β, θ₁ or w₂ may be the intercept.
    is_a_slope = isinstance(by, Sym) and by.name in PARAMETER_LETTERS and (by == Sym("w") or free_indices(by))
    if isinstance(by, Sym) and is_a_slope and has_x and not has_matrices(line):
        yield from _lost_feature(line, by)


def _lost_feature(line: Expr, weight: Sym) -> Iterator[_Repair]:
    """(h − y) with no x after it."""
    has_feature = any(getattr(each, "name", "") == "x" for node in nodes_of(Mul, line) for each in node.factors)
    for residual in () if has_feature else nodes_of(Add, line):
        for label in map(unsigned, residual.terms):
            if isinstance(label, Sym) and label.name == "y" and len(residual.terms) == 2 and ONE not in residual.terms:
                x = Sym("x", (*label.sub, *weight.sub), label.row)
                yield swap(line, residual, Mul((residual, x))), Message("check.missing_factor", factor=text(x))


def _with_other_sign(terms: Expr, place: int) -> _Repair:
    term = terms.children[place]
    return with_child(terms, place, Neg(term)), Message("check.term_sign", term=text(unsigned(term)))


def _undoing(expr: Expr, _: bool) -> Iterator[_Repair]:
    if isinstance(expr, Deriv) and expr.body.children and not isinstance(expr.body, Sym | Apply):
        yield expr.body, Message("check.kept_derivative")


def _transposing(expr: Expr, _: bool) -> Iterator[_Repair]:
    if isinstance(expr, Transpose):
        yield expr.arg, Message("check.extra_transpose", part=text(expr.arg))
    elif isinstance(expr, Mul):
        for place, (left, right) in enumerate(pairwise(expr.factors)):
            is_outer = left == Transpose(right) and getattr(right, "name", "") in (*SHARES, "y", "Y")  # if p is a row
            if is_outer or (isinstance(left, Pow) and isinstance(right, Transpose)):
                continue
            swapped = Mul((*expr.factors[:place], right, left, *expr.factors[place + 2 :]))
            yield swapped, Message("check.order", written=text(Mul((left, right))), right=text(Mul((right, left))))
            if isinstance(left, Transpose) and isinstance(right, Sym):  # yᵀX for Xᵀy
                turned = Mul((Transpose(right), left.arg))
                slip = Message("check.order", written=text(Mul((left, right))), right=text(turned))
                yield mul((*expr.factors[:place], *turned.factors, *expr.factors[place + 2 :])), slip
        if isinstance(last := expr.factors[-1], Pow) and expr.factors[2:]:  # an inverse on the wrong side
            rotated = Mul((last, *expr.factors[:-1]))
            yield rotated, Message("check.order", written=text(expr), right=text(rotated))
        for place, factor in enumerate(expr.factors):
            if isinstance(factor, Sym | Add):
                yield with_child(expr, place, Transpose(factor)), Message("check.missing_transpose", part=text(factor))


def _transposing_all(line: Expr) -> Iterator[_Repair]:
    """A name that has lost its transpose wherever it opens a product."""

    def turned(expr: Expr, name: Expr) -> Expr:
        place = int(isinstance(expr.children[0], Num)) if isinstance(expr, Mul) else None
        if place is not None and expr.children[place] == name and expr.children[place + 1 :]:
            return with_child(expr, place, Transpose(name))
        return expr.map(lambda child: turned(child, name))

    for name in dict.fromkeys(nodes_of(Sym, line)):
        yield turned(line, name), Message("check.missing_transpose", part=text(name))


def _scaling(later: Expr, found: Difference) -> Iterator[_Repair]:
    yield Neg(later), Message("check.sign")
    # Between two plain numbers there is always a ratio, and it explains nothing.
    if found.second and 0.05 < abs(found.first / found.second) < 20 and any(symbols(later)):
        ratio = Fraction(float(found.first / found.second)).limit_denominator(20)
        slip = Message("check.missing_factor", factor=text(number(ratio)))
        if abs(ratio.numerator) == 1:
            slip = Message("check.extra_factor", factor=text(number(1 / ratio)))
        yield Mul((number(ratio), later)), slip


def _adding(later: Expr, earlier: Expr, right: Expr) -> Iterator[_Repair]:
    for term in dict.fromkeys(term for node in nodes_of(Add, earlier) for term in node.terms):
        yield Add((later, term)), Message("check.lost_term", term=text(term))
        yield Add((term, Neg(later))), Message("check.lost_start", term=text(term))
    means = [Sym("x̄")] if "ȳ" in later.letters else []
    for factor in (TWO, *means, *_likely_factors(earlier, right)):
        key = "check.inner_derivative" if isinstance(factor, Deriv) else "check.missing_factor"
        yield from _anywhere(later, _multiplying(factor, Message(key, factor=text(factor))))
    for half in (half for node in nodes_of(Deriv, right) for half in _half_derivatives(node)):
        yield Add((later, half)), Message("check.lost_term", term=text(half))


def _inserting(right: Expr) -> Callable[[Expr, bool], Iterator[_Repair]]:
    """A product of matrices may lose a factor in any place."""
    names = [
        symbol
        for symbol, _ in symbols(right)
        if symbol == Sym("X") or (symbol.name in PARAMETER_LETTERS and not symbol.indices)
    ]
    factors = dict.fromkeys((*names, Transpose(Sym("X")))) if Sym("X") in names else {}

    def repair(expr: Expr, is_whole: bool) -> Iterator[_Repair]:
        parts = expr.factors if isinstance(expr, Mul) else (expr,) if is_whole and isinstance(expr, Sym) else ()
        for place, factor in product(range(len(parts) + 1), factors) if parts else ():
            longer = Mul((*parts[:place], factor, *parts[place:]))
            yield longer, Message("check.missing_factor", factor=text(factor))

    return repair


def _rewrapping(earlier: Expr) -> Callable[[Expr, bool], Iterator[_Repair]]:
    """A function that is lost in copying its argument."""
    calls = {call.arg: call for call in nodes_of(Call, earlier)}
    return lambda expr, _: iter([_instead(expr, calls[expr])] if expr in calls else [])


def _with_features(later: Expr, right: Expr) -> Iterator[_Repair]:
    """A gradient that has lost its x has lost its shape too."""
    for factor in dict.fromkeys(symbol for symbol, _ in symbols(right) if symbol.name == "x"):
        yield from _anywhere(later, _multiplying(factor, Message("check.missing_factor", factor=text(factor))))


def _anywhere(expr: Expr, repair: Callable[[Expr, bool], Iterator[_Repair]], whole: bool = True) -> Iterator[_Repair]:
    """Each repair of one node, put back in its place. `whole` marks a line, a term, or what a Σ sums."""
    yield from repair(expr, whole)
    for place, child in enumerate(() if isinstance(expr, Sym) else expr.children):
        if isinstance(child, Condition) or (isinstance(expr, Sum | Deriv) and child is not expr.body):
            continue
        is_term = isinstance(expr, Add | Sum | Cases | Matrix)
        for repaired, slip in _anywhere(child, repair, is_term):
            yield with_child(expr, place, repaired), slip


def _take_away(expr: Expr, _: bool) -> Iterator[_Repair]:
    for place, part in enumerate(expr.children):
        others = expr.children[:place] + expr.children[place + 1 :]
        if isinstance(expr, Add):
            yield _with_other_sign(expr, place)
            yield add(others), Message("check.extra_term", term=text(unsigned(part)))
        elif isinstance(expr, Mul):
            yield mul(others), Message("check.extra_factor", factor=text(part))
    if isinstance(expr, Neg):
        yield expr.arg, Message("check.term_sign", term=text(expr.arg))
    if isinstance(expr, Pow) and not isinstance(expr.exponent, Neg):
        yield _instead(expr, Pow(expr.base, Neg(expr.exponent)))
    if isinstance(expr, Div) and expr.bottom.size <= _MAX_STRAY_SIZE:
        yield expr.top, Message("check.extra_factor", factor=text(Div(ONE, expr.bottom)))


def _raising(expr: Expr, _: bool) -> Iterator[_Repair]:
    """A power or an inverse that is lost, or one too many."""
    if isinstance(expr, Div):
        yield _instead(expr, Div(expr.bottom, expr.top))
    if isinstance(expr, Pow):
        yield _instead(expr, expr.base)
    if isinstance(expr, Sum) and isinstance(expr.body, Pow):
        yield _instead(expr, Pow(replace(expr, body=expr.body.base), expr.body.exponent))
    if isinstance(expr, Sum):
        yield _instead(expr, replace(expr, product=not expr.product))
    if is_exponential(expr) or isinstance(expr, Div):
        yield _instead(expr, Pow(expr, TWO))
    for place, part in enumerate(expr.children if isinstance(expr, Mul | Div | Sum | Neg) else ()):
        if isinstance(part, Sym | Add | Mul | Sum | Apply) and (not isinstance(expr, Sum) or part is expr.body):
            for power in (TWO, Neg(ONE)) if isinstance(expr, Mul) else (TWO,):
                yield with_child(expr, place, Pow(part, power)), _instead(part, Pow(part, power))[1]


def _replacing(both: Expr) -> Callable[[Expr, bool], Iterator[_Repair]]:
    """One index, name or small number for another that the step has, or p for 1 − p."""
    used = list(dict.fromkeys(each for each in nodes_of(Sym, both) if not each.name.startswith(MADE_UP)))
    indices = list(dict.fromkeys(index for symbol in used for index in symbol.indices if not index.children))

    def repair(expr: Expr, _: bool) -> Iterator[_Repair]:
        others: list[Expr] = []
        if isinstance(expr, Sym):
            for place, old in enumerate(expr.children):
                others += [with_child(expr, place, new) for new in indices if type(new) is type(old)]
            others += [each for each in used if each not in indices and len(each.indices) == len(expr.indices)]
            others += indices if expr in indices else []
            features = (each for each in used if each.name == "x" and expr.name in PARAMETER_LETTERS)
            others += [replace(expr, name="x", row=each.row) for each in features]
        elif isinstance(expr, Pow) and expr.exponent == TWO and isinstance(base := expr.base, Sym):
            others = [Mul((base, other)) for other, _ in repair(base, False) if getattr(other, "name", "") == base.name]
        elif isinstance(expr, Sum) and names_in(expr) & {"y", "ȳ"} and "x" in names_in(both):
            others = [substitute(expr, {Sym("y"): Sym("x"), Sym("ȳ"): Sym("x̄")})]
        elif isinstance(expr, Deriv):
            others = [replace(expr, var=node.var) for node in nodes_of(Deriv, both)]
            others += [replace(expr, var=node.symbol) for node in nodes_of(Named, both)]
        elif isinstance(expr, Num) and expr.value in (1, 2, 3, 4):
            others = [number(expr.value + 1), number(expr.value - 1)]
            others += [each for each in used if each.name in SHARES and expr == ONE]
        if isinstance(expr, Sym | Apply | Call):
            others.append(Add((ONE, Neg(expr))))
        return (_instead(expr, other) for other in others)

    return repair


def _regrouping(right: Expr) -> Callable[[Expr, bool], Iterator[_Repair]]:
    """A Σ that outlives its derivative or starts late, a factor that has left one, or a lost pair of brackets."""
    free = free_indices(right)

    def repair(expr: Expr, _: bool) -> Iterator[_Repair]:
        if isinstance(expr, Sum) and expr.index in free:
            yield _instead(expr, expr.body)
        if isinstance(expr, Sum) and (rational(expr.low) or 0) > 1:
            yield _instead(expr, replace(expr, low=ONE))
        if isinstance(expr, Add) and isinstance(first := expr.terms[0], Mul):  # c·a + b for c(a + b)
            yield _instead(expr, Mul((first.factors[0], Add((mul(first.factors[1:]), *expr.terms[1:])))))
        if isinstance(expr, Mul) and isinstance(total := expr.factors[-1], Sum):
            outside = mul(expr.factors[:-1])
            if outside.letters & {"x", "y"}:
                yield _instead(expr, replace(total, body=Mul((outside, total.body))))

    return repair


def _misapplying(right: Expr) -> Callable[[Expr, bool], Iterator[_Repair]]:
    """Rules that do not exist: Σab = Σa·Σb, ln(1 − a) = 1 − ln a, a chain rule that adds, a Σ that ∂/∂wⱼ spares."""
    entries = [index for node in nodes_of(Deriv, right) if isinstance(node.var, Sym) for index in node.var.sub]

    def repair(expr: Expr, _: bool) -> Iterator[_Repair]:
        match expr:
            case Mul([*rest, Sum(index, product=False) as one, Sum(product=False) as other]) if other.index == index:
                yield _instead(expr, mul((*rest, replace(one, body=Mul((one.body, other.body))))))
            case Add([Num(1), Neg(Call("log" | "ln" as name, chance))]):
                yield _instead(expr, Call(name, Add((ONE, Neg(chance)))))
            case Add([Deriv(), Deriv(), *_] as slopes):
                yield _instead(expr, Mul(tuple(slopes)))
            case Sum(str(index), body=body, product=False):
                yield from (_instead(expr, substitute(body, {Sym(index): entry})) for entry in dict.fromkeys(entries))

    return repair


def _renaming(line: Expr, right: Expr) -> Iterator[_Repair]:
    """A score in the place of its sigmoid throughout, or a name and 1 less it in each other's places."""
    used = list(dict.fromkeys(node for node in walk(line) if isinstance(node, Sym | Apply)))
    for share in dict.fromkeys(node.symbol for node in nodes_of(Named, right) if node.symbol.name in SHARES):
        for score in (each for each in used if each.name == "z"):
            yield swap(line, score, share), Message("check.throughout", written=text(score), right=text(share))
    for name in used:
        if (rest := Add((ONE, Neg(name)))) in nodes_of(Add, line):
            yield _exchanged(line, name, rest), Message("check.exchanged", one=text(name), other=text(rest))


def _exchanged(expr: Expr, one: Expr, other: Expr) -> Expr:
    if expr in (one, other):
        return other if expr == one else one
    return expr.map(lambda child: _exchanged(child, one, other))


def _adding_term(earlier: Expr, right: Expr) -> Callable[[Expr, bool], Iterator[_Repair]]:
    """To the line, or to a bracket in it."""
    terms = [ONE, *(term for node in nodes_of(Add, earlier, right) for term in node.terms if term.size <= 3)]
    terms += [symbol for symbol, _ in symbols(right) if symbol.name not in INDEX_LETTERS]

    def repair(expr: Expr, is_whole: bool) -> Iterator[_Repair]:
        for term in dict.fromkeys(terms) if isinstance(expr, Add) or is_whole else ():
            yield Add((expr, term)), Message("check.lost_term", term=text(term))

    return repair


def _instead(written: Expr, right: Expr) -> _Repair:
    return right, Message("check.instead", written=text(written), right=text(right))


def _multiplying(factor: Expr, slip: Message) -> Callable[[Expr, bool], Iterator[_Repair]]:
    return lambda expr, whole: iter([(Mul((expr, factor)), slip)] if whole else [])


def _likely_factors(earlier: Expr, right: Expr) -> list[Expr]:
    """The names and factors of the earlier line, its divisors, and the inner derivatives that it calls for."""
    factors: list[Expr] = [symbol for symbol, _ in symbols(right) if not symbol.name.startswith(MADE_UP)]
    entries = {node.var.sub for node in nodes_of(Deriv, right) if isinstance(node.var, Sym)} - {()}
    for feature in (symbol for symbol, _ in symbols(right) if symbol.name == "x"):
        factors += [replace(feature, row=()), *(replace(feature, sub=feature.sub + entry) for entry in entries)]
        factors += [replace(feature, sub=entry) for entry in entries]
    factors += [factor for node in nodes_of(Mul, earlier) for factor in node.factors if not isinstance(factor, Deriv)]
    factors += [
        replace(node.symbol, sub=entry) for node in nodes_of(Named, right) for entry in entries if node.symbol.sub
    ]
    factors += [node.top for node in nodes_of(Div, earlier) if node.top != ONE]
    divisors = [symbol for node in nodes_of(Div, right) for symbol, _ in symbols(node.bottom)]
    divisors += [node.arg.symbol for node in nodes_of(Call, right) if isinstance(node.arg, Named)]
    divisors += [total.high for total in nodes_of(Sum, right) if isinstance(total.high, Sym)]
    factors += [total.high for total in nodes_of(Sum, right) if isinstance(total.high, Sym)]
    factors += [*(Div(ONE, symbol) for symbol in divisors), Div(ONE, TWO), Neg(ONE)]
    for node in nodes_of(Deriv, right):
        if isinstance(node.var, Sym) and not node.var.name.startswith(MADE_UP):
            inners = (inner for part in walk(node.body) if isinstance(part, Pow | Call) for inner in part.children)
            factors += [Deriv(node.var, inner) for inner in inners if inner.children]
    for node in nodes_of(Deriv, earlier):
        factors += [Deriv(node.var, inner.symbol) for inner in nodes_of(Named, right)][:2]
    for power in filter(is_exponential, walk(right)):  # the e^(zⱼ) that the sum's derivative leaves
        factors += [substitute(power, {Sym(index): own[0]}) for index in free_indices(power)[:1] for own in entries]
    factors += [
        factor
        for node in nodes_of(Sum, right)
        if node.product and isinstance(node.body, Mul)
        for factor in node.body.factors
    ]
    factors += [Call("exp", Neg(call.arg)) for call in nodes_of(Call, right) if call.name == "sigmoid"][:1]
    factors += [Add((ONE, Neg(symbol))) for symbol, _ in symbols(right) if symbol.name == "y"][:1]
    parts = [part for part in walk(earlier) if isinstance(part, Pow | Call | Apply) and part.size < 10]
    shares = (
        part
        for part in (*parts, *nodes_of(Sym, earlier, right), *nodes_of(Call, right))
        if getattr(part, "name", "") in _SHARES
    )
    rests = {share: Add((ONE, Neg(share))) for share in shares}
    slopes = [Mul(pair) for pair in rests.items()][:2]
    return list(dict.fromkeys((*factors, *rests.values(), *parts, *slopes, *(Div(ONE, each) for each in slopes))))


def _half_derivatives(node: Deriv) -> Iterator[Expr]:
    """The terms that the sum rule or the product rule would give."""
    parts = node.body.children if isinstance(node.body, Add | Mul) else ()
    for place, part in enumerate(parts):
        derived = Deriv(node.var, part)
        yield with_child(node.body, place, derived) if isinstance(node.body, Mul) else derived
