"""Fitting a hypothesis: where to start when the user does not say, and which method descends from there."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from downslope.costs.hypothesis import HypothesisCost
from downslope.descent.loop import Limit, Limits
from downslope.descent.nonconvex.gauss_newton import descend_damped
from downslope.descent.nonconvex.places import Place, Run, Watch
from downslope.descent.nonconvex.textbook_run import TextbookRun
from downslope.descent.settings import Settings
from downslope.messages import Message
from downslope.rows.doubled import Floats
from downslope.rows.sources import RowsInMemory

SAMPLE_ROWS = 2000
_DRAWS_EACH, _MOST_DRAWS = 150, 600
_TRIED, _TRIAL_STEPS, _ROUNDS = 12, 60, 3
_ROW_PASSES = 2e8  # what a default limit on the steps allows: rows × steps


@dataclass(frozen=True)
class Search:
    """The runs from drawn starts, on a sample of the rows, best first."""

    runs: list[Run]

    def agreeing(self, run: Run, spread: float) -> list[Run]:
        """Those that reached a minimum with the same cost as `run`."""
        slack = 1e-7 * run.cost + 1e-22 * spread**2
        return [other for other in self.runs if other.place is Place.MINIMUM and abs(other.cost - run.cost) <= slack]


class Curve:
    def __init__(self, cost: HypothesisCost, settings: Settings) -> None:
        self.cost, self.settings = cost, settings
        self._random = np.random.default_rng(settings.seed)
        self.block = cost.rows.sample(SAMPLE_ROWS)
        if len(self.block) < min(cost.extent.rows, len(cost.hypothesis.names)):  # most weights are 0
            self.block = next(cost.rows.chunks())
        self.sample = HypothesisCost(cost.hypothesis, RowsInMemory([self.block]))

    def _draws(self, random: np.random.Generator, count: int) -> Floats:
        """Values of the sizes that the data suggest: a place on a column, a width, a rate, or a pure number."""
        shape = count, len(self.cost.hypothesis.names)
        columns = self.block.numbers[:, self.cost.hypothesis.places].astype(np.float64)
        chosen = random.integers(columns.shape[1], size=shape)
        value, width = columns[random.integers(len(columns), size=shape), chosen], np.ptp(columns, axis=0)[chosen]
        narrow, level = 10 ** random.uniform(-1.7, 0.3, shape), self.sample.extent.size or 1
        pure = 10 ** random.uniform(-0.7, 0.7, shape)
        kinds = [value, value, width * narrow, 1 / (width * narrow), pure / value, pure, pure, pure / width**2]
        kinds += [pure * level, pure / level, pure / (level * width), pure * width**2 * narrow]
        draws = np.choose(random.integers(len(kinds), size=shape), kinds) * np.where(random.random(shape) < 0.2, -1, 1)
        return np.where(np.isfinite(draws), draws, pure)

    def _starts(self, given: Floats, best: Floats | None = None) -> list[Floats]:
        """Starts inside the domain, lowest first. They keep `given` where it is not NaN, and most of `best`."""
        free = np.isnan(given)
        linear = np.intersect1d(self.cost.hypothesis.linear, np.flatnonzero(free))
        drawn = np.setdiff1d(np.flatnonzero(free), linear)
        draws = self._draws(self._random, min(_DRAWS_EACH * len(drawn), _MOST_DRAWS) or 1)
        if best is not None:
            changed = self._random.choice(drawn, (len(draws), 2, 1))
            draws = np.where(np.any(changed == np.arange(len(given)), axis=1), draws, best)
        tangents = [self.sample.solved(np.where(free, draw, given), linear) for draw in draws]
        inside = sorted((each for each in tangents if math.isfinite(each.cost)), key=lambda each: each.cost)
        return [each.theta for each in inside]

    @cached_property
    def _full_rank(self) -> int:
        """If no θ gives each parameter its own effect, the hypothesis ties them, and not a plateau."""
        random = np.random.default_rng(0)
        draws = self._draws(random, 100)
        draws[:10] = random.uniform(0.5, 1.5, draws[:10].shape)
        tangents = map(self.sample.tangent, draws)
        return max((each.rank for each in tangents if math.isfinite(each.cost)), default=draws.shape[1])

    def _auto(
        self, cost: HypothesisCost, start: Floats, limits: Limits, project: bool, watch: Watch | None = None
    ) -> Run:
        return descend_damped(cost, start, self.settings.tol, limits, lambda: self._full_rank, project, watch)

    def _limit(self, least: int, most: int) -> int:
        return int(np.clip(_ROW_PASSES / self.cost.extent.rows, least, most))

    def _tried(self, starts: list[Floats]) -> list[Run]:
        """Descend from the best starts, and from a spread of the rest, since the best may all lie in one valley."""
        later = starts[_TRIED : max(len(starts) // 2, _TRIED)]
        tried = [*starts[:_TRIED], *later[:: len(later) // _TRIED + 1]]
        runs = [self._auto(self.sample, start, Limits(_TRIAL_STEPS), True) for start in tried]
        runs.sort(key=lambda run: run.cost)
        for place, run in enumerate(runs[:2]):
            if run.place is Place.STOPPED:
                runs[place] = self._auto(self.sample, run.history.theta[0], Limits(5 * _TRIAL_STEPS), True)
        return runs

    def search(self, given: Floats) -> Search | None:
        """Try values for the parameters that are NaN in `given`. None if no start lies inside the domain."""
        runs = sorted(self._tried(self._starts(given)), key=lambda run: run.cost)
        if not runs:
            return None
        # With several peaks or periods, a start seldom has them all right. So keep the best, and draw a part again.
        many = len(np.setdiff1d(np.flatnonzero(np.isnan(given)), self.cost.hypothesis.linear)) > 1
        for _ in range(_ROUNDS if many else 0):
            if 3 * len(Search(runs).agreeing(lowest := runs[0], self.sample.extent.size)) > len(runs):
                break
            runs = sorted([*runs, *self._tried(self._starts(given, lowest.point))], key=lambda run: run.cost)
            if runs[0].cost > 0.999 * lowest.cost:
                break
        # Of minima that fit equally well, such as a width and its negative, prefer the fewest minus signs.
        equals = Search(runs).agreeing(runs[0], self.sample.extent.size)
        best = min(equals, key=lambda run: int(np.sum(run.point < 0)), default=runs[0])
        return Search([best, *(run for run in runs if run is not best)])

    def best_starts(self, search: Search) -> list[Floats]:
        """Where to descend on all the rows from, in case the first is outside the domain of a row that was not sampled.

        The sample's minimum saves passes over many rows. Over a few, the whole path is worth having.
        """
        is_sampled = len(self.block) < self.cost.extent.rows and self.settings.method == "auto"
        return [search.runs[0].point] * is_sampled + [run.history.theta[0] for run in search.runs[:_TRIED]]

    def _settle(self, start: Floats, project: bool, steps: int | None = None, watch: Watch | None = None) -> Run:
        """`auto` on all the rows, and again with projection if that leads nowhere."""
        limits = Limits(self._limit(100, 1000), steps)
        may_project = not project and len(self.cost.hypothesis.linear) > 0

        def is_lost(run: Run) -> bool:
            return run.place is not Place.MINIMUM and run.limit in (None, Limit.DEFAULT_STEPS)

        def with_projection() -> Run:
            return replace(self._auto(self.cost, start, limits, True, watch), advice=(Message("hypothesis.projected"),))

        # Over many rows, getting lost costs hundreds of passes. The sample shows for nothing whether that will happen.
        if may_project and len(self.block) < self.cost.extent.rows and steps is None:
            trial = self._auto(self.sample, start, Limits(_TRIAL_STEPS), False)
            again = with_projection() if is_lost(trial) else None
            if again and not is_lost(again):
                return again if again.place is Place.MINIMUM else replace(again, advice=())
        run = self._auto(self.cost, start, limits, project, watch)
        if may_project and is_lost(run):
            again = with_projection()
            if again.place is Place.MINIMUM and again.cost <= run.cost * (1 + 1e-9):
                return again
        return run

    def descend(self, start: Floats, project: bool) -> Run:
        settings = self.settings
        if settings.method == "auto":
            return self._settle(start, project, settings.steps, settings.watch)

        def settle(theta: Floats) -> Run:
            return self._auto(self.cost, theta, Limits(self._limit(100, 1000)), False)

        batches = self.cost.rows.shuffled(settings.batch_size, np.random.default_rng(settings.seed))
        run = TextbookRun(self.cost, start, settings, settle)
        return run.descend(self._limit(200, 20_000), lambda theta: self.cost.batch_gradient(theta, next(batches)))
