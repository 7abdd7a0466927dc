"""The place that the cutting of a text has reached, and the tokens so far."""

import re

from lark import Token

from downslope.calculus.expression.alphabet import fold
from downslope.calculus.expression.errors import ParseError, parse_error

_SPACE = re.compile(
    r"(?:\s|~|\\[,;:! ]|\\(?:q?quad|displaystyle|textstyle|limits|nolimits|middle|[bB]igg?[lr]?)(?![A-Za-z])"
    r"|\\(?:left|right)(?![A-Za-z])\.?|\\(?:mathbf|boldsymbol|bm|vec|mathcal)(?![A-Za-z{]))+"
)


class Cursor:
    def __init__(self, text: str) -> None:
        self.original, self.text = text, fold(text)
        self.at = 0
        self.tokens: list[Token] = []

    def error(self, key: str, position: int | None = None, **values: object) -> ParseError:
        return parse_error(self.original, self.at if position is None else position, key, **values)

    def emit(self, kind: str, length: int, value: object = None) -> Token:
        token = Token(kind, self.text[self.at : self.at + length], self.at, end_pos=self.at + length)
        if value is not None:
            token.value = value
        self.tokens.append(token)
        self.at += length
        return token

    def follows(self, *kinds: str) -> bool:
        return bool(self.tokens) and self.tokens[-1].type in kinds

    def past_space(self, position: int) -> int:
        space = _SPACE.match(self.text, position)
        return space.end() if space else position

    def sign_after(self, sign: str, length: int) -> bool:
        return self.text.startswith(sign, self.at + length)

    def bracket_after(self, length: int) -> bool:
        """Perhaps past some space."""
        return self.text.startswith("(", self.past_space(self.at + length))

    def ahead(self, pattern: re.Pattern[str], length: int = 0) -> re.Match[str] | None:
        """What `pattern` finds just after the next `length` characters."""
        return pattern.match(self.text, self.at + length)
