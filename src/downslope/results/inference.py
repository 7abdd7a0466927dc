"""Standard errors, classical and robust, and the F test."""

from dataclasses import replace

import numpy as np

from downslope.costs.squared import SquaredCost
from downslope.descent.settings import Outcome
from downslope.results.record import Inference
from downslope.rows.doubled import Doubled, Floats, inner_products
from downslope.rows.sums import Precision
from downslope.tables.schema import Block

MOST_TERMS = 2000
"""Past this width standard errors and diagnostics, whose cost grows as its cube, are omitted."""
DISTORTION_ALLOWED = 1e-6
"""How far the factor may be off, in the worst case, for standard errors to rest on it. In practice it is 1e-9."""


def residuals(squared: SquaredCost, point: Doubled, block: Block) -> Floats:
    """h − y in the basis's units, in double-double where the factor needed it."""
    basis = squared.basis
    target = Doubled.of_sum(block.target.astype(np.float64), -basis.shift[-1]).scaled(basis.scale[-1])
    if squared.factor.exact:
        return (basis.combine_exactly(block, point) - target).high
    return basis.combine(block, point.high) - target.high


def has_constant(squared: SquaredCost) -> bool:
    """Whether the model can fit a constant: by its intercept, a category's levels, or the user's own column of ones."""
    terms, low, high = squared.basis.terms, squared.moments.low[:-1], squared.moments.high[:-1]
    return terms.intercept or bool(terms.levels) or bool(np.any((low == high) & (low != 0)))


def null_cost(squared: SquaredCost) -> float:
    """The cost of the model that R² compares with: the mean or, if no constant can be fitted, zero."""
    sizes = squared.moments.spreads if has_constant(squared) else squared.moments.norms
    return float(sizes[squared.size]) ** 2 / 2


def _robust_root(squared: SquaredCost, outcome: Outcome) -> Floats:
    """The root of White's Σ w²r²·uuᵀ / (Σw)² for the whitened rows u, over the mean square residual. One more pass."""
    passes, size, whitener = squared.passes, squared.size, squared.factor.whitener

    def reweigh(block: Block) -> Block:
        weights = residuals(squared, outcome.point, block) ** 2 / (2 * outcome.cost)
        if block.weights is not None:
            weights *= block.weights * passes.weighing.weight_scale * block.weights
        return replace(block, weights=weights)

    meat = passes.moments(Precision.DOUBLED if squared.factor.exact else Precision.DOUBLE, np.zeros(size), reweigh)
    if meat.exact is None:
        whitened = whitener.T @ meat.means[:size, :size] @ whitener * meat.weight
    else:
        whitened = inner_products(inner_products(meat.exact[:size, :size], Doubled(whitener)), Doubled(whitener)).high
    values, vectors = np.linalg.eigh(whitened)
    root: Floats = vectors * np.sqrt(np.maximum(values, 0)) / squared.moments.weight
    return root


def _wald_statistic(squared: SquaredCost, point: Floats, whitened_root: Floats) -> float:
    """For the hypothesis that the model is no more than its constant."""
    fitted = squared.factor.root @ point
    if has_constant(squared):
        constant = squared.moments.means[0, : squared.size] @ squared.factor.whitener
        others = np.linalg.qr(constant[:, None], mode="complete")[0][:, 1:].T
        fitted, whitened_root = others @ fitted, others @ whitened_root
    return float(np.sum(np.linalg.lstsq(whitened_root, fitted, rcond=1e-7)[0] ** 2))


def infer(squared: SquaredCost, outcome: Outcome, kind: str, exact_fit: bool) -> Inference:
    basis, moments, factor = squared.basis, squared.moments, squared.factor
    residual_df, model_df = moments.rows - len(factor.kept), len(factor.kept) - has_constant(squared)
    variance = 2 * outcome.cost / residual_df
    if kind == "robust" and not exact_fit:
        whitened_root = _robust_root(squared, outcome) * np.sqrt(variance * moments.rows)  # HC1: × m / (m − k)
        root, wald = factor.whitener @ whitened_root, _wald_statistic(squared, outcome.point.high, whitened_root)
    else:
        root = factor.whitener * np.sqrt(variance)
        wald = np.nan if exact_fit else 2 * max(null_cost(squared) - outcome.cost, 0) / variance
    errors = np.full(squared.size, np.nan)
    errors[factor.kept] = (np.linalg.norm(basis.uncentred(root), axis=1) * basis.units)[factor.kept]
    residual_sd = np.sqrt(variance * moments.weight) / np.sqrt(squared.passes.weighing.weight_scale) / basis.scale[-1]
    f_statistic = wald / model_df if model_df else np.nan
    return Inference(
        kind, errors, np.ascontiguousarray(root), float(residual_sd), residual_df, model_df, f_statistic, exact_fit
    )
