"""Each contestant on dense least squares, as a function that gives (intercept, slopes)."""

import numpy as np
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LinearRegression, Ridge

import downslope


def ours(X, y, weights=None, **options):
    fit = downslope.fit(X, y, weights=weights, **{"std_errors": None} | options)
    assert fit.converged
    return fit.intercept, fit.coef


def estimator(model):
    def fit(X, y, weights=None):
        model.fit(X, y, sample_weight=weights)
        return float(np.ravel(model.intercept_)[0]), np.ravel(model.coef_)

    return fit


def normal_equations(X, y):
    """What one would write by hand: no copy of X, no checks, and centring after the product."""
    means, level = np.ones(len(X)) @ X / len(X), y.mean()
    coef = np.linalg.solve(X.T @ X - len(X) * np.outer(means, means), y @ X - len(X) * level * means)
    return level - means @ coef, coef


LIBRARIES = {
    "scikit-learn Ridge": estimator(Ridge(alpha=0, solver="cholesky")),
    "scikit-learn LinearRegression": estimator(LinearRegression()),
    "glum": estimator(GeneralizedLinearRegressor(alpha=0)),
}
