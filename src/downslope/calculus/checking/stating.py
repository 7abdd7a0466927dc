"""Takes in the equations that are no claims: definitions, descriptions, values and updates."""

import re
from dataclasses import replace
from functools import partial

from downslope.calculus.checking import equations
from downslope.calculus.checking.abbreviations import spelled_out
from downslope.calculus.checking.context import Context, Meaning
from downslope.calculus.checking.customs import (
    DATA,
    LIKELIHOODS,
    PARAMETERS,
    SHARES,
    VARIANCE,
    count_logarithms,
    has_product,
    is_cost,
    is_exponential,
    is_logarithm,
    is_of_label,
    is_whole_cost,
    names_in,
)
from downslope.calculus.checking.defining import define, defines_again, is_head, is_new_name, takes_the_logarithm
from downslope.calculus.checking.expanding import is_bare_likelihood, names_under, written_out
from downslope.calculus.checking.inferring import record
from downslope.calculus.checking.progress import Progress
from downslope.calculus.checking.readings import Line
from downslope.calculus.checking.statements import Formula, is_shape
from downslope.calculus.checking.updates import as_update, judge_update
from downslope.calculus.expression.alphabet import fold
from downslope.calculus.expression.names import INDEX_LETTERS, free_indices, has_name, symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    PROBABILITY,
    UNNAMED,
    ZERO,
    Add,
    Apply,
    Call,
    Deriv,
    Div,
    Dots,
    E,
    Expr,
    Gradient,
    Matrix,
    MatrixCall,
    Mul,
    Neg,
    Pow,
    Prime,
    Sym,
    Transpose,
    contains,
    nodes_of,
    swap,
    walk,
)
from downslope.messages import Message

_LISTING = re.compile(
    r"\\begin|\\\{|\\[lcv]?dots|\.\.\.|…|^[(\[].*[,;].*[)\]]|\\mathbb|\\infty|∞|^\\max_|^(?:\\\w+\{)?[A-Za-z]+\}?$"
)
_USUAL_FUNCTIONS = (*SHARES, "g", "φ", "ϕ")
_WORD = re.compile("[A-Za-z]{4,}")
_SET_AS_WORDS, _WORDS = re.compile(r"\\text|[\u3400-\u9fff]"), re.compile(r".*(?:[A-Za-z][a-z]{3}|[\u3400-\u9fff]).*")


def states_something(work: Progress, opening: Line, formula: Formula, is_last: bool) -> bool:
    """Takes `opening = formula` as an update, a value or a definition. False if it is rather a claim."""
    head, line, context = opening.expr, work.notes.line(formula), work.context
    if line and (update := as_update(head, line, context)):
        target, value = update
        work.outcomes = [each for each in work.outcomes if each.kind != "stated" or each.formula != value.formula]
        record(work, [value], partial(judge_update, work.judge, target))
        work.chain = [Line(replace(formula, relation=":="), value.trees)]
        return True
    if line and (solved := _solved_for_function(head, line))[0] != head and _is_function_or_cost(solved[0]):
        head, line = solved
        if not is_new_name(head, work.context) or _only_describes(work, head, line, formula):
            return False
        define(work, head, line)
        work.chain = [opening]
        return True
    if line and head == VARIANCE and (held := equations.best_variance(work, line)):
        work.outcomes.append(held)
        work.chain = [line]
        return True
    if not is_head(head, work.context):
        return False
    if line and isinstance(head, Sym) and head.name.isupper() and head.sub == (Sym("i"), Sym("i")):  # Sᵢᵢ = …
        head, line = Sym(head.name), line.with_tree(MatrixCall("diag", line.expr))
    if (
        line
        and is_cost(head.name)
        and not is_last
        and getattr(line.expr, "name", "") == head.name
        and not context.find(head)
    ):
        work.open(line)  # L(ŷ, y) = L(a, y) = …
        return True
    if line and _log_odds_of(line.expr) == head:  # logit p = ln(p / (1 − p)), with the logit set as a word
        work.chain = [line]
        return True
    if line and isinstance(head, Apply) and _says_what_the_argument_is(head, line.expr):
        return False
    is_one_case = any(is_of_label(each) and each.sides[1:] != head.children for each in context.conditions)  # not J₁
    if line and head.name not in DATA and is_one_case and not context.find(head):
        work.note(formula, Message("check.read_case", name=text(head)))
        work.chain = [line]
    elif _only_describes(work, head, line, formula):
        work.note(formula, Message("check.read_description", name=text(head)))
        if line and (noise := _noise_in(head, line.expr)) and not context.find(noise):
            define(work, noise, line.with_tree(Add((head, Neg(swap(line.expr, noise, ZERO))))))
        if _lists_particular_entries(head, formula):
            work.state(unread_matrices=context.unread_matrices | {head.name})
        work.is_open = True
    elif line is None:
        is_new = not context.find(head) and head.name not in DATA | PARAMETERS
        if is_new and is_last:  # a step that needs it will say so
            work.note(formula, Message("check.read_unread_definition", name=text(head)))
        else:
            work.read(formula)
        if is_new:
            define(work, head, None)
        work.is_open = True
    elif not has_name(line.expr):
        return _gives_value(work, head, line)
    elif context.find(head):
        return defines_again(work, head, opening, line)
    elif head in walk(line.expr) and work.holds(opening, line):  # A = (A + Aᵀ)/2 + (A − Aᵀ)/2
        return False
    elif meant := _meant_by(head, line.expr, context, work.statement.cues):
        work.note(formula, Message("calculus.read_as", written=text(head), meaning=text(meant)))
        work.state(meanings=(*context.meanings, Meaning(head, line.with_tree(meant))))
        work.chain = [opening.with_tree(meant)]
        return False
    elif head.name in LIKELIHOODS and count_logarithms(line.expr) and (likelihood := _likelihood(context)):
        return takes_the_logarithm(work, head, line, of=likelihood)
    elif (head.name == "ȳ" and names_in(line.expr) & PARAMETERS and "x̄" in line.expr.letters) or (
        isinstance(head, Sym) and equations.is_solution(head, line.expr, context)
    ):  # ȳ is the mean still
        return False
    else:
        is_second_name = not is_last and is_new_name(line.expr, work.context) and _may_be_defined(work, line.expr)
        define(work, head, line)
        work.chain, work.is_open = [line], is_second_name
    return True


