"""SciPy sparse rows. The matrix is never made dense, and is centred only implicitly."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from downslope.messages import InputError
from downslope.rows.basis import Basis
from downslope.rows.doubled import Floats
from downslope.rows.passes import Marginals
from downslope.rows.sources import COMPILE_FROM_VALUES, Presence, Rows, RowsInMemory, check_finite
from downslope.rows.terms import Indices, Terms
from downslope.rows.threads import map_in_order
from downslope.tables.schema import Block

NARROW_UP_TO = 2000

_PARTS = 8
_SLAB_VALUES = 2**19


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr") and hasattr(X, "nnz")


def expanded(block: Block) -> Block:
    """A few rows of a sparse block, with their zeros written out."""
    X: Any = block.numbers
    numbers = np.zeros(X.shape)
    numbers[np.repeat(np.arange(len(block)), np.diff(X.indptr)), X.indices] = X.data
    return replace(block, numbers=numbers)


def check_stored_values(block: Block, names: list[str]) -> None:
    X: Any = block.numbers
    rows = np.searchsorted(X.indptr, np.flatnonzero(~np.isfinite(X.data)), "right") - 1
    for row in np.union1d(rows, np.flatnonzero(~np.isfinite(block.target)))[:1]:
        check_finite(expanded(block.take(slice(row, row + 1))), names)


class SparseRows(Rows):
    """With few columns the passes for dense rows serve, on a cache's worth of rows at a time."""

    count: int

    def __init__(self, block: Block) -> None:
        self._block, (self.count, columns) = block, block.numbers.shape
        self.is_wide = columns > NARROW_UP_TO or (columns > 100 and self.count * columns**2 > 5e10)
        """Whether the full moments, which bring an error bound and standard errors, would take too long."""
        self.compiled = (block.numbers.size if self.is_wide else self.count * columns) >= COMPILE_FROM_VALUES

    def blocks(self) -> Iterator[Block]:
        return sparse_slabs(self._block, expand=not self.is_wide)

    def preview(self, size: int) -> Block:
        sample = self.sample(size)
        return sample if len(sample) else self.first_chunk()

    def sample(self, size: int) -> Block:
        return self.present(expanded(RowsInMemory([self._block]).sample(size)))

    def weighted_block(self) -> Block:
        """All the rows, with a weight of 0 for those that are not kept."""
        block, keep = self._block, self.present.keep
        return (
            replace(block, weights=keep(block) * (1.0 if block.weights is None else block.weights)) if keep else block
        )


