"""A slip in a definition is found on its own line, and the right steps after it are not blamed."""

import re

import pytest

import downslope

SLIP = re.compile("«(.*?)¦(.*?)»")
LOGISTIC = "In logistic regression,\n"
NO_STEP_NEEDS_IT = "\nd/dx x² = 2x"
ENTROPY_SLOPE = "\na = σ(z)\ndL/dz = a − y"

CERTAIN = {
    "sigmoid, with its exponent's sign lost": "σ(z) = 1/(1 + e^{«−¦»z})",
    "sigmoid, upside down": "σ(z) = «1¦e^{−z}»/(1 + e^{−z})",
    "sigmoid, as a power": "σ(z) = (1 «+¦−» e^{−z})^{−1}",
    "softmax, above the line": "p_i = «e^{z_i}¦z_i» / Σ_k e^{z_k}",
    "softmax, below the line": "p_i = e^{z_i} / Σ_k «e^{z_k}¦z_k»",
    "cross-entropy, with 1 + y": "L = −y ln a − (1 «−¦+» y) ln(1 − a)",
    "cross-entropy, with 1 + a": "L = −y ln a − (1 − y) ln(1 «−¦+» a)",
    "cross-entropy, with a twice": "L = −y ln a − (1 − y) ln(«1 − a¦a»)",
    "cross-entropy, with y for a": "L = −y ln a − (1 − y) ln(1 − «a¦y»)",
    "cross-entropy, with no first y": "L = −«y¦» ln a − (1 − y) ln(1 − a)",
    "cross-entropy, with no first logarithm": "L = −y «ln¦» a − (1 − y) ln(1 − a)",
    "cross-entropy, with t for the label": "E = −t ln y − (1 − t) ln(1 «−¦+» y)",
    "cross-entropy, as a product": "L = «Σ¦Π»_i (y_i ln a_i + (1 − y_i) ln(1 − a_i))",
    "likelihood, with its exponent turned": "L = Π_i a_i^{y_i} (1 − a_i)^{«1 − y_i¦y_i − 1»}",
    "likelihood, as a sum": "L = «Π¦Σ»_i a_i^{y_i} (1 − a_i)^{1 − y_i}",
    "normal density, with no minus": "q = exp(«−¦»(y − wx)²/(2σ²))",
    "normal density, with no square": "q = exp(−ε«²¦»/(2σ²)) / (√(2π) σ)",
    "normal density, with y + wx": "q = exp(−(y «−¦+» ŷ)²/(2σ²))",
    "normal density, with σ under its root": "q = exp(−(y − wx)²/(2σ²)) / √(2πσ«²¦»)",
    "squares, with a plus": "J = Σ_i (h(x_i) «−¦+» y_i)²",
    "squares, in matrices": "J = (Xw − y)ᵀ(Xw «−¦+» y)",
    "squares, halved but not squared": "J = 1/2 Σ_i (w x_i − y_i)«²¦»",
    "squares, named but not squared": "RSS = Σ_i (y_i − ŷ_i)«²¦»",
    "squares, with a bracket that closes late": "J = Σ_i «(h(x_i) − y_i)¦h(x_i − y_i)»²",
    "an objective with no name": "w = argmin_w ‖Xw «−¦+» y‖²",
    "a model that is only stated": "Π_i P(y_i | x_i) = Π_i a_i^{y_i} (1 «−¦+» a_i)^{1 − y_i}",
}
SHOWN_BY_A_STEP = {
    "a model with 1 − e": "h = 1/(1 «+¦−» e^{−wx})\nh/(1 − h) = e^{wx}",
    "a model's exponent": "h = 1/(1 + e^{«−¦»wx})\ndh/dw = h(1 − h)x",
    "an intercept outside the exponent's bracket": "h = 1/(1 + e^{«−(wx + b)¦−wx + b»})\n∂h/∂b = h(1 − h)",
    "an intercept outside the residual's bracket": "J = Σ_i (y_i − w x_i «−¦+» b)²\n∂J/∂b = −2 Σ_i (y_i − w x_i − b)",
    "the sign of y": "J = Σ_i (w x_i + b «−¦+» y_i)²\n∂J/∂b = 2 Σ_i (w x_i + b − y_i)",
    "a sigmoid's bracket": "σ(z) = 1/«(1 + e^{−z})¦1 + e^{−z}»\nσ'(z) = σ(z)(1 − σ(z))",
    "a softmax's Σ": "A softmax:\np_i = e^{z_i} / «Σ¦Π»_k e^{z_k}\n∂p_i/∂z_i = p_i (1 − p_i)",
    "the minus of a cost that is called J": "J = «−¦»(y ln a + (1 − y) ln(1 − a))\na = σ(z)\ndJ/dz = a − y",
    "a feature's number": "z = w_1 x_1 + w_2 x_«2¦1»\n∂z/∂w_2 = x_2",
    "a square": "J = Σ_i (w x_i − y_i)«²¦»\ndJ/dw = 2 Σ_i (w x_i − y_i) x_i",
    "a penalty's sign": "J = ‖Xw − y‖² «+¦−» λ‖w‖²\n∇J = 2Xᵀ(Xw − y) + 2λw",
    "a cross-entropy's minus": "The cross-entropy:\nL = «−¦»(y ln a + (1 − y) ln(1 − a))" + ENTROPY_SLOPE,
    "a class's chance": "p_k = e^{z_k} / Σ_j e^{z_j}\nL = −Σ_k y_k ln(«p_k¦1 − p_k»)\n∂L/∂z_i = p_i − y_i",
}


