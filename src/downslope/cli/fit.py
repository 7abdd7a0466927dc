"""`downslope fit`."""

import os
import warnings
from typing import Annotated, Any

import typer

from downslope.cli import flags
from downslope.cli.common import NO_ANSWER, Json, Lang, print_json, remark, running
from downslope.cli.watching import watched
from downslope.messages import ConvergenceWarning, Message


def _column(help: str, metavar: str = "A,B") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Columns", show_default=False)


def _model(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Model", **details)


def _output(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Output", **details)


def _split(lists: list[str] | None) -> list[str]:
    return [name for names in lists or () for name in names.split(",")]


def fit(
    files: flags.Files,
    target: Annotated[str | None, _column("The column to predict. Default: the last.", "COL")] = None,
    features: Annotated[list[str] | None, _column("Use only these columns.")] = None,
    exclude: Annotated[list[str] | None, _column("Leave these columns out.")] = None,
    categorical: Annotated[list[str] | None, _column("Treat these columns as categories.")] = None,
    weights: Annotated[str | None, _column("The column of precision weights.", "COL")] = None,
    degree: Annotated[int, _model(help="Add each numeric column's powers up to this.", metavar="D")] = 1,
    no_intercept: Annotated[bool, _model("--no-intercept", help="Fit no constant term.")] = False,
    formula: Annotated[str | None, _model(help="Terms as in R: 'log(y) ~ a*b + C(season)'.", metavar="TEXT")] = None,
    hypothesis: Annotated[str | None, _model(help="Any curve: 'a*(1 - exp(-b*x))'.", metavar="TEXT")] = None,
    loss: Annotated[
        str, _model(help="squared, huber (resists outliers) or logistic (two labels).", metavar="L")
    ] = "squared",
    l1: Annotated[
        float | None, _model("--l1", help="The lasso penalty, which sets coefficients to 0.", metavar="A")
    ] = None,
    l2: Annotated[float | None, _model("--l2", help="The ridge penalty.", metavar="A")] = None,
    raw_penalty: Annotated[bool, _model("--raw-penalty", help="Penalise raw, not standardised, coefficients.")] = False,
    huber_threshold: Annotated[float | None, _model(help="Fix Huber's δ, in the target's units.", metavar="D")] = None,
    method: flags.Method = None,
    rate: flags.Rate = None,
    steps: flags.Steps = None,
    start: flags.Start = None,
    min_decrease: flags.MinDecrease = None,
    standardize: flags.Standardize = False,
    tol: flags.Tol = 1e-9,
    seed: flags.Seed = None,
    batch_size: flags.BatchSize = None,
    threads: flags.Threads = None,
    trace: flags.Trace = False,
    std_errors: Annotated[str, _output(help="classical, robust (HC1) or none.", metavar="KIND")] = "classical",
    holdout: Annotated[
        float | None, _output(help="Score on this share of rows, unseen by the fit.", metavar="F")
    ] = None,
    save: Annotated[str | None, _output(help="Write the model to this JSON file.", metavar="FILE")] = None,
    report: flags.Report = None,
    no_report_rows: Annotated[bool, _output("--no-report-rows", help="Keep the data's rows out of the page.")] = False,
    json: Json = False,
    lang: Lang = None,
    na: flags.Na = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    header: flags.Header = None,
    date_order: flags.DateOrder = None,
) -> None:
    """Fit a regression to a table, and say how far to trust it.

    \b
    downslope fit houses.csv --target price
    downslope fit houses.csv --target price --features area --rate 0.1 --standardize --trace
    downslope fit houses.csv --formula 'log(price) ~ log(area) + rooms*district'
    downslope fit growth.csv --target size --hypothesis 'a*(1 - exp(-b*days))'
    """
    if threads is not None and threads > 0:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # read once, when Polars is imported
    from downslope.api.fitting import fit
    from downslope.api.watching import check_report
    from downslope.show import summary
    from downslope.show.document import history_document
    from downslope.show.layout import Page

    reading = flags.reading(locals())
    with running(lang), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the verdict and the exit status say it
        check_report(report, not no_report_rows, save)
        with watched() as display:
            result = fit(
                files,
                target=target,
                features=_split(features) if features else None,
                exclude=_split(exclude),
                categorical=_split(categorical),
                weights=weights,
                degree=degree,
                intercept=not no_intercept,
                formula=formula,
                hypothesis=hypothesis,
                loss=loss,
                l1=l1,
                l2=l2,
                raw_penalty=raw_penalty,
                huber_threshold=huber_threshold,
                holdout=holdout,
                method=method,
                rate=rate,
                steps=steps,
                start=start,
                min_decrease=min_decrease,
                standardize=standardize,
                tol=tol,
                seed=seed,
                batch_size=batch_size,
                threads=threads,
                std_errors=std_errors,
                progress=display.reading if display else None,
                callback=display.step if display else None,
                **reading,
            )
        record = result.record
        # Files come first, since a closed pipe ends the run; and one that cannot be written must not hide the result.
        try:
            if save is not None and record.has_answer and not result.interrupted:
                result.save(save)
            if report is not None:
                result.report(report, rows=not no_report_rows)
        finally:
            if json:
                print_json(result.to_dict() | ({"trace": history_document(result.history)} if trace else {}))
            else:
                print(*[result.trace()] * trace, Page.of(summary.summary(record)), sep="\n\n", flush=True)
            if remarks := summary.remarks(record):
                remark("\n".join(["", *remarks]))
        if save is not None:
            key = "watch.not_saved" if result.interrupted else "fit.saved" if record.has_answer else "fit.cannot_save"
            remark(Message(key, path=save, status=record.status))
        if report is not None:
            remark(Message("watch.wrote", path=report))
        if not record.has_answer:
            raise typer.Exit(NO_ANSWER)
