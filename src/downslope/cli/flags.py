"""Flags that several commands take."""

from typing import Annotated, Any

import typer


def _descent(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Descent")


def _reading(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Reading (worked out from the file unless given)")


Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="CSV, text, Excel or Parquet; - is standard input.")
]

Method = Annotated[str | None, _descent("auto (the default), batch, momentum, sgd or adam.", "NAME")]
Rate = Annotated[float | None, _descent("A fixed learning rate α. With no --method, this means batch.", "R")]
Steps = Annotated[int | None, _descent("Stop after this many steps.", "N")]
Start = Annotated[str | None, _descent("Where to start: values in order, or as name=value.", "0,0")]
MinDecrease = Annotated[float | None, _descent("Stop when a step lowers the cost by no more than this.", "D")]
Standardize = Annotated[bool, _descent("Descend on centred, scaled columns.", None, "--standardize")]
Tol = Annotated[float, _descent("The relative error that counts as converged.", "T")]
Seed = Annotated[int | None, _descent("The seed of whatever is random.", "S")]
BatchSize = Annotated[int | None, _descent("Rows in each mini-batch of sgd. Default: 32.", "N")]
Threads = Annotated[int | None, _descent("Use at most this many threads.", "N")]
Trace = Annotated[bool, _descent("Print a table of step, θ, cost and gradient.", None, "--trace")]

Report = Annotated[
    str | None,
    typer.Option(help="Write an interactive page to this HTML file.", metavar="FILE", rich_help_panel="Output"),
]

Na = Annotated[list[str] | None, _reading("One more mark for a missing value. May be repeated.", "VALUE")]
Sheet = Annotated[str | None, _reading("A workbook's sheet, by name or number.", "SHEET")]
Encoding = Annotated[str | None, _reading("The text encoding, such as gbk.", "NAME")]
Separator = Annotated[str | None, _reading("One character, tab or space.", "MARK")]
Decimal = Annotated[str | None, _reading("The decimal mark: a point or a comma.", "MARK")]
Header = Annotated[int | None, _reading("The line that names the columns; 0 if none does.", "LINE")]
DateOrder = Annotated[str | None, _reading("dmy, mdy or ymd.", "ORDER")]


def reading(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that say how a file is read."""
    return {
        name: arguments[name] for name in ("na", "sheet", "encoding", "separator", "decimal", "header", "date_order")
    }
