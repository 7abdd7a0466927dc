"""Goes through a learner's notes: it adds what they state to the context, and has what they claim judged."""

from dataclasses import replace
from functools import partial

from downslope.calculus.checking import equations, inferring, stating
from downslope.calculus.checking.claims import Claim
from downslope.calculus.checking.context import Context
from downslope.calculus.checking.customs import DATA, cost_of, names_in
from downslope.calculus.checking.defining import is_head, is_new_name, keeps_both_meanings
from downslope.calculus.checking.expanding import names_under
from downslope.calculus.checking.findings import Outcome, Review
from downslope.calculus.checking.judge import Judge
from downslope.calculus.checking.misreading import withheld_if_misread
from downslope.calculus.checking.mistyping import report_what_was_never_compared
from downslope.calculus.checking.notes import Notes
from downslope.calculus.checking.problems import problems_in
from downslope.calculus.checking.progress import Progress
from downslope.calculus.checking.readings import Line
from downslope.calculus.checking.reconsidering import reconsider
from downslope.calculus.checking.statements import Formula, statements
from downslope.calculus.expression.tree import Add, Apply, Deriv, Neg, Prime, Sum, Sym, Transpose, contains, nodes_of
from downslope.messages import Message

_STEP_SIGNS = ("=", ":=", "≈")
_MAX_DIGRESSIONS = 5


def review(written: str) -> Review:
    """What does not hold in the notes as a whole is judged again in its own problem, if they have several."""
    whole = Notes(written, statements(written))
    outcomes, problems = _Checker(whole, Judge()).run(), problems_in(whole)
    judge = Judge()  # one for them all, since it caps the work
    for problem in problems:
        if len(problems) > 1 and any(each.is_a_finding and each.line in problem.lines for each in outcomes):
            judge.habits = frozenset()
            outcomes = problem.revised(outcomes, _Checker(problem.notes, judge).run())
    return Review(sorted(outcomes, key=lambda outcome: outcome.line))


