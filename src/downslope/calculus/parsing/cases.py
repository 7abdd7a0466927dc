"""Reads a formula that is one LaTeX `cases` environment, as the definition of Huber's loss is."""

import re
from collections.abc import Callable

from downslope.calculus.expression.alphabet import fold
from downslope.calculus.expression.errors import ParseError, error_at, parse_error
from downslope.calculus.expression.tree import Cases, Condition, Expr
from downslope.calculus.parsing.notation import Notation
from downslope.calculus.parsing.parser import parse
from downslope.messages import Message

CASES = re.compile(r"\\begin\{d?cases\}((?:(?!\\(?:begin|end)\{).)*+)\\end\{d?cases\}", re.DOTALL)
_ROW = re.compile(r"\\\\(?:\[[\w. -]*\])?|(?P<case>(?:[^\\]|\\[^\\])+)")
_WORDS = re.compile(r"\\(?:text|textrm|mbox) *\{ *(?:if|for|when|otherwise|else|若|当|如果|时|其他|否则)[ ,.]*\}")
_ORDER = re.compile(r"(?P<at_most><=|≤|\\leq?(?:slant)?(?![a-z]))|(?P<at_least>>=|≥|\\geq?(?:slant)?(?![a-z]))|[<>]")


def parse_with_cases(text: str, notation: Notation, note: Callable[[Message], None]) -> Expr:
    whole = CASES.fullmatch(fold(text))
    if whole is None:
        return parse(text, notation=notation, note=note)
    bare = _WORDS.sub(lambda found: " " * len(found[0]), whole[0])

    def part(start: int, end: int) -> Expr:
        try:
            return parse(bare[start:end].rstrip(" ,;."), notation=notation, note=note)
        except ParseError as error:
            raise error_at(text, start + error.position, error.cause) from None

    values: list[Expr] = []
    conditions: list[Condition] = []
    for row in (row for row in _ROW.finditer(bare, *whole.span(1)) if (row["case"] or "").strip()):
        middle, end = bare.find("&", *row.span()), row.end()
        orders = list(_ORDER.finditer(bare, middle, end))
        follows_otherwise = len(values) > len(conditions)
        is_otherwise = not bare[middle + 1 : end].strip(" ,;.")
        if middle < 0 or follows_otherwise or not (orders or is_otherwise):
            raise parse_error(text, row.start(), "bad_case")
        values.append(part(row.start(), middle))
        if orders:
            edges = [middle + 1, *(edge for order in orders for edge in order.span()), end]
            signs = "".join("≤" if order["at_most"] else "≥" if order["at_least"] else order[0] for order in orders)
            conditions.append(Condition(tuple(map(part, edges[::2], edges[1::2])), signs))
    if not conditions:
        raise parse_error(text, 0, "bad_case")
    return Cases(tuple(values), tuple(conditions))
