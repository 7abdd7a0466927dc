import pickle
from random import Random

import pytest
from calculus.formulas import random_formula, read, to_sympy, values

from downslope import InputError
from downslope.calculus.evaluation.source import python
from downslope.calculus.expression.errors import ParseError
from downslope.calculus.expression.latex import latex
from downslope.calculus.expression.names import symbols
from downslope.calculus.expression.printing import text
from downslope.calculus.expression.tree import Mul, Sym
from downslope.calculus.parsing.parser import parse


@pytest.mark.parametrize(
    ("typed", "meaning"),
    [
        ("-x^2", "-(x**2)"),
        ("2^3^2", "512"),
        ("x**-y*2", "2*x**(-y)"),
        ("x/y/b1", "x/(y*b1)"),
        ("x/y*b1", "x*b1/y"),
        ("x - y - 1", "x - (y + 1)"),
        ("1e-4*x + .5 + 2.E3", "x/10000 + 4001/2"),
        ("2xy", "2*x*y"),
        ("3x(y+1)", "3*x*(y + 1)"),
        ("2**sin(x)*y", "y*2**sin(x)"),
        ("sin(x)^2", "sin(x)**2"),
        ("xsin(y)", "x*sin(y)"),
        ("e^-x", "exp(-x)"),
        ("||x| - |y||", "abs(abs(x) - abs(y))"),
        ("√x + x² − ½·y×π÷2", "sqrt(x) + x**2 - y*pi/4"),
        ("（ｘ＋１）／２", "(x + 1)/2"),
        (r"\frac12x", "x/2"),
        (r"\frac x{2y}", "x/(2*y)"),
        (r"\sin^2 x \cos 2y", "sin(x)**2*cos(2*y)"),
        (r"\tan^{-1}x", "atan(x)"),
        (r"\log_2 x + \log_3(x)", "log(x)/log(2) + log(x)/log(3)"),
        (r"\sqrt[3]{x}\,\sqrt{x}y", "x**(5/6)*y"),
        (r"x^2y + b_1x", "x**2*y + b1*x"),
        (r"\left[\operatorname{sigmoid}(x)\right]^{2} + \sigma(y)", "sigmoid(x)**2 + sigmoid(y)"),
        (r"\frac{\mathrm{d}}{\mathrm{d}x} x^3 + \frac{\partial^2 (x^2y^2)}{\partial x\partial y}", "3*x**2 + 4*x*y"),
        ("d/dx (x^2) * y + d/dx x*x", "2*x*y + 2*x"),
    ],
)
def test_notation_means_what_it_usually_means(typed, meaning):
    assert (to_sympy(parse(typed)) - read(meaning)).simplify() == 0


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (r"\sum_{i=1}^m2x^{(i)}y_j^i - 1", "Σᵢ₌₁ᵐ 2x⁽ⁱ⁾yⱼ⁽ⁱ⁾ − 1"),
        (r"\sum_{i=0}^n θ_ix^i", "Σᵢ₌₀ⁿ θᵢx^i"),
        (r"\sum_{i=1}^mu^{(i)}", "Σᵢ₌₁ᵐ u⁽ⁱ⁾"),
        (r"x^{(u-1)}", "x^(u − 1)"),
        (r"\sum_i a_i / \sum_i b_i", "(Σᵢ aᵢ) / (Σᵢ bᵢ)"),
        ("sum(x_i, i, 1, n)^2", "(Σᵢ₌₁ⁿ xᵢ)²"),
        ("1/2m * theta0", "(1/(2m)) · θ₀"),
        (r"\theta^T x", "Σₖ₌₀ⁿ θₖxₖ"),
    ],
)
def test_indices_and_sums(typed, shown):
    assert text(parse(typed)) == shown


def test_long_names_stay_whole():
    expr = parse("w*body_mass_g + 面积/y_pred - distance/duration + `rate (%)`*cost*mu_x")
    names = ["w", "body_mass_g", "面积", "y_pred", "distance", "duration", "`rate (%)`", "cost", "mu_x"]
    assert [python(symbol) for symbol, _ in symbols(expr)] == names


def test_given_names_are_taken_as_they_are():
    names = ("x1", "pi", "e", "ab", "log", "x_i")
    assert parse("*".join(names), names=names) == Mul(tuple(map(Sym, names)))


