"""A progress bar for a fit whose passes run on a cluster."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from downslope.messages import Message
from downslope.tables import Progress


@contextmanager
def passes_progress() -> Iterator[Progress | None]:
    """Drawn only on a terminal. It counts the passes, since nobody knows beforehand how many there will be."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        number = 1
        task = display.add_task(str(Message("cluster.pass", number=1, count=0)), total=1)

        def report(rows: int, fraction: float | None) -> None:
            nonlocal number
            words = str(Message("cluster.pass", number=number, count=rows))
            display.update(task, description=words, completed=fraction or 0)
            if fraction == 1:
                number += 1

        yield report
