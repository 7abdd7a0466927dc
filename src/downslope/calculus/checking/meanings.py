"""What each name in a step means: its definition, a part of one, or else what courses mean by it."""

import unicodedata
from contextlib import suppress
from dataclasses import replace

from downslope.calculus.checking.context import Context
from downslope.calculus.checking.customs import (
    ANY_COST,
    DATA,
    PARAMETERS,
    POSITIVE,
    PREDICTIONS,
    ROW,
    arbitrary,
    is_cost,
    is_of_one_row,
    is_weights,
    model_in,
    moment_of,
    names_in,
    one_term,
    with_row,
    without_row,
)
from downslope.calculus.checking.readings import Reading, Standing
from downslope.calculus.expression.alphabet import ACCENTS
from downslope.calculus.expression.errors import Unclear
from downslope.calculus.expression.names import INDEX_LETTERS, PARAMETER_LETTERS, free_indices, substitute, unused_name
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.shorthand import Expander
from downslope.calculus.expression.tree import (
    ONE,
    PROBABILITY,
    ZERO,
    Add,
    Apply,
    Call,
    Cases,
    Deriv,
    Div,
    Entry,
    Expr,
    MatrixCall,
    Mul,
    Named,
    Neg,
    Pow,
    Prime,
    Stack,
    Sum,
    Sym,
    Transpose,
    contains,
    indicator,
    nodes_of,
)
from downslope.messages import Message

_CORRELATIONS = tuple(map(Sym, ("r", "ρ", "r_xy", "ρ_xy")))


