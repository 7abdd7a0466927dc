"""`downslope.fit`: from the user's data and options to a `Fit`."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from downslope.api import options
from downslope.api.fit import Fit
from downslope.api.linear import LinearFitter, terms_of
from downslope.api.opening import Data, opened
from downslope.api.watching import Callback, Watcher, as_written, check_report
from downslope.descent.settings import DEFAULT_TOLERANCE
from downslope.messages import ConvergenceWarning, InputError, Message, speaking
from downslope.results.assemble import Origin
from downslope.results.glimpse import sample_of
from downslope.results.score import score_block
from downslope.rows.basis import MOST_DEGREE
from downslope.rows.holdout import Holdout
from downslope.rows.sources import Rows
from downslope.rows.threads import thread_budget
from downslope.show.summary import verdict
from downslope.tables import Progress, Schema
from downslope.tables.options import paths_of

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
    loss: str = "squared",
    l1: float = 0.0,
    l2: float = 0.0,
    raw_penalty: bool = False,
    huber_threshold: float | None = None,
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
    holdout: float | None = None,
    save: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    report_rows: bool = True,
    lang: str | None = None,
    callback: Callback | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Fit:
    """Fit a regression by gradient descent: linear in the columns or in a `formula`'s terms, or any `hypothesis`.

    `X` is an array, with its target `y`; or a path, a list of paths or a data frame, with the name of its `target`.
    Keywords mirror the flags of `downslope fit`, and `reading` holds those that say how a file is read, such as
    `sheet` and `encoding`. Bad input raises `InputError`. A descent that reaches no answer warns with
    `ConvergenceWarning`, and is still returned. `callback` receives each step, and stops the descent by returning
    a true value.

    >>> result = fit([1, 2, 3, 4], [3, 5, 7, 9])
    >>> result.intercept, result.coef
    (1.0, array([2.]))
    """
    with speaking(lang), ExitStack() as stack:
        settings = options.descent_settings(method, rate, steps, min_decrease, standardize, tol, seed, batch_size)
        watcher = Watcher(callback)
        settings = replace(settings, watch=watcher)
        check_report(report, report_rows, save)
        objective = options.objective(loss, l1, l2, raw_penalty, huber_threshold, settings.method)
        options.whole("degree", degree, 1, MOST_DEGREE)
        if threads is not None:
            options.whole("threads", threads, 1, 1024)
        if std_errors is not None:
            options.choice("std_errors", std_errors, ("classical", "robust", "none"))
        if std_errors == "robust" and objective.is_penalised:
            raise InputError("fit.robust_with_penalty")
        if holdout is not None:
            options.share("holdout", holdout, 0.2)
        options.check_reading(reading, list(fit.__kwdefaults__ or ()))
        columns = {"target": target, "features": features, "exclude": exclude, "categorical": categorical, "na": na}
        std_errors, written = None if std_errors == "none" else std_errors, None
        if formula is not None or hypothesis is not None:
            from downslope.api.written import written_model  # it brings the parser, which other fits do not wait for

            has_target = target is not None or y is not None
            written = written_model(formula, hypothesis, has_target, features, degree, intercept, settings)
            if hypothesis is not None:
                written.refuse(penalty=objective.is_penalised, loss=loss != "squared")
        several_passes = loss != "squared" or std_errors == "robust" or holdout is not None or hypothesis is not None
        data = Data(
            X,
            y,
            weights,
            columns,
            reading,
            loss == "logistic",
            written,
            progress,
            several_passes=several_passes,
            mini_batches=settings.method == "sgd",
        )
        all_rows, schema, origin = stack.enter_context(opened(data))
        split = None if holdout is None else Holdout.of(all_rows, schema, holdout, seed)
        rows = all_rows.keeping(split.seen) if split else all_rows
        stack.enter_context(np.errstate(all="ignore"))  # overflow is looked for where it matters, and reported

        patch = None  # a formula or a holdout makes a new Fit around the linear one

        def threaded(rows: Rows, wide: bool = False) -> Rows:
            if rows.compiled or wide or threads is not None:
                rows.threads = stack.enter_context(thread_budget(threads))
            return rows

        def linear(rows: Rows, schema: Schema, origin: Callable[[], Origin], intercept: bool) -> Fit:
            nonlocal patch
            watcher.restate = partial(as_written, written.design if written and written.option == "formula" else None)
            terms = terms_of(schema, degree, intercept)
            if terms.size > 100:
                import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which the budget must find)
            if objective.loss == "logistic" and not schema.target.levels:
                raise InputError("fit.labels_transformed", target=schema.target.name)
            fitter = LinearFitter(objective, settings, start, std_errors)
            result = fitter.fit(threaded(rows, terms.size > 100), terms, origin)
            patch = result.patch
            return result

        with watcher:
            if written is None:
                result = linear(rows, schema, origin, bool(intercept))
            elif written.option == "hypothesis":
                result = written.fit(threaded(rows), schema, origin, settings, start, std_errors)
            else:
                # Powers are centred only where nothing but the minimum depends on the coordinates.
                shift = settings.method == "auto" and start is None and not standardize and not objective.is_penalised
                result = written.fit(rows, schema, origin, bool(intercept), shift, linear)
        if split and result.record.has_answer:
            result = _with_holdout_score(result, all_rows.keeping(split.held))
        result.patch, result.sample = patch, sample_of(rows)
        result.interrupted = watcher.was_interrupted(result.record.limit)
        paths = paths_of(X) or []  # as they were typed too, since that is how the remarks name them
        result.sources = [*(os.path.abspath(os.path.expanduser(path)) for path in paths if path != "-"), *paths]
        if trace:
            print(result.trace())
        if result.interrupted or not result.record.has_answer:
            unsaved = [str(Message("watch.not_saved", path=save))] * (result.interrupted and save is not None)
            warnings.warn(" ".join([*verdict(result.record), *unsaved]), ConvergenceWarning, stacklevel=2)
        if report is not None:
            result.report(report, rows=report_rows)
        if save is not None and not result.interrupted:
            result.save(save)
        return result


def _with_holdout_score(result: Fit, held: Rows) -> Fit:
    record = result.record
    score = held.total(partial(score_block, record))
    if not (score and score.rows):
        raise InputError("fit.nothing_held_out")
    return Fit(replace(record, holdout=score.measures(record.objective)), result.history, result.lang)
