"""What to differentiate and by what, with its solution and the numerical check of that."""

from dataclasses import dataclass, field, replace

from downslope.calculus.deriving.derivation import Working, work_out
from downslope.calculus.deriving.regression import Regression
from downslope.calculus.deriving.rules import Rules
from downslope.calculus.evaluation.compare import Comparer
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import free_indices
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.shorthand import written_out
from downslope.calculus.expression.tree import Expr, Sum, Sym, swap
from downslope.messages import Message


@dataclass(frozen=True)
class Problem:
    subject: Expr
    """The expression, or the name of the cost."""
    variables: tuple[Sym, ...]
    definitions: Definitions = field(default_factory=Definitions)
    regression: Regression | None = None
    notes: tuple[Message, ...] = ()

    @property
    def lemmas(self) -> tuple[Working, ...]:
        """The derivatives that are worked out first, and then used as rules."""
        return tuple(self.regression.loss.lemmas.values()) if self.regression else ()

    def solve(self) -> tuple[Working, ...]:
        cast = self.regression
        rules = Rules(self.definitions, cast.linear, cast.loss.slopes) if cast else Rules(self.definitions)
        return tuple(work_out(self.subject, var, rules) for var in self.variables)

    def verify(self, working: Working) -> Message | None:
        """Compare a result with a numerical derivative. None if it passes; else what is to be said of it.

        A line of algebra comes from no rule, so each is compared too.
        """
        definitions, cast = self.definitions, self.regression
        claims = list(dict.fromkeys([*(step.line for step in working.steps if step.rule == "algebra"), working.result]))
        if cast and isinstance(cast.hypothesis, Sum) and free_indices(working.var):
            # A result for θⱼ must hold for any number of features.
            any_size = replace(cast.hypothesis, high=Sym("n"))
            entries = [
                replace(entry, body=entry.body and swap(entry.body, cast.hypothesis, any_size))
                for entry in definitions.entries
            ]
            definitions = Definitions(entries)
            claims = [swap(claim, cast.hypothesis.range[2], Sym("n")) for claim in claims]
        start, *lines = (written_out(line, definitions) for line in (working.start, *claims))
        try:
            differs = any(Comparer().difference(start, line) for line in lines)
        except Unclear as error:
            return Message("derive.not_verified", var=text(working.var), reason=error.message)
        return Message("derive.refuted", var=text(working.var)) if differs else None
