"""Text to tree. Nothing here, or anywhere, runs the text as code."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedToken
from lark.lexer import Lexer

from downslope.calculus.expression.alphabet import fold
from downslope.calculus.expression.errors import MAX_DEPTH, MAX_LENGTH, ParseError, error_at, parse_error
from downslope.calculus.expression.names import substitute
from downslope.calculus.expression.tree import Cases, Condition, Expr, Sym, swap
from downslope.calculus.parsing.build import Builder
from downslope.calculus.parsing.lexer import tokenize
from downslope.calculus.parsing.notation import Notation
from downslope.messages import Message

CASES = re.compile(
    r"(?:\\begin\{d?cases\}|\\left\\\{\s*\\begin\{(?:array\}\s*\{[lcr]*|aligned|matrix)\})"
    r"((?:(?!\\(?:begin|end)\{).)*+)\\end\{\w+\}(?:\s*\\right\.)?",
    re.DOTALL,
)
_CASES = Sym("cases")
_ROW = re.compile(r"\\\\(?:\[[\w. -]*\])?|(?P<case>(?:[^\\]|\\[^\\])+)")
_WORD = r"(?:(?:if )?otherwise|[Ii]f|for|when|[Oo]therwise|else|若|当|如果|时|其他|否则)"
_WORDS = re.compile(rf"\\(?:text|textrm|mbox|mathrm) *\{{ *{_WORD}[ ,.:]*\}}|(?<![A-Za-z\\]){_WORD}(?![a-z])")
_MATHS_IN_WORDS = re.compile(rf"\\(?:text|textrm|mbox) *\{{ *({_WORD}) *\$([^$]*)\$[ ,.;时]*\}}")
_BETWEEN = re.compile(r"(?:&|(?<!\\),|\\q?quad)(?:[\s&,]|\\q?quad|\\[ ,;])*(?![^(){}]*[)}])")
_ORDERS = {"≤": r"<=|≤|\\leq?(?:slant)?(?![a-z])", "≥": r">=|≥|\\geq?(?:slant)?(?![a-z])"}
_ORDERS |= {"≠": r"!=|<>|≠|\\not\s*=|\\neq?(?![a-z])", "<": r"<|\\lt\b", ">": r">|\\gt\b", "=": "==?"}
ORDER = re.compile("|".join(f"({pattern})" for pattern in _ORDERS.values()))


def order_sign(found: re.Match[str]) -> str:
    """The sign of the tree's `Condition` for a match of `ORDER`."""
    return list(_ORDERS)[(found.lastindex or 0) - 1]


class _AlreadyCut(Lexer):
    def __init__(self, _: object) -> None:
        pass

    def lex(self, tokens: Any) -> Iterator[Token]:  # type: ignore[override]
        yield from tokens


@cache
def _grammar() -> Lark:
    rules = (Path(__file__).parent / "grammar.lark").read_text(encoding="utf-8")
    return Lark(rules, parser="lalr", lexer=_AlreadyCut)


def parse(
    text: str,
    *,
    names: Iterable[str] = (),
    notation: Notation | None = None,
    note: Callable[[Message], None] = lambda _: None,
) -> Expr:
    """The tree of a formula in plain text or LaTeX, or a `ParseError` that points at the place.

    Each of `names`, a table's columns for instance, becomes `Sym(name)` whatever it looks like.
    `note` is told how anything ambiguous was read.
    """
    if len(text) > MAX_LENGTH:
        raise parse_error(text, MAX_LENGTH, "too_long", limit=MAX_LENGTH)
    notation = notation or Notation.of(text, names=names)
    tokens = tokenize(text, notation, note)
    if not tokens:
        raise parse_error(text, 0, "empty")
    try:
        outline = _grammar().parse(tokens)
    except UnexpectedToken as error:
        token = error.token
        if token.type == "$END":
            raise parse_error(text, len(text.rstrip()), "unfinished") from None
        key = "equals" if token.type == "_EQUALS" else "unexpected"
        raise parse_error(text, token.start_pos, key, sign=text[token.start_pos : token.end_pos]) from None
    expr = Builder(text, notation, note).expression(outline.children[0])
    if is_too_deep(expr):
        raise parse_error(text, 0, "too_deep", limit=MAX_DEPTH)
    return expr


def is_too_deep(expr: Expr) -> bool:
    """Goes level by level, since recursion is what a deep tree would break."""
    level = [expr]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in node.children]
    return bool(level)


def parse_with_cases(text: str, notation: Notation, note: Callable[[Message], None]) -> Expr:
    """Also reads a formula that ends in a LaTeX `cases` environment, as the definition of Huber's loss does."""
    whole = CASES.search(folded := fold(text))
    if whole is None or whole.end() < len(folded):
        return parse(text, notation=notation, note=note)
    bare = _without_words(whole[0]).rjust(len(folded))

    def part(start: int, end: int) -> Expr:
        try:
            written = bare[start:end].replace("&", " ").rjust(end).rstrip(" ,;.\n")  # each sign keeps its place
            return parse(written, notation=notation, note=note)
        except ParseError as error:
            raise error_at(text, max(start, error.position), error.cause) from None

    around = (
        parse(f"{text[: whole.start()]} `{_CASES.name}`", notation=notation, note=note) if whole.start() else _CASES
    )
    values: list[Expr] = []
    conditions: list[Condition] = []
    for row, gap in _rows(bare, whole):
        if gap is None or len(values) > len(conditions):
            raise parse_error(text, row.start(), "bad_case")
        values.append(part(row.start(), gap.start()))
        start, end = gap.end(), row.end()
        if bracketed := re.compile(r"\((.*)\)[\s,.]*").fullmatch(bare, start, end):
            start, end = bracketed.span(1)
        if orders := list(ORDER.finditer(bare, start, end)):
            edges = [start, *(edge for order in orders for edge in order.span()), end]
            conditions.append(Condition(tuple(map(part, edges[::2], edges[1::2])), "".join(map(order_sign, orders))))
        elif bare[start:end].strip(" ,;.&"):
            raise parse_error(text, row.start(), "bad_case")
    if not conditions:
        raise parse_error(text, whole.start(), "bad_case")
    return swap(around, _CASES, Cases(tuple(values), tuple(conditions)))


def case_values(text: str) -> list[tuple[int, int]]:
    """Where each value of the formula's `cases` starts and ends."""
    whole = CASES.search(text)
    return [(row.start(), gap.start()) for row, gap in _rows(_without_words(text), whole) if gap] if whole else []


def _without_words(cases: str) -> str:
    bare = _MATHS_IN_WORDS.sub(lambda found: f"{found[1]} {found[2]}".ljust(len(found[0])), cases)
    return _WORDS.sub(lambda found: "&".ljust(len(found[0])), bare)


def _rows(bare: str, whole: re.Match[str]) -> Iterator[tuple[re.Match[str], re.Match[str] | None]]:
    """Each, with the gap between its value and its condition."""
    for row in (row for row in _ROW.finditer(bare, *whole.span(1)) if (row["case"] or "").strip(" &\r\n")):
        yield row, _BETWEEN.search(bare, row.end() - len(row[0].lstrip(" &\r\n")), row.end())


_template = cache(parse)


def formula_in(template: str, u: Expr) -> Expr:
    """One of the function table's formulas, with `u` put in for the letter u."""
    return substitute(_template(template), {Sym("u"): u})
