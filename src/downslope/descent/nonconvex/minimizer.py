"""The descents of one `minimize`, and the verdict on the place where each ends.

A small gradient proves nothing: eˣ and x³ have one where they have no minimum. A point is called a minimum if Newton's
method provably closes in on it, or else if descents from all around come back to it.
"""

import math
from dataclasses import replace

import numpy as np

from downslope.costs.surface import Surface
from downslope.descent.history import History
from downslope.descent.loop import Limit, Limits, Step
from downslope.descent.nonconvex.endless import without_end
from downslope.descent.nonconvex.line_search import NEGLIGIBLE, LineSearch
from downslope.descent.nonconvex.places import Place, Run
from downslope.descent.nonconvex.restarts import Restarts
from downslope.descent.nonconvex.textbook_run import TextbookRun
from downslope.descent.settings import Settings
from downslope.rows.doubled import ROUNDING, Floats

_AUTO_STEPS, _TEXTBOOK_STEPS = 1000, 100_000
_LONG_RUN, _DEAD_ENDS_KEPT = 50, 8
_LEAST_CURVATURE = 1e-13


def _sizes(point: Floats, extent: Floats, slack: float) -> Floats:
    """A parameter's size: its own or, up to `slack` times that, the way that it has come. At 0, the latter."""
    own = np.abs(point)
    return np.where(own > NEGLIGIBLE * extent, np.maximum(own, np.minimum(extent, slack * own)), extent)


def _newton_error(surface: Surface, run: Run, sizes: Floats) -> float:
    """Kantorovich: if the Hessian is positive and hardly changes over Newton's step, a minimum lies within two."""
    if not surface.smooth:
        return math.inf
    theta, gradient, hessian = run.point, run.history.gradient[-1], surface.hessian(run.point)
    if not (np.isfinite([gradient, *hessian]).all() and np.all(np.diag(hessian) > 1e-290)):
        return math.inf
    scale = np.sqrt(np.diag(hessian))
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    if not values[0] >= _LEAST_CURVATURE:
        return math.inf
    whitener = vectors / np.sqrt(values) / scale[:, None]
    inverse = whitener @ whitener.T
    step = inverse @ gradient
    _, gradient_noise = surface.rounding(theta, run.cost)
    noise = np.abs(inverse) @ gradient_noise + 2 * ROUNDING * np.abs(theta)
    for offset in (-2 * step, *np.diag(2 * (np.abs(step) + noise))):
        change = whitener.T @ (surface.hessian(theta + offset) - hessian) @ whitener
        if not np.linalg.norm(change) < 0.25:
            return math.inf
    return float(np.max((2 * np.abs(step) + noise) / sizes))


def _lies_on(run: Run, step: Step) -> bool:
    """Whether `step` is, in its cost and in every parameter, between two successive steps of `run`."""
    path = np.column_stack([run.history.theta, run.history.cost])
    sides = np.sign(path - np.append(step.theta, step.cost))
    return bool((sides[:-1] * sides[1:] <= 0).all(axis=1).any())


class Minimizer:
    def __init__(self, surface: Surface, settings: Settings) -> None:
        self.surface = surface
        self.settings = settings
        self._minima: list[Run] = []
        """Those that restarts have confirmed, so that other starts need not repeat them."""
        self._dead_ends: list[Run] = []
        """Long runs down valleys that led to no minimum, which other starts need not follow to the end."""

    def descend(self, start: Floats, starts: int = 1) -> Run:
        """`starts` is how many descents share the default limit on steps."""
        extent = np.where(start == 0, 1.0, np.abs(start))  # a start of 0 says nothing about the units
        if self.settings.method == "auto":
            return self._auto(LineSearch(self.surface, start, extent))

        def settle(theta: Floats) -> Run:
            search = LineSearch(self.surface, theta, extent)
            return self._judged(search, *search.run(self._limits(search)))

        return TextbookRun(self.surface, start, self.settings, settle).descend(max(_TEXTBOOK_STEPS // starts, 5000))

    @staticmethod
    def _limits(search: LineSearch, steps: int | None = None) -> Limits:
        return Limits(_AUTO_STEPS + 20 * len(search.start), steps)

    def _auto(self, search: LineSearch) -> Run:
        joined: list[Run] = []

        def joins_a_dead_end(step: Step) -> bool:
            if step.number >= _LONG_RUN and step.number % 10 == 0:
                joined.extend(run for run in self._dead_ends if _lies_on(run, step))
            return bool(joined)

        history, limit = search.run(self._limits(search, self.settings.steps), self.settings.watch, joins_a_dead_end)
        if joined:
            return replace(joined[0], history=history)
        run = self._judged(search, history, limit)
        if run.steps > _LONG_RUN and (run.place is Place.FLAT or run.limit is Limit.DEFAULT_STEPS):
            self._dead_ends = [run, *self._dead_ends][:_DEAD_ENDS_KEPT]
        return run

    def _judged(self, search: LineSearch, history: History, limit: Limit | None) -> Run:
        tol = self.settings.tol
        run = Run(history, Place.STOPPED, _sizes(history.theta[-1], search.extent, 1), limit)
        sizes = _sizes(run.point, search.extent, 1e3)
        if limit is not Limit.INTERRUPTED and (error := _newton_error(self.surface, run, sizes)) <= tol:
            return replace(run, place=Place.MINIMUM, limit=None, error=error)
        if limit:
            return run
        for known in self._minima:
            if np.all(np.abs(known.point - run.point) <= tol * sizes):
                return replace(run, place=Place.MINIMUM, error=known.error, advice=known.advice)
        run = without_end(run, search) or Restarts(self.surface, run, search.extent, sizes, tol).judged()
        if run.place is Place.MINIMUM:
            self._minima.append(run)
        return run
