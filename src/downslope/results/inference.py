"""Standard errors, classical and robust, and the F test."""

import math
from dataclasses import dataclass, replace

import numpy as np

from downslope.costs.by_rows import RowLoss
from downslope.costs.factor import Factor
from downslope.costs.loss_pass import LossPass
from downslope.costs.losses import Huber
from downslope.costs.squared import SquaredCost
from downslope.descent.settings import Outcome
from downslope.results.record import Inference
from downslope.rows.basis import Basis
from downslope.rows.doubled import Doubled, Floats, inner_products
from downslope.rows.moments import Marginals
from downslope.rows.passes import Passes
from downslope.rows.sums import Precision, Weighing
from downslope.rows.tasks import predictions
from downslope.rows.terms import Terms
from downslope.tables.schema import Block

MOST_TERMS = 2000
"""Past this width standard errors and diagnostics, whose cost grows as its cube, are omitted."""
DISTORTION_ALLOWED = 1e-6
"""How far the factor may be off, in the worst case, for standard errors to rest on it. In practice it is 1e-9."""


@dataclass(frozen=True)
class Residuals:
    """h − y in the basis's units, in double-double where the factor needed it."""

    weighing: Weighing
    point: Doubled
    exactly: bool

    def __call__(self, block: Block) -> Floats:
        basis = self.weighing.basis
        if not self.exactly:
            return predictions(self.weighing, self.point.high, block) - basis.scaled_target(block)
        target = Doubled.of_sum(block.target.astype(np.float64), -basis.shift[-1]).scaled(basis.scale[-1])
        return (basis.combine_exactly(block, self.point) - target).high


@dataclass(frozen=True)
class _BySquaredPull:
    """Weighs each row by (w·slope / size)², where the slope is the loss's derivative at that row."""

    source: Residuals | LossPass
    size: float

    def __call__(self, block: Block) -> Block:
        source = self.source
        slopes = source(block) if isinstance(source, Residuals) else source.loss(*source.predicted(block)).slope
        weights = (slopes / self.size) ** 2
        if block.weights is not None:
            weights *= block.weights * source.weighing.weight_scale * block.weights
        return replace(block, weights=weights)


def has_constant(marginals: Marginals, terms: Terms, factor: Factor | None = None) -> bool:
    """Whether the model can fit a constant: by its intercept, a column of ones, or flags that add up to one."""
    low, high = marginals.low[:-1], marginals.high[:-1]
    if terms.intercept or terms.levels or np.any((low == high) & (low != 0)):
        return True
    explained = np.sum((marginals.column_means[: terms.size] @ factor.whitener) ** 2) if factor else 0
    return bool(explained > 1 - 1e-12 and np.any(low == 0))


def null_cost(marginals: Marginals, terms: Terms, factor: Factor | None = None) -> float:
    """The cost of the model that R² compares with: the mean or, if no constant can be fitted, zero."""
    sizes = marginals.spreads if has_constant(marginals, terms, factor) else marginals.norms
    return float(sizes[terms.size]) ** 2 / 2


def _meat_root(passes: Passes, factor: Factor, reweigh: _BySquaredPull) -> Floats:
    """The root of White's Σ (w·slope)²·uuᵀ for the whitened rows u. One more pass."""
    size, whitener = passes.terms.size, factor.whitener
    meat = passes.moments(Precision.DOUBLED if factor.exact else Precision.DOUBLE, np.zeros(size), reweigh)
    if meat.exact is None:
        whitened = whitener.T @ meat.means[:size, :size] @ whitener * meat.weight
    else:
        whitened = inner_products(inner_products(meat.exact[:size, :size], Doubled(whitener)), Doubled(whitener)).high
    values, vectors = np.linalg.eigh(whitened)
    root: Floats = vectors * np.sqrt(np.maximum(values, 0)) * reweigh.size
    return root


def _wald_statistic(squared: SquaredCost, point: Floats, whitened_root: Floats) -> float:
    """For the hypothesis that the model is no more than its constant."""
    fitted = squared.factor.root @ point
    if has_constant(squared.moments, squared.basis.terms, squared.factor):
        constant = squared.moments.column_means[: squared.size] @ squared.factor.whitener
        others = np.linalg.qr(constant[:, None], mode="complete")[0][:, 1:].T
        fitted, whitened_root = others @ fitted, others @ whitened_root
    return float(np.sum(np.linalg.lstsq(whitened_root, fitted, rcond=1e-7)[0] ** 2))


