"""What a table is to the layers above: a schema, and blocks of rows encoded by it."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Column:
    """A column that a model uses. A date is read as a number; a category as an index into its sorted `levels`."""

    name: str
    kind: Literal["number", "date", "category"] = "number"
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Schema:
    """All that is needed to encode another table as the training table was encoded."""

    features: tuple[Column, ...]
    target: Column
    weights: str | None = None
    na: tuple[str, ...] = ()


@dataclass(frozen=True)
class Block:
    """Some rows of a table."""

    numbers: NDArray[Any]
    """Rows × the features that are numbers or dates, in the schema's order."""
    codes: NDArray[np.int32]
    """Rows × the features that are categories, in the schema's order."""
    target: NDArray[Any]
    weights: NDArray[Any] | None
    positions: NDArray[np.int64] | range
    """Each row's place among the source's data rows, from 0."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: slice | NDArray[np.intp]) -> Self:
        """The chosen rows: a view for a slice, a copy for indices."""
        positions = self.positions
        if isinstance(rows, slice):
            positions = positions[rows]
        else:
            positions = positions.start + positions.step * rows if isinstance(positions, range) else positions[rows]
        weights = None if self.weights is None else self.weights[rows]
        return type(self)(self.numbers[rows], self.codes[rows], self.target[rows], weights, positions)
