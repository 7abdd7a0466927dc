import math

import numpy as np
import pytest
from scipy.optimize import brentq

import downslope
from downslope import ConvergenceWarning, InputError, minimize

X = np.linspace(0.5, 3, 12)
BEYOND_THREE = brentq(lambda x: 1 - 2 / (x - 3) ** 3, 3.1, 9, xtol=1e-14)


@pytest.mark.parametrize(
    ("expression", "starts", "expected"),
    [
        ("x + 1/x", [0.01, 2, 3, 10, 1e6], [1]),
        ("2*x + 200/x", [20, 500], [10]),
        ("x + 1e-6*x^-1", [20], [1e-3]),
        ("x + 1/(x - 3)^2", [5, 8, 100], [BEYOND_THREE]),
        ("x + 1/(x^2 - 6x + 9)", [5, 8, 100], [BEYOND_THREE]),
        ("x - log(abs(x))", [3, 50], [1]),
        ("x + 1/abs(x)", [3, 50], [1]),
        ("tan(x) - 2x", [-0.7, 0, 1.5], [math.pi / 4]),
        ("1/sin(x) + x/1000", [0.1, 3], [brentq(lambda x: math.cos(x) / math.sin(x) ** 2 - 1e-3, 1, 2)]),
        ("x^2 + 1/(x*y) + y^2", [[3, 4], [0.1, 9], [5, 5]], [2**-0.25] * 2),
        ("x*y + 8/x + 8/y", [[5, 5], [1, 30]], [2, 2]),
    ],
)
def test_a_descent_stays_on_its_side_of_a_pole(expression, starts, expected):
    for start in starts:
        result = minimize(expression, start=start)
        assert result.converged
        assert list(result.point.values()) == pytest.approx(expected, rel=1e-9)


def test_every_start_in_a_range_keeps_to_its_side():
    result = minimize("x + 1/x", range="2:10")
    assert [(end.point["x"], len(end.runs)) for end in result.ends] == [(pytest.approx(1), 16)]


@pytest.mark.parametrize(("expression", "start", "pole"), [("tan(x)", 1, -math.pi / 2), ("x - 1/(x - 3)^2", 9, 3)])
def test_a_descent_into_a_pole_ends_there(expression, start, pole):
    with pytest.warns(ConvergenceWarning):
        result = minimize(expression, start=start)
    assert (result.ends[0].kind, result.point["x"]) == ("pole", pytest.approx(pole))


@pytest.mark.parametrize("harmless", ["sin(x)/x", "(exp(x) - 1 - x)/x^2", "1/(1 + x^2)"])
def test_a_divisor_that_makes_no_pole_is_no_barrier(harmless):
    result = minimize(f"(x + 3)^2 + {harmless}", start=2)
    assert result.converged
    assert result.point["x"] == pytest.approx(-3, abs=0.3)


def test_a_long_way_out_is_not_taken_for_a_saddle():
    with pytest.warns(ConvergenceWarning):
        assert minimize("x/(1 + x^2)", start=3).ends[0].kind == "levels_off"


def test_e_in_ackleys_function_is_the_constant():
    ackley = "-20*exp(-0.2*sqrt(0.5*(x^2 + y^2))) - exp(0.5*(cos(2*pi*x) + cos(2*pi*y))) + e + 20"
    result = minimize(ackley, start=[0.2, 0.1])
    assert (result.names, result.value) == (["x", "y"], pytest.approx(0, abs=1e-9))
    assert "e is read as the constant 2.718…" in result.remarks


def test_e_as_a_name_gets_a_remark():
    result = minimize("x*x + (e - 1)*(e - 1)", starts=1)
    assert result.point == pytest.approx({"e": 1, "x": 0})
    assert any("exp(1)" in remark for remark in result.remarks)


@pytest.mark.parametrize(
    ("hypothesis", "y", "expected"),
    [
        ("a*x^2+bx+c", 2 * X**2 + 3 * X + 4, {"a": 2, "b": 3, "c": 4}),
        ("a*e^(bx)", 2 * np.exp(0.5 * X), {"a": 2, "b": 0.5}),
        ("b0 + b1x + b2*x^2", 1 + 2 * X + 3 * X**2, {"b0": 1, "b1": 2, "b2": 3}),
        ("Vmax*x/(Km + x)", 5 * X / (2 + X), {"Vmax": 5, "Km": 2}),
        ("d*exp(-x) + e", 2 * np.exp(-X) + 7, {"d": 2, "e": 7}),
    ],
)
def test_the_names_in_a_hypothesis(hypothesis, y, expected):
    fit = downslope.fit(X, y, hypothesis=hypothesis)
    assert dict(zip(fit.names, fit.coef, strict=True)) == pytest.approx(expected)
    assert list(downslope.derive(hypothesis=hypothesis).to_dict()["results"]) == list(expected)


def test_a_hypothesis_with_no_column_says_what_it_read():
    with pytest.raises(InputError, match="a, ratex"):
        downslope.fit(X, X, hypothesis="a*e^(ratex)")
