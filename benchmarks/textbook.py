"""1,500 textbook steps on 200,000 × 20, standardised"""

import numpy as np

import downslope
from benchmarks.common import dense_data, limit_of, race, speed_header, speed_row

RATE, STEPS = 0.01, 1500


def run(quick):
    X, y = dense_data(200_000, 20)

    def plain_loop():
        design = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
        theta = np.zeros(design.shape[1])
        for _ in range(STEPS):
            theta = theta - RATE * (design.T @ (design @ theta - y)) / len(y)
        return theta

    def ours():
        fit = downslope.fit(X, y, rate=RATE, steps=STEPS, standardize=True, std_errors=None)
        assert fit.steps == STEPS
        return fit.history.theta[-1]

    results = race({"downslope": ours, "plain NumPy loop": plain_loop})
    expected = results["plain NumPy loop"][1]
    errors = {name: np.linalg.norm(theta - expected) / np.linalg.norm(expected) for name, (_, theta) in results.items()}
    speed_header()
    speed_row(__doc__, {name: seconds for name, (seconds, _) in results.items()}, errors, limit_of(X))
