"""Cuts the maths in a learner's notes into statements, and those into formulas. It parses none of them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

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
from downslope.messages import InputError

Relation = Literal["", "=", ":=", "≈"]

MAX_FORMULAS = 2000
_LEADING = re.compile(r"(?:[\s,;]|[:.](?![=\d])|\\q?quad|\\[,; ])+")
_TRAILING = re.compile(r"(?:[\s,;:?\"“”]|(?<!\.)\.(?!\.)|\\q?quad|\\[,; ])++\Z")
_BRACKET_OR_PAUSE = re.compile(r"(?P<opening>[(\[{])|(?P<closing>[)\]}])|(?<!\\)[,;]|\. |\\q?quad|   +")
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
    introduced: bool
    """Whether words stand before it on its line."""
    remark: str
    """Words that follow it on its line."""


def statements(notes: str) -> list[Statement]:
    page = read_page(notes)
    starts = [0, *(found.end() for found in re.finditer("\n", notes))]
    found: list[Statement] = []
    room = MAX_FORMULAS
    for start, end in _pieces(page.marked):
        formulas = tuple(islice(_formulas(page, start, end, starts), room + 1))
        if (room := room - len(formulas)) < 0:
            raise InputError("check.too_many_formulas", limit=MAX_FORMULAS)
        found.append(_in_its_line(page, formulas, start, end))
    return found


def _in_its_line(page: Page, formulas: tuple[Formula, ...], start: int, end: int) -> Statement:
    """What the words on either side make of a statement."""
    line_start = start - len(page.original[max(0, start - NEARBY) : start].rpartition("\n")[2])
    before = page.marked[line_start:start]
    after = page.marked[end : end + NEARBY].partition("\n")[0]
    line_end = end + len(after)
    if any(formula.relation for formula in formulas):
        aside = bool(_CONDITION.search(page.folded[max(line_start, start - 20) : start]))
    else:
        in_running_text = start in page.inline or not _is_display(page.uncommented, start, end)
        has_company = bool((before + after).strip(" " + BREAK))
        ends_line = not re.search(r"\w", after) and PROSE not in after and not has_relation(before)
        is_question = ends_line and DERIVATIVE.search(page.marked[start:end])
        aside = in_running_text and has_company and not is_question
    is_bare = not re.search(r"\$|\\text", page.folded[line_start:line_end])
    has_remark = is_bare and after.lstrip(" ").startswith(PROSE)
    remark = page.original[end:line_end].strip(" \t&\\") if has_remark else ""
    return Statement(formulas, aside, PROSE in before, remark)


def _is_display(text: str, start: int, end: int) -> bool:
    return text[max(0, start - 40) : start].rstrip().endswith(("$$", r"\[", r"\\", "}")) and "$" not in text[start:end]


def _pieces(marked: str) -> list[tuple[int, int]]:
    """Where each statement starts and ends. A piece that starts or follows a loose operator joins the one before."""
    pieces: list[tuple[int, int]] = []
    for run in re.finditer(f"[^\n{BREAK}{PROSE}]+", marked):
        for start, end in _split_at_commas(marked, *run.span()):
            end = start + len(marked[start:end].rstrip())
            tail = _TRAILING.search(marked, max(start, end - NEARBY), end)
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
    if gap.count("\n") > 1 or (PROSE in gap and "\n" in gap):
        return False
    if marked[previous[1] - 1] in "+-*/=":
        return not RELATION.match(piece) and PROSE not in gap
    loose = re.match(r"[-+*/]|\\(cdot|times)", piece) and not has_relation(piece)
    return bool(loose) and has_relation(marked[slice(*previous)])


def _split_at_commas(marked: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """`a = 1, b = 2` is two statements. A comma with no relation after it is left for the parser to refuse."""
    depth = 0
    relations = [sign.start() for sign in relation_signs(marked, start, end)]
    for found in _BRACKET_OR_PAUSE.finditer(marked, start, end):
        if found["opening"]:
            depth += 1
        elif found["closing"]:
            depth -= 1
        elif depth <= 0 and bisect_left(relations, start) < bisect_left(relations, found.start()) < len(relations):
            after = marked[found.end() : min(end, found.end() + NEARBY)].lstrip()
            before = marked[max(start, found.start() - NEARBY) : found.start()].rstrip()
            if has_relation(after) and re.match(r"[\w\\∂]", after) and before[-1:] not in "=+-*/":
                yield start, found.start()
                start = found.end()
    yield start, end


def _formulas(page: Page, start: int, end: int, starts: list[int]) -> Iterator[Formula]:
    signs = relation_signs(page.marked, start, end)
    edges = [(None, start), *((sign, sign.end()) for sign in signs)]
    for (sign, begin), stop in zip(edges, [*(sign.start() for sign in signs), end], strict=True):
        kept = (
            typed if char not in f" \r\n{BREAK}{PROSE}" else " "
            for char, typed in zip(page.marked[begin:stop], page.original[begin:stop], strict=True)
        )
        text = "".join(kept).rstrip()
        if sign is None and not text:
            continue
        begin += len(text) - len(text.lstrip())
        line = bisect_right(starts, begin) - 1
        yield Formula(_relation(sign) if sign else "", text.lstrip(), line + 1, begin - starts[line] + 1)


def _relation(sign: re.Match[str]) -> Relation:
    if sign["assign"]:
        return ":="
    return "≈" if sign["near"] else "="
