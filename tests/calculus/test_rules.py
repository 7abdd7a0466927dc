from random import Random

import numpy as np
import pytest
from calculus.formulas import SYMBOLS, random_formula, read, to_sympy, values

import downslope
from downslope.calculus.deriving import rules
from downslope.calculus.deriving.derivation import differentiate, work_out
from downslope.calculus.evaluation.arrays import evaluate
from downslope.calculus.evaluation.compare import Comparer
from downslope.calculus.evaluation.source import python
from downslope.calculus.expression.functions import FUNCTIONS, Function
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import ONE, ZERO, Add, Call, Deriv, Mul, Pow, Sym, contains, walk
from downslope.calculus.parsing.parser import parse

X = Sym("x")


@pytest.mark.parametrize("seed", range(40))
def test_every_step_keeps_the_value_and_the_result_is_sympys(seed):
    source = random_formula(Random(seed), 3)
    expected = pytest.approx(values(read(source).diff(SYMBOLS["x"])), rel=1e-12, abs=1e-20)
    working = work_out(parse(source), X)
    for step in working.steps:
        assert values(to_sympy(step.line)) == expected, (source, step.rule)
    assert values(read(python(working.result))) == expected
    assert not contains(working.result, Deriv)
    for node in walk(working.result):
        assert not (isinstance(node, Add | Mul) and ZERO in node.children)
        assert not (isinstance(node, Mul) and ONE in node.factors)
        assert not (isinstance(node, Pow) and node.exponent in (ZERO, ONE))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_the_right_value_and_derivative(name):
    source = f"{name}(x{'*4' if name in ('arcsec', 'arccsc') else ''})"
    points = [(0.37, 0, 0)] if name in ("log", "ln", "log10", "log2", "sqrt") else [(0.37, 0, 0), (-0.64, 0, 0)]
    column = {X: np.array(points)[:, 0]}
    slopes = values(read(source).diff(SYMBOLS["x"]), points) if name != "sign" else 0
    assert evaluate(parse(source), column) == pytest.approx(values(read(source), points), rel=1e-13)
    assert evaluate(differentiate(parse(source), X), column) == pytest.approx(slopes, rel=1e-13)
    derivation = downslope.derive(source)
    assert derivation.verified
    assert downslope.check(derivation.latex()).valid


def test_a_functions_meaning_may_call_another_function(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "gated", Function("gated", "0", meaning="sigmoid(2*u)*u"))
    assert Comparer().difference(Call("gated", X), parse("x/(1 + exp(-2*x))")) is None


@pytest.mark.parametrize(
    ("typed", "result"),
    [
        ("x^2*sin(x)", "2x · sin(x) + x² · cos(x)"),
        ("5 + z*x + a*x^2", "z + 2a · x"),
        ("(x + 1)/(x - 1)", "−2 / (x − 1)²"),
        ("sqrt(x^2 + y^2)", "x / √(x² + y²)"),
        ("(y - a*x)^2/2", "−(y − a · x)a"),
        ("x*x*x", "3x²"),
        ("0.1*x^1.5", "0.15x^0.5"),
        ("(x - mu_x)^2", "2(x − μ_x)"),
    ],
)
def test_results_are_tidy_and_keep_the_order_written(typed, result):
    assert text(differentiate(parse(typed), X)) == result


def test_each_step_uses_one_rule():
    steps = work_out(parse("3*sin(x^2)"), X).steps
    assert [step.rule for step in steps] == ["constant_multiple", "chain", "sin", "power", "simplify"]


@pytest.mark.parametrize("typed", [r"\sum_{j=0}^n \theta_j x_j", "Σⱼ θⱼxⱼ", "sum(theta_j*x_j, j, 1, n)"])
def test_a_bound_index_is_renamed_before_it_can_be_mistaken_for_the_variables(typed):
    derivation = downslope.derive(typed, wrt="theta_j")
    assert derivation.steps[0].rule == "rename_index"
    assert list(derivation.gradient.values()) == ["x_j"]
    assert derivation.verified


@pytest.mark.parametrize(
    ("typed", "wrt", "result"),
    [
        ("sum(w_k^2, k, 1, 3)", "w_2", "2w₂"),
        ("sum(w_k^2, k, 1, 3)", "w_4", "0"),
        ("sum(w_k^2, k, 1, n)", "w_0", "0"),
        ("log(sum(exp(z_k), k, 1, n))", "z_j", "exp(zⱼ) / (Σₖ₌₁ⁿ exp(zₖ))"),
        ("sum((y_i - m*x_i)^2)", "m", "−2 Σᵢ₌₁ⁿ (yᵢ − m · xᵢ)xᵢ"),
    ],
)
def test_sums(typed, wrt, result):
    derivation = downslope.derive(typed, wrt=wrt)
    assert text(derivation.workings[0].result) == result
    assert derivation.verified


def test_a_result_that_leaves_out_the_intercept_says_so():
    derivation = downslope.derive(r"(\sum_{k=0}^n θ_k x_k)^2 + \sum_{k=1}^n θ_k^2", wrt="θ_j")
    assert "does not hold for j = 0" in derivation.to_dict()["remarks"][0]


@pytest.mark.parametrize(
    ("typed", "wrt"),
    [
        (r"\sum_{k=1}^n (w_k - w_{k-1})^2", "w_j"),
        ("w_1*x + w_2", "w_j"),
        ("sum(x_i, i, 1, n)", "n"),
        ("prod(x_i)", "x_j"),
    ],
)
def test_what_no_rule_covers_is_refused(typed, wrt):
    with pytest.raises(downslope.InputError, match=r"No rule|counts the terms"):
        downslope.derive(typed, wrt=wrt)


def test_a_faulty_rule_is_caught_by_the_numerical_check(monkeypatch):
    monkeypatch.setattr(rules, "formula_in", lambda _, u: u)
    derivation = downslope.derive("sin(x)")
    assert not derivation.verified
    assert "Do not rely on" in derivation.text()
