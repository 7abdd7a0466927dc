"""Correct digits on NIST's certified linear problems: the worst coefficient (and standard error) of each"""

import json
import warnings

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LinearRegression

import downslope
from benchmarks.common import DATA, header, row


def digits(values, certified):
    certified = np.array(certified, dtype=float)
    error = np.max(np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified)))
    return f"{np.clip(-np.log10(max(error, 1e-15)), 0, 15) + 0:.1f}"


def run(quick):
    warnings.simplefilter("ignore")
    header("Problem", "downslope", "statsmodels, QR", "scikit-learn", "glum")
    for name, certified in json.loads((DATA / "nist/certified.json").read_text()).items():
        table = np.loadtxt(DATA / f"nist/{name}.csv", delimiter=",", skiprows=1)
        X, y, degree, intercept = table[:, 1:], table[:, 0], certified.get("degree", 1), certified["intercept"]
        powers = np.hstack([X**power for power in range(1, degree + 1)])
        ours = downslope.fit(X, y, degree=degree, intercept=intercept).to_frame()
        qr = sm.OLS(y, sm.add_constant(powers) if intercept else powers).fit(method="qr")
        cells = [
            f"{digits(theta, certified['coefficients'])} ({digits(errors, certified['standard_errors'])})"
            for theta, errors in ((ours["estimate"], ours["std_error"]), (qr.params, qr.bse))
        ]
        for model in (LinearRegression(), GeneralizedLinearRegressor(alpha=0)):
            try:
                model.set_params(fit_intercept=intercept).fit(powers, y)
                cells.append(digits([*[model.intercept_] * intercept, *model.coef_], certified["coefficients"]))
            except np.linalg.LinAlgError:
                cells.append("error")
        row(name, *cells)
