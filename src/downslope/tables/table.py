"""A clean CSV file of numbers, as blocks."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from downslope.messages import Message
from downslope.tables.schema import Block, Column, Schema


class Table:
    in_memory = True

    def __init__(self, source: Any, target: Any, features: Sequence[str] | None, exclude: Any, weights: Any) -> None:
        self._path = source[0] if isinstance(source, list | tuple) else source
        frame = pl.read_csv(self._path, glob=False, infer_schema_length=None)
        target = target or frame.columns[-1]
        names = features or [name for name in frame.columns if name not in (target, weights, *exclude)]
        self.schema = Schema(tuple(Column(name) for name in names), Column(target), weights)
        values = frame.select(*names, target, *([weights] if weights else [])).cast(pl.Float64).to_numpy()
        rows, n = np.flatnonzero(np.isfinite(values).all(axis=1)), len(names)
        used, codes = np.asfortranarray(values[rows]), np.empty((len(rows), 0), np.int32)
        self._block = Block(used[:, :n], codes, used[:, n], used[:, n + 1] if weights else None, rows)
        self.rows_used, self.rows_dropped = len(rows), len(values) - len(rows)
        self.left_out: dict[str, Message] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def blocks(self) -> Iterator[Block]:
        yield self._block

    def notes(self) -> list[Message]:
        return []

    def locate(self, position: int) -> Message:
        return Message("tables.line", line=position + 2, file=self._path)
