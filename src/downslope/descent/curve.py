"""Fitting a hypothesis: where to start when the user does not say, and which method descends from there."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from downslope.costs.hypothesis import HypothesisCost, Tangent
from downslope.descent.gauss_newton import descend_damped
from downslope.descent.loop import Direction, Limits
from downslope.descent.plain import descend_plain
from downslope.descent.runs import Place, Run, Watch
from downslope.descent.settings import Settings
from downslope.rows.doubled import Floats
from downslope.rows.sources import RowsInMemory

SAMPLE_ROWS = 2000
_DRAWS_EACH, _MOST_DRAWS = 150, 600
_TRIED, _TRIAL_STEPS = 12, 60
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
        self.block = cost.rows.sample(SAMPLE_ROWS)
        if len(self.block) < min(cost.extent.rows, len(cost.hypothesis.names)):  # most weights are 0
            self.block = next(cost.rows.chunks())
        self.sample = HypothesisCost(cost.hypothesis, RowsInMemory([self.block]))

    def _draws(self, count: int) -> Floats:
        """Values of the sizes that the data suggest: a place on a column, a width, a rate, or a pure number."""
        random, shape = np.random.default_rng(self.settings.seed), (count, len(self.cost.hypothesis.names))
        columns = self.block.numbers[:, self.cost.hypothesis.places].astype(np.float64)
        chosen = random.integers(columns.shape[1], size=shape)
        value, width = columns[random.integers(len(columns), size=shape), chosen], np.ptp(columns, axis=0)[chosen]
        narrow, level = 10 ** random.uniform(-1.7, 0.3, shape), self.sample.extent.size or 1
        pure = 10 ** random.uniform(-0.7, 0.7, shape)
        kinds = [value, value, width * narrow, 1 / (width * narrow), pure / value, pure, pure, pure / width**2]
        kinds += [pure * level, pure / level, pure / (level * width), pure * width**2 * narrow]
        draws = np.choose(random.integers(len(kinds), size=shape), kinds) * np.where(random.random(shape) < 0.2, -1, 1)
        return np.where(np.isfinite(draws), draws, pure)

    def _with_linear_solved(self, theta: Floats, linear: list[int]) -> Tangent:
        theta[linear] = 0
        tangent = self.sample.tangent(theta)
        if not linear or not math.isfinite(tangent.cost):
            return tangent
        part = Tangent(theta[linear], tangent.root[:, [*linear, -1]], None)
        theta[linear] = -part.whitener @ part.whitened
        return self.sample.tangent(theta)

    def starts(self, given: Floats) -> list[Floats]:
        """Starts inside the domain, lowest first. They keep `given` where it is not NaN."""
        free = np.isnan(given)
        linear = [int(place) for place in self.cost.hypothesis.linear if free[place]]
        draws = self._draws(min(_DRAWS_EACH * (int(free.sum()) - len(linear)), _MOST_DRAWS) or 1)
        tangents = [self._with_linear_solved(np.where(free, draw, given), linear) for draw in draws]
        inside = sorted((each for each in tangents if math.isfinite(each.cost)), key=lambda each: each.cost)
        return [each.theta for each in inside]

    @cached_property
    def _full_rank(self) -> int:
        """If no θ gives each parameter its own effect, the hypothesis ties them, and not a plateau."""
        draws = self._draws(100)
        draws[:10] = np.random.default_rng(0).uniform(0.5, 1.5, draws[:10].shape)
        tangents = map(self.sample.tangent, draws)
        return max((each.rank for each in tangents if math.isfinite(each.cost)), default=draws.shape[1])

    def _auto(self, cost: HypothesisCost, start: Floats, limits: Limits, watch: Watch | None = None) -> Run:
        return descend_damped(cost, start, self.settings.tol, limits, lambda: self._full_rank, watch)

    def _limit(self, least: int, most: int) -> int:
        return int(np.clip(_ROW_PASSES / self.cost.extent.rows, least, most))

    def search(self, starts: list[Floats]) -> Search:
        """Descend from the best starts, and from a spread of the rest, since the best may all lie in one valley."""
        later = starts[_TRIED : max(len(starts) // 2, _TRIED)]
        tried = [*starts[:_TRIED], *later[:: len(later) // _TRIED + 1]]
        runs = sorted(
            (self._auto(self.sample, start, Limits(_TRIAL_STEPS)) for start in tried), key=lambda run: run.cost
        )
        for place, run in enumerate(runs[:3]):
            if run.place is Place.STOPPED:
                runs[place] = self._auto(self.sample, run.history.theta[0], Limits(10 * _TRIAL_STEPS))
        runs.sort(key=lambda run: run.cost)
        # Of minima that fit equally well, such as a width and its negative, prefer the fewest minus signs.
        equals = Search(runs).agreeing(runs[0], self.sample.extent.size)
        best = min(equals, key=lambda run: int(np.sum(run.point < 0)), default=runs[0])
        return Search([best, *(run for run in runs if run is not best)])

    def _mini_batches(self) -> Direction:
        batches = self.cost.rows.shuffled(self.settings.batch_size, np.random.default_rng(self.settings.seed))
        return lambda theta, _: self.cost.batch_gradient(theta, next(batches))

    def descend(self, start: Floats) -> Run:
        settings, auto_steps = self.settings, self._limit(200, 2000)
        if settings.method == "auto":
            return self._auto(self.cost, start, Limits(auto_steps, settings.steps), settings.watch)

        def settle(theta: Floats) -> Run:
            return self._auto(self.cost, theta, Limits(auto_steps))

        mini_batches = self._mini_batches() if settings.method == "sgd" else None
        return descend_plain(self.cost, start, settings, self._limit(200, 20_000), settle, mini_batches)
