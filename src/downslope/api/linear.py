"""A linear model's fit, from rows to record: which passes, which descent, and which findings."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np

from downslope.api import options
from downslope.api.fit import Fit
from downslope.api.opening import Opened
from downslope.api.request import Request
from downslope.costs.coordinates import Coordinates
from downslope.costs.factor import LAPACK_FROM
from downslope.costs.quadratic import Quadratic
from downslope.costs.squared import SquaredCost, require_enough_rows
from downslope.descent.auto import descend_auto
from downslope.descent.general import Solution, descend_dense, descend_sparse
from downslope.descent.textbook import descend_textbook
from downslope.messages import InputError, current_language
from downslope.results import findings
from downslope.results.assemble import Origin, assemble
from downslope.results.glimpse import patch_of
from downslope.results.inference import DISTORTION_ALLOWED, MOST_TERMS
from downslope.rows.doubled import Floats
from downslope.rows.passes import Passes
from downslope.rows.sources import Rows
from downslope.rows.sparse import SparseRows
from downslope.rows.sums import Precision, doubled_is_cheap
from downslope.rows.terms import Terms
from downslope.rows.wide_sparse import WideSparseRows
from downslope.tables import Schema

MOST_MODEL_TERMS = 12_000

_POLISHED_UP_TO_VALUES = 1000  # past this, plain `auto` starts in float64, which halves its time
_SINGLE_FROM_TERMS = 400  # from here float32 saves more on the products than its further passes cost


@lru_cache(maxsize=8)  # for many small fits in a loop
def terms_of(schema: Schema, degree: int, intercept: bool) -> Terms:
    terms = Terms(schema.features, degree, intercept)
    if not terms.names and not intercept:
        raise InputError("fit.no_terms")
    if len(set(terms.names)) < len(terms.names):
        names = sorted(terms.names)
        raise InputError("fit.same_names", name=next(a for a, b in pairwise(names) if a == b))
    return terms


def fit_linear(table: Opened, request: Request) -> Fit:
    rows, objective = table.rows, request.objective
    terms = terms_of(table.schema, request.degree, request.intercept)
    if objective.loss == "logistic" and not table.schema.target.levels:
        raise InputError("fit.labels_transformed", target=table.schema.target.name)
    if rows.count is not None and not objective.is_penalised:
        require_enough_rows(rows.count, len(terms.fitted))
    is_wide = terms.size >= LAPACK_FROM
    if is_wide:
        import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which the thread budget must find)
    with request.threaded(rows, is_wide):
        if isinstance(rows, SparseRows) and rows.is_wide:
            return _fit_wide_sparse(rows, terms, request, table.origin())
        if len(terms.names) > MOST_MODEL_TERMS:
            raise InputError("fit.too_many_terms", count=len(terms.names), limit=MOST_MODEL_TERMS)
        start = _start(terms, request)
        return fit_passes(Passes(rows, terms), _first_precision(rows, terms, request), request, start, table.origin)


def fit_passes(
    passes: Passes, precision: Precision, request: Request, start: Floats, origin: Callable[[], Origin]
) -> Fit:
    objective, settings = request.objective, request.settings
    if objective.is_penalised:
        first = Quadratic(passes, precision)
    else:
        first = SquaredCost(passes, precision, 1 if _only_steers(passes.terms, request) else DISTORTION_ALLOWED)
    if not (objective.is_least_squares and isinstance(first, SquaredCost)):
        return _fit_of(descend_dense(first, objective, settings, start), request, origin(), first)
    coordinates = Coordinates(first.basis, first.moments, settings.standardize)
    start = start * np.isin(passes.terms.fitted, first.factor.kept) if first.factor.redundant else start
    outcome = (descend_auto if settings.method == "auto" else descend_textbook)(first, coordinates, settings, start)
    read = origin()
    found = findings.of_least_squares(first, outcome, request.std_errors, read.schema.target.name, read.locate)
    record = assemble(coordinates, outcome, settings, found, read)
    return Fit(record, outcome.history, current_language(), patch_of(first, coordinates, outcome, objective))


def _fit_wide_sparse(rows: SparseRows, terms: Terms, request: Request, origin: Origin) -> Fit:
    objective, start = request.objective, _start(terms, request)
    if request.settings.method != "auto":
        raise InputError("fit.not_for_wide_sparse", option="method")
    if terms.degree > 1:
        raise InputError("fit.not_for_wide_sparse", option="degree")
    wide = WideSparseRows(rows.weighted_block(), terms, rows.threads, objective.loss == "logistic")
    if not objective.is_penalised:
        require_enough_rows(wide.marginals.rows, len(terms.fitted))
    return _fit_of(descend_sparse(wide, objective, request.settings, start), request, origin, None)


def _fit_of(solution: Solution, request: Request, origin: Origin, first: Quadratic | None) -> Fit:
    found = findings.of_any_objective(solution, request.objective, request.std_errors)
    record = assemble(solution.coordinates, solution.outcome, request.settings, found, origin)
    patch = patch_of(first, solution.coordinates, solution.outcome, request.objective)
    return Fit(record, solution.outcome.history, current_language(), patch)


def _start(terms: Terms, request: Request) -> Floats:
    names = ["intercept", *terms.names] if terms.intercept else terms.names
    return options.start_vector(request.start, names, first_theta=0 if terms.intercept else 1)


def _only_steers(terms: Terms, request: Request) -> bool:
    """Whether a rough factor will do. Standard errors and the textbook methods use the factor itself."""
    no_inference = request.std_errors is None or len(terms.names) > MOST_TERMS
    return request.settings.method == "auto" and not request.settings.standardize and no_inference


def _first_precision(rows: Rows, terms: Terms, request: Request) -> Precision:
    if rows.count is None:
        return Precision.DOUBLE
    is_quick = request.objective.is_least_squares and request.settings.method == "auto" and not request.reads_files
    is_tiny = rows.count * terms.size <= _POLISHED_UP_TO_VALUES
    if doubled_is_cheap(rows.count, terms.size) and (is_tiny or not is_quick):
        return Precision.DOUBLED
    is_wide = rows.compiled and terms.is_plain and terms.size >= _SINGLE_FROM_TERMS
    rough = is_wide and request.objective.is_least_squares and _only_steers(terms, request)
    return Precision.SINGLE if rough else Precision.DOUBLE
