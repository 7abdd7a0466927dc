"""Any loss on wide sparse rows, whose curvature is known only by its products."""

from dataclasses import replace
from functools import partial

import numpy as np

from downslope.costs.curvature import ImplicitCurvature, WholeCurvature
from downslope.costs.loss_pass import Totals
from downslope.costs.losses import Loss, squared
from downslope.costs.penalty import Standardised
from downslope.costs.quadratic import Slope
from downslope.costs.smooth import LossOnRows
from downslope.rows.doubled import Floats
from downslope.rows.median import Histogram, Window
from downslope.rows.moments import Marginals
from downslope.rows.terms import Indices
from downslope.rows.wide_sparse import WideSparseRows

_MOST_RESTRICTED = 4000


class SparseLoss(LossOnRows):
    has_whole_curvature = False

    def __init__(self, rows: WideSparseRows, loss: Loss) -> None:
        self.rows, self.loss, self.is_cheap = rows, loss, not rows.compiled
        self._weights = rows.weights.copy()  # times each row's curvature
        self._solves = 0
        self.label_share = float(rows.marginals.column_means[-1])

    @property
    def marginals(self) -> Marginals:
        return self.rows.marginals

    def _sums(self, theta: Floats, start: int, stop: int) -> Totals:
        rows = self.rows
        h, y, weights = rows.times(theta, start, stop), rows.target[start:stop], rows.weights[start:stop]
        derivatives = self.loss(h, y)
        self._weights[start:stop] = weights * derivatives.curvature
        gradient = rows.transposed_times(weights * derivatives.slope, start, stop)
        totals = Totals.of(h, y, derivatives, weights, gradient)
        return replace(totals, least_margin=float(np.min((2 * y - 1) * h, where=weights > 0, initial=np.inf)))

    def at(self, theta: Floats) -> Slope:
        self.theta = theta
        self.totals, weight = self.rows.total(partial(self._sums, theta)), self.marginals.weight
        return Slope(float(self.totals.loss) / weight, self.totals.result / weight, 0.0, 0.0)

    def curvature(self, frame: Standardised) -> ImplicitCurvature:
        rows, marginals, weights = self.rows, self.rows.marginals, self._weights / self.rows.marginals.weight
        if self.loss is squared:
            sums, squares = marginals.column_means[:-1], marginals.norms[:-1] ** 2
        else:
            sums, squares = rows.squares(weights)
        centred = np.maximum(squares - 2 * frame.means * sums + frame.means**2 * sums[0], 1e-12 * squares)

        def product(vector: Floats) -> Floats:
            return frame.products(rows.gram_times(weights, frame.to_basis(vector)))

        def restricted(places: Indices) -> WholeCurvature | None:
            # With few rows, the columns that a lasso tries are often dependent, which conjugate gradients cannot bear.
            if len(places) > _MOST_RESTRICTED or marginals.rows > 4 * len(sums):
                return None
            gram, gram_times = rows.gram(weights, places)
            means, per_unit = frame.means[places], frame.per_unit[places]
            gram -= np.outer(means, gram[0])
            gram -= np.outer(gram[:, 0], means)

            def part_product(vector: Floats) -> Floats:
                point = vector * per_unit
                point[0] -= means @ point
                products = gram_times(point)
                centred: Floats = products - means * products[0]
                return centred * per_unit

            is_large = len(places) > 300  # the sparse product is then the faster
            return WholeCurvature(gram * np.outer(per_unit, per_unit), 1e-13, part_product if is_large else None)

        # A quadratic is worth solving outright, once. Later solves only measure what is left.
        self._solves += 1
        accuracy = 1e-11 if self.loss is squared and self._solves == 1 else 1e-2
        return ImplicitCurvature(product, restricted, centred * frame.per_unit**2, accuracy)

    def separates(self, theta: Floats, heading: Floats) -> bool:
        if self.totals.least_margin > 0 or not heading.any():
            return self.totals.least_margin > 0
        # Without the part that is dying away, `heading` must take no row towards the wrong side, but for cancellation.
        rows, signs = self.rows, (2 * self.rows.target - 1) * (self.rows.weights > 0)
        heading = np.where(np.abs(heading) > 1e-3 * np.abs(heading).max(), heading, 0)
        margins = signs * np.concatenate(rows.map(partial(rows.times, heading)))
        return bool(margins.max() > 0 and np.all(margins >= -1e-5 * rows.absolute_times(heading)))

    def residual_sizes(self, theta: Floats, window: Window) -> Histogram:
        rows = self.rows

        def count(start: int, stop: int) -> Histogram:
            sizes, weights = np.abs(rows.times(theta, start, stop) - rows.target[start:stop]), rows.weights[start:stop]
            return window.count(sizes[weights > 0], weights[weights > 0])

        return rows.total(count)
