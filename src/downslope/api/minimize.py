"""`downslope.minimize`: the local minima of an expression, or of a function with its gradient."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from downslope.api import options
from downslope.api.starts import DEFAULT_STARTS, MOST_STARTS, Ranges, drawn_starts, names_from, read_ranges
from downslope.api.watching import Callback, Watcher
from downslope.calculus.evaluation.source import python, without_short_sums
from downslope.calculus.expression.definitions import Definitions
from downslope.calculus.expression.names import free_indices, symbols
from downslope.calculus.expression.shorthand import written_out
from downslope.calculus.expression.tree import Deriv, Expr, Prime, Sum, contains
from downslope.calculus.parsing.notation import Notation
from downslope.calculus.parsing.parser import parse
from downslope.costs.surface import ExpressionSurface, FunctionSurface, Surface
from downslope.descent.history import History
from downslope.descent.loop import Limit, Status
from downslope.descent.nonconvex.minimizer import Minimizer
from downslope.descent.nonconvex.places import Run
from downslope.descent.settings import DEFAULT_TOLERANCE
from downslope.messages import ConvergenceWarning, InputError, Message, current_language, first_few, speaking
from downslope.results.valleys import End, Valleys, gathered
from downslope.rows.doubled import ROUNDING, Floats
from downslope.show import valleys as shown
from downslope.show.layout import Page
from downslope.show.summary import trace
from downslope.tables.replace import StrPath

MOST_SYMBOLS, MOST_VARIABLES = 50, 1000  # of an expression, and of a function


class Minimization:
    """Where each start led. `point`, `value` and `history` are those of the lowest minimum or, with none, of an end."""

    def __init__(self, valleys: Valleys, expression: Expr | None, notes: Sequence[Message], lang: str) -> None:
        self.valleys, self.notes, self.lang = valleys, notes, lang
        self.expression = expression
        """The parsed tree, or None for a Python function."""
        self.names: list[str] = valleys.names
        self.status: Status = valleys.status
        self.converged: bool = self.status is Status.CONVERGED
        self.minima: list[End] = valleys.minima
        self.ends: list[End] = valleys.ends
        self.runs: list[Run] = valleys.runs
        """One for each start, with its path."""
        self.point: dict[str, float] = valleys.leading.point
        self.value: float = valleys.leading.value
        self.history: History = self.runs[valleys.leading.runs[0]].history
        self.steps = int(self.history.step[-1])

    @property
    def verdict(self) -> str:
        with speaking(self.lang):
            return " ".join(shown.verdict(self.valleys))

    @property
    def remarks(self) -> list[str]:
        with speaking(self.lang):
            return list(map(str, self.notes))

    def summary(self, lang: str | None = None) -> Page:
        with speaking(lang or self.lang):
            return Page.of(shown.summary(self.valleys))

    def trace(self, lang: str | None = None) -> Page:
        """The table of step, point, cost and gradient along `history`."""
        with speaking(lang or self.lang):
            return Page.of([trace(self.history, self.names)])

    def to_dict(self) -> dict[str, Any]:
        """What `downslope minimize --json` prints."""
        with speaking(self.lang):
            return shown.valleys_document(self.valleys) | {"remarks": self.remarks}

    def report(self, path: StrPath, *, lang: str | None = None) -> None:
        """Write one HTML page that works offline, with every start's path on the contours."""
        from downslope.api.reporting import write_minima

        with speaking(lang or self.lang), np.errstate(all="ignore"):
            write_minima(self.valleys, self.expression, list(map(str, self.notes)), path)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def minimize(
    expression: str | Callable[[Floats], Any],
    *,
    gradient: Callable[[Floats], Any] | bool | None = None,
    start: options.Start | None = None,
    starts: int | None = None,
    range: Ranges | None = None,
    method: str | None = None,
    rate: float | None = None,
    steps: int | None = None,
    min_decrease: float | None = None,
    tol: float = DEFAULT_TOLERANCE,
    seed: int | None = None,
    trace: bool = False,
    report: StrPath | None = None,
    lang: str | None = None,
    callback: Callback | None = None,
) -> Minimization:
    """Descend from `start`, or from `starts` seeded points spread over `range`, and list the distinct minima.

    `expression` is text, or a function of a vector. A function needs `gradient`: another function, or True if it
    returns the cost and the gradient together. `callback` receives each step, and stops the search by returning a
    true value. Where no minimum is found, this warns with `ConvergenceWarning`, and still returns what is known.

    >>> minimize("(x - 3)^2 + (y + 1)^2", start=[0, 0]).point
    {'x': 3.0, 'y': -1.0}
    """
    with speaking(lang), np.errstate(all="ignore"):
        if method == "sgd":
            raise InputError("minimize.no_rows")
        settings = options.descent_settings(method, rate, steps, min_decrease, False, tol, seed, None)
        if starts is not None:
            options.whole("starts", starts, 1, MOST_STARTS)
        surface, names, notes = _surface(expression, gradient, start, range)
        points = _starts(surface, names, start, starts, range, settings.seed, notes)
        if isinstance(surface, FunctionSurface):
            _check_gradient(surface, points[0], names)
        runs: list[Run] = []
        with Watcher(callback) as watcher:
            minimizer = Minimizer(surface, replace(settings, watch=watcher))
            for point in points:
                runs.append(minimizer.descend(point, len(points)))
                if runs[-1].limit is Limit.INTERRUPTED:
                    break
        valleys = gathered(names, settings.method, runs, tol)
        tree = surface.expr if isinstance(surface, ExpressionSurface) else None
        result = Minimization(valleys, tree, notes, current_language())
        if trace:
            print(result.trace())
        if watcher.was_interrupted(runs[-1].limit) or not valleys.has_answer:
            warnings.warn(result.verdict, ConvergenceWarning, stacklevel=2)
        if report is not None:
            result.report(report)
        return result


