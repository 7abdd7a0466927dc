"""The files in a folder, and the columns that folders such as `year=2024` spell."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote


def files_under(folder: Path, seen: set[str] | None = None) -> Iterator[Path]:
    """In natural order, less those that begin with a point or an underscore. A linked folder is entered once."""
    seen = set() if seen is None else seen
    seen.add(os.path.realpath(folder))
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.name[0] in "._" and "=" not in path.name:
            continue
        if not path.is_dir():
            yield path
        elif os.path.realpath(path) not in seen:
            yield from files_under(path, seen)


def spelled_columns(folder: Path) -> dict[str, str | None]:
    pairs = (map(unquote, step.split("=", 1)) for step in folder.parts if "=" in step)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _natural_order(path: Path) -> str:
    """Sorts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
