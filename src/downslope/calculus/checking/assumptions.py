"""Puts a step into one reading: what is compared with what, and at which points."""

import re
from dataclasses import replace
from fractions import Fraction
from functools import partial

from downslope.calculus.checking.claims import Claim, Comparison, put_in
from downslope.calculus.checking.context import Context, Equation
from downslope.calculus.checking.customs import (
    is_of_label,
    is_true_class,
    is_weights,
    names_in,
    products_in,
)
from downslope.calculus.checking.expanding import NotesExpander, names_under, written_out
from downslope.calculus.checking.labels import assume_labels
from downslope.calculus.checking.readings import Reading, Standing
from downslope.calculus.checking.sizes import assume_rows, assume_sizes, share_limits
from downslope.calculus.checking.slips import escaped_index
from downslope.calculus.evaluation.entries import Convention, Conventions, Shape
from downslope.calculus.expression.names import free_indices, limit_names, substitute, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    TWO,
    UNNAMED,
    ZERO,
    Add,
    Cases,
    Condition,
    Deriv,
    Div,
    Entry,
    Expr,
    MatrixCall,
    Mul,
    Neg,
    Num,
    Pow,
    Prime,
    Sum,
    Sym,
    Transpose,
    contains,
    has_matrices,
    nodes_of,
    rational,
)

_UNPENALISED = re.compile(r"(?i)[{_^]o?ls(?![a-z])")
"""The label of β_OLS, which notes on ridge quote for comparison."""


def comparison_for(claim: Claim, reading: Reading, expander: NotesExpander | None = None) -> Comparison:
    """The `expander` of a step that is nearly the same has most of this one written out already."""
    context = claim.context
    trees = [claim.earlier.tree(reading), claim.later.tree(reading)]
    by = next((node.var for node in nodes_of(Deriv, claim.opening.expr, *trees) if node.var != UNNAMED), None)
    if by is None and (primed := [node.body for node in nodes_of(Prime, *trees) if not contains(node.body, Prime)]):
        names = names_in(*(each for body in primed for each in context.with_definitions(body)[1:]))
        likely = [var for var in context.slopes_by if var.name in names and "x" not in names][:4]
        by = likely[reading.choice("prime", None, len(likely))] if likely else None
    expander = expander or NotesExpander(context, reading, trees, by)
    expander.restart()
    comparison = Comparison(expander.write(trees[0]), expander.write(trees[1]), expander)
    comparison.equations = tuple(Equation(var, expander.write(each)) for var, each in _equations(claim, reading))
    share_limits(comparison, trees, reading)
    if expander.sizes:
        comparison.change(partial(substitute, changes=expander.sizes))
    assume_rows(comparison, claim, reading)
    assume_sizes(comparison, claim, reading)
    _assume_values(comparison, claim, reading)
    _assume_indices(comparison, context, reading)
    plain = comparison.both.letters
    assume_labels(comparison, claim, reading)
    for condition in context.conditions:  # i ≠ c, where only a one-hot label has brought the c
        is_new = condition.letters <= comparison.both.letters and not condition.letters <= plain
        if is_new and reading.assumes("condition", condition, "stated", condition=text(condition)):
            comparison.points["conditions"] = (*comparison.points.get("conditions", ()), condition)
    if may_have_vectors(comparison.both, context):
        _matrix_conventions(comparison, claim, reading)
    return comparison


def may_have_vectors(expr: Expr, context: Context) -> bool:
    """Whether it has matrix notation, or a name both with and without an index."""
    forms = {(symbol.name.lower(), len(symbol.indices)) for symbol, _ in symbols(expr)}
    is_mixed = len(forms) > len(dict(forms))
    return is_mixed or has_matrices(expr) or bool(names_in(expr) & (context.matrices | {"X"}))


def _equations(claim: Claim, reading: Reading) -> tuple[Equation, ...]:
    """Those whose solution the step may be about. A derivative is claimed for every value of its own variable."""
    context = claim.context
    own = [var for node in nodes_of(Deriv, claim.opening.expr) for var, _ in symbols(node.var)]
    known = tuple(each for each in context.equations if not any(_overlap(each.unknown, var) for var in own))
    if not known or claim.is_update or contains(claim.opening.expr, Prime) or (own and not context.is_solving):
        return ()
    unknowns = {unknown.name.lower() for unknown, _ in known}
    sides = [{name.lower() for name in names_under(context, line.expr)} for line in (claim.opening, claim.later)]
    is_isolated = sides[0] <= unknowns or not all(side & unknowns for side in sides)
    if not (context.is_solving or is_isolated) or not (sides[0] | sides[1]) & unknowns:
        return ()
    written = (written_out(context, line.expr) or ZERO for line in (claim.earlier, claim.later))
    before, after = ([use for use, _ in symbols(each) if use.name.lower() in unknowns] for each in written)
    if (own or claim.opening.formula.relation) and all(any(_overlap(one, other) for other in after) for one in before):
        return ()  # an identity uses a solution only to be rid of an unknown, and not to make both sides 0
    is_stated = context.is_solving and not own
    if not reading.assumes("solved", None, "stated" if is_stated else "reasonable", names=_unknowns(known)):
        return ()
    found = tuple(
        Equation(var, context.derivatives.get((getattr(each.children[-1], "name", ""), var), each))
        if isinstance(each, Deriv)
        else Equation(var, each)
        for var, each in known
    )
    systems = [known, known[-1:], found]
    systems += [] if own else context.optima[-3:]
    if context.last_equation:
        systems += [(*found[:-1], Equation(known[-1].unknown, context.last_equation))]
        systems += [(Equation(var, context.last_equation),) for var, _ in known]
    systems = list(dict.fromkeys(systems))
    return systems[reading.choice("system", None, len(systems))]


