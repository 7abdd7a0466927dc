"""A linear model's fit, from rows to record: which passes, which descent, and which findings."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from downslope.api import options
from downslope.api.fit import Fit
from downslope.costs.coordinates import Coordinates
from downslope.costs.losses import Objective
from downslope.costs.quadratic import Quadratic
from downslope.costs.squared import SquaredCost, require_enough_rows
from downslope.descent.auto import descend_auto
from downslope.descent.general import Solution, descend_dense, descend_sparse
from downslope.descent.settings import Settings
from downslope.descent.textbook import descend_textbook
from downslope.messages import InputError, current_language
from downslope.results import findings
from downslope.results.assemble import Origin, assemble
from downslope.results.glimpse import patch_of
from downslope.results.inference import DISTORTION_ALLOWED, MOST_TERMS
from downslope.rows.basis import Terms
from downslope.rows.doubled import Floats
from downslope.rows.passes import Passes
from downslope.rows.sources import Rows
from downslope.rows.sparse import SparseRows, WideSparseRows
from downslope.rows.sums import Precision
from downslope.tables import Schema

MOST_MODEL_TERMS = 12_000

_EXACT_UP_TO_VALUES = 20_000  # double-double then takes a millisecond or so, and is always used
_SINGLE_FROM_TERMS = 400  # from here float32 saves more on the products than its further passes cost


def terms_of(schema: Schema, degree: int, intercept: bool) -> Terms:
    terms = Terms(schema.features, degree, intercept)
    if not terms.names and not intercept:
        raise InputError("fit.no_terms")
    if len(set(terms.names)) < len(terms.names):
        names = sorted(terms.names)
        raise InputError("fit.same_names", name=next(a for a, b in pairwise(names) if a == b))
    return terms


@dataclass(frozen=True)
class LinearFitter:
    objective: Objective
    settings: Settings
    start: options.Start | None
    std_errors: str | None

    def fit(self, rows: Rows, terms: Terms, origin: Callable[[], Origin]) -> Fit:
        if rows.count is not None and not self.objective.is_penalised:
            require_enough_rows(rows.count, len(terms.fitted))
        start = options.start_vector(self.start, ["intercept"] * terms.intercept + terms.names)
        if isinstance(rows, SparseRows) and rows.is_wide:
            return self._general(self._descend_sparse(rows, terms, start), origin(), None)
        if len(terms.names) > MOST_MODEL_TERMS:
            raise InputError("fit.too_many_terms", count=len(terms.names), limit=MOST_MODEL_TERMS)
        return self.fit_passes(Passes(rows, terms), self._first_precision(rows, terms), start, origin)

    def fit_passes(self, passes: Passes, precision: Precision, start: Floats, origin: Callable[[], Origin]) -> Fit:
        objective, settings = self.objective, self.settings
        if objective.is_penalised:
            first = Quadratic(passes, precision)
        else:
            first = SquaredCost(passes, precision, 1 if self._only_steers(passes.terms) else DISTORTION_ALLOWED)
        coordinates = Coordinates(first.basis, first.moments, settings.standardize)
        if not (np.isfinite(coordinates.spreads).all() and first.basis.units.all()):
            raise InputError("fit.out_of_range")
        if not (objective.is_least_squares and isinstance(first, SquaredCost)):
            return self._general(descend_dense(first, objective, settings, start), origin(), first)
        start = start * np.isin(passes.terms.fitted, first.factor.kept) if first.factor.redundant else start
        outcome = (descend_auto if settings.method == "auto" else descend_textbook)(first, coordinates, settings, start)
        read = origin()
        found = findings.of_least_squares(first, outcome, self.std_errors, read.schema.target.name, read.locate)
        record = assemble(coordinates, outcome, settings, found, read)
        return Fit(record, outcome.history, current_language(), patch_of(first, coordinates, outcome, objective))

    def _general(self, solution: Solution, origin: Origin, first: Quadratic | None) -> Fit:
        found = findings.of_any_objective(solution, self.objective, self.std_errors)
        record = assemble(solution.coordinates, solution.outcome, self.settings, found, origin)
        patch = patch_of(first, solution.coordinates, solution.outcome, self.objective)
        return Fit(record, solution.outcome.history, current_language(), patch)

    def _descend_sparse(self, rows: SparseRows, terms: Terms, start: Floats) -> Solution:
        refused = {"method": self.settings.method != "auto", "degree": terms.degree > 1}
        for option in filter(refused.__getitem__, refused):
            raise InputError("fit.not_for_wide_sparse", option=option)
        wide = WideSparseRows(rows.weighted_block(), terms, rows.threads, self.objective.loss == "logistic")
        if not self.objective.is_penalised:
            require_enough_rows(wide.marginals.rows, len(terms.fitted))
        return descend_sparse(wide, self.objective, self.settings, start)

    def _only_steers(self, terms: Terms) -> bool:
        """Whether a rough factor will do. Standard errors and the textbook methods use the factor itself."""
        no_inference = self.std_errors is None or len(terms.names) > MOST_TERMS
        return self.settings.method == "auto" and not self.settings.standardize and no_inference

    def _first_precision(self, rows: Rows, terms: Terms) -> Precision:
        if rows.count is None:
            return Precision.DOUBLE
        if rows.count * terms.size <= _EXACT_UP_TO_VALUES and terms.size <= 200:
            return Precision.DOUBLED
        is_wide = rows.compiled and terms.is_plain and terms.size >= _SINGLE_FROM_TERMS
        rough = is_wide and self.objective.is_least_squares and self._only_steers(terms)
        return Precision.SINGLE if rough else Precision.DOUBLE
