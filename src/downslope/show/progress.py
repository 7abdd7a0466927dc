"""A progress bar for a streamed file."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from downslope.messages import Message
from downslope.tables import Progress


@contextmanager
def reading_progress(beside_output: bool = False) -> Iterator[Progress | None]:
    """Drawn only on a terminal, from the first report on, and never amid rows that are being printed."""
    with ExitStack() as stack:

        @cache
        def bar() -> tuple[Any, Any]:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
            display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            return stack.enter_context(display), display.add_task("", total=None)

        def report(rows: int, fraction: float | None) -> None:
            display, task = bar()
            words = str(Message("fit.reading", count=rows))
            display.update(task, description=words, completed=fraction or 0, total=None if fraction is None else 1)

        yield report if sys.stderr.isatty() and not (beside_output and sys.stdout.isatty()) else None