def _surface(expression: Any, gradient: Any, start: Any, ranges: Any) -> tuple[Surface, list[str], list[Message]]:
    if isinstance(expression, str):
        if gradient is not None:
            raise InputError("minimize.gradient_is_derived")
        named = names_from(start, ranges) if any(isinstance(each, str | Mapping) for each in (start, ranges)) else []
        notes: list[Message] = []
        notation = Notation.of(expression, defined=named)  # a name that the start spells out is no product
        tree = parse(expression, notation=notation, note=notes.append)
        if contains(tree, (Deriv, Prime)):
            raise InputError("minimize.has_derivative")
        expr = without_short_sums(written_out(tree, Definitions.around([tree]), note=notes.append))
        if contains(expr, Sum) or free_indices(expr):
            raise InputError("minimize.open_sum")
        variables = sorted(dict(symbols(expr)), key=lambda var: (var.name, len(python(var)), python(var)))
        if not variables:
            raise InputError("minimize.no_variable")
        if len(variables) > MOST_SYMBOLS:
            raise InputError("minimize.too_many_variables", count=len(variables), limit=MOST_SYMBOLS)
        notes = [note for place, note in enumerate(notes) if note not in notes[:place]]
        return ExpressionSurface(expr, variables), list(map(python, variables)), notes
    if not callable(expression):
        raise InputError("minimize.not_a_cost", kind=type(expression).__name__)
    if not (gradient is True or callable(gradient)):
        raise InputError("minimize.needs_gradient")
    names = names_from(start, ranges)
    if not 0 < len(names) <= MOST_VARIABLES:
        raise InputError("minimize.needs_size", limit=MOST_VARIABLES)
    return FunctionSurface(expression, gradient), names, []


def _starts(
    surface: Surface, names: list[str], start: Any, count: int | None, ranges: Any, seed: int, notes: list[Message]
) -> list[Floats]:
    def is_inside(point: Floats) -> bool:
        cost, gradient = surface(point)
        return math.isfinite(cost) and bool(np.isfinite(gradient).all())

    def failure() -> Message | str:
        error = getattr(surface, "failure", None)
        return Message("minimize.raised", error=f"{type(error).__name__}: {error}") if error else ""

    points = []
    if start is not None:
        points.append(options.start_vector(start, names, math.nan))
        if missing := [name for name, value in zip(names, points[0], strict=True) if math.isnan(value)]:
            raise InputError("minimize.start_incomplete", names=first_few(missing))
        if not is_inside(points[0]):
            raise InputError("minimize.start_outside", failure=failure())
    wanted = (count or (1 if points and ranges is None else DEFAULT_STARTS)) - len(points)
    if not wanted and ranges is not None:
        raise InputError("minimize.range_unused")
    if wanted:
        box = read_ranges(ranges, names)
        drawn = drawn_starts(box, wanted, seed, is_inside)
        if not drawn:
            raise InputError("minimize.range_outside", failure=failure())
        spans = [f"{name} = {low:g}:{high:g}" for name, (low, high) in zip(names, box, strict=True)]
        notes.append(Message("minimize.drawn", count=len(drawn), ranges=first_few(spans), seed=seed))
        points += drawn
    return points


def _check_gradient(surface: Surface, point: Floats, names: list[str]) -> None:
    """Refuse a gradient that differences of the cost, agreeing among themselves, contradict."""
    cost, gradient = surface(point)
    for place in np.random.default_rng(0).permutation(len(point))[:20]:
        nudge = 1e-5 * (abs(point[place]) or 1) * (np.arange(len(point)) == place)
        slopes = [(surface(point + far * nudge)[0] - cost) / (far * nudge[place]) for far in (1, -1, 0.1, -0.1)]
        doubt = 10 * np.ptp(slopes) + 1e-3 * abs(slopes[0]) + 1e4 * ROUNDING * abs(cost) / nudge[place]
        if np.any(slopes) and abs(gradient[place] - np.mean(slopes)) > doubt:
            values = {"given": float(gradient[place]), "measured": float(np.mean(slopes))}
            raise InputError("minimize.wrong_gradient", name=names[place], **values)
