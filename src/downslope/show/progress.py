"""What a terminal shows while work goes on: how far a streamed file has been read, and the cost curve."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from downslope.descent.loop import Step
from downslope.messages import Message, current_language, speaking
from downslope.show.live import CostCurve
from downslope.tables import Progress

PATIENCE = 0.3
"""A descent that ends within this many seconds draws nothing."""

_WIDTH, _HEIGHT = 80, 8


class Display:
    """Takes reports from the thread that works. Another thread draws them, and they are wiped at the end."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._language = current_language()
        self._curve = CostCurve()
        self._read: tuple[int, float | None] | None = None
        self._began: float | None = None
        self._is_open = False

    def reading(self, rows: int, fraction: float | None) -> None:
        self._read = (rows, fraction)
        self._open()

    def step(self, step: Step) -> None:
        self._curve.add(step)
        if not self._is_open:
            self._began = self._began or time.monotonic()
            if time.monotonic() - self._began >= PATIENCE:
                self._open()

    def _open(self) -> None:
        if not self._is_open:
            from rich.console import Console
            from rich.live import Live

            self._is_open = True
            live = Live(self, console=Console(stderr=True), refresh_per_second=8, transient=True, redirect_stdout=False)
            self._stack.enter_context(live)

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        with speaking(self._language):
            lines = self._curve.lines(min(options.max_width, _WIDTH), max(2, min(console.height - 6, _HEIGHT)))
            rows, fraction = self._read or (0, None)
            words = str(Message("fit.reading", count=rows))
        for line in lines:
            text = Text(line, no_wrap=line is not lines[-1], overflow="crop")
            text.highlight_regex("[\u2801-\u28ff]+", "cyan")
            yield text
        is_done_with_file = lines and fraction == 1
        if self._read and not is_done_with_file:
            row = Table.grid(padding=(0, 1))
            bar = ProgressBar(None if fraction is None else 1, fraction or 0, width=30)
            row.add_row(Text(words), bar, "" if fraction is None else f"{fraction:.0%}")
            yield row


@contextmanager
def display() -> Iterator[Display | None]:
    """None, unless standard error is a terminal."""
    with ExitStack() as stack:
        yield Display(stack) if sys.stderr.isatty() else None


@contextmanager
def reading_progress(beside_output: bool = False) -> Iterator[Progress | None]:
    """The bar alone. It is never drawn amid rows that are being printed."""
    with display() as shown:
        yield shown.reading if shown and not (beside_output and sys.stdout.isatty()) else None
