"""Tells the maths in a learner's notes from the prose and the markup around it.

Whatever is not maths is overwritten, character for character, so every formula keeps its line and column.
"""

import re
from collections import deque
from dataclasses import dataclass

from downslope.calculus.expression.alphabet import GREEK, fold
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.parsing.cases import CASES

NEARBY = 200
"""How many characters to either side count as a piece's surroundings."""
BREAK, PROSE = "\x00", "\x01"
"""Written over the end of a statement, and over words."""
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
    rf"\$\$(?P<dollars>[^$]*+)\$\$|(?<!\\)\\\[(?P<square>(?:\\\\|(?!\\[\[\]]).)*+)\\\]"
    rf"|\\begin\{{(?:{_DISPLAYS})\*?\}}(?P<environment>.*?)"
    rf"(?:\\end\{{(?:{_DISPLAYS})\*?\}}|\Z)"
    r"|\\\((?P<parens>(?:(?!\\[()])[^\n])*+)\\\)|(?<!\\)\$(?P<dollar>[^$\n]*+)\$",
    re.DOTALL,
)
_INLINE = ("parens", "dollar")
_LAYOUT = re.compile(rf"\\(?:begin|end)\{{(?:(?:{_DISPLAYS})\*?|aligned|gathered|split)\}}|(?<!\\)&|\$|\{{\}}(?= *=)")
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
RELATION = re.compile(
    r"(?P<assign>: ?=|≔|←|<-|\\(?:coloneqq|leftarrow|gets)(?![A-Za-z]))|(?P<near>≈|\\approx)"
    r"|(?P<index>(?:_ *[{(]|sum\() *\\?\w+ *=)|(?<![<>!])==?|≡|\\(?:equiv|triangleq)"
)
DERIVATIVE = re.compile(r"∂|\\partial|(?<![A-Za-z])d\w* ?/ ?d|frac\s*\{?(\\mathrm\{)?d|'")
_BULLET = re.compile(r"^ *(?:[>•]|\d+[.)](?= )|\(\d+\)(?= +=)|[-*](?= .*(?:=|[A-Za-z]{4})))")
_BOLD_TITLE = re.compile(rf"^ *\*\*(?=[^*]*(?:[A-Za-z]{{4}}|[{_CHINESE}]))[^*=]+\*\*")
_LABEL = re.compile(r"^[\w ]{1,80}:(?! ?=)")
_EQUATION_NUMBER = re.compile(r"(?<=\S  ) *+\(\d+\) *$")
_ANNOTATION = re.compile(r"(?m)(?<!\\)[(\[]([A-Za-z]{3,})[)\]](?= *(?:[.,;]? *$|\\\\|\$|#))")
_OPERAND = re.compile(r"(?:[-+*/^=]|\b[a-z]+\(|\b[A-Z]\() *([A-Za-z]++)|(?<![A-Za-z])([A-Za-z]++)(?= *[-+*/^=_])")
_AWAITING = re.compile(rf"(?:[-+*/^=_√]|\\(?:cdot|times)|\b(?:{'|'.join(SPELLINGS)})) *\Z")


@dataclass(frozen=True)
class Page:
    """Copies of the notes, all of one length."""

    original: str
    folded: str
    uncommented: str
    marked: str
    """Only the maths is left, with `PROSE` and `BREAK` between."""
    inline: set[int]
    """The places that lie in inline maths."""


def read_page(original: str) -> Page:
    folded = fold(original).replace(BREAK, "\ufffd").replace(PROSE, "\ufffd")
    is_latex = re.search(r"\\[A-Za-z]", folded)
    text = re.sub(r"(?<![\\\d])%.*" if is_latex else r"(?m)^ *%.*", _blank, folded)
    text = _NEVER_MATHS.sub(_blank, text)
    text = CASES.sub(lambda found: re.sub(r"\S", "0", found[0]), text)  # its & and \\ are no layout of the page
    text = _mark_annotations(text)
    spans = (found.span(found.lastgroup or 0) for found in _DELIMITED.finditer(text) if found.lastgroup in _INLINE)
    inline = {place for span in spans for place in range(*span)}
    return Page(original, folded, text, _mark(text, only_delimited=r"\documentclass" in folded), inline)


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
        return found[0] if is_maths else _blank(found, PROSE)

    return _ANNOTATION.sub(annotation, text)


