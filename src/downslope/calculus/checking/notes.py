"""A learner's notes with every formula parsed, and what can be gathered from the whole of them before any is judged."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from downslope.calculus.checking.context import Context
from downslope.calculus.checking.customs import (
    PARAMETERS,
    cost_of,
    defines_a_cost,
    is_exponential,
    is_of_label,
    is_true_class,
    is_weights,
    is_whole_cost,
    names_in,
    products_in,
)
from downslope.calculus.checking.naming import Naming, notation_of
from downslope.calculus.checking.readings import Line, read_line
from downslope.calculus.checking.statements import Formula, Statement, cues_in
from downslope.calculus.expression.alphabet import fold
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.errors import ParseError
from downslope.calculus.expression.names import INDEX_LETTERS, free_indices, limit_names, substitute, unused_name
from downslope.calculus.expression.tree import (
    TWO,
    UNNAMED,
    Add,
    Apply,
    Cases,
    Condition,
    Deriv,
    Div,
    Expr,
    Matrix,
    Norm,
    Num,
    Pow,
    Sum,
    Sym,
    Transpose,
    add,
    contains,
    nodes_of,
)

_TOTALS = tuple(map(Sym, "ZSD"))
_MATRIX_SET = re.compile(r"\^ *\{(?! *1 *(?:\\times|\*))[^{}]*(?:\\times|\*)(?! *1 *\})")


class Notes:
    def __init__(self, written: str, found: list[Statement]) -> None:
        self.written, self.found = written, found
        self._notation = notation_of(self.found)
        self._as_written = cache(self._parse)
        read = (self._as_written(one) for each in self.found if not each.aside for one in each.formulas)
        self._naming = Naming.of(written, self.found, [line.expr for line in read if isinstance(line, Line)])
        self._parsed = cache(self._in_usual_names)
        self.trees = self.trees_of(each for each in self.found if not each.aside)
        self.names = names_in(*self.trees)
        self._indices = {index for symbol in nodes_of(Sym, *self.trees) for index in symbol.indices}
        self.statements: list[Statement] = []
        """Without those that are only mentioned, and without conditions."""
        self.conditions: list[tuple[Condition, ...]] = []
        """Those that each statement stands under."""
        self._sort_statements()

    def _parse(self, formula: Formula) -> Line | ParseError:
        try:
            return read_line(formula, self._notation)
        except ParseError as error:
            return error

    def _in_usual_names(self, formula: Formula) -> Line | ParseError:
        if isinstance(line := self._as_written(formula), ParseError):
            return line
        return Line(formula, {self._naming.usual(tree): notes for tree, notes in line.trees.items()})

    def line(self, formula: Formula) -> Line | None:
        return line if isinstance(line := self._parsed(formula), Line) else None

    def trees_of(self, found: Iterable[Statement]) -> list[Expr]:
        return [line.expr for each in found for one in each.formulas if (line := self.line(one))]

    def error(self, formula: Formula) -> ParseError | None:
        return error if isinstance(error := self._parsed(formula), ParseError) else None

    def first_context(self) -> Context:
        variables = {node.var for node in nodes_of(Deriv, *self.trees)}
        variables |= {arg for head in self.trees if isinstance(head, Apply) for arg in head.args}
        transposed = {node.arg for node in nodes_of(Transpose, *self.trees)}
        # Notes that write their transposes mean no dot product by Xw.
        matrices = {"X"} if Sym("X") in transposed or (transposed and _orientation(self.trees, 0) > 0) else set()
        sums, declared = Definitions.around(self.trees), 0
        count = sums.limits.get("i", (None, Sym(sums.rows)))[1]
        for left, right in (each.formulas[:2] for each in self.found if len(each.formulas) > 1):
            if right.relation == "∈" and _MATRIX_SET.search(fold(right.text)) and (line := self.line(left)):
                matrices |= names_in(line.expr)
                if line.expr == Sym("X") and (
                    sizes := re.findall(r"(?<![\\a-z])[a-zA-Z](?![a-z])", right.text.partition("^")[2])
                ):
                    declared = 2 * ((Sym(sizes[0]) == count) - (Sym(sizes[-1]) == count))
        mentioned = (line.expr for each in self.found if (line := self.line(each.formulas[0])))
        slopes = list(nodes_of(Deriv, *mentioned))
        cases = {each for listed in self.conditions for each in listed if len(each.letters & set("ijk")) == 2}
        cases = set() if any(each.signs == "≠" for each in cases) else cases
        return Context(
            orientation=_orientation(self.trees, declared),
            sums=sums,
            variables=frozenset(names_in(*variables)),
            cost_variables=self._cost_variables(slopes),
            slopes_by=tuple(dict.fromkeys(node.var for node in slopes if isinstance(node.var, Sym) and node.var.sub)),
            matrices=frozenset(matrices),
            joined=tuple(filter(None, map(self._joined_weights, self.found))),
            denominators=self._denominators(),
            cues=cues_in(fold(self.written)) - {"one_sample", "zero", "general"}
            | {"diagonal" for node in slopes if _is_diagonal(node)}
            | {"label_cases" for listed in self.conditions if any(map(is_of_label, listed))}
            | {"diagonal" for each in cases if each.signs == "="},
        )

    def _cost_variables(self, slopes: list[Deriv]) -> frozenset[str]:
        """What a cost is differentiated by, the letters of an unnamed one, and an α, m or c among one's arguments."""
        by = {var.name for node in slopes if cost_of(node) for var in _variables_of(node)}
        unnamed = names_in(cost.expr) - INDEX_LETTERS - {"λ"} if (cost := self.unnamed_cost()) else set()
        arguments = names_in(*(tree for tree in self.trees if isinstance(tree, Apply) and is_whole_cost(tree)))
        return frozenset(by | (unnamed | arguments & set("αmc")) - {*limit_names(add(self.trees))})

    def _denominators(self) -> dict[Expr, Expr]:
        """The Z of e^(zᵢ)/Z."""
        shares = [each for each in nodes_of(Div, *self.trees) if is_exponential(each.top) and free_indices(each.top)]
        found: dict[Expr, Expr] = {}
        for share in reversed(shares):
            if isinstance(name := share.bottom, Sym) and name in _TOTALS and not self.is_given_somewhere(name):
                own, index = free_indices(share.top)[-1], unused_name(share.top)
                found[name] = Sum(index, None, None, substitute(share.top, {Sym(own): Sym(index)}))
        return found

    def _joined_weights(self, statement: Statement) -> tuple[Sym, Sym] | None:
        """The β and the w of β = (w; b)."""
        left, right = (line and line.expr for line in map(self.line, (statement.formulas * 2)[:2]))
        parts = names_in(right) if right and contains(right, Matrix) and not contains(right, Deriv) else set()
        if isinstance(left, Sym) and is_weights(left) and len(parts) == 2 and "b" in parts and parts <= PARAMETERS:
            return Sym(left.name), Sym(min(parts - {"b"}))
        return None

    def unnamed_cost(self) -> Line | None:
        """A sum of squared errors that stands by itself, as in "we minimise …"."""
        alone = (self.line(each.formulas[0]) for each in self.found if len(each.formulas) == 1)
        mentioned = (line for line in alone if line and not line.formula.relation)
        return next((line for line in mentioned if _is_squared_error(line.expr)), None)

    def has_cue(self, formula: Formula, cue: str) -> bool:
        """Whether the words that lead up to it do."""
        return any(cue in each.cues for each in self.statements if formula in each.formulas)

    def is_mentioned_again(self, formula: Formula) -> bool:
        """Whether another formula has one of its names."""
        line = self.line(formula)
        return bool(line and names_in(line.expr) & names_in(*(tree for tree in self.trees if tree is not line.expr)))

    def is_defined_somewhere(self, use: Sym | Apply) -> bool:
        sides = (each.formulas for each in self.statements if len(each.formulas) > 1)
        heads = (self.line(head) for head, value, *_ in sides if not re.fullmatch(r"[\d.]+", value.text))
        alike = (head.expr for head in heads if head and type(head.expr) is type(use))
        return (use.name, bool(use.children)) in ((getattr(head, "name", ""), bool(head.children)) for head in alike)

    def is_given_somewhere(self, use: Sym | Apply) -> bool:
        """A definition, or a value."""
        heads = (self.line(each.formulas[0]) for each in self.statements if each.formulas[1:])
        return self.is_defined_somewhere(use) or any(head and head.expr == use for head in heads)

    def defines_a_cost_in(self, weights: set[str]) -> bool:
        """Not if each cost plainly has other weights."""
        sides = ([self.line(one) for one in each.formulas[:2]] for each in self.statements if each.formulas[1:])
        pairs = ((head.expr, (body or head).expr) for head, body in sides if head and is_whole_cost(head.expr))
        costs = (names_in(*pair) for pair in pairs if defines_a_cost(*pair))
        return any(not names & PARAMETERS or weights <= names | {"b"} for names in costs)

    def _sort_statements(self) -> None:
        """A condition is in force until the next, but one that ends a line or a sentence is about the chain before."""
        in_force: tuple[Condition, ...] = ()
        cues: frozenset[str] = frozenset()
        opening = since = set_on = trailed = 0
        stated = [each for each in self.found if not each.aside or each.formulas[-1].relation]
        last_on = {each.formulas[0].line: each for each in stated if not each.aside or self._condition(each)}
        for statement in stated:
            cues |= statement.cues
            if condition := self._condition(statement):
                line = statement.formulas[0].line
                before = self.statements[-1].formulas[-1] if self.statements else None
                below = line - before.line if before and before.relation else None
                is_last = self._condition(last_on[line])
                trails = (below == 0 and is_last) or (below is not None and below <= 3 and statement.ends_sentence)
                if trails and not statement.opens_sentence:
                    start = max(opening, trailed)  # "… when i = j, and −pᵢpⱼ when i ≠ j"
                    self.conditions[start:] = [(condition,)] * len(self.conditions[start:])
                    trailed = len(self.conditions)
                    in_force = in_force if condition in in_force else ()
                else:
                    beside = in_force if (since, set_on) == (len(self.statements), line) else ()  # i = k, l ≠ j
                    in_force = (*(each for each in beside if each.letters.isdisjoint(condition.letters)), condition)
                    since, set_on = len(self.statements), line
            elif not statement.aside:
                opening = opening if statement.formulas[0].relation else len(self.statements)
                is_past = opening == len(self.statements) > since or statement.formulas[0].line > set_on + 3
                written = [each.expr for each in map(self.line, statement.formulas) if each]
                is_past &= statement.follows_words or "y" in names_in(*written)
                if is_past and not statement.formulas[0].relation and any(map(is_of_label, in_force)):
                    in_force = ()  # unlike i = j, it would hide slips in all that follows
                if (last := self.line(statement.formulas[-1])) and isinstance(last.expr, Cases):  # it sums up the cases
                    in_force = tuple(each for each in in_force if each not in last.expr.conditions)
                if last and (deltas := {frozenset(each.sub) for each in nodes_of(Sym, last.expr) if each.name == "δ"}):
                    in_force = tuple(each for each in in_force if frozenset(each.sides) not in deltas)  # as δ does
                self.statements.append(replace(statement, cues=cues))
                self.conditions.append(in_force)
                cues = frozenset()

    def _condition(self, statement: Statement) -> Condition | None:
        """i = j, i ≠ j or j = 0; or an inequality or a label that is supposed."""
        if len(statement.formulas) != 2 or (sign := statement.formulas[1].relation) not in "=≠<>≤≥":
            return None
        left, right = (line and line.expr for line in map(self.line, statement.formulas))
        if not (isinstance(left, Sym) and isinstance(right, Sym | Num)):
            return None
        index, label = (right, left) if left.name == "y" else (left, right)
        if sign in "=≠" and index in self._indices - {Sym("y")} and isinstance(index, Sym) and is_true_class(label):
            return Condition((index, label), sign)
        is_index = not left.indices and left in self._indices and left.name not in "mn" and not right.children
        is_index |= left.name in "ij" and isinstance(right, Sym) and not (left.indices or right.indices)
        condition = Condition((left, right), sign)
        return condition if is_index or (statement.aside and (sign in "<>≤≥" or is_of_label(condition))) else None

    def is_carried_on(self, place: int) -> bool:
        """Whether a step comes next, perhaps after some quoted rules."""
        later = self.statements[place + 1 : place + 20]
        following = next((each for each in later if each.formulas[0].relation or not each.introduced), None)
        return following is not None and bool(following.formulas[0].relation)

    def looks_like_a_step(self, place: int) -> bool:
        """Whether a formula with no relation sign stands so close to the last step that it may be meant as more."""
        formula, previous = self.statements[place].formulas[0], self.statements[max(0, place - 1)].formulas[-1]
        below, written = formula.line - previous.line, fold(formula.text)
        if not previous.relation or not re.search(r"[-+*/^]", written) or formula.goal:
            return False
        return below == 1 or (below == 2 and written[0] in "+-*/")


