"""Sums over one chunk of rows: the inner products of its terms, its target and its residual."""

from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from downslope.rows.basis import Basis
from downslope.rows.doubled import Doubled, Floats, inner_products, summed_exactly
from downslope.tables.schema import Block

TILED_UP_TO = 400
"""Up to this many terms the tiled kernel is faster than BLAS."""

_NARROW = 64
_SHORT_SUM = 256
_SLAB_VALUES = 2**17  # what NumPy works on at a time fits the second-level cache
_KERNEL_TYPES = {np.dtype(code) for code in "?bBhHiIlLqQfd"}


class Precision(Enum):
    SINGLE = "float32"
    DOUBLE = "float64"
    DOUBLED = "double-double"


@dataclass(frozen=True)
class Weighing:
    """What a pass needs besides the rows."""

    basis: Basis
    weight_scale: float
    """A power of two that brings the weights near 1."""
    compiled: bool

    def weights(self, block: Block) -> Floats | None:
        return None if block.weights is None else block.weights.astype(np.float64, copy=False) * self.weight_scale

    def uses_kernels(self, block: Block) -> bool:
        return self.compiled and self.basis.terms.is_plain and block.numbers.dtype in _KERNEL_TYPES


@dataclass(frozen=True)
class Sums:
    """The result of a pass over some rows. Adding two gives the result for both sets of rows."""

    parts: list[Any]
    """The dense products; then, for each category, their sums by level; then the weight of each pair of levels."""
    low: Floats
    high: Floats
    rows: int
    chain: int
    """The most roundings that any one sum has gone through."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            [mine + theirs for mine, theirs in zip(self.parts, other.parts, strict=True)],
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.rows + other.rows,
            max(self.chain, other.chain) + 1,
        )


def column_ranges(block: Block) -> tuple[Floats, Floats]:
    """The least and greatest value of each numeric column, and then of the target."""
    # NumPy is slow along the short axis of a few columns, so those are turned first.
    turn = block.numbers.shape[1] < 32 and _rows_lie_together(block)
    lines = np.ascontiguousarray(block.numbers.T) if turn else block.numbers.T
    low, high = np.empty((2, len(lines) + 1))
    low[:-1], low[-1], high[:-1], high[-1] = (
        lines.min(axis=1),
        block.target.min(),
        lines.max(axis=1),
        block.target.max(),
    )
    return low, high


def slabs(block: Block, width: int) -> list[Block]:
    """Pieces small enough that `width` numbers for each row stay in the cache."""
    rows = max(64, _SLAB_VALUES // width)
    return [block.take(slice(start, start + rows)) for start in range(0, len(block) or 1, rows)]


def _over_slabs(task: Any, block: Block, rows: int) -> Any:
    """The sum of `task` over slabs of at most `rows` rows, added in pairs."""
    if len(block) <= rows:
        return task(block)
    middle = -(-len(block) // (2 * rows)) * rows
    return _over_slabs(task, block.take(slice(middle)), rows) + _over_slabs(task, block.take(slice(middle, None)), rows)


def _slab_rows(size: int) -> int:
    """Wide products need many rows at a time, to repay the adding up of their large results."""
    return _SLAB_VALUES // size // _SHORT_SUM * _SHORT_SUM if size <= _NARROW else min(max(4 * size, 512), 4096)


def _by_level(codes: Any, count: int, values: Floats) -> Floats:
    return np.stack([np.bincount(codes, column, count) for column in values.T], axis=1)


def _level_sums(block: Block, basis: Basis, weighted: Doubled) -> list[Doubled]:
    """A category's terms are 0 or 1, so their products are sums by level. No dummy column is ever built."""
    codes, counts = block.codes.T.astype(np.intp), [len(places) for places in basis.terms.levels]
    return [summed_exactly(partial(_by_level, *category), weighted) for category in zip(codes, counts, strict=True)]


def _pair_weights(block: Block, weighing: Weighing) -> list[Doubled]:
    """For each pair of categories, the weight of the rows that have each pair of levels."""
    codes, counts = block.codes.T.astype(np.intp), [len(places) for places in weighing.basis.terms.levels]
    weights, tables = weighing.weights(block), []
    for a, b in combinations(range(len(counts)), 2):
        add_up = partial(np.bincount, codes[a] * counts[b] + codes[b], minlength=counts[a] * counts[b])
        tables.append(Doubled(add_up()) if weights is None else summed_exactly(add_up, Doubled(weights)))
    return tables


