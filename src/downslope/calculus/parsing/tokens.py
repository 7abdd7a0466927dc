"""Cuts text into the grammar's terminals. Every character is accounted for, or is an error at its place."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

from lark import Token

from downslope.calculus.expression.alphabet import ACCENTS, GREEK, GREEK_NAME, LOWERED, RAISED, fold
from downslope.calculus.expression.errors import MAX_DEPTH, MAX_DIGITS, MAX_EXPONENT, ParseError, parse_error
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.expression.tree import PI, E, Expr, Num, Sym
from downslope.calculus.parsing.notation import Notation
from downslope.messages import Message

_SMALL = {small: char.replace("−", "-") for table in (LOWERED, RAISED) for char, small in table.items()}
_GREEK = "".join(GREEK_NAME)
_SPELLED = "|".join(sorted(GREEK, key=len, reverse=True))
_NOT_IN_WORDS = "".join(_SMALL) + "ΣΠ½¼¾"
_WORD = re.compile(rf"[^\W\d_{_NOT_IN_WORDS}](?:[^\W{_NOT_IN_WORDS}]|[\u0300-\u036f])*")
_NUMBER = re.compile(r"(?P<digits>[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE](?P<power>[-+]?[0-9]+))?")
_SPACE = re.compile(
    r"(?:\s|~|\\[,;:! ]|\\(?:q?quad|displaystyle|textstyle|limits|nolimits|middle|[bB]igg?[lr]?)(?![A-Za-z])"
    r"|\\(?:left|right)(?![A-Za-z])\.?|\\(?:mathbf|boldsymbol|bm|vec|mathcal)(?![A-Za-z{]))+"
)
_SMALL_RUN = re.compile(f"[{''.join(LOWERED.values())}]+|[{''.join(RAISED.values())}]+")
_RAISED = re.compile(rf"\s*(\^|\*\*|[{''.join(RAISED.values())}])")
_ACCENT = re.compile(r"\\(?:wide)?(hat|bar|tilde|overline)\s*(?:\{\s*(\\?[^\W\d_]+)\s*\}|(\\[A-Za-z]+|[^\W\d_]))")
_STYLED = re.compile(
    r"\\(math(?:it|rm|bf|cal|sf)|text(?:it|rm|tt)?|operatorname|boldsymbol|bm|vec)\s*\{((?:\\[a-z]+\{\}|\\.|[^{}\\])+)\}"
)
_SIGNS = {
    "SIGN": "+ -",
    "TIMES": r"* \cdot \times \ast",
    "OVER": r"/ \div",
    "SUP": "^ **",
    "SUB": "_",
    "PRIME": r"' ^\prime ^{\prime} ^{'}",
    "_COMMA": ", ;",
    "_EQUALS": "=",
    "OPEN": r"( [ \{ \lbrack",
    "_CLOSE": r") ] \} \rbrack",
    "BRACE": "{",
    "_BRACE_END": "}",
    "BAR": r"| \vert \lvert \rvert",
    "FRAC": r"\frac \dfrac \tfrac \cfrac",
    "ROOT": r"\sqrt[",
    "BIG": r"Σ Π \sum \Sigma \prod",
    "PARTIAL": r"∂ \partial",
    "DOTS": r"... … \dots \ldots \cdots \dotsb",
}
_KIND = {sign: kind for kind, signs in _SIGNS.items() for sign in signs.split()}
_SIGN = re.compile(
    "|".join(re.escape(sign) + "(?![A-Za-z])" * sign[-1].isascii() * sign[-1].isalpha() for sign in sorted(_KIND)[::-1])
)
_CLOSER = {"(": ")", "[": "]", r"\{": r"\}", r"\lbrack": r"\rbrack", "{": "}", r"\sqrt[": "]"}
_ENDS_OPERAND = {"NUMBER", "NAME", "PRIME", "_CLOSE", "_BRACE_END", "_BAR_END"}

_BRACKETED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_BRACED = r"(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})*"
_D_OVER_D = re.compile(
    rf"(?<![A-Za-z_\\])(d)(?:\^2)? ?[\w\\]{{0,40}}(?:{_BRACKETED})?(?:\^\d)? ?/ ?(d) ?([A-Za-z]+|[^\W\d]|\\|\()"
)
_D_FRACTION = re.compile(rf"\\[dt]?frac\s*(?:\{{\s*(d){_BRACED}\}}|(d))\s*\{{\s*(d)\s*[^\s}}+\-*/^_]")


def tokenize(text: str, notation: Notation, note: Callable[[Message], None]) -> list[Token]:
    """The terminals of `text`. The value of a NUMBER or a NAME is its tree."""
    return _Scanner(text, notation, note).run()


class _Scanner:
    def __init__(self, text: str, notation: Notation, note: Callable[[Message], None]) -> None:
        self.original, self.text, self.notation, self.note = text, fold(text), notation, note
        self.at = 0
        self.tokens: list[Token] = []
        self.open: list[Token] = []
        # The bracket depth of each argument that a \frac still awaits. Unbraced, an argument is one character.
        self.awaited: list[int] = []
        self.letters_until = 0
        self.differentials = self._differentials()

    def run(self) -> list[Token]:
        while self.at < len(self.text):
            if space := _SPACE.match(self.text, self.at):
                self.at = space.end()
            else:
                self._next()
        if self.open:
            raise self._error("unclosed", self.open[-1].start_pos, bracket=str(self.open[-1]))
        return self.tokens

    def _differentials(self) -> set[int]:
        """The places where the letter d is the d of d/dx."""
        found = {hit.start(group) for hit in _D_FRACTION.finditer(self.text) for group in (1, 2, 3)}
        for hit in _D_OVER_D.finditer(self.text):
            by = hit[3]
            if (len(by) == 1 or by in GREEK or by in self.notation.words) and f"d{by}" not in self.notation.names:
                found |= {hit.start(1), hit.start(2)}
        return found

    def _error(self, key: str, position: int | None = None, **values: object) -> ParseError:
        return parse_error(self.original, self.at if position is None else position, key, **values)

    def _emit(self, kind: str, length: int, value: object = None) -> Token:
        token = Token(kind, self.text[self.at : self.at + length], self.at, end_pos=self.at + length)
        token.value = token.value if value is None else value
        self.tokens.append(token)
        self.at += length
        return token

    def _follows(self, *kinds: str) -> bool:
        return bool(self.tokens) and self.tokens[-1].type in kinds

    def _next(self) -> None:
        text, at = self.text, self.at
        argument = bool(self.awaited) and self.awaited[-1] == len(self.open)
        if argument:
            self.awaited.pop()
        if at in self.differentials:
            self._emit("PARTIAL", 1)
        elif sign := _SIGN.match(text, at):
            self._sign(sign[0])
        elif text[at] in "0123456789" and argument:
            self._emit("NUMBER", 1, Num(Fraction(text[at])))
        elif number := _NUMBER.match(text, at):
            self._number(number)
        elif small := _SMALL_RUN.match(text, at):
            self._small(small[0])
        elif text[at] in "½¼¾":
            self._emit("NUMBER", 1, Num(Fraction(unicodedata.numeric(text[at]))))
        elif text[at] == "√":
            self._function("sqrt", 1)
        elif text[at] == "\\":
            self._command()
        elif text[at] == "`" and (end := text.find("`", at + 1)) > at + 1:
            self._emit("NAME", end + 1 - at, Sym(self.original[at + 1 : end]))
        elif word := _WORD.match(text, at):
            self._word(word[0], argument)
        else:
            raise self._error("matrix" if text[at] in "∇‖" else "unknown_sign", sign=self.original[at])

    def _sign(self, sign: str) -> None:
        kind = _KIND[sign]
        if kind == "BAR" and self.open and self.open[-1].type == "BAR" and self._follows(*_ENDS_OPERAND):
            self.open.pop()
            kind = "_BAR_END"
        elif kind in ("_CLOSE", "_BRACE_END"):
            if not self.open:
                raise self._error("unopened", bracket=sign)
            opener = self.open.pop()
            if _CLOSER.get(opener) != sign:
                raise self._error("mismatched", opener.start_pos, bracket=str(opener), closer=sign)
            kind = "_ROOT_END" if opener.type == "ROOT" else kind
        token = self._emit(kind, len(sign))
        if kind == "FRAC":
            self.awaited += [len(self.open)] * 2
        elif kind in ("OPEN", "BRACE", "BAR", "ROOT"):
            self.open.append(token)
        if len(self.open) > MAX_DEPTH:
            raise self._error("too_deep", token.start_pos, limit=MAX_DEPTH)

    def _number(self, found: re.Match[str]) -> None:
        if len(found[0]) > MAX_DIGITS:
            raise self._error("long_number", limit=MAX_DIGITS)
        if abs(int(found["power"] or 0)) > MAX_EXPONENT:
            raise self._error("big_exponent", limit=MAX_EXPONENT)
        if self._follows("NUMBER") and self.tokens[-1].end_pos == self.at and found[0].startswith("."):
            raise self._error("unexpected", sign=".")
        self._emit("NUMBER", len(found[0]), Num(Fraction(found[0])))

    def _small(self, run: str) -> None:
        """x² as x^{2}, and θⱼ as θ_{j}."""
        ordinary = ("_" if run[0] in LOWERED.values() else "^") + "{" + "".join(map(_SMALL.__getitem__, run)) + "}"
        try:
            tokens = tokenize(ordinary, Notation(latex=True), lambda _: None)
        except ParseError:
            raise self._error("unexpected", sign=run) from None
        for token in tokens:
            token.start_pos, token.end_pos = self.at, self.at + len(run)
        self.tokens += tokens
        self.at += len(run)

    def _command(self) -> None:
        if accent := _ACCENT.match(self.text, self.at):
            base = (accent[2] or accent[3]).lstrip("\\")
            name = GREEK.get(base, base) + ACCENTS.get(accent[1], ACCENTS["bar"])
            self._emit("NAME", len(accent[0]), Sym(unicodedata.normalize("NFC", name)))
        elif styled := _STYLED.match(self.text, self.at):
            name = re.sub(r"\\(\W)", r"\1", self.original[styled.start(2) : styled.end(2)].strip())
            if name == "d" and styled[1] in ("mathrm", "text", "operatorname"):
                self._emit("PARTIAL", len(styled[0]))
            elif name in SPELLINGS and styled[1] not in ("mathit", "textit"):
                self._function(name, len(styled[0]))
            elif styled[1] in ("mathit", "textit"):
                self._emit("NAME", len(styled[0]), Sym(name))
            else:
                self._name(GREEK.get(name[1:], name) if name.startswith("\\") else name, len(styled[0]))
        else:
            found = re.compile(r"\\([A-Za-z]+|.?)").match(self.text, self.at)
            assert found
            if found[1] in GREEK:
                self._letter(GREEK[found[1]], len(found[0]), spelling=found[1])
            elif found[1] in SPELLINGS:
                self._function(found[1], len(found[0]))
            elif found[1] in ("top", "intercal"):
                self._name("T", len(found[0]))
            else:
                matrix = found[1] in ("nabla", "|", "lVert", "Vert")
                raise self._error("matrix" if matrix else "unknown_command", sign=found[0])

    def _bracket_after(self, length: int) -> bool:
        space = _SPACE.match(self.text, self.at + length)
        return self.text.startswith("(", space.end() if space else self.at + length)

    def _function(self, spelling: str, length: int) -> None:
        self._emit("CALL" if self._bracket_after(length) else "FUNCTION", length, SPELLINGS[spelling])

    def _name(self, name: str, length: int, sub: tuple[Expr, ...] = (), spelling: str = "") -> None:
        own = name in self.notation.functions
        if name == "σ" and not (own or sub) and re.compile(r"'*(\\left)?\(").match(self.text, self.at + length):
            self.note(Message("calculus.read_sigma"))
            self._function("sigmoid", length)
        elif name == "π" and not sub:
            self._emit("NAME", length, PI)
        elif name == "e" and not (sub or own) and self.text[self.at + length :][:1] != "_":
            if name not in self.notation.defined and not _RAISED.match(self.text, self.at + length):
                self.note(Message("calculus.read_euler" if self.notation.euler else "calculus.read_e"))
            self._emit("NAME", length, E if self.notation.euler else Sym(name, spelling=spelling))
        else:
            in_exponent = own and self._follows("SUP") and self._bracket_after(length)
            self._emit("CALL" if in_exponent else "NAME", length, Sym(name, sub, spelling=spelling))

    def _letter(self, letter: str, length: int, spelling: str = "") -> None:
        """A one-letter name. Digits straight after it are its subscript, as in b1, unless it is a script itself."""
        digits = re.compile(r"(?:0|[1-9][0-9]{0,5})(?![0-9.])").match(self.text, self.at + length)
        scripted = self._follows("SUB") or (self._follows("SUP") and self.notation.latex)
        if digits and not scripted:
            self._name(letter, length + len(digits[0]), (Num(Fraction(digits[0])),), (spelling or letter) + digits[0])
        else:
            self._name(letter, length, spelling=spelling)

    def _word(self, word: str, argument: bool) -> None:
        notation = self.notation
        found = re.match("[A-Za-z]*", word)
        head = found[0] if found else ""
        rest = word[len(head) :]
        script = self._follows("SUB") or (self._follows("SUP") and notation.latex and self.tokens[-1] == "^")
        if word in notation.names:
            self._emit("NAME", len(word), Sym(word))
        elif word in SPELLINGS or (head in SPELLINGS and rest[:1] in _GREEK + "_" and not re.match(r"_\D", rest)):
            self._function(*((word, len(word)) if word in SPELLINGS else (head, len(head))))
        elif head in ("sum", "Sum", "prod") and re.fullmatch(r"(_\w?)?", rest):
            self._emit("CALL" if self.text.startswith("(", self.at + len(head)) else "BIG", len(head))
        elif head in notation.functions and re.fullmatch("_[xyz]{2,3}", rest):
            self._name(head, len(word), tuple(map(Sym, rest[1:])))
        elif word in ("xi", "yi") and {"yi", "sum"} <= notation.words:
            self._name(word[0], 2, (Sym("i"),))
        elif head in GREEK and _is_subscript(rest, notation) and (len(head) > 3 or not notation.latex):
            self._letter(GREEK[head], len(head), spelling=head)
        elif argument or script or word[0] in _GREEK or self.at < self.letters_until:
            self._single(word)
        elif len(head) > 1 and (glued := self._glued_function(head)):
            self._function(glued, len(glued)) if head.startswith(glued) else self._letter(head[0], 1)
        elif coefficient := notation.coefficient_in(word):
            product = f"{coefficient}·{word.removeprefix(coefficient)}"
            self.note(Message("calculus.read_product", letters=word, product=product))
            self._letter(word[0], 1)
        elif head and _is_subscript(rest, notation) and self._splits(head):
            self.letters_until = self.at + len(head)
            self._single(word)
        else:
            self._whole(word)

    def _single(self, word: str) -> None:
        accented = word[1:2] in ACCENTS.values()
        if accented:
            self._name(unicodedata.normalize("NFC", word[:2]), 2)
        elif self._follows("SUB") and re.match("[ijk]{2}$", word):
            self._emit("NAME", 2, Sym("", (Sym(word[0]), Sym(word[1]))))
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
        return found[1] if found and (found[2] or self._bracket_after(len(letters))) else None

    def _whole(self, word: str) -> None:
        """A name of several letters. A last _i, _j or _k is its index."""
        name = re.sub("_[ijk]?$", "", word)
        known = name in self.notation.functions | self.notation.defined
        if not known and len(name) > 1 and self.text.startswith("(", self.at + len(name)):
            raise self._error("unknown_function", name=name, choices=list(dict.fromkeys(SPELLINGS.values())))
        if not known and re.fullmatch("[A-Za-z]{2,3}", name):
            self.note(Message("calculus.read_name", letters=name, product="*".join(name)))
        self._emit("NAME", len(name), Sym(unicodedata.normalize("NFC", name)))


def _is_subscript(rest: str, notation: Notation) -> bool:
    """Whether what follows a word's first letters is an index and more maths (w_1x), or more of a name (y_pred)."""
    if notation.latex and not re.fullmatch(r"_[a-hl-z][a-z]{2,}\w*", rest):
        return True
    pattern = (
        rf"(0|[1-9]\d*)?|_(\d+[A-Za-z]?(_\w+)?|[A-Za-z]|[ijk]{{2}}|[ijk][A-Za-z]_\w+|{_SPELLED})?|\w*[{_GREEK}]\w*"
    )
    return bool(re.fullmatch(pattern, rest)) or rest[0] in ACCENTS.values()
