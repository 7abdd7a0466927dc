"""`downslope.fit`: from the user's data and options to a `Fit`."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.api import arrays, options
from downslope.api.fit import Fit
from downslope.costs.coordinates import Coordinates
from downslope.costs.squared import SquaredCost, require_enough_rows
from downslope.descent.auto import descend_auto
from downslope.descent.settings import DEFAULT_TOLERANCE, Settings
from downslope.descent.textbook import descend_textbook
from downslope.messages import ConvergenceWarning, InputError, Message, current_language, speaking
from downslope.results.assemble import Origin, assemble
from downslope.results.diagnostics import sample_size
from downslope.results.inference import DISTORTION_ALLOWED, MOST_TERMS
from downslope.rows.basis import MOST_DEGREE, Terms
from downslope.rows.passes import Passes
from downslope.rows.sources import Rows, RowsInMemory, StreamedRows
from downslope.rows.sums import Precision
from downslope.rows.threads import thread_budget
from downslope.show.summary import verdict
from downslope.tables import Progress, Schema, is_table, open_table
from downslope.tables.options import paths_of

if TYPE_CHECKING:
    from downslope.api.written import Written

MOST_MODEL_TERMS = 12_000

_EXACT_UP_TO = 10_000_000  # rows × terms²: double-double then takes milliseconds, so it is always used
_SINGLE_FROM_TERMS = 400  # from here float32 saves more on the products than its further passes cost

Names = str | Sequence[str]


def fit(
    X: Any,
    y: Any = None,
    *,
    target: str | None = None,
    features: Names | None = None,
    exclude: Names = (),
    categorical: Names = (),
    weights: Any = None,
    na: Any = (),
    degree: int = 1,
    intercept: bool = True,
    formula: str | None = None,
    hypothesis: str | None = None,
    method: str | None = None,
    rate: float | None = None,
    steps: int | None = None,
    start: options.Start | None = None,
    min_decrease: float | None = None,
    standardize: bool = False,
    tol: float = DEFAULT_TOLERANCE,
    seed: int = 0,
    batch_size: int | None = None,
    threads: int | None = None,
    trace: bool = False,
    std_errors: str | None = "classical",
    save: str | os.PathLike[str] | None = None,
    lang: str | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Fit:
    """Fit a regression by gradient descent: linear in the columns or in a `formula`'s terms, or any `hypothesis`.

    `X` is an array, with its target `y`; or a path, a list of paths or a data frame, with the name of its `target`.
    Keywords mirror the flags of `downslope fit`, and `reading` holds those that say how a file is read, such as
    `sheet` and `encoding`. Bad input raises `InputError`. A descent that reaches no answer warns with
    `ConvergenceWarning`, and is still returned.

    >>> result = fit([1, 2, 3, 4], [3, 5, 7, 9])
    >>> result.intercept, result.coef
    (1.0, array([2.]))
    """
    with speaking(lang), ExitStack() as stack:
        settings = options.descent_settings(method, rate, steps, min_decrease, standardize, tol, seed, batch_size)
        options.whole("degree", degree, 1, MOST_DEGREE)
        if threads is not None:
            options.whole("threads", threads, 1, 1024)
        if std_errors is not None:
            options.choice("std_errors", std_errors, ("classical", "robust", "none"))
        options.check_reading(reading, list(fit.__kwdefaults__ or ()))
        columns = {"target": target, "features": features, "exclude": exclude, "categorical": categorical, "na": na}
        std_errors, written = None if std_errors == "none" else std_errors, None
        if formula is not None or hypothesis is not None:
            from downslope.api.written import written_model  # it brings the parser, which other fits do not wait for

            has_target = target is not None or y is not None
            written = written_model(formula, hypothesis, has_target, features, degree, intercept, settings)
        rows, schema, origin = stack.enter_context(_opened(X, y, weights, columns, reading, progress, written))
        stack.enter_context(np.errstate(all="ignore"))  # overflow is looked for where it matters, and reported

        def threaded(rows: Rows) -> Rows:
            if rows.compiled or threads is not None:
                rows.threads = stack.enter_context(thread_budget(threads))
            return rows

        def linear(rows: Rows, schema: Schema, origin: Callable[[], Origin], intercept: bool) -> Fit:
            terms = _terms(schema, degree, intercept)
            if terms.size > 100:
                import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which the budget must find)
            return _fit_linear(threaded(rows), terms, settings, start, std_errors, origin)

        if written is None:
            result = linear(rows, schema, origin, bool(intercept))
        elif written.option == "hypothesis":
            result = written.fit(threaded(rows), schema, origin, settings, start, std_errors)
        else:
            # Powers are centred only where nothing but the minimum depends on the coordinates.
            shift = settings.method == "auto" and start is None and not standardize
            result = written.fit(rows, schema, origin, bool(intercept), shift, linear)
        result.sources = [
            path if path == "-" else os.path.abspath(os.path.expanduser(path)) for path in paths_of(X) or ()
        ]
        if trace:
            print(result.trace())
        if not result.record.has_answer:
            warnings.warn(" ".join(verdict(result.record)), ConvergenceWarning, stacklevel=2)
        if save is not None:
            result.save(save)
        return result


@contextmanager
def _opened(
    X: Any,
    y: Any,
    weights: Any,
    columns: dict[str, Any],
    reading: dict[str, Any],
    progress: Progress | None,
    written: "Written | None" = None,
) -> Iterator[tuple[Rows, Schema, Callable[[], Origin]]]:
    """The rows, their schema, and what there is to say of them once they have been read."""
    if not is_table(X):
        options.refuse_for_arrays(columns | reading)
        numbers = arrays.matrix(X)
        if y is None:
            raise InputError("fit.no_y")
        block, schema = arrays.block_of(numbers, y, weights), arrays.schema_of(numbers.shape[1])
        if not len(block) or (block.weights is not None and not block.weights.any()):
            raise InputError("fit.no_rows")
        schema = written.for_arrays(RowsInMemory([block]), schema) if written else schema
        yield RowsInMemory([block]), schema, lambda: Origin(schema, 0, {}, (), lambda row: Message("fit.row", row=row))
        return

    target = columns.pop("target")
    if y is not None and target is not None:
        raise InputError("fit.target_twice")
    target = target if y is None else y
    with open_table(
        X, target=target, weights=weights, progress=progress, picker=written, **columns, **reading
    ) as table:
        width = len(table.schema.features) + 1
        rows = RowsInMemory(list(table.blocks())) if table.in_memory else StreamedRows(table.blocks, sample_size(width))

        def origin() -> Origin:
            return Origin(table.schema, table.rows_dropped, table.left_out, tuple(table.notes()), table.locate)

        yield rows, table.schema, origin


def _terms(schema: Schema, degree: int, intercept: bool) -> Terms:
    terms = Terms(schema.features, degree, intercept)
    if not terms.names and not intercept:
        raise InputError("fit.no_terms")
    seen: set[str] = set()
    for name in terms.names:
        if name in seen:
            raise InputError("fit.same_names", name=name)
        seen.add(name)
    return terms


def _first_precision(rows: Rows, terms: Terms, rough_factor_will_do: bool) -> Precision:
    if not isinstance(rows, RowsInMemory):
        return Precision.DOUBLE
    if rows.count * terms.size**2 <= _EXACT_UP_TO and not rows.compiled:
        return Precision.DOUBLED
    wide = rows.compiled and terms.is_plain and terms.size >= _SINGLE_FROM_TERMS
    return Precision.SINGLE if wide and rough_factor_will_do else Precision.DOUBLE


def _fit_linear(
    rows: Rows,
    terms: Terms,
    settings: Settings,
    start: options.Start | None,
    std_errors: str | None,
    origin: Callable[[], Origin],
) -> Fit:
    parameters = ["intercept"] * terms.intercept + terms.names
    if isinstance(rows, RowsInMemory):
        require_enough_rows(rows.count, len(parameters))
    if len(terms.names) > MOST_MODEL_TERMS:
        raise InputError("fit.too_many_terms", count=len(terms.names), limit=MOST_MODEL_TERMS)
    theta = options.start_vector(start, parameters)
    # Standard errors and the textbook methods use the factor itself; `auto` only steers by it.
    rough = settings.method == "auto" and (std_errors is None or len(terms.names) > MOST_TERMS)
    squared = SquaredCost(Passes(rows, terms), _first_precision(rows, terms, rough), 1 if rough else DISTORTION_ALLOWED)
    coordinates = Coordinates(squared.basis, squared.moments, settings.standardize)
    if not (np.isfinite(coordinates.spreads).all() and squared.basis.units.all()):
        raise InputError("fit.out_of_range")
    theta[[term - coordinates.first for term in squared.factor.redundant]] = 0
    outcome = (descend_auto if settings.method == "auto" else descend_textbook)(squared, coordinates, settings, theta)
    record = assemble(squared, coordinates, outcome, settings, std_errors, origin())
    return Fit(record, outcome.history, current_language())