def sparse_slabs(block: Block, expand: bool) -> Iterator[Block]:
    rows = max(256, _SLAB_VALUES // (block.numbers.shape[1] + 1)) if expand else _SLAB_VALUES
    slabs = (block.take(slice(start, start + rows)) for start in range(0, len(block) or 1, rows))
    return map(expanded, slabs) if expand else slabs


class WideSparseRows:
    """Many columns: only products with a vector. Vectors have an entry for each term of `basis`."""

    X: Any

    def __init__(self, block: Block, terms: Terms, threads: int, labels: bool) -> None:
        self.X = cast(Any, block.numbers)
        self.compiled = self.X.nnz >= COMPILE_FROM_VALUES
        self.threads, count = threads, _PARTS if self.compiled else 1
        self.parts = list(pairwise(len(block) * part // count for part in range(count + 1)))
        if block.weights is not None and not block.weights.any():
            raise InputError("fit.no_rows")
        self.weights = np.ones(len(block)) if block.weights is None else block.weights / block.weights.max()
        present = self.weights > 0
        target = np.where(present, block.target, 0).astype(np.float64)

        sums, weight, rows = self._column_sums(self.weights), float(self.weights.sum()), int(present.sum())
        if not (np.isfinite(sums[1]).all() and np.isfinite(target).all()):
            check_stored_values(Presence()(block), terms.names)
            raise InputError("fit.out_of_range")
        has_zero = sums[3] < rows
        low = np.append(np.where(has_zero, np.minimum(sums[4], 0), sums[4]), target[present].min())
        high = np.append(np.where(has_zero, np.maximum(sums[5], 0), sums[5]), target[present].max())
        # Only a column with no zeros can be shifted and stay as sparse; only such a one can have a large offset.
        means = np.append(np.where(has_zero, 0, sums[1]), self.weights @ target) / weight
        self.basis = Basis.around(terms, means, low, high)
        self.basis = self.basis.with_plain_target() if labels else self.basis
        self._shift, self._scale = self.basis.shift[:-1], self.basis.scale[:-1]
        if self._shift.any() or np.abs(np.log2(self._scale)).max() > 200 or not present.all():
            values = (self.X.data - self._shift[self.X.indices]) * self._scale[self.X.indices]
            values[np.repeat(~present, np.diff(self.X.indptr))] = 0
            self.X, self._scale = (
                type(self.X)((values, self.X.indices, self.X.indptr), self.X.shape),
                np.ones(terms.size - 1),
            )
            sums = self._column_sums(self.weights)
        self.target = self.basis.scaled_target(replace(block, target=target)) * present
        means = np.array([weight, *sums[1] * self._scale, self.weights @ self.target]) / weight
        squares = np.array([weight, *sums[2] * self._scale**2, self.weights @ self.target**2]) / weight
        spreads = np.sqrt(np.maximum(squares - means**2, 0)) * np.append(False, high > low)
        self.marginals = Marginals(means, np.sqrt(squares), spreads, weight, rows, low, high)

    def _arrays(self) -> tuple[Any, Any, Any]:
        starts, columns = (index.view(f"u{index.itemsize}") for index in (self.X.indptr, self.X.indices))
        return starts, columns, self.X.data

    def map(self, task: Callable[[int, int], Any]) -> list[Any]:
        """`task(start, stop)` for each part. The parts do not depend on the number of threads."""
        return list(map_in_order(lambda part: task(*part), self.parts, self.threads if self.compiled else 1))

    def _column_sums(self, weights: Floats) -> Floats:
        """As the kernel of that name, with a row for each of its results."""
        empty = np.tile([0, 0, 0, 0, np.inf, -np.inf], (self.X.shape[1], 1))
        if not self.compiled:
            each = np.repeat(weights, np.diff(self.X.indptr))
            columns, values, each = self.X.indices[each > 0], self.X.data[each > 0].astype(float), each[each > 0]
            for place, terms in enumerate((each, each * values, each * values * values, None)):
                empty[:, place] = np.bincount(columns, terms, len(empty))
            np.minimum.at(empty[:, 4], columns, values)
            np.maximum.at(empty[:, 5], columns, values)
            return empty.T
        from downslope.rows import sparse_kernels

        def part_sums(start: int, stop: int) -> Floats:
            sparse_kernels.column_sums(*self._arrays(), start, stop, weights, out := empty.copy())
            return out

        parts = np.array(self.map(part_sums))
        return np.vstack([parts[:, :, :4].sum(axis=0).T, parts[:, :, 4].min(axis=0), parts[:, :, 5].max(axis=0)])

    def squares(self, weights: Floats) -> tuple[Floats, Floats]:
        """Σw·z and Σw·z² for each term."""
        sums = self._column_sums(weights)
        return np.append(weights.sum(), sums[1] * self._scale), np.append(weights.sum(), sums[2] * self._scale**2)

    def times(self, theta: Floats, start: int, stop: int) -> Floats:
        """Z·θ for one part."""
        if not self.compiled:
            return self.X @ (theta[1:] * self._scale) + theta[0]  # type: ignore[no-any-return]
        from downslope.rows import sparse_kernels

        return sparse_kernels.times(*self._arrays(), start, stop, theta[1:] * self._scale) + theta[0]  # type: ignore[no-any-return]

    def gram(self, weights: Floats, places: Indices) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Zᵀ·diag(weights)·Z among a few terms, of which the first is the constant; and a sparse product with it."""
        columns, scale = self.X[:, places[1:] - 1].astype(np.float64), np.append(1, self._scale[places[1:] - 1])
        gram = np.empty((len(places), len(places)))
        gram[1:, 1:] = (columns.T @ columns.multiply(weights[:, None])).toarray()
        gram[0] = gram[:, 0] = np.append(weights.sum(), weights @ columns)
        transposed = columns.T.tocsr()

        def product(vector: Floats) -> Floats:
            pull = weights * (columns @ (vector[1:] * scale[1:]) + vector[0])
            return np.append(pull.sum(), transposed @ pull * scale[1:])

        return gram * np.outer(scale, scale), product

    def absolute_times(self, theta: Floats) -> Floats:
        """|Z|·|θ|."""
        sizes: Floats = abs(self.X) @ np.abs(theta[1:] * self._scale) + abs(theta[0])
        return sizes

    def transposed_times(self, pull: Floats, start: int, stop: int) -> Floats:
        """Zᵀ·pull for one part."""
        if not self.compiled:
            return np.append(pull.sum(), pull @ self.X * self._scale)
        from downslope.rows import sparse_kernels

        sparse_kernels.transposed_times(*self._arrays(), start, stop, pull, out := np.zeros(len(self._scale)))
        return np.append(pull.sum(), out * self._scale)

    def gram_times(self, weights: Floats, vector: Floats) -> Floats:
        """Zᵀ·diag(weights)·Z·vector, in one pass."""
        if not self.compiled:
            return self.transposed_times(weights * self.times(vector, *self.parts[0]), *self.parts[0])
        from downslope.rows import sparse_kernels

        slopes = vector[1:] * self._scale

        def product(start: int, stop: int) -> Floats:
            out = np.zeros(len(vector))
            out[0] = sparse_kernels.gram_times(*self._arrays(), start, stop, weights, slopes, vector[0], out[1:])
            return out

        total: Floats = np.sum(self.map(product), axis=0)
        total[1:] *= self._scale
        return total
