"""A fitted linear model: all that predicting needs."""

from dataclasses import dataclass

import numpy as np

from downslope.rows.basis import Basis
from downslope.rows.doubled import Doubled, Floats
from downslope.tables.schema import Block

_SLAB_VALUES = 2**17


@dataclass(frozen=True)
class LinearModel:
    basis: Basis
    point: Doubled
    """The coefficients in the basis."""
    cancels: bool
    """Whether terms cancel so far that float64 would lose digits of a prediction."""
    low: Floats
    high: Floats
    """The training range of each numeric column."""

    def predict(self, block: Block) -> Floats:
        return np.concatenate([self._predict(slab) for slab in self.slabs(block, len(self.basis.terms.dense))])

    def _predict(self, block: Block) -> Floats:
        basis = self.basis
        if self.cancels:
            scaled = (basis.combine_exactly(block, self.point) + basis.offsets[-1]).high
        else:
            scaled = basis.combine(block, self.point.high) + basis.offsets[-1]
        prediction: Floats = scaled / basis.scale[-1]
        return prediction

    def prediction_errors(self, block: Block, covariance_root: Floats) -> Floats:
        """The standard error of the fitted mean at each row."""
        slabs = self.slabs(block, len(covariance_root))
        lengths = [np.linalg.norm(self.basis.combine(slab, covariance_root), axis=1) for slab in slabs]
        errors: Floats = np.concatenate(lengths) / self.basis.scale[-1]
        return errors

    def outside_range(self, block: Block) -> Floats:
        """Rows × numeric columns: whether the value lies outside the training range."""
        return (block.numbers < self.low) | (block.numbers > self.high)

    @staticmethod
    def slabs(block: Block, width: int) -> list[Block]:
        rows = max(64, _SLAB_VALUES // width)
        return [block.take(slice(start, start + rows)) for start in range(0, len(block) or 1, rows)]
