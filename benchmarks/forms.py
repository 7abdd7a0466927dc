"""Other shapes and forms of dense input, against scikit-learn's Ridge on the same input"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.common import Reference, dense_data, header, race, row
from benchmarks.peers import LIBRARIES, ours


def compare(title, X, y, weights=None, calls=1, **options):
    def repeated(fit):
        return [fit(X, y, weights) for _ in range(calls)][-1]

    fits = {"downslope": partial(ours, **options), "peer": LIBRARIES["scikit-learn Ridge"]}
    (seconds, answer), (peer_seconds, peer_answer) = race(
        {n: partial(repeated, f) for n, f in fits.items()}, 3
    ).values()
    reference = Reference(np.asarray(X), y, weights)
    errors = (f"{reference.error(*result):.0e}" for result in (answer, peer_answer))
    row(title, f"{seconds / calls:.3g}", f"{peer_seconds / calls:.3g}", f"{peer_seconds / seconds:.2f}", *errors)


def run(quick):
    warnings.simplefilter("ignore")
    header("Input", "downslope, s", "Ridge, s", "Ratio", "Error", "Ridge's error")
    compare("1,000 × 5, in a loop", *dense_data(1000, 5), calls=200)
    for shape in (10_000, 20), (100_000, 10), (5000, 300), (1_000_000, 8), (1_000_000, 64), (100_000, 600):
        compare("{:,} × {:,}".format(*shape), *dense_data(*shape))
    for shape in (2_000_000, 32), (50_000, 1500):
        X, y = dense_data(*shape)
        title = "{:,} × {:,}, ".format(*shape)
        compare(title + "Fortran order", np.asfortranarray(X), y)
        compare(title + "float32", X.astype(np.float32), y)
        compare(title + "pandas", pd.DataFrame(X).add_prefix("x"), y)
        compare(title + "Polars", pl.DataFrame(X), y)
        compare(title + "weights", X, y, np.random.default_rng(0).uniform(size=len(y)))
        compare(title + "standard errors", X, y, std_errors="classical")
    if not quick:
        compare("20,000,000 × 32", *dense_data(20_000_000, 32))