def _is_squared_error(expr: Expr) -> bool:
    """In a Σ, as a norm, or multiplied out."""
    squares = [each for each in nodes_of(Pow, expr) if each.exponent == TWO]
    is_summed = any({"x", "y"} < names_in(total.body) for total in nodes_of(Sum, expr) if total.body in squares)
    norms = (each.base.arg for each in squares if isinstance(each.base, Norm))
    is_norm = any(isinstance(each, Add) and names_in(each) & PARAMETERS for each in norms)
    is_expanded = "X" in names_in(expr) and any((Transpose(y), y) in products_in(expr) for y in map(Sym, "yY"))
    return (is_summed or is_norm or is_expanded) and not contains(expr, Deriv)


def _variables_of(slope: Deriv) -> list[Sym]:
    """∇J(a) is by a."""
    by = slope.body.args if slope.var == UNNAMED and isinstance(slope.body, Apply) else (slope.var,)
    return [var for var in by if isinstance(var, Sym)]


def _is_diagonal(slope: Deriv) -> bool:
    """As ∂pᵢ/∂zᵢ is. Notes that treat it apart mean another entry by another letter."""
    if any(map(is_true_class, slope.var.children)):
        return True
    own = free_indices(slope.var)
    return len(own) == 1 and own == free_indices(slope.body) and not is_weights(slope.var)


def _orientation(trees: list[Expr], declared: int) -> int:
    """Above 0 if X has a sample in each row, as in Xθ and Xᵀ(p − y); below 0 if in each column, as in θᵀX."""
    X, votes = Sym("X"), declared
    pairs = products_in(*trees)
    between = {left for left, right in pairs if right == X} & {right for left, right in pairs if left == Transpose(X)}
    for left, right in (pair for pair in pairs if between.isdisjoint(pair)):  # the W of XᵀWX is no weight
        is_residual = isinstance(right, Add | Sym) and bool(names_in(right) & {"y", "Y"})
        votes += (left == X and is_weights(right)) + (left == Transpose(X) and is_residual)
        votes -= 2 * (X in (right, getattr(left, "arg", None)) and is_weights(left if right == X else right))
    return votes