def _overlap(one: Sym, other: Sym) -> bool:
    """As β and β₁ do, and β₀ and β₁ do not."""
    are_numbered = all(each.sub and isinstance(each.sub[0], Num) for each in (one, other))
    return one == other if are_numbered else one.name == other.name


def _unknowns(equations: tuple[Equation, ...]) -> list[str]:
    return [text(unknown) for unknown, _ in equations]


def _assume_values(comparison: Comparison, claim: Claim, reading: Reading) -> None:
    """A value that was given to a variable must not decide whether an identity holds."""
    context, names = claim.context, names_in(comparison.both)
    values = {name: value for name, value in context.values.items() if name.name in names}
    in_both = names_in(comparison.first) & names_in(comparison.second)
    values = {name: value for name, value in values.items() if name.name not in in_both & {"m", "n", "N"}}
    varying = context.variables | {"x", "y"}
    variables = {name.name for name in values if name.name in varying and name != Sym("x", (ZERO,))}
    earlier = claim.earlier.expr
    left = variables & names_in(claim.later.expr, *([earlier] if comparison.equations else []))
    if left and (isinstance(earlier, Prime) or (isinstance(earlier, Deriv) and names_in(earlier.var) & left)):
        values = {name: value for name, value in values.items() if name.name not in variables}
        variables = left = set()
    standing: Standing = "doubtful" if left or (variables and context.values_are == "lapsed") else "stated"
    told = [f"{text(name)} = {text(value)}" for name, value in values.items()]
    given = {}
    if values and reading.assumes("values", None, standing, values=told):
        comparison.change(lambda expr: put_in(expr, values))
        numbered = ((name, rational(value)) for name, value in values.items() if name.sub)
        given = {
            (name.name, int(name.sub[-1].value)): value for name, value in numbered if isinstance(name.sub[-1], Num)
        }
    if (
        comparison.equations
        and "λ" in names - names_in(claim.later.expr)
        and _UNPENALISED.search(claim.opening.formula.text)
    ):
        plain = Condition((Sym("λ"), ZERO), "=")
        if reading.assumes("condition", plain, condition=text(plain)):
            comparison.change(partial(substitute, changes={Sym("λ"): ZERO}))
    reaches_zero = any(total.low == ZERO for total in nodes_of(Sum, comparison.both))
    reaches_zero |= any(ZERO in symbol.sub for symbol in nodes_of(Sym, comparison.both)) or bool(context.conditions)
    if reaches_zero and names & {"x", "X"} and reading.assumes("x0"):
        given["x", 0] = Fraction(1)
    comparison.points["given"] = comparison.points.get("given", {}) | given


def _assume_indices(comparison: Comparison, context: Context, reading: Reading) -> None:
    free = comparison.both.letters
    conditions = [each for each in context.conditions if each.letters <= free]
    for condition in conditions:
        left, right = condition.sides
        is_case = isinstance(left, Sym) and isinstance(right, Num) and condition.signs == "="
        standing: Standing = "reasonable" if is_case and not is_of_label(condition) else "stated"
        if reading.assumes("condition", condition, standing, condition=text(condition)):
            if is_case:
                comparison.change(lambda expr, case={left: right}: substitute(expr, case))
            else:
                comparison.points["conditions"] = (*comparison.points.get("conditions", ()), condition)
    if not conditions:
        standing = "reasonable" if context.cues & {"diagonal", "general"} == {"diagonal"} else "doubtful"
        for condition in _unstated_cases(comparison, context):
            if reading.assumes("condition", condition, standing, condition=text(condition)):
                comparison.points["conditions"] = (condition,)


