"""Notes as they are written and saved: matrices, stated facts, markup, notebooks and whole classes."""

import json
import re
from pathlib import Path

import pytest

import downslope

_SAMPLES = (Path(__file__).parent / "course_notes.txt").read_text(encoding="utf-8")
NOTES = dict(sample.split("\n", 1) for sample in re.split("(?m)^@ ", _SAMPLES)[1:])
SLIP = re.compile("«(.*?)¦(.*?)»")
SQUARES = "J = ½‖Xw − y‖²\n"
UNPENALISED = r"$D = \begin{bmatrix} 0 \\ & 1 \\ & & \ddots \\ & & & 1 \end{bmatrix}$" + "\n"
SOFTMAX = "p_j = e^{z_j} / Σ_k e^{z_k}\n"


@pytest.mark.parametrize("title", NOTES)
def test_right_notes_hold_and_a_slip_in_them_is_found_on_its_line(title):
    notes = NOTES[title]
    assert downslope.check(SLIP.sub(r"\1", notes)).findings == []
    assert downslope.check(SLIP.sub(r"\2", notes)).first_wrong_line == notes[: notes.index("«")].count("\n") + 1


@pytest.mark.parametrize(
    ("notes", "told"),
    [
        (SQUARES + "∇J = X(Xw − y)", ["m×n cannot be multiplied by m×1", "A transpose is missing on X."]),
        (SQUARES + "The Hessian is H = XXᵀ", ["does not equal", "it should be XᵀX"]),
        (SQUARES + "Set ∇J = 0.\nXᵀXw + Xᵀy = 0", ["Look at its left side", "wrong sign"]),
        (SQUARES + "∇J = Xᵀ(Xw − y) + w", ["extra term"]),
        (SQUARES + "∇²J = XXᵀ", ["shapes differ", "it should be XᵀX"]),
        (SQUARES + "∇J = Xᵀ(Xw − y) = 0\nXᵀXw = −Xᵀy", ["does not follow", "sign of the whole"]),
    ],
)
def test_a_slip_in_matrices_is_named(notes, told):
    [finding] = downslope.check(notes).findings
    assert (finding.kind, [words for words in told if words not in finding.reason]) == ("wrong", [])


def test_a_guessed_likelihood_is_shown_without_a_double_minus():
    result = downslope.check("The likelihood L:\na = σ(z)\n∂L/∂a = y/a − (1 − y)/(1 − a)")
    assert "taken to be y · log(a) + (1 − y) · log(1 − a)." in str(result.to_dict()["readings"])


def test_a_step_is_not_wrong_for_want_of_a_listed_matrix_under_an_earlier_meaning():
    penalised = r"$v = Dθ = \begin{bmatrix} 0 \\ θ_1 \\ \vdots \\ θ_n \end{bmatrix}$"
    result = downslope.check(UNPENALISED + penalised + "\nJ = ‖Xθ − y‖² + λvᵀv\n∇J = 2Xᵀ(Xθ − y) + 2λv")
    assert (result.first_wrong_line, "the entries of D" in result.findings[-1].reason) == (None, True)


