"""The limits on maths input, and the two ways in which it can fail."""

from unicodedata import combining, east_asian_width

from downslope.messages import InputError, Message, plain

MAX_LENGTH = 10_000
MAX_DEPTH = 50
MAX_EXPONENT = 1000
MAX_DIGITS = 100
MAX_NODES = 20_000
_SHOWN_EACH_SIDE = 36


class ParseError(InputError):
    """Text that the grammar does not accept. The message shows the place."""

    @property
    def position(self) -> int:
        return int(str(self.message.values["position"]))

    @property
    def cause(self) -> Message:
        cause = self.message.values["cause"]
        assert isinstance(cause, Message)
        return cause


class Unclear(InputError):
    """A formula that was read, but that has no one value: a name is undefined, say, or the work is too great."""


def parse_error(text: str, position: int, key: str, /, **values: object) -> ParseError:
    return error_at(text, position, Message(f"calculus.{key}", **values))


def error_at(text: str, position: int, cause: Message) -> ParseError:
    excerpt, caret = point_at(text, position)
    return ParseError("calculus.at_place", cause=cause, excerpt=excerpt, caret=caret, position=position)


def point_at(text: str, position: int) -> tuple[str, str]:
    """The text around `position`, and a line with a caret under that place."""
    start, end = max(0, position - _SHOWN_EACH_SIDE), position + _SHOWN_EACH_SIDE
    text = text.replace("\t", " ").replace("\n", " ")
    before = ("..." if start else "") + plain(text[start:position])
    after = plain(text[position:end]) + ("..." if end < len(text) else "")
    return before + after, " " * sum(map(_columns, before)) + "^"


def _columns(char: str) -> int:
    """Those that it takes in a terminal."""
    if combining(char):
        return 0
    return 2 if east_asian_width(char) in "WF" else 1
