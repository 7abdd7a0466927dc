"""Cuts text into the grammar's terminals. Every character is accounted for, or is an error at its place."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import accumulate
from string import ascii_letters

from lark import Token

from downslope.calculus.expression.alphabet import GREEK, LOWERED, RAISED
from downslope.calculus.expression.errors import MAX_DEPTH, MAX_DIGITS, MAX_EXPONENT, ParseError
from downslope.calculus.expression.tree import PROBABILITY, Num, Sym
from downslope.calculus.parsing.notation import Notation
from downslope.calculus.parsing.words import Cursor, Words
from downslope.messages import Message

_RAISED = RAISED | dict(zip("abcuwyzθβ", "ᵃᵇᶜᵘʷʸᶻᶿᵝ", strict=True))
_SMALL = {small: char.replace("−", "-") for table in (LOWERED, _RAISED) for char, small in table.items()}
_NOT_IN_WORDS = "".join(_SMALL) + "ΣΠ½¼¾"
_WORD = re.compile(rf"[^\W\d_{_NOT_IN_WORDS}](?:[^\W{_NOT_IN_WORDS}]|[\u0300-\u036f])*")
_NUMBER = re.compile(r"(?P<digits>[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE](?P<power>[-+]?[0-9]+))?")
_SMALL_RUN = re.compile(f"[{''.join(LOWERED.values())}]+|[{''.join(_RAISED.values())}]+")
_SIGNS = {
    "SIGN": "+ -",
    "TIMES": r"* \cdot \times \ast",
    "OVER": r"/ \div",
    "SUP": "^ **",
    "SUB": "_",
    "PRIME": r"' ^\prime ^{\prime} ^{'}",
    "_COMMA": ", ;",
    "_EQUALS": "=",
    "OPEN": r"( [ \{ \lbrack \lbrace",
    "_CLOSE": r") ] \} \rbrack \rbrace",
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
# Longer signs come first, and a command must not be the start of a longer one.
_SIGN = re.compile(
    "|".join(re.escape(sign) + ("(?![A-Za-z])" if sign[-1] in ascii_letters else "") for sign in sorted(_KIND)[::-1])
)
_T = r"(?:T|⊤|\\(?:top|intercal)(?![A-Za-z])|\\(?:math(?:rm|sf|it)|text|rm|sf)\s*(?:T|\{\s*T\s*\}))"
_MATRIX_SIGN = re.compile(
    rf"(?P<TRANSPOSE>\^\s*(?:{_T}|\{{\s*(?:\\!)?{_T}\s*\}}|\{{\{{\s*{_T}\s*\}}\}})|[ᵀ⊤]|\.T\b|\.transpose\(\))"
    r"|(?P<METHOD>\.dot(?=\())|(?P<TIMES>@|\\bullet|(?!\.\s*\\\\)\.(?=\s*[\\({A-Za-z]|\s+\d)(?!dot))|(?P<ENTRYWISE>[⊙∘]|\.\*|\\(?:odot|circ)(?![A-Za-z]))"
    r"|(?P<NABLA>∇|\\(?:nabla|(?:big)?triangledown)(?![A-Za-z]))|(?P<ANGLE>⟨|\\langle)|(?P<_ANGLE_END>⟩|\\rangle)"
    r"|(?P<NORM>‖|\\\||\\(?:[lr]?Vert|parallel)(?![A-Za-z]))"
    r"|(?P<MATRIX>\\begin\{[bp]?matrix\}|[\[(]\s*\\begin\{(?:array\}\s*\{[lcr|]*|matrix)\})|(?P<_COMMA>&)"
    r"|(?P<_MATRIX_END>\\end\{(?:array|matrix)\}\s*(?:\\right)?[\])]|\\end\{[bp]?matrix\})"
    r"|(?P<_ROW>(?:\\\\|\\newline|\\cr\b)(?:\[\w+\])?)|(?P<DOTS>\\[vd]dots|⋮|…[….]*|\.{2,}|[.:](?=\s*(?:\\\\|&|\\end)))"
    r"|(?P<UNEQUAL>≠|!=|\\not\s*=|\\neq?(?![A-Za-z]))"
)
_INDICATOR = r"(?:\\math(?:bb|bbm|ds|rm)\s*\{?\s*[1I]\s*\}?|\{\s*[1I]\s*\}|[1I𝟙])_?"
_SPAN = r"(?:[^(){}\[=|\n]|\([^()\n]*\)|\[[^\[\]\n]*\]|\{[^{}\n]*\})*?"
_ONE_OUTCOME = r"(?:y|\\(?:var)?epsilon)(?:_\{?i\}?|\^\{\(i\)\})(?:\\right)?\)"
EVENT = re.compile(
    rf"(?:(?<![A-Za-z]{{2}})|(?<=log)|(?<=ln)|(?<=cdot))(?:(?P<probability>"
    r"(?:\\?Pr(?:ob)?|\\mathbb\{P\}|[Pp]|(?:f|π|\\pi)(?=(?:\\left)?\( *y[^|,+-]{0,12}(?:\||\\mid)))"
    r"(?:_ *\\?\w+|_ *\{(?:[^{}]|\{[^{}]*\})*\})?)"
    rf"(?=\s*(?:\\left)?\((?:{_SPAN}(?:\||=|\\mid|\\[lr]?vert|;)|{_ONE_OUTCOME}))"
    rf"|{_INDICATOR}(?=\s*(?:\\left\s*)?(?:[(\[]|\\?\{{){_SPAN}=))"
)
"""The P of P(y = 1 | x), or the 1 of 1{y = k}."""
_GIVEN = re.compile(r"\||==?|\\(?:mid|[lr]?vert)(?![A-Za-z])")
_DELTA = r"\{[\s{]*(\\[dD]elta|δ)(?!_)"
_DELTA_FRACTION = re.compile(rf"\\[dt]?frac\s*{_DELTA}(?:[^{{}}]|\{{[^{{}}]*\}})*\}}+\s*{_DELTA}")
_TWO_BARS = re.compile(r"\|(?:\\left|\\right)?\||\\vert\s*\\vert(?![A-Za-z])")
_TRANSPOSED_ROW = re.compile(rf"(\^\{{\s*\(\w\))\s*(?:\^?{_T}|\^?\{{{_T}\}})\s*\}}")
_MATRIX_FUNCTION = re.compile(
    r"(?:(?:np|numpy|torch)\.(?:linalg\.)?|\\(?:operatorname|mathrm|text)\s*\{|\\)?"
    r"(?P<name>[tT]r(?:ace)?|diag|p?inv|solve|norm|dot|matmul|multiply|outer|transpose|mean|logsumexp|[sS]oft(?:max|plus)|eye|square|max(?:imum)?)"
    r"(?:(?<=[a-z])\}|(?![a-z]))(?=\s*(?:\\left)?[(\[]|(?<=tr)\s*(?:\\[,; ]\s*)?[A-Z\\{]|(?<=tr\})(?!\s*[_^]))"
)
_MEAN = re.compile(r"\\(?:overline|bar)(?=\{[xyXY](?:[ xyXY]*[xyXY]|\^\{?2\}?)\})")
_EXPECTATION = re.compile(r"\\mathbb *\{?E|(?<![A-Za-z])(?:\\[a-z]+\{)?(?:E|[Vv]ar|[Cc]ov)\}?\s*(?:\\left)?\[")
_MODULE = re.compile(r"(?:np|numpy|math|torch)\.(?=[a-z])")
_CLOSER = dict(zip(_SIGNS["OPEN"].split(), _SIGNS["_CLOSE"].split(), strict=True)) | {"{": "}", r"\sqrt[": "]"}
_OVER = re.compile(r"\\over(?![A-Za-z])")
_ENDS_OPERAND = {"NUMBER", "NAME", "PRIME", "_CLOSE", "_BRACE_END", "_BAR_END", "_NORM_END", "TRANSPOSE"}

_BRACKETED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_BRACED = r"(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})*"
_D_OVER_D = re.compile(
    rf"(?<![A-Za-z_\\])(d)(?:\^2)? ?(?:log |ln )?[\w\\]{{0,40}}(?:{_BRACKETED})?(?:\^\d)?"
    r" ?/ ?(d) ?([A-Za-z]+|[^\W\d]|\\|\()"
)
_D_OVER = re.compile(rf"\{{\s*(d){_BRACED}?\\over\s+(d)\s*[^\s}}+\-*/^_]")
_D_FRACTION = re.compile(rf"\\[dt]?frac\s*(?:\{{\s*(d){_BRACED}\}}|(d))\s*\{{\s*(d)\s*[^\s}}+\-*/^_]")


def tokenize(text: str, notation: Notation, note: Callable[[Message], None]) -> list[Token]:
    """The terminals of `text`. The value of a NUMBER or a NAME is its tree."""
    return _Scanner(text, notation, note).run()


def _with_dots_parted(tokens: list[Token]) -> Iterator[Token]:
    """x₁, … xₙ and x₁ … + xₙ, with the sign that is on one side of the dots on the other too."""
    is_listed = False
    for place, token in enumerate(tokens):
        is_listed = token.type == "MATRIX" or (is_listed and token.type != "_MATRIX_END")
        around = [*tokens[max(0, place - 1) : place], *tokens[place + 1 : place + 2]] if token.type == "DOTS" else []
        if len(around) < 2:
            yield token
            continue
        before, after = (each.type in ("_COMMA", "SIGN") for each in around)
        if is_listed and around[0].type in _ENDS_OPERAND and around[1].type in ("NAME", "OPEN"):  # [a … z]
            comma = Token.new_borrow_pos("_COMMA", "", token)
            yield from (comma, token, comma)
            continue
        yield from around[1:] if after and around[0].type in _ENDS_OPERAND else ()
        yield token
        yield from around[:1] if before and around[1].type == "NAME" else ()


def _without_tag(tokens: list[Token], arguments: set[int]) -> list[Token]:
    kinds = [token.type for token in tokens[-4:]]
    is_tag = kinds[1:] == ["BRACE", "NUMBER", "_BRACE_END"] and kinds[0] in _ENDS_OPERAND
    return tokens[:-3] if is_tag and tokens[-3].start_pos not in arguments else tokens


def _without_idle_braces(tokens: list[Token], arguments: set[int], braces_group: bool) -> list[Token]:
    """MathType's {{θ}_{1}} as θ_{1}, and {h_θ}(x) as h_θ(x). Braces stay round an argument, or more than one name."""
    kept: list[Token] = []
    opened: list[int] = []
    for token in tokens:
        if token.type == "BRACE":
            opened.append(len(kept))
        elif token.type == "_BRACE_END" and _is_idle(kept, start := opened.pop(), arguments, braces_group):
            del kept[start]
            continue
        kept.append(token)
    return kept


