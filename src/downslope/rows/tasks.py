"""What a pass can compute for one chunk of rows, by the kernels where they apply and otherwise by NumPy."""

from dataclasses import replace

import numpy as np

from downslope.rows import numpy_sums
from downslope.rows.doubled import Floats
from downslope.rows.sums import Precision, Sums, Weighing
from downslope.tables.schema import Block

_KERNEL_TYPES = {np.dtype(code) for code in "?bBhHiIlLqQfd"}


def _suits_kernels(weighing: Weighing, chunk: Block) -> bool:
    """Only then is Numba imported."""
    return weighing.compiled and weighing.basis.terms.is_plain and chunk.numbers.dtype in _KERNEL_TYPES


def moment_sums(weighing: Weighing, theta: Floats, precision: Precision, chunk: Block) -> Sums:
    """All weighted products of [terms…, target, residual at θ]. In double-double there is no residual."""
    is_exact = precision is Precision.DOUBLED
    if not is_exact and _suits_kernels(weighing, chunk):
        from downslope.rows import compiled_sums

        return compiled_sums.moments(weighing, theta, precision, chunk)
    sums = numpy_sums.exact_moments(weighing, chunk) if is_exact else numpy_sums.moments(weighing, theta, chunk)
    if len(weighing.basis.terms.levels) < 2:
        return sums
    pairs = [table if is_exact else table.high for table in numpy_sums.pair_weights(weighing, chunk)]
    return replace(sums, parts=sums.parts + pairs)


def gradient_sums(weighing: Weighing, theta: Floats, chunk: Block) -> Floats:
    """The weighted products of the residual at θ with [terms…, residual]."""
    if not _suits_kernels(weighing, chunk):
        return numpy_sums.gradient(weighing, theta, chunk)
    from downslope.rows import compiled_sums

    return compiled_sums.gradient(weighing, theta, chunk)


def predictions(weighing: Weighing, theta: Floats, chunk: Block) -> Floats:
    """Z·θ."""
    if not _suits_kernels(weighing, chunk):
        return numpy_sums.predictions(weighing, theta, chunk)
    from downslope.rows import compiled_sums

    return compiled_sums.predictions(weighing, theta, chunk)
