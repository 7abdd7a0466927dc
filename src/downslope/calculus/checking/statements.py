"""Finds the maths in a learner's notes: amid prose, in LaTeX markup, or bare. It reads no formula itself.

Whatever is not maths is blanked out, so every formula keeps its line and column.
"""

import re
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from downslope.calculus.expression.alphabet import GREEK, fold
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.parsing.cases import CASES
from downslope.messages import InputError

Relation = Literal["", "=", ":=", "≈"]

MAX_FORMULAS = 2000
_NEARBY = 200
"""How many characters to either side count as a piece's surroundings."""
_BREAK, _PROSE = "\x00", "\x01"
_BRACED = r"\{(?:\\.|[^{}\\]|\{(?:\\.|[^{}\\]|\{(?:\\.|[^{}\\]|\{[^{}]*\})*+\})*+\})*+\}"
_DISPLAYS = "align|alignat|flalign|equation|gather|eqnarray|multline|displaymath"
_NEVER_MATHS = re.compile(
    rf"\A.*?\\begin\{{document\}}|\\end\{{document\}}.*|\\begin\{{tabular\}}.*?(?:\\end\{{tabular\}}|\Z)"
    rf"|\\(?:(?:short)?intertext|label|tag|(?:sub)*section|paragraph|title|(?:text)?color|hspace)\*?{_BRACED}"
    r"|\\(?:nonumber|notag|boxed|noindent|item|par|[bm]edskip|allowdisplaybreaks)(?![A-Za-z])"
    r"|(?:^|(?<=\s))#[^\n$]*|^[ ]*```[^\n]*|^[ ]*[-=*_]{3,}[ ]*$|https?://\S+",
    re.DOTALL | re.MULTILINE,
)
_DELIMITED = re.compile(
    rf"\$\$(?P<a>[^$]*+)\$\$|(?<!\\)\\\[(?P<b>(?:\\\\|(?!\\[\[\]]).)*+)\\\]"
    rf"|\\begin\{{(?:{_DISPLAYS})\*?\}}(?P<c>.*?)"
    rf"(?:\\end\{{(?:{_DISPLAYS})\*?\}}|\Z)|\\\((?P<d>(?:(?!\\[()])[^\n])*+)\\\)|(?<!\\)\$(?P<e>[^$\n]*+)\$",
    re.DOTALL,
)
_LAYOUT = re.compile(rf"\\(?:begin|end)\{{(?:(?:{_DISPLAYS})\*?|aligned|gathered|split)\}}|(?<!\\)&|\$")
_NEW_ROW = re.compile(r"\\\\(?:\[[\w. -]*\])?|\\(?:Rightarrow|implies|therefore|because)(?![A-Za-z])|[⇒∴∵]|=>")
_CHINESE = "\u3400-\u9fff"
_INDEX_RANGE = re.compile(
    r"(?:(?:\\forall|∀|\() {0,3})?(?<![\w{(\\])[ijk] *"
    r"(?:= *\d+ *(?:(?:,|\.\.+|…|\\[lc]?dots) *(?:[ijk] *= *)?(?:\d+|[mnN](?!\w))? *)+"
    r"(?:\d+|[mnN])(?!\w)|(?:[>≥≠]=?|\\(?:geq?|neq?)) *\d+)\)?|(?:\\forall|∀) *[ijk]"
)
_TEXT = re.compile(rf"(\\q?quad *)?\\(?:text|textrm|textbf|mbox) *({_BRACED})")
_WORDS = re.compile(r"(?<![\w\\^'])[A-Za-z][A-Za-z'-]*+(?:,? +[A-Za-z][A-Za-z'-]*+)*(?![_^\d])")
_LINK = re.compile(
    "(?i)an|and|apply|are|as|at|because|by|compute|define|derivative|for|from|get|gives|hence|if|in|is|let|now|of|"
    "rule|since|so|solution|step|suppose|take|that|the|then|therefore|thus|to|use|using|we|when|where|which|with"
)
_RELATION = re.compile(
    r"(?P<assign>: ?=|≔|←|<-|\\(?:coloneqq|leftarrow|gets)(?![A-Za-z]))|(?P<near>≈|\\approx)"
    r"|(?P<index>(?:_ *[{(]|sum\() *\\?\w+ *=)|(?<![<>!])==?|≡|\\(?:equiv|triangleq)"
)
_DERIVATIVE = re.compile(r"∂|\\partial|(?<![A-Za-z])d\w* ?/ ?d|frac\s*\{?(\\mathrm\{)?d|'")
_LEADING = re.compile(r"(?:[\s,;]|[:.](?![=\d])|\\q?quad|\\[,; ])+")
_TRAILING = re.compile(r"(?:[\s,;:?\"“”]|(?<!\.)\.(?!\.)|\\q?quad|\\[,; ])++\Z")
_ANNOTATION = re.compile(r"(?m)(?<!\\)[(\[]([A-Za-z]{3,})[)\]](?= *(?:[.,;]? *$|\\\\|\$|#))")
_OPERAND = re.compile(r"(?:[-+*/^=]|\b[a-z]+\(|\b[A-Z]\() *([A-Za-z]++)|(?<![A-Za-z])([A-Za-z]++)(?= *[-+*/^=_])")
_AWAITING = re.compile(rf"(?:[-+*/^=_√]|\\(?:cdot|times)|\b(?:{'|'.join(SPELLINGS)})) *\Z")
_CONDITION = re.compile(r"(?i)(\b(when|if|at)|当|如果|若)[ $\\(]*$")


