"""Which rows make a sample. The choices are cached, since fits in a loop ask for the same ones."""

from functools import lru_cache

import numpy as np

from downslope.rows.terms import Indices

RUN = 32
_GOLDEN = 0.6180339887498949


@lru_cache(maxsize=8)
def in_runs(count: int, first_row: int, stride: int) -> Indices:
    """Every `stride`-th run of neighbours, which show serial correlation, among `count` rows from `first_row` on."""
    period = RUN * stride
    rows: Indices = (np.arange(-(first_row % period), count, period)[:, None] + np.arange(RUN)).ravel()
    return rows[(rows >= 0) & (rows < count)]


@lru_cache(maxsize=8)
def spread_out(count: int, size: int) -> Indices:
    """One of `count` places from each of `size` equal stretches. Its place within the stretch follows no period."""
    stretches = np.arange(min(size, count))
    edges = np.arange(len(stretches) + 1) * count // max(len(stretches), 1)
    places: Indices = (edges[:-1] + stretches * _GOLDEN % 1 * np.diff(edges)).astype(np.intp)
    return places
