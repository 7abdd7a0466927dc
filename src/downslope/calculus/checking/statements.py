"""Cuts the maths in a learner's notes into statements and those into formulas."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from downslope.calculus.checking.prose import (
    BREAK,
    DERIVATIVE,
    NEARBY,
    PROSE,
    RELATION,
    Page,
    has_relation,
    read_page,
    relation_signs,
)
from downslope.calculus.checking.synonyms import ARGUMENT, WEIGHTS, Habits
from downslope.calculus.expression.errors import MAX_LENGTH
from downslope.calculus.parsing.parser import CASES, ORDER, case_values, order_sign
from downslope.messages import InputError

MAX_FORMULAS = 2000
_LEADING = re.compile(r"(?:[\s,;]|[:.](?![=\d])|\\q?quad|\\[,; ])+")
_TRAILING = re.compile(r"(?:[\s,;:?\"“”]|(?<!\.)(?<!\\right)\.(?!\.)|\\q?quad|\\[,; ]|\\\Z)++\Z")
_BRACKET_OR_PAUSE = re.compile(
    r"(?P<opening>[(\[{⟨]|\\langle)|(?P<closing>[)\]}⟩]|\\rangle)|(?<!\\)[,;]|\. |:(?! ?=)|\\q?quad|   +"
)
_LABEL = re.compile(r"(?:[\w\s*]|\\text\w*\{[^{}]*\}){2,80}")
_SHAPE = re.compile(r"(?:[-+×()\[\]\d\smndpkNMDKC]|\\(?:times|cdot|q?quad)|\*)*")
_OPENS_IN_WORDS = re.compile(
    r"\*\*\w\w+\*\* *\$? *\Z|(?:\$|\\\[|\\begin\{\w+\*?\})\s*\\text\w* *\{[^{}:]*\w *\}[\s&]*\Z"
)
_IN_PLACE = re.compile(r"[\w\\{}^()]+ *&? *(?<![_^])(?:[-+/] ?|\*)=")
_ITEM_OPENING = re.compile(r"\n *(?:[-*+]|\d+[.)]) +[*$\\(]+ *\Z")
_SUPPOSING = re.compile(r"(?i)(\b(when|if|at)|(?:当|如果|若)[\u3400-\u9fff]{0,4})[ $\\(]*$")
_OPENING = re.compile(r"(?:\b(?:If|When|For|Case|Suppose|And|But|Now)\b[\w :]{0,20}|(?:\\\]|\$\$) *[当若])[ $\\(]*$")
_LIMITING = (("≈", "0"), ("≈", "1"))
"""A sentence only supposes these, as in "where p ≈ 1"."""
_GOAL = re.compile(
    rf"(?:\\underset *(?P<under>{ARGUMENT}) *)?(?:\\(?:math(?:op|rm|bf)|operatorname\*?|text)|[{{ ])*"
    r"(?P<arg>\\?arg(?:[ {}]|\\[, !]|\\mathrm|\\mathop|\\underset *\{[^{}]*\})*)?\\?(?P<goal>min|max)(?:imize)?"
    rf"(?!(?!log|ln)[a-z]|\s*(?:\\left)?\([^()]*,)(?(arg)|(?!_\{{?[ijk]\}}? *\w_))"
    rf"[ }}]*(?:\\limits *)?(?:_ *(?:[ijk](?=[a-z]_)|[a-z](?=[A-Z])|{ARGUMENT}))?[ }}]*(?:\\q?quad|\\[,;: ]|[ :])*"
)
_BECAUSE = re.compile(r"(?:\\text *\{ *(?:because|since|因为|由于)|\\because)(?:(?!\\\\|\\end).)*")
_CUES = {
    "one_sample": r"\b(?:one|single|each|per|individual)[ -]"
    r"(?:training |data )?(?:sample|example|instance|row|point|observation)"
    r"|stochastic|\bSGD\b|(?:一|单|每)[个组条]?(?:训练)?(?:样本|数据|样例)|随机梯度",
    "zero": r"\b(?:set|setting|equat\w+|equals?)\b[^.\n]{0,80}(?:zero|\b0\b)"
    r"|(?:为|等于|置|取|(?:导数?|梯度) ?=) ?\$?(?:零|0(?![\d.]))"
    r"|令[^。\n]{0,20}(?:partial|nabla|prime|[∂∇'])[^。\n]{0,60}= ?0(?![\d.])"
    r"|is zero|first.order condition|normal equation|正规方程",
    "one_hot": r"one.?hot|独热|true (?:class|label)|correct class|真实类别|正确类别",
    "softmax": r"softmax",
    "hessian": r"hess(?:ian|e)|second derivative|二阶导|[海黑][森塞赛]",
    "logarithm": r"(?:log|ln)\W*(?:left)?\W*(?:1 *- *)?h|logistic|逻辑回归",
    "square": r"h[^=\n]{0,40}- *\{?y[^=\n]{0,20}\^\{?2|y[^=\n]{0,12}- *h[^=\n]{0,50}\^\{?2",
    "symmetric": r"symmetr|diagonal|对称|对角",
    "gram": r"X\}?(?:\^\{?(?:T|\\top)\}?|'|ᵀ) *(?:\\\w+\{)?X",
    "ascent": r"ascen[td]|maximi[sz]|arg\W{0,3}max|上升|最大化|极大",
    "reason": r"\b(?:since|because)\b|因为|由于",
    "diagonal": r"(?<!sum)(?<!limits)_\{ *[ijk] *\\neq? ",
    "instead": r"\binstead\b(?! of)|\bleft out\b|\bwould (?:get|be|have)\b|改用|换成|去掉",
    "entropy": r"cross.entropy|交叉熵",
    "rescaled": r"\b(?:negative|dropping|ignoring|up to)\b|负|忽略",
    "sigmoid": r"sigmoid|logistic|逻辑",
    "gradient": r"gradient|梯度",
    "column": r"column vector|列向量",
    "general": r"\bfor (?:all|any|every) \$?[ijk]\b.{0,8}\b[ijk]\b|in general|任意的? ?\$?[ijk].{1,4}[ijk]|综上",
    "likelihood": r"likelihood|似然",
    "boundary": r"boundary|hyperplane|边界|分界|超平面",
    "numpy": r" @ |\bnp\.|\.dot\(",
}


@dataclass(frozen=True)
class Formula:
    """What stands between two relation signs, and the sign before it."""

    relation: str
    """"=", ":=", "≈", "∈", an inequality, or nothing."""
    text: str
    line: int
    column: int
    goal: str = ""
    """"min" or "max" if arg min or arg max stood before it."""
    is_extreme: bool = False
    """Whether min or max did."""


@dataclass(frozen=True)
class Statement:
    """`a = b = c`. One that begins with a relation sign carries on the chain before it."""

    formulas: tuple[Formula, ...]
    aside: bool
    """Whether it is only mentioned in a sentence, or only supposed."""
    introduced: bool
    """Whether words stand before it on its line."""
    remark: str
    """Words that follow it on its line."""
    follows_words: bool
    """Whether any stand between it and the equation before."""
    ends_sentence: bool
    opens_sentence: bool
    """As a condition does after "If" or "When"."""
    cues: frozenset[str]
    """Those of the words since the equation before, and after it on its line."""


def cues_in(words: str) -> frozenset[str]:
    """What some words state, of the few things that can be recognised."""
    return frozenset(cue for cue, pattern in _CUES.items() if re.search(pattern, words, re.IGNORECASE))


def is_shape(formula: Formula) -> bool:
    """As m × (n + 1) is."""
    return bool(_SHAPE.fullmatch(formula.text) and re.search(r"[a-zA-Z].*times|×", formula.text))


def statements(notes: str) -> list[Statement]:
    page = read_page(notes)
    starts = [0, *(found.end() for found in re.finditer("\n", notes))]
    found: list[Statement] = []
    room, heard = MAX_FORMULAS, 0
    habits = Habits(notes)
    for start, end in _pieces(page):
        formulas = tuple(islice(_formulas(page, start, end, starts), room + 1))
        if (room := room - len(formulas)) < 0:
            raise InputError("check.too_many_formulas", limit=MAX_FORMULAS)
        if start in page.inline and not any(formula.text for formula in formulas):  # a sign that is only mentioned
            continue
        formulas = _without_words(page, formulas, start, end)
        formulas = tuple(replace(each, text=habits.as_meant(each.text, not each.relation)) for each in formulas)
        if formulas[1:] and formulas[0].text.endswith(("+", "-", "*", "/")) and _IN_PLACE.match(page.folded, start):
            formulas = _as_assignment(*formulas[:2])
        if not formulas:
            continue
        formulas = tuple(step for each in formulas for step in _steps_in_cases(each))
        found.append(_in_its_line(page, formulas, start, end, heard))
        heard = end if formulas[-1].relation else heard
    return found


def _without_words(page: Page, formulas: tuple[Formula, ...], start: int, end: int) -> tuple[Formula, ...]:
    """A side that is in words only describes the one next to it."""
    before, after = page.marked[max(0, start - NEARBY) : start], page.marked[end : end + NEARBY]
    if formulas[0].relation and _OPENS_IN_WORDS.search(page.folded[max(0, start - NEARBY) : start]) and PROSE in before:
        formulas = (replace(formulas[0], relation=""), *formulas[1:])
    if formulas and re.match(rf"[\s{BREAK}]*[=?{PROSE}]", after) and not re.search(r"[^\W_]", formulas[-1].text):
        formulas = formulas[:-1]
    is_cut = [sum(map(each.text.count, "([{")) - sum(map(each.text.count, ")]}")) for each in formulas]
    is_of_words = not any(re.search(r"[^\W_]", each.text) for each in formulas) and any(is_cut)
    return () if is_of_words else formulas


def _steps_in_cases(formula: Formula) -> list[Formula]:
    """Cases that each have a chain a = b = c are a chain of cases. A remark after a condition is passed over."""
    written = _BECAUSE.sub(lambda at: re.sub(r"\S", " ", at[0]), formula.text) if CASES.search(formula.text) else ""
    chains = [span for span in case_values(written) if has_relation(written[slice(*span)])]
    edges = [
        [start, *(edge for sign in relation_signs(written, start, end) for edge in sign.span()), end]
        for start, end in chains
    ]
    steps = []
    for place in range(max((len(each) // 2 for each in edges), default=0)):
        kept = list(written)
        for each in edges:
            at = min(2 * place, len(each) - 2)
            for other in (*range(each[0], each[at]), *range(each[at + 1], each[-1])):
                kept[other] = "\n" if kept[other] == "\n" else " "
        steps.append(replace(formula, text="".join(kept), relation="=" if place else formula.relation))
    return steps or [replace(formula, text=written or formula.text)]


def _as_assignment(left: Formula, right: Formula) -> tuple[Formula, ...]:
    """w −= … is an update. J += … is a line of a program, which adds up the samples."""
    name, sign = left.text[:-1], left.text[-1]
    if sign not in "+-" or not re.match(WEIGHTS + "|b", name):
        return ()
    return replace(left, text=name), replace(right, relation=":=", text=f"{name}{sign}({right.text})")


def _in_its_line(page: Page, formulas: tuple[Formula, ...], start: int, end: int, heard: int) -> Statement:
    """What the words on either side make of a statement."""
    line_start = start - len(page.folded[max(0, start - NEARBY) : start].rpartition("\n")[2])
    before = page.marked[line_start:start]
    after = page.marked[end : end + NEARBY].partition("\n")[0]
    line_end = end + len(after)
    if any(formula.relation for formula in formulas):
        aside = bool(_SUPPOSING.search(page.folded[max(line_start, start - 20) : start]))
        # In "let the derivative = 0", the words are the left side.
        is_worded = before.rstrip(" " + BREAK).endswith(PROSE)
        aside |= is_worded and [(each.relation, each.text) for each in formulas] == [("=", "0")]
        is_word = len(formulas) == 1 and len(formulas[0].text) == 1 and after.lstrip(" " + BREAK).startswith(PROSE)
        aside |= is_worded and is_word and formulas[0].text.isalpha()  # "the change = k less the rest"
        aside |= bool(re.match(r"[ $\\)]*(?:时|(?<=[01]):)", page.folded[end:line_end])) and len(formulas[0].text) < 10
        aside |= PROSE in before and any(re.fullmatch(r"[-+ ]*(?:\\infty|∞)", each.text) for each in formulas)
        aside &= not re.fullmatch(r"\w\(\w\)", formulas[0].text) or len(formulas[-1].text) < 4  # if f(x) = u(x)/v(x)
        aside |= all(map(is_shape, formulas))
        aside |= PROSE in before and not formulas[2:] and (formulas[-1].relation, formulas[-1].text) in _LIMITING
    else:
        in_running_text = start in page.inline or not _is_display(page.folded, start, end)
        has_company = bool((before + after).strip(" " + BREAK))
        ends_line = not re.search(r"\w", after) and PROSE not in after and not has_relation(before)
        is_question = ends_line and DERIVATIVE.search(page.marked[start:end])
        aside = (in_running_text and has_company and not is_question) or (PROSE in before and has_relation(before))
        aside |= PROSE in before and PROSE in after
    is_bare = not re.search(r"\$|\\text", page.folded[line_start:line_end])
    has_remark = is_bare and after.lstrip(" ").startswith(PROSE)
    remark = page.typed[end:line_end].strip(" \t&\\") if has_remark else ""
    heard = max(heard, start - 5 * NEARBY)
    cues = cues_in(page.folded[heard:line_end]) if formulas[-1].relation else frozenset()
    ends_sentence = page.folded[end:line_end].strip(" $\\)") == "."
    opens_sentence = bool(_OPENING.search(page.folded[line_start:start]))
    follows_words = PROSE in page.marked[heard:start]
    return Statement(formulas, aside, PROSE in before, remark, follows_words, ends_sentence, opens_sentence, cues)


def _is_display(text: str, start: int, end: int) -> bool:
    return (
        text[max(0, start - 40) : start].rstrip(" \n&").endswith(("$$", r"\[", r"\\", "}"))
        and "$" not in text[start:end]
    )


def _pieces(page: Page) -> list[tuple[int, int]]:
    """Where each statement starts and ends. A piece that starts or follows a loose operator joins the one before."""
    pieces: list[tuple[int, int]] = []
    marked = page.marked
    for run in re.finditer(f"[^\n{BREAK}{PROSE}]+", marked):
        for start, end in _split_at_commas(marked, *run.span()):
            end = start + len(marked[start:end].rstrip())
            tail = _TRAILING.search(marked, max(start, end - NEARBY), end)
            end = tail.start() if tail else end
            lead = _LEADING.match(marked, start, end)
            start = lead.end() if lead else start
            if not re.search(r"[^\W_]|[=≈]", marked[start:end]):
                continue
            opens_item = _ITEM_OPENING.search(page.folded, max(0, start - 20), start)
            if pieces and not opens_item and _continues(marked, pieces[-1], (start, end)):
                pieces[-1] = pieces[-1][0], end
            else:
                pieces.append((start, end))
    return pieces


def _continues(marked: str, previous: tuple[int, int], this: tuple[int, int]) -> bool:
    gap, piece = marked[previous[1] : this[0]], marked[this[0] : this[1]]
    ending = marked[max(0, previous[1] - 8) : previous[1]]
    if re.search(r"(?:[-+/=]|(?<!\^)\*|\\cdot|\\times)\Z", ending) and gap.count("\n") <= (3 if "=" in ending else 1):
        return not RELATION.match(piece) and PROSE not in gap
    if RELATION.match(piece) and not re.search(f"[\n{PROSE}]", gap) and not has_relation(marked[slice(*previous)]):
        return True
    if gap.count("\n") > 1 or (PROSE in gap and "\n" in gap):
        return False
    loose = re.match(r"(?:\{\} *)?[-+*/]|\\(cdot|times)", piece)
    if loose and piece.startswith("{}"):  # which makes the sign join two terms
        return PROSE not in gap
    is_whole = has_relation(marked[slice(*previous)]) and not has_relation(piece)
    return bool(loose) and (PROSE not in gap or BREAK not in gap) and is_whole


def _split_at_commas(marked: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """`a = 1, b = 2` is two statements. So is `a = 1, b`, but `a = 1, 2` is left for the parser to refuse."""
    depth = 0
    relations = [sign.start() for sign in relation_signs(marked, start, end)]
    for found in _BRACKET_OR_PAUSE.finditer(marked, start, end):
        if "quad" in found[0] and marked[start : found.start()].rstrip().endswith(("],", "),")):
            depth = 0  # a lost bracket ends with its formula
        if found["opening"]:
            depth += 1
        elif found["closing"]:
            depth -= 1
        elif (
            depth <= 0
            and found[0] == ":"
            and (_LABEL.fullmatch(marked, start, found.start()) or marked[found.end() :][:1].isspace())
            and not has_relation(marked[start : found.start()])
        ):
            start = found.end()
        elif depth <= 0 and bisect_left(relations, start) < bisect_left(relations, found.start()):
            after = marked[found.end() : min(end, found.end() + NEARBY)].lstrip()
            before = marked[max(start, found.start() - NEARBY) : found.start()].rstrip()
            is_bracketed = "quad" in found[0] and after.removeprefix(r"\left").startswith(("(", "["))
            is_spaceless = marked[found.start() - 1 : found.end() + 1].count(" ") == 0 and "\\" in before
            is_factor = is_spaceless and re.match(r"[(\\]|x_", after) and not re.match(r"\\(?:q?quad|text| )", after)
            is_remark = (found[0] == "," and not (after[:1].isdigit() or is_factor)) or is_bracketed
            is_next = (
                has_relation(after) and re.match(r"(?!\\cdot|\\times)[\w\\∂∇(]", after) and not RELATION.match(after)
            )
            if (is_remark or is_next) and before[-1:] not in "=+-*/":
                yield start, found.start()
                start = found.end()
    yield start, end


def _formulas(page: Page, start: int, end: int, starts: list[int]) -> Iterator[Formula]:
    signs = relation_signs(page.marked, start, end)
    edges = [(None, start), *((sign, sign.end()) for sign in signs)]
    for (sign, begin), stop in zip(edges, [*(sign.start() for sign in signs), end], strict=True):
        kept = (
            typed if typed == "\n" or char not in f" \r\n{BREAK}{PROSE}" else " "
            for char, typed in zip(page.marked[begin:stop], page.typed[begin:stop], strict=True)
        )
        text = _TRAILING.sub("", "".join(kept)) if stop - begin <= MAX_LENGTH else "".join(kept)
        if sign is None and not text:
            continue
        lead = _LEADING.match(text)
        goal = _GOAL.match(text, lead.end() if lead else 0)
        skipped = found.end() if (found := goal or lead) else 0
        line = bisect_right(starts, begin + skipped) - 1
        column = begin + skipped - starts[line] + 1
        aim = goal["goal"] if goal and goal["arg"] else ""
        yield Formula(_relation(sign) if sign else "", text[skipped:], line + 1, column, aim, bool(goal))


def _relation(sign: re.Match[str]) -> str:
    named = {"assign": ":=", "near": "≈", "member": "∈", "equals": "="}.get(sign.lastgroup or "")
    return named or order_sign(next(ORDER.finditer(sign[0])))