@dataclass(frozen=True)
class Formula:
    """What stands between two relation signs, and the sign before it."""

    relation: Relation
    text: str
    line: int
    column: int


@dataclass(frozen=True)
class Statement:
    """`a = b = c`. One that begins with a relation sign carries on the chain before it."""

    formulas: tuple[Formula, ...]
    aside: bool
    """Whether it is only mentioned in a sentence, or only supposed."""
    remark: str
    """Words that follow it on its line."""


def statements(original: str) -> list[Statement]:
    folded = fold(original).replace(_BREAK, "\ufffd").replace(_PROSE, "\ufffd")
    is_latex = re.search(r"\\[A-Za-z]", folded)
    text = re.sub(r"(?<![\\\d])%.*" if is_latex else r"(?m)^ *%.*", _blank, folded)
    text = _NEVER_MATHS.sub(_blank, text)
    text = CASES.sub(lambda found: re.sub(r"\S", "0", found[0]), text)  # its & and \\ are no layout of the page
    text = _mark_annotations(text)
    only_delimited = r"\documentclass" in folded
    starts = [0, *(found.end() for found in re.finditer("\n", folded))]
    marked, inline = _mark(text, only_delimited)
    found: list[Statement] = []
    room = MAX_FORMULAS
    for start, end in _pieces(marked):
        formulas = tuple(islice(_formulas(marked, original, start, end, starts), room + 1))
        if (room := room - len(formulas)) < 0:
            raise InputError("check.too_many_formulas", limit=MAX_FORMULAS)
        line_start = max(starts[bisect_right(starts, start) - 1], start - _NEARBY)
        line_end = end + len(marked[end : end + _NEARBY].partition("\n")[0])
        before, after = marked[line_start:start], marked[end:line_end]
        if any(formula.relation for formula in formulas):
            aside = bool(_CONDITION.search(folded[max(line_start, start - 20) : start]))
        else:
            mentioned = start in inline or not _is_display(text, start, end)
            ends_line = not re.search(r"\w", after) and _PROSE not in after and not _has_relation(before)
            aside = mentioned and bool((before + after).strip(" " + _BREAK))
            aside &= not (ends_line and _DERIVATIVE.search(marked[start:end]))
        bare_remark = after.lstrip(" ").startswith(_PROSE) and not re.search(r"\$|\\text", folded[line_start:line_end])
        found.append(Statement(formulas, aside, original[end:line_end].strip(" \t&\\") if bare_remark else ""))
    return found


def _blank(found: re.Match[str], filler: str = " ") -> str:
    return re.sub("[^\n]", filler, found[0])


def _mark_annotations(text: str) -> str:
    """Mark a bracketed word that ends a line, such as (simplify), unless the notes calculate with that word."""
    operands = {found[1] or found[2] for found in _OPERAND.finditer(_ANNOTATION.sub(" ", text))} - {*SPELLINGS, "sum"}
    letters = set(re.findall(r"(?<![A-Za-z])[A-Za-z]{1,2}(?![A-Za-z])", text))
    letters = set("".join(letters & operands)) | letters

    def annotation(found: re.Match[str]) -> str:
        word, before = found[1], text[max(0, found.start() - 20) : found.start()]
        is_product = len(word) <= 4 and letters.issuperset(word)
        is_maths = word in operands or word in GREEK or is_product or _AWAITING.search(before)
        return found[0] if is_maths else _blank(found, _PROSE)

    return _ANNOTATION.sub(annotation, text)


