"""Cuts letters and LaTeX commands into names and functions: `xsin`, `theta0`, `w_1x`, `\\hat y`."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from string import ascii_letters

from downslope.calculus.expression.alphabet import ACCENTS, GREEK, GREEK_NAME, RAISED
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.expression.tree import PI, E, Expr, Num, Sym
from downslope.calculus.parsing.cursor import Cursor
from downslope.calculus.parsing.notation import Notation
from downslope.messages import Message

_GREEK = "".join(GREEK_NAME)
_SPELLED = "|".join(sorted(GREEK, key=len, reverse=True))
_RAISED = re.compile(rf"\s*(\^|\*\*|[{''.join(RAISED.values())}])")
_ACCENT = re.compile(r"\\(?:wide)?(hat|bar|tilde|overline)\s*(?:\{\s*(\\?[^\W\d_]+)\s*\}|(\\[A-Za-z]+|[^\W\d_]))")
_STYLED = re.compile(
    r"\\(math(?:it|rm|bf|cal|sf)|text(?:it|rm|tt)?|operatorname|boldsymbol|bm|vec)\s*\{((?:\\[a-z]+\{\}|\\.|[^{}\\])+)\}"
)
_COMMAND = re.compile(r"\\([A-Za-z]+|.?)")
_SUBSCRIPT_DIGITS = re.compile(r"(?:0|[1-9][0-9]{0,5})(?![0-9.])")
_ARGUMENT = re.compile(r"'*(\\left)?\(")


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
        elif head in ("sum", "Sum", "prod") and re.fullmatch(r"(_\w?)?", rest):
            self.cursor.emit("CALL" if self.cursor.sign_after("(", len(head)) else "BIG", len(head))
        elif head in notation.functions and re.fullmatch("_[xyz]{2,3}", rest):  # f_xy
            self._name(head, len(word), tuple(map(Sym, rest[1:])))
        elif word in ("xi", "yi") and {"yi", "sum"} <= notation.words:
            self._name(word[0], 2, (Sym("i"),))
        elif head in GREEK and _is_subscript(rest, notation) and (len(head) > 3 or not notation.latex):
            self._letter(GREEK[head], len(head), spelling=head)
        elif argument or script or word[0] in _GREEK or self.cursor.at < self.letters_until:
            self._single(word)
        elif len(head) > 1 and (glued := self._glued_function(head)):
            if head.startswith(glued):
                self.function(glued, len(glued))
            else:
                self._letter(head[0], 1)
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
            elif found[1] in ("top", "intercal"):
                self._name("T", len(found[0]))
            else:
                matrix = found[1] in ("nabla", "|", "lVert", "Vert")
                raise self.cursor.error("matrix" if matrix else "unknown_command", sign=found[0])

    def function(self, spelling: str, length: int) -> None:
        self.cursor.emit("CALL" if self.cursor.bracket_after(length) else "FUNCTION", length, SPELLINGS[spelling])

    def _name(self, name: str, length: int, sub: tuple[Expr, ...] = (), spelling: str = "") -> None:
        own = name in self.notation.functions
        if name == "σ" and not (own or sub) and self.cursor.ahead(_ARGUMENT, length):
            self.note(Message("calculus.read_sigma"))
            self.function("sigmoid", length)
        elif name == "π" and not sub:
            self.cursor.emit("NAME", length, PI)
        elif name == "e" and not (sub or own) and not self.cursor.sign_after("_", length):
            if name not in self.notation.defined and not self.cursor.ahead(_RAISED, length):
                self.note(Message("calculus.read_euler" if self.notation.euler else "calculus.read_e"))
            self.cursor.emit("NAME", length, E if self.notation.euler else Sym(name, spelling=spelling))
        else:
            in_exponent = own and self.cursor.follows("SUP") and self.cursor.bracket_after(length)
            self.cursor.emit("CALL" if in_exponent else "NAME", length, Sym(name, sub, spelling=spelling))

    def _letter(self, letter: str, length: int, spelling: str = "") -> None:
        """A one-letter name. Digits straight after it are its subscript, as in b1, unless it is a script itself."""
        digits = self.cursor.ahead(_SUBSCRIPT_DIGITS, length)
        scripted = self.cursor.follows("SUB") or (self.cursor.follows("SUP") and self.notation.latex)
        if digits and not scripted:
            self._name(letter, length + len(digits[0]), (Num(Fraction(digits[0])),), (spelling or letter) + digits[0])
        else:
            self._name(letter, length, spelling=spelling)

    def _single(self, word: str) -> None:
        accented = word[1:2] in ACCENTS.values()
        if accented:
            self._name(unicodedata.normalize("NFC", word[:2]), 2)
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
    if notation.latex and not re.fullmatch(r"_[a-hl-z][a-z]{2,}\w*", rest):
        return True
    pattern = (
        rf"(0|[1-9]\d*)?|_(\d+[A-Za-z]?(_\w+)?|[A-Za-z]|[ijk]{{2}}|[ijk][A-Za-z]_\w+|{_SPELLED})?|\w*[{_GREEK}]\w*"
    )
    return bool(re.fullmatch(pattern, rest)) or rest[0] in ACCENTS.values()
