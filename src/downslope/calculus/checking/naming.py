"""Finds which names are functions, and gives the usual tree to those of the notes' own: dz, E_(w,b), ŵ, Δw, J′(θⱼ)."""

import re
import unicodedata
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

from downslope.calculus.checking.customs import (
    ANY_COST,
    PARAMETERS,
    SHARES,
    VARIANCE,
    is_cost,
    is_weights,
    names_in,
    products_in,
    unsigned,
)
from downslope.calculus.checking.statements import Statement, cues_in
from downslope.calculus.expression.alphabet import ACCENTS, GREEK, fold
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import (
    ONE,
    ONES,
    PROBABILITY,
    ZERO,
    Add,
    Apply,
    Call,
    Deriv,
    Dots,
    E,
    Entry,
    Expr,
    Gradient,
    MatrixCall,
    Mul,
    Neg,
    Num,
    Pow,
    Prime,
    Stack,
    Sym,
    Transpose,
    indicator,
    mul,
    nodes_of,
)
from downslope.calculus.parsing.notation import Notation

_SHORTHAND = re.compile(r"d(?:(?P<of>\w+?)_?d)?_?(?![JL])(?P<by>[^\W\d_]+)_?(?P<index>\d+|[ijk])?")
_ESTIMATE = re.compile(rf"(?i)(?:{ACCENTS['hat']}|{ACCENTS['tilde']}|_(?:o?ls|mle?|map|opt|ridge|λ|hat))+")
_ALIASES = {
    "x": re.compile("x_(?:b|aug|train|input)"),
    "X": re.compile("X_(?:b|aug|train|input)"),
    "y": re.compile("[yY]_(?:true|actual|label|target|real|train|obs)"),
    "ŷ": re.compile("Ŷ|[yY]_?(?:hat|model|fit|pred(?:ict(?:ed|ion))?)"),
}
_BASES = {"φ": "x", "ϕ": "x", "Φ": "X"}
_ONE_HOT = Stack("#k", None, None, indicator(Sym("#k"), "=", Sym("y")))
_CLASSES = (Sym("j"), Sym("k"))
_BARE_SCORES = re.compile(r"e\^\{?i\}? *(?:\} *\{|/) *(?:\\sum|Σ)_\{?([jk])[^e\n]{0,20}e\^\{?\1(?![\w\\])")
_HEAD = re.compile(
    r"(?:\\(?:text|math[a-z]+|operatorname|boldsymbol|cal|rm) *)?[{ ]*"
    r"\\?([^\W\d_]\w*?)[} ]*(?:_(?:\{[^=]*\}|\\?\w+))?[} ]*"
)
# A left side such as Xw, Iw, mb or xy is a product, and no name that is being defined.
_NO_FUNCTION = re.compile("sum|rank|dim|det$|ln|log(?![a-z]{2})|(?:[xy]|tr|[AX]+[A-Za-z]|[HIKW][wxyX]|[wmn][xb]|xy)$")
_PARAMETERS = re.compile(r"(?:\\left)?\((?:[^()+*/|=-]|\([ijk]\))*\)(?:_\{?[a-z]\}?)?")
_OF_ONE_SAMPLE = re.compile(
    r"(?<!\d)(π|(?<=\\)pi|(?<![A-Za-z])p) *(?:\\left)?\([^-+()|=]*x(?:[^-+()|=]|\(i\))*\)(?!\^\{?2)"
)
_MODEL_CALL = re.compile(
    r"(?<![A-Za-z\\])(?:h(?=_\{?(?:\\theta|θ) *\}? *(?:\\left)?\( *[x{])"
    r"|[fghpqs](?=_\{?[ijkn]\}?\((?:\\theta|\\beta|[θβwz])\))|[fghpruz](?=\((?:\\theta|\\beta|[θβw])\))"
    r"|[spμ](?='\(\\?\w+\))|P(?=\([xz]_\{?[ijk]\}?\))|[fpsS](?=\((?:\\[a-z]+ *)?\{?[xz]\}?\)_))"
)
_DIFFERENTIALS = frozenset(f"d{letter}" for letter in "wbzaWZA")
_COST_CALL = re.compile(
    r"(?<![A-Za-z\\])([JLEFSCRQlℓ]|[A-Z]{3}|[A-Za-z]*(?:[Cc]ost|[Ll]oss|[Ee]ntropy)|[Vv]ar|[Cc]ov|H|CE)\}?(?:\\left)?\((?=[^()+*/|-]*\)|h|(?:[yY]|\\theta)[^+*/|-]*?,)"
)


