"""The parts of a formula that are one slip of the pen from a form that every course has.

A definition follows from nothing, so these forms are all that it can be compared with.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from downslope.calculus.checking.customs import (
    DATA,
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
    names_in,
    products_in,
    unsigned,
)
from downslope.calculus.expression.names import free_indices, has_name, substitute
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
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
    mul,
    nodes_of,
    swap,
    walk,
    with_child,
)
from downslope.messages import Message

_LABELS = frozenset("yYt")
_SUMS_OF_SQUARES = ("sse", "rss", "ssr", "mse")
_ONE_PLUS_E = Add((ONE, E))
_FALLING = [form for bottom in (_ONE_PLUS_E, Add((E, ONE))) for form in (Div(ONE, bottom), Pow(bottom, Neg(ONE)))]
_RISING = [Div(E, _ONE_PLUS_E), Div(E, Add((E, ONE)))]
"""The outlines of a sigmoid, with e for the e⁻ᶻ of the first, and for the eᶻ of these."""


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


def near_misses(expr: Expr, name: str, cues: frozenset[str]) -> Iterator[NearMiss]:
    """`name` is what the formula defines, if anything."""
    for terms in nodes_of(Add, expr):
        yield from _one_less_exponential(terms, expr) if "sigmoid" in cues else ()
        yield from _two_classes(terms)
        yield from _linear_model(terms)
    for product in nodes_of(Mul, expr):
        yield from _two_classes(product)
    for total in nodes_of(Sum, expr):
        yield from _likelihood(total)
    for fraction in nodes_of(Div, expr):
        yield from _softmax(fraction)
    for power in filter(is_exponential, walk(expr)):
        yield from _normal_density(power.children[-1])
    if is_cost(name) and not contains(expr, Deriv):
        yield from _negated_logarithms(expr, name, cues) if count_logarithms(expr) else _squared_error(expr, name)
        yield from _penalty(expr)
    elif name in (*SHARES, "g", "φ", "sigmoid"):
        yield from _sigmoid(expr, name)


def is_chance(expr: Expr) -> bool:
    name = getattr(expr, "name", "")
    is_written_out = isinstance(expr, Div) and any(map(is_exponential, walk(expr.bottom)))
    return name in (*SHARES, "g", "sigmoid") or name.startswith(PROBABILITY) or is_written_out


def is_usual_cost(cost: Expr) -> bool:
    """At a glance, which spares most steps a search for what their cost should have been."""
    if not names_in(cost) & _LABELS or any(map(is_exponential, walk(cost))):
        return True
    if not count_logarithms(cost):
        squared = [node.base for node in nodes_of(Pow, cost) if node.exponent == TWO]
        squared += [right for left, right in products_in(cost) if left == Transpose(right)]
        return any(_label_in(each.arg if isinstance(each, Norm) else each) for each in squared)
    pairs = ((weight, call.children[0]) for weight, call in products_in(cost) if is_logarithm(call))
    pairs = ((weight.arg if isinstance(weight, Transpose) else unsigned(weight), chance) for weight, chance in pairs)
    y_ln_p = sum(_go_together(y, p) and {*free_indices(p)} <= y.letters for y, p in pairs)
    return y_ln_p >= count_logarithms(cost) - len(cross_entropies(cost))


def _sigmoid(body: Expr, name: str) -> Iterator[NearMiss]:
    """Any other fraction of 1 and one exponential. Some courses give the class y = 1 the chance p = 1/(1 + eᶻ)."""
    powers = {node for node in walk(body) if is_exponential(node)}
    outline = substitute(body, dict.fromkeys(powers, E))
    is_bare = not (has_name(outline) or contains(outline, Call)) and set(nodes_of(Num, outline)) == {ONE}
    is_fraction = isinstance(outline, Div | Pow) and len(list(nodes_of(Add, outline))) == 1
    if len(powers) == 1 and is_bare and is_fraction and name != "p":
        scores = _terms(powers.pop().children[-1])
        if outline not in (_FALLING if all(map(_is_negative, scores)) else _RISING):
            score = add(_turned(each) if _is_negative(each) else each for each in scores)
            usual = Div(ONE, Add((ONE, Pow(E, Neg(score)))))
            yield NearMiss("sigmoid", body, usual, is_certain=name in ("σ", "sigmoid") and not scores[1:])


def _one_less_exponential(terms: Add, whole: Expr) -> Iterator[NearMiss]:
    """In place of the 1 + eᶻ that a sigmoid divides by, and that the logistic loss takes the logarithm of."""
    power = _rest(terms)
    if is_exponential(power) and not any(map(is_exponential, walk(power.children[-1]))):
        places: list[Expr] = [Div(ONE, terms), Div(power, terms), Pow(terms, Neg(ONE))]
        places += [Call(name, terms) for name in ("log", "ln") if names_in(power) & PARAMETERS]
        if any(node in places for node in walk(whole)):
            yield NearMiss("sigmoid", terms, Add((ONE, power)))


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
    if len(odd) == 1 < len(offsets):
        yield NearMiss("linear", *odd[0], is_certain=False)


def _two_classes(node: Add | Mul) -> Iterator[NearMiss]:
    """One term of y ln p + (1 − y) ln(1 − p) says what the other should be, as one factor of pʸ(1 − p)¹⁻ʸ does."""
    parts = node.children
    for at in range(len(parts) - 1):
        for kept, place in ((parts[at], at + 1), (parts[at + 1], at)):
            match node, unsigned(kept):
                case Add(), Mul([label, Call("log" | "ln", chance) as call]):
                    form, partner = "cross_entropy", mul((_rest(label), replace(call, arg=_rest(chance))))
                case Mul(), Pow(chance, label):
                    form, partner = "bernoulli", Pow(_rest(chance), _rest(label))
                case _:
                    continue
            meant = Neg(partner) if isinstance(kept, Neg) else partner
            y, p = (_rest(each) if isinstance(each, Add) else each for each in (label, chance))
            is_whole = y not in (use for other in (*parts[:at], *parts[at + 2 :]) for use in walk(other))
            garbled = {_turned(meant), swap(meant, _rest(p), _rest(y)), *_garblings(meant)} - {meant}
            if is_whole and _go_together(y, p) and parts[place] in garbled:
                yield NearMiss(form, node, with_child(node, place, meant))


def _go_together(label: Expr, chance: Expr) -> bool:
    """Where the label is t, the chance may be y."""
    is_label = isinstance(label, Sym) and label.name in _LABELS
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
    """A cross-entropy with no minus sign, where neither its name nor any words make it a likelihood."""
    is_signed = _is_negative(cost) or any(map(count_logarithms, nodes_of(Neg, cost)))
    has_y_ln_p = any(_go_together(y, call.children[0]) for y, call in products_in(cost) if is_logarithm(call))
    if has_y_ln_p and not is_signed and name not in LIKELIHOODS - {"L"} and cues.isdisjoint(("likelihood", "ascent")):
        yield NearMiss("cross_entropy", cost, Neg(cost), is_certain=False)


def _normal_density(exponent: Expr) -> Iterator[NearMiss]:
    errors = (node for node in walk(exponent) if getattr(node, "name", "") == "ε" or _label_in(node))
    has_variance = any(each.bottom == Mul((TWO, VARIANCE)) for each in nodes_of(Div, exponent))
    if has_variance and not isinstance(exponent, Add) and (error := next(errors, None)):
        if not _is_squared(error, exponent):
            yield NearMiss("normal", error, Pow(error, TWO))
        elif not contains(swap(exponent, error, ONE), Neg):
            yield NearMiss("normal", exponent, Neg(exponent))
        yield from _signs_of_residual(error, is_certain=True)


def _squared_error(cost: Expr, name: str) -> Iterator[NearMiss]:
    for residual in filter(_label_in, nodes_of(Add, cost)):
        if _is_squared(residual, cost):
            yield from _signs_of_residual(residual, is_certain=contains(cost, Sum) or "X" in names_in(cost))
        elif _without_scale(_terms(cost)[0]) == residual and not any(_signs_of_residual(residual, False)):
            is_halved = any(TWO in (each.bottom, *each.bottom.children[:1]) for each in nodes_of(Div, cost))
            yield NearMiss("squares", residual, Pow(residual, TWO), is_halved or name.lower() in _SUMS_OF_SQUARES)
    for node in walk(cost):
        match node:
            case Apply("h" | "f", _, [Add([Sym("x") as x, Neg(Sym("y")) as y])]):  # its bracket closes too late
                yield NearMiss("squares", node, Add((replace(node, args=(x,)), y)))


def _signs_of_residual(residual: Expr, is_certain: bool) -> Iterator[NearMiss]:
    """The model's terms have the other sign than y has. Only an intercept may be meant to be taken away."""
    label, terms = _label_in(residual), residual.children
    if alike := [term for term in terms if label and term != label and _is_negative(term) == _is_negative(label)]:
        turned = [label] if len(alike) == len(terms) - 1 and label != terms[0] else alike
        meant = residual.map(lambda term: _turned(term) if term in turned else term)
        is_intercept = all(isinstance(bare := unsigned(each), Sym) and bare.name not in PREDICTIONS for each in alike)
        yield NearMiss("squares", residual, meant, is_certain and not is_intercept)


