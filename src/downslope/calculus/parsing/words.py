"""Cuts letters and LaTeX commands into names and functions: `xsin`, `theta0`, `w_1x`, `\\hat y`."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from string import ascii_letters

from lark import Token

from downslope.calculus.expression.alphabet import ACCENTS, GREEK, GREEK_NAME, RAISED, fold
from downslope.calculus.expression.errors import ParseError, parse_error
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.expression.tree import ONE, ONES, PI, E, Expr, Num, Sym
from downslope.calculus.parsing.notation import Notation
from downslope.messages import Message

_GREEK = "".join(GREEK_NAME)
_SPELLED = "|".join(sorted(GREEK, key=len, reverse=True))
_RAISED = re.compile(rf"\s*(\^|\*\*|[{''.join(RAISED.values())}])")
_EXPONENT = re.compile(r"\^(?!\{?(?:T|\\top|(?:[23]|\(i\))\}?(?![\w\\])))")
_ACCENT = re.compile(r"\\(?:wide)?(hat|bar|tilde|overline)\s*(?:\{\s*(\\?[^\W\d_]+)\s*\}|(\\[A-Za-z]+|[^\W\d_]))")
_STYLED = re.compile(
    r"\\(math(?:it|rm|bf|cal|sf)|text(?:it|rm|tt)?|mbox|operatorname|boldsymbol|bm|vec)\s*\{((?:\\[a-z]+\{\}|\\.|[^{}\\])+)\}"
)
_GROUP_NEXT = re.compile(r"\s*\{")
_COMMAND = re.compile(r"\\([A-Za-z]+|.?)")
_SUBSCRIPT_DIGITS = re.compile(r"(?:0|[1-9][0-9]{0,5})(?![0-9.])")
_ARGUMENT = re.compile(r"'*(?:\s|\\[,!])*(\\left)?\(")
_BARE_SIGMA = re.compile(r"\s*(?:\\left)?\( *1 *- *(?:σ|\\sigma) *(?:\\right)?\)")
_SPACE = re.compile(
    r"(?:\s|~|\\[,;:! ]|\\(?:q?quad|displaystyle|textstyle|limits|nolimits|middle|[bB]igg?[lr]?)(?![A-Za-z])"
    r"|\\(?:left|right)(?![A-Za-z])\.?|\\(?:mathbf|boldsymbol|bm|vec|mathcal)(?![A-Za-z{]))+"
)
_BOLD = re.compile(
    r"(?P<command>\\(?:mathbf|textbf|boldsymbol|bold|bm|bf|pmb|vec|overrightarrow)(?![A-Za-z]))"
    r"\s*(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\[A-Za-z]+|.)"
)
_SCRIPT_LETTER = re.compile(r"\\math(?:cal|scr) *\{([A-Z])\}")
_FONT = re.compile(
    r"\\(?:math(?:cal|scr|normal|op)|cal|rm|it)(?![A-Za-z])"
    r"|[_^]\s*(?:\*|\\ast|\\star|\{\s*(?:\*|\\ast|\\star)\s*\})|(?<=[θwβ])\*(?=\s*$)"
    r"|\^\{\s*(?P<text>\\(?:text|mathrm)\s*\{)?(?i:ridge|lasso|o?ls|mle|map|opt)(?(text)\})\s*\}"
    r"|_\{\s*\w+\s*\\times\s*\w+\s*\}|(?<![_^}])(?<!\\frac)\{ *\}"
    r"|(?:\||\\vert|\\mid)\s*_\{(?:(?:[^{}=]|\{[^{}]*\})*=\s*[^\d\s-]|(?=\s*\\hat))(?:[^{}]|\{[^{}]*\})*\}"
)
_WIDE_ACCENT = re.compile(
    r"(\\(?:wide)?(?:hat|bar|tilde|overline))\s*\{\s*(?:\{\s*(\\?[^\W\d_]+)\s*\}|(\\?[^\W\d_]+))"
    r"\s*((?:_\w|_\{\w+\}|\^\{\(\w\)\})*)\s*\}"
)


class Cursor:
    """The place that the cutting of a text has reached, and the tokens so far."""

    def __init__(self, text: str, matrices: bool) -> None:
        self.original, self.text = text, fold(text)
        self.bold: set[int] = set()
        """The places that are set in bold, or under an arrow."""
        if matrices:
            self._take_out_fonts()
        self.at = 0
        self.arguments: set[int] = set()
        """The places where an argument of a fraction starts."""
        self.tokens: list[Token] = []

    def _take_out_fonts(self) -> None:
        """And the marks of w* and |_{w=ŵ}, which only name a value of w. Every character keeps its place."""
        chars = list(self.text)
        for place, char in enumerate(chars):
            if unicodedata.name(char, "").startswith("MATHEMATICAL") and char.isalnum():
                chars[place] = fold(unicodedata.normalize("NFKC", char))
                self.bold |= {place} if "BOLD" in unicodedata.name(char) else set()
        at = 0
        while found := _BOLD.search(self.text, at):
            if not re.search(r"[-+=]", found[0]):  # a whole result in bold is only stressed
                self.bold.update(range(*found.span()))
            at = found.end("command")
            chars[found.start() : at] = " " * len(found["command"])
        plain = _SCRIPT_LETTER.sub(lambda found: found[1].rjust(len(found[0])), "".join(chars))
        plain = _FONT.sub(lambda found: " " * len(found[0]), plain)
        self.text = _WIDE_ACCENT.sub(lambda at: f"{at[1]}{{{at[2] or at[3]}}}{at[4]}".ljust(len(at[0])), plain)

    def error(self, key: str, position: int | None = None, **values: object) -> ParseError:
        return parse_error(self.original, self.at if position is None else position, key, **values)

    def emit(self, kind: str, length: int, value: object = None) -> Token:
        token = Token(kind, self.text[self.at : self.at + length], self.at, end_pos=self.at + length)
        if self.at in self.bold and (value == ONE or isinstance(value, Sym)):
            token.type, value = "NAME", replace(value if isinstance(value, Sym) else ONES, bold=True)
        if value is not None:
            token.value = replace(value, place=self.at) if isinstance(value, Sym | Num) else value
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


class Words:
    def __init__(self, cursor: Cursor, notation: Notation, note: Callable[[Message], None]) -> None:
        self.cursor, self.notation, self.note = cursor, notation, note
        self.letters_until = 0
        """The end of the word that is being taken letter by letter."""

    def word(self, word: str, argument: bool) -> None:
        """Takes the first token of `word`. An unbraced `argument` of a fraction is one letter."""
        notation = self.notation
        rest = word.lstrip(ascii_letters)
        head = word.removesuffix(rest)
        script = self.cursor.follows("SUB") or (notation.latex and self.cursor.tokens[-1:] == ["^"])
        if word in notation.names:
            self.cursor.emit("NAME", len(word), Sym(word))
        elif word in SPELLINGS:
            self.function(word, len(word))
        elif head in SPELLINGS and rest[0] in _GREEK + "_" and not re.match(r"_\D", rest):  # sinθ, log_2
            self.function(head, len(head))
        elif notation.matrices and not (script or argument) and (glued := self._logarithm_in(head)):
            self._glued(head, glued)
        elif head in ("sum", "Sum", "prod") and re.fullmatch(r"(_\w?)?", rest):
            self.cursor.emit("CALL" if self.cursor.sign_after("(", len(head)) else "BIG", len(head))
        elif head in notation.functions and re.fullmatch("_[xyz]{2,3}", rest):  # f_xy
            self._name(head, len(word), tuple(map(Sym, rest[1:])))
        elif (
            re.fullmatch("[a-z]?[xy]i", word)
            and "yi" in notation.words
            and (notation.matrices or "sum" in notation.words)
        ):
            self._name(word[0], 1) if word[2:] else self._name(word[0], 2, (Sym("i"),))
        elif head in GREEK and _is_subscript(rest, notation) and (len(head) > 3 or not notation.latex):
            self._letter(GREEK[head], len(head), spelling=head)
        elif argument or script or word[0] in _GREEK or self.cursor.at < self.letters_until:
            self._single(word)
        elif len(head) > 1 and (glued := self._glued_function(head)):
            self._glued(head, glued)
        elif coefficient := notation.coefficient_in(word):
            product = f"{coefficient}·{word.removeprefix(coefficient)}"
            self.note(Message("calculus.read_product", letters=word, product=product))
            self._letter(word[0], 1)
        elif head and _is_subscript(rest, notation) and self._splits(head):
            self.letters_until = self.cursor.at + len(head)
            self._single(word)
        else:
            self._whole(word)

    def command(self) -> None:
        if accent := self.cursor.ahead(_ACCENT):
            base = (accent[2] or accent[3]).lstrip("\\")
            name = GREEK.get(base, base) + ACCENTS.get(accent[1], ACCENTS["bar"])
            self.cursor.emit("NAME", len(accent[0]), Sym(unicodedata.normalize("NFC", name)))
        elif styled := self.cursor.ahead(_STYLED):
            name = re.sub(r"\\(\W)", r"\1", self.cursor.original[styled.start(2) : styled.end(2)].strip())
            if name == "d" and styled[1] in ("mathrm", "text", "operatorname"):
                self.cursor.emit("PARTIAL", len(styled[0]))
            elif name in SPELLINGS and styled[1] not in ("mathit", "textit"):
                self.function(name, len(styled[0]))
            elif styled[1] in ("mathit", "textit"):
                self.cursor.emit("NAME", len(styled[0]), Sym(name))
            else:
                self._name(GREEK.get(name[1:], name) if name.startswith("\\") else name, len(styled[0]))
        else:
            found = self.cursor.ahead(_COMMAND)
            assert found
            if found[1] in GREEK:
                self._letter(GREEK[found[1]], len(found[0]), spelling=found[1])
            elif found[1] in SPELLINGS:
                self.function(found[1], len(found[0]))
            elif found[1] in ("mathrm", "mathsf", "mathit", "operatorname") and self.cursor.ahead(
                _GROUP_NEXT, len(found[0])
            ):
                self.cursor.at = found.end()
            elif found[1] in ("top", "intercal"):
                self._name("T", len(found[0]))
            else:
                matrix = found[1] in ("nabla", "|", "lVert", "Vert")
                raise self.cursor.error("matrix" if matrix else "unknown_command", sign=found[0])

    def function(self, spelling: str, length: int) -> None:
        is_call = self.cursor.bracket_after(length) and (
            self.notation.function_reach != "wide" or spelling not in ("log", "ln")
        )
        self.cursor.emit("CALL" if is_call else "FUNCTION", length, SPELLINGS[spelling])

    def _name(self, name: str, length: int, sub: tuple[Expr, ...] = (), spelling: str = "") -> None:
        own = name in self.notation.functions
        is_product = self.cursor.ahead(_BARE_SIGMA, length)
        if name == "σ" and not (own or sub or is_product) and self.cursor.ahead(_ARGUMENT, length):
            self.note(Message("calculus.read_sigma"))
            self.function("sigmoid", length)
        elif name == "π" and not (sub or own or self.cursor.sign_after("_", length)):
            self.cursor.emit("NAME", length, PI)
        elif name == "e" and not (sub or own) and not self.cursor.sign_after("_", length):
            euler = self.notation.euler or (self.notation.matrices and self.cursor.ahead(_EXPONENT, length))
            if name not in self.notation.defined and not self.cursor.ahead(_RAISED, length):
                self.note(Message("calculus.read_euler" if self.notation.euler else "calculus.read_e"))
            self.cursor.emit("NAME", length, E if euler else Sym(name, spelling=spelling))
        else:
            in_exponent = own and self.cursor.follows("SUP") and self.cursor.bracket_after(length)
            self.cursor.emit("CALL" if in_exponent else "NAME", length, Sym(name, sub, spelling=spelling))

    def _letter(self, letter: str, length: int, spelling: str = "") -> None:
        """A one-letter name. Digits straight after it are its subscript, as in b1, unless it is a script itself."""
        digits = self.cursor.ahead(_SUBSCRIPT_DIGITS, length)
        scripted = self.cursor.follows("SUB") or (self.cursor.follows("SUP") and self.notation.latex)
        if digits and not (scripted or self.cursor.at in self.cursor.arguments):
            self._name(letter, length + len(digits[0]), (Num(Fraction(digits[0])),), (spelling or letter) + digits[0])
        else:
            self._name(letter, length, spelling=spelling)

    def _single(self, word: str) -> None:
        accented = word[1:2] in ACCENTS.values()
        if accented:
            self._name(unicodedata.normalize("NFC", word[:2]), 2)
        elif word[0] == "d" and word[:2] in self.notation.defined and not self.cursor.follows("SUB"):  # the dZ of XdZ
            self.cursor.emit("NAME", 2, Sym(word[:2]))
        elif self.cursor.follows("SUB") and re.match("[ijk]{2}$", word):
            self.cursor.emit("NAME", 2, Sym("", (Sym(word[0]), Sym(word[1]))))
        else:
            self._letter(word[0], 1)

    def _splits(self, letters: str) -> bool:
        if len(letters) == 1:
            return True
        splits = self.notation.is_product(letters)
        if splits and not self.notation.latex:
            self.note(Message("calculus.read_product", letters=letters, product="·".join(letters)))
        return splits

    def _glued(self, letters: str, function: str) -> None:
        if letters.startswith(function):
            self.function(function, len(function))
        else:
            self._letter(letters[0], 1)

    def _logarithm_in(self, letters: str) -> str | None:
        """The function in `yloga` or `lnL`."""
        found = re.fullmatch("[A-Za-z]??(log|ln|exp)[A-Za-z]?", letters)
        return found[1] if found and letters not in self.notation.defined and letters not in SPELLINGS else None

    def _glued_function(self, letters: str) -> str | None:
        """The function in `xsin(…)` or `sinx`."""
        if letters in self.notation.functions | self.notation.defined:
            return None
        found = re.fullmatch(f"[A-Za-z]??({'|'.join(SPELLINGS)})([xyz]?)", letters)
        return found[1] if found and (found[2] or self.cursor.bracket_after(len(letters))) else None

    def _whole(self, word: str) -> None:
        """A name of several letters. A last _i, _j or _k is its index."""
        name = re.sub("_[ijk]?$", "", word)
        known = name in self.notation.functions | self.notation.defined
        if not known and len(name) > 1 and self.cursor.sign_after("(", len(name)):
            raise self.cursor.error("unknown_function", name=name, choices=list(dict.fromkeys(SPELLINGS.values())))
        if not known and re.fullmatch("[A-Za-z]{2,3}", name):
            self.note(Message("calculus.read_name", letters=name, product="*".join(name)))
        self.cursor.emit("NAME", len(name), Sym(unicodedata.normalize("NFC", name)))


def _is_subscript(rest: str, notation: Notation) -> bool:
    """Whether what follows a word's first letters is an index and more maths (w_1x), or more of a name (y_pred)."""
    if notation.latex and not re.fullmatch(r"_[a-hl-z](?!log|ln|exp)[a-z]{2,}\w*", rest):
        return True
    pattern = (
        rf"(0|[1-9]\d*)?|_(\d+[A-Za-z]?(_\w+)?|[A-Za-z]|[ijk]{{2}}|[ijk][A-Za-z]_\w+|{_SPELLED})?|\w*[{_GREEK}]\w*"
    )
    return bool(re.fullmatch(pattern, rest)) or rest[0] in ACCENTS.values()