def _errors(basis: Basis, factor: Factor, root: Floats) -> Floats:
    errors = np.full(basis.terms.size, np.nan)
    errors[factor.kept] = (np.linalg.norm(basis.uncentred(root), axis=1) * basis.units)[factor.kept]
    return errors


def _residual_sd(squared: SquaredCost, variance: float) -> float:
    """Of a row of weight 1, in the user's units."""
    weight = math.sqrt(squared.moments.weight) / math.sqrt(squared.passes.weighing.weight_scale)
    return float(math.sqrt(variance) * weight / squared.basis.scale[-1])


def infer(squared: SquaredCost, outcome: Outcome, kind: str, exact_fit: bool) -> Inference:
    """For least squares."""
    basis, moments, factor = squared.basis, squared.moments, squared.factor
    residual_df = moments.rows - len(factor.kept)
    model_df = len(factor.kept) - has_constant(moments, basis.terms, factor)
    variance = 2 * outcome.cost / residual_df
    if kind == "robust" and not exact_fit:
        pulls = _BySquaredPull(
            Residuals(squared.passes.weighing, outcome.point, factor.exact), math.sqrt(2 * outcome.cost)
        )
        whitened_root = _meat_root(squared.passes, factor, pulls) / moments.weight
        whitened_root *= math.sqrt(moments.rows / residual_df)  # HC1
        root, wald = factor.whitener @ whitened_root, _wald_statistic(squared, outcome.point.high, whitened_root)
    else:
        root = factor.whitener * math.sqrt(variance)
        wald = math.nan if exact_fit else 2 * max(null_cost(moments, basis.terms, factor) - outcome.cost, 0) / variance
    errors, residual_sd = _errors(basis, factor, root), _residual_sd(squared, variance)
    f_statistic = wald / model_df if model_df else math.nan
    return Inference(
        kind, errors, np.ascontiguousarray(root), residual_sd, residual_df, model_df, f_statistic, exact_fit
    )


def infer_for_loss(rows: RowLoss, squared: SquaredCost, kind: str, target_spread: float) -> Inference | None:
    """For Huber or logistic loss, at the point where `rows` stands. Tests use the normal distribution.

    None if Huber's threshold is so small that the rows within it are just those that the fit passes through.
    """
    moments, loss, passes = squared.moments, rows.loss, rows.passes
    count, residual_df = len(rows.kept), moments.rows - len(rows.kept)
    if isinstance(loss, Huber):
        rows.loss = replace(loss, damping=1e-12)
    rows.at(rows.theta, afresh=True)
    slope_squared, exact_fit, residual_sd = float(rows.totals.slope_squared) / moments.weight, False, math.nan
    if isinstance(loss, Huber):
        # Huber's own estimate (H1): `inside` is the share of rows within the threshold, where the loss is curved.
        inside = rows.local.weight / moments.weight
        if inside < 0.45 and inside * moments.rows < 5 * count:
            return None
        correction = 1 + count / moments.rows * (1 - inside) / inside
        variance = (correction / inside) ** 2 * slope_squared / residual_df
        factor, root = squared.factor, squared.factor.whitener * math.sqrt(variance)
        exact_fit, residual_sd = loss.threshold < 1e-8 * target_spread, _residual_sd(squared, variance)
    if kind == "robust" and not exact_fit:
        factor = rows.factor(DISTORTION_ALLOWED)[0]
        meat = _meat_root(passes, factor, _BySquaredPull(rows.task(rows.theta), math.sqrt(slope_squared)))
        root = factor.whitener @ meat / rows.local.weight * math.sqrt(moments.rows / residual_df)
    elif not isinstance(loss, Huber):  # the inverse of the Fisher information
        factor = rows.factor(DISTORTION_ALLOWED)[0]
        root = factor.whitener * math.sqrt(passes.weighing.weight_scale / rows.local.weight)
    errors, root = _errors(passes.basis, factor, root), np.ascontiguousarray(root)
    return Inference(kind, errors, root, residual_sd, residual_df, 0, math.nan, bool(exact_fit), normal=True)