def findings(notes):
    return [(each.line, each.kind) for each in downslope.check(notes).findings]


def line_of_the_slip(notes):
    return notes[: notes.index("«")].count("\n") + 1


@pytest.mark.parametrize("title", CERTAIN)
def test_a_slip_that_nobody_could_mean_needs_no_step_to_show_it(title):
    notes = CERTAIN[title] + NO_STEP_NEEDS_IT
    assert findings(SLIP.sub(r"\1", notes)) == []
    assert findings(SLIP.sub(r"\2", notes)) == [(line_of_the_slip(notes), "wrong")]


@pytest.mark.parametrize("title", SHOWN_BY_A_STEP)
def test_an_unusual_definition_is_wrong_only_if_a_step_needs_the_usual_one(title):
    notes = SHOWN_BY_A_STEP[title]
    assert findings(SLIP.sub(r"\1", notes)) == []
    assert findings(SLIP.sub(r"\2", notes)) == [(line_of_the_slip(notes), "wrong")]
    assert findings(SLIP.sub(r"\2", notes).rpartition("\n")[0] + NO_STEP_NEEDS_IT) == []


@pytest.mark.parametrize("cost", ["−y ln a − (1 + y) ln(1 − a)", "−y ln a − (1 − y) ln a"])
def test_the_steps_after_a_slip_are_judged_by_the_mended_definition(cost):
    assert findings(f"L = {cost}{ENTROPY_SLOPE}") == [(1, "wrong")]
    assert findings(f"L = {cost}{ENTROPY_SLOPE.replace('a − y', 'a + y')}") == [(1, "wrong"), (3, "wrong")]


def test_an_unusual_definition_stands_once_a_step_has_built_on_it():
    assert findings("h = 1/(1 + e^{wx})\ndh/dw = −h(1 − h)x\ndh/dx = h(1 − h)w") == [(3, "wrong")]


def test_the_report_names_the_slip_and_the_step_that_shows_it():
    [finding] = downslope.check("z = w_1 x_1 + w_2 x_1\n∂z/∂w_2 = x_2").findings
    assert [words in finding.reason for words in ("Line 2 does not follow", "w₂x₁ should be w₂x₂")] == [True, True]


@pytest.mark.parametrize(
    "definition",
    [
        "f(x) = 1/(1 − e^x)",
        LOGISTIC + "P(y = 1 | x) = 1/(1 + e^{wx})",
        LOGISTIC + "σ(x) = (1 − e^{−x})/(1 + e^{−x})",
        LOGISTIC + "ℓ = y ln(1 − exp(−e^{wx}))",
        "ℓ = y ln μ − μ",
        "ℓ = y ln p + ln(1 − p) − y ln(1 − p)",
        "ℓ = y ln p + (m − y) ln(1 − p)",
        "Z = Σ_y p^y (1 − p)^{1 − y}",
        "L = (wx + y)²",
        "F(y) = (y + a)²",
        LOGISTIC + "h(x) = 1/(1 − e^{θx})",
        "error = Σ_i (y_i − ŷ_i)",
        "J = 1/2 Σ_i |w x_i − y_i|",
        "J = 1/m Σ_i (y_i − w x_i) + λ/2 w²",
        "RSS = Σ_i (y_i − a − b x_i + b x̄)²",
        "J = ‖Xw − ηXg − y‖²",
        "h(x) = wx\nJ = Σ_i (h(x_i − y_i)²",
        "S = Σ_i (y_i − ŷ_i)² / (y_i + ŷ_i)²",
        "σ(z) = 1/(1 + 1/e^z)",
        "u = −z\nσ = 1/(1 + e^u)",
        "ℓ = y ln p + ln(1 − p)",
        "A = Σ_i p_i^{y_i} (1 − p_i)^{1 − y_i}",
        "q = 1/(√(2π) σ exp((y − wx)²/(2σ²)))",
        "q = √(2π) σ exp((y − wx)²/(2σ²))",
        "g(ε) = exp(−ε/(2σ²))",
    ],
)
def test_a_definition_that_is_only_unusual_is_no_slip(definition):
    assert findings(definition + NO_STEP_NEEDS_IT) == []


@pytest.mark.parametrize(
    "notes",
    [
        "f(x) = 1/(1 + e^x)\nf'(x) = e^x/(1 + e^x)²",
        "F(p) = y ln p\nF'(p) = −y/p",
        "L = (y − wx)² − λw\ndL/dw = −2(y − wx)x + λ",
        "L = ln cosh(wx − y)\ndL/dw = (wx − y)x",
        "J = ½ Σ_i (w_0 + w_1 x_i − y_i)²\n∂J/∂w_j = Σ_i (w_0 + w_1 x_i − y_i) x_i",
    ],
)
def test_a_wrong_step_is_not_put_down_to_a_definition_that_may_be_meant(notes):
    assert findings(notes) == [(2, "wrong")]
