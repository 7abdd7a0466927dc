"""`downslope demo`."""

from typing import Annotated

import typer

from downslope.cli.common import Lang, running


def demo(
    report: Annotated[
        str | None,
        typer.Option(
            help="Where to write the page. Default: a new file here.", metavar="FILE", rich_help_panel="Output"
        ),
    ] = None,
    lang: Lang = None,
) -> None:
    """See gradient descent work, and fail, on bundled data. It needs no file."""
    from downslope.api.demo import story

    with running(lang):
        for passage in story(report):
            print(passage, flush=True)
