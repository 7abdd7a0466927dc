"""Tells the maths in a learner's notes from the prose and the markup around it.

Whatever is not maths is overwritten, character for character, so every formula keeps its line and column.
"""

import html
import re
from collections import deque
from dataclasses import dataclass

from downslope.calculus.checking.synonyms import IVERSON, MACRO, in_usual_spelling
from downslope.calculus.expression.alphabet import BRACED, GREEK, fold
from downslope.calculus.expression.functions import SPELLINGS
from downslope.calculus.parsing.lexer import EVENT
from downslope.calculus.parsing.parser import CASES, ORDER

NEARBY = 200
"""How many characters to either side count as a piece's surroundings."""
BREAK, PROSE = "\x00", "\x01"
"""Written over the end of a statement, and over words."""
_CHINESE = "\u3400-\u9fff"
_DISPLAYS = "align|alignat|flalign|equation|gather|eqnarray|multline|displaymath"
_NEVER_MATHS = re.compile(
    rf"\A.*?\\begin\{{document\}}|\\end\{{document\}}.*|\\begin\{{tabular\}}.*?(?:\\end\{{tabular\}}|\Z)"
    r"|\\begin\{array\}\{[lcr|]*\|[lcr|]*\}(?=(?:(?!\\end).){0,500}\\hline).{0,3000}?\\end\{array\}"
    rf"|\\(?:(?:short)?intertext|label|tag|(?:eq)?ref|(?:sub)*section|paragraph|title|[hv]space"
    rf"|phantom|require|class)\*?{BRACED}|\\(?:overset|stackrel) *{BRACED}(?= *\{{? *=)"
    r"|\\(?:nonumber|notag|noindent|item|par|[bm]edskip|allowdisplaybreaks|blacksquare|square|qed|checkmark)"
    r"(?![A-Za-z])"
    r"|\A(?:---|\+\+\+)\n\w+ ?[:=].{0,3000}?\n(?:---|\+\+\+)$|<!--.{0,3000}?-->|<(script|style)\b.{0,3000}?</\1>"
    r"|\{\{[<%][^\n]{0,300}?[>%]\}\}|\{% [^\n]{0,300}?%\}|\{\{ [^{}\n\"]*\"[^{}\n]* \}\}"
    r"|(?:^|(?<=\s))#[^\n$]*|^[ ]*(?:>[ ]*)+|^[ >]*```[^\n]*|^[ ]*[-=*_]{3,}[ ]*$|https?://\S+"
    r"|</?(?:a|b|i|p|br|hr|em|div|img|span|font|center|strong|h[1-6]|[ou]l|li|t[dhr]|table|details|summary|blockquote)"
    r"(?: +[a-z-]+ ?=[^<>\n]*| */)?>|!\[[^\]\n]*\]\([^)\n]*\)|(?<=\])\((?=[^()\n]*(?:\.[a-z]{2,4}\b|%))[^()\n\\]*\)"
    rf"|==(?=\S)(?=[^=\n$]*[{_CHINESE}])[^=\n$]*==|(?<!_)\{{:[^{{}}\n]*\}}|^\.\. math::|:math:",
    re.DOTALL | re.MULTILINE,
)
_STYLE = re.compile(
    rf"\\(?:text)?color\*?{BRACED}|\\(?:A?boxed|[lL]arge|LARGE|[hH]uge|(?:normal|footnote)size|small|tiny|[bx]?cancel"
    r"|(?:script|display|text)style|underline|red|blue|green|orange|purple|pink|gr[ae]y)(?![A-Za-z])"
)
"""It stands within a formula, so it must not leave the wide gap that parts two."""
_FENCE = re.compile(r"^[ >]*``` *(?P<language>\w*)[^\n]*\n(?P<code>.*?)^[ >]*```", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(
    r" *(?:(?P<marks>#{1,6})(?!#)|<h(?P<tag>[1-6])|\\(?:chapter|(?:sub)*section)"
    r"|(?P<plain>\*\*[^*=]+\*\*|(?:(?:Problem|Question|Exercise) \d|第?[一二三四五六七八九十\d.]+[题題、. ])"
    r"[^=$]{0,40})\W*$)"
)
_PROGRAM = re.compile(r"(?m)^\s*(?:def|import|from|class|return|print|function|for|while)\b")
_SCRIPTED_MATHS = re.compile(r"(<script type=.math/tex[^<>]*>)(.{0,5000}?)(</script>)", re.DOTALL)
_SENTENCE_WITH_MATHS = re.compile(rf"\\(?:text|mbox) *(?!\{{ *(?:if|for|when|[当若]))(?=\{{[^{{}}]*\$){BRACED}")
_LABELLED = re.compile(rf"(\\(?:under|over)brac(?:e|ket) *)({BRACED})( *[_^] *(?:(?:\\[a-z]+)?{BRACED}|\\?\w+))?")
_GLOSSED = re.compile(rf"\\(?:under|over)set *(?=\{{[\s{{]*(?:\\text|[A-Za-z]{{4}}|[{_CHINESE}])){BRACED} *({BRACED})")
"""A term with a word set under it or over it."""
_STYLED_EQUATION = re.compile(rf"\\(?:boldsymbol|mathbf|bm) *({BRACED})")
_BARE_MATRIX = re.compile(r"\$\s*\\begin\{matrix\}([^$]*)\\end\{matrix\}\s*\$")
"""With equations in it, it only lays them out."""
_ENTITY = re.compile(r"&(?:[a-z]{2,6}|#\d{2,5});")
_TAGGED_SCRIPT = re.compile(r"<(su[bp])>([^<>\n]*)</\1>")
# One formula, whatever signs it has inside: a matrix, a definition by cases, or a subscript.
_WHOLE = re.compile(
    r"(?:\\begin\{[bpvBV]?matrix\}|(?<=[\[(])(?<!\\[\[(])\s*\\begin\{array\})(?:(?!\\(?:begin|end)\{).)*+\\end\{\w+\}"
    r"(?!\s*\\right\.)"  # with a brace on the left alone, it is a system of equations
    rf"|{IVERSON.pattern}|(?:(?<=[_^])|(?<=\\underset)){BRACED}"
    rf"|(?:{EVENT.pattern})\s*(?:\\left *)?(?:\\?\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}|\[[^\]\n]*\]"
    r"|\((?:[^()\n]|\([^()\n]*\))*\))",
    re.DOTALL,
)
_DELIMITED = re.compile(
    rf"\$\$(?P<dollars>[^$]*+)\$\$|(?:(?<!\\)|(?<!\S)\\(?=..\s))\\\[(?P<square>(?:\\\\(?!\])|(?!\\?\\[\[\]]).)*+)\\?\\\]"
    rf"|\\begin\{{(?:{_DISPLAYS})\*?\}}(?P<environment>.*?)"
    rf"(?:\\end\{{(?:{_DISPLAYS})\*?\}}|\Z)"
    r"|(?m:^ *\[ *\n(?P<bare>(?:[^\n]+\n){1,40}?) *\] *$)"
    r"|\\?\\\((?P<parens>(?:(?!\\?\\[()])[^\n])*+)\\?\\\)"
    r"|(?<!\\)\$(?P<dollar>[^$\n]*+|\s*\\begin[^$]*+| *\n[^$]{0,2000}\n *|\S[^$\n]*+(?:\n[^$\n]++){1,8}(?<=\S))\$",
    re.DOTALL,
)
_DOT_FOR_TIMES = re.compile(r"(?<=[})])\.(?= +\d)")
_UNFINISHED = re.compile(r"\)\s*\\, *\n|\\sum[^=\n]*\{(\\partial [^{}]+)\} *\n *\\frac\{\1\}")
"""A line's end in a product: after a thin space, or between two factors of the chain rule."""
_INLINE = ("parens", "dollar")
_LAYOUT = re.compile(r"\"|(?<!\\)&|\$|\{\}(?= *=)")
_CELL = re.compile(rf"(?<![\\A-Za-z_^])\{{((?:\\.|[^{{}}\\]|{BRACED})*+)\}}")  # as converters brace a whole equation
_NEW_ROW = re.compile(
    r"\\\\(?:\[[\w. -]*\])?|[⇒∴⇔⟹⟺→]|<?=>|(?<!\S)->|(?:\\left\\\{\s*)?\\begin\{[a-z]+\*?\}(?:\{[lcr| \d]*\})?"
    r"|\\end\{[a-z]+\*?\}(?:\s*\\right\.)?"
    r"|\\(?:newline|(?:[Ll]ong)?(?:[Rr]ight|[Ll]eftright|Left)arrow|to|implies|iff|therefore)(?![A-Za-z])"
)
_ROW_NUMBER = re.compile(rf"(?m)(?:^|(?<={BREAK})) *\d\. +(?=[^\d\s=])")
_INDEX_RANGE = re.compile(
    r"\( *for\b[^()\n]*\)|(?:(?:\\forall|∀|(?<!_)\() {0,3}|(?<![\w{(\\]))[ijk] *"
    r"(?:= *\d+ *(?:(?:,|\.\.+|…|\\[lc]?dots) *(?:[ijk] *= *)?(?:\d+|[A-Za-z](?!\w))? *)+"
    r"(?:\d+|[A-Za-z])(?!\w)|(?:[>≥≠]=?|\\(?:geq?|neq?)) *\d+)\)?|(?:\\forall|∀) *[A-Za-z]"
    r"|(?<![\w(])y *= *0 *, *1(?![\w.])"
    r"|\\\{ *(?:\\\w+\{\w\}|\w) *(?::|\||\\mid)[^\n$]{0,300}?\\\}"
)
_TEXT = re.compile(rf"(\\q?quad *)?\\(?:text|textrm|textbf|mbox|mathrm(?=. *(?:for|if|where|and)\b)) *({BRACED})")
_WORDS = re.compile(r"(?<![\w\\^'])[A-Za-z][A-Za-z'-]*+(?:,? +[A-Za-z][A-Za-z'-]*+)*(?![_^\d])")
_LINK = re.compile(
    "(?i)an|and|apply|are|as|at|because|by|compute|define|derivative|for|from|get|gives|hence|if|in|is|let|now|of|"
    "assume|assuming|given|here|recall|rule|set|setting|since|so|solution|step|suppose|take|that|the|then|therefore|thus|to|"
    "use|using|we|when|where|which|with"
)
_WITHIN_A_FORMULA = re.compile(r"(?:frac|\}|\^) *\{[^{}]*\Z")
_LINK_IN_MATHS = re.compile(
    r"∵|\\because|(?<![\w\\{])(?![A-Z]{2})(?i:where|and|with|when|since|then|thus|hence|therefore|let|set|if|else|for)(?![\w(^}])"
)
RELATION = re.compile(
    r"(?P<assign>: ?=|≔|←|<-|\\(?:coloneqq|leftarrow|gets)(?![A-Za-z]))|(?P<near>[≈∝]|\\approx|\\propto)"
    r"|(?P<index>(?:_ *[{(]|sum\() *\\?\w+ *=)|(?P<member>[∈∼]|\\(?:in|sim|succeq|succ)(?![A-Za-z]))"
    rf"|(?P<equals>==?|≡|\\(?:equiv|triangleq|doteq))|{ORDER.pattern}"
)
DERIVATIVE = re.compile(r"[∂∇]|\\partial|\\nabla|(?<![A-Za-z])d\w* ?/ ?d|frac\s*\{?(\\mathrm\{)?d|'")
_BULLET = re.compile(r"^ *(?:[>•]|\d+[.)](?= )|\(\d+\)(?= +=)|[-*+](?= .*(?:=|[A-Za-z]{4})))")
_ARROW_TO_A_REMARK = re.compile(rf"(?<=  )(?:<-+|←) *(?:[A-Za-z]{{2,}} +[A-Za-z]|[a-z-]{{6,}}(?= |$)|[{_CHINESE}]).*")
_LIST_ITEM = re.compile(r"(?m)^ *(?:[-*+]|\d+[.)]) (?= *(?:\$|\\\(|\*\*|[^\x00-\x7f\W]{2}))")
_EMPHASIS = re.compile(
    r"(?<![\w)*])(?!(?<=[\w)] )\*\*\d+ )(\*\*|==)(?=\S)((?=(?:(?!\1).)*[=≠])(?:(?!\1)[^\n`])+)\1(?![\w(])"
)
_ITALIC_LINE = re.compile(r"(?m)^\*[A-Za-z]{4,} [^*$\n]*\* *$")
_CODE_SPAN = re.compile(r"(\*\*)?`([^\n`$]+)`(?(1)\*\*)")
_CODE = re.compile(r", *[a-z]{3,}=|\w_ *=|\[:|\.(?:shape|reshape|append)\b")
_GLOSS = re.compile(r"(?m)^[-* ]*\*\*[^*\n]+\*\* *= *[A-Za-z]{5,}[ /][^=\n]*$")
_BOLD_TITLE = re.compile(rf"^ *(\*\*?)(?=[^*]*(?:[A-Za-z]{{4}}|[{_CHINESE}]))[^*=≠]+\1(?:(?<=\*\*)|(?=:))")
_STOP = re.compile(
    r"(?<!\d)。|。(?!\d)|(?<= )—(?= [a-z]{3,} )|[“”「」、►▶∎\u2500-\u257f\u2600-\u27bf\U0001f300-\U0001faff]"
)
"""What no formula runs across: Chinese punctuation, a drawn arrow, a tick, an emoji."""
_TABLE = re.compile(r"(?m)^ *\|.*\n *\| *:?-+[-:| ]*\n(?: *\|.*\n?)*")
_EXPLANATION = re.compile(rf" *= *(?!(?:{'|'.join((*SPELLINGS, *GREEK))})\b)(?:[A-Za-z]{{3,}}+(?![(_^])|[{_CHINESE}])")
_CAPTION = re.compile(r"(?m)^[ &]*[A-Za-z]{4,}[A-Za-z ]{0,60}:(?! ?=)")
_LABEL = re.compile(r"^[\w ]{1,80}:(?! ?=)")
_EQUATION_NUMBER = re.compile(r"(?m)(?:(?<=\S  ) *+|\\q?quad[\\ a-z]*|(?:\\ )+ *)\([\d.-]+\)(?= *(?:$|\\\\))")
_EQUATION_LETTER = re.compile(r"(?m)(?<=&)\s*(?:\\left)?\((?:[A-Z*]|[ivx]+|\d+)(?:\\right)?\)(?= *(?:$|\\\\))")
_CLOSING_NUMBER = re.compile(
    r"(?m)(?<!ln )(?<!log )(?<!exp )(?:(?<=[\s,.)\]}])|(?<==0)|(?<=\^\d))\(\d+(?:[.-]\d+)?\)"
    r"(?=[ .]*(?:$|\\\\|\\end|\$))"
)
_CITED_NUMBER = re.compile(rf"(?:[{_CHINESE}]|[a-z]{{2}}(?<!ln|og|xp)\.? )\$?(\([\d.-]+\))")
_ANNOTATION = re.compile(r"(?m)(?<!\\)[(\[]([A-Za-z]{3,})[)\]](?= *(?:[.,;]? *$|\\\\|\$|#))")
_OPERAND = re.compile(r"(?:[-+*/^=]|\b[a-z]+\(|\b[A-Z]\() *([A-Za-z]++)|(?<![A-Za-z])([A-Za-z]++)(?= *[-+*/^=_])")
_AWAITING = re.compile(rf"(?:[-+*/^=_√]|\\(?:cdot|times)|\b(?:{'|'.join(SPELLINGS)})) *\Z")


@dataclass(frozen=True)
class Page:
    """Copies of the notes, all of one length."""

    typed: str
    """As it was typed, less the markup."""
    folded: str
    marked: str
    """Only the maths is left, with `PROSE` and `BREAK` between."""
    inline: set[int]
    """The places that lie in inline maths."""


def read_page(original: str) -> Page:
    folded = fold(original).replace(BREAK, "\ufffd").replace(PROSE, "\ufffd")
    text = _without_markup(folded)
    typed = "".join(own if same == char else char for own, same, char in zip(original, folded, text, strict=True))
    typed = typed.replace("\r", " ")
    # Zeros stand in for a formula whose = & and \\ are no part of the page.
    text = CASES.sub(lambda found: "0" * len(found[0]) if _follows_equals(found) else found[0], text)
    text = _mark_annotations(_WHOLE.sub(lambda found: "0" * len(found[0]), text))
    spans = (found.span(found.lastgroup or 0) for found in _DELIMITED.finditer(text) if found.lastgroup in _INLINE)
    inline = {place for span in spans for place in range(*span)}
    marked = list(_mark(text, only_delimited=r"\documentclass" in folded))
    for found in _STOP.finditer(original):
        if marked[found.start()] not in (PROSE, " "):
            marked[found.start()] = BREAK
    for found in _STYLE.finditer(folded):
        marked[slice(*found.span())] = ("\r" if char == " " else char for char in marked[slice(*found.span())])
    return Page(typed, folded, "".join(marked), inline)


def headings(original: str) -> list[tuple[int, int, str]]:
    """The line, the level and the words of each. A line that is bold, or short and numbered, is the lowest."""
    found = []
    for line, written in enumerate(_FENCE.sub(_blank, original).split("\n"), 1):
        if at := _HEADING.match(written):
            level = len(at["marks"] or "") or int(at["tag"] or 0) or (7 if at["plain"] else 1 + at[0].count("sub"))
            found.append((line, level, written))
    return found


def _without_markup(text: str) -> str:
    """Blanks comments, programs, and whatever HTML, Markdown and LaTeX have that only decorates."""

    def fence(found: re.Match[str]) -> str:
        is_latex = found["language"] in ("latex", "tex") and not _DELIMITED.search(found["code"])
        if found["language"] in ("math", "katex", "mathjax") or is_latex:
            start, end = (place - found.start() for place in found.span("code"))
            return "$$".ljust(start - 1) + found[0][start - 1 : end] + "$$".ljust(len(found[0]) - end)
        may_be_maths = found["language"] in ("", "latex", "tex", "text", "txt") or "$" not in text
        return found[0] if may_be_maths and not _PROGRAM.search(found["code"]) else _blank(found)

    text = _FENCE.sub(fence, MACRO.sub(_blank, text))
    text = re.sub(r"(?s)<pre\b.{0,5000}?</pre>", lambda at: _blank(at) if _PROGRAM.search(at[0]) else at[0], text)
    text = _SCRIPTED_MATHS.sub(lambda at: "$$".ljust(len(at[1])) + at[2] + "$$".ljust(len(at[3])), text)
    text = _SENTENCE_WITH_MATHS.sub(lambda at: at[0].replace("$", " "), text)
    text = re.sub(r"(?<![\\\d{])%(?!\}).*" if re.search(r"\\[A-Za-z]", text) else r"(?m)^ *%.*", _blank, text)
    text = _STYLE.sub(_blank, _NEVER_MATHS.sub(_blank, text))
    text = _CODE_SPAN.sub(_as_inline_maths, text)
    text = _LIST_ITEM.sub(_blank, in_usual_spelling(re.sub(r"\\_(?=[{\\]|\w(?![a-z]))", " _", text)))
    text = _LABELLED.sub(lambda at: (" " * len(at[1]) + at[2]).ljust(len(at[0])), text)
    text = _GLOSSED.sub(lambda at: at[1].rjust(len(at[0])), text)
    text = _TAGGED_SCRIPT.sub(lambda at: f"{'_' if at[1] == 'sub' else '^'}{{{at[2]}}}".ljust(len(at[0])), text)
    text = re.sub(r"\\(?:[bB]igg?|left|right) ?([<>])", lambda at: "⟨⟩"[at[1] == ">"].ljust(len(at[0])), text)
    text = _ITALIC_LINE.sub(_blank, _GLOSS.sub(_blank, _without_equation_numbers(text)))
    text = _TABLE.sub(lambda table: re.sub(r"(?<!\S)\|(?!\S)", "⇒", table[0]), text)  # a cell ends as a row does
    text = _STYLED_EQUATION.sub(lambda at: at[1].rjust(len(at[0])) if has_relation(at[1]) else at[0], text)
    text = _BARE_MATRIX.sub(lambda at: at[0].replace("{matrix}", "{gather}") if has_relation(at[1]) else at[0], text)
    text = _EMPHASIS.sub(lambda at: at[2].center(len(at[0])), text)
    text = re.sub(r"(\\left|\\right)\\([()])", r"\1\2 ", text)
    return _ENTITY.sub(lambda at: (html.unescape(at[0]).strip() or " ").ljust(len(at[0])), text)


def _without_equation_numbers(text: str) -> str:
    """A closing (2) is no factor if the words refer to it, or if several count upwards. Two that touch need (1)."""
    numbers = [tuple(map(int, re.findall(r"\d+", found[0]))) for found in _CLOSING_NUMBER.finditer(text)]
    rising = len(set(numbers)) if numbers == sorted(numbers) else 0
    cited = set(_CITED_NUMBER.findall(text))

    def kept(found: re.Match[str]) -> str:
        touches = (
            re.search(r"(?:\)|\^\d)\Z", text[max(0, found.start() - 2) : found.start()]) and found[0][1:-1].isdigit()
        )
        return _blank(found) if rising > (2 if touches and numbers[0] != (1,) else 1) or found[0] in cited else found[0]

    return _CLOSING_NUMBER.sub(kept, text)


def _as_inline_maths(span: re.Match[str]) -> str:
    """Backticks round an equation or a derivative set it off as dollars do. Round anything else they make a name."""
    if _CODE.search(span[2]):
        return _blank(span)
    return f"${span[2]}$".center(len(span[0])) if has_relation(span[2]) or DERIVATIVE.search(span[2]) else span[0]


def _follows_equals(found: re.Match[str]) -> bool:
    """Otherwise a brace only gathers several equations."""
    before = found.string[max(0, found.start() - NEARBY) : found.start()].rstrip(" \r\n&")
    is_operand = re.search(r"=[^=$\n]*(?:\\(?:sum|cdot|times)|\\(?:sum|limits)_\S+)\Z", before)
    return before.endswith("=") or bool(is_operand)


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
    delimited = list(_DELIMITED.finditer(text))

    def bare(start: int, end: int) -> str:
        lines = text[start:end].split("\n")
        beside_maths = {0} if start else set()
        beside_maths |= {len(lines) - 1} if end < len(text) else set()
        return "\n".join(
            re.sub(r"\S", PROSE, line)
            if only_delimited or (delimited and _is_only_words(line, place in beside_maths))
            else _mark_maths(_mark_english(line))
            for place, line in enumerate(lines)
        )

    for found in delimited:
        start, end = found.span(found.lastgroup or 0)
        inside = _join_lines(_mark_maths(_DOT_FOR_TIMES.sub("*", text[start:end])), is_aligned="&" in found[0])
        parts += [bare(at, found.start()), BREAK * (start - found.start()), inside, BREAK * (found.end() - end)]
        at = found.end()
    return "".join([*parts, bare(at, len(text))])


def _is_only_words(line: str, is_beside_maths: bool) -> bool:
    """In notes that delimit their maths, a bare line needs an equals sign or a derivative to count as any."""
    if is_beside_maths and _EXPLANATION.match(line):  # $n$ = number of rows
        return True
    if re.search("[=≠]", line) or (re.search(r"[∂∇]|\\|d/d", line) and not is_beside_maths):
        return False
    return bool(re.search(r"[^\W\d]|\*\*" if is_beside_maths else rf"[A-Za-z]{{3}}|[{_CHINESE}]", line))


def _join_lines(display: str, is_aligned: bool) -> str:
    """Inside a display a new line is only a space, unless it plainly starts a new equation."""
    lines = display.split("\n")
    joined = lines[0]
    for line, following in zip(lines[1:], [*lines[2:], ""], strict=False):
        opens = RELATION.match(following.lstrip()) and DERIVATIVE.search(line[:16]) and not is_aligned
        statement = re.split(f"[\n{BREAK}{PROSE}]", joined[-5000:])[-1]
        is_new = (opens or has_relation(line)) and has_relation(statement)
        is_open = statement.count("{") > statement.count("}") or statement.count(r"\left") > statement.count(r"\right")
        goes_on = is_open or line.lstrip().startswith(("+", "*", "{", "}", ")", r"\cdot", r"\times", r"\right"))
        goes_on |= line.lstrip().startswith("-") and not has_relation(line)
        goes_on |= bool(_UNFINISHED.search(f"{statement[-NEARBY:]}\n{line[:NEARBY]}"))
        joined += ("\n" if is_new and not goes_on else "\r") + line
    return joined


def _beside_operator(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 20) : start].rstrip()[-1:], text[end : end + 20].lstrip()[:1]
    return (bool(before) and before in "+-*/^=") or (bool(after) and after in "+*/^=_")


