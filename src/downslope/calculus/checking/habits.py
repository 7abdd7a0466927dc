"""What a whole file says about its own notation, gathered before any one line is read."""

import re
from contextlib import suppress
from dataclasses import replace

from downslope.calculus.checking.statements import Statement
from downslope.calculus.expression.alphabet import GREEK, fold
from downslope.calculus.expression.errors import ParseError
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.expression.tree import Expr
from downslope.calculus.parsing.notation import Notation
from downslope.calculus.parsing.parser import parse

_HEAD = re.compile(r"\\?(?:(?:text|mathrm|mathit|mathcal|operatorname)\{)?([^\W\d_]\w*?)\}?(?:_(?:\{[^{}]*\}|\\?\w+))?")
_PARAMETERS = re.compile(r"(?:\\left)?\((?:[^()+*/-]|\([ijk]\))*\)")


def notation_of(found: list[Statement]) -> Notation:
    """The notation of the whole file, with the names that stand on the left of its definitions."""
    functions: set[str] = set()
    defined: set[str] = set()
    for statement in found:
        for place, formula in enumerate(statement.formulas[:-1]):
            written = fold(formula.text)
            before_bracket = re.split(r"(?:\\left)?\(", written, maxsplit=1)[0]
            bracket = written.removeprefix(before_bracket)
            head = _HEAD.fullmatch(before_bracket)
            if not head or head[1] in SPELLINGS or head[1] == "sum":
                continue
            name = GREEK.get(head[1], head[1])
            if _PARAMETERS.fullmatch(bracket) and (place == 0 or len(name) == 1):
                functions.add(name)
            elif not bracket and not formula.relation:
                defined.add(name)
    maths = [each for each in found if not each.aside and (len(each.formulas) > 1 or each.formulas[0].relation)]
    joined = "\n".join(formula.text for statement in maths for formula in statement.formulas)
    # e is a variable in ∂f/∂e and ∂²f/∂e², but not in ∂e^z/∂z.
    euler = "e" not in defined and not re.search(r"(/ ?d|∂|\\partial |\{d) ?e\b(?!\^(?!\{?[23]\}?(?![\w \\])))", joined)
    return replace(Notation.of(joined, functions=functions, defined=defined - functions), euler=euler)


def readable(found: list[Statement], notation: Notation) -> list[Expr]:
    """Every formula that can be read, as it is usually read."""
    trees: list[Expr] = []
    for formula in (formula for statement in found if not statement.aside for formula in statement.formulas):
        with suppress(ParseError):
            trees.append(parse(formula.text, notation=notation))
    return trees