@pytest.mark.parametrize(
    ("notes", "told"),
    [
        (SQUARES + "∇J = Xᵀ(Xw − y)\n∇J = (Xw − y)ᵀX", "a gradient is a row"),
        (SOFTMAX + "∂p_j/∂z_i = −p_i p_j", "only if i ≠ j"),
        (SOFTMAX + "The label is one-hot.\nL = −Σ_k y_k ln p_k\n∂L/∂z_j = p_j − 1", "with its 1 at j"),
        ("∇_x xᵀAx = 2Ax", "A is symmetric"),
        ("J = Σ_{i=1}^m (w x_i − y_i)²\ndJ/dw = 2(w x_i − y_i) x_i", "only one sample"),
        ("J = 1/m Σ_{i=1}^m (w x_i − y_i)²\nw := w − α Σ_{i=1}^m (w x_i − y_i) x_i", "taken in a constant"),
        (SQUARES + "∇J = Xᵀ(Xw − y) = 0\nc XᵀXw = Xᵀy", "c is in this formula"),
        ("dz = a - 3y", "not defined"),
        ("∂(c e^{z_i})/∂z_i = c e^{z_i} − c² e^{2 z_i}", "depends on the variable"),
        ("Σ_i x_i\n= Σ_i x_i / (3 + x_i (1 − x_i))", "No small slip"),
        ("Σ_i ln(1 + θx_i) = Σ_i ln h(x_i)\n∂h(x)/∂θ = x h(x)(1 − h(x))", "line 1 for another"),
        ("dP/dt = P(1 + P)", "is not defined"),
        ("∂J/∂w = 1/m Σ_{i=1}^m (w x_i − b − y_i) x_i", "J is not defined"),
        ("ℓ = −Σ_i (θᵀx_i − y_i)²\nThe negative Hessian is H_{jk} = 2 Σ_i x_{ij} x_{ik}", "may mean another"),
        ("J = ‖y − Aθ‖², and AᵀA is symmetric.\n∇J = 2AAθ − 2Aᵀy", "A is symmetric"),
        ("σ(t) = 1/(1 + e^{−t}) = f/g with f = 1, g = 1 + e^{−t}", "f is in this formula"),
        ("Σ_i ln(y_1 e^{x_1} + 1 − y_i)\n= Σ_i ln(y_i e^{x_i} + 1 − y_i)", "No small slip"),
        ("y_i = e^{z_i} / (Σ_j e^{z_i})\n∂y_i/∂z_j = y_i (δ_{ij} − y_j)", "are checked with Σⱼ e^(zⱼ)"),
        ("J = (ux − y)²\nu = y/x\n∂J/∂x = 7x(ux − y)", "is 0 everywhere"),
        ("a = σ(wx)\nC = (a − y)²/2\nFor the cross-entropy,\n∂C/∂w = (a − y)x", "may mean another"),
        ("∂J/∂w = Σ_i (w x_i + b − y_i) x_i\n∂J/∂b = 2 Σ_i (w x_i + b − y_i)", "line 1 for another"),
        ("The likelihood L:\na = σ(z)\n∂L/∂a = y/a − (1 − y)/(1 − a)\n∂L/∂z = a − y", "line 3 for another"),
        (
            "L = Π_i a_i^c (1 − a_i)^{1 − y_i}\n∂L/∂a = y/a − (1 − y)/(1 − a)\n∂L/∂b = 1/m Σ_i (a_i − y_i)",
            "line 2 for another",
        ),
        (UNPENALISED + "J = ‖Xw − y‖² + λ‖Dw‖²\n∇J = 2Xᵀ(Xw − y) + 2λDw", "the entries of D"),
        ("L = ½(wx − y)²\nWithout the ½ we would get\ndL/dw = 2(wx − y)x", "may mean another"),
        ("L = −y ln p − (1 − y) ln(1 − p)\nIf y = 1:\nL = −ln p\nIts slope is then\ndL/dp = −1/p", "only if y = 1"),
        (SOFTMAX + "J = diag(p) − pᵀp", "No small slip"),
        ("L = −y_2 ln p_2\n= −ln p_2", "in place of the data"),
        (r"$\ln e^z t = \ln e^z,(t)$", "cannot stand here"),
        ("E(m, b) = Σ_i (y_i − m x_i − b)²\nm = 0\nSet ∂E/∂b = 0.\nΣ_i (y_i + m x_i − b) = 0", "only if m = 0"),
        ("J = Σ_i (wᵀx_i − y_i)²\nŷ_i = wᵀx_i\n∇_w J = 2X(ŷ − y)", "a sample in each column"),
        ("J = Σ_i (θᵀx⁽ⁱ⁾ − y⁽ⁱ⁾)²\n∂J/∂θ_j = 2 Σ_i (θᵀx⁽ⁱ⁾ − y⁽ⁱ⁾) x_i^{(j)}", "feature's index comes before"),
        (SOFTMAX + r"$Σ_k ∂p_k/∂z_j = \begin{cases} p_j & k = j \\ 0 & k ≠ j \end{cases}$", "no cases of k"),
        ("L(θ) = ln(1 − h(x, θ))\n∂L/∂θ_j = ∂/∂θ_j ln(1 − h(x, θ))\n= 1/(1 − h(x, θ)) · ∂/∂θ_j h(x, θ)", "h is not"),
        ("(x + 1)² = (x² + 2x + 1)(2)", "the equation's number"),
        ("J = (w − 2)²\ndJ/dw = 2(w − 2) = 0\nŷ = 2x\nŷ = 2(5)", "in place of the data"),
        ("J = (e_1 − w)²\ndJ/dw = 2(w − e_1) = 0\nw + 1 = E[w]", "Expectations"),
        ("J = (g·w·x − y)²\ndJ/dw = 2(g·w·x − y)x", "g is not defined"),
        ("J = −ln σ(wx)\ndJ/dw = x (P(y = 1 | x) + 7)", "is not defined"),
        (SQUARES + "J = ½‖Xw‖²", "earlier definition"),
        (SQUARES + "w := w + H⁻¹∇J", "not a plain step"),
        ("Σ_{\\text{all } k} y_k = y_i + Σ_{k ≠ i} y_k", "all is not defined"),
        ("J = (wx − y)²\ndJ/dw = 2 r", "r is in this formula"),
        ("J = Σ_i (w x_i − y_i)²\ndJ/dw = 2 Σ_i (w x_i − y_i) x_i\n= 2 Σ_i r_i", "rᵢ is in this formula"),
        ("p_i = x²\ndp_i/dx = 2x i", "i is in this formula"),
        ("J(w) = \\int x\ndJ/dw = 2x", "could not be read"),
        ("X^T X appears below.\n(AB)^T = B^T A", "A is symmetric"),
        ("J = Σ_{i=1}^2 (w x_i − y_i)² = (w − 3)² + (2w − 5)²", "in place of the data"),
        ("L = (wx − y)²\ndL/dw = 2(wx − y)x = 2(3w − 7)·3", "in place of the data"),
        ("z = (1, 2)\np = e^{z_1} / Σ_k e^{z_k} = e / (e + e²)", "in place of the data"),
    ],
)
def test_what_holds_only_under_an_unstated_assumption_is_not_checked(notes, told):
    [finding] = downslope.check(notes).findings
    assert (finding.kind, told in finding.reason) == ("unreadable", True), finding.reason


