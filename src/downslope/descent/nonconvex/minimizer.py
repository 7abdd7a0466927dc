"""Descents on a cost with no rows, and the verdict on the place where each ends.

A small gradient proves nothing: eˣ and x³ have one where they have no minimum. A point is called a minimum if Newton's
method provably closes in on it, or else if descents from all around come back to it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from downslope.costs.surface import Surface
from downslope.descent.loop import Limit, Limits, Step, descend
from downslope.descent.nonconvex.line_search import BOTTOMLESS, NEGLIGIBLE, Search, scaled_eigen
from downslope.descent.nonconvex.places import Place, Run, Watch, recorded
from downslope.descent.nonconvex.textbook_run import TextbookRun
from downslope.descent.settings import Settings
from downslope.messages import Message
from downslope.rows.doubled import ROUNDING, Floats

_AUTO_STEPS, _TEXTBOOK_STEPS = 1000, 100_000
_RESTART_STEPS, _GLANCE_STEPS = 300, 15
_RADII = (1e-3, 1e-6)
_LEAST_CURVATURE = 1e-13


def _sizes(point: Floats, extent: Floats, slack: float) -> Floats:
    """A parameter's size: its own or, up to `slack` times that, the way that it has come. At 0, the latter."""
    own = np.abs(point)
    return np.where(own > NEGLIGIBLE * extent, np.maximum(own, np.minimum(extent, slack * own)), extent)


