"""A squared-loss fit to arrays that come in chunks, each of which is seen once."""

from typing import Any

import numpy as np

from downslope.api import arrays
from downslope.api.fit import Fit
from downslope.api.linear import fit_passes, terms_of
from downslope.api.request import Request
from downslope.costs.losses import Objective
from downslope.descent.settings import Settings
from downslope.messages import InputError, Message
from downslope.results.assemble import Origin
from downslope.rows.running import FinishedPasses, RunningMoments
from downslope.rows.sources import RowsInMemory
from downslope.rows.sparse import is_sparse, sparse_slabs
from downslope.rows.sums import Precision

MOST_COLUMNS = 2000
"""The moments and their working copies then take several hundred megabytes."""


def with_chunk(running: RunningMoments | None, X: Any, y: Any, weights: Any, intercept: bool) -> RunningMoments:
    """The moments of the earlier rows and of these, whose values must be finite."""
    block = arrays.block_of(arrays.matrix(X), y, weights)
    width = block.numbers.shape[1]
    if width > MOST_COLUMNS:
        raise InputError("estimators.too_wide", count=width, limit=MOST_COLUMNS)
    running = running or RunningMoments.of_no_rows(terms_of(arrays.schema_of(width), 1, intercept))
    if running.terms.intercept != intercept:
        raise InputError("estimators.intercept_changed")
    with np.errstate(all="ignore"):
        for slab in sparse_slabs(block, expand=True) if is_sparse(X) else [block]:
            running = running.including(RowsInMemory([slab]))
    return running


def fit_moments(running: RunningMoments, objective: Objective, settings: Settings) -> Fit:
    """What `fit` gives on all the rows at once, without standard errors."""
    schema, start = arrays.schema_of(len(running.terms.names)), np.zeros(len(running.terms.fitted))
    origin = Origin(schema, 0, {}, (), lambda row: Message("fit.row", row=row))
    with np.errstate(all="ignore"):
        request = Request(objective, settings)
        return fit_passes(FinishedPasses(running), Precision.DOUBLED, request, start, lambda: origin)
