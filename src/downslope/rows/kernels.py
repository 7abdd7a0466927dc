"""Compiled passes over dense rows. Each reads X once, in whatever order and type it has, and never copies it.

A row becomes the line [1, terms…, target, residual], centred, scaled and multiplied by the root of its weight.
`shift`, `scale`, `low` and `high` have an entry for each column and then the target. `roots` is empty when the rows
have no weights. `sums.py` does the same in NumPy, and is the oracle for these.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK = 256
"""Rows that are held in the nearest cache, and summed, at a time."""
GROUP = 32 * BLOCK
"""Sums are passed on after this many rows, to keep each chain of roundings short."""
CHAIN = BLOCK + GROUP // BLOCK + 1
_TILE = 4


def _kernel(*freedoms: str) -> Callable[[Function], Function]:
    """Blanket `fastmath` would assume that NaN never occurs, so each loop is given only the freedoms that it needs."""
    flags = {"contract", *freedoms}
    return cast(Callable[[Function], Function], numba.njit(nogil=True, cache=True, fastmath=flags, error_model="numpy"))


@_kernel("nnan", "nsz", "reassoc")
def _widen(low: Any, high: Any, j: int, line: Any, count: int) -> None:
    least, most = line[0], line[0]
    for i in range(count):
        least = least if least < line[i] else line[i]
        most = most if most > line[i] else line[i]
    low[j], high[j] = min(low[j], least), max(high[j], most)


@_kernel("reassoc")
def _dot(a: Any, b: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@_kernel()
def fill_by_columns(
    X: Any, y: Any, roots: Any, shift: Any, scale: Any, theta: Any, low: Any, high: Any, Z: Any
) -> None:
    """Fill Z, which is terms × rows."""
    count, n = X.shape
    work = np.empty((3, count))
    line, root, residual = work[0], work[1], work[2]
    for i in range(count):
        root[i] = roots[i] if len(roots) else 1.0
        Z[0, i] = root[i]
        residual[i] = theta[0] * root[i]
    for j in range(n + 1):
        if j < n:
            for i in range(count):
                line[i] = X[i, j]
        else:
            for i in range(count):
                line[i] = y[i]
        _widen(low, high, j, line, count)
        centre, factor, slope, out = shift[j], scale[j], theta[j + 1] if j < n else -1.0, Z[j + 1]
        for i in range(count):
            z = (line[i] - centre) * factor * root[i]
            out[i] = z
            residual[i] += slope * z
    for i in range(count):
        Z[n + 2, i] = residual[i]


@_kernel("reassoc")
def _add_tile(Z: Any, j: int, k: int, count: int, gram: Any) -> None:
    """Sixteen inner products at once: eight loads feed sixteen multiply-adds, whose sums stay in registers."""
    a0, a1, a2, a3, b0, b1, b2, b3 = Z[j], Z[j + 1], Z[j + 2], Z[j + 3], Z[k], Z[k + 1], Z[k + 2], Z[k + 3]
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for i in range(count):
        s00, s01, s02, s03 = s00 + a0[i] * b0[i], s01 + a0[i] * b1[i], s02 + a0[i] * b2[i], s03 + a0[i] * b3[i]
        s10, s11, s12, s13 = s10 + a1[i] * b0[i], s11 + a1[i] * b1[i], s12 + a1[i] * b2[i], s13 + a1[i] * b3[i]
        s20, s21, s22, s23 = s20 + a2[i] * b0[i], s21 + a2[i] * b1[i], s22 + a2[i] * b2[i], s23 + a2[i] * b3[i]
        s30, s31, s32, s33 = s30 + a3[i] * b0[i], s31 + a3[i] * b1[i], s32 + a3[i] * b2[i], s33 + a3[i] * b3[i]
    sums = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
    for index in range(_TILE * _TILE):
        gram[j + index // _TILE, k + index % _TILE] += sums[index]


@_kernel()
def narrow_gram(X: Any, y: Any, roots: Any, shift: Any, scale: Any, theta: Any, low: Any, high: Any, gram: Any) -> None:
    """Add ZᵀZ to `gram`. For few columns, where a call to BLAS for each block would cost more than the arithmetic."""
    size = len(gram)
    padded = size + -size % _TILE
    Z = np.zeros((padded, BLOCK + 8))  # the slack keeps the lines off each other's cache sets
    for first in range(0, len(X), GROUP):
        part = np.zeros((padded, padded))
        for start in range(first, min(first + GROUP, len(X)), BLOCK):
            stop = min(start + BLOCK, len(X))
            fill_by_columns(X[start:stop], y[start:stop], roots[start:stop], shift, scale, theta, low, high, Z)
            for j in range(0, padded, _TILE):
                for k in range(j, padded, _TILE):
                    _add_tile(Z, j, k, stop - start, part)
        for j in range(size):
            for k in range(size):
                gram[j, k] += part[min(j, k), max(j, k)]


@_kernel("reassoc")
def _residual(x: Any, y: float, shift: Any, slopes: Any, constant: float) -> float:
    total = 0.0
    for j in range(len(x)):
        total += _centred(x[j], shift[j]) * slopes[j]
    return total + (constant - y)


@_kernel()
def _centred(value: float, shift: float) -> float:
    """Compiled apart, so that no reassociation can move the subtraction."""
    return value - shift


@_kernel()
def fill_by_rows(X: Any, y: Any, roots: Any, shift: Any, scale: Any, theta: Any, low: Any, high: Any, Z: Any) -> None:
    """Fill Z, which is rows × terms."""
    n = X.shape[1]
    slopes = theta[1:] * scale[:n]
    for i in range(len(X)):
        x, out, root = X[i], Z[i, 1:], roots[i] if len(roots) else 1.0
        for j in range(n):
            value = np.float64(x[j])
            out[j] = (value - shift[j]) * scale[j] * root
            low[j] = value if value < low[j] else low[j]
            high[j] = value if value > high[j] else high[j]
        low[n], high[n] = min(low[n], y[i]), max(high[n], y[i])
        target = (y[i] - shift[n]) * scale[n]
        Z[i, 0], out[n], out[n + 1] = root, target * root, _residual(x, target, shift, slopes, theta[0]) * root


@_kernel()
def gradient_by_rows(X: Any, y: Any, roots: Any, shift: Any, scale: Any, theta: Any, sums: Any) -> None:
    """Add to each row of `sums` the products of the residual with [1, terms…, residual] over one block of rows."""
    n = X.shape[1]
    slopes = theta[1:] * scale[:n]
    for i in range(len(X)):
        x, out = X[i], sums[i // BLOCK, 1:]
        residual = _residual(x, (y[i] - shift[n]) * scale[n], shift, slopes, theta[0])
        pull = residual * roots[i] ** 2 if len(roots) else residual
        for j in range(n):
            out[j] += (x[j] - shift[j]) * scale[j] * pull
        sums[i // BLOCK, 0] += pull
        out[n] += pull * residual


@_kernel()
def gradient_by_columns(X: Any, y: Any, roots: Any, shift: Any, scale: Any, theta: Any, sums: Any) -> None:
    """As `gradient_by_rows`, for few columns or column-major X."""
    n = X.shape[1]
    Z, unused = np.empty((n + 3, BLOCK + 8)), np.zeros(n + 1)
    for start in range(0, len(X), BLOCK):
        stop, out = min(start + BLOCK, len(X)), sums[start // BLOCK]
        fill_by_columns(X[start:stop], y[start:stop], roots[start:stop], shift, scale, theta, unused, unused, Z)
        for j in range(n + 2):
            out[j] = _dot(Z[j if j <= n else n + 2], Z[n + 2], stop - start)
