"""The parts of a lesson that belong to Huber's loss or the logistic loss. For squared loss each is empty."""

from collections.abc import Iterator

from downslope.calculus.deriving.regression import Regression
from downslope.calculus.expression.latex import latex
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import Apply, Cases, Deriv, Expr, Sum
from downslope.show.maths.blocks import Block, Display, Formula, Heading, Paragraph, say
from downslope.show.maths.steps import aside, chain


def probability(cast: Regression) -> Iterator[Block]:
    """Leads up to h(x) = σ(θᵀx)."""
    assert cast.loss.link
    yield Paragraph(say("derive_loss.sigmoid", y=cast.target))
    yield _definition(cast, cast.loss.link)
    if isinstance(cast.hypothesis, Sum):
        yield Paragraph(say("derive_loss.general_score", n=cast.hypothesis.high))
    else:
        yield Paragraph(say("derive_loss.short_score", data=list(cast.features), parameters=list(cast.parameters)))


def of_one_row(cast: Regression) -> Iterator[Block]:
    if cast.loss.head:
        yield Paragraph(say(f"derive_loss.{cast.loss.name}", **_letters(cast)))
        yield _definition(cast, cast.loss.head)
    if cast.loss.threshold:
        yield aside("fixed", "derive_loss", **_letters(cast))


def groundwork(cast: Regression, lingered: set[str]) -> Iterator[Block]:
    """The slopes that the derivation will take as known."""
    for topic, working in cast.loss.lemmas.items():
        yield Heading(say(f"derive_loss.slope_{topic}_title", **_letters(cast)))
        yield Paragraph(say(f"derive_loss.slope_{topic}", **_letters(cast)))
        yield chain(working, None, lingered)
    if cast.loss.threshold:
        [(head, clipped)] = cast.loss.slopes.values()
        assert isinstance(clipped, Apply)
        yield Heading(say("derive_loss.clipped_title"))
        yield Paragraph(say("derive_loss.clipped", clipped=clipped, **_letters(cast)))
        yield _definition(cast, clipped)
        yield Paragraph(say("derive_loss.joined", **_letters(cast)))
        yield Display((Formula.of(Deriv(head.args[0], head), "=", clipped),))


def moral(cast: Regression) -> Iterator[Block]:
    """How the result differs from that of least squares."""
    if cast.loss.head:
        yield aside(f"{cast.loss.name}_moral", "derive_loss", error=cast.residual, **_letters(cast))


def _letters(cast: Regression) -> dict[str, Expr]:
    assert cast.loss.head
    letters = {"h": cast.head, "y": cast.target, "r": cast.loss.head.args[0]}
    if cast.loss.threshold:
        cases = cast.loss.definitions.unfold(cast.loss.head)
        assert isinstance(cases, Cases)
        letters |= {"delta": cast.loss.threshold, "within": cases.conditions[0], "beyond": cases.conditions[1]}
    return letters


def _definition(cast: Regression, head: Apply) -> Display:
    """In a terminal, two cases stand above and below the line of their name."""
    body = cast.loss.definitions.unfold(head)
    if not isinstance(body, Cases):
        return Display((Formula.of(head, "=", body),))
    name, values = f"{text(head)} = ", [f"{text(value)}," for value in body.values]
    width, margin = max(map(len, values)), " " * len(name)
    upper, lower = (f"{value:{width}}  {text(when)}" for value, when in zip(values, body.conditions, strict=True))
    return Display((Formula(f"{margin}⎧ {upper}\n{name}⎨\n{margin}⎩ {lower}", f"{latex(head)} = {latex(body)}"),))