@dataclass(frozen=True)
class Naming:
    families: frozenset[str]
    """The letters that take an index somewhere."""
    prefixes: frozenset[Expr]
    """Those that are a part of the name after them."""
    has_two_omegas: bool
    """Whether the weights are ω in some places and w in others."""
    estimates_by_b: bool
    """Whether b₀ and b₁ are the fitted β₀ and β₁."""
    has_basis: bool
    """Whether the weights multiply φ(x), which then is the features as x is elsewhere, or Φ takes the place of X."""
    has_softmax: bool
    has_bare_scores: bool
    """Whether a softmax is written eⁱ / Σⱼ eʲ, with each index in place of its score."""
    scores: str
    """The letter in a softmax's exponents."""
    has_hatted_labels: bool = False
    """Whether ŷ is what was observed: there is no y, and a model's output is taken from it."""
    distinct: frozenset[str] = frozenset()
    """Names such as β̂, if some formula sets them against the usual one."""

    @classmethod
    def of(cls, written: str, statements: list[Statement], trees: list[Expr]) -> "Naming":
        heads = (each.formulas[0].text for each in statements if each.formulas[1:])
        prefixes = "Δd" if any(re.fullmatch(r"d(?: +\\?|\\)\w+\S*", head) for head in heads) else "Δ"
        counters = "ijk" + "".join(re.findall(r"\\sum_\{?([a-z])(?![a-z])", written))
        families = re.findall(rf"(\w)\}}?(?:\^\{{\(i\)\}})?_\{{?[{counters}](?![a-z])", written)
        families += [each.name for each in nodes_of(Sym, *trees) if any(text(at) in counters for at in each.sub)]
        families += re.findall(r"(\w)\}? *= *(?:\\\w+\{|\\)?[Ss]oftmax", written)
        maths = " ".join(formula.text for each in statements if each.formulas[1:] for formula in each.formulas)
        omegas = all(re.search(pattern, maths) for pattern in (r"ω|\\omega", r"(?<![A-Za-z])w(?![a-z])"))
        has_softmax, has_bare_scores = "softmax" in cues_in(written), bool(_BARE_SCORES.search(written))
        scores = next(iter(re.findall(r"e\^\{(\w)_", written)), "z")
        by_b = {Sym(name, (index,)) for name in "bβ" for index in (ZERO, ONE)} <= set(nodes_of(Sym, *trees))
        marks = frozenset(map(Sym, prefixes))
        by_basis = (left for left, right in products_in(*trees) if getattr(right, "name", "") in _BASES)
        has_basis = any(isinstance(left, Transpose) and is_weights(left) for left in by_basis)
        has_basis |= "X" not in names_in(*trees) and any(
            a == Sym("Φ") and is_weights(b) for a, b in products_in(*trees)
        )
        naming = cls(frozenset(families), marks, omegas, by_b, has_basis, has_softmax, has_bare_scores, scores)
        residuals = ({getattr(unsigned(term), "name", "") for term in node.terms} for node in nodes_of(Add, *trees))
        is_observed = any("ŷ" in each and each & {"f", "h"} for each in residuals) and "y" not in names_in(*trees)
        naming = replace(naming, has_hatted_labels=is_observed)
        groups = (node.children for node in (*nodes_of(Add, *trees), *nodes_of(Mul, *trees)))
        bare = (set(map(unsigned, group)) for group in groups)
        distinct = (
            each.name
            for group in bare
            for each in group
            if isinstance(each, Sym) and naming._name(each) in group - {each}
        )
        return replace(naming, distinct=frozenset(distinct))

    def usual(self, expr: Expr) -> Expr:
        for at, (mark, symbol) in enumerate(pairwise(expr.factors) if isinstance(expr, Mul) else ()):
            if mark in self.prefixes and isinstance(symbol, Sym):
                joined = replace(symbol, name=text(mark) + symbol.name)
                return self.usual(mul((*expr.children[:at], joined, *expr.children[at + 2 :])))
        match expr:
            case Sym(name):
                return expr if name in self.distinct else self._name(expr)
            case Apply(name, "", [Sym("x") as sample]) if name in _BASES and self.has_basis:
                return sample
            case Pow(base, Sym("i" | "j" | "k", (), ()) as index) if base == E and self.has_bare_scores:
                return Pow(E, Sym("z", (index,)))
            case Deriv(Sym("i" | "j" | "k", (), ()) as index, body) if self.has_bare_scores:
                return Deriv(Sym("z", (index,)), self.usual(body))
            case Gradient(Sym(""), Sym() as weights) if is_weights(weights):  # ∇θ, as dθ is, is the cost's gradient
                return Gradient(self.usual(weights), ANY_COST)
            case Gradient(Sym(""), Mul([Sym() as weights, Sym("h" | "α" | "η") as rate])) if is_weights(weights):
                return Mul((Gradient(self.usual(weights), ANY_COST), rate))
            case Apply(args=args) if VARIANCE in args:  # L(β, σ²) is a function of σ
                return self.usual(replace(expr, args=tuple(Sym("σ") if arg == VARIANCE else arg for arg in args)))
            case Entry(Call("sigmoid", Mul() as scores), (index,)) if index in _CLASSES:
                return Entry(MatrixCall("softmax", self.usual(scores)), (index,))
            case Entry(Call("sigmoid", Sym(_, (), ()) as scores), (index,)) if self.has_softmax or index in _CLASSES:
                return MatrixCall("softmax", replace(scores, sub=(index,)))  # σ(z)ₖ
            case Apply(name, label, args) if Dots() in args and set(args) != {Dots()}:  # J(θ₀, …, θₙ) is J(θ)
                whole = (
                    Sym(arg.name) if isinstance(arg, Sym) else arg for arg in map(self.usual, args) if arg != Dots()
                )
                return Apply(name, label, tuple(dict.fromkeys(whole))) if not name.startswith(PROBABILITY) else expr
            case Entry(Apply(name, _, args), place) if all(isinstance(arg, Sym) for arg in args):  # s(x)ₖ is sₖ
                rows = (arg.row for arg in args if isinstance(arg, Sym) and arg.name == "x")
                return Sym(name, place, next(rows, ()))
            case Mul([Sym("D", (by,)), Sym(sub=(_,)) as share]) if share.name in SHARES:  # DⱼSᵢ
                return Deriv(Sym(self.scores, (by,)), share)
            case Entry(unit, place) if unit == E:  # a bold e with a subscript is not Euler's
                return self._name(Sym("e", place))
            case Mul([Sym("onehot" | "one_hot" | "OneHot"), Sym("y")]):
                return _ONE_HOT
            case Entry(Num(0 | 1) as entry, (Sym(),)):  # 0ₚ and 1ₙ give their length
                return ONES if entry == ONE else entry
            case Pow(Apply(_, _, [Sym("x", (), ()) as sample]) as call, Sym("i", (), ()) as row):  # h(x)⁽ⁱ⁾
                return replace(call, args=(replace(sample, row=(row,)),))
            case Pow(Sym("x", (Sym("i"),) as row, ()), Sym("j" | "k", (), ()) as feature):
                return Sym("x", (feature,), row)
            case Add([Sym("E" | "I", (), ()), Neg(Sym("y" | "Y" | "h") | Apply("h") as rest)]):
                return Add((ONE, Neg(self.usual(rest))))  # a vector of ones
            case Prime(Apply(cost, _, [Sym(sub=[_]) as weight])) if is_cost(cost) and weight.name in PARAMETERS:
                return Deriv(weight, Sym(cost))
        return expr.map(self.usual)

    def _name(self, symbol: Sym) -> Expr:
        if symbol.name == "e" and symbol.sub[:1] == (Sym("y"),):
            return self._name(Sym("e_y", symbol.sub[1:]))
        if symbol.sub == (Sym("y"), Sym("i")):  # p_{yi} is the share of sample i's class
            return replace(symbol, sub=(Sym("y", (Sym("i"),)),))
        if symbol.name == ONES.name and _tag(symbol) in ("m", "n", "N"):  # its length
            return replace(symbol, sub=())
        if symbol.name in ("𝟏_y", "e_y", "onehot_y"):
            return indicator(symbol.sub[0], "=", Sym("y")) if symbol.sub else _ONE_HOT
        if is_cost(symbol.name) and len(symbol.sub) > 1 and (tag := _tag(symbol)).isupper():
            return Sym(f"{symbol.name}_{tag}", row=symbol.row)
        if symbol.name == "y" and symbol.sub[1:]:  # y_{true, i}
            tag = _tag(replace(symbol, sub=symbol.sub[:1]))
            if re.fullmatch("p|[a-z]{3,}", tag):
                return self._name(replace(symbol, name="ŷ" if tag == "p" else f"y_{tag}", sub=symbol.sub[1:]))
        if symbol.name == "S" and (tag := _tag(symbol)) in ("r", "e", "E"):  # of the residuals
            return Sym(f"SSE_{tag}")
        if symbol.name == "b" and symbol.sub and self.estimates_by_b:
            return replace(symbol, name="β", spelling="")
        if symbol.name in ("μ_x", "μ_y"):
            return Sym(unicodedata.normalize("NFC", symbol.name[-1] + ACCENTS["bar"]))
        if symbol.name in _BASES and self.has_basis:
            return replace(symbol, name=_BASES[symbol.name], spelling="")
        if symbol.name == "ŷ" and self.has_hatted_labels:
            return replace(symbol, name="y", spelling="")
        if symbol.name == "ω" and self.has_two_omegas:
            return replace(symbol, name="w", spelling="")
        if alias := next((name for name, spellings in _ALIASES.items() if spellings.fullmatch(symbol.name)), None):
            return replace(symbol, name=alias, spelling="")
        if symbol.name in ("x", "X") and symbol.sub[:1] == (Sym("b"),):  # with a 1 for the bias
            return replace(symbol, sub=symbol.sub[1:])
        family, _, label = symbol.name.partition("_")
        if family in ("D", "grad") and (by := label or _tag(symbol)) in PARAMETERS | set("mca"):
            return Deriv(Sym(by), ANY_COST)
        is_family = family in self.families or (not family.isascii() and label in ("c", "y"))
        if len(label) == 1 and label != "x" and is_family and family not in ("μ", "σ") and not symbol.sub:
            return Sym(family, (Sym(label),), symbol.row)
        if symbol.name in ("x", "X", "w", "W") and re.fullmatch(r"\d\d", digits := _tag(symbol)):
            return replace(symbol, sub=tuple(Num(Fraction(digit)) for digit in digits))  # x_{12} is in row 1
        if len(symbol.sub) == 2 and set(map(text, symbol.sub)) <= set("xyXY"):
            return Sym(f"{symbol.name}_{_tag(symbol).lower()}")
        if (found := _SHORTHAND.fullmatch(symbol.name)) and len(by := GREEK.get(found["by"], found["by"])) == 1:
            index = found["index"] or ""
            place = (Num(Fraction(index)) if index.isdigit() else Sym(index),) if index else ()
            body = Sym(found["of"]) if found["of"] and not is_cost(found["of"].upper()) else ANY_COST
            return Deriv(Sym(by, place + symbol.sub, symbol.row), body)
        arguments = tuple(self.usual(each) for each in symbol.sub)
        if is_cost(symbol.name) and is_weights(*arguments):
            return Apply(symbol.name, "", tuple(each for each in arguments if isinstance(each, Sym)))
        letters = unicodedata.normalize("NFD", symbol.name)
        if letters[:1] in PARAMETERS and _tag(symbol) in ("LS", "OLS", "ML", "RR", "λ"):
            symbol = replace(symbol, sub=())
        if letters[:1] in PARAMETERS | {"x", "X", "σ", "α"} and _ESTIMATE.fullmatch(letters[1:]):
            return replace(symbol, name=letters[0])
        return symbol


