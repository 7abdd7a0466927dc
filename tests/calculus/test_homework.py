"""What a sheet of exercises holds besides identities: updates, values, equations, annotations and shorthand."""

import pytest

import downslope

BOWL = "J(w) = (w-3)^2\ndJ/dw = 2(w-3)\n"
COURSE = "h(x) = θ_0 + θ_1x\nJ = 1/(2m) Σ_i (h(x_i) - y_i)^2\n∂J/∂θ_0 = 1/m Σ_i (h(x_i) - y_i)\n"
SHEET = "f(x) = x^2\nx = 1\nf'(x) = 2\n"
SURFACE = "f(x,y)=x^2 y\n"
QUOTING = "J(w) = (w*x - y)^2\ndJ/dw\nPower rule: d/du (u^2) = 2u\n"
NO_ROWS = "h(x) = θ₀ + θ₁x\nJ = (1/2m) Σ (h − y)²\n"
COPIED = "h_θ(x) = θ0 + θ1 x\nJ(θ) = 1/2m Σ (h_θ(x(i)) - y(i))^2\n"
SQUARE = "d/dx (3x+1)^2\n"


def findings(notes):
    return [(each.line, each.kind) for each in downslope.check(notes).findings]


@pytest.mark.parametrize(
    "notes",
    [
        BOWL + "w := w - 2*alpha*(w-3)",
        BOWL + "w := 0.8w + 0.6",
        BOWL + "w = 1\nalpha = 0.1\nw := w - alpha*dJ/dw = 1 - 0.1*(-4) = 1.4",
        COURSE + "θ_0 := θ_0 - α/m Σ_i (h(x_i) - y_i)\nθ_1 := θ_1 - α/m Σ_i (h(x_i) - y_i)x_i",
        BOWL + "w_{t+1} = w_t - 2η(w_t - 3)",
        "y = x^2\nx = 3\ny = 9\ndy/dx = 6",
        SHEET + "g(x) = x^5\ng'(x) = 5x^4",
        "x = 2\nf(x) = x^3\nf'(x) = 3x^2 = 12\nf(x) = 8",
        "k = 3\nd/dx x^3 = k x^2",
        SURFACE + "f_x = 2xy\nf_y = x^2\nf_xy = 2x\nf_{xx} = 2y\nf_x(3, y) = 6y\nf'_y(x,y) = x^2",
        "z = x^2 y\nz_x = 2xy",
        SQUARE + "=6(3x+1) [chain]\n=18x+6 (expand)\n=6+18x(simplify).",
        "d/dx (x + x^2) = 1 + 2x (sum)",
        "L = (w*area - price)^2\ndL/dw = 2*(w*area - price) (area)",
        "d/dx (a b c x) = 1 (abc)",
        QUOTING + "= 2*(w*x - y)*x",
        SQUARE + "Let u = 3x + 1\n= 2u*3",
        SQUARE + "= 6(3x+1)\nExercise 2: d/dy (y - y) = 1 - 1\n= 0",
        NO_ROWS + "∂J/∂θ₀ = (1/m) Σ (h − y)\n∂J/∂θ₁ = (1/m) Σ (h − y)x = (θ₀ Σx + θ₁ Σx² − Σxy)/m",
        COPIED + "∂J/∂θ1 = 1/m Σ (h_θ(x(i)) - y(i)) x(i) = 1/m Σ_i (h_θ(x_i) - y_i) x_i",
        "h(x) = θ^T x\nJ = 1/(2m) Σ (h − y)²\n∂J/∂θ_j = 1/m Σ (h − y)x_j",
        "h(x) = θ^T x = θ_0 + θ_1 x_1",
        COURSE + "θ_0 := θ_0 - α(h(x_i) - y_i)",
        "ℓ(w) = -(w-3)^2\nw := w + α dℓ/dw",
        BOWL + "dJ/dw = 0\n2(w-3) = 0\nw + w = 9 - w\nw = 3",
        "J = Σ_{i=1}^m (w x - y)^2\ndJ/dw = 2 Σ (w x - y)x",
        "J(θ) = (X*θ - y)' * (X*θ - y)\ndJ/dθ = 2 X' * (X*θ - y)",
        "h = θ' * x\ndh/dθ = x",
        "p = w*x\nd/dw (p_i + w)^2 = 2(p_i + w)(x_i + 1)",
        "n = 1\nh(x) = θ^T x = θ_0 + θ_1 x_1",
    ],
)
def test_right(notes):
    assert findings(notes) == []


