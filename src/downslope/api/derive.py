"""`downslope.derive`: a gradient, one rule at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from downslope.api import options
from downslope.calculus.deriving.derivation import Working
from downslope.calculus.deriving.posing import expression_problem, hypothesis_problem, linear_problem
from downslope.calculus.deriving.problem import Problem
from downslope.calculus.evaluation.source import python, without_short_sums
from downslope.calculus.expression.latex import latex
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import Apply, Sum, contains
from downslope.messages import InputError, Message, current_language, speaking
from downslope.show.maths.blocks import Block, Chain, Lesson, Remark
from downslope.show.maths.lesson import lesson
from downslope.show.maths.markup import lesson_latex, lesson_markdown
from downslope.show.maths.terminal import WIDTH, lesson_text, words

if TYPE_CHECKING:
    from downslope.calculus.deriving.first_update import Update

FORMATS = ("text", "latex", "markdown", "html")
MAX_FEATURES = 20_000


@dataclass(frozen=True)
class Step:
    """One step in words. `latex` and `text` are the whole line after it."""

    wrt: str
    rule: str
    name: str
    statement: str | None
    explanation: str
    latex: str
    text: str


@dataclass(frozen=True, repr=False)
class Derivation:
    """The steps from an expression or a cost to its gradient. It prints as a lesson, and is typeset in a notebook."""

    problem: Problem
    workings: tuple[Working, ...]
    """The steps as trees, for each variable."""
    doubts: tuple[Message, ...]
    """Why the numerical check failed, if it did."""
    language: str
    update: "Update | None" = None
    """The first update on the given data: its `start`, `gradient` and `theta`, and the cost before and after."""
    by_hand: tuple[Block, ...] = ()
    format: str = "text"

    @property
    def verified(self) -> bool:
        """Whether every result matched a numerical derivative."""
        return not self.doubts

    @property
    def gradient(self) -> dict[str, str]:
        """Each variable's derivative in Python's syntax. Empty if a Σ with a letter for a limit remains."""
        results = {python(working.var): without_short_sums(working.result) for working in self.workings}
        if any(contains(result, (Sum, Apply)) for result in results.values()):
            return {}
        return {name: python(result) for name, result in results.items()}

    @cached_property
    def lesson(self) -> Lesson:
        with speaking(self.language):
            return lesson(self.problem, self.workings, self.doubts, self.by_hand)

    @property
    def steps(self) -> list[Step]:
        workings = (*self.problem.lemmas, *self.workings)
        chains = (block for block in self.lesson.blocks if isinstance(block, Chain))
        return [
            Step(
                name,
                link.rule,
                link.name,
                link.law.latex if link.law else None,
                words(link.why),
                link.line.latex,
                link.line.text,
            )
            for name, chain in zip((python(working.var) for working in workings), chains, strict=True)
            for link in chain.links
        ]

    def text(self, width: int = WIDTH) -> str:
        with speaking(self.language):
            return lesson_text(self.lesson, width)

    def latex(self) -> str:
        """A whole document."""
        return lesson_latex(self.lesson)

    def markdown(self) -> str:
        with speaking(self.language):
            return lesson_markdown(self.lesson)

    def html(self, *, whole_page: bool = True) -> str:
        """A page that needs nothing else, or a fragment to put in another."""
        from downslope.show.maths.page import lesson_html

        return lesson_html(self.lesson, whole_page=whole_page)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        with speaking(self.language):
            remarks = [str(remark) for remark in (*self.problem.notes, *self.doubts)]
        remarks += [block.text for block in self.by_hand if isinstance(block, Remark)]
        document: dict[str, Any] = {
            "steps": [vars(step) for step in self.steps],
            "gradient": self.gradient,
            "verified": self.verified,
            "results": {python(w.var): {"text": text(w.result), "latex": latex(w.result)} for w in self.workings},
            "remarks": remarks,
        }
        if (update := self.update) and self.problem.regression:
            document["update"] = {
                "parameters": list(map(python, self.problem.regression.parameters)),
                "rows": update.rows,
                "rate": update.rate,
                "huber_threshold": update.threshold,
                **{name: getattr(update, name).tolist() for name in ("start", "gradient", "theta")},
                "cost_before": update.cost_before,
                "cost_after": update.cost_after if math.isfinite(update.cost_after) else None,
            }
        return document

    def __repr__(self) -> str:
        return str(getattr(self, self.format)())

    def _repr_html_(self) -> str:
        return self.html(whole_page=False)


def derive(
    expression: str | None = None,
    *,
    wrt: str | Sequence[str] = (),
    n_features: int | None = None,
    loss: str = "squared",
    huber_threshold: float | None = None,
    hypothesis: str | None = None,
    data: Any = None,
    target: str | None = None,
    features: str | Sequence[str] | None = None,
    rate: float | None = None,
    start: options.Start | None = None,
    format: str = "text",
    lang: str | None = None,
) -> Derivation:
    """Differentiate `expression` or, with none, the mean `loss` of a linear model or of `hypothesis`.

    With `data`, a path or a data frame, also work the first update of gradient descent by hand. `format` is what
    printing the result gives.

    >>> derive("(a*x - y)^2", wrt="a").gradient
    {'a': '2*(a*x - y)*x'}
    """
    with speaking(lang):
        options.choice("format", format, FORMATS)
        options.objective(loss, 0, 0, False, huber_threshold, "batch")
        given = {"expression": expression, "hypothesis": hypothesis, "n_features": n_features, "data": data}
        about_data = {"target": target, "features": features, "rate": rate, "start": start}
        _check_together(given, about_data | {"huber-threshold": huber_threshold}, loss)
        names = _listed(wrt, split=True)
        if data is not None:
            from downslope.api.derive_data import derive_on_data

            chosen = None if features is None else _listed(features, split=False)
            problem, workings, update, shown = derive_on_data(
                data, target, chosen, hypothesis, names, rate, start, loss, huber_threshold
            )
        else:
            problem, update, shown = _problem(expression, hypothesis, n_features, names, loss), None, ()
            workings = problem.solve()
        doubts = tuple(filter(None, map(problem.verify, (*problem.lemmas, *workings))))
        return Derivation(problem, workings, doubts, current_language(), update, shown, format)


def _problem(
    expression: str | None, hypothesis: str | None, n_features: int | None, wrt: list[str], loss: str
) -> Problem:
    if expression is not None:
        return expression_problem(expression, wrt)
    if n_features is not None:
        options.whole("n_features", n_features, 1, MAX_FEATURES)
    return (
        linear_problem(n_features, wrt, loss) if hypothesis is None else hypothesis_problem(hypothesis, wrt, loss=loss)
    )


def _listed(names: str | Sequence[str] | None, split: bool) -> list[str]:
    listed = [names] if isinstance(names, str) else [str(name) for name in names or ()]
    return [part for name in listed for part in name.split(",")] if split else listed


def _check_together(subjects: dict[str, Any], about_data: dict[str, Any], loss: str) -> None:
    for option in ("expression", "hypothesis"):
        if not isinstance(subjects[option], str | None):
            raise InputError("derive.not_text", option=option, kind=type(subjects[option]).__name__)
    given = [option for option, value in subjects.items() if value is not None]
    if len(given) > 1 and given != ["hypothesis", "data"]:
        flags = ["EXPRESSION" if name == "expression" else f"--{name.replace('_', '-')}" for name in given]
        raise InputError("derive.conflict", first=flags[0], second=flags[1])
    if loss != "squared" and "expression" in given:
        raise InputError("derive.conflict", first="EXPRESSION", second="--loss")
    if loss == "logistic" and "hypothesis" in given:
        raise InputError("derive_loss.no_hypothesis")
    for option, value in about_data.items():
        if value is not None and "data" not in given:
            raise InputError("derive.needs_data", option=option)
