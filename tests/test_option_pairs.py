"""Every pair of `fit`'s options gives a fit that can be shown, saved and used, or one clear refusal."""

import json
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import downslope

OPTIONS = [
    *({"features": ["a"]}, {"exclude": ["g"]}, {"categorical": ["k"]}, {"weights": "k"}, {"degree": 2}),
    *({"intercept": False}, {"formula": "~ a*g + a^2"}, {"hypothesis": "p*a + q"}, {"loss": "huber"}),
    *({"loss": "logistic"}, {"l1": 0.01}, {"l2": 0.01, "raw_penalty": True}, {"huber_threshold": 0.3}),
    *({"method": method} for method in ("batch", "momentum", "sgd", "adam")),
    *({"rate": 0.01}, {"rate": 50}, {"steps": 0}, {"start": {"a": 1}}, {"min_decrease": 1e-3}, {"standardize": True}),
    *(
        {"tol": 1e-3},
        {"batch_size": 7},
        {"std_errors": "robust"},
        {"std_errors": None},
        {"holdout": 0.3},
        {"lang": "zh"},
    ),
]


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    a = random.normal(size=60)
    columns = {"a": a, "g": random.choice(["u", "v"], 60), "k": random.integers(1, 4, 60)}
    return pd.DataFrame(columns | {"y": 1 * (a + random.normal(size=60) > 0)})


@pytest.mark.parametrize("first", OPTIONS[:-1], ids=str)
def test_pairs(frame, first, tmp_path):
    for second in (b for a, b in combinations(OPTIONS, 2) if a is first and not a.keys() & b.keys()):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", downslope.ConvergenceWarning)
            try:
                fit = downslope.fit(frame, target="y", **{"steps": 30} | first | second)
            except downslope.InputError:
                continue
        assert fit.verdict.split()[0] in fit.summary(), second
        assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["status"] == fit.status, second
        if fit.status in ("converged", "stopped"):
            fit.save(tmp_path / "model.json")
            assert np.array_equal(downslope.load(tmp_path / "model.json").predict(frame), fit.predict(frame)), second