@pytest.mark.parametrize(
    "notes",
    [
        "min_w ‖Xw − y‖² = min_w wᵀXᵀXw + 2wᵀXᵀy",
        "The errors add up to Σ_{i=1}^{8} e^i = 12.5",
        "J = Σ_{i=1}^m (w x_i − y_i)²\ndJ/dw = Σ_{i=1}^m (w + y_i)³",
    ],
)
def test_a_failure_that_no_small_slip_explains_is_neither_wrong_nor_passed(notes):
    [finding] = downslope.check(notes).findings
    assert (finding.kind, "No small slip explains" in finding.reason) == ("unreadable", True), finding.reason


@pytest.mark.parametrize(
    ("step", "told"),
    [
        ("∂p_j/∂z_j = e^{z_j} (Σ_k e^{z_k} − e^{z_j}) / Σ_k e^{z_k}", "should be (Σₖ e^(zₖ))²"),
        ("∂ ln p_j/∂z_j = p_j", "pⱼ should be 1 − pⱼ"),
        ("If i ≠ j: ∂ ln p_j/∂z_i = −p_j", "pⱼ should be pᵢ"),
        ("∂ ln p_j/∂z_j = −p_j", "term is lost: 1"),
        ("∂p_j/∂z_j = z_j (1 − z_j)", "Each zⱼ should be pⱼ"),
        ("∂/∂w Σ_i (w x_i − y_i)² = 2 (Σ_i (w x_i − y_i)) (Σ_i x_i)", "should be 2 Σᵢ (w · xᵢ − yᵢ)xᵢ"),
        ("∂/∂w_j Σ_k w_k x_{ik} = Σ_k x_{ik}", "should be x_{i,j}"),
        ("Σ_i ln((1 − a_i)^{y_i}) = Σ_i y_i (1 − ln a_i)", "should be ln(1 − aᵢ)"),
        ("Σ_i ln(a_i^{y_i} b_i^{1 − y_i}) = Σ_i ((1 − y_i) ln a_i + y_i ln b_i)", "have changed places"),
        ("L = ln p_j\n∂L/∂z_j = ∂L/∂p_j + ∂p_j/∂z_j", "should be ∂L/∂pⱼ · ∂pⱼ/∂zⱼ"),
        ("J = ‖Xw − y‖²\nSet ∇J = 0.\nXᵀXw = y", "A factor is missing: Xᵀ"),
    ],
)
def test_the_repair_that_shows_a_step_wrong_is_named(step, told):
    [finding] = downslope.check(SOFTMAX + step).findings
    assert (finding.kind, told in finding.reason) == ("wrong", True), finding.reason


def test_an_undefined_name_is_held_to_what_its_first_use_shows():
    result = downslope.check("J = (wx − y)²\ndJ/dw = 2 r x\ndJ/dy = 2 r")
    assert [(each.line, each.kind) for each in result.findings] == [(3, "wrong")]
    assert "r has no definition, and is taken to be w · x − y" in repr(result)