def _tag(symbol: Sym) -> str:
    """Its subscript, as a word."""
    return "".join(map(text, symbol.sub)).replace(" · ", "")


def notation_of(found: list[Statement]) -> Notation:
    """The notation of the whole file, with the names that stand on the left of its definitions."""
    maths = [each for each in found if not each.aside and each.formulas[-1].relation]
    joined = fold("\n".join(formula.text for statement in maths for formula in statement.formulas))
    functions, defined = set(_COST_CALL.findall(joined)), set()
    for statement in found:
        for place, formula in enumerate(statement.formulas[:-1]):
            written = fold(formula.text)
            before_bracket = re.split(r"(?<!_)(?<!_\{)(?:\\left)?\(", written, maxsplit=1)[0]
            bracket = written.removeprefix(before_bracket)
            head = _HEAD.fullmatch(before_bracket)
            if not head or head[1] in SPELLINGS or written.startswith(r"\hat"):
                continue
            if _NO_FUNCTION.match(head[1]) and written != "y(x)":  # that is left only where y is taken at other points
                continue
            name = GREEK.get(head[1], "Σ" if head[1] == "Sigma" else head[1])
            if _PARAMETERS.fullmatch(bracket) and (place == 0 or len(name) == 1):
                functions.add(name)
            elif not bracket and not formula.relation:
                defined.add(name)
    functions |= {GREEK.get(name, name) for name in _OF_ONE_SAMPLE.findall(joined)}
    functions |= set(_MODEL_CALL.findall(joined))
    if defined & _DIFFERENTIALS or re.search(r"(?:\\alpha|α) *(?:\\cdot|\*)? *d[wWb](?![A-Za-z])", joined):
        defined |= _DIFFERENTIALS
    # e is a variable in ∂f/∂e and ∂²f/∂e², but not in ∂e^z/∂z.
    is_residual = "e" in defined or re.search(r"(?<![A-Za-z])e(?:'|\^\{?(?:T|\\top|\(i\)))", joined)
    euler = not is_residual and not re.search(r"(/ ?d|∂|\\partial |\{d) ?e\b(?!\^(?!\{?[23]\}?(?![\w \\])))", joined)
    tags = [int(number) for number in re.findall(r"(?m)(?<![_^}])\{(\d{1,3})\}$", joined)]
    notation = Notation.of(joined, functions=functions, defined=defined - functions, matrices=True)
    return replace(notation, euler=euler, closing_tags=len(tags) > 2 and tags == sorted(set(tags)))
