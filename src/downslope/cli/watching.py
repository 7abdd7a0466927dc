"""What `fit` and `minimize` share: the live display, Ctrl-C with nothing to print, and the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from downslope.cli.common import remark
from downslope.messages import Message

if TYPE_CHECKING:
    from downslope.show.progress import Display

INTERRUPTED = 130  # what a shell reports for a command that SIGINT ended


@contextmanager
def watched() -> Iterator["Display | None"]:
    from downslope.show.progress import display

    try:
        with display() as shown:
            yield shown
    except KeyboardInterrupt:
        remark(Message("watch.abandoned"))
        raise typer.Exit(INTERRUPTED) from None
