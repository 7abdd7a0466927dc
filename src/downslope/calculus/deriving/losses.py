"""Huber's loss and the logistic loss as defined functions, with their slopes worked out once by the rules."""

from dataclasses import dataclass, field, replace
from functools import cache

from downslope.calculus.deriving.derivation import Step, Working, work_out
from downslope.calculus.deriving.rules import Rules
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.names import substitute, unused_name
from downslope.calculus.expression.tree import ZERO, Apply, Call, Cases, Condition, Expr, Sym
from downslope.calculus.parsing.notation import Notation
from downslope.calculus.parsing.parser import parse

_NOTATION = Notation(functions=frozenset("σ"))


@dataclass(frozen=True)
class Loss:
    """Squared loss has only a name: it is short enough to stand in the cost as it is."""

    name: str
    head: Apply | None = None
    """The loss of one row: ℓ(r) of its residual or, with a `link`, ℓ(p, y) of its prediction and its label."""
    definitions: Definitions = field(default_factory=Definitions)
    lemmas: dict[str, Working] = field(default_factory=dict)
    """By topic."""
    slopes: dict[str, tuple[Apply, Expr]] = field(default_factory=dict)
    """What the lemmas prove, for `Rules.slopes`."""
    link: Apply | None = None
    """σ(z), which turns a score into a probability."""
    threshold: Sym | None = None


def loss_named(name: str, hypothesis: Expr = ZERO) -> Loss:
    """Huber's loss takes letters that the `hypothesis` does not use."""
    if name == "huber":
        return _huber(*(unused_name(hypothesis, prefer=letters) for letters in ("ℓρ", "ψφ", "rst", "δκτ")))
    return _logistic() if name == "logistic" else Loss(name)


def _read(formula: str) -> Expr:
    return parse(formula, notation=_NOTATION)


def _with_algebra(working: Working, **lines: str) -> Working:
    """Carry on past the last rule, to the form in which the result is used. Each keyword names its step."""
    for case, formula in lines.items():
        line = _read(formula)
        working = replace(working, steps=(*working.steps, Step("algebra", case, working.result, line, line)))
    return working


@cache
def _logistic() -> Loss:
    z, p = Sym("z"), Sym("p")
    link = Apply("σ", "", (z,))
    head = Apply("ℓ", "", (p, Sym("y")))
    definitions = Definitions()
    definitions.define(link, _read("1/(1 + e^(-z))"))
    definitions.define(head, _read("-y*ln(p) - (1 - y)*ln(1 - p)"))
    sigmoid = _with_algebra(
        work_out(link, z, Rules(definitions)),
        split="(1/(1 + e^(-z)))*(e^(-z)/(1 + e^(-z)))",
        complement="(1/(1 + e^(-z)))*(1 - 1/(1 + e^(-z)))",
        recognise="σ(z)*(1 - σ(z))",
    )
    log_loss = _with_algebra(
        work_out(head, p, Rules(definitions)),
        common="(-y*(1 - p) + (1 - y)*p)/(p*(1 - p))",
        expand="(p - y)/(p*(1 - p))",
    )
    slopes = {link.name: (link, sigmoid.result), head.name: (head, log_loss.result)}
    return Loss("logistic", head, definitions, {"sigmoid": sigmoid, "log_loss": log_loss}, slopes, link)


@cache
def _huber(loss: str, slope: str, residual: str, threshold: str) -> Loss:
    r, delta = Sym(residual), Sym(threshold)
    head, clipped = Apply(loss, "", (r,)), Apply(slope, "", (r,))
    pieces = [substitute(_read(piece), {Sym("r"): r, Sym("δ"): delta}) for piece in ("r^2/2", "δ*(abs(r) - δ/2)")]
    conditions = tuple(Condition((Call("abs", r), delta), sign) for sign in "≤>")
    within, beyond = (work_out(piece, r) for piece in pieces)
    definitions = Definitions()
    definitions.define(head, Cases(tuple(pieces), conditions))
    definitions.define(clipped, Cases((within.result, beyond.result), conditions))
    lemmas = {"within": within, "beyond": beyond}
    return Loss("huber", head, definitions, lemmas, {loss: (head, clipped)}, threshold=delta)