def _is_idle(tokens: list[Token], start: int, arguments: set[int], braces_group: bool) -> bool:
    if start and tokens[start - 1].type in ("SUB", "SUP", "FUNCTION"):
        return False
    if not braces_group and tokens[start].start_pos not in arguments:
        return True
    outermost, depth = [], 0
    follows_name = start > 0 and tokens[start - 1].type == "NAME" and tokens[start].start_pos not in arguments
    if follows_name and _is_one_bracket(tokens[start + 1 :]):  # J{(θ)}
        return True
    for token in tokens[start + 1 :]:
        outermost += [token.type] if depth == 0 else []
        depth += (token.type == "BRACE") - (token.type == "_BRACE_END")
    if not re.fullmatch(r"FUNCTION|NAME( SU[BP] (NAME|NUMBER|BRACE)| TRANSPOSE)*", " ".join(outermost)):
        return False
    is_raised = any(kind in ("SUP", "TRANSPOSE") for kind in outermost)
    return len(outermost) == 1 or not (is_raised or tokens[start].start_pos in arguments)


def _is_one_bracket(tokens: list[Token]) -> bool:
    depths = list(accumulate((token.type == "OPEN") - (token.type == "_CLOSE") for token in tokens))
    return len(depths) > 1 and all(depths[:-1])


