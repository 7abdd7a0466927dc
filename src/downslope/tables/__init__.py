"""Files and data frames, read as blocks of named numbers and categories.

Importing this package does not import Polars, so that a fit of arrays never waits for it.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from downslope.tables.encoding import text_encoding
from downslope.tables.options import Progress, ReadOptions
from downslope.tables.schema import Block, Column, Schema

if TYPE_CHECKING:
    from downslope.tables.table import Table

__all__ = ["Block", "Column", "Progress", "ReadOptions", "Schema", "is_table", "open_table", "text_encoding"]


def is_table(source: object) -> bool:
    """Whether `source` is a path, a list of paths, "-" or a data frame."""
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(item, str | os.PathLike) for item in source)
    return isinstance(source, str | os.PathLike) or hasattr(type(source), "columns")


def open_table(
    source: Any,
    *,
    target: Any = None,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    weights: Any = None,
    na: Sequence[str] = (),
    progress: Progress | None = None,
    **reading: Any,
) -> "Table":
    """Choose and encode the columns of `source`. `reading` holds the fields of `ReadOptions`."""
    from downslope.tables.table import Table

    return Table(source, target, features, exclude, weights)
