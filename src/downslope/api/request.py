"""What `fit` is asked for, apart from its data, and the threads that it may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from downslope.api import options
from downslope.costs.losses import Objective
from downslope.descent.settings import Settings
from downslope.messages import InputError
from downslope.rows.sources import Rows
from downslope.rows.terms import MOST_DEGREE
from downslope.rows.threads import thread_budget

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Request:
    objective: Objective
    settings: Settings
    start: options.Start | None = None
    degree: int = 1
    intercept: bool = True
    std_errors: str | None = None
    threads: int | None = None
    reads_files: bool = False
    """Reading then takes so much longer than a small fit that the last digits come free."""

    def __post_init__(self) -> None:
        options.whole("degree", self.degree, 1, MOST_DEGREE)
        if self.threads is not None:
            options.whole("threads", self.threads, 1, _MOST_THREADS)
        if self.std_errors == "robust" and self.objective.is_penalised:
            raise InputError("fit.robust_with_penalty")

    @contextmanager
    def threaded(self, rows: Rows, is_wide: bool = False) -> Iterator[None]:
        """Let passes over `rows` use the threads. A small fit would take longer to set them up than to run."""
        if rows.compiled or is_wide or self.threads is not None:
            with thread_budget(self.threads) as rows.threads:
                yield
        else:
            yield
