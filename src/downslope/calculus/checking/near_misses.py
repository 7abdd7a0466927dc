"""The parts of a formula that are one slip of the pen from a form that every course has.

A definition follows from nothing, so these forms are all that it can be compared with.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from downslope.calculus.checking.customs import (
    DATA,
    LABELS,
    LIKELIHOODS,
    PARAMETERS,
    PREDICTIONS,
    SHARES,
    VARIANCE,
    count_logarithms,
    cross_entropies,
    is_cost,
    is_exponential,
    is_logarithm,
    is_weights,
    names_in,
    products_in,
    unsigned,
)
from downslope.calculus.expression.names import INDEX_LETTERS, free_indices, has_name
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    PI,
    PROBABILITY,
    TWO,
    Add,
    Apply,
    Call,
    Deriv,
    Div,
    E,
    Expr,
    Mul,
    Neg,
    Norm,
    Num,
    Pow,
    Sum,
    Sym,
    Transpose,
    add,
    contains,
    nodes_of,
    swap,
    walk,
    with_child,
)
from downslope.messages import Message

_SIGMOIDS = ("σ", "sigmoid", "g", "h", "φ", "ŷ", "a")
"""Not p or q: some courses give a class the chance 1/(1 + eᶻ)."""
_SUMS_OF_SQUARES = ("sse", "rss", "ssr", "mse")


class NearMiss(NamedTuple):
    form: str
    """If the slip is certain, `check.form_<form>` says what the usual form is."""
    written: Expr
    meant: Expr
    is_certain: bool = True
    """Whether nobody could mean what is written. Otherwise it takes a step that needs the usual form to show a slip."""

    @property
    def slip(self) -> Message:
        return Message("check.instead", written=text(self.written), right=text(self.meant))

    def mended(self, expr: Expr) -> Expr:
        return swap(expr, self.written, self.meant)


def near_misses(expr: Expr, head: Sym | Apply | None, cues: frozenset[str]) -> Iterator[NearMiss]:
    """`head` is what the formula defines, if anything."""
    name = head.name if head else ""
    for terms in nodes_of(Add, expr):
        yield from _two_classes(terms, cues)
        yield from _linear_model(terms)
    for product in nodes_of(Mul, expr):
        yield from _two_classes(product, cues)
    for total in nodes_of(Sum, expr) if name in LIKELIHOODS or "likelihood" in cues else ():
        yield from _likelihood(total)
    for fraction in nodes_of(Div, expr):
        yield from _softmax(fraction)
    yield from _normal_density(expr)
    if is_cost(name) and not contains(expr, Deriv):
        yield from _negated_logarithms(expr, name, cues) if count_logarithms(expr) else _squared_error(expr, name)
        yield from _penalty(expr)
    elif head and name in _SIGMOIDS and (name in ("σ", "sigmoid") or "sigmoid" in cues or names_in(expr) & PARAMETERS):
        yield from _sigmoid(expr, head)
    if head and "softmax" in cues and name in (*SHARES, "y"):
        yield from _garbled_softmax(expr, head)


def is_chance(expr: Expr) -> bool:
    name = getattr(expr, "name", "")
    is_written_out = isinstance(expr, Div) and any(map(is_exponential, walk(expr.bottom)))
    return name in (*SHARES, "g", "sigmoid") or name.startswith(PROBABILITY) or is_written_out


def is_garbled_cost(cost: Expr) -> bool:
    """Whether it has the makings of a squared error or a cross-entropy, and is neither."""
    if not names_in(cost) & LABELS or any(map(is_exponential, walk(cost))):
        return False
    if not all(map(is_logarithm, nodes_of(Call, cost))):
        return False
    if squares := _squares_in(cost):
        return not (count_logarithms(cost) or any(map(_label_in, squares)))
    y_ln_p = [(y, p) for y, p in _weighted_logarithms(cost) if {*free_indices(p)} <= y.letters]
    return len(y_ln_p) < count_logarithms(cost) - len(cross_entropies(cost))


def _sigmoid(body: Expr, head: Sym | Apply) -> Iterator[NearMiss]:
    """Any other fraction of 1 and one exponential."""
    match body:
        case Div(top, Add([one, other])):
            pass
        case Pow(Add([one, other]), Neg(Num(1) as top)):
            pass
        case _:
            yield from _garbled_sigmoid(body, head)
            return
    term = other if one == ONE else one
    if ONE not in (one, other) or not is_exponential(power := unsigned(term)) or top not in (ONE, power):
        return
    terms = _terms(power.children[-1])
    score = add(_turned(each) if _is_negative(each) else each for each in terms)
    if term != power or all(map(_is_negative, terms)) != (top == ONE):
        is_by_name = head.name in ("σ", "sigmoid") and head.children == (score,)
        yield NearMiss("sigmoid", body, Div(ONE, Add((ONE, Pow(E, Neg(score))))), is_certain=is_by_name)


def _garbled_sigmoid(body: Expr, head: Sym | Apply) -> Iterator[NearMiss]:
    """As 1/1 + e⁻ᶻ is, under the sigmoid's own name."""
    is_of_its_parts = E in walk(body) and {*nodes_of(Num, body)} == {ONE} and {*nodes_of(Sym, body)} == {*head.children}
    if head.name in ("σ", "sigmoid") and len(head.children) == 1 and is_of_its_parts:
        yield NearMiss("sigmoid", body, Div(ONE, Add((ONE, Pow(E, Neg(head.children[0]))))), is_certain=False)


