"""Arrays as a block of rows, checked and never copied."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from downslope.messages import InputError
from downslope.tables.schema import Block, Column, Schema


def _real_array(name: str, values: Any) -> NDArray[Any]:
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise InputError("fit.masked", name=name)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biuf":
            return array
        if array.dtype.kind == "O":
            return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError("fit.not_numbers", name=name)


def matrix(X: Any) -> NDArray[Any]:
    array = _real_array("X", X)
    if array.ndim not in (1, 2):
        raise InputError("fit.bad_matrix", shape=str(array.shape))
    return array[:, None] if array.ndim == 1 else array


def vector(name: str, values: Any, rows: int) -> NDArray[Any]:
    array = _real_array(name, values)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError("fit.bad_vector", name=name, shape=str(array.shape), rows=rows)
    return array if array.ndim == 1 else array[:, 0]


def _checked_weights(weights: Any, rows: int) -> NDArray[Any]:
    values = vector("weights", weights, rows)
    if rows and not (values.min() >= 0 and np.isfinite(values.max())):
        row = int(np.argmax(~(values >= 0) | np.isinf(values)))
        raise InputError("fit.bad_weight", row=row, value=float(values[row]))
    return values


def block_of(X: NDArray[Any], y: Any, weights: Any = None) -> Block:
    rows = X.shape[0]
    target = np.zeros(rows) if y is None else vector("y", y, rows)
    checked = None if weights is None else _checked_weights(weights, rows)
    return Block(X, np.empty((rows, 0), np.int32), target, checked, range(rows))


def schema_of(width: int) -> Schema:
    return Schema(tuple(Column(f"x{place}") for place in range(1, width + 1)), Column("y"))
