"""Other shapes and forms of dense input, against the fastest library on the same input"""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.common import dense_data, speed_header
from benchmarks.peers import LIBRARIES, compare, statsmodels

SMALL = [(50, 2), (1000, 5), (1000, 50), (10_000, 20), (100_000, 10), (10_000, 100), (2000, 300)]
LARGE = [(10_000, 300), (1_000_000, 8), (1_000_000, 64), (100_000, 600)]


def run(quick):
    ridge = {"Ridge": LIBRARIES["Ridge"]}
    both = ridge | {"statsmodels": statsmodels}
    speed_header()
    for shape in SMALL:
        calls = min(200, 4_000_000 // (shape[0] * shape[1]))
        compare("{:,} × {:,}".format(*shape), both, *dense_data(*shape), calls=calls)
    for shape in LARGE:
        compare("{:,} × {:,}".format(*shape), ridge, *dense_data(*shape))
    for shape in (1000, 5), (100_000, 10):
        title = "{:,} × {:,}, standard errors".format(*shape)
        peers = ridge | {"statsmodels": partial(statsmodels, std_errors=True)}
        compare(title, peers, *dense_data(*shape), calls=200_000 // shape[0], std_errors="classical")
    X, y = dense_data(1000, 5)
    compare("1,000 × 5, pandas", both, pd.DataFrame(X).add_prefix("x"), y, calls=100)
    for shape in (2_000_000, 32), (50_000, 1500):
        X, y = dense_data(*shape)
        title = "{:,} × {:,}, ".format(*shape)
        compare(title + "Fortran order", ridge, np.asfortranarray(X), y)
        compare(title + "float32", ridge, X.astype(np.float32), y)
        compare(title + "pandas", ridge, pd.DataFrame(X).add_prefix("x"), y)
        compare(title + "Polars", ridge, pl.DataFrame(X), y)
        compare(title + "weights", ridge, X, y, np.random.default_rng(0).uniform(size=len(y)))
        compare(title + "standard errors", ridge, X, y, std_errors="classical")
    if not quick:
        compare("20,000,000 × 32", ridge, *dense_data(20_000_000, 32))
