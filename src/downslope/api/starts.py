"""Where `minimize` starts: the ranges that the user gives, and seeded points spread over them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from downslope.api import options
from downslope.messages import InputError, unknown_name
from downslope.rows.doubled import Floats

Ranges = str | Mapping[str, Sequence[float]] | Sequence[float] | Sequence[Sequence[float]]

DEFAULT_STARTS, MOST_STARTS = 16, 10_000
DEFAULT_RANGE = (-5.0, 5.0)
_ROUNDS = 200


def _parsed(ranges: Ranges) -> tuple[list[str], Floats]:
    """The names, if there are any, and the pairs of limits."""
    given: Any = ranges
    try:
        if isinstance(ranges, str):
            parts = [part.rpartition("=") for part in ranges.split(",")]
            pairs = [limits.split(":") for _, _, limits in parts]
            given = dict(zip((name.strip() for name, _, _ in parts), pairs, strict=True)) if "=" in ranges else pairs
        names = list(map(str, given)) if isinstance(given, Mapping) else []
        limits = np.array(list(given.values()) if names else given, dtype=np.float64, ndmin=2)
        if limits.shape[1:] == (2,) and all(0 <= high - low < math.inf for low, high in limits):
            return names, limits
    except (TypeError, ValueError):
        pass
    raise InputError("minimize.bad_range", value=str(ranges))


def names_from(start: options.Start | None, ranges: Ranges | None) -> list[str]:
    """The variables that a start or the ranges imply: their own names, or else x1, x2, …"""
    if start is None and ranges is None:
        return []
    if start is None:
        names, limits = _parsed(ranges if ranges is not None else ())
        count = len(limits)
    else:
        values = options.read_start(start)
        names, count = list(values) if isinstance(values, dict) else [], len(values)
    return names or [f"x{place}" for place in range(1, count + 1)]


def read_ranges(ranges: Ranges | None, names: list[str]) -> Floats:
    """A low and a high limit for each name. One pair serves all, and ranges by name may leave some out."""
    named, limits = _parsed(DEFAULT_RANGE if ranges is None else ranges)
    for name in set(named) - set(names):
        raise InputError("minimize.range_name", name=name, hint=unknown_name(name, names))
    if named:
        return np.array([limits[named.index(name)] if name in named else DEFAULT_RANGE for name in names])
    if len(limits) not in (1, len(names)):
        raise InputError("minimize.bad_range", value=str(ranges))
    return np.broadcast_to(limits, (len(names), 2))


def drawn_starts(box: Floats, count: int, seed: int, is_inside: Callable[[Floats], bool]) -> list[Floats]:
    """A Latin hypercube, which covers each range evenly. Points outside the domain are drawn again."""
    random, points = np.random.default_rng(seed), list[Floats]()
    for round_number in range(_ROUNDS):
        strata = random.permuted(np.tile(np.arange(count), (len(box), 1)), axis=1).T
        shares = (strata + random.random(strata.shape)) / count
        points += filter(is_inside, box[:, 0] + shares * (box[:, 1] - box[:, 0]))
        if len(points) >= count or (not points and round_number * count > 5000):
            break
    return points[:count]
