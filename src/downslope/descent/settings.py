"""How a descent is asked to run, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from downslope.descent.history import History
from downslope.descent.loop import Limit, Status, Step
from downslope.descent.methods import TEXTBOOK
from downslope.messages import Message
from downslope.rows.doubled import Doubled
from downslope.rows.terms import Indices

METHODS = ("auto", *TEXTBOOK)
DEFAULT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    rate: float | None = None
    steps: int | None = None
    min_decrease: float | None = None
    standardize: bool = False
    tol: float = DEFAULT_TOLERANCE
    seed: int = 0
    batch_size: int = 32
    watch: Callable[[Step], None] | None = None
    """Sees each step, in the user's coordinates."""

    @property
    def uses_mini_batches(self) -> bool:
        return self.method != "auto" and TEXTBOOK[self.method].uses_mini_batches


@dataclass(frozen=True)
class Outcome:
    """Where a descent ended. `point` and `cost` are in the basis; the history is in the user's coordinates."""

    point: Doubled
    cost: float
    status: Status
    limit: Limit | None
    error_bound: float
    history: History
    advice: tuple[Message, ...] = ()
    max_stable_rate: float | None = None
    optimality: float | None = None
    """Where there is no error bound: the largest violation of the optimality conditions, in standardised units."""
    zeros: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """The terms whose coefficient is exactly 0."""
