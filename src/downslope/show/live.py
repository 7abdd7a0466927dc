"""The cost curve of a running descent, drawn in Braille dots for a terminal."""

import math
from itertools import pairwise

import numpy as np

from downslope.descent.loop import Step
from downslope.messages import Message
from downslope.show.layout import number

_MOST_POINTS = 400
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # a Braille cell's bits, by row and column
_BLANK = 0x2800


class CostCurve:
    """Keeps evenly spaced steps, so that a step and a drawing cost the same however long the run is."""

    def __init__(self) -> None:
        self.last: Step | None = None
        self._points: list[tuple[int, float]] = []
        self._stride = 1

    def add(self, step: Step) -> None:
        if step.number == 0:  # the next start of several
            self._points, self._stride = [], 1
        if step.number % self._stride == 0:
            self._points.append((step.number, step.cost))
            if len(self._points) > _MOST_POINTS:
                self._points, self._stride = self._points[::2], 2 * self._stride
        self.last = step

    def lines(self, width: int, height: int) -> list[str]:
        """The curve, `height` lines tall, and then the step, cost, rate and gradient."""
        last = self.last
        if last is None:
            return []
        points = [point for point in (*self._points, (last.number, last.cost)) if math.isfinite(point[1])]
        with np.errstate(all="ignore"):
            size = float(np.hypot.reduce(np.abs(last.gradient)))
        values = {"cost": number(last.cost, 7), "rate": number(last.rate, 3), "gradient": number(size, 3)}
        status = str(Message("watch.status", step=last.number, **values))
        if not points:
            return [status]
        steps, costs = np.array(points).T
        is_log = costs.min() > 0
        labels = [number(costs.max(), 4), *[""] * (height - 2), number(costs.min(), 4)]
        margin = max(9, *map(len, labels))
        columns = max(width - margin - 3, 8)
        rows = _braille(steps, np.log(costs) if is_log else costs / 2, columns, height)
        curve = [f"{label:>{margin}} {'┤' if label else '│'}{row}" for label, row in zip(labels, rows, strict=True)]
        title = str(Message("watch.log_curve" if is_log else "watch.curve"))
        return [title, *curve, f"{'':>{margin}} └{'─' * columns}", status]


def _braille(x: np.ndarray, y: np.ndarray, columns: int, rows: int) -> list[str]:
    across = np.interp(np.linspace(x.min(), x.max(), 2 * columns + 1), x, y)
    levels = np.rint((y.max() - across) / (np.ptp(y) or 1) * (4 * rows - 1)).astype(int).tolist()
    cells = [[_BLANK] * columns for _ in range(rows)]
    for place, (one, other) in enumerate(pairwise(levels)):
        for level in range(min(one, other), max(one, other) + 1):
            cells[level // 4][place // 2] |= _DOTS[level % 4][place % 2]
    return ["".join(map(chr, row)).replace(chr(_BLANK), " ") for row in cells]
