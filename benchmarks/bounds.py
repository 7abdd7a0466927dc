"""The error bound against exact solutions of random problems"""

import warnings

import numpy as np

import downslope
from benchmarks.common import header, row
from benchmarks.exact import random_problem, true_error


def trial(seed):
    """Condition number, fit and true error. Of four problems, two have their rows repeated to take the larger paths.

    Repeating rows keeps the exact answer, and makes rounding errors pile up instead of cancelling.
    """
    problem = random_problem(seed)
    copies = -(-(1, 1, 10**7 // problem.X.shape[1] ** 2, 2 * 10**6 // problem.X.shape[1])[seed % 4] // len(problem.y))
    X, y, weights = (
        None if a is None else np.repeat(a, copies, axis=0) for a in (problem.X, problem.y, problem.weights)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", downslope.ConvergenceWarning)
        fit = downslope.fit(X, y, weights=weights, intercept=problem.intercept, std_errors=None)
    return problem.condition, fit, true_error(problem, fit)


def run(quick):
    trials = [trial(seed) for seed in range(200 if quick else 2000)]
    header(
        "Scaled condition number",
        "Problems",
        "Converged",
        "Dropped a column",
        "Bound exceeded",
        "Worst converged error",
    )
    for low, high in ((1, 1e3), (1e3, 1e6), (1e6, 1e10), (1e10, 1e12), (1e12, np.inf)):
        chosen = [
            (fit, error) for condition, fit, error in trials if low <= condition < high or condition == high == np.inf
        ]
        row(
            f"{low:.0e} to {high:.0e}",
            len(chosen),
            sum(fit.converged for fit, _ in chosen),
            sum(bool(fit.dropped) for fit, _ in chosen),
            sum(fit.error_bound is not None and error > fit.error_bound for fit, error in chosen),
            f"{max((error for fit, error in chosen if fit.converged), default=0):.0e}",
        )
