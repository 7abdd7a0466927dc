"""`downslope minimize`."""

import warnings
from typing import Annotated, Any

import typer

from downslope.cli import flags
from downslope.cli.common import NO_ANSWER, Json, Lang, print_json, remark, running
from downslope.cli.watching import watched
from downslope.messages import ConvergenceWarning, Message


def _descent(help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Descent")


def minimize(
    expression: Annotated[str, typer.Argument(metavar="EXPRESSION", help="The cost, in plain text or LaTeX.")],
    start: Annotated[
        str | None, _descent("Where to start: name=value, or values in the names' order.", "x=1,y=2")
    ] = None,
    starts: Annotated[int | None, _descent("How many starts to spread over --range. Default: 16.", "N")] = None,
    ranges: Annotated[str | None, _descent("Where the starts lie. Default: -5:5.", "x=-5:5,y=0:1", "--range")] = None,
    method: Annotated[str | None, _descent("auto (the default), batch, momentum or adam.", "NAME")] = None,
    rate: flags.Rate = None,
    steps: flags.Steps = None,
    min_decrease: flags.MinDecrease = None,
    tol: flags.Tol = 1e-9,
    seed: flags.Seed = None,
    trace: flags.Trace = False,
    report: flags.Report = None,
    json: Json = False,
    lang: Lang = None,
) -> None:
    """Find the local minima of an expression.

    \b
    downslope minimize '(x^2 + y - 11)^2 + (x + y^2 - 7)^2' --starts 50
    downslope minimize 'x^2' --start 4 --rate 0.1 --steps 10 --trace
    """
    from downslope.api.minimize import minimize
    from downslope.show.document import history_document

    with running(lang), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the verdict and the exit status say it
        with watched() as display:
            result = minimize(
                expression,
                start=start,
                starts=starts,
                range=ranges,
                method=method,
                rate=rate,
                steps=steps,
                min_decrease=min_decrease,
                tol=tol,
                seed=seed,
                callback=display.step if display else None,
            )
        try:
            if report is not None:
                result.report(report)
        finally:
            if json:
                print_json(result.to_dict() | ({"trace": history_document(result.history)} if trace else {}))
            else:
                print(*[result.trace()] * trace, result.summary(), sep="\n\n", flush=True)
            if result.remarks:
                remark("\n".join(["", *result.remarks]))
        if report is not None:
            remark(Message("watch.wrote", path=report))
        if not result.valleys.has_answer:
            raise typer.Exit(NO_ANSWER)