def test_no_step_is_called_wrong_where_many_fail_with_no_slip_to_explain_them():
    start, slip = "J = Σ_{i=1}^m (w x_i − y_i)²\n", "dJ/dw = Σ_{i=1}^m (w x_i − y_i) x_i\n"
    assert downslope.check(start + slip).first_wrong_line == 2
    result = downslope.check(start + slip + "".join(f"Σ_i y_i = Σ_i (y_i + 5)^{power}\n" for power in range(5, 9)))
    assert (result.first_wrong_line, "many other steps" in result.findings[0].reason) == (None, True)


def test_an_equation_without_its_unknown_bears_out_no_later_line():
    notes = (
        "J = Σ_i (y_i − a x_i − b)²\nSet ∂J/∂a = 0 and ∂J/∂b = 0.\nw = Σ_i (x_i − x̄) y_i / Σ_i (x_i − x̄)²\nb = ȳ + w x̄"
    )
    assert [each.line for each in downslope.check(notes).findings] == [3, 4]


def test_an_unknown_of_the_equations_is_not_taken_for_an_abbreviation():
    notes = "J = Σ_i (y_i − a x_i − b)²\nSet ∂J/∂a = 0 and ∂J/∂b = 0.\na Σ_i x_i = Σ_i x_i Σ_i y_i"
    assert not downslope.check(notes).valid


def test_a_sign_that_cannot_be_read_is_placed_on_its_own_line_of_a_formula():
    [finding] = downslope.check("$$d/dx x^2 = x\n + x ! $$").findings
    assert (finding.line, finding.column) == (2, 6)


@pytest.mark.parametrize("cost", ["y ln a − (1 − y) ln(1 − a)", "λ − (1 − y) ln(1 − a) + y ln a"])
@pytest.mark.parametrize("slope", ["a − y", "y − a"])
def test_the_steps_after_a_cross_entropy_with_opposite_signs_may_mean_either(cost, slope):
    findings = downslope.check(f"a = σ(z)\nL = {cost}\ndL/dz = {slope}").findings
    assert [(each.line, each.kind) for each in findings] == [(2, "wrong")]


def test_a_guess_that_empties_both_sides_excuses_no_slip():
    start = "Σ_k y_k ∂(ln p_k)/∂p_k · ∂p_k/∂o_i\n"
    assert downslope.check(start + "= Σ_k (y_k / p_k) ∂p_k/∂o_i").valid
    assert not downslope.check(start + "= −Σ_k (y_k / p_k) ∂p_k/∂o_i").valid


def test_a_formula_with_no_equals_is_pointed_out_only_if_it_is_a_slip_from_the_last():
    start = "$$J = ½‖Xw − y‖²$$\n$$∇J = XᵀXw − Xᵀy$$\n\nIn short, we have\n\n"
    assert [downslope.check(f"{start}$${last}$$").valid for last in ("Xᵀ(Xw − y)", "XᵀX")] == [True, True]
    [finding] = downslope.check(start + "$$Xᵀ(Xw + y)$$").findings
    assert (finding.kind, "No = joins this to line 2" in finding.reason) == ("unreadable", True)


def test_a_stated_fact_is_used_and_named():
    result = downslope.check("A is symmetric, so $\\nabla_x x^TAx = 2Ax$.")
    assert result.valid
    assert "It is assumed that A is symmetric." in repr(result)


def test_a_line_that_follows_from_a_wrong_one_or_mends_it_is_not_blamed():
    findings = downslope.check("d/dx x^3\n= 2x^2\n= 2x*x\n= 3x^2").findings
    assert [(each.line, each.kind) for each in findings] == [(2, "wrong")]


def test_a_name_that_is_differentiated_keeps_its_definition():
    notes = "y_k = e^{z_k} / Σ_j e^{z_j}\n∂(ln y_k)/∂y_k · ∂y_k/∂z_i\n= ∂y_k/∂z_i"
    assert [each.line for each in downslope.check(notes).findings] == [3]


def test_nothing_is_built_on_a_formula_whose_shapes_do_not_fit():
    findings = downslope.check("J = ‖Xw − y‖²\n= wXᵀXw − 2wᵀXᵀy + yᵀy\n∇J = 2XᵀXw + 2Xᵀy").findings
    assert [(each.line, each.kind) for each in findings] == [(2, "wrong"), (3, "wrong")]