def _meant_by(head: Sym | Apply, claimed: Expr, context: Context, cues: frozenset[str]) -> Expr | None:
    """What a name stands for by custom, so that a formula for it is a claim: g, H, J or P(y = 0 | x)."""
    if isinstance(head, Apply):
        is_bernoulli = any("y" in names_in(power.exponent) for power in nodes_of(Pow, claimed) if power.base != E)
        return context.from_positive_class(head) if head.name != PROBABILITY or is_bernoulli else None
    if contains(claimed, Deriv):
        return None
    cost = next(iter(context.costs()), None)
    if cost and names_in(claimed) & {"x", "X"} and (weights := equations.parameters_of(cost, context)):
        if head == Sym("g") and "gradient" in cues and "y" in names_in(claimed) and not weights[1:]:
            return Gradient(weights[0], cost)
        if head == Sym("H") and "hessian" in context.cues:
            return Gradient(weights[0], Gradient(weights[0], cost))
        if head.name == "H" and len(head.sub) == 2 and names_in(*head.sub) <= INDEX_LETTERS:
            one, other = (replace(weights[0], sub=(index,)) for index in head.sub)
            return Deriv(one, Deriv(other, cost)) if "hessian" in context.cues else None
    shares = sorted(names_in(claimed) & {*SHARES})
    if head.name == "J" and shares and (len(head.sub) == 2 or (not head.sub and contains(claimed, MatrixCall))):
        entry = written_out(context, Sym(shares[0], (Sym("i"),))) or ZERO
        if len(scores := names_in(*filter(is_exponential, walk(entry))) - INDEX_LETTERS) == 1:
            return Deriv(Sym(min(scores), head.sub[1:]), Sym(shares[0], head.sub[:1]))
    return None


def _likelihood(context: Context) -> Sym | Apply | None:
    """The latest cost, if it is a product over the samples."""
    return next((cost for cost in context.costs()[:1] if is_bare_likelihood(context, cost)), None)


def _solved_for_function(left: Expr, right: Line) -> tuple[Expr, Line]:
    """−ln L = … as L = exp(−…)."""
    if not (isinstance(left, Neg) or is_logarithm(left)):
        return left, right
    undo = Neg if isinstance(left, Neg) else partial(Call, "exp")
    trees = {undo(tree): notes for tree, notes in right.trees.items()}
    return _solved_for_function(left.children[0], Line(right.formula, dict(trees.items())))


def _is_function_or_cost(expr: Expr) -> bool:
    return isinstance(expr, Apply) or is_whole_cost(expr) or expr == Sym("H")


def _says_what_the_argument_is(head: Apply, value: Expr) -> bool:
    """As g(z) = g(θᵀx) and σ(z) = 1/(1 + e^(−θᵀx)) do."""
    is_written_out = head.name in ("σ", "g") and head.args == (Sym("z"),) and names_in(value) & {"z", "x"} == {"x"}
    return is_written_out or (isinstance(value, Apply) and value.name == head.name)