def _unstated_cases(comparison: Comparison, context: Context) -> list[Condition]:
    """The i = j, i ≠ j or j ≠ y that a step may be about. Once the notes treat the diagonal apart, it is the rest."""
    first, second, both = comparison.first, comparison.second, comparison.both
    letters = sorted(set(free_indices(both)) & set("ijklcst"))
    label = next((index for symbol in nodes_of(Sym, both) for index in symbol.sub if is_true_class(index)), None)
    has_labels = any(each.name == "y" and each.sub and each != label for each, _ in symbols(second))
    others = [Sym(each) for each in letters if label and each not in label.letters]
    if label and others and not (has_labels or contains(second, Cases)):
        return [Condition((others[0], label), "≠")]
    if has_labels and "c" in letters:  # a line with yᵢ in it is about the true class too
        return []
    if len(letters) != 2 or any(symbol.row for symbol in nodes_of(Sym, both)) or escaped_index(first, second):
        return []
    has_cases = any(each.letters == set(letters) for node in nodes_of(Cases, second) for each in node.conditions)
    by = [node.var for node in nodes_of(Deriv, first)]
    is_hessian = len(by) > 1 and is_weights(*by)
    is_of_a_feature = "x" in names_in(second) and "softmax" not in context.cues and {*letters} - {*free_indices(first)}
    signs = "" if has_cases or is_hessian or is_of_a_feature else "≠" if "diagonal" in context.cues else "=≠"
    return [Condition(tuple(map(Sym, letters)), sign) for sign in signs]


def _matrix_conventions(comparison: Comparison, claim: Claim, reading: Reading) -> None:
    both, context = comparison.both, claim.context
    used = [symbol for symbol, _ in symbols(both)]
    by_vector = any(not getattr(node.var, "sub", ()) for node in nodes_of(Deriv, both))
    is_kept_to: dict[bool, Standing] = {True: "reasonable", False: "doubtful"}
    is_jacobian = isinstance(slope := claim.opening.expr, Deriv) and getattr(slope.body, "name", "") in ("ŷ", "z", "h")
    may_turn = context.layout != "columns" or is_jacobian
    possible: dict[Convention, bool] = {
        "rows_layout": by_vector,
        "entrywise": True,
        "from_one": any(ZERO in symbol.sub for symbol in used),
        "flat": "numpy" in context.cues,
    }
    taken = (
        kind
        for kind, is_possible in possible.items()
        if is_possible and reading.assumes(kind, None, is_kept_to[kind != "rows_layout" or may_turn])
    )
    has_rows = context.orientation > 0 and "X" in context.matrices
    if context.orientation >= 0 and _multiplies_residuals(claim.later.expr):  # most likely, a transpose is lost
        has_rows = context.orientation > 0 or not reading.assumes("columns", None, "doubtful")
    shapes: dict[Sym, Shape] = {Sym("X"): "matrix"} if has_rows else {}
    if "column" in context.cues and any(node.name == "softmax" for node in nodes_of(MatrixCall, both)):
        shapes[Sym("z")] = "column"
    comparison.conventions = Conventions(shapes, frozenset(taken))
    rows = {symbol.row for symbol in used if symbol.name == "y" and symbol.row}
    has_one_order = any(symbol.name == "x" and symbol.row and symbol.sub in rows for symbol in used)  # y⁽ⁱ⁾ and xᵢ⁽ʲ⁾
    if any(len(symbol.indices) == 2 for symbol in used) and reading.assumes(
        "swapped", None, is_kept_to[not has_one_order]
    ):
        comparison.change(_with_indices_swapped)
    for name in sorted({symbol for symbol in used if symbol.name.isupper() and not symbol.indices}, key=text):
        # The rule for a quadratic form is quoted for the sake of XᵀX, which is symmetric.
        forms = (node.body.factors for node in nodes_of(Deriv, both) if isinstance(node.body, Mul))
        is_for_gram = "gram" in context.cues and any(form == (Transpose(form[-1]), name, form[-1]) for form in forms)
        has_data = names_in(both) & set("yY") and any(left == name and is_weights(w) for left, w in products_in(both))
        is_said = "symmetric" in context.cues and not has_data  # the word is about AᵀA, if A has the data
        is_covariance = name.name in ("V", "Ω") and Pow(name, Neg(ONE)) in nodes_of(Pow, both)
        standing = "stated" if is_covariance else is_kept_to[is_said or is_for_gram]
        if name.name not in {*"XYIJLNMKC", *limit_names(both)} and reading.assumes(
            "symmetric", name, standing, name=name.name
        ):
            symmetric = Div(Add((name, Transpose(name))), TWO)
            comparison.change(lambda expr, name=name, value=symmetric: put_in(expr, {name: value}))
    if has_matrices(both) and reading.assumes("transposed", None, "doubtful"):
        comparison.second = Transpose(comparison.second)
    for side, other in (("first", comparison.second), ("second", comparison.first)):
        for index in set(free_indices(other)) - set(free_indices(getattr(comparison, side))):
            if (
                index in "jk"
                and not free_indices(getattr(comparison, side))
                and reading.assumes("entry", side, "doubtful", index=index)
            ):
                setattr(comparison, side, Entry(getattr(comparison, side), (Sym(index),)))


def _multiplies_residuals(expr: Expr) -> bool:
    return any(
        left == Sym("X") and isinstance(right, Add) and names_in(right) & {"y", "Y"} and not free_indices(right)
        for left, right in products_in(expr)
    )


def _with_indices_swapped(expr: Expr) -> Expr:
    if isinstance(expr, Sym) and len(expr.indices) == 2:
        return replace(expr, row=(), sub=expr.indices[::-1])
    return expr.map(_with_indices_swapped)
