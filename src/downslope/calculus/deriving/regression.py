"""The symbols of a regression, and the cost that they make."""

from dataclasses import dataclass, replace

from downslope.calculus.deriving.losses import Loss
from downslope.calculus.expression.tree import ONE, TWO, Add, Apply, Div, Expr, Mul, Neg, Pow, Sum, Sym


@dataclass(frozen=True)
class Regression:
    """The cast of J = 1/(2m) Σ (h(x) − y)², or of the mean of another loss."""

    head: Apply
    hypothesis: Expr
    """For logistic loss, the score that σ turns into the prediction."""
    features: tuple[Sym, ...]
    """Empty where the number of features is left as n."""
    parameters: tuple[Sym, ...]
    loss: Loss
    linear: bool
    target: Sym
    row: Sym
    rows: Sym
    rate: Sym

    @property
    def prediction(self) -> Apply:
        return replace(self.head, args=tuple(map(self.in_row, self.head.args)))

    @property
    def residual(self) -> Expr:
        return Add((self.prediction, Neg(self.in_row(self.target))))

    @property
    def meaning(self) -> Expr:
        """What h(x) is."""
        return replace(self.loss.link, args=(self.hypothesis,)) if self.loss.link else self.hypothesis

    @property
    def row_loss(self) -> Expr:
        if self.loss.head is None:
            return Pow(self.residual, TWO)
        args = (self.prediction, self.in_row(self.target)) if self.loss.link else (self.residual,)
        return replace(self.loss.head, args=args)

    @property
    def cost(self) -> Expr:
        divisor = self.rows if self.loss.head else Mul((TWO, self.rows))
        return Mul((Div(ONE, divisor), Sum(self.row.name, ONE, self.rows, self.row_loss)))

    def in_row(self, symbol: Expr) -> Sym:
        assert isinstance(symbol, Sym)
        return replace(symbol, row=(self.row,))