def only_names_something(work: Progress, left: Formula) -> bool:
    """Whether the left side of an equation is words, or a function that only this line has, as rank(X) is."""
    if error := work.notes.error(left):
        is_call = error.cause.key == "calculus.unknown_function" and re.fullmatch(r"\w+\([^()]*\)", left.text)
        is_call = is_call or (error.cause.key == "calculus.expectation" and re.fullmatch(r"[^-+=]*\]", left.text))
        return bool(is_call or not re.search("[A-Za-z0-9α-ω]", left.text))
    return is_in_words(work, left) and not work.notes.is_mentioned_again(left)


def is_in_words(work: Progress, formula: Formula) -> bool:
    """As "error × input" is, where neither is a name that the notes calculate with."""
    if not (line := work.notes.line(formula)) or not _SET_AS_WORDS.search(formula.text):
        return False
    known = {name for each in work.chain for name in names_in(each.expr) | names_under(work.context, each.expr)}
    words = {name for name in names_in(line.expr) - known if _WORDS.fullmatch(name) and not is_cost(name)}
    words = {name for name in words if not work.context.find(Sym(name))}
    return bool(words) and words == names_in(line.expr)


def _may_be_defined(work: Progress, name: Sym | Apply) -> bool:
    """In h(x) = g(z) = …, g is defined here, unless it is further down."""
    return isinstance(name, Sym) or not work.notes.is_defined_somewhere(name)


def _only_describes(work: Progress, head: Sym | Apply, line: Line | None, formula: Formula) -> bool:
    """X = [x₁, …, xₘ] says what X is made of, ŷ = P(y = 1 | x) what ŷ is for, and y = Xβ + ε whence y comes."""
    if line is None:
        return bool(_LISTING.search(formula.text)) and not work.context.find(head)
    if formula.relation == ":=" and head.name in PARAMETERS and isinstance(line.expr, Sym):
        return True  # a starting point
    if head.name in ("x", "X") and head in dict(symbols(line.expr)):
        return True  # a feature is scaled
    if head.name in DATA | PARAMETERS and is_shape(formula):
        return True  # y = n × 1 vector of prices
    words = line.expr.factors if isinstance(line.expr, Mul) else (line.expr,)
    if all(isinstance(word, Sym) and _WORD.fullmatch(word.name) and not work.context.find(word) for word in words):
        return not is_cost(head.name)  # b = intercept
    is_listing = contains(line.expr, Matrix) or bool(re.search("(?<![+−] )…", text(line.expr)))
    if is_listing and not contains(line.expr, Deriv) and getattr(line.expr, "name", "") != "diag":
        is_own = head.name in DATA | PARAMETERS | INDEX_LETTERS
        is_own |= head.name.lower() in map(str.lower, names_in(line.expr))
        return is_own or not written_out(work.context, line.expr)
    lacking = (use for use in nodes_of(Apply, line.expr) if is_cost(head.name) and not work.context.find(use))
    is_given = any(map(work.notes.is_defined_somewhere, lacking))  # further down
    return _noise_in(head, line.expr) is not None or (work.has_undefined_probability(line.expr) and not is_given)


def _lists_particular_entries(head: Sym | Apply, formula: Formula) -> bool:
    """D = [0, 1, …, 1] says what the entries are, where z = [z₁, …, zₖ] only names them."""
    names_them = re.search(rf"(?i)(?<![a-z]){re.escape(head.name)}\}}? *[_^]", fold(formula.text))
    return "\\begin" in formula.text and isinstance(head, Sym) and not (names_them or head.name in DATA | PARAMETERS)


def _gives_value(work: Progress, head: Sym | Apply, line: Line) -> bool:
    context, is_mention = work.context, work.statement.introduced
    if context.find(head):
        is_supposed = (is_mention or (head.name == "y" and line.expr in (ZERO, ONE))) and not work.holds(
            work.chain[0], line
        )
        if is_supposed:
            work.note(line.formula, Message("check.read_description", name=text(head)))
        return is_supposed
    is_other_label = head.name in ("y", "t") and line.expr == ZERO
    if free_indices(head) and (is_other_label or (isinstance(head, Apply) and is_mention)):  # I(yᵢ) = 1, in some case
        work.note(line.formula, Message("check.read_description", name=text(head)))
        return True
    if isinstance(head, Apply):
        define(work, head, line)
        return True
    is_root = context.is_solving and equations.is_solution(head, line.expr, context)
    if is_root and (work.premises or not is_mention or work.holds(work.chain[0], line)):
        return False
    work.note(line.formula, Message("check.read_value", name=text(head), value=text(line.expr)))
    work.state(values={**context.values, head: line.expr}, values_are="fresh")
    work.chain = [line]
    return True