class NameExpander(Expander):
    """Writes out the names in `trees`, in one reading and in the light of what the notes have stated."""

    def __init__(self, context: Context, reading: Reading, trees: list[Expr], by: Expr | None) -> None:
        super().__init__(context.without_models(trees).definitions(reading, trees), by, reading.notes.append)
        self.context, self.reading = context, reading
        self.has_design_matrix = "X" in names_in(*trees)
        in_rows = (each.row for total in nodes_of(Sum, *trees) for each in nodes_of(Sym, total))
        self.is_mean = any(each.bottom in (Sym("m"), Sym(context.sums.rows)) for each in nodes_of(Div, *trees))
        self.has_moments = any(map(moment_of, nodes_of(Sym, *trees)))
        self.has_many_rows = self.has_design_matrix or self.is_mean or any(in_rows)
        bodies = [line.expr for _, line, _ in context.meanings if line]
        self.in_definitions = {
            name for head, line, _ in context.meanings if line for name in names_in(line.expr) - names_in(head)
        }
        self.depends_on = {node.body: by or Sym("x") for node in nodes_of(Prime, *trees)}
        derivatives = sorted(nodes_of(Deriv, *trees), key=lambda node: context.defines(node.var))
        self.depends_on |= {node.body: node.var for node in derivatives}
        by_z = any(names_in(node.var) & {"z", *PARAMETERS} for node in derivatives) and "z" in names_in(*trees)
        by_z |= any(contains(tree, Prime) for tree in trees)
        arguments = [call.arg for call in nodes_of(Call, *bodies) if call.name == "sigmoid" and by_z]
        arguments += [call.args[0] for call in nodes_of(Apply, *bodies, *trees) if call.name in ("σ", "g") and by_z]
        self.logit = next((each for each in arguments if names_in(each) & PARAMETERS), None)

    @classmethod
    def usual(cls, context: Context, expr: Expr) -> Expr | None:
        """Written out in the usual reading, if it can be."""
        if expr not in context.written:
            context.written[expr] = None
            with suppress(Unclear):
                context.written[expr] = cls(context, Reading(), [expr], None).write(expr)
        return context.written[expr]

    def _name(self, use: Sym | Apply) -> Expr:
        if self._is_argument(use):
            return super()._name(use)
        if (entry := self.definitions.find(use)) is None:
            return self._undefined_function(use) if isinstance(use, Apply) else self._undefined(use)
        if isinstance(use, Apply) and len(use.args) == 1 and isinstance(use.args[0], Add):
            product = Mul((Sym(use.name), use.args[0]))
            if use.name in (*PREDICTIONS, "y") and self.reading.assumes("product", use.name, formula=text(product)):
                return self.write(product)
        if isinstance(use, Apply) and isinstance(head := entry.head, Apply):
            if use.name.startswith(PROBABILITY) and len(use.args) != len(head.args):
                return self._given_its_sample(use, head)
            takes_a_sample = names_in(*head.args) - {"i"} == {"x"}
            if use.args == (Sym("X"),) and takes_a_sample and "θ" in names_in(self.usual(self.context, head) or ZERO):
                return Stack("i", None, None, self.write(replace(use, args=(Sym("x", row=(ROW,)),))))
            # L(w) and L(a, y) are one function, and so are f(x) and f(x, w).
            is_of_parameters = names_in(*use.args) <= PARAMETERS and not names_in(*head.args) & PARAMETERS
            if is_cost(use.name) and (is_of_parameters or len(use.args) != len(head.args)):
                use = head
        written = super()._name(use)
        if self.has_many_rows and use in self.depends_on and is_cost(use.name) and is_of_one_row(written):
            standing: Standing = "reasonable" if self.is_mean else "doubtful"
            if self.reading.assumes("mean_cost" if self.is_mean else "total_cost", None, standing, name=use.name):
                return self._over_rows(use, self.is_mean)
        is_one_row = isinstance(use, Sym) and not use.indices and self.has_design_matrix and "x" in names_in(written)
        is_of_all = "X" in names_in(written) or contains(written, (Stack, Deriv))
        is_of_all |= any(total.index == "i" for total in nodes_of(Sum, written))
        if is_one_row and not (is_cost(use.name) or self.open or is_of_all):
            return Stack("i", None, None, with_row(written, ROW))
        return written

    def _given_its_sample(self, use: Apply, head: Apply) -> Expr:
        """P(y) is short for P(y | x), either in the definition or in its use."""
        label, last = use.args[0], use.args[-1]
        if not isinstance(label, Sym) or label.name not in ("y", "Y") or abs(len(use.args) - len(head.args)) > 1:
            return super()._name(use)
        if len(use.args) > len(head.args):
            return substitute(super()._name(replace(use, args=use.args[:-1])), {Sym("x"): self.write(last)})
        return super()._name(replace(use, args=(*use.args, Sym("x", label.sub, label.row))))

    def _undefined(self, use: Sym) -> Expr:
        indexed = self._with_indices(use)
        if use.name in INDEX_LETTERS - {"l"} and not use.indices:
            return indexed
        if (
            meaning := self._part_of_definition(indexed) or self._moment(indexed) or self._by_custom(indexed)
        ) is not None:
            return meaning
        var = self.depends_on.get(use)
        if isinstance(var, Sym) and use.name not in DATA | PARAMETERS | {var.name}:
            self.reading.unknown.append(text(use))
            if is_cost(use.name) or self.reading.assumes("functions"):
                del self.depends_on[use]
                inner = self.write(self._all_entries(var) if is_cost(use.name) and not use.indices else var)
                self.depends_on[use] = var
                return Named(indexed, arbitrary(use.name, (inner,)))
        return indexed

    def _all_entries(self, var: Sym) -> Expr:
        """A cost that is differentiated by one pᵢ depends on them all, each in another way."""
        if len(var.sub) != 1 or var.row or not isinstance(var.sub[0], Sym):
            return var
        index = Sym(unused_name(*self.depends_on.values()))
        return Sum(index.name, None, None, Call("sin", Mul((index, replace(var, sub=(index,))))))

    def _part_of_definition(self, use: Sym) -> Expr | None:
        """zᵢ where only z is defined, or z where only zᵢ is."""
        if any(each.head.name == use.name for each in self.open):
            return None
        bare = Sym(use.name)
        if use.indices and self.definitions.find(bare):
            if use.name in DATA and not self.reading.assumes("defined_rows", use.name, name=use.name):
                return None
            whole = self.write(bare)
            if term := self._term(whole, use):
                return term
            if names_in(whole) & set("XWΘ" if use.sub else "X") or contains(whole, (MatrixCall, Stack)):
                return Entry(whole, use.indices)
            whole = whole if isinstance(whole, Named) else Named(bare, whole)
            if names_in(whole) & DATA - {use.name}:
                return with_row(whole, use.indices[0]) if len(use.indices) == 1 else None
            return substitute(whole, {Sym(name): Sym(name, use.sub, use.row) for name in names_in(whole)})
        in_row = self.definitions.find(replace(use, row=(ROW,))) if use.sub and not use.row else None
        if in_row and isinstance(in_row.head, Sym) and in_row.head.row and in_row.head.sub:  # ŷₖ, after ŷₖ⁽ⁱ⁾ = …
            return without_row(self.write(replace(use, row=(Sym("#i"),))), "#i")
        one = Sym(use.name, (*use.indices, index := Sym(unused_name(use, prefer="ikl"))))
        if len(use.indices) > 1 or not (found := self.definitions.find(one)):
            return None
        is_known = isinstance(found.body, Cases) or use in self.depends_on  # as a label or a softmax may be
        if use.name in DATA | PARAMETERS and not is_known:
            return None
        entry = self.write(one)
        counts_rows = any(each.name == "x" and index in each.indices[:1] for each in nodes_of(Sym, entry))
        if counts_rows and not (self.has_design_matrix or use.indices):
            return without_row(entry, index.name)
        return Stack(index.name, None, None, entry)

    def _by_custom(self, use: Sym) -> Expr | None:
        letter, mark = (letters := unicodedata.normalize("NFD", use.name))[:1], letters[1:]
        meaning: Expr | None = None
        feature = use.sub if letter == "x" and len(use.sub) == 1 and use.sub not in ((ROW,), (Sym("n"),)) else ()
        if mark == ACCENTS["bar"] and use.indices in (feature, (Sym("n"),)):
            self.note(Message("check.read_mean", name=use.name, of=letter))
            return self._mean(Sym(letter, (ROW, *feature)))
        if (
            use.name in ("δ", "I")
            and len(use.sub) == 2
            and not self.reading.assumes("own_name", use.name, name=use.name)
        ):
            return indicator(use.sub[0], "=", use.sub[1])
        if is_cost(use.name) and (use in self.depends_on or use == ANY_COST):
            return self._some_cost(use)
        if use.name == "p" and use.sub in ((ZERO,), (ONE,)) and not use.row and (chance := self._chance_of_class(use)):
            self.note(Message("calculus.read_as", written=text(use), meaning=text(chance)))
            return Named(Sym(f"p_{text(use.sub[0])}"), self.write(chance))
        if self._stacks_rows(use.name) and not use.indices:
            return self._in_every_row(Sym(use.name.lower()))
        if use == Sym("σ") and isinstance(var := self.depends_on.get(use), Sym) and var.name in ("z", "a", "x", "u"):
            meaning = Named(use, Call("sigmoid", self.write(var)))
        elif total := self.context.denominators.get(use):
            meaning = None if self.reading.assumes("own_name", use, name=use.name) else Named(use, self.write(total))
        elif use == Sym("Σ"):  # alone, it is the denominator of the softmax that is defined
            bodies = (line.expr for _, line, _ in self.context.meanings if line)
            divisors = (node.bottom for node in nodes_of(Div, *bodies))
            meaning = next((self.write(each) for each in divisors if isinstance(each, Sum)), None)
        elif use.name == "z" and self.logit:
            meaning = self.write(self.logit)
            meaning = with_row(without_row(meaning, "i"), use.indices[0]) if use.indices else meaning
        elif use.name in PREDICTIONS and use.name not in self.in_definitions - {"ŷ"}:
            others = (name for name in PREDICTIONS if all(each.head.name != name for each in self.open))
            forms = (Sym(name, sub) for name in others if name != use.name for sub in ((), (Sym("k"),)))
            other = next((form.name for form in forms if self.definitions.find(form)), None)
            if other and "ŷ" in (other, use.name) and not self.reading.assumes("own_name", use.name, name=use.name):
                meaning = self.write(replace(use, name=other))
                meaning = meaning if isinstance(meaning, Named) else Named(use, meaning)
            elif use.name == "ŷ" and not other and (model := self._model(use)):
                meaning = Named(use, model)
        if meaning is not None:
            shown = meaning.symbol if isinstance(meaning, Named) and meaning.symbol.name != use.name else meaning
            shown = shown.body if isinstance(shown, Named) else shown
            self.note(Message("calculus.read_as", written=text(use), meaning=text(shown)))
        return meaning

    def _chance_of_class(self, use: Sym) -> Expr | None:
        """p₁ is P(y = 1 | x), and p₀ the rest."""
        known: tuple[Sym | Apply, ...] = (Sym("p", (ONE,)), POSITIVE)
        found = (each for each in known if self.definitions.find(each) not in (None, *self.open))
        chance = next(found, None)
        return Add((ONE, Neg(chance))) if chance and use.sub == (ZERO,) else chance

    def _model(self, use: Sym) -> Expr | None:
        """What the latest cost takes from y, in the row that `use` is about."""
        costs = (line.expr for head, line, _ in reversed(self.context.meanings) if line and is_cost(head.name))
        model = next(filter(None, map(model_in, costs)), None)
        if model is None or "ŷ" in model.letters or len(use.indices) > 1:
            return None
        if not use.indices:
            return self.write(without_row(model, "i"))
        return self.write(substitute(model, {ROW: use.indices[0]})) if "i" in free_indices(model) else None

    def _one_loss(self) -> Sym | Apply | None:
        """The latest cost that is of one sample."""
        written = ((cost, self.usual(self.context, cost) or Sym("X")) for cost in self.context.costs())
        return next((cost for cost, each in written if is_of_one_row(each)), None)

    def _some_cost(self, use: Sym | Apply) -> Expr | None:
        """The cost that dz, or a J that was never defined, may be about."""
        costs = [cost for cost in self.context.costs() if all(each.head.name != cost.name for each in self.open)]
        if not costs:
            self.reading.unknown.append("J" if use == ANY_COST else use.name)
            return None
        if use == ANY_COST:
            costs.sort(key=lambda cost: contains(self.usual(self.context, cost) or ZERO, Sum) != self.has_many_rows)
        cost = costs[self.reading.choice("cost", None, len(costs))]
        if use == ANY_COST:
            self.note(Message("check.read_shorthand", cost=text(cost)))
        else:
            self.note(Message("calculus.read_as", written=use.name, meaning=text(cost)))
            is_sibling = use.name == cost.name and isinstance(use, Sym) and use.sub in ((ZERO,), (ONE,))  # J₀, after J₁
            self.reading.unknown += [] if use.name in self.context.meant and not is_sibling else [use.name]
        if self.has_many_rows and cost == self._one_loss():
            self.note(Message("check.read_mean_cost", name=text(cost)))
            return self._over_rows(cost, is_mean=True)
        written = self.write(cost)
        return (self._term(written, use) if isinstance(use, Sym) else None) or written

    def _over_rows(self, loss: Expr, is_mean: bool) -> Expr:
        total = Sum("i", ONE, rows := Sym(self.definitions.rows), self._in_row(loss, ROW), limits_implied=True)
        return Div(total, rows) if is_mean else total

    def _term(self, whole: Expr, use: Sym) -> Expr | None:
        """The Lᵢ of a cost."""
        if not is_cost(use.name) or len(use.indices) != 1:
            return None
        if use.row and not any(each.row or each.name in ("x", "X") for each in nodes_of(Sym, whole)):
            return None  # its sum is over the classes
        total = whole.body if isinstance(whole, Named) else whole
        return one_term(total, use.indices[0], is_scaled=bool(self.reading.choice("term", use.name, 2)))

    def _moment(self, use: Sym | Apply) -> Expr | None:
        """It may divide by m, by m − 1 or by nothing, so a difference proves nothing."""
        if use in _CORRELATIONS and self.has_moments:
            return self.write(Div(Sym("s_xy"), Mul((Sym("s_x"), Sym("s_y")))))
        if not (names := moment_of(use)):
            return None
        one, other = Sym(names[0], (ROW,)), Sym(names[-1], (ROW,))
        self.reading.unknown.append(use.name)
        moment: Expr = Add((self._mean(Mul((one, other))), Neg(Mul((self._mean(one), self._mean(other))))))
        if isinstance(use, Sym) and self.reading.assumes("undivided", None, name=text(use)):
            moment = Mul((moment, self.write(Sum("i", None, None, Pow(one, ZERO)))))
        else:
            self.note(Message("check.read_moment", name=text(use)))
        return Call("sqrt", moment) if use.name.lower() in ("s_x", "s_y", "σ_x", "σ_y") else moment

    def _undefined_function(self, use: Apply) -> Expr:
        if len(use.args) == 1 and isinstance(use.args[0], Add | Mul) and self.context.defines(Sym(use.name)):
            return self.write(Mul((Sym(use.name), *use.args)))  # S(a − b), where S is a number
        if is_cost(use.name) and (cost := self._some_cost(use)):
            return cost
        if chance := self.context.from_positive_class(use):
            self.note(Message("calculus.read_as", written=text(use), meaning=text(chance)))
            return self.write(chance)
        if use.name.startswith(PROBABILITY) or is_cost(use.name):
            raise Unclear("check.no_definition", name=text(use))
        if use.name == "p" and use.label == "0":
            return self.write(Add((ONE, Neg(replace(use, label="1")))))
        arg = use.args[0]
        if is_weights(*use.args) and self.definitions.find(Sym(use.name)):  # g(θ), after g = …
            return self.write(Sym(use.name))
        if isinstance(arg, Sym) and arg.name == "x" and self.definitions.find(Sym(use.name)):  # p(xᵢ), after p = …
            return self.write(Sym(use.name, arg.sub, arg.row))
        if use.name == "σ" and len(use.args) == 1:
            return self.write(Call("sigmoid", arg))
        if use.name.lower() == "softmax" and len(use.args) == 1:
            return self.write(MatrixCall("softmax", arg))
        if moment := self._moment(use):
            return moment
        meanings = [arbitrary(use.name, use.args)]
        if use.name in ("h", "f", "p", "π") and names_in(arg) & set("xX") and isinstance(arg, Sym):
            weights = Sym(next((name for name in PARAMETER_LETTERS if name in use.label), "θ"))
            linear = Mul((arg, weights) if arg.name == "X" else (Transpose(weights), arg))
            linear_and_bias = Add((linear, Sym("b"))) if "b" in use.label else linear
            meanings = [*(meanings if not use.label else ()), linear_and_bias, Call("sigmoid", linear_and_bias)]
            meanings += [] if use.label else [Add((Mul((Sym("w"), arg)), Sym("b")))]
        elif use.name in ("g", "φ", "ϕ", "s", "S", "f") and len(use.args) == 1:
            meanings.append(Call("sigmoid", arg))
        shown = [each for place, each in enumerate(meanings) if (use.name, place) in self.context.meant]
        if use.label and len(meanings) == 2 and len(kinds := self.context.cues & {"logarithm", "square"}) == 1:
            shown = [meanings["logarithm" in kinds]]
        meaning = shown[0] if shown else meanings[self.reading.choice("function", use.name, len(meanings))]
        self.reading.unknown += [] if shown else [use.name]
        if meaning == arbitrary(use.name, use.args):
            self.note(Message("check.read_any_function", name=use.name))
        else:
            self.note(Message("check.read_function", name=use.name, formula=text(without_row(meaning, "i"))))
        return self.write(meaning)

    def _stacks_rows(self, name: str) -> bool:
        return name in ("Z", "A") and self.context.defines(Sym(name.lower()))

    def _in_row(self, expr: Expr, row: Expr) -> Expr:
        """A formula of one sample, whatever matrices the step has."""
        return with_row(self.usual(self.context, expr) or self.write(expr), row)

    def _in_every_row(self, expr: Expr) -> Expr:
        """Z lists the z of each sample, and dZ its dz."""
        column = Stack("i", None, None, self._in_row(expr, ROW))
        is_column = (self.context.orientation > 0) != bool(self.reading.choice("samples", None, 2))
        return column if is_column else Transpose(column)

    def _mean(self, term: Expr) -> Expr:
        """The count is a Σ of the same names, so that it takes the same limits."""
        return self.write(Div(Sum("i", None, None, term), Sum("i", None, None, Pow(term, ZERO))))