def _mark_maths(text: str) -> str:
    """Mark the layout, the remarks in `\\text` and the Chinese in a run of maths."""

    def remark(found: re.Match[str]) -> str:
        word, after = found[2][1:-1], found.string[found.end() : found.end() + 20]
        may_be_name = word.isidentifier() and not _LINK.fullmatch(word) and not found[1]
        is_name = may_be_name and (word.isascii() or _beside_operator(found.string, *found.span()))
        is_name |= bool(re.fullmatch(r"[A-Za-z]+ [a-z]+", word) and re.match(r" *(?:\*|\\cdot|\\times)", after))
        is_name |= bool(_WITHIN_A_FORMULA.search(found.string, max(0, found.start() - NEARBY), found.start()))
        return found[0] if is_name else _blank(found, PROSE)

    def chinese(found: re.Match[str]) -> str:
        braced = re.search(r"\\(text|textit)\{[^{}]*$", found.string[max(0, found.start() - 60) : found.start()])
        is_name = braced or (len(found[0]) <= 6 and _beside_operator(found.string, *found.span()))
        return found[0] if is_name else _blank(found, PROSE)

    def opened(cell: re.Match[str]) -> str:
        return f" {_CELL.sub(opened, cell[1])} " if has_relation(cell[1]) else cell[0]

    text = _CAPTION.sub(lambda found: _blank(found, PROSE), _CELL.sub(opened, text))
    text = _EQUATION_NUMBER.sub(_blank, _EQUATION_LETTER.sub(_blank, text))
    text = _LAYOUT.sub(_blank, _NEW_ROW.sub(lambda found: _blank(found, BREAK), text))
    if len({number.strip() for number in _ROW_NUMBER.findall(text)}) > 1:  # one alone is a factor with its dot
        text = _ROW_NUMBER.sub(_blank, text)
    text = _INDEX_RANGE.sub(lambda found: _blank(found, PROSE), _TEXT.sub(remark, text))
    text = re.sub(f"[{_CHINESE}]+", chinese, _LINK_IN_MATHS.sub(lambda found: _blank(found, PROSE), text))
    text = re.sub(rf"[(\[][^()\[\]=\n]*{PROSE}[^()\[\]=\n]*[)\]]", lambda found: _blank(found, PROSE), text)
    return re.sub(rf"[(\[]( *{PROSE}(?:[^()\[\]\n]|\([^()\n]*\)|\[[^\]\n]*\])*)[)\]]", rf"{PROSE}\1{PROSE}", text)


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
        opens = not before.strip(".,;:" + PROSE) and bool(re.match("[A-Z][a-z]{4,} +[^ ]", found[0]))
        if not (title or (opens and english) or any(map(_LINK.fullmatch, english)) or len("".join(english[1:])) > 2):
            return found[0]
        start, end = listed[0].start(), listed[-1].end()
        return found[0][:start] + PROSE * (end - start) + found[0][end:]

    line = _ARROW_TO_A_REMARK.sub(lambda found: _blank(found, PROSE), _BULLET.sub(_blank, line))
    for pattern in (_BOLD_TITLE, _LABEL):
        line = pattern.sub(lambda found: _blank(found, PROSE), line)
    return _WORDS.sub(words, line)
