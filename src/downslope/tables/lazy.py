"""What can be said of a Dask collection, and of a row's place in one, without importing Dask."""

from dataclasses import dataclass
from typing import Any

from downslope.messages import Message

PARTITION_ROWS = 1 << 32
"""A row's position is its partition's number times this, plus its place there. No pass is needed to number the rows."""


def is_lazy(source: object) -> bool:
    """Whether `source` is a Dask array, frame or series."""
    return hasattr(type(source), "npartitions") and hasattr(type(source), "ndim")


def is_lazy_frame(source: Any) -> bool:
    return is_lazy(source) and hasattr(type(source), "columns") and source.ndim == 2


def locate_in_partition(position: int) -> Message:
    partition, row = divmod(int(position), PARTITION_ROWS)
    return Message("cluster.row", row=row, partition=partition)


@dataclass(frozen=True)
class Partition:
    """One frame of a Dask frame. It is read as any frame is, but its rows are placed in the whole."""

    frame: Any
    number: int

    @property
    def columns(self) -> Any:
        return self.frame.columns