class Minimizer:
    def __init__(self, surface: Surface, settings: Settings) -> None:
        self.surface, self.settings, self.tol = surface, settings, settings.tol
        self._minima: list[Run] = []
        """Those that restarts have confirmed, so that other starts need not repeat them."""

    def descend(self, start: Floats, starts: int = 1) -> Run:
        """`starts` is how many descents share the default limit on steps."""
        extent = np.where(start == 0, 1.0, np.abs(start))  # a start of 0 says nothing about the units
        if self.settings.method == "auto":
            return self._auto(start, extent, self.settings.steps, self.settings.watch)
        steps = max(_TEXTBOOK_STEPS // starts, 5000)
        return TextbookRun(self.surface, start, self.settings, lambda theta: self._auto(theta, extent)).descend(steps)

    def _auto(self, start: Floats, extent: Floats, steps: int | None = None, watch: Watch | None = None) -> Run:
        search = Search(self.surface, start, extent)
        path = descend(search.cost, start, search.direction, search)
        history, limit = recorded(path, search.has_ended, Limits(_AUTO_STEPS + 20 * len(start), steps), watch)
        run = Run(history, Place.STOPPED, _sizes(history.theta[-1], search.extent, 1), limit)
        sizes = _sizes(run.point, search.extent, 1e3)
        if limit is not Limit.INTERRUPTED and (error := self._newton_error(run, sizes)) <= self.tol:
            return replace(run, place=Place.MINIMUM, limit=None, error=error)
        if limit:
            return run
        for known in self._minima:
            if np.all(np.abs(known.point - run.point) <= self.tol * sizes):
                return replace(run, place=Place.MINIMUM, error=known.error, advice=known.advice)
        run = self._without_end(run, search) or self._by_restarts(run, search, sizes)
        self._minima += [run] * (run.place is Place.MINIMUM)
        return run

    def _newton_error(self, run: Run, sizes: Floats) -> float:
        """Kantorovich: if the Hessian is positive and hardly changes over Newton's step, a minimum lies within two."""
        if not self.surface.smooth:
            return math.inf
        theta, gradient, hessian = run.point, run.history.gradient[-1], self.surface.hessian(run.point)
        if not (np.isfinite([gradient, *hessian]).all() and np.all(np.diag(hessian) > 1e-290)):
            return math.inf
        scale = np.sqrt(np.diag(hessian))
        values, vectors = scaled_eigen(hessian, scale)
        if values[0] < _LEAST_CURVATURE:
            return math.inf
        whitener = vectors / np.sqrt(values) / scale[:, None]
        inverse = whitener @ whitener.T
        step, noise = inverse @ gradient, np.abs(inverse) @ self.surface.rounding(theta, run.cost)[1]
        noise += 2 * ROUNDING * np.abs(theta)
        for offset in (-2 * step, *np.diag(2 * (np.abs(step) + noise))):
            change = whitener.T @ (self.surface.hessian(theta + offset) - hessian) @ whitener
            if not np.linalg.norm(change) < 0.25:
                return math.inf
        return float(np.max((2 * np.abs(step) + noise) / sizes))

    def _without_end(self, run: Run, search: Search) -> Run | None:
        """The verdict, if the descent was following the cost down to infinity or into a pole."""
        theta, moved = run.point, run.point - search.start
        growth = np.abs(theta) / search.horizon
        if growth.max() > 1:
            fall, still_falling = (
                run.history.cost[0] - run.cost,
                float(np.abs(run.history.gradient[-1]) @ np.abs(theta)),
            )
            place = Place.RUNAWAY if not still_falling < 1e-6 * fall else Place.LEVELS_OFF
            outwards = (growth > 1e-90) & ~(run.history.gradient[-1] * theta > 0)
            return replace(run, place=place, involved=_places(outwards))
        near_abyss = search.abyss is not None and np.all(np.abs(search.abyss - theta) <= 1e-9 * search.extent)
        if run.cost < BOTTOMLESS or near_abyss:
            outwards = _places(np.abs(theta) > 2 * np.abs(search.start))
            overflows = run.cost < BOTTOMLESS and outwards
            return replace(
                run, place=Place.RUNAWAY if overflows else Place.POLE, involved=outwards if overflows else ()
            )
        rays = [ray for ray in (*np.diag(moved), moved) if ray.any()]
        least = np.where(np.abs(theta) < NEGLIGIBLE * search.extent, np.abs(theta), np.abs(np.spacing(theta)))
        if any(self._is_pole(run, np.sign(ray) * least) for ray in rays):
            return replace(run, place=Place.POLE)
        # Only a kink can make a cost exactly level from some point on. Any other has faded below what floats can hold.
        slopes = np.abs(run.history.gradient)
        faded = np.any((slopes > 0) & (slopes < 1e-100), axis=0) & (theta != 0)
        level = [
            ray
            for ray in rays
            if (self.surface.smooth or faded[ray != 0].all()) and self._levels_off(run, ray, search.start)
        ]
        return replace(run, place=Place.LEVELS_OFF, involved=_places(level[0] != 0)) if level else None

    def _is_pole(self, run: Run, least: Floats) -> bool:
        """Down to the `least` offset from the end, each thousandfold approach gains as much as the one before."""
        for side in (1, -1):
            near, middle, far = (self.surface(run.point + side * least * apart)[0] for apart in (1e3, 1e6, 1e9))
            if middle - near > 0.9 * (far - middle) > 0 and near - run.cost > 0.1 * (far - middle):
                return bool(near - run.cost > 1e-6 * abs(run.cost))
        return False

    def _levels_off(self, run: Run, ray: Floats, start: Floats) -> bool:
        """The cost came down along `ray` from `start`, and is level all the way on."""
        noise = 8 * self.surface.rounding(run.point, run.cost)[0] + 1e-300
        fall = self.surface(np.where(ray == 0, run.point, start))[0] - run.cost
        changes = [self.surface(run.point + ray * far)[0] - run.cost for far in (0.01, 0.1, 1, 10, 1000)]
        leaves = any(change > noise or change < -noise - 1e-12 * fall for change in changes)
        return fall > noise and not leaves and not math.isnan(changes[0])

    def _around(self, count: int) -> Iterator[Floats]:
        """Directions in opposite pairs: some at random and, while they are few, the axes."""
        random = np.random.default_rng(self.settings.seed).standard_normal((3 if count > 1 else 0, count))
        for direction in (*random, *(np.eye(count) if count <= 4 else ())):
            yield from (direction, -direction)

    def _restarts(self, run: Run, search: Search, sizes: Floats, radius: float) -> tuple[Place, Floats]:
        """The place that descents from this far around suggest, and how far off they ended in each parameter."""
        starts = [run.point + radius * sizes * direction for direction in self._around(len(sizes))]
        inside = [(start, cost) for start in starts if math.isfinite(cost := self.surface(start)[0])]
        noise = 8 * (self.surface.rounding(run.point, run.cost)[0] + ROUNDING * abs(run.cost))
        floor = run.cost - noise - 1e-5 * max((abs(cost - run.cost) for _, cost in inside), default=0)
        gaps, home = np.full_like(sizes, 0 if inside else math.inf), min(self.tol, radius / 10)
        for start, _ in inside:
            again = Search(self.surface, start, search.extent, floor)

            def has_ended(step: Step, again: Search = again) -> bool:
                gap = float(np.max(np.abs(step.theta - run.point) / sizes))
                return again.has_ended(step) or gap <= home / 2 or (step.number >= _GLANCE_STEPS and gap > 3 * radius)

            # Once one has stayed away, the rest need only look for lower ground.
            limits = Limits(_RESTART_STEPS + 20 * len(sizes) if gaps.max() < radius / 20 else _GLANCE_STEPS)
            history, _ = recorded(descend(again.cost, start, again.direction, again), has_ended, limits, None)
            if history.cost[-1] < floor:
                return Place.SADDLE, gaps
            gaps = np.maximum(gaps, np.abs(history.theta[-1] - run.point) / sizes)
        return Place.MINIMUM if gaps.max() <= home else Place.ROUNDING if gaps.max() < radius / 20 else Place.FLAT, gaps

    def _by_restarts(self, run: Run, search: Search, sizes: Floats) -> Run:
        # A larger tolerance needs a wider circle. A narrower one is for a valley that is small beside its parameters.
        place, gaps = self._restarts(run, search, sizes, min(max(_RADII[0], 30 * self.tol), 0.1))
        if place in (Place.SADDLE, Place.FLAT):
            closer = self._restarts(run, search, sizes, _RADII[1])
            place, gaps = closer if closer[0] is Place.MINIMUM else (place, gaps)
        nudges = np.diag(1e-9 * sizes)
        at_edge = any(math.isnan(self.surface(run.point + nudge)[0]) for nudge in (*nudges, *-nudges))
        if place is Place.MINIMUM:
            return replace(run, place=place, error=float(gaps.max()), advice=(Message("minimize.on_edge"),) * at_edge)
        if at_edge:
            return replace(run, place=Place.EDGE)
        if place is Place.SADDLE:
            slopes = np.abs(run.history.gradient) @ sizes  # a kink stops a descent with its slope unspent
            return replace(run, place=Place.SADDLE if slopes[-1] <= 1e-6 * slopes.max() else Place.STUCK)
        return replace(run, place=place, error=float(gaps.max()), involved=_places(gaps > gaps.max() / 1000))


def _places(chosen: NDArray[np.bool_]) -> tuple[int, ...]:
    return tuple(map(int, np.flatnonzero(chosen)))
