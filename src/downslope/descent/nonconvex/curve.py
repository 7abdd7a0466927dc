"""Fitting a hypothesis from a start: which method descends, on which rows, and what is tried if it gets lost."""

from dataclasses import replace

import numpy as np

from downslope.costs.hypothesis_cost import HypothesisCost
from downslope.descent.loop import Limit, Limits
from downslope.descent.nonconvex.curve_starts import TRIAL_STEPS, Draws
from downslope.descent.nonconvex.gauss_newton import GaussNewton
from downslope.descent.nonconvex.places import Place, Run
from downslope.descent.nonconvex.textbook_run import TextbookRun
from downslope.descent.settings import Settings
from downslope.messages import Message
from downslope.rows.doubled import Floats
from downslope.rows.sources import RowsInMemory

SAMPLE_ROWS = 2000
_ROW_PASSES = 2e8  # what a default limit on the steps allows: rows × steps


def _is_lost(run: Run) -> bool:
    return run.place is not Place.MINIMUM and run.limit in (None, Limit.DEFAULT_STEPS)


class Curve:
    def __init__(self, cost: HypothesisCost, settings: Settings) -> None:
        self.cost = cost
        self.settings = settings
        block = cost.rows.sample(SAMPLE_ROWS)
        if len(block) < min(cost.extent.rows, len(cost.hypothesis.names)):  # most weights are 0
            block = next(cost.rows.chunks())
        self.is_sampled = len(block) < cost.extent.rows
        sample = HypothesisCost(cost.hypothesis, RowsInMemory([block]))
        self.draws = Draws(sample, block)
        self.on_sample = GaussNewton(sample, settings.tol, self.draws.full_rank)
        self.on_all = GaussNewton(cost, settings.tol, self.draws.full_rank)

    def _affordable(self, least: int, most: int) -> int:
        return int(np.clip(_ROW_PASSES / self.cost.extent.rows, least, most))

    def descend(self, start: Floats, project: bool) -> Run:
        """`project` is as in `GaussNewton.descend`."""
        settings, auto_steps = self.settings, self._affordable(100, 1000)
        if settings.method == "auto":
            limits = Limits(auto_steps, settings.steps)
            if project or not len(self.cost.hypothesis.linear):
                return self.on_all.descend(start, limits, project, settings.watch)
            return self._projecting_if_lost(start, limits)
        batches = self.cost.rows.shuffled(settings.batch_size, np.random.default_rng(settings.seed))
        run = TextbookRun(self.cost, start, settings, lambda theta: self.on_all.descend(theta, Limits(auto_steps)))
        return run.descend(self._affordable(200, 20_000), lambda theta: self.cost.batch_gradient(theta, next(batches)))

    def _projecting_if_lost(self, start: Floats, limits: Limits) -> Run:
        watch, advice = self.settings.watch, (Message("hypothesis.projected"),)
        projected = None
        # Over many rows, getting lost costs hundreds of passes. The sample shows for nothing whether that will happen.
        if self.is_sampled and limits.steps is None and _is_lost(self.on_sample.descend(start, Limits(TRIAL_STEPS))):
            projected = self.on_all.descend(start, limits, project=True, watch=watch)
            if not _is_lost(projected):
                return replace(projected, advice=advice) if projected.place is Place.MINIMUM else projected
        run = self.on_all.descend(start, limits, watch=watch)
        if not _is_lost(run):
            return run
        projected = projected or self.on_all.descend(start, limits, project=True, watch=watch)
        is_better = projected.place is Place.MINIMUM and projected.cost <= run.cost * (1 + 1e-9)
        return replace(projected, advice=advice) if is_better else run
