"""The search for a hypothesis's start, on a sample of the rows, when the user does not give one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from downslope.costs.hypothesis_cost import HypothesisCost
from downslope.descent.loop import Limits
from downslope.descent.nonconvex.gauss_newton import GaussNewton
from downslope.descent.nonconvex.places import Place, Run
from downslope.rows.doubled import Floats
from downslope.tables.schema import Block

TRIAL_STEPS = 60
_DRAWS_EACH, _MOST_DRAWS = 150, 600
_TRIED, _ROUNDS = 12, 3


class Draws:
    """Values for the parameters, of the sizes that the rows of `block` suggest. `sample` is the cost on those rows."""

    def __init__(self, sample: HypothesisCost, block: Block) -> None:
        self._sample = sample
        self._columns = block.numbers[:, sample.hypothesis.places].astype(np.float64)
        self._full_rank: int | None = None

    def __call__(self, random: np.random.Generator, count: int) -> Floats:
        columns, shape = self._columns, (count, len(self._sample.hypothesis.names))
        chosen = random.integers(columns.shape[1], size=shape)
        place = columns[random.integers(len(columns), size=shape), chosen]
        span = np.ptp(columns, axis=0)[chosen]
        width = span * 10 ** random.uniform(-1.7, 0.3, shape)
        pure = 10 ** random.uniform(-0.7, 0.7, shape)
        level = self._sample.extent.size or 1
        kinds = [
            *(place, place, width),  # as in (x − a)/b. A kind that is listed twice is drawn twice as often.
            *(1 / width, pure / place),  # rates
            *(pure, pure),
            pure / span**2,
            *(pure * level, pure / level, pure / (level * span)),  # in the target's units
            pure * span * width,  # a variance
        ]
        draws = np.choose(random.integers(len(kinds), size=shape), kinds) * np.where(random.random(shape) < 0.2, -1, 1)
        return np.where(np.isfinite(draws), draws, pure)

    def full_rank(self) -> int:
        """If no θ gives each parameter its own effect, the hypothesis ties them, and not a plateau."""
        if self._full_rank is None:
            random = np.random.default_rng(0)
            draws = self(random, 100)
            draws[:10] = random.uniform(0.5, 1.5, draws[:10].shape)
            tangents = map(self._sample.tangent, draws)
            self._full_rank = max((each.rank for each in tangents if math.isfinite(each.cost)), default=draws.shape[1])
        return self._full_rank


def _lowest_first(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: run.cost)


@dataclass(frozen=True)
class Trials:
    """The runs from drawn starts."""

    runs: list[Run]
    """The best first."""
    equals: list[Run]
    """Those that reached a minimum with the same cost as the best."""

    @classmethod
    def of(cls, runs: list[Run], target_size: float) -> "Trials":
        runs = _lowest_first(runs)
        slack = 1e-7 * runs[0].cost + 1e-22 * target_size**2
        equals = [run for run in runs if run.place is Place.MINIMUM and run.cost - runs[0].cost <= slack]
        # Of minima that fit equally well, such as a width and its negative, prefer the fewest minus signs.
        best = min(equals, key=lambda run: int(np.sum(run.point < 0)), default=runs[0])
        return cls([best, *(run for run in runs if run is not best)], equals)

    @property
    def best(self) -> Run:
        return self.runs[0]

    @property
    def starts(self) -> list[Floats]:
        """Several, in case the first is outside the domain of a row that was not sampled."""
        return [run.history.theta[0] for run in self.runs[:_TRIED]]


class StartSearch:
    """Tries values for the parameters that are NaN in `given`. Those that enter linearly are solved for."""

    def __init__(self, descent: GaussNewton, draws: Draws, given: Floats, seed: int) -> None:
        self._descent = descent
        self._draws = draws
        self._given = given
        self._random = np.random.default_rng(seed)
        missing = np.flatnonzero(np.isnan(given))
        self._solved = np.intersect1d(descent.cost.hypothesis.linear, missing)
        self.drawn = np.setdiff1d(missing, self._solved)

    def trials(self) -> Trials | None:
        """None if no start lies inside the domain."""
        count = min(_DRAWS_EACH * len(self.drawn), _MOST_DRAWS) or 1
        if not (runs := self._tried(self._draws(self._random, count))):
            return None
        target_size = self._descent.cost.extent.size
        trials = Trials.of(runs, target_size)
        # With several peaks or periods, a start seldom has them all right. So look again, around the best.
        looks = [self._rescaled, self._partly_redrawn] * _ROUNDS if len(self.drawn) > 1 else []
        in_vain = 0
        for around in looks:
            if in_vain == 2 or 3 * len(trials.equals) > len(trials.runs):
                break
            before = trials.best
            trials = Trials.of([*trials.runs, *self._tried(around(before.point, count))], target_size)
            in_vain = in_vain + 1 if trials.best.cost > 0.999 * before.cost else 0
        return trials

    def _rescaled(self, best: Floats, count: int) -> Floats:
        """Copies of `best` in which each parameter is a little larger or smaller, and so stays of its own kind."""
        boldness = self._random.uniform(0.05, 0.3, (count, 1))
        return best * 10 ** (boldness * self._random.normal(size=(count, len(best))))

    def _partly_redrawn(self, best: Floats, count: int) -> Floats:
        """Copies of `best`, each with one or two parameters drawn again."""
        draws = self._draws(self._random, count)
        changed = self._random.choice(self.drawn, (count, 2, 1))
        return np.where(np.any(changed == np.arange(len(best)), axis=1), draws, best)

    def _tried(self, draws: Floats) -> list[Run]:
        """Descend from the best draws, and from a spread of the rest, since the best may all lie in one valley."""
        descent = self._descent
        completed = np.where(np.isnan(self._given), draws, self._given)
        tangents = [descent.cost.solved(theta, self._solved) for theta in completed]
        inside = sorted((each for each in tangents if math.isfinite(each.cost)), key=lambda each: each.cost)
        later = inside[_TRIED : len(inside) // 2]
        chosen = [*inside[:_TRIED], *later[:: len(later) // _TRIED + 1]]
        runs = _lowest_first(descent.descend(each.theta, Limits(TRIAL_STEPS), project=True) for each in chosen)
        for place, run in enumerate(runs[:2]):
            if run.place is Place.STOPPED:
                runs[place] = descent.descend(run.history.theta[0], Limits(5 * TRIAL_STEPS), project=True)
        return runs
