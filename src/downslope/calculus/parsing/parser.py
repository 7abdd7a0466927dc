"""Text to tree. Nothing here, or anywhere, runs the text as code."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedToken
from lark.lexer import Lexer

from downslope.calculus.expression.errors import MAX_DEPTH, MAX_LENGTH, parse_error
from downslope.calculus.expression.names import substitute
from downslope.calculus.expression.tree import Expr, Sym
from downslope.calculus.parsing.build import Builder
from downslope.calculus.parsing.notation import Notation
from downslope.calculus.parsing.tokens import tokenize
from downslope.messages import Message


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
    if _is_too_deep(expr):
        raise parse_error(text, 0, "too_deep", limit=MAX_DEPTH)
    return expr


def _is_too_deep(expr: Expr) -> bool:
    """Goes level by level, since recursion is what a deep tree would break."""
    level = [expr]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in node.children]
    return bool(level)


_template = cache(parse)


def formula_in(template: str, u: Expr) -> Expr:
    """One of the function table's formulas, with `u` put in for the letter u."""
    return substitute(_template(template), {Sym("u"): u})