def test_the_chain_rule_is_checked_for_a_cost_that_is_never_defined():
    start = "S = Σ_k e^{z_k}\np_j = e^{z_j} / S\n∂L/∂z_j = Σ_i ∂L/∂p_i · ∂p_i/∂z_j\n"
    assert downslope.check(start + "= p_j (∂L/∂p_j − Σ_i p_i ∂L/∂p_i)").valid
    assert [each.line for each in downslope.check(start + "= p_j ∂L/∂p_j").findings] == [4]


def test_a_result_for_one_case_does_not_stand_in_for_a_defined_name():
    notes = "S_j = e^{z_j} / Σ_k e^{z_k}\nIf i = j: ∂S_j/∂z_i = q = S_i − S_i²\nIf i ≠ j: ∂S_j/∂z_i = S_i (1 − S_i)"
    assert 3 in [each.line for each in downslope.check(notes).findings]


def test_a_repair_that_only_empties_a_derivative_is_no_evidence():
    notes = "If i ≠ j:\nz_i · ∂z_i/∂z_j\n= z_i · ∂z_j/∂z_j"
    assert [(each.line, each.kind) for each in downslope.check(notes).findings] == [(3, "unreadable")]


def test_a_line_that_differs_from_a_wrong_one_is_not_blamed_for_that():
    findings = downslope.check("d/dx x^3\n= 2x^2\n= 4x^2").findings
    assert [(each.line, each.kind) for each in findings] == [(2, "wrong"), (3, "unreadable")]


def test_a_line_that_differs_from_one_that_was_not_checked_is_not_blamed_for_that():
    findings = downslope.check("dJ/dw\n= 2(w + y)\n= 2w − 2y").findings
    assert [(each.kind, "one of the two" in each.reason) for each in findings[1:]] == [("unreadable", True)]
    assert downslope.check("dJ/dw\n= 2(w + y)\n= 2w − 2y\n= 2y + 2w").first_wrong_line == 3


def test_later_steps_may_build_on_either_end_of_a_definition_that_changes_on_the_way():
    findings = downslope.check("J = (wx − y)²\n= (wx + y)²\ndJ/dw = 2(wx + y)x\ndJ/dy = −2(wx − y)").findings
    assert [(each.line, each.kind) for each in findings] == [(2, "wrong")]


def test_a_gradient_with_the_wrong_sign_does_not_make_the_right_update_wrong():
    findings = downslope.check("L(w) = (wx − y)²\ndL/dw = 2(y − wx)x\nw := w − α dL/dw").findings
    assert [(each.line, each.kind) for each in findings] == [(2, "wrong")]


def test_the_markdown_cells_of_a_notebook(run, tmp_path):
    cells = [
        {"cell_type": "markdown", "source": ["# Cost\n", "$J(w) = (wx - y)^2$"], "attachments": {"a": "A" * 400_000}},
        {"cell_type": "code", "source": ["J = 5\n"]},
        {"cell_type": "markdown", "source": "So\n$\\frac{dJ}{dw} = 2(wx - y)$"},
    ]
    (path := tmp_path / "notes.ipynb").write_text(json.dumps({"cells": cells}), encoding="utf-8")
    assert run("check", path).stdout.count("(cell 3, line 2)") == 2
    assert downslope.check(path).to_dict()["findings"][0]["cell"] == 3
    path.write_text("x = 1", encoding="utf-8")
    assert "not a Jupyter notebook" in run("check", path).stderr