def _garbled_softmax(body: Expr, head: Sym | Apply) -> Iterator[NearMiss]:
    """Any other fraction of a score's exponential and of one Σ or Π."""
    totals, scores, own = list(nodes_of(Sum, body)), names_in(body) - INDEX_LETTERS - set("NKCV"), free_indices(head)
    if isinstance(body, Div) and len(totals) == len(scores) == len(own) == 1 and totals[0].index not in (None, *own):
        top, term = (Pow(E, Sym(min(scores), (Sym(index or ""),))) for index in (own[0], totals[0].index))
        usual = Div(top, replace(totals[0], body=term, product=False))
        if _in_powers_of_e(body) != usual and any(map(is_exponential, walk(body))):
            yield NearMiss("softmax", body, usual, is_certain=False)


def _in_powers_of_e(expr: Expr) -> Expr:
    return Pow(E, expr.arg) if isinstance(expr, Call) and is_exponential(expr) else expr.map(_in_powers_of_e)


def _softmax(fraction: Div) -> Iterator[NearMiss]:
    if isinstance(total := fraction.bottom, Sum):
        for power, bare in ((fraction.top, total.body), (total.body, fraction.top)):
            score = power.children[-1] if is_exponential(power) else None
            if isinstance(score, Sym) and isinstance(bare, Sym) and bare.name == score.name and bare.indices:
                raised = swap(power, score, bare)
                meant = Div(raised, total) if bare is fraction.top else Div(power, replace(total, body=raised))
                yield NearMiss("softmax", fraction, meant)


def _linear_model(terms: Add) -> Iterator[NearMiss]:
    """w₁x₁ + w₂x₁."""
    offsets = {}
    for term in terms.terms:
        match term:
            case Mul([Sym(name, [Num() as own]) as weight, Sym("x", [*row, Num() as its]) as x]) if name in PARAMETERS:
                offsets[term] = None if own == its else Mul((weight, replace(x, sub=(*row, own))))
    odd = [(term, meant) for term, meant in offsets.items() if meant]
    if len(odd) == 1 and len(offsets) > 1:
        yield NearMiss("linear", *odd[0], is_certain=False)


def _two_classes(node: Add | Mul, cues: frozenset[str]) -> Iterator[NearMiss]:
    """One term of y ln p + (1 − y) ln(1 − p) says what the other should be, as one factor of pʸ(1 − p)¹⁻ʸ does."""
    parts, form = node.children, "cross_entropy" if isinstance(node, Add) else "bernoulli"
    for at in range(len(parts) - 1):
        for kept, place in ((parts[at], at + 1), (parts[at + 1], at)):
            if not (found := _partner(kept, node)):
                continue
            y, p, meant = found
            is_whole = y not in (use for other in (*parts[:at], *parts[at + 2 :]) for use in walk(other))
            garbled = {_turned(meant), swap(meant, _rest(p), _rest(y)), *_garblings(meant)} - {meant}
            if is_whole and parts[place] in garbled:
                # With no 1 ± y, it may be a geometric distribution's.
                has_both = any(y in map(unsigned, each.terms) for each in nodes_of(Add, *parts[at : at + 2]))
                is_certain = has_both or not cues.isdisjoint(("entropy", "sigmoid"))
                yield NearMiss(form, node, with_child(node, place, meant), is_certain)


