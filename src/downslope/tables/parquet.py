"""Parquet files, alone or in a folder."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from downslope.messages import InputError
from downslope.tables.columnar import TEXT_TYPES, Columnar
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


def parquet_folder(folder: Path, expected: Expected) -> list[ParquetFile]:
    """The Parquet files under `folder`, with the columns spelled by folders such as `year=2024`."""
    files = []
    for path in sorted(folder.rglob("*"), key=_natural_order):
        steps = path.relative_to(folder).parts
        if not path.is_file() or any(step[0] in "._" and "=" not in step for step in steps):
            continue
        with path.open("rb") as stream:
            if stream.read(len(MAGIC)) != MAGIC and path.suffix.lower() != ".parquet":
                continue
        pairs = [map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step]
        partitions = {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
        files.append(ParquetFile(path, str(path), expected, partitions))
    if not files:
        raise InputError("tables.no_parquet", folder=folder)
    return files


def _natural_order(path: Path) -> str:
    """Sorts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
