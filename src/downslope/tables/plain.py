"""A frame's plain numbers, taken as one array: no survey, and no copy where the frame already holds them so."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from downslope.tables.choice import Request, choose
from downslope.tables.frame import Frame
from downslope.tables.profile import Profile
from downslope.tables.schema import Block
from downslope.tables.source import Chunk, Source
from downslope.tables.survey import is_named_as_id, unfinished_survey


@dataclass(frozen=True)
class PlainNumbers:
    profiles: dict[str, Profile]
    matrix: NDArray[Any]
    """Rows × the numeric features."""


def plain_numbers(source: Source, request: Request, chunks: Sequence[Chunk]) -> PlainNumbers | None:
    """None unless all numeric features are stored as numbers, and none is missing or infinite."""
    part, indices = source.parts[0], chunks[0].indices
    if not isinstance(part, Frame) or not part.height:
        return None
    stored = {name for name in request.candidates if indices[name] in part.plain} - {*request.labelled}
    assumed = {name for name in stored - {request.weights} if not is_named_as_id(name, source)}
    if not assumed:
        return None
    others = [name for name in request.columns if name not in assumed]
    profiles = unfinished_survey(source, chunks, others, (), request.labelled, request.target).finished(())
    full: dict[str, Any] = dict.fromkeys(("rows", "filled", "values", "numbers"), profiles[request.target].rows)
    profiles = {name: profiles.get(name) or Profile(name, False, False, **full) for name in request.columns}
    chosen = choose(request, profiles, source).features if full["rows"] else []
    numeric = [name for name in chosen if profiles[name].kind != "category"]
    if not numeric or not stored.issuperset(numeric):
        return None
    matrix = part.matrix([indices[name] for name in numeric])
    with np.errstate(all="ignore"):
        sums = np.ones(len(matrix), matrix.dtype) @ matrix if matrix.flags.forc else matrix.sum(axis=0)
    return PlainNumbers(profiles, matrix) if np.isfinite(sums).all() else None


def with_numbers(blocks: Iterable[Block], matrix: NDArray[Any]) -> list[Block]:
    """The blocks, which have no numeric features, as one that has those of `matrix`."""
    if not (blocks := list(blocks)):
        return []
    positions: range | NDArray[np.int64] = range(len(matrix))
    if sum(map(len, blocks)) < len(matrix):
        positions = np.concatenate([np.asarray(block.positions, np.int64) for block in blocks])
        matrix = matrix.T.take(positions, axis=1).T if matrix.flags.f_contiguous else matrix[positions]
    weights = [block.weights for block in blocks if block.weights is not None]
    codes = np.concatenate([block.codes.T for block in blocks], axis=1).T
    target = np.concatenate([block.target for block in blocks])
    return [Block(matrix, codes, target, np.concatenate(weights) if weights else None, positions)]
