"""What each picture of a fit shows. Matplotlib and the report both draw from these descriptions."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np

from downslope.descent.history import History
from downslope.descent.loop import Status
from downslope.messages import Message, plain
from downslope.results.glimpse import Patch
from downslope.results.record import Record
from downslope.results.terrain import Terrain, terrain_of
from downslope.rows.doubled import Floats
from downslope.rows.sparse import expanded, is_sparse
from downslope.rows.terms import Indices
from downslope.show.layout import number
from downslope.tables.schema import Block

_CURVE_POINTS, _PATH_POINTS = 160, 500


class Mark(NamedTuple):
    """Dots, a line, or level rules at each y. The role chooses the colour."""

    kind: Literal["dots", "line", "rules"]
    role: Literal["data", "fit", "flag", "path", "trail", "end", "guide"]
    x: Any
    y: Any


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    marks: list[Mark]
    note: str = ""
    log: bool = False
    """Whether the vertical scale is logarithmic."""
    y_range: tuple[float, float] | None = None
    whole_x: bool = False


def words(key: str, **values: object) -> str:
    return str(Message(f"watch.{key}", **values))


def thinned(count: int, most: int = _PATH_POINTS) -> Indices:
    """At most `most` places along a run: its first steps, where it moves fastest, then ever fewer, and its last."""
    if count <= most:
        return np.arange(count)
    places = np.append(np.geomspace(1, count, most // 2) - 1, np.linspace(0, count - 1, most // 2))
    return np.unique(np.rint(places).astype(np.intp))


def cost_chart(histories: list[History]) -> Chart:
    marks = []
    for history in histories:
        places = thinned(len(history.step), max(_PATH_POINTS // len(histories), 30))
        places = places[np.abs(history.cost[places]) < 1e300]
        marks.append(
            Mark("line", "trail" if len(histories) > 3 else "path", history.step[places], history.cost[places])
        )
    costs = np.concatenate([mark.y for mark in marks])
    log = bool(np.any(costs > 0) and costs.min() >= 0)
    if log and not costs.all():  # a cost of exactly 0 is drawn at the foot of the scale
        foot = min(costs[costs > 0].min(), 1e-16 * costs.max())
        marks = [mark._replace(y=np.maximum(mark.y, foot)) for mark in marks]
    if len(marks) == 1 and len(costs) <= 30:
        marks.append(marks[0]._replace(kind="dots"))
    note = words("zero_cost") if log and not costs.all() else ""
    return Chart(words("cost_title"), words("step"), words("log_cost" if log else "cost"), marks, note, log, None, True)


@dataclass(frozen=True)
class Scene:
    """All that a fit's pictures are made from. A loaded model has neither `patch` nor `sample`."""

    record: Record
    history: History
    patch: Patch | None
    sample: Block | None

    def designed(self, block: Block) -> Block:
        """Rows of the table, in the model's own columns."""
        return self.record.design(block) if self.record.design else block

    @cached_property
    def source_rows(self) -> Block | None:
        sample = self.sample
        if sample is None or not len(sample):
            return None
        return expanded(sample) if is_sparse(sample.numbers) and sample.numbers.shape[1] == 1 else sample

    @cached_property
    def rows(self) -> Block | None:
        return None if self.source_rows is None else self.designed(self.source_rows)

    @cached_property
    def terrain(self) -> Terrain | None:
        return terrain_of(self.record, self.history, self.patch, self.rows)

    @property
    def is_loaded(self) -> bool:
        return self.patch is None and self.sample is None

    @property
    def is_logistic(self) -> bool:
        return self.record.objective.loss == "logistic"

    @property
    def is_a_fit(self) -> bool:
        return self.record.status not in (Status.DIVERGED, Status.NO_MINIMUM)

    @property
    def y_label(self) -> str:
        target = self.record.schema.target
        return plain(f"P({target.name} = {target.levels[1]})" if self.is_logistic else target.name)

    @property
    def x_label(self) -> str:
        column = self.record.source.features[0]
        return words("date_axis", name=column.name) if column.kind == "date" else plain(column.name)

    @cached_property
    def sweep(self) -> Block | None:
        """For a model of one numeric column, rows that run evenly across its range."""
        features, rows = self.record.source.features, self.source_rows
        if len(features) != 1 or features[0].kind == "category" or (self.record.design and rows is None):
            return None
        ends = rows.numbers.astype(float) if rows is not None and self.record.design else self.record.ranges
        x = np.linspace(ends.min(), ends.max(), _CURVE_POINTS)[:, None]
        return Block(x, np.empty((len(x), 0), np.int32), np.ones(len(x)), None, range(len(x)))

    @cached_property
    def _values(self) -> tuple[Floats, Floats]:
        """h and y of the sample."""
        assert self.rows is not None
        return self.record.model.predict(self.rows), self.rows.target.astype(float)

    def _dots(self, x: Floats, y: Floats) -> list[Mark]:
        """Under Huber's loss, the rows beyond the threshold stand out."""
        h, target = self._values
        is_far = np.abs(target - h) > (self.record.objective.threshold or np.inf)
        return [Mark("dots", "data", x[~is_far], y[~is_far]), Mark("dots", "flag", x[is_far], y[is_far])]

    def fit_chart(self) -> Chart | None:
        record, sweep = self.record, self.sweep
        title = words("fit_title" if self.is_a_fit else "last_title")
        if sweep is not None:
            curve = record.response(record.model.predict(self.designed(sweep)))
            marks, y_range = [Mark("line", "fit", sweep.numbers[:, 0], curve)], None
            if self.source_rows is not None:
                y = self._values[1]
                marks[:0] = self._dots(self.source_rows.numbers[:, 0].astype(float), y)
                y_range = None if self.is_a_fit or not np.ptp(y) else (y.min() - np.ptp(y), y.max() + np.ptp(y))
            return Chart(title, self.x_label, self.y_label, marks, y_range=None if self.is_logistic else y_range)
        if self.rows is None:
            return None
        h, y = self._values
        across = np.linspace(h.min(), h.max(), _CURVE_POINTS)
        marks = [*self._dots(h, y), Mark("line", "fit", across, record.response(across))]
        x_label, note = ("score", "score_note") if self.is_logistic else ("predicted", "predicted_note")
        return Chart(title, words(x_label), self.y_label, marks, words(note))

    def residual_chart(self) -> Chart | None:
        if self.rows is None:
            return None
        h, y = self._values
        zero = Mark("rules", "guide", [], [0.0])
        if self.is_logistic:  # single residuals of two labels form two lines, whatever the fit
            chance, share, counts = _binned(self.record.response(h), y)
            reach = 2 * np.sqrt(chance * (1 - chance) / counts)
            marks = [zero, *(Mark("line", "guide", chance, side * reach) for side in (1, -1))]
            marks.append(Mark("dots", "fit", chance, share - chance))
            return Chart(words("binned_title"), words("chance"), words("mean_residual"), marks, words("binned_note"))
        marks, note = [zero, *self._dots(h, y - h)], words("residual_note")
        if threshold := self.record.objective.threshold:
            marks.append(Mark("rules", "flag", [], [-threshold, threshold]))
            note = words("huber_note", threshold=number(threshold, 4))
        return Chart(words("residual_title"), words("predicted"), words("residual"), marks, note)

    def shape_chart(self) -> Chart | None:
        """Whether errors look normal or, for two labels, whether the chances come true."""
        if self.rows is None or len(self.rows) < 5:
            return None
        h, y = self._values
        if self.is_logistic:
            chance, share, _ = _binned(self.record.response(h), y)
            marks = [Mark("line", "guide", [0, 1], [0, 1]), Mark("dots", "fit", chance, share)]
            return Chart(words("calibration_title"), words("chance"), words("share"), marks, words("calibration_note"))
        weights = 1 if self.rows.weights is None else self.rows.weights / self.rows.weights.mean()
        errors = np.sort((y - h) * np.sqrt(weights))
        normal = np.array([NormalDist().inv_cdf((place + 0.5) / len(errors)) for place in range(len(errors))])
        slope = np.ptp(np.quantile(errors, [0.25, 0.75])) / np.ptp(np.quantile(normal, [0.25, 0.75]))
        ends = normal[[0, -1]]
        marks = [Mark("line", "guide", ends, np.median(errors) + slope * ends), Mark("dots", "data", normal, errors)]
        return Chart(words("normal_title"), words("normal_quantile"), words("residual"), marks, words("normal_note"))


def _binned(chances: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]:
    """Groups of rows with like chances: their mean chance, their share of the second label, and their size."""
    groups = np.array_split(np.argsort(chances, kind="stable"), max(1, min(int(len(chances) ** 0.5), 20)))
    chance, share, count = np.array([(chances[rows].mean(), labels[rows].mean(), len(rows)) for rows in groups]).T
    return chance, share, count