def test_several_files_get_one_line_each(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, last in {"right": "2x", "wrong": "x", "unread": "2x!"}.items():
        Path(name).write_text(f"d/dx x^2\n= {last}", encoding="utf-8")
    result = run("check", "right", "absent", "wrong", "unread")
    starts = [
        "right: The one step holds",
        "absent: Cannot read",
        "wrong: The first wrong step is on line 2",
        "unread: No",
    ]
    assert [line[: len(start)] for line, start in zip(result.stdout.splitlines(), starts, strict=True)] == starts
    assert [result.exit_code, *(run("check", "right", other).exit_code for other in ("absent", "unread", "right"))] == [
        1,
        2,
        3,
        0,
    ]
    documents = json.loads(run("check", "right", "wrong", "--json").stdout)
    assert [(each["file"], each["first_wrong_line"]) for each in documents] == [("right", None), ("wrong", 2)]


def test_the_usual_cost_does_not_excuse_a_factor_that_the_notes_own_cost_has():
    notes = "p = σ(wx)\nJ = −1/m Σ_{i=1}^m (y_i ln p_i + (1 − y_i) ln(1 − p_i))\ndJ/dw = Σ_{i=1}^m (p_i − y_i) x_i"
    assert [(each.line, each.kind) for each in downslope.check(notes).findings] == [(3, "wrong")]


def test_a_garbled_cost_is_pointed_out_when_the_steps_follow_from_the_usual_one():
    result = downslope.check("a = σ(z)\nL = −y ln a − (1 − y)(1 − ln a)\ndL/dz = a − y")
    assert [(each.line, "Line 3 does not follow" in each.reason) for each in result.findings] == [(2, True)]


def test_the_gradient_of_a_softmax_in_matrices_follows_one_in_entries():
    start = "A softmax has p_k = e^{z_k} / Σ_j e^{z_j}.\nL = −1/n Σ_{i=1}^n ln p_{y_i}\n"
    assert downslope.check(start + "∇_W L = 1/n Xᵀ(P − Y)").valid
    assert not downslope.check(start + "∇_W L = Xᵀ(P − Y)").valid


def test_a_solution_with_no_cost_is_compared_with_least_squares():
    assert downslope.check("β = (XᵀX)⁻¹Xᵀy").valid
    assert not downslope.check("β = (XᵀX)Xᵀy").valid


def test_only_a_sign_is_called_wrong_where_half_the_steps_are_not_checked():
    start = "J = Σ_{i=1}^m (w x_i − y_i)²\nu + 1 = \\int u\nv + 1 = \\int v\n"
    assert downslope.check(start + "dJ/dw = Σ_{i=1}^m (w x_i − y_i) x_i").first_wrong_line is None
    assert downslope.check(start + "dJ/dw = −2 Σ_{i=1}^m (w x_i − y_i) x_i").first_wrong_line == 4
    cost, *unread = start.splitlines(keepends=True)
    assert downslope.check(cost + "dJ/dw = Σ_{i=1}^m (w x_i − y_i) x_i\n" + "".join(unread)).first_wrong_line == 2


def test_a_ridge_solution_with_no_cost_is_compared_with_the_usual_one():
    assert downslope.check("β = (XᵀX + λI)⁻¹Xᵀy").valid
    assert not downslope.check("β = (XᵀX − λI)⁻¹Xᵀy").valid


@pytest.mark.parametrize(
    "notes",
    [
        "y_i = e^{z_i} / Σ_k e^{z_k}\nL_i = −ln y_i\n∂L_i/∂z_i = ∂/∂z_i (−ln y_i)\n= −(1 − y_i)\n= 1 − y_i",
        "C = −Σ_i t_i ln y_i\nt_i = 1\n∂C/∂y_i = −1/y_i²",
    ],
)
def test_a_prediction_that_is_called_y_is_not_taken_for_a_label(notes):
    assert not downslope.check(notes).valid


@pytest.mark.parametrize(
    "notes",
    [
        "E_{(a,b)} = Σ_i (y_i − w x_i − b)²\n∂E/∂b = 2(mb − Σ_{i=1}^m (y_i − w x_i))\nSet it to zero: w = Σ_i y_i",
        "p = σ(u)\nL = −y ln p − (1 − y) ln(1 − p)\nSet dL/du = 0.\nσ(u) + y = 0",
        "e = Y − Xβ\nRSS(β) = e^t e\n∂(eᵀe)/∂β = −2XᵀY + 2XᵀXβ = 0\nŶ = Xβ = (XᵀX)⁻¹XᵀY",
    ],
)
def test_equations_that_cannot_be_solved_get_a_report(notes):
    assert downslope.check(notes).findings


@pytest.mark.parametrize(
    "notes",
    [
        "Let z be a column vector and p = softmax(z).\n∂p/∂z = diag(p) − pᵀp",
        "J = ½ Σ_i (σ(wᵀx_i) − y_i)²\n∂J/∂w = Σ_i (σ(wᵀx_i) − y_i) x_i",
        "d/dx (x + 1)^2 = 2(x + 1)(2)\nd/dx (x + 2)^2 = 2(x + 2)(5)",
        "L = (x − x̂)²\n∂L/∂x̂ = 17(x − x̂)",
        "∂y_1/∂x = ∂y_2/∂x",
        r"$\frac{\partial}{\partial w} (w f_i(w)) = f_i(w)$",
        "Σ_{i=1}^n x_i − Σ_{i=1}^k x_i = 0",
        "Σ_{i=1}^n x_i = Σ_{i=1}^{2m} x_i",
        SOFTMAX + "∂p_j/∂z_j = p_j(1 − p_j)\nFor all i and j we have\n∂p_i/∂z_j = −p_i p_j",
        "J = (wx − y)² + λw²\nExpanding the regularized cost:\nJ = w²x² + y² + λw²",
        r"$\bE[x^2] = \bE[x]^2$",
        "7.1^2 = 50",
        "(1 − y)² e^z = 2(1 − y) e^z",
        "Σ_j (y_j − μ) = 1 − nμ",
        "J = ‖y − Xβ‖² + λ‖β‖²\nSet the gradient to zero.\n$β_{LS} = (XᵀX − λI)⁻¹Xᵀy$",
        r"$\frac{\partial J}{\partial w} = (h(\dots) - y) x$",
        "J = (wᵀx + b − y)² + λwᵀw\n= (θᵀx − y)² + λθᵀθ",
        SOFTMAX + "L = −ln p_c\n∂p_i/∂z_i = p_i(1 − p_i)\n∂L/∂z_i = p_i − y_i\n= p_i − 2y_i",
        "z = Wx\np = softmax(z)\nL = −yᵀ ln p\n∂L/∂W = (p − y)ᵀx",
    ],
)
def test_a_reading_does_not_excuse_a_real_slip(notes):
    assert not downslope.check(notes).valid


def test_a_wrong_step_up_a_likelihood_is_told_as_one_of_ascent():
    [finding] = downslope.check("ℓ(w) = ywx − ln(1 + e^{wx})\nw := w − α (y − σ(wx)) x").findings
    assert "gradient ascent" in finding.reason


def test_the_example_for_a_cross_entropy_has_a_label_of_0_or_1():
    [finding] = downslope.check("L = −y ln σ(z) − (1 − y) ln(1 − σ(z))\ndL/dz = σ(z) + y").findings
    assert "y = 1," in finding.reason


@pytest.mark.parametrize(
    "notes",
    [
        "d/dx (2x + 1)^3 = 3(2x + 1)^2(2)\nd/dx (3x + 1)^2 = 2(3x + 1)(3)",
        "d/dx (x² + 1)³ = 6 x u²\nd/dx (x² + 5)² = 4 x u",
        "∂a/∂z = a(1 − a)\nNow for the hyperbolic tangent,\n∂a/∂z = 1 − a²",
        "∂L/∂w = (y − a) x\nw := w − α ∂L/∂w",
        "∂/∂x (x · x_b) = x_b",
        "d/dμ μ² = 2μ\nE(X) = μ\nE(Y) = 2μ\nE(Z) = −μ",
        "d/dx x³ = 3x² = 3x·x = x·3x\n3c_2 + 4c_3 = 1\n3c_1 + c_3 = 4\nc_1 = 1",
        "p_i = e^{z_i}/S\nWith S held fixed,\n∂p_i/∂z_i = e^{z_i}/S",
        "f(X) = XᵀX + wᵀX\n∇_X f = 2X + w",
        r"$2. x + 1 = 2x + 1$",
        r"$P = X (X^T X)^{-1} X^T$, $P^T = P$ and $\text{rank}(P) = \text{rank}(X)$",
        "J = ‖Xθ − y‖²\n$θ_{k+1} = θ_k − \\nabla{θ} · h$",
        r"$\frac{d}{dx} x^2 = 2x$, and $if \space h > 0, y = 1 \\ else \space y = 0$",
        "XᵀX = I\nJ = ‖y − Xw‖² + λ‖w‖²\n∇J = 2Xᵀ(Xw − y) + 2λw = 2XᵀXw − 2Xᵀy + 2λw = 0\n"
        "w = (XᵀX + λI)⁻¹Xᵀy\nw = 1/(1 + λ) · I Xᵀy",
        "∇_w J = X(ŷ − y)",
        "∂L/∂θ = ŷ − y",
        "∂RSS/∂β_1 = −2 Σ_i (y_i − ŷ_i)\n∂RSS/∂β_2 = −2 Σ_i (y_i − ŷ_i) x_i",
        "With ŷ for the label,\nw := w + η (ŷ − y) x",
        "dp/dt = p(1 + p)\nd²p/dt² = (1 + 2p) dp/dt",
        "Σ_i y_i (x_1 − x_i)^{−1/2}\n= Σ_i y_i / √(x_1 − x_i)",
        r"$\frac{\partial}{\partial w}(y^2) + 3w = 3w$",
    ],
)
def test_a_reading_does_not_convict_a_right_step(notes):
    assert downslope.check(notes).first_wrong_line is None


def test_an_unknown_that_could_be_the_identity_is_not_solved_for():
    result = downslope.check("$Y = XB + E$\n$E'E = (Y - XB)'(Y - XB) = Y'Y - B'X'Y + B'X'XB$")
    assert (result.valid, [each.line for each in result.findings]) == (False, [2])


@pytest.mark.parametrize(
    "notes",
    [
        "a = σ(z)\nL = ½(a − y)²\n∂L/∂w = (a − y)x",
        SOFTMAX + "∂p_j/∂w = p_j (1 − p_j) x_j",
        "The likelihood:\nl = −Σ_j y_j ln ŷ_j\n∂l/∂z_j = y_j − ŷ_j",
        "J = ½ Σ (θᵀx_i − y_i)²\n∂J/∂θ_j = Σ (θᵀx_i − y_i) x_{ij}\n= (θᵀx_i − y_i) Σ x_{ij}",
        "J = ‖y − ŷ‖²\nJ = Σ_i (y_i + ŷ_i)²\n∂J/∂ŷ_j = 2(y_j + ŷ_j)",
        "$a = \\tanh\\bigl\\foo(z)$\n$da/dz = a(1 − a)$",
        "d(x² + u)/dx = d(x² + u)/du · du/dx",
    ],
)
def test_no_reading_excuses_a_step_that_the_notes_own_definitions_rule_out(notes):
    assert not downslope.check(notes).valid


@pytest.mark.parametrize(
    "notes",
    [
        "L(ŷ, y) = −y ln ŷ − (1 − y) ln(1 − ŷ)\nŷ = σ(a)\n∂L/∂a = ŷ − y",
        "G = exp(−(x² + y²)/(2σ²))\n∂G/∂x = −xG/σ²",
        "L = 1/((1 + e^{−z})^y (1 + e^z)^{1−y})\nln L = −y ln(1 + e^{−z}) − (1 − y) ln(1 + e^z)",
        "L = −y ln p − (1 − y) ln(1 − p + 1e-8)\ndL/dy = ln(1 − p + 1e-8) − ln p",
        "ln(1 + e^{−yz})\n= (1 + y)/2 · ln(1 + e^{−z}) + (1 − y)/2 · ln(1 + e^z)",
        "ℓ(θ) = Σ_i [y⁽ⁱ⁾ ln h(x⁽ⁱ⁾) + (1 − y⁽ⁱ⁾) ln(1 − h(x⁽ⁱ⁾))]\nFor one sample,\n"
        "∂ℓ/∂θ_j = (y/g(θᵀx) − (1 − y)/(1 − g(θᵀx))) ∂g(θᵀx)/∂θ_j\n= (y − g(θᵀx)) x_j\n"
        "θ_j := θ_j + α (y⁽ⁱ⁾ − h(x⁽ⁱ⁾)) x_j⁽ⁱ⁾",
        "The model is y = b + wx.\nL = Σ_i (ŷ_i − y_i)² = Σ_i (ŷ_i − b − w x_i)²",
        "We make $‖Xw − y‖²$ small by\n$w := w − (α/m) Xᵀ(Xw − y)$",
    ],
)
def test_right_notes_that_resemble_a_known_slip_hold(notes):
    assert downslope.check(notes).findings == []


@pytest.mark.parametrize(
    "notes",
    [
        "∇f(w) = Xᵀ(Xw − y)",
        "$∇_{θ_j} P(y = j | x) = P(y = j | x)(1 − P(y = j | x)) x$",
        "$ℓ(β) = Σ_i [y_i β^T x_i − ln(1 + e^{β^T x_i})]$\n$∂ℓ/∂β = Σ_i x_i (y_i − p_1(x_i; β))$\n"
        "$p_1(x_i; β) = ŷ_i$, $ŷ = p_1(x; β)$",
    ],
)
def test_a_name_with_no_usable_definition_takes_its_usual_meaning(notes):
    assert downslope.check(notes).findings == []


def test_a_sign_is_found_against_the_last_line_that_held():
    notes = "J = Σ_i (w x_i − y_i)²\ndJ/dw = 2 Σ_i (w x_i − y_i) x_i\n= 2 Σ_i (w x_i − y_i) x_i · ∂w/∂u · ∂u/∂w\n"
    assert downslope.check(notes + "= 2 Σ_i (w x_i + y_i) x_i").first_wrong_line == 4
