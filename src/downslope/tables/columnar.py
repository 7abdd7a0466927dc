"""Inputs that are already in typed columns: data frames and Parquet files."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.messages import InputError, Message
from downslope.tables.part import Piece

PIECE_CELLS = 1 << 21
_PIECE_ROWS = (1 << 10, 1 << 18)
_PLAIN = (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8)


@dataclass(frozen=True)
class Columnar:
    file: str | None
    header: list[str]
    height: int
    read: Callable[[int, int, Collection[int]], list[pl.Series]]
    """Given the first row, the number of rows and some columns' indices."""
    plain: Collection[int] = ()
    """The columns of a frame that are stored as floats or integers."""
    matrix: Callable[[list[int]], NDArray[Any]] | None = None
    """Some of those as one array of floats, which may be the frame's own memory."""
    separator: None = None

    @property
    def width(self) -> int:
        return len(self.header)

    def size(self, limit: int) -> int:
        return 8 * self.height * self.width if self.file else 0

    def pieces(self, numeric: Mapping[int, str]) -> Iterator[Piece]:
        # Each column costs a fixed time in each piece, and a frame is in memory already.
        cells = PIECE_CELLS if self.file else 8 * PIECE_CELLS
        step = min(max(cells // self.width, _PIECE_ROWS[0]), _PIECE_ROWS[1])
        for start in range(0, max(self.height, 1), step):
            rows = min(step, self.height - start)
            yield Piece(rows, partial(self.read, start, rows), (start + rows) / max(self.height, 1))

    def locate(self, row: int) -> Message:
        return Message("tables.row_of" if self.file else "tables.row", row=row + 1, file=self.file)

    def notes(self) -> list[Message]:
        return []


def parquet_part(path: Path, file: str, partitions: Mapping[str, str | None]) -> Columnar:
    """A Parquet file. `partitions` are the columns that its folders spell; they come first."""

    def guarded(action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise InputError("tables.bad_parquet", file=file) from None

    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    stored = guarded(lambda: scan.collect_schema().names())
    constants = {name: value for name, value in partitions.items() if name not in stored}
    # pandas stores a frame's unnamed index as a last column, where it would be taken for the target.
    kept = {index: name for index, name in enumerate(stored) if not name.startswith("__index_level_")}
    origins: list[str | int] = [*constants, *kept]

    def read(start: int, rows: int, indices: Collection[int]) -> list[pl.Series]:
        wanted = [origins[index] for index in indices]
        chosen = [pl.nth(origin).alias(str(origin)) for origin in wanted if isinstance(origin, int)]
        frame = guarded(scan.slice(start, rows).select(chosen).collect)
        return [
            frame[str(origin)]
            if isinstance(origin, int)
            else pl.repeat(constants[origin], rows, dtype=pl.String, eager=True)
            for origin in wanted
        ]

    return Columnar(file, [*constants, *kept.values()], guarded(lambda: scan.select(pl.len()).collect().item()), read)


def frame_part(frame: Any, extras: Mapping[str, Any]) -> Columnar:
    """A pandas, Polars or Arrow frame, followed by `extras`: arrays as long as it is."""
    is_pandas = hasattr(frame, "iloc") and hasattr(frame, "to_numpy")
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    elif not is_pandas and not isinstance(frame, pl.DataFrame):
        try:
            frame = pl.DataFrame(frame) if hasattr(frame, "__arrow_c_stream__") else frame
        except pl.exceptions.PolarsError as error:
            raise InputError("tables.unreadable", file=type(frame).__name__, reason=str(error)) from None
        if not isinstance(frame, pl.DataFrame):
            raise InputError("tables.not_a_table", kind=type(frame).__name__)
    header, height = [str(name) for name in frame.columns], len(frame)
    added = [_from_array(values, name, height) for name, values in extras.items()]

    @cache
    def column(index: int) -> pl.Series:
        if index >= len(header):
            return added[index - len(header)]
        # Polars would take a name such as "*" or "^a$" for a pattern.
        return (_from_pandas(frame.iloc[:, index]) if is_pandas else frame.to_series(index)).alias("")

    def read(start: int, rows: int, indices: Collection[int]) -> list[pl.Series]:
        return [column(index).slice(start, rows) for index in indices]

    def matrix(indices: list[int]) -> NDArray[Any]:
        is_single = all(types[index] == (np.float32 if is_pandas else pl.Float32) for index in indices)
        if not is_pandas:
            kind = pl.Float32 if is_single else pl.Float64
            return pl.DataFrame({str(index): frame.to_series(index).cast(kind) for index in indices}).to_numpy()
        run = range(indices[0], indices[-1] + 1)
        # pandas gives a view for a slice, and may copy for a list.
        chosen = frame.iloc[:, slice(run.start, run.stop) if indices == list(run) else indices]
        return np.asarray(chosen.to_numpy(np.float32 if is_single else np.float64))

    types = list(frame.dtypes)
    plain = {index for index, kind in enumerate(types) if _is_plain(kind)}
    return Columnar(None, [*header, *extras], height, read, plain, matrix)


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