def _is_display(text: str, start: int, end: int) -> bool:
    return text[max(0, start - 40) : start].rstrip().endswith(("$$", r"\[", r"\\", "}")) and "$" not in text[start:end]


def _has_relation(text: str) -> bool:
    return any(not found["index"] for found in _RELATION.finditer(text))


def _mark(text: str, only_delimited: bool) -> tuple[str, set[int]]:
    """`text` with prose and the ends of statements marked, and the places that lie in inline maths."""
    parts: list[str] = []
    inline: set[int] = set()
    at = 0

    def bare(lines: str) -> str:
        if only_delimited:
            return re.sub(r"\S", _PROSE, lines)
        return "\n".join(_mark_maths(_mark_english(line)) for line in lines.split("\n"))

    for found in _DELIMITED.finditer(text):
        start, end = found.span(found.lastgroup or 0)
        inside = _mark_maths(text[start:end])
        parts += [bare(text[at : found.start()]), _BREAK * (start - found.start()), _join_lines(inside)]
        parts.append(_BREAK * (found.end() - end))
        inline.update(range(start, end) if found.lastgroup in ("d", "e") else ())
        at = found.end()
    return "".join([*parts, bare(text[at:])]), inline


def _join_lines(display: str) -> str:
    """Inside a display a new line is only a space, unless it plainly starts something new."""
    lines = display.split("\n")
    fresh = [_has_relation(line) or _DERIVATIVE.search(line[:16]) for line in lines]
    return lines[0] + "".join(("\n" if new else "\r") + line for new, line in zip(fresh[1:], lines[1:], strict=True))


def _beside_operator(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 20) : start].rstrip()[-1:], text[end : end + 20].lstrip()[:1]
    return (bool(before) and before in "+-*/^=") or (bool(after) and after in "+*/^=_")


def _mark_maths(text: str) -> str:
    """Mark the layout, the remarks in `\\text` and the Chinese in a run of maths."""

    def remark(found: re.Match[str]) -> str:
        word = found[2][1:-1]
        is_name = word.isidentifier() and not _LINK.fullmatch(word) and not found[1]
        is_name &= word.isascii() or _beside_operator(found.string, *found.span())
        return found[0] if is_name else _blank(found, _PROSE)

    def chinese(found: re.Match[str]) -> str:
        braced = re.search(r"\\(text|textit)\{[^{}]*$", found.string[max(0, found.start() - 60) : found.start()])
        is_name = braced or (len(found[0]) <= 6 and _beside_operator(found.string, *found.span()))
        return found[0] if is_name else _blank(found, _PROSE)

    text = _LAYOUT.sub(_blank, _NEW_ROW.sub(lambda found: _blank(found, _BREAK), text))
    text = _INDEX_RANGE.sub(lambda found: _blank(found, _PROSE), _TEXT.sub(remark, text))
    text = re.sub(f"[{_CHINESE}]+", chinese, text)
    return re.sub(rf"[(\[][^()\[\]=\n]*{_PROSE}[^()\[\]=\n]*[)\]]", lambda found: _blank(found, _PROSE), text)


