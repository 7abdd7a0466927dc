"""`downslope check`."""

from pathlib import Path
from typing import Annotated

import typer

from downslope.cli.common import NO_ANSWER, WRONG_STEP, Json, Lang, print_json, running


def check(file: Annotated[str, typer.Argument(metavar="FILE")], json: Json = False, lang: Lang = None) -> None:
    from downslope.api.check import check

    with running(lang):
        result = check(file if file == "-" else Path(file))
        if json:
            print_json(result.to_dict())
        else:
            print(result)
        if not result.valid:
            raise typer.Exit(NO_ANSWER if result.first_wrong_line is None else WRONG_STEP)
