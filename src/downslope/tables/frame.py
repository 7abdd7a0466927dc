"""A pandas, Polars or Arrow frame, read as Polars columns."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError
from downslope.tables.columnar import TEXT_TYPES, Columnar
from downslope.tables.part import Expected

_PLAIN = (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8)


class Frame(Columnar):
    """The frame's columns, followed by `extras`: arrays as long as it is."""

    file = None

    def __init__(self, frame: Any, extras: Mapping[str, Any], expected: Expected, is_whole: bool) -> None:
        """Unless it `is_whole` it is one partition of many, and its last rows close nothing."""
        self._is_pandas = hasattr(frame, "iloc") and hasattr(frame, "to_numpy")
        frame = frame if self._is_pandas else _as_polars(frame)
        self._frame: Any = frame
        self._types = list(frame.dtypes)
        self.header = [*map(str, frame.columns), *extras]
        self.height = len(frame)
        self.expected = expected
        self._converted = {
            index: _from_array(values, name, self.height)
            for index, (name, values) in enumerate(extras.items(), len(self._types))
        }
        self.plain = {index for index, kind in enumerate(self._types) if _is_plain(kind)}
        """The columns that are stored as floats or integers."""
        has_row_names = self._is_pandas and frame.index.nlevels == 1 and _is_text(frame.index.dtype)
        hidden = [self.width] if has_row_names else []
        self.stored = [*hidden, *range(len(self._types))]
        texts = [index for index, kind in enumerate(self._types) if index not in self.plain and _is_text(kind)]
        self.texts = [*texts, *hidden] if is_whole else []

    def read(self, start: int, rows: int, indices: Collection[int]) -> list[pl.Series]:
        for index in indices:
            if index not in self._converted:
                self._converted[index] = self._column(self._frame, index)
        return [self._converted[index].slice(start, rows) for index in indices]

    def tail(self, rows: int, indices: Collection[int]) -> list[pl.Series]:
        """This spares converting a whole column that the fit may not use."""
        last = self._frame.tail(rows)
        return [self._column(last, index) for index in indices]

    def matrix(self, indices: list[int]) -> NDArray[Any]:
        """Some `plain` columns as one array of floats, which may be the frame's own memory."""
        frame = self._frame
        is_single = all(self._types[index] == (np.float32 if self._is_pandas else pl.Float32) for index in indices)
        if not self._is_pandas:
            kind = pl.Float32 if is_single else pl.Float64
            return pl.DataFrame({str(index): frame.to_series(index).cast(kind) for index in indices}).to_numpy()
        if indices != list(range(self.width)):
            run = range(indices[0], indices[-1] + 1)
            # pandas gives a view for a slice, and may copy for a list.
            frame = frame.iloc[:, slice(run.start, run.stop) if indices == list(run) else indices]
        return np.asarray(frame.to_numpy(np.float32 if is_single else np.float64))

    def _column(self, frame: Any, index: int) -> pl.Series:
        if self._is_pandas:
            return _from_pandas(frame.index.to_series() if index == self.width else frame.iloc[:, index])
        # Polars would take a name such as "*" or "^a$" for a pattern.
        column: pl.Series = frame.to_series(index).alias("")
        return column


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.LazyFrame):
        return frame.collect()
    if isinstance(frame, pl.DataFrame):
        return frame
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError("tables.not_a_table", kind=type(frame).__name__)
    try:
        return pl.DataFrame(frame)
    except pl.exceptions.PolarsError as error:
        raise InputError("tables.unreadable", file=type(frame).__name__, reason=str(error)) from None


def _is_text(kind: Any) -> bool:
    return kind in TEXT_TYPES if isinstance(kind, pl.DataType) else kind.kind in "OU"


def _is_plain(kind: Any) -> bool:
    return kind.kind in "fiu" if isinstance(kind, np.dtype) else isinstance(kind, pl.DataType) and kind in _PLAIN


def _from_array(values: Any, name: str, height: int) -> pl.Series:
    shape = np.shape(values)
    if shape not in ((height,), (height, 1)):
        raise InputError("tables.bad_length", name=name, shape=str(shape), rows=height)
    if len(shape) == 1 and hasattr(values, "iloc"):
        return _from_pandas(values)
    if isinstance(values, pl.Series):
        return values.alias("")
    array = np.asarray(values).reshape(height)
    cells = _from_numpy(array)
    return cells.scatter(np.flatnonzero(values.mask), None) if np.ma.is_masked(values) else cells


def _from_numpy(array: Any) -> pl.Series:
    if array.dtype.kind in "fiub":
        native = array.dtype.newbyteorder("=")
        return pl.Series(array.astype(np.float64 if native.char in "eg" else native, copy=False))
    if array.dtype.kind in "Mm":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    return pl.Series([None if cell is None else str(cell) for cell in array], dtype=pl.String)


def _from_pandas(series: Any) -> pl.Series:
    """By way of NumPy, because Polars' own conversion needs PyArrow."""
    series = series.infer_objects() if series.dtype == object else series
    if getattr(series.dtype, "tz", None) is not None:
        series = series.dt.tz_convert(None)
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return _from_numpy(series.to_numpy())
    if series.dtype.kind in "fiu":
        return pl.Series(series.to_numpy(np.float64, na_value=np.nan))
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # cells that are lists or the like
        return pl.Series([None] * len(series), dtype=pl.List(pl.Null))
    # A missing cell has code −1, which picks the last entry.
    cells = pl.Series([*map(str, distinct), None], dtype=pl.String).gather(codes % (len(distinct) + 1))
    return cells.cast(pl.Categorical) if series.dtype.name == "category" else cells