class _Scanner:
    def __init__(self, text: str, notation: Notation, note: Callable[[Message], None]) -> None:
        self.cursor, self.notation = Cursor(text, notation.matrices), notation
        self.words = Words(self.cursor, notation, note)
        self.open: list[Token] = []
        # The bracket depth of each argument that a \frac still awaits. Unbraced, an argument is one character.
        self.awaited: list[int] = []
        self.event_depth: int | None = None
        """The bracket depth inside P(y = 1 | x), where = and | only separate its parts."""
        self.differentials = self._differentials()

    def run(self) -> list[Token]:
        cursor = self.cursor
        while (start := cursor.past_space(cursor.at)) < len(cursor.text):
            cursor.at = start
            self._next()
        if self.open:
            raise cursor.error("unclosed", self.open[-1].start_pos, bracket=str(self.open[-1]))
        if not self.notation.matrices:
            return cursor.tokens
        tokens = _without_tag(cursor.tokens, cursor.arguments) if self.notation.closing_tags else cursor.tokens
        return _without_idle_braces(list(_with_dots_parted(tokens)), cursor.arguments, self.notation.braces_group)

    def _differentials(self) -> set[int]:
        """The places where the letter d is the d of d/dx."""
        found = {hit.start(group) for hit in _D_FRACTION.finditer(self.cursor.text) for group in (1, 2, 3)}
        found |= {hit.start(group) for hit in _D_OVER.finditer(self.cursor.text) for group in (1, 2)}
        if self.notation.matrices:
            found |= {hit.start(group) for hit in _DELTA_FRACTION.finditer(self.cursor.text) for group in (1, 2)}
        for hit in _D_OVER_D.finditer(self.cursor.text):
            by = hit[3]
            if (len(by) == 1 or by in GREEK or by in self.notation.words) and f"d{by}" not in self.notation.names:
                found |= {hit.start(1), hit.start(2)}
        return found

    def _next(self) -> None:
        text, at = self.cursor.text, self.cursor.at
        argument = bool(self.awaited) and self.awaited[-1] == len(self.open)
        if argument:
            self.awaited.pop()
            self.cursor.arguments.add(at)
        if at in self.differentials:
            self.cursor.emit("PARTIAL", len(r"\delta") if text[at] == "\\" else 1)
        elif self.notation.matrices and self._matrix_notation():
            pass
        elif _OVER.match(text, at) and self.open and self.open[-1].type == "BRACE" and self.open[-1].value == "{":
            self._over()
        elif sign := _SIGN.match(text, at):
            self._sign(sign[0])
        elif text[at] in "0123456789" and argument:
            self.cursor.emit("NUMBER", 1, Num(Fraction(text[at])))
        elif number := _NUMBER.match(text, at):
            self._number(number)
        elif small := _SMALL_RUN.match(text, at):
            self._small(small[0])
        elif text[at] in "½¼¾":
            self.cursor.emit("NUMBER", 1, Num(Fraction(unicodedata.numeric(text[at]))))
        elif text[at] == "√":
            self.words.function("sqrt", 1)
        elif text[at] == "\\":
            self.words.command()
        elif text[at] == "`" and (end := text.find("`", at + 1)) > at + 1:
            self.cursor.emit("NAME", end + 1 - at, Sym(self.cursor.original[at + 1 : end]))
        elif word := _WORD.match(text, at):
            self.words.word(word[0], argument)
        else:
            raise self.cursor.error("matrix" if text[at] in "∇‖" else "unknown_sign", sign=self.cursor.original[at])

    def _matrix_notation(self) -> bool:
        """Takes the next token if it is one that only vectors, matrices and probabilities have."""
        cursor = self.cursor
        inside = self.open[-1].type if self.open else ""
        bars = cursor.ahead(_TWO_BARS)
        if self.event_depth == len(self.open) and (given := cursor.ahead(_GIVEN)):
            cursor.emit("_COMMA", len(given[0]))
        elif event := cursor.ahead(EVENT):
            is_set = re.match(rf"[^(]*\({_SPAN}=", cursor.text[event.end() :])
            label = "=" if is_set else "".join(re.findall(r"_\{?([01])\b", event[0]))  # p₁(x; θ) is P(y = 1 | x)
            cursor.emit("CALL", len(event[0]), PROBABILITY + label if event["probability"] else "1")
            self.event_depth = len(self.open) + 1
        elif cursor.ahead(_EXPECTATION):
            raise cursor.error("expectation")
        elif mean := cursor.ahead(_MEAN):
            cursor.emit("FUNCTION", len(mean[0]), "mean")
        elif cursor.sign_after(r"\Sigma", 0) and "Σ" in self.notation.defined:
            cursor.emit("NAME", len(r"\Sigma"), Sym("Σ"))
        elif row := cursor.ahead(_TRANSPOSED_ROW):
            self._spelled_out(row[0], row[1] + "}^T")
        elif sign := cursor.ahead(_MATRIX_SIGN):
            self._matrix_sign(sign.lastgroup or "", len(sign[0]))
        elif bars and (inside == "NORM" or (inside != "BAR" and self._closes_with_two_bars(bars.end()))):
            self._matrix_sign("NORM", len(bars[0]))
        elif (call := cursor.ahead(_MATRIX_FUNCTION)) and call["name"] not in self.notation.functions:
            name = call["name"].lower().replace("trace", "tr").removesuffix("imum")
            cursor.emit("CALL" if cursor.bracket_after(len(call[0])) else "FUNCTION", len(call[0]), name)
        elif module := cursor.ahead(_MODULE):
            cursor.at = module.end()
        else:
            return False
        return True

    def _closes_with_two_bars(self, start: int) -> bool:
        """As ||x − y|| does, and ||x| − |y|| does not."""
        bar = re.compile(r"\||\\vert").search(self.cursor.text, start)
        return bool(bar and _TWO_BARS.match(self.cursor.text, bar.start()))

    def _matrix_sign(self, kind: str, length: int) -> None:
        inside = self.open[-1].type if self.open else ""
        if kind == "NORM" == inside and self.cursor.follows(*_ENDS_OPERAND):
            kind = "_NORM_END"
        token = self.cursor.emit(kind, length)
        if kind in ("NORM", "ANGLE", "MATRIX"):
            self.open.append(token)
        elif kind == f"_{inside}_END":
            self.open.pop()

    def _sign(self, sign: str) -> None:
        kind = _KIND[sign]
        if kind in ("BRACE", "_BRACE_END") and self.event_depth == len(self.open) + (kind == "BRACE"):
            kind = "OPEN" if kind == "BRACE" else "_CLOSE"
        if kind == "PRIME" and self.notation.primes_transpose and not self._follows_function():
            kind = "TRANSPOSE"
        if kind == "BAR" and self.open and self.open[-1].type == "BAR" and self.cursor.follows(*_ENDS_OPERAND):
            self.open.pop()
            kind = "_BAR_END"
        elif kind in ("_CLOSE", "_BRACE_END"):
            if not self.open:
                raise self.cursor.error("unopened", bracket=sign)
            self.event_depth = None if self.event_depth == len(self.open) else self.event_depth
            opener = self.open.pop()
            if _CLOSER.get(opener) != sign:
                raise self.cursor.error("mismatched", opener.start_pos, bracket=str(opener), closer=sign)
            kind = "_ROOT_END" if opener.type == "ROOT" else kind
            if opener.value == "over":
                self.cursor.emit(kind, 0)
        token = self.cursor.emit(kind, len(sign))
        if kind == "FRAC":
            self.awaited += [len(self.open)] * 2
        elif kind in ("OPEN", "BRACE", "BAR", "ROOT"):
            self.open.append(token)
        if len(self.open) > MAX_DEPTH:
            raise self.cursor.error("too_deep", token.start_pos, limit=MAX_DEPTH)

    def _over(self) -> None:
        """{a \\over b} as {\\frac{a}{b}}."""
        cursor, opener = self.cursor, self.open[-1]
        start = 1 + next(place for place, token in enumerate(cursor.tokens) if token is opener)
        cursor.tokens[start:start] = [Token(kind, "", cursor.at, end_pos=cursor.at) for kind in ("FRAC", "BRACE")]
        cursor.emit("_BRACE_END", 0)
        self.cursor.arguments.add(cursor.emit("BRACE", len(r"\over")).start_pos or 0)
        opener.value = "over"

    def _follows_function(self) -> bool:
        last = self.cursor.tokens[-1].value if self.cursor.tokens else None
        return self.cursor.follows("FUNCTION", "PRIME") or getattr(last, "name", "") in self.notation.functions

    def _number(self, found: re.Match[str]) -> None:
        if len(found[0]) > MAX_DIGITS:
            raise self.cursor.error("long_number", limit=MAX_DIGITS)
        if abs(int(found["power"] or 0)) > MAX_EXPONENT:
            raise self.cursor.error("big_exponent", limit=MAX_EXPONENT)
        if (
            self.cursor.follows("NUMBER")
            and self.cursor.tokens[-1].end_pos == self.cursor.at
            and found[0].startswith(".")
        ):
            raise self.cursor.error("unexpected", sign=".")
        self.cursor.emit("NUMBER", len(found[0]), Num(Fraction(found[0])))

    def _small(self, run: str) -> None:
        """x² as x^{2}, and θⱼ as θ_{j}."""
        ordinary = ("_" if run[0] in LOWERED.values() else "^") + "{" + "".join(map(_SMALL.__getitem__, run)) + "}"
        self._spelled_out(run, ordinary)

    def _spelled_out(self, run: str, ordinary: str) -> None:
        """Takes `run` as if `ordinary` had been typed."""
        try:
            tokens = tokenize(ordinary, Notation(latex=True, matrices=self.notation.matrices), lambda _: None)
        except ParseError:
            raise self.cursor.error("unexpected", sign=run) from None
        for token in tokens:
            token.start_pos, token.end_pos = self.cursor.at, self.cursor.at + len(run)
        self.cursor.tokens += tokens
        self.cursor.at += len(run)
