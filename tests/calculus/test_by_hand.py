import json

import numpy as np
import pytest

import downslope
from downslope.api import derive_data


def write(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", encoding="utf-8")
    return path


@pytest.fixture
def three_rows(tmp_path):
    return write(tmp_path / "three.csv", "area,price", [(1, 2), (2, 3), (4, 7)])


def test_the_first_update_matches_pencil_and_paper(run, three_rows):
    # From θ = (1, 0) the errors are −1, −2 and −6, which sum to −9, and to −29 when multiplied by x.
    arguments = ("derive", "--data", three_rows, "--target", "price", "--rate", 0.03, "--start", "1,0")
    shown = run(*arguments).stdout
    assert "∂J/∂θ₁ = (1/3) · (−29) = −9.66667" in shown
    assert "θ₀ := 1 − 0.03 · (−3) = 1.09" in shown
    update = json.loads(run(*arguments, "--json").stdout)["update"]
    assert update["theta"] == pytest.approx([1.09, 0.29], rel=1e-14)
    assert update["cost_before"] == pytest.approx(41 / 6, rel=1e-14)


@pytest.mark.parametrize("width", [1, 2, 12])
def test_the_derived_gradient_the_fits_and_finite_differences_agree(tmp_path, monkeypatch, width):
    monkeypatch.setattr(derive_data, "_CELLS_AT_ONCE", 40)
    random = np.random.default_rng(width)
    table, start = random.normal(3, 2, (60, width + 1)), random.normal(size=width + 1)
    path = write(tmp_path / "rows.csv", ",".join([*(f"c{j}" for j in range(width)), "y"]), table)

    def cost(theta):
        return np.mean((theta[0] + table[:, :-1] @ theta[1:] - table[:, -1]) ** 2) / 2

    derivation = downslope.derive(data=path, rate=0.001, start=start)
    history = downslope.fit(path, method="batch", rate=0.001, steps=1, start=start).history
    # Central differences are exact on a quadratic, whatever the step.
    differences = [(cost(start + step) - cost(start - step)) / 2 for step in np.eye(width + 1)]
    assert derivation.update.gradient == pytest.approx(differences, rel=1e-11)
    assert derivation.update.gradient == pytest.approx(history.gradient[0], rel=1e-11)
    assert derivation.update.theta == pytest.approx(history.theta[1], rel=1e-11)
    assert derivation.update.cost_after == pytest.approx(history.cost[1], rel=1e-11)
    assert list(derivation.update.sample) == [1, 2, 3, 4, 60]
    assert len(derivation.text().partition("by hand")[2].splitlines()) < 70


def test_with_no_rate_the_step_is_still_the_fits(three_rows):
    theta = downslope.fit(three_rows, method="batch", steps=1).history.theta[1]
    assert downslope.derive(data=three_rows).update.theta == pytest.approx(theta, rel=1e-12)


def test_the_course_data(shared):
    path = shared / "data" / "course" / "ex1data1.txt"
    x, y = np.loadtxt(path, delimiter=",").T
    theta = downslope.derive(data=path, rate=0.01, start="0,0").update.theta
    assert theta == pytest.approx([0.01 * y.mean(), 0.01 * (x * y).mean()], rel=1e-13)


def test_a_hypothesis_takes_its_data_from_the_columns(three_rows):
    update = downslope.derive(hypothesis="a*area^b", data=three_rows, rate=0.01, start={"a": 2, "b": 1}).update
    x, errors = np.array([1, 2, 4]), np.array([0, 1, 1])
    assert update.gradient == pytest.approx([np.mean(errors * x), np.mean(errors * 2 * x * np.log(x))], rel=1e-13)


def test_check_passes_over_the_rounded_arithmetic(three_rows):
    assert downslope.check(downslope.derive(data=three_rows, rate=0.01).latex()).valid


def test_an_overshoot_is_called_one(three_rows):
    assert "The cost rises" in downslope.derive(data=three_rows, rate=5).text()


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"start": "0,0,0"}, "one value for each"),
        ({"rate": -1}, "rate"),
        ({"hypothesis": "a*size"}, "no column"),
        ({"hypothesis": "a*area + price"}, "is the target"),
        ({"hypothesis": "area/a"}, "--start"),
    ],
)
def test_bad_input(three_rows, options, told):
    with pytest.raises(downslope.InputError, match=told):
        downslope.derive(data=three_rows, **options)