def test_an_ambiguous_reading_is_told():
    notes = []
    parse("ax + 1", note=notes.append)
    parse("2*ax + 1", note=notes.append)
    assert [note.key for note in notes] == ["calculus.read_product", "calculus.read_name"]


@pytest.mark.parametrize("seed", range(60))
def test_each_printer_is_read_back_to_the_same_value(seed):
    source = random_formula(Random(seed), 4)
    expr, expected = parse(source), pytest.approx(values(read(source)), rel=1e-12, abs=1e-20)
    assert values(read(python(expr))) == expected
    for printed in (source, text(expr), latex(expr)):
        assert values(to_sympy(parse(printed))) == expected, printed


@pytest.mark.parametrize(
    ("typed", "position", "cause"),
    [
        (r"x + \int y", 4, "unknown_command"),
        (r"x^2 \pm 1", 4, "unknown_command"),
        ("(x + 1", 0, "unclosed"),
        ("x + 1)", 5, "unopened"),
        ("2[x + 1)", 1, "mismatched"),
        ("x +* 2", 3, "unexpected"),
        ("x +", 3, "unfinished"),
        ("  ", 0, "empty"),
        ("x = 2", 2, "equals"),
        ("2 3", 2, "two_numbers"),
        ("1.2.3", 3, "unexpected"),
        ("x!", 1, "unknown_sign"),
        ("1 + foo(x)", 4, "unknown_function"),
        ("log(x, 2)", 7, "comma"),
        ("2*sin", 2, "no_operand"),
        (r"X^T X\theta", 1, "matrix"),
        ("__import__('os').system('ls')", 16, "unknown_sign"),
        ("x^1001", 1, "big_exponent"),
        ("9^9^9^9", 1, "big_exponent"),
        ("1e999999999", 0, "big_exponent"),
        ("9" * 101, 0, "long_number"),
        ("(" * 51 + "x" + ")" * 51, 50, "too_deep"),
        ("x+" * 5000 + "x", 10_000, "too_long"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_an_error_points_at_its_place(typed, position, cause):
    with pytest.raises(ParseError) as caught:
        parse(typed)
    assert (caught.value.position, caught.value.cause.key) == (position, f"calculus.{cause}")


@pytest.mark.parametrize("unit", ["sin ", "x/", "x^", "x/y*", r"\frac1", r"\sum_i ", "d/dx ", "x'", "√", r"\sqrt[2]"])
def test_deep_nesting_of_any_kind_is_refused(unit):
    with pytest.raises(ParseError, match="nested at most 50"):
        parse(unit * 900 + "x" if unit != "x'" else "x" + "'" * 900)


def test_the_caret_stands_under_the_place_even_after_wide_and_control_characters():
    with pytest.raises(InputError) as caught:
        parse("面积 + \x1b[2J")
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines()[1:] == [r"  面积 + \x1b[2J", " " * 9 + "^"]


PIECES = [
    *[
        r"\frac",
        r"\sum",
        r"\sqrt",
        r"\sqrt[",
        r"\left(",
        r"\right)",
        r"\partial",
        r"\theta",
        r"\hat",
        r"\text{",
        r"\sin",
        r"\cdot",
        r"\prod",
        r"\mathit{",
        r"\log_",
        r"^T",
    ],
    *[
        "x",
        "y",
        "e",
        "f",
        "h",
        "d",
        "i",
        "m",
        "T",
        "1",
        "2",
        "0.5",
        "1e3",
        "sum(",
        "sin",
        "log",
        "d/dx",
        "...",
        "^{(i)}",
        "_{i=1}",
        "_j",
        "**",
        "ab_c",
    ],
    *"+-*/^_()[]{}|',= `\\∂Σθ²ⱼ⁽½面\u0302\x00",
]


@pytest.mark.parametrize("seed", range(2))
def test_random_and_mangled_text_is_read_or_refused(seed):
    random, outcomes = Random(seed), set()
    for _ in range(1200):
        if random.random() < 0.6:
            typed = random.choices(PIECES, k=random.randint(1, 8))
        else:
            typed = list(random.choice([latex, text])(parse(random_formula(random, 2))))
            typed[random.randrange(len(typed))] = random.choice(["", *PIECES])
        try:
            expr = parse("".join(typed))
            outcomes.add(bool(text(expr) and latex(expr)))
        except ParseError as error:
            outcomes.add("refused" if 0 <= error.position <= len("".join(typed)) else "misplaced")
    assert outcomes == {True, "refused"}