def _partner(part: Expr, whole: Add | Mul) -> tuple[Expr, Expr, Expr] | None:
    """The label, the chance, and the term or factor for the other class."""
    partner: Expr
    match whole, unsigned(part):
        case Add(), Mul([weight, Call("log" | "ln", share) as call]):
            partner = Mul((_rest(weight), replace(call, arg=_rest(share))))
        case Mul(), Pow(share, weight):
            partner = Pow(_rest(share), _rest(weight))
        case _:
            return None
    label, chance = (_rest(each) if isinstance(each, Add) else each for each in (weight, share))
    return (label, chance, Neg(partner) if isinstance(part, Neg) else partner) if _go_together(label, chance) else None


def _weighted_logarithms(cost: Expr) -> list[tuple[Expr, Expr]]:
    """The y and the p of each y ln p, or yᵀ ln p."""
    pairs = ((unsigned(weight), call.children[0]) for weight, call in products_in(cost) if is_logarithm(call))
    bare = ((weight.arg if isinstance(weight, Transpose) else weight, chance) for weight, chance in pairs)
    return [pair for pair in bare if _go_together(*pair)]


def _go_together(label: Expr, chance: Expr) -> bool:
    """Where the label is t, the chance may be y."""
    is_label = isinstance(label, Sym) and label.name in LABELS
    return is_label and (is_chance(chance) or (getattr(label, "name", ""), getattr(chance, "name", "")) == ("t", "y"))


def _garblings(part: Expr) -> Iterator[Expr]:
    """With a weight or a logarithm lost, or with a, 1 + a or a − 1 in place of 1 − a."""
    match part:
        case Add([Num(1), Neg(other)]):
            yield from (other, Add((ONE, other)), Add((other, Neg(ONE))))
        case Call("log" | "ln", kept) | Mul([_, kept]):
            yield kept
    for place, child in enumerate(part.children if isinstance(part, Neg | Mul | Pow | Call) else ()):
        yield from (with_child(part, place, each) for each in _garblings(child))


def _likelihood(total: Sum) -> Iterator[NearMiss]:
    """The samples' chances are multiplied, and their logarithms added."""
    match total.body:
        case Mul([Pow(chance, Sym(_, sub, row) as label), Pow()]) if Sym(total.index or "") in (*sub, *row):
            if _go_together(label, chance) and not total.product:
                yield NearMiss("likelihood", total, replace(total, product=True))
        case Add() if total.product and cross_entropies(total.body):
            yield NearMiss("likelihood", total, replace(total, product=False))


def _negated_logarithms(cost: Expr, name: str, cues: frozenset[str]) -> Iterator[NearMiss]:
    """A cross-entropy with no minus sign, where no words make it a likelihood."""
    is_signed = _is_negative(cost) or any(map(count_logarithms, nodes_of(Neg, cost)))
    is_a_loss = ("entropy" in cues or name == "J") and cues.isdisjoint(("likelihood", "ascent"))
    if _weighted_logarithms(cost) and is_a_loss and not is_signed:
        yield NearMiss("cross_entropy", cost, Neg(cost), is_certain=False)


def _normal_density(expr: Expr) -> Iterator[NearMiss]:
    divisors = [node for each in nodes_of(Div, expr) for node in walk(each.bottom)]
    for exponent in (node.children[-1] for node in walk(expr) if is_exponential(node) and node not in divisors):
        match unsigned(exponent):
            case Div(top, Mul([Num(2), Pow(Sym(), Num(2))])):
                square = unsigned(top)
                error = square.base if isinstance(square, Pow) and square.exponent == TWO else square
                if not (_label_in(error) or (getattr(error, "name", "") == "ε" and PI in walk(expr))):
                    continue
                if error == square:
                    yield NearMiss("normal", error, Pow(error, TWO))
                elif not _is_negative(exponent) and (PI in divisors or PI not in walk(expr)):  # or it may be 1/p
                    yield NearMiss("normal", exponent, Neg(exponent))
                yield from _signs_of_residual(error, is_whole=True)
                if (root := Call("sqrt", Mul((TWO, PI, Sym("σ"))))) in divisors and VARIANCE in walk(exponent):
                    yield NearMiss("normal_scale", root, Call("sqrt", Mul((TWO, PI, VARIANCE))))


