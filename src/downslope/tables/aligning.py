"""A Dask collection's partitions, each with its own rows of the target and the weights, matched by position."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from downslope.messages import InputError
from downslope.tables.graph import Graph, Key
from downslope.tables.lazy import is_lazy
from downslope.tables.options import Progress
from downslope.tables.partitions import Partitions, length


def partitions_of(X: Any, vectors: Mapping[str, Any], progress: Progress | None = None) -> Partitions:
    """Each partition holds some whole rows of X, and then those rows of each vector, which may be lazy or in memory."""
    for name, vector in vectors.items():
        shape = tuple(vector.shape) if hasattr(vector, "shape") else np.shape(vector)
        if not shape or shape[1:] not in ((), (1,)):
            raise InputError("cluster.not_a_vector", name=name)
    lazy = {name: in_whole_rows(vector) for name, vector in vectors.items() if is_lazy(vector)}
    X = in_whole_rows(X)
    graph = Graph([X, *lazy.values()], progress)
    main, *others = (
        Partitions(graph, [[key] for key in keys], _known_lengths(each))
        for keys, each in zip(graph.keys, [X, *lazy.values()], strict=True)
    )
    by_name = dict(zip(lazy, others, strict=True))
    try:
        _require_one_order(graph, list(lazy))
        unpaired = [name for name in vectors if name not in lazy or not _may_be_paired(main, by_name[name])]
        if unpaired and main.known_lengths is None:
            # The vectors may come of the same work as X, which must not be done again for them.
            alike = [keys for keys in graph.keys if len(keys) == len(main)]
            main.known_lengths = Partitions(graph, [list(keys) for keys in zip(*alike, strict=True)]).lengths()
        columns = [graph.keys[0]]
        for name, vector in vectors.items():
            if name in unpaired:
                columns.append(_cut_to(main, name, by_name.get(name, vector)))
            else:
                columns.append([key for (key,) in by_name[name].inputs])
    except BaseException:
        graph.close()
        raise
    partitions = Partitions(graph, [list(keys) for keys in zip(*columns, strict=True)], main.known_lengths)
    if main.known_lengths is not None and hasattr(X, "numblocks"):
        partitions.bytes = sum(main.known_lengths) * (math.prod(X.shape[1:]) * X.dtype.itemsize + 8 * len(vectors))
    return partitions


def _require_one_order(graph: Graph, names: list[str]) -> None:
    """A shuffle leaves rows in the order of their arrival, so two runs of one do not pair them alike."""

    def shuffles(keys: list[Key]) -> set[str]:
        steps = {str(key[0] if isinstance(key, tuple) else key) for key in graph.needed_for(keys)}
        return {step for step in steps if "diskshuffle" in step or ("p2p" in step and "rechunk" not in step)}

    if not names or not (of_rows := shuffles(graph.keys[0])):
        return
    for name, keys in zip(names, graph.keys[1:], strict=True):
        if shuffles(keys) not in (set(), of_rows):
            raise InputError("cluster.shuffled_apart", name=name)


def require_paired(number: int, X: Any, vectors: Mapping[str, Any]) -> None:
    """On a worker: partitions of unknown length were paired on trust."""
    for name, vector in vectors.items():
        if length(vector) != length(X):
            raise InputError("cluster.unpaired", name=name, partition=number, given=length(vector), rows=length(X))


def in_whole_rows(collection: Any) -> Any:
    if not hasattr(collection, "numblocks") or collection.ndim != 2:
        return collection
    if math.isnan(collection.shape[1]):
        raise InputError("cluster.unknown_width")
    return collection if collection.numblocks[1] == 1 else collection.rechunk({1: -1})


def _known_lengths(collection: Any) -> list[int] | None:
    sizes = collection.chunks[0] if hasattr(collection, "numblocks") else [math.nan]
    return None if any(map(math.isnan, sizes)) else list(map(int, sizes))


def _may_be_paired(main: Partitions, vector: Partitions) -> bool:
    if main.known_lengths is not None and vector.known_lengths is not None:
        return main.known_lengths == vector.known_lengths
    return len(main) == len(vector)


def _cut_to(main: Partitions, name: str, vector: Any) -> list[Key]:
    """The keys of a vector that is cut where `main` is."""
    edges = [0, *accumulate(main.lengths())]
    own = [0, *accumulate(vector.lengths())] if isinstance(vector, Partitions) else [0, len(vector)]
    if own[-1] != edges[-1]:
        raise InputError("cluster.wrong_length", name=name, given=own[-1], rows=edges[-1])
    if not isinstance(vector, Partitions):
        whole = vector if hasattr(vector, "iloc") else np.asanyarray(vector)
        return main.graph.add_values([_sliced(whole, start, stop) for start, stop in pairwise(edges)])
    calls = []
    for start, stop in pairwise(edges):
        first = min(bisect_right(own, start), len(vector)) - 1
        pieces = vector.inputs[first : max(bisect_left(own, stop), first + 1)]
        calls.append((partial(_stretch, start - own[first], stop - own[first]), [key for (key,) in pieces]))
    return main.graph.add("align", calls)


def _sliced(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _stretch(start: int, stop: int, *pieces: Any) -> Any:
    """These rows of the pieces, laid end to end."""
    starts = accumulate(map(length, pieces), initial=0)
    parts = [_sliced(piece, max(start - at, 0), stop - at) for piece, at in zip(pieces, starts, strict=False)]
    if not hasattr(parts[0], "iloc"):
        join: Any = np.ma.concatenate if any(map(np.ma.is_masked, parts)) else np.concatenate
        return join(parts)
    import pandas

    return pandas.concat([part for part in parts if len(part)] or parts)