def defines_on_the_right(work: Progress, earlier: Line, line: Line) -> bool:
    """(1/m) Σ xᵢ = x̄; and Π P(yᵢ | xᵢ) = Π …, which states the model."""
    if (share := _log_odds_of(earlier.expr)) and is_new_name(share, work.context) and names_in(line.expr) & PARAMETERS:
        define(work, share, line.with_tree(Call("sigmoid", line.expr)))
        return True
    match earlier.expr, line.expr:
        case Mul([Transpose(Sym() as one), other] | [other, Transpose(Sym() as one)]), Sym("I") if one == other:
            work.state(unread_matrices=work.context.unread_matrices | {one.name})  # it is orthogonal
    chances = [each.expr for each in (earlier, line) if work.has_undefined_probability(each.expr)]
    if chances and not contains(work.chain[0].expr, Deriv) and not all(map(_calculates_with_x, chances)):
        work.note(line.formula, Message("check.read_model"))
        return True
    if earlier is work.chain[0] and _only_lists(earlier.expr, line.expr):
        work.note(line.formula, Message("check.read_description", name=text(earlier.expr)))
        return True
    is_claim = earlier is work.chain[0] and isinstance(earlier.expr, Sym)  # or it would have been defined by now
    if not is_claim and (spelled := spelled_out(earlier.expr, line.expr, work.context)):
        define(work, spelled[0], line.with_tree(spelled[1]))
        return True
    if (latest := work.context.meanings[-1:]) and latest[0].line is earlier and _has_placeholder(work, earlier, line):
        define(work, latest[0].head, line)
        return True
    head, under = line.expr, names_under(work.context, earlier.expr)
    if isinstance(earlier.expr, Sym) or not (under and is_new_name(head, work.context)) or head in work.context.values:
        return False
    if head.name in under | {use.name for use in nodes_of(Apply, earlier.expr)} | DATA | PARAMETERS | INDEX_LETTERS:
        return False
    if contains(earlier.expr, (Deriv, Prime)) and head.name not in ("H", "G", "g", "δ"):
        return False
    first_name = next((each.head for each in work.context.meanings if each.line is work.chain[0]), None)
    is_alias = isinstance(first_name, Sym) and isinstance(head, Sym) and not work.unsettled.intersection(work.chain)
    define(work, head, line.with_tree(first_name) if first_name and is_alias else Line(line.formula, earlier.trees))
    return True


def _calculates_with_x(expr: Expr) -> bool:
    """Whether x is a factor, as in a gradient. A model has it only as an argument."""
    return any(getattr(each, "name", "") == "x" for node in nodes_of(Mul, expr) for each in node.factors[-1:])


def _has_placeholder(work: Progress, earlier: Line, later: Line) -> bool:
    """In J = Σ Cost(h, y) = … or J = e₁² + e₂² = …, with no Cost or e defined, the last formula defines J."""
    kept = {use.name for use in nodes_of(Apply, later.expr)} | names_in(later.expr)
    gone = [use for use in walk(earlier.expr) if isinstance(use, Sym | Apply) and use.name not in kept]
    functions = (use for use in gone if isinstance(use, Apply))
    unknown: list[Sym | Apply] = [each for each in functions if is_cost(each.name) or each.name not in _USUAL_FUNCTIONS]
    unknown += [use for use in gone if use.name in ("e", "ε") and use.children]
    is_given = (work.context.find(use) or work.notes.is_defined_somewhere(use) for use in unknown)
    is_of_all_rows = getattr(earlier.expr, "name", "") == PROBABILITY and has_product(later.expr)  # P(y | x) = Π …
    return is_of_all_rows or not (contains(earlier.expr, Deriv) or all(is_given))


def _log_odds_of(expr: Expr) -> Expr | None:
    """The p of ln(p / (1 − p))."""
    match expr:
        case Call("log" | "ln", Div(top, bottom)) if bottom == Add((ONE, Neg(top))):
            return top
    return None


def _only_lists(left: Expr, right: Expr) -> bool:
    """∇J = [∂J/∂w, ∂J/∂b] says what the ∇ is by, x′ = [x; 1] what x′ has, and [y₁; …; yₘ] = … what the data are."""
    entries = getattr(right.arg if isinstance(right, Transpose) else right, "entries", ())
    if isinstance(left, Gradient) and left.var == UNNAMED:
        return bool(entries) and all(isinstance(entry, Deriv) for entry in entries)
    if isinstance(left, MatrixCall) and Dots() in entries:  # softmax(z) = [p₁, …, pₙ]
        return all(isinstance(each, Sym | Dots) for each in entries)
    if isinstance(left, Prime) and isinstance(left.body, Sym):
        return left.body in entries
    return (
        isinstance(left, Matrix)
        and all(isinstance(each, Sym | Dots) for each in left.entries)
        and names_in(left) <= DATA | {"m", "n", "N"}
    )


def _noise_in(head: Sym | Apply, model: Expr) -> Sym | None:
    terms = model.terms if isinstance(model, Add) and head.name in DATA else ()
    return next((term for term in terms if isinstance(term, Sym) and term.name in ("ε", "e", "u")), None)
