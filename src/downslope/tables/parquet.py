"""Parquet files, alone or in a folder."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from downslope.messages import InputError
from downslope.tables.columnar import TEXT_TYPES, Columnar
from downslope.tables.folders import files_under, spelled_columns
from downslope.tables.part import Expected

MAGIC = b"PAR1"


class ParquetFile(Columnar):
    def __init__(self, path: Path, file: str, expected: Expected, partitions: Mapping[str, str | None]) -> None:
        """`partitions` are the columns that its folders spell; they come first."""
        self.file = file
        self.expected = expected
        self._scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        with self._reading():
            schema = self._scan.collect_schema()
            self.height = self._scan.select(pl.len()).collect().item()
        names, types = schema.names(), schema.dtypes()
        constants = {name: value for name, value in partitions.items() if name not in schema}
        # pandas stores a frame's unnamed index as a last column, where it would be taken for the target.
        hidden = [place for place, name in enumerate(names) if name.startswith("__index_level_")]
        shown = [place for place in range(len(names)) if place not in hidden]
        self.header = [*constants, *(names[place] for place in shown)]
        self._constants = list(constants.values())
        self._places = dict(enumerate([*shown, *hidden], len(constants)))
        """Each stored column's place in the file."""
        self.stored = sorted(self._places, key=lambda index: index < self.width)
        self.texts = [index for index, place in self._places.items() if types[place] in TEXT_TYPES]

    def read(self, start: int, rows: int, indices: Collection[int]) -> list[pl.Series]:
        chosen = [pl.nth(self._places[index]).alias(str(index)) for index in indices if index in self._places]
        with self._reading():
            frame = self._scan.slice(start, rows).select(chosen).collect()
        return [frame[str(index)] if index in self._places else self._constant(index, rows) for index in indices]

    def _constant(self, index: int, rows: int) -> pl.Series:
        return pl.repeat(self._constants[index], rows, dtype=pl.String, eager=True)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise InputError("tables.bad_parquet", file=self.file) from None


def parquet_folder(folder: Path, expected: Expected, partitions: Mapping[str, str | None]) -> list[ParquetFile]:
    """The Parquet files under `folder`. To `partitions` each adds the columns that the folders below it spell."""
    files = [
        ParquetFile(path, str(path), expected, {**partitions, **spelled_columns(path.parent.relative_to(folder))})
        for path in files_under(folder)
        if _is_parquet(path)
    ]
    if not files:
        raise InputError("tables.no_parquet", folder=folder)
    return files


def _is_parquet(path: Path) -> bool:
    if not path.exists():
        raise InputError("tables.broken_link", file=path)
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC or path.suffix.lower() == ".parquet"


def telling_partitions(paths: Sequence[str], wanted: Collection[str]) -> list[dict[str, str | None]]:
    """For each path, the columns that it spells itself, if they are `wanted` or tell it from the others."""
    spelled = [spelled_columns(path if path.is_dir() else path.parent) for path in map(Path, paths)]
    shared = [name for name in spelled[0] if all(name in each for each in spelled)]
    names = [name for name in shared if name in wanted or len({each[name] for each in spelled}) > 1]
    return [{name: each[name] for name in names} for each in spelled]
