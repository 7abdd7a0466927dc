import json
import math
import re
from html.parser import HTMLParser

import pytest

import downslope

RESULT = "(1/m) Σᵢ₌₁ᵐ (h_θ(x⁽ⁱ⁾) − y⁽ⁱ⁾)"
HOSTILE = r"<script>alert(1)</script> $q$ \input{a} [b](c) %"


def test_the_default_goes_from_the_cost_to_the_update_rule(run):
    result = run("derive")
    assert result.exit_code == 0
    assert f"θⱼ := θⱼ − α · {RESULT}xⱼ⁽ⁱ⁾" in result.stdout
    for pause in ("is not a fraction", "inner derivative", "one term survive", "a half", "all the parameters at once"):
        assert pause in result.stdout
    assert "\\" not in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 88


def test_json_names_each_rule(run):
    document = json.loads(run("derive", "--json").stdout)
    assert {"sum", "constant_multiple", "chain", "power", "product", "constant"} <= {
        s["rule"] for s in document["steps"]
    }
    assert all(step["explanation"] and step["latex"] for step in document["steps"])
    assert (document["verified"], document["gradient"]) == (True, {})


def test_one_feature_gives_the_pair(run):
    shown = run("derive", "--n-features", 1).stdout
    assert f"θ₀ := θ₀ − α · {RESULT}\n    θ₁ := θ₁ − α · {RESULT}x⁽ⁱ⁾\n" in shown


def test_many_features_share_one_derivation():
    derivation = downslope.derive(n_features=5000)
    assert "Σₖ₌₀⁵⁰⁰⁰ θₖxₖ" in derivation.text()
    assert (len(derivation.workings), derivation.verified) == (1, True)


def test_the_gradient_is_python_in_the_users_own_names(run):
    gradient = json.loads(run("derive", "b1*(1-exp(-theta_2*面积))", "--wrt", "b1,theta_2", "--json").stdout)[
        "gradient"
    ]
    scope = {**vars(math), "b1": 3.0, "theta_2": 0.5, "面积": 4.0}
    found = {name: eval(source, scope) for name, source in gradient.items()}
    assert found == pytest.approx({"b1": 1 - math.exp(-2), "theta_2": 12 * math.exp(-2)})


def test_a_hypothesis_keeps_its_letters_and_the_cost_takes_others():
    derivation = downslope.derive(hypothesis="m*x + h")
    assert "∂J(m, h)/∂m = (1/N) Σᵢ₌₁ᴺ (f(x⁽ⁱ⁾) − y⁽ⁱ⁾)x⁽ⁱ⁾" in derivation.text()
    assert derivation.verified


def test_chinese_leaves_no_english(run):
    shown = run("derive", "--lang", "zh").stdout
    assert "链式法则" in shown
    assert not re.search("[A-Za-z]{3}", shown)


def test_a_derivation_keeps_its_language():
    assert "同步更新" in repr(downslope.derive(lang="zh", format="markdown"))


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.attributes = set(), set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.attributes |= {name for name, _ in attrs}


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_page_is_typeset_and_needs_nothing_else(run, lang):
    page = run("derive", "--format", "html", "--lang", lang).stdout
    tags = Tags(page)
    assert page.startswith(f'<!DOCTYPE html>\n<html lang="{lang}">')
    assert {"math", "mfrac", "munderover"} <= tags.names
    assert not {"script", "link", "merror"} & tags.names
    assert not {"src", "href"} & tags.attributes
    assert "∂/∂" not in page


def test_a_notebook_gets_a_fragment():
    names = Tags(downslope.derive("x^2")._repr_html_()).names
    assert "math" in names
    assert "html" not in names


def test_a_name_stays_text_in_every_format():
    derivation = downslope.derive(f"`{HOSTILE}\x1b`*x^2")
    assert "script" not in Tags(derivation.html()).names
    for markup in (derivation.latex(), derivation.markdown()):
        assert not re.search(r"<script>|\\input|\$q\$|(?<!\\)%|\x1b", markup)
    assert "](" not in derivation.markdown()
    assert "\x1b" not in derivation.text()


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ([r"x + \oint y"], "\n  x + \\oint y\n      ^"),
        (["3"], "--wrt"),
        (["x", "--wrt", "x+1"], "takes a name"),
        (["x_i", "--wrt", "x"], "other indices"),
        (["f(x)"], "no definition"),
        (["x + d/dx x"], "derivative inside"),
        (["x" + "*sin(x)" * 200], "too long"),
        (["--loss", "hinge"], "Choose from: squared, huber, logistic"),
        (["x", "--loss", "huber"], "cannot be used together"),
        (["--loss", "logistic", "--hypothesis", "a*x"], "a hypothesis of its own"),
        (["--loss", "huber", "--huber-threshold", "1"], "--data"),
        (["--format", "pdf"], "Choose from: text"),
        (["--n-features", "0"], "--n-features"),
        (["--n-features", "1", "--wrt", "theta_2"], "not a parameter"),
        (["x", "--hypothesis", "a*x"], "cannot be used together"),
        (["--hypothesis", "a*t"], "which names"),
        (["--hypothesis", "2*x"], "no parameter"),
        (["--rate", "0.1"], "--data"),
    ],
)
def test_bad_input_gets_one_message(run, arguments, told):
    result = run("derive", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert told in result.stderr


def test_a_result_that_cannot_be_verified_is_no_success(run):
    result = run("derive", "log(-1 - x^2)", "--json")
    assert (result.exit_code, json.loads(result.stdout)["verified"]) == (3, False)