def _mark_english(line: str) -> str:
    """Mark the English in a line that is not delimited as maths."""

    def words(found: re.Match[str]) -> str:
        listed = deque(re.finditer("[A-Za-z'-]+", found[0]))
        before = line[max(0, found.start() - _NEARBY) : found.start()].rstrip()[-1:]
        after = line[found.end() : found.end() + _NEARBY]

        def is_maths(word: re.Match[str]) -> bool:
            return len(word[0].strip("'-")) < 2 or word[0] in SPELLINGS or word[0] in GREEK or word[0] == "sum"

        if before and before in "+-*/^={":
            listed.popleft()
        if listed and re.match(r"\(| *[-+*/^=]", after) and not _LINK.fullmatch(listed[-1][0]):
            listed.pop()
        while listed and is_maths(listed[0]):
            listed.popleft()
        while listed and is_maths(listed[-1]):
            listed.pop()
        english = [word[0] for word in listed if not is_maths(word)]
        title = (
            len(english) == 1
            and len(english[0]) > 3
            and not before
            and re.fullmatch(r"[\W\d]*", line[found.end() :][:_NEARBY])
            and len(listed) == len(found[0].split())
        )
        if not (title or any(map(_LINK.fullmatch, english)) or len("".join(english[1:])) > 2):
            return found[0]
        start, end = listed[0].start(), listed[-1].end()
        return found[0][:start] + _PROSE * (end - start) + found[0][end:]

    line = re.sub(r"^ *(?:[>•]|\d+[.)](?= )|\(\d+\)(?= +=)|[-*](?= .*(?:=|[A-Za-z]{4})))", _blank, line)
    line = re.sub(r"^[\w ]{1,80}:(?! ?=)", lambda found: _blank(found, _PROSE), line)
    line = re.sub(r"(?<=\S  ) *+\(\d+\) *$", lambda found: _blank(found, _PROSE), line)
    return _WORDS.sub(words, line)


def _pieces(marked: str) -> list[tuple[int, int]]:
    """Where each statement starts and ends. A piece that starts or follows a loose operator joins the one before."""
    pieces: list[tuple[int, int]] = []
    for run in re.finditer(f"[^\n{_BREAK}{_PROSE}]+", marked):
        for start, end in _split_at_commas(marked, *run.span()):
            end = start + len(marked[start:end].rstrip())
            tail = _TRAILING.search(marked, max(start, end - _NEARBY), end)
            end = tail.start() if tail else end
            lead = _LEADING.match(marked, start, end)
            start = lead.end() if lead else start
            if not re.search(r"[^\W_]|[=≈]", marked[start:end]):
                continue
            if pieces and _continues(marked, pieces[-1], (start, end)):
                pieces[-1] = pieces[-1][0], end
            else:
                pieces.append((start, end))
    return pieces


def _continues(marked: str, previous: tuple[int, int], this: tuple[int, int]) -> bool:
    gap, piece = marked[previous[1] : this[0]], marked[this[0] : this[1]]
    if gap.count("\n") > 1 or (_PROSE in gap and "\n" in gap):
        return False
    if marked[previous[1] - 1] in "+-*/=":
        return not _RELATION.match(piece) and _PROSE not in gap
    loose = re.match(r"[-+*/]|\\(cdot|times)", piece) and not _has_relation(piece)
    return bool(loose) and _has_relation(marked[slice(*previous)])


def _split_at_commas(marked: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """`a = 1, b = 2` is two statements. A comma with no relation after it is left for the parser to refuse."""
    depth = 0
    relations = [found.start() for found in _RELATION.finditer(marked, start, end) if not found["index"]]
    for found in re.compile(r"[(\[{]|[)\]}]|(?<!\\)[,;]|\. |\\q?quad|   +").finditer(marked, start, end):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if (
            depth <= 0
            and found[0] not in "([{)]}"
            and bisect_left(relations, start) < bisect_left(relations, found.start()) < len(relations)
        ):
            after = marked[found.end() : min(end, found.end() + _NEARBY)].lstrip()
            before = marked[max(start, found.start() - _NEARBY) : found.start()].rstrip()
            if _has_relation(after) and re.match(r"[\w\\∂]", after) and before[-1:] not in "=+-*/":
                yield start, found.start()
                start = found.end()
    yield start, end


def _formulas(marked: str, original: str, start: int, end: int, starts: list[int]) -> Iterator[Formula]:
    signs = [found for found in _RELATION.finditer(marked, start, end) if not found["index"]]
    edges = [(None, start), *((sign, sign.end()) for sign in signs)]
    for (sign, begin), stop in zip(edges, [*(sign.start() for sign in signs), end], strict=True):
        kept = (
            typed if char not in f" \r\n{_BREAK}{_PROSE}" else " "
            for char, typed in zip(marked[begin:stop], original[begin:stop], strict=True)
        )
        text = "".join(kept).rstrip()
        if sign is None and not text:
            continue
        begin += len(text) - len(text.lstrip())
        line = bisect_right(starts, begin) - 1
        relation: Relation = "" if sign is None else ":=" if sign["assign"] else "≈" if sign["near"] else "="
        yield Formula(relation, text.lstrip(), line + 1, begin - starts[line] + 1)