@pytest.mark.parametrize(
    ("notes", "line"),
    [
        (BOWL + "w := w + 5*alpha*(w-7)", 3),
        (BOWL + "w := w + alpha*dJ/dw", 3),
        (BOWL + "w_new = w_old + alpha*2(w_old - 3)", 3),
        (BOWL + "w^{(t+1)} = w^{(t)} - α(w^{(t)} + 3)", 3),
        ("y = x^2\nx = 3\ny = 10", 3),
        (BOWL + "w := w + 0.1*2(w-3)", 3),
        (BOWL + "w := w - 0.1*2(w+3)", 3),
        (BOWL + "w = 1\nw := w - 0.1*dJ/dw = 1.2", 4),
        (BOWL + "temp := w + alpha*2(w-3)\nw := temp", 3),
        (COURSE + "θ_0 := θ_0 + α/m Σ_i (h(x_i) - y_i)", 4),
        (COURSE + "θ_0 = 0, θ_1 = 0\n∂J/∂θ_1 = 1/m Σ_i (θ_1x_i - y_i)x_i", 5),
        (SHEET + "g(x) = x^5\ng'(x) = 5x", 5),
        (SHEET + "d/dx x^5 = 5x", 4),
        ("f(x) = x^2\nx = 1\nf'(x) = 3", 3),
        (SURFACE + "f_x = 2x", 2),
        (SURFACE + "f_x = 2xy\nf_y(1, 2) = 2", 3),
        (SQUARE + "=18x+5 (simplify)", 2),
        ("d/dx (3x + y) = 0", 1),
        (QUOTING + "= 2*(w*x - y)", 4),
        (SQUARE + "= 6(3x+1)\nExercise 2: d/dx x^3 = 3x*x\n= 3x", 4),
        (NO_ROWS + "∂J/∂θ₁ = (1/m) Σ (h − y)", 3),
        (NO_ROWS + "∂J/∂θ₁ = (x/m) Σ (h − y)", 3),
        (COPIED + "∂J/∂θ1 = 1/m Σ (h_θ(x(i)) - y(i))", 3),
        ("h(x) = θ^T x = θ_0 - θ_1 x_1", 1),
        (BOWL + "dJ/dw = 0\n2(w-3) = 0\nw = 4", 5),
        ("ℓ(w) = -(w-3)^2\nw := w - α dℓ/dw", 2),
        ("sin(x)^2 + cos(x)^2 = 2", 1),
    ],
)
def test_wrong(notes, line):
    assert findings(notes) == [(line, "wrong")]


@pytest.mark.parametrize(
    ("notes", "lines", "told"),
    [
        ("w := w - alpha*(w-3)", [1], "No cost"),
        ("h(x) = w x\n∂h/∂w = x\nw := w - α h(x) y", [3], "No cost"),
        (BOWL + "w := w - alpha*dJ/dw + beta*v", [3], "one learning rate"),
        (BOWL + "w = 1\nw := w - 0.1*dJ/dw = 1.4\nw := w - 0.1*dJ/dw = 1.72", [5], "new values"),
        (SHEET + "(x+1)^2 = 3x + 1", [4], "only if x = 1"),
        (SHEET + "g(x) = x^5\ng'(x) = 5", [5], "only if x = 1"),
        (BOWL + "0 = dJ/dw", [3], "equation"),
        ("f(x) = x^2 - 1\nf(x) = 0\nf'(x) = 2x = 0", [2, 3], "equation"),
        ("2x + 3 = 7", [1], "equation"),
        ("d/dx x^2\n= 2x\nExercise 2: d/dx (x^2 + x) = 2x + 1\n= 2x", [4], "equals line 2"),
    ],
)
def test_not_checked(notes, lines, told):
    result = downslope.check(notes)
    assert [(each.line, each.kind) for each in result.findings] == [(line, "unreadable") for line in lines]
    assert told in result.findings[0].reason


def test_a_slip_in_a_simultaneous_update_is_named_on_its_own_line():
    step = "α/m Σ (h(x_i) - y_i)"
    [finding] = downslope.check(f"{COURSE}t0 := θ_0 - {step}\nt1 := θ_1 - {step}\nθ_0 := t0\nθ_1 := t1").findings
    assert (finding.line, "missing: xᵢ" in finding.reason) == (5, True)


def test_a_solution_does_not_make_later_steps_pass():
    assert findings("J(w) = (w-a)^2\ndJ/dw = 0\nw = a\nd/dw (w^2 + a) = 2a w/w + w - w") == [(4, "wrong")]


@pytest.mark.parametrize(
    ("formula", "told"),
    [("e^2x", "exponent is read as 2"), ("e^-2x", "as −2"), ("2^xy", "read as x"), ("√2x", "covering 2")],
)
def test_a_short_reach_gets_a_remark(formula, told):
    assert any(told in remark for remark in downslope.derive(formula).to_dict()["remarks"])
    assert any(told in each["reading"] for each in downslope.check(f"0 + {formula} = {formula}").to_dict()["readings"])


@pytest.mark.parametrize("formula", ["x^2y", "e^(2x)", "e^x sin(x)", "e^{2}x", "√(2)x"])
def test_a_plain_reach_gets_none(formula):
    assert downslope.derive(formula).to_dict()["remarks"] == []