def _label_in(residual: Expr) -> Expr | None:
    """The one term that is what was observed, if the others are a model."""
    terms = residual.terms if isinstance(residual, Add) else ()
    labels = [term for term in terms if isinstance(y := unsigned(term), Sym) and y.name in _LABELS]
    model = [unsigned(term) for term in terms if term not in labels]
    if len(labels) != 1 or names_in(*model) & _LABELS or not all(map(has_name, model)):
        return None
    is_prediction = len(model) == 1 and getattr(model[0], "name", "") in PREDICTIONS
    is_weighted = any(names_in(term) & {"x", "X"} and names_in(term) - DATA - {*"ijkn", "x̄"} for term in model)
    return labels[0] if is_prediction or is_weighted else None


def _is_squared(residual: Expr, whole: Expr) -> bool:
    squares: list[Expr] = [node for node in walk(whole) if isinstance(node, Norm | Transpose | Pow)]
    squares += [right for left, right in products_in(whole) if isinstance(left, Transpose) and _label_in(left.arg)]
    return any(residual in walk(each) for each in squares)


def _penalty(cost: Expr) -> Iterator[NearMiss]:
    """It is added to a loss, though it is taken from a likelihood."""
    first, *rest = _terms(_without_scale(cost))
    is_loss = _is_negative(first) == bool(count_logarithms(first)) and names_in(first) & _LABELS
    for term in rest if is_loss else ():
        if isinstance(term, Neg) and "λ" in term.letters and names_in(term) & PARAMETERS and not contains(term, Add):
            yield NearMiss("penalty", term, term.arg, is_certain=False)


def _without_scale(cost: Expr) -> Expr:
    """What a mean or a sum is of."""
    match cost:
        case Sum(body=inner) | Mul([Div() | Num(), inner]) | Div(inner, _):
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