def _squared_error(cost: Expr, name: str) -> Iterator[NearMiss]:
    first, *rest = _terms(cost)
    term = _without_scale(first)
    for residual in _squares_in(first):
        is_whole = residual in _squares_in(term) and len(_squares_in(term)) <= 2 and not names_in(*rest) & LABELS
        yield from _signs_of_residual(residual, is_whole and not contains(term, Div))
        match residual:
            case Apply("h" | "f", _, [Add([Sym("x") as x, Neg(Sym("y")) as y])]) if x.indices:  # it closes too late
                yield NearMiss("squares", residual, Add((replace(residual, args=(x,)), y)))
    if _label_in(term) and not any(_signs_of_residual(term, is_whole=False)):
        is_halved = any(TWO in (each.bottom, *each.bottom.children[:1]) for each in nodes_of(Div, first))
        is_certain = (is_halved and name == "J") or name.lower() in _SUMS_OF_SQUARES
        yield NearMiss("squares", term, Pow(term, TWO), is_certain)


def _signs_of_residual(residual: Expr, is_whole: bool) -> Iterator[NearMiss]:
    """The model's terms have the other sign than y has. `is_whole` if the cost has y nowhere else."""
    label, terms = _label_in(residual), residual.children
    if alike := [term for term in terms if label and term != label and _is_negative(term) == _is_negative(label)]:
        turned = [label] if len(alike) == len(terms) - 1 and label != terms[0] else alike
        meant = residual.map(lambda term: _turned(term) if term in turned else term)
        # A line may be fitted as y = −wx, but nobody turns the sign of a prediction or of X.
        is_prediction = getattr(alike[0], "name", "") in PREDICTIONS or "X" in names_in(alike[0])
        is_of_data = bool(names_in(residual) & {"x", "X", "ŷ", "i"})  # and no (t + a)² of plain calculus
        yield NearMiss("squares", residual, meant, is_whole and is_prediction and is_of_data and len(terms) == 2)


def _squares_in(expr: Expr) -> list[Expr]:
    """The r of each r², ‖r‖² and rᵀr, and both the r and the s of rᵀs."""
    bases = [node.base for node in nodes_of(Pow, expr) if node.exponent == TWO]
    pairs = [(left.arg, right) for left, right in products_in(expr) if isinstance(left, Transpose)]
    bases += [each for pair in pairs if all(isinstance(one, Add) for one in pair) for each in dict.fromkeys(pair)]
    return [each.arg if isinstance(each, Norm) else each for each in bases]


def _label_in(residual: Expr) -> Expr | None:
    """The one term that is what was observed, if the others are a model."""
    terms = residual.terms if isinstance(residual, Add) else ()
    labels = [term for term in terms if isinstance(y := unsigned(term), Sym) and y.name in LABELS]
    model = [unsigned(term) for term in terms if term not in labels]
    if len(labels) != 1 or names_in(*model) & LABELS or not all(map(has_name, model)):
        return None
    is_prediction = len(model) == 1 and getattr(model[0], "name", "") in PREDICTIONS
    is_weighted = any(names_in(term) & {"x", "X"} and names_in(term) - DATA - {*"ijkn", "x̄"} for term in model)
    return labels[0] if is_prediction or is_weighted else None


def _penalty(cost: Expr) -> Iterator[NearMiss]:
    """It is added to a loss, though it is taken from a likelihood."""
    first, *rest = _terms(_without_scale(cost))
    is_loss = _is_negative(first) == bool(count_logarithms(first)) and names_in(first) & LABELS
    for term in rest if is_loss else ():
        names = names_in(term) - INDEX_LETTERS - {"N"}
        is_a_size = is_weights(*map(Sym, names - {"λ"})) and contains(term, (Pow, Norm, Transpose))
        if isinstance(term, Neg) and "λ" in names and is_a_size and not contains(term, Add):  # and no constraint
            yield NearMiss("penalty", term, term.arg, is_certain=False)


def _without_scale(cost: Expr) -> Expr:
    """What a mean or a sum is of."""
    match cost:
        case Sum(body=inner) | Mul([Div() | Num(), inner]):
            return _without_scale(inner)
        case Div(inner, count) if names_in(count) <= set("mnN"):
            return _without_scale(inner)
    return cost


def _rest(share: Expr) -> Expr:
    """1 − p for p, and p for 1 − p."""
    match share:
        case Add([Num(1), Neg(other)]):
            return other
    return Add((ONE, Neg(share)))


def _terms(expr: Expr) -> tuple[Expr, ...]:
    return expr.terms if isinstance(expr, Add) else (expr,)


def _turned(term: Expr) -> Expr:
    return term.arg if isinstance(term, Neg) else Neg(term)


def _is_negative(term: Expr) -> bool:
    """Whether it opens with a minus sign."""
    match term:
        case Mul([first, *_]) | Div(first, _) | Sum(body=first):
            return _is_negative(first)
    return isinstance(term, Neg)
