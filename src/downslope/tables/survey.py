"""A pass over a table that profiles some of its columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from downslope.tables import cells
from downslope.tables.profile import Profile
from downslope.tables.source import Chunk, Source

_ID_WORDS = "id|uid|uuid|idx|index|key|no|nr|num|number|row|rownum|rowid|rownames|obs|record|instant|seq|serial|rank"
_ID_NAME = re.compile(
    rf"(?i:^(?:{_ID_WORDS}|#|№|unnamed: \d+|level_0|\.\.\.1|row[ _.]?(?:names?|num(?:ber)?))\.?$)"
    r"|(?i:[ _.-](?:id|idx|key|no|nr)\.?$|^id[ _.-])|[a-z]I[dD]$|(?:序号|编号|行号|学号|工号|单号|ID)$"
)


@dataclass(frozen=True)
class Survey:
    """Profiles that can still be added to those of later rows."""

    profiles: dict[str, Profile]

    def __add__(self, later: "Survey") -> "Survey":
        return Survey({name: profile + later.profiles[name] for name, profile in self.profiles.items()})

    def finished(self, na: Sequence[str]) -> dict[str, Profile]:
        profiles = {name: replace(each, levels=each.levels.copy()) for name, each in self.profiles.items()}
        for profile in profiles.values():
            profile.finish(na)
        return profiles


def is_named_as_id(name: str, source: Source) -> bool:
    return name in source.unnamed or bool(_ID_NAME.search(name))


def survey(source: Source, chunks: Iterable[Chunk], names: Sequence[str], na: Sequence[str]) -> dict[str, Profile]:
    return unfinished_survey(source, chunks, names, na).finished(na)


def unfinished_survey(
    source: Source,
    chunks: Iterable[Chunk],
    names: Sequence[str],
    na: Sequence[str],
    categorical: Sequence[str] = (),
    target: str | None = None,
) -> Survey:
    """Profiles of the columns `names`, over the rows that have a `target`, if one is given."""
    profiles = {n: Profile(n, is_named_as_id(n, source), n in categorical) for n in names}
    for chunk in chunks:
        columns, positions = chunk.columns(names), np.arange(chunk.start, chunk.start + len(chunk))
        if target is not None and cells.is_readable(columns[target]):
            absent = cells.is_missing(columns[target], na)
            if absent.any():
                columns = {name: column.filter(~absent) for name, column in columns.items()}
                positions = positions[~absent.to_numpy()]
        for name, column in columns.items():
            profiles[name].add(column, positions, na)
    return Survey(profiles)