class _Checker(Progress):
    def run(self) -> list[Outcome]:
        if cost := self.notes.unnamed_cost():
            is_the_cost = contains(cost.expr, Sum) and not self.notes.defines_a_cost_in(set())  # a norm has no scale
            self.context = equations.with_cost(self.context, cost.expr)
            self.context = equations.with_objective(self.context, cost) if is_the_cost else self.context
        for place, statement in enumerate(self.notes.statements):
            self.statement, self.place = statement, place
            self._take(place)
        reconsider(self)
        report_what_was_never_compared(self)
        return withheld_if_misread(self.outcomes)

    def _take(self, place: int) -> None:
        statement, notes = self.statement, self.notes
        first, *rest = statement.formulas
        cues = self.context.cues - (set() if first.relation else {"general"}) | statement.cues & {
            "one_sample",
            "general",
        }
        self.state(conditions=notes.conditions[place], cues=cues)
        if "zero" in statement.cues and self.chain and not self.context.equations:
            self.context = equations.with_unnamed_cost(self.context, self.chain)
        if "zero" in statement.cues and self.context.equations:
            equations.begin_solving(self)
        if first.relation:
            self._steps(statement.formulas if self._resume(first) else tuple(rest))
        elif rest and rest[0].relation in _STEP_SIGNS:
            self._set_aside()
            self._begin(first, rest)
        elif not rest and notes.is_carried_on(place):
            self._set_aside()
            self.open(self.read(first))
        elif not rest and first.is_extreme and not statement.introduced:
            equations.optimum(self, first)
        elif not rest and notes.looks_like_a_step(place):
            self.not_checked(first, Message("check.no_equals"))
        elif not rest and self.chain[1:]:
            self._unjoined(first)
        if statement.remark and statement.formulas[-1].relation:
            self.note(statement.formulas[-1], Message("check.read_remark", remark=statement.remark[:60]))

    def _unjoined(self, formula: Formula) -> None:
        """A formula that words lead up to may be about anything. Only a plain slip ties it to the last line."""
        if (line := self.notes.line(formula)) and not formula.is_extreme and line.expr.children:
            last = self.chain[-1]
            outcome = self.judge.decide(Claim(last, line, replace(self.context, equations=()), last))
            if outcome.kind == "wrong" and outcome.shows_a_slip:
                cause = Message("check.unjoined", line=last.formula.line)
                self.outcomes.append(replace(outcome, kind="unreadable", cause=cause))

    def _set_aside(self) -> None:
        """After some words, the next equation may be only a digression."""
        self.interrupted = [self.chain, *self.interrupted[:_MAX_DIGRESSIONS]] if self.chain else self.interrupted
        self.is_quoted = self.statement.introduced

    def _resume(self, step: Formula) -> bool:
        """Go back to an interrupted chain if `step` belongs to it. False if it is unclear to which it belongs."""
        line, is_quoted, self.is_quoted = self.notes.line(step), self.is_quoted, False
        if not (line and self.interrupted and (is_quoted or self.statement.follows_words)):
            return True

        def news(lines: list[Line]) -> int:
            """How many names the step has that these lines have not."""
            return len(letters(line).difference(*map(letters, lines)))

        def letters(each: Line) -> set[str]:
            return names_under(self.context, each.expr) | names_in(each.expr)

        if self.chain and self.holds(self.chain[-1], line):
            return True
        likely = sorted(self.interrupted, key=news)
        equal = next((each for each in likely if news(each) <= news(self.chain) and self.holds(each[-1], line)), None)
        earlier = equal or likely[0]
        fits_by_letters = news(earlier) < news(self.chain)
        if not (fits_by_letters or equal):
            return True
        is_clear = fits_by_letters or self.just_defined is not None or self.statement.follows_words
        is_clear |= "reason" in self.notes.statements[self.place - 1].cues
        if is_clear:
            self.note(step, Message("check.read_quoted"))
        else:
            self.not_checked(step, Message("check.which_chain", line=earlier[-1].formula.line))
        self.chain, self.is_open = earlier if is_clear else [*earlier, line], False
        return is_clear

    def _begin(self, first: Formula, rest: list[Formula]) -> None:
        if self.chain and self.chain[0].formula.relation == ":=":
            self.state(values_are="moved")
        self.chain = []
        if stating.only_names_something(self, first):
            first, *rest = rest
            if not rest:
                return self.open(self.notes.line(first))
        head = self.notes.line(first) if rest[0].goal else self.read(first)
        labelled = head and isinstance(head.expr, Prime) and isinstance(head.expr.body, Sym)
        if labelled and len(rest) > 1 and (named := self.notes.line(rest[0])) and is_new_name(named.expr, self.context):
            head, rest = named, rest[1:]
        self.just_defined = self.just_defined if head and head.expr == self.just_defined else None
        self.open(head)
        self._steps(tuple(rest))

    def _steps(self, formulas: tuple[Formula, ...]) -> None:
        last = None if self.notes.is_carried_on(self.place) or not formulas else formulas[-1]
        for formula in formulas:
            opening, self.is_open = self.chain[0] if self.is_open else None, False
            if formula.goal:
                equations.optimum(self, formula)
            elif formula.relation not in ("=", ":="):
                if formula.relation == "≈" and not (opening and is_head(opening.expr, self.context)):
                    self._approximation(formula)
                self.chain = [line] if (line := self.notes.line(formula)) else []
            elif stating.is_in_words(self, formula):
                self.note(formula, Message("check.read_words"))
                self.is_open = opening is not None
            elif opening and stating.states_something(self, opening, formula, is_last=formula is last):
                continue
            elif (line := self.read(formula)) and self.chain:
                self._step(line)
            elif line:
                self.not_checked(formula, Message("check.nothing_before"))
                self.chain = [line]

    def _approximation(self, formula: Formula) -> None:
        """Only a number that is rightly rounded can be confirmed."""
        line, chain = self.notes.line(formula), self.chain
        context = replace(self.context, equations=())
        outcome = self._judge_step(chain, context, line) if line and chain and not names_in(line.expr) else None
        if outcome and outcome.kind == "holds":
            self.outcomes.append(outcome)
        elif not (line and isinstance(line.expr, Sym) and line.expr.name in DATA):  # h(x) ≈ y says what h is for
            self.not_checked(formula, Message("check.approximate"))

    def _step(self, line: Line) -> None:
        unknowns = [unknown for unknown, _ in self.context.equations]
        if self.chain[-1].formula.goal and len(unknowns) == 1 and unknowns[0].name not in names_in(line.expr):
            self.chain = [self.chain[-1].with_tree(unknowns[0])]  # arg min J = (XᵀX)⁻¹Xᵀy
        chain = list(self.chain)
        known = [each for each in chain if not self.has_undefined_probability(each.expr)]
        if known and known[-1] is not chain[-1] and names_under(self.context, known[-1].expr) & DATA:
            chain = known  # ln L = Σ ln P(yᵢ | xᵢ) = …, where L is known and P is not
        no_steps = (stating.defines_on_the_right, equations.sets_to_a_number, equations.relates_two_things)
        if not any(takes(self, chain[-1], line) for takes in no_steps):
            outcome = inferring.record(self, [*chain, line], partial(self._judge_step, chain))
            self._learn_from(outcome, line)
        self.chain.append(line)
        self.just_defined = self.just_defined if chain[0].formula.relation else None

    def _judge_step(self, chain: list[Line], context: Context, line: Line) -> Outcome:
        """A line that equals an earlier one of its chain is right, whatever came between."""
        claim = Claim(chain[-1], line, context, chain[0])
        settled = [each for each in chain[:-1] if each not in self.unsettled and not isinstance(each.expr, Prime)]
        before = next((each for each in self.outcomes if each.formula == chain[-1].formula and each.cause), None)
        is_suspect = before and before.cause and before.cause.key == "check.after_unchecked"
        if before and is_suspect and (held := self.judge.plainly_holds(replace(claim, earlier=chain[-2]))):
            # Both its neighbours agree, so the slip is in the line between them.
            before.kind, before.cause = "wrong", Message("check.differs", line=chain[-2].formula.line)
            held.notes.append(Message("check.read_against", line=chain[-2].formula.line))
            return held

        def against_earlier() -> Outcome | None:
            for other in dict.fromkeys(settled[-1:] + settled[:1]):
                if held := self.judge.plainly_holds(replace(claim, earlier=other)):
                    held.notes.append(Message("check.read_against", line=other.formula.line))
                    return held
            return equations.same_but_for_a_constant(self, claim)

        outcome = self.judge.decide(claim, against_earlier)
        if outcome.kind == "wrong" and inferring.may_mean_another_cost(self, chain[-1].expr, line.formula):
            return replace(outcome, kind="unreadable", cause=Message("check.another_cost"))
        # If the line before was not checked, or this one cannot be compared with it, an earlier one may show the slip.
        # A line that was not checked may have taken in a constant, or dropped a term, and so only a plain slip counts.
        is_in_doubt = before.kind == "unreadable" if before else outcome.kind == "unreadable"
        if settled and is_in_doubt and outcome.kind != "holds":
            against = self.judge.decide(Claim(settled[-1], line, replace(context, derivatives={}), chain[0]))
            if against.kind == "wrong" and (against.shows_a_slip if before else against.slip):
                return against
        if outcome.kind != "wrong" or before is None or chain[-1] is chain[0]:
            return outcome
        # The repair may only put back a slip of the line before.
        cause = Message("check.after_wrong" if before.kind == "wrong" else "check.after_unchecked", line=before.line)
        return Outcome(line.formula, "unreadable", cause, slip=None if before.kind == "wrong" else outcome.slip)

    def _learn_from(self, outcome: Outcome, line: Line) -> None:
        kinds, opening, earlier = {kind for kind, _ in outcome.assumed}, self.chain[0].expr, self.chain[-1].expr
        if outcome.kind == "holds":
            for each in (self.chain[-1], line):
                each.settle(outcome.assumed)
            self.keep_meanings(outcome)
            if (cost := cost_of(earlier)) and self.context.costs() and not contains(line.expr, Deriv):
                self.state(meant=self.context.meant | {cost})
            if kinds & {"values", "true_class", "condition", "bias_in_weights"}:
                keeps_both_meanings(self, line)
            if "values" in kinds:
                self.state(values_are="used")
            if "solved" in kinds:
                equations.begin_solving(self)
            is_gradient = cost_of(earlier) and Transpose(Sym("X")) in nodes_of(Transpose, line.expr)
            if is_gradient and not contains(line.expr, Deriv):
                self.state(layout=self.context.layout or ("rows" if "rows_layout" in kinds else "columns"))
        else:
            self.unsettled.add(line)
            if not outcome.details:  # nothing can be built on a formula whose shapes do not fit
                keeps_both_meanings(self, line)
        if isinstance(opening, Deriv) and not contains(line.expr, Deriv):
            is_one_case = any(each.letters <= opening.letters for each in self.context.conditions)
            is_unsettled = self.unsettled.intersection([*self.chain, line])
            if isinstance(opening.body, Sym | Apply) and is_unsettled and not is_one_case:
                self.state(derivatives={**self.context.derivatives, (opening.body.name, opening.var): line.expr})
            self.context = equations.with_gradient(self.context, opening)
        elif self.context.is_solving and outcome.kind != "holds" and not contains(opening, Deriv):
            self.state(last_equation=Add((opening, Neg(line.expr))))
