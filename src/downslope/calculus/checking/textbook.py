"""The models and the costs of every course, for notes that use one without defining it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product
from typing import TypeGuard

from downslope.calculus.checking.context import Context, Guess, Meaning
from downslope.calculus.checking.customs import (
    ANY_COST,
    DATA,
    LIKELIHOODS,
    PARAMETERS,
    POSITIVE,
    ROW,
    SHARES,
    arbitrary,
    is_cost,
    is_exponential,
    is_over_classes,
    is_weights,
    is_whole_cost,
    moment_of,
    names_in,
    products_in,
    with_row,
)
from downslope.calculus.checking.expanding import names_under, written_out
from downslope.calculus.checking.notes import Notes
from downslope.calculus.checking.readings import Line
from downslope.calculus.expression.names import INDEX_LETTERS, PARAMETER_LETTERS, free_indices, substitute
from downslope.calculus.expression.tree import (
    ONE,
    PROBABILITY,
    TWO,
    ZERO,
    Add,
    Apply,
    Call,
    Deriv,
    Div,
    Entry,
    Expr,
    Hadamard,
    MatrixCall,
    Mul,
    Neg,
    Norm,
    Pow,
    Sum,
    Sym,
    Transpose,
    contains,
    has_matrices,
    nodes_of,
    walk,
)

_CLASS, _OTHER = Sym("k"), Sym("l")
_CHANCE = Apply(f"{PROBABILITY}=", "", (Sym("y"), _CLASS, Sym("x")))
"""P(y = k | x)."""


class Textbook:
    """Its formulas are in the letters of one step: `lines` are the step's chain, or its one update."""

    def __init__(self, context: Context, notes: Notes, lines: list[Line], is_afresh: bool = False) -> None:
        """Unless `is_afresh`, it leaves alone the names that the notes define further down."""
        self.context, self.notes, self.opening = context, notes, lines[0].expr
        self.is_afresh = is_afresh
        self.trees = [line.expr for line in lines[-2:]]
        self.names, self.slopes = names_in(*self.trees), list(nodes_of(Deriv, *self.trees))
        self.is_about_weights = is_weights(self.opening) or not lines[1:]
        self.cost = next((node.body for node in self.slopes if _names_a_cost(node.body)), None)
        self.shares = self._shares()
        lacking = (use for use in self.shares if not self._is_defined(use))
        self.lacking = next(
            (use for use in lacking if use.name != "σ" or isinstance(use, Sym) or "softmax" in context.cues), None
        )

    def any_model(self) -> Iterator[Guess]:
        """A step that holds whatever the model is shows nothing about it."""
        if isinstance(name := self.lacking, Sym) and self.slopes and name.name not in self.slopes[-1].var.letters:
            yield {name: arbitrary(name.name, (self.slopes[-1].var, *name.indices))}

    def for_what_is_undefined(self) -> Iterator[Guess]:
        context, cost = self.context, self.cost or (ANY_COST if self.is_about_weights else None)
        if context.costs() or not cost:
            variances = self._variances()
            yield from filter(None, (model | variances for model in self._models()))
        if context.costs() and not any("λ" in names_under(context, each) for each in context.costs()):
            yield from self._ridge(Sym("J_ridge"))
        is_coming = self.notes.defines_a_cost_in(self.names & PARAMETERS) and not context.costs() and not self.is_afresh
        if cost and not (is_coming or self.own_cost() or context.find(cost) or self._is_coming(cost)):
            yield from (
                self.with_cost(Sym("J" if cost == ANY_COST else cost.name)) if self.cost or not context.costs() else ()
            )

    def own_cost(self) -> Meaning | None:
        """The notes' definition of the cost that the step differentiates."""
        found = self.context.find(self.cost) if self.cost else None
        head = found.head if found else next(iter(self.context.costs()), None) if self.cost == ANY_COST else None
        return next((each for each in reversed(self.context.meanings) if each.head == head), None)

    def with_cost(self, head: Sym | Apply) -> Iterator[Guess]:
        yield from (special := [*self._softmax_in_matrices(head), *self._ridge(head)])
        for model in () if special else self._models():
            yield from ({head: cost} | model for cost in self._costs(head.name, next(iter(model.values()), None)))

    def _shares(self) -> list[Sym | Apply]:
        """The names that may be the model's output: the step's own, and then those of the definitions under it."""
        trees = [
            *reversed(self.trees),
            *(each for tree in self.trees for each in self.context.with_definitions(tree)[1:]),
        ]
        entries = (node.body for node in self.slopes if node.var.children and isinstance(node.body, Sym))
        outputs = {body.name for body in entries if body.sub and not is_cost(body.name)} - PARAMETERS - {"x", "z"}
        outputs |= {head.name for head, _, _ in self.context.meanings if head.name == "y" and head.children}
        is_varied = any(getattr(node.body, "name", "") == "y" for node in self.slopes) and "t" in self.notes.names
        if is_varied or any(each.name == "t" and each.indices for each in nodes_of(Sym, *self.trees)):
            outputs.add("y")  # as the labels are t
        outputs = {*SHARES, POSITIVE.name, _CHANCE.name, *outputs} - names_in(*_scores(trees)) - INDEX_LETTERS
        uses = (use for tree in trees for use in walk(tree) if isinstance(use, Sym | Apply))
        found = [use for use in uses if use.name in outputs and not (is_whole_cost(use) or use == self.cost)]
        by = names_in(*(node.var for node in self.slopes))
        return sorted(found, key=lambda use: use.name in by)  # the o of ∂pⱼ/∂oᵢ is a score

    def _is_defined(self, use: Sym | Apply) -> bool:
        """a₁ = … does not define aₖ."""
        kin = [head for head, _, _ in self.context.meanings if head.name == use.name and type(head) is type(use)]
        is_numbered = bool(kin) and all(head.children and not names_in(*head.children) for head in kin)
        return bool(self.context.find(use) or (not is_numbered and (kin or self._is_coming(use))))

    def _is_coming(self, use: Sym | Apply) -> bool:
        return not self.is_afresh and self.notes.is_defined_somewhere(use)

    def _variances(self) -> Guess:
        """The W of logistic regression's XᵀWX."""
        pairs, X = products_in(*self.trees), Sym("X")
        between = (name for left, name in pairs if left == Transpose(X) and (name, X) in pairs)
        chance = _in_row(Call("sigmoid", self._linear()))
        diagonal = MatrixCall("diag", Mul((chance, Add((ONE, Neg(chance))))))
        forms = ((name, replace(name, sub=(ROW, ROW))) for name in between if isinstance(name, Sym))
        return {whole: diagonal for whole, entry in forms if not (self._is_defined(whole) or self._is_defined(entry))}

    def _weights(self) -> Sym:
        own = self.names - ({"W"} if (Transpose(Sym("X")), Sym("W")) in products_in(*self.trees) else set())
        used = (name for names in (own, self.context.variables) for name in PARAMETER_LETTERS if name in names)
        return Sym(next(chain(used, self.context.cost_variables & {"m"}), "w"))  # the slope of mx + b

    def _linear(self) -> Expr:
        if isinstance(self.opening, Sym) and self.is_about_weights and self.opening.sub in ((ZERO,), (ONE,)):
            return Add((replace(self.opening, sub=(ZERO,)), Mul((replace(self.opening, sub=(ONE,)), Sym("x")))))
        is_one_feature = {"b", "x"} <= self.names and not any(map(has_matrices, self.trees))
        linear = Mul((self._weights() if is_one_feature else Transpose(self._weights()), Sym("x")))
        return Add((linear, Sym("b"))) if "b" in self.names | self.context.variables else linear

    def _models(self) -> Iterator[Guess]:
        """With z = wᵀx + b or zₖ = wₖᵀx, where a step about the weights rests on a score that is not defined."""
        under = [written_out(self.context, each) or each for each in (*self.trees, *self.context.costs()[:1])]
        by = [node.var for node in self.slopes if is_weights(node.var)]
        defined = {head.name for head, _, _ in self.context.meanings}
        for model in self._outputs(self.lacking) if self.lacking else [{}]:
            entries = (each for each in _scores([*under, *model.values()]) if each.name not in defined | DATA)
            scores = {(each.name, len(each.indices) > 1) for each in entries}
            for name, has_row in scores if len(scores) == 1 and any(var.children for var in by) else ():
                score = Sym(name, (_CLASS,), (ROW,) if has_row else ())
                yield model | {score: _in_row(self._class_score()) if has_row else self._class_score()}
            lacks_score = (self.is_about_weights or by) and "z" in names_in(*under, *model.values()) - defined
            yield {Sym("z"): self._linear()} | model if lacks_score else model

    def _class_score(self) -> Expr:
        score = Mul((Transpose(replace(self._weights(), sub=(_CLASS,))), Sym("x")))
        return Add((score, Sym("b", (_CLASS,)))) if "b" in self.context.variables else score

    def _outputs(self, use: Sym | Apply) -> Iterator[Guess]:
        """Another name of the model, the softmax or the sigmoid of a score, or the score itself."""
        if isinstance(use, Apply) and use.name == POSITIVE.name:
            yield {_of_a_sample(use): Call("sigmoid", self._linear())}
            return
        if use.name == _CHANCE.name:
            yield {_CHANCE: _softmax(self._class_score())}
            return
        inner = use.args[0] if isinstance(use, Apply) else use
        heads = [head for head, _, _ in self.context.meanings]
        by = [node.var for node in nodes_of(Deriv, self.opening, *self.trees) if isinstance(node.var, Sym)]
        named = [inner] if inner is not use else [*_scores(self.trees), *by, Sym("z")]
        taken = {use.name, *PARAMETERS}
        scores = dict.fromkeys(each.name for each in named if isinstance(each, Sym) and each.name not in taken)
        has_classes = "softmax" in self.context.cues or len(free_indices(Add(tuple(self.trees)))) > 1
        has_classes |= any(is_exponential(total.body) for total in nodes_of(Sum, *self.trees))
        has_classes |= any(is_over_classes(line.expr) for _, line, _ in self.context.meanings if line)
        has_classes |= any(map(_is_off_diagonal, nodes_of(Deriv, *self.notes.trees)))
        for score in (Sym(name, (_CLASS,)) for name in scores if has_classes):
            head = replace(use, args=(score,)) if isinstance(use, Apply) else Sym(use.name, score.sub)
            yield {head: _softmax(score)}
        if isinstance(use, Sym):
            mentioned = (self.names | {head.name for head in heads}) - {*SHARES} | {each.name for each in by}
            own = [Sym(name) for name in scores if name in mentioned]
            head = Sym(use.name, row=(ROW,)) if use.indices else use
            for linear in (_in_row(each) if use.indices else each for each in (*own[:1], self._linear())):
                yield {head: Call("sigmoid", linear)}
                if use.name not in ("σ", "π"):
                    yield {head: linear}
        else:
            yield {}  # each reading tries the usual meanings of h(x)

    def _costs(self, name: str, model: Expr | None) -> Iterator[Expr]:
        """Of the step's prediction, or else the latest that the notes define, or else a linear or a logistic one.

        A `model` that is itself a guess gets only the loss that usually goes with it.
        """
        own = self.own_cost()
        names = self.names | (names_in(own.line.expr) if own and own.line else set())
        label = "t" if "t" in names and ("y" not in names or "y" in names_in(*self.shares)) else "y"
        if own and own.line and not names & set("ytY"):
            return
        heads = (head for head, _, _ in reversed(self.context.meanings) if head.name in SHARES)
        uses = (use for use in (*self.shares, *heads) if isinstance(use, Sym) or names_in(use) & {"x", "X"})
        model = model if self.lacking else None
        pairs = [(self._linear(), _squares), (Call("sigmoid", self._linear()), _cross_entropy)]
        if use := next(uses, None):
            prediction: Expr = _of_a_sample(use) if isinstance(use, Apply) else Sym(use.name)
            losses = (
                [_cross_entropy] if isinstance(model, Call) else [_squares] if model else [_cross_entropy, _squares]
            )
            pairs = [] if isinstance(model, Div) else [(prediction, loss) for loss in losses]
        is_softmax = isinstance(model, Div) if model else "softmax" in self.context.cues or bool(use and use.children)
        calls = (Entry(each, (_CLASS,)) for each in nodes_of(MatrixCall, *self.trees) if each.name == "softmax")
        if share := next(calls, Sym(use.name, (_CLASS,)) if isinstance(use, Sym) and is_softmax else None):
            label = "t" if "y" in names_in(share) else label
            yield Neg(Sum("k", None, None, Mul((Sym(label, (_CLASS,)), Call("log", share)))))
        is_likelihood = name in LIKELIHOODS and (name != "L" or own or self.context.cues & {"likelihood", "ascent"})
        is_likelihood = is_likelihood and not (own and own.line and isinstance(own.line.expr, Neg))
        is_mean = self._is_mean()
        has_rows = "X" in self.names or any(contains(tree, Sum) for tree in self.trees) or self._divides(*self.trees)
        has_rows |= any(map(moment_of, nodes_of(Sym, *self.trees)))
        for prediction, losses_of in pairs:
            for loss in losses_of(*(_in_row(each) if has_rows else each for each in (prediction, Sym(label)))):
                total = Sum("i", None, None, loss) if has_rows else loss
                cost = self._mean(total) if has_rows and is_mean else total
                yield cost
                if is_likelihood and isinstance(loss, Neg):
                    yield cost.arg if isinstance(cost, Neg) else Neg(cost)

    def _is_mean(self) -> bool:
        """Whether the notes' own sums over rows are, or else whether the step divides by their number."""
        own = [line.expr for _, line, _ in self.context.meanings if line and contains(line.expr, Sum)]
        costs = [each for each in own if names_in(each) & set("yYt")]
        return self._divides(*(costs or self.trees))

    def _divides(self, *trees: Expr) -> bool:
        return bool(names_in(*(each.bottom for each in nodes_of(Div, *trees))) & {*"mnNMB", self.context.sums.rows})

    def _mean(self, total: Expr) -> Expr:
        divisors = (node.bottom for node in nodes_of(Div, *self.trees))
        return Div(total, Sym("B") if Sym("B") in divisors else Sym(self.context.sums.rows))

    def _ridge(self, head: Sym | Apply) -> Iterator[Guess]:
        """For a solution that has λI."""
        weights = self._weights()
        for strength, _ in (pair for pair in products_in(*self.trees) if pair[1] == Sym("I") and self.is_about_weights):
            residuals = Add((Mul((Sym("X"), weights)), Neg(Sym("Y" if "Y" in self.names else "y"))))
            yield {head: Add((Pow(Norm(residuals), TWO), Mul((strength, Pow(Norm(weights), TWO)))))}

    def _softmax_in_matrices(self, head: Sym | Apply) -> Iterator[Guess]:
        """P = softmax(XW), with a sample in each row."""
        share = next((name for name in ("P", "A", "S", *SHARES) if name in self.names), None)
        label = next((name for name in "YyTt" if name in self.names), None)
        has_classes = "softmax" in self.context.cues or any(map(is_over_classes, self.notes.trees))
        if not (has_classes and share and label and (self.names & {"X", "Z"} or (share + label).isupper())):
            return
        by = (node.var for node in self.slopes if isinstance(node.var, Sym) and not is_weights(node.var))
        scores, weights = next(by, Sym("Z")), self._weights()
        total: Expr = Neg(Sum(None, None, None, Hadamard(Sym("Y"), Call("log", Sym(share)))))
        total = self._mean(total) if self._is_mean() or self._divides(*self.trees) else total
        penalty = Mul((Sym("λ"), Pow(Norm(weights), TWO)))
        costs = [Add((total, each)) for each in (penalty, Div(penalty, TWO))] if "λ" in self.names else [total]
        for cost, factor in product(costs, (weights, Transpose(weights))):
            model = {scores: Mul((Sym("X"), factor)), Sym(share): MatrixCall("softmax", scores)}
            yield {head: cost} | model | ({Sym(label): Sym("Y")} if label in "Tt" else {})