def _lines(block: Block, weighing: Weighing, theta: Floats) -> Floats:
    """Terms × rows: [1, dense terms…, target, residual]."""
    basis = weighing.basis
    lines = basis.dense_terms(block)
    lines[-1] = sum(basis.level_effects(block, theta), theta[basis.terms.dense] @ lines[:-2]) - lines[-2]
    return lines


def _gram(lines: Floats) -> tuple[Floats, int]:
    """lines · linesᵀ, and the length of its longest sum."""
    size, count = lines.shape
    if size > _NARROW:
        return lines @ lines.T, count
    whole = count - count % _SHORT_SUM
    pieces, rest = lines[:, :whole].reshape(size, -1, _SHORT_SUM).transpose(1, 0, 2), lines[:, whole:]
    # BLAS's symmetric product is slow on so few lines. Leaving the last line out makes NumPy use the general one.
    gram = np.zeros((size, size))
    gram[:-1], gram[-1, -1] = (pieces[:, :-1] @ pieces.transpose(0, 2, 1)).sum(axis=0), np.sum(lines[-1, :whole] ** 2)
    return np.triu(gram) + np.triu(gram, 1).T + rest @ rest.T, _SHORT_SUM + len(pieces) + 1


def _numpy_moments(weighing: Weighing, theta: Floats, slab: Block) -> Sums:
    lines, weights, by_level = _lines(slab, weighing, theta), weighing.weights(slab), []
    if weighing.basis.terms.levels:
        by_level = _level_sums(slab, weighing.basis, Doubled((lines if weights is None else lines * weights).T))
    if weights is not None:
        lines *= np.sqrt(weights)
    gram, chain = _gram(lines)
    return Sums([gram, *(sums.high for sums in by_level)], *column_ranges(slab), len(slab), chain)


