"""`downslope check`."""

from pathlib import Path
from typing import Annotated

import typer

from downslope.cli.common import NO_ANSWER, WRONG_STEP, Json, Lang, print_json, running


def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Plain text, Markdown or LaTeX; - is standard input.")],
    json: Json = False,
    lang: Lang = None,
) -> None:
    """Find the wrong line in a derivation of your own.

    Write any definitions, then what you start from, then one line beginning with = for each step:

    \b
    f(a, b) = (a*x + b - y)^2 / 2
    d/da f(a, b)
    = (a*x + b - y) * x

    The exit status is 0 if every step holds, 1 if one is wrong, and 3 if one could not be checked.
    """
    from downslope.api.check import check

    with running(lang):
        result = check(file if file == "-" else Path(file))
        if json:
            print_json(result.to_dict())
        else:
            print(result)
        if not result.valid:
            raise typer.Exit(NO_ANSWER if result.first_wrong_line is None else WRONG_STEP)