def relation_signs(text: str, start: int, end: int) -> list[re.Match[str]]:
    """All but the = in a sum's i=1."""
    return [found for found in RELATION.finditer(text, start, end) if not found["index"]]


def has_relation(text: str) -> bool:
    return bool(relation_signs(text, 0, len(text)))


def _mark(text: str, only_delimited: bool) -> str:
    """`text` with prose and the ends of statements marked."""
    parts: list[str] = []
    at = 0

    def bare(lines: str) -> str:
        if only_delimited:
            return re.sub(r"\S", PROSE, lines)
        return "\n".join(_mark_maths(_mark_english(line)) for line in lines.split("\n"))

    for found in _DELIMITED.finditer(text):
        start, end = found.span(found.lastgroup or 0)
        inside = _mark_maths(text[start:end])
        parts += [bare(text[at : found.start()]), BREAK * (start - found.start()), _join_lines(inside)]
        parts.append(BREAK * (found.end() - end))
        at = found.end()
    return "".join([*parts, bare(text[at:])])


def _join_lines(display: str) -> str:
    """Inside a display a new line is only a space, unless it plainly starts something new."""
    lines = display.split("\n")
    fresh = [has_relation(line) or DERIVATIVE.search(line[:16]) for line in lines]
    return lines[0] + "".join(("\n" if new else "\r") + line for new, line in zip(fresh[1:], lines[1:], strict=True))


def _beside_operator(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 20) : start].rstrip()[-1:], text[end : end + 20].lstrip()[:1]
    return (bool(before) and before in "+-*/^=") or (bool(after) and after in "+*/^=_")


def _mark_maths(text: str) -> str:
    """Mark the layout, the remarks in `\\text` and the Chinese in a run of maths."""

    def remark(found: re.Match[str]) -> str:
        word = found[2][1:-1]
        may_be_name = word.isidentifier() and not _LINK.fullmatch(word) and not found[1]
        is_name = may_be_name and (word.isascii() or _beside_operator(found.string, *found.span()))
        return found[0] if is_name else _blank(found, PROSE)

    def chinese(found: re.Match[str]) -> str:
        braced = re.search(r"\\(text|textit)\{[^{}]*$", found.string[max(0, found.start() - 60) : found.start()])
        is_name = braced or (len(found[0]) <= 6 and _beside_operator(found.string, *found.span()))
        return found[0] if is_name else _blank(found, PROSE)

    text = _LAYOUT.sub(_blank, _NEW_ROW.sub(lambda found: _blank(found, BREAK), text))
    text = _INDEX_RANGE.sub(lambda found: _blank(found, PROSE), _TEXT.sub(remark, text))
    text = re.sub(f"[{_CHINESE}]+", chinese, text)
    return re.sub(rf"[(\[][^()\[\]=\n]*{PROSE}[^()\[\]=\n]*[)\]]", lambda found: _blank(found, PROSE), text)


def _mark_english(line: str) -> str:
    """Mark the English in a line that is not delimited as maths."""

    def words(found: re.Match[str]) -> str:
        listed = deque(re.finditer("[A-Za-z'-]+", found[0]))
        before = line[max(0, found.start() - NEARBY) : found.start()].rstrip()[-1:]
        after = line[found.end() : found.end() + NEARBY]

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
            and re.fullmatch(r"[\W\d]*", line[found.end() :][:NEARBY])
            and len(listed) == len(found[0].split())
        )
        if not (title or any(map(_LINK.fullmatch, english)) or len("".join(english[1:])) > 2):
            return found[0]
        start, end = listed[0].start(), listed[-1].end()
        return found[0][:start] + PROSE * (end - start) + found[0][end:]

    line = _BULLET.sub(_blank, line)
    for pattern in (_BOLD_TITLE, _LABEL, _EQUATION_NUMBER):
        line = pattern.sub(lambda found: _blank(found, PROSE), line)
    return _WORDS.sub(words, line)
