"""What a reading may assume about the labels of classes: that they add up to 1, are one-hot, or take two values."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

from downslope.calculus.checking.claims import Claim, Comparison
from downslope.calculus.checking.context import Context
from downslope.calculus.checking.customs import (
    DATA,
    LABELS,
    PARAMETERS,
    PREDICTIONS,
    SHARES,
    count_logarithms,
    is_exponential,
    is_logarithm,
    is_over_rows,
    names_in,
    products_in,
    unsigned,
)
from downslope.calculus.checking.readings import Reading, Standing
from downslope.calculus.expression.names import INDEX_LETTERS, free_indices, substitute
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    ZERO,
    Add,
    Call,
    Condition,
    Deriv,
    Entry,
    Expr,
    MatrixCall,
    Named,
    Neg,
    Stack,
    Sum,
    Sym,
    indicator,
    nodes_of,
    walk,
)

_TRUE_CLASSES = frozenset("ct")


def assume_labels(comparison: Comparison, claim: Claim, reading: Reading) -> None:
    both, context = comparison.both, claim.context
    names = names_in(both)
    _assume_totals(comparison, context, reading)
    is_index = any(Sym("y") in node.children for node in (*nodes_of(Sym, both), *nodes_of(Entry, both)))
    has_entries = is_index and _one_hot(both, "y", Sym("y")) != both
    if has_entries and reading.assumes("true_class", ("y", "y"), name="y", index="y"):
        comparison.change(lambda expr: _one_hot(expr, "y", Sym("y")))
    for name in sorted(names & LABELS) if _has_classes(both, context) else ():
        if name not in comparison.totals and reading.assumes("total", name, name=name, total="1"):
            comparison.totals[name.lower()] = Fraction(1)
        for index, standing in _true_classes(name, both, claim).items():
            if reading.assumes("true_class", (name, index), standing, name=name, index=index):
                comparison.change(partial(_one_hot, name=name, true_class=Sym(index)))
                break
    is_gone = "y" in both.letters and "y" not in names_in(claim.later.expr) and not context.conditions
    for value in (ONE, ZERO) if is_gone and "label_cases" in context.cues else ():
        if reading.assumes("condition", case := Condition((Sym("y"), value), "="), "doubtful", condition=text(case)):
            comparison.change(partial(substitute, changes={Sym("y"): value}))
    is_label = "y" in names and not any(getattr(call.arg, "name", "") == "y" for call in nodes_of(Call, both))  # ln y
    if is_label and (count_logarithms(both) or any(map(is_exponential, walk(both)))):
        has_case_of_0 = Condition((Sym("y"), ZERO), "=") in nodes_of(Condition, both)  # −1 would skip that case
        beside_one = [each.terms[1] for each in nodes_of(Add, both) if each.terms[0] == ONE and len(each.terms) == 2]
        signs = {isinstance(term, Neg) for term in beside_one if getattr(unsigned(term), "name", "") == "y"}
        has_case_of_0 |= signs == {True}  # 1 − y, and no 1 + y
        for values in (("0", "1"), ("-1", "1"))[: 2 - has_case_of_0]:
            if reading.assumes("labels", values, first=values[0], second=values[1]):
                comparison.points["choices"] = {"y": values}


def _assume_totals(comparison: Comparison, context: Context, reading: Reading) -> None:
    """Those that are stated, and that of any other name which a Σ has by itself, or of the q of Σ q ln p."""
    names = names_in(comparison.both)
    for name, total in context.totals.items():
        if name in names and reading.assumes("total", name, "stated", name=name, total=str(total)):
            comparison.totals[name] = total
    terms = (total.body for total in nodes_of(Sum, comparison.both))
    alone = {term.name for term in terms if isinstance(term, Sym) and term.indices}
    pairs = products_in(*nodes_of(Sum, comparison.both))
    alone |= {one.name for one, other in pairs if isinstance(one, Sym) and one.name in "pqπ" and is_logarithm(other)}
    has_classes = bool(context.cues & {"one_hot", "softmax"}) or not names & PARAMETERS
    for name in sorted(alone - {*comparison.totals, "z"} - DATA - PARAMETERS):
        standing: Standing = "reasonable" if name in (*SHARES, "Q") and has_classes else "doubtful"
        if reading.assumes("total", name, standing, name=name, total="1"):
            comparison.totals[name] = Fraction(1)


def _has_classes(both: Expr, context: Context) -> bool:
    """Whether the step has a softmax, or sums the labels over classes."""
    names = names_in(both)
    sums = [total for total in nodes_of(Sum, both) if not (is_over_rows(total) and names & PARAMETERS)]
    has_softmax = any(node.name == "softmax" for node in nodes_of(MatrixCall, both))
    if has_softmax or any(is_exponential(total.body) for total in sums):
        return True
    is_likely = bool(context.cues & {"one_hot", "softmax"})
    has_shares = any(each.name in PREDICTIONS and each.sub for each in nodes_of(Sym, both))
    is_likely |= "x" not in names and (count_logarithms(both) > 0 or has_shares)
    return is_likely and any(names_in(total) & {"y", "t"} for total in sums)


def _true_classes(name: str, both: Expr, claim: Claim) -> dict[str, Standing]:
    """The indices at which a label may have its 1."""
    context, indices = claim.context, set(free_indices(both))
    marked = {text(one.sub[0]) for one, value in context.values.items() if value == ONE and _is_entry_of(one, name)}
    supposed = names_in(*context.conditions)
    marked &= both.letters | indices | supposed
    is_gone = name not in names_in(claim.later.expr)
    # The i of ∂/∂zᵢ is any class, until the notes single it out.
    general = {index for node in nodes_of(Deriv, claim.opening.expr) for index in node.var.letters}
    found: dict[str, Standing] = {}
    compared = names_in(*nodes_of(Condition, both)) & _TRUE_CLASSES - {name}  # the t of 1[k = t]
    for index in sorted(indices & (INDEX_LETTERS | _TRUE_CLASSES if is_gone else {"c"}) | marked | compared):
        is_plain = "one_hot" in context.cues and not marked and (index not in general or (name, index) in context.meant)
        found[index] = "reasonable" if index in marked | _TRUE_CLASSES or is_plain else "doubtful"
    return found


def _is_entry_of(symbol: Sym, name: str) -> bool:
    return symbol.name == name and len(symbol.sub) == 1 and isinstance(symbol.sub[0], Sym)


def _one_hot(expr: Expr, name: str, true_class: Sym) -> Expr:
    if isinstance(expr, Named):
        return replace(expr, body=_one_hot(expr.body, name, true_class))
    if isinstance(expr, Sym) and expr.name == name:
        if expr.indices:
            return indicator(expr.indices[-1], "=", true_class)
        return Stack("#k", None, None, indicator(Sym("#k"), "=", true_class))
    if isinstance(expr, Sym | Condition):  # the y of z_y is the class itself
        return expr
    if isinstance(expr, Entry):
        return replace(expr, body=_one_hot(expr.body, name, true_class))
    if isinstance(expr, Sum) and expr.index == true_class.name:
        expr = replace(expr, index="#l", body=substitute(expr.body, {true_class: Sym("#l")}))
    return expr.map(lambda child: _one_hot(child, name, true_class))