def _names_a_cost(use: Expr) -> TypeGuard[Sym | Apply]:
    """As the f of ∇f(w) does too."""
    return is_whole_cost(use) or (isinstance(use, Apply) and use.name == "f" and is_weights(*use.args))


def _is_off_diagonal(slope: Deriv) -> bool:
    """As ∂pᵢ/∂zⱼ is. Only a softmax ties one share to another's score."""
    own, by = free_indices(slope.body), free_indices(slope.var)
    return (
        getattr(slope.body, "name", "") in SHARES
        and len(own) == len(by) == 1
        and own != by
        and not is_weights(slope.var)
    )


def _scores(trees: list[Expr]) -> list[Sym]:
    """The entries that stand in an exponent, and the arguments of a softmax."""
    powers = (node.children[-1] for tree in trees for node in walk(tree) if is_exponential(node))
    found = [power for power in powers if isinstance(power, Sym) and power.sub]
    softmaxes = (each.arg for each in nodes_of(MatrixCall, *trees) if each.name == "softmax")
    return found + [each for each in softmaxes if isinstance(each, Sym)]


def _of_a_sample(model: Apply) -> Apply:
    return replace(model, args=POSITIVE.args if model.name == POSITIVE.name else (Sym("x"),))


def _softmax(score: Expr) -> Expr:
    """`score` is that of class k."""
    return Div(Call("exp", score), Sum(_OTHER.name, None, None, Call("exp", substitute(score, {_CLASS: _OTHER}))))


def _in_row(expr: Expr) -> Expr:
    return Sym(expr.name, row=(ROW,)) if isinstance(expr, Sym) else with_row(expr, ROW)


def _cross_entropy(prediction: Expr, label: Expr) -> list[Expr]:
    miss, absent = (Add((ONE, Neg(each))) for each in (prediction, label))
    return [Neg(Add((Mul((label, Call("log", prediction))), Mul((absent, Call("log", miss))))))]


def _squares(prediction: Expr, label: Expr) -> list[Expr]:
    square = Pow(Add((prediction, Neg(label))), TWO)
    return [Div(square, TWO), square]