def _exact_moments(weighing: Weighing, slab: Block) -> Sums:
    lines, weights = weighing.basis.exact_dense_terms(slab).T, weighing.weights(slab)
    weighted = lines if weights is None else lines * weights[:, None]
    if weights is not None:
        # Slices are cut to each column's largest entry, so both factors must carry a like share of a row's weight.
        balance = np.ldexp(1.0, np.frexp(weights)[1] // 2)[:, None]
        gram = inner_products(lines.scaled(balance), weighted.scaled(1 / balance))
    else:
        gram = inner_products(lines, lines)
    return Sums([gram, *_level_sums(slab, weighing.basis, weighted)], *column_ranges(slab), len(slab), 0)


def _kernel_arguments(block: Block, weighing: Weighing, theta: Floats) -> list[Any]:
    weights = weighing.weights(block)
    roots = np.empty(0) if weights is None else np.sqrt(weights)
    X, y = block.numbers.view(), np.ascontiguousarray(block.target, dtype=np.float64).reshape(-1, 1)
    X.flags.writeable = y.flags.writeable = False  # one compiled version then serves writable and read-only input
    return [X, y, roots, weighing.basis.shift, weighing.basis.scale, theta]


def _rows_lie_together(block: Block) -> bool:
    row_stride, column_stride = block.numbers.strides
    return abs(column_stride) <= abs(row_stride)


def _tiled_moments(weighing: Weighing, theta: Floats, block: Block) -> Sums:
    from downslope.rows import kernels

    size, (ranges, lines) = len(theta) + 2, kernels.workspace(len(theta) - 1)
    parts = np.zeros((-(-len(block) // kernels.GROUP), len(lines), len(lines)))
    kernels.tiled_gram(*_kernel_arguments(block, weighing, theta), ranges, lines, parts)
    upper = np.triu(parts.sum(axis=0)[:size, :size])
    gram = upper + np.triu(upper, 1).T
    return Sums([gram], *kernels.ends_of(ranges), len(block), kernels.CHAIN + len(parts))


def _blas_moments(weighing: Weighing, theta: Floats, precision: Precision, block: Block) -> Sums:
    from downslope.rows import kernels

    arguments, size = _kernel_arguments(block, weighing, theta), len(theta) + 2
    if _rows_lie_together(block):
        low, high = np.full(len(theta), np.inf), np.full(len(theta), -np.inf)
        kernels.fill_by_rows(*arguments, low, high, rows := np.empty((len(block), size), precision.value))
    else:
        ranges, work = kernels.empty_ranges(len(theta)), kernels.column_work(len(block))
        rows = np.empty((work.shape[1], size), precision.value, order="F")
        kernels.fill_by_columns(*arguments, ranges, work, rows.T)
        low, high = kernels.ends_of(ranges)
    # The cost and R² rest on the total weight and the target's moments, so those are kept in float64 as well.
    weights, target = weighing.weights(block), weighing.basis.scaled_target(block)
    pair = np.array([np.ones(len(block)), target])
    return Sums(
        [rows.T @ rows, (pair if weights is None else pair * weights) @ pair.T], low, high, len(block), len(block)
    )


def moment_sums(weighing: Weighing, theta: Floats, precision: Precision, chunk: Block) -> Sums:
    """All weighted products of [terms…, target, residual at θ]. In double-double there is no residual."""
    size = len(weighing.basis.terms.dense) + 2
    if precision is Precision.DOUBLED:
        sums: Sums = _over_slabs(partial(_exact_moments, weighing), chunk, 1024 * max(1, 32 // size))
    elif weighing.uses_kernels(chunk) and size <= TILED_UP_TO and precision is Precision.DOUBLE:
        sums = _tiled_moments(weighing, theta, chunk)
    elif weighing.uses_kernels(chunk):
        rows = _slab_rows(size) * (2 if precision is Precision.SINGLE else 1)
        sums = _over_slabs(partial(_blas_moments, weighing, theta, precision), chunk, rows)
    else:
        sums = _over_slabs(partial(_numpy_moments, weighing, theta), chunk, _slab_rows(size))
    pairs = [table if precision is Precision.DOUBLED else table.high for table in _pair_weights(chunk, weighing)]
    return Sums(sums.parts + pairs, sums.low, sums.high, sums.rows, sums.chain)


def _numpy_gradient(weighing: Weighing, theta: Floats, slab: Block) -> Floats:
    lines, weights, terms = _lines(slab, weighing, theta), weighing.weights(slab), weighing.basis.terms
    pull = lines[-1] if weights is None else lines[-1] * weights
    products = (lines * pull).sum(axis=1)  # NumPy adds along a line in pairs
    sums = np.zeros(terms.size + 1)
    sums[terms.dense] = products[:-2]
    for places, by_level in zip(terms.levels, _level_sums(slab, weighing.basis, Doubled(pull[:, None])), strict=True):
        sums[places] = by_level.high[:, 0]
    sums[-1] = products[-1]  # written last, over whatever the baselines left there
    return sums


def gradient_sums(weighing: Weighing, theta: Floats, chunk: Block) -> Floats:
    """The weighted products of the residual at θ with [terms…, residual]."""
    if not weighing.uses_kernels(chunk):
        rows = max(_SHORT_SUM, _SLAB_VALUES // len(weighing.basis.terms.dense))
        total: Floats = _over_slabs(partial(_numpy_gradient, weighing, theta), chunk, rows)
        return total
    from downslope.rows import kernels

    by_block = np.zeros((-(-len(chunk) // kernels.BLOCK), len(theta) + 1))
    arguments = _kernel_arguments(chunk, weighing, theta)
    if len(theta) <= _NARROW:
        kernels.gradient_by_blocks(*arguments, *kernels.workspace(len(theta) - 1), by_block)
    elif _rows_lie_together(chunk):
        kernels.gradient_by_rows(*arguments, by_block)
    else:
        kernels.gradient_by_columns(*arguments, kernels.column_work(len(chunk)), by_block)
    sums: Floats = np.ascontiguousarray(by_block.T).sum(axis=1)
    return sums


def predictions(weighing: Weighing, theta: Floats, chunk: Block) -> Floats:
    """Z·θ."""
    basis = weighing.basis
    if not weighing.uses_kernels(chunk):
        return np.concatenate([basis.combine(slab, theta) for slab in slabs(chunk, len(basis.terms.dense))])
    from downslope.rows import kernels

    against_zero = replace(chunk, target=np.full(len(chunk), basis.shift[-1]), weights=None)
    arguments, out = _kernel_arguments(against_zero, weighing, theta), np.empty(len(chunk))
    kernels.combine(*arguments, *kernels.workspace(len(theta) - 1), out)
    return out
