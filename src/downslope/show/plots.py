"""A fit's pictures in Matplotlib."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from downslope.descent.loop import Status
from downslope.messages import InputError, plain, unknown_name
from downslope.results.terrain import Terrain
from downslope.rows.doubled import Floats
from downslope.show.charts import Chart, Mark, Scene, cost_chart, thinned, words
from downslope.show.maths.terminal import wrap

KINDS = ("fit", "cost", "contours", "residuals")

_COLOURS = {"data": "#64748b", "fit": "#0b7a75", "flag": "#d1491f", "path": "#d1491f", "guide": "#94a3b8"}
_CHINESE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Microsoft YaHei",
    "SimHei",
    "Hiragino Sans GB",
)
_GRID, _LEVELS, _MOST_STRETCH = 81, 12, 10


def plot(scene: Scene, kind: str | None, ax: Any, pair: Sequence[str] | None) -> Any:
    """One picture, on `ax` or on new axes; or with no `kind`, a figure of all that the fit can show."""
    try:
        from matplotlib import pyplot
        from matplotlib.layout_engine import ConstrainedLayoutEngine
    except ImportError:
        raise InputError("fit.missing_package", package="matplotlib") from None
    if kind is None and ax is not None:
        raise InputError("watch.axes_need_kind", choices=KINDS)
    if pair is not None and kind not in (None, "contours"):
        raise InputError("watch.pair_needs_contours")
    charts = {each: chart for each in ([kind] if kind else KINDS) if (chart := _chart(scene, each, pair))}
    if not charts:
        raise InputError("watch.nothing_to_plot" if scene.is_loaded else "watch.no_picture")
    if kind and ax is not None:
        return _draw(ax, *charts[kind])
    columns, rows = min(len(charts), 2), (len(charts) + 1) // 2
    figure = pyplot.figure(figsize=(5.4 * columns, 4.2 * rows), layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12))
    drawn = [_draw(figure.add_subplot(rows, columns, place), *each) for place, each in enumerate(charts.values(), 1)]
    for each in drawn:
        each.spines[["top", "right"]].set_visible(False)
    return drawn[0] if kind else figure


class _Map:
    """The contours of a slice through the anchor."""

    def __init__(self, terrain: Terrain, pair: list[int], path: Floats) -> None:
        self.terrain, self.pair, self.view = terrain, pair, terrain.views[terrain.run_view]
        self.centre = self.view.anchor[pair]
        way = np.abs(path - self.centre).max(axis=0)
        nudges = np.diag(1e-3 * np.where(way > 0, way, np.abs(self.centre) + 1))
        bends = np.array([[self._bend(one, other) for one in nudges] for other in nudges])
        own = np.abs(np.diag(bends))
        # Wide enough, along each axis, to climb a good part of the way to the start's cost.
        climb = abs(self.at(path[0]) - self.at(self.centre))
        reach = 0.6 * np.sqrt(climb / own) if terrain.bowl else 0.3 * way
        reach = np.where((reach > 0) & np.isfinite(reach), reach, 0.2 * np.abs(self.centre) + (self.centre == 0))
        corners = np.array([*path, self.centre - reach, self.centre + reach])
        middle, half = (corners.max(axis=0) + corners.min(axis=0)) / 2, 0.58 * np.ptp(corners, axis=0)
        self.is_equal = half.max() <= _MOST_STRETCH * half.min()
        if self.is_equal and len(pair) == 2:
            half = np.maximum(half, [1.3 * half[1], half[0] / 1.3])
        self.low, self.high = middle - half, middle + half
        is_narrow = len(pair) == 2 and bends[0, 1] ** 2 > 0.8 * own.prod() > 0
        self.tilt = -bends[0, 1] / own[1] if is_narrow else 0.0

    def at(self, points: Floats) -> Any:
        thetas = np.tile(self.view.anchor, (points.size // len(self.pair), 1))
        thetas[:, self.pair] = points.reshape(-1, len(self.pair))
        pieces = np.array_split(thetas, -(-len(thetas) // 500))
        return np.concatenate([self.terrain.costs(self.view, piece) for piece in pieces]).reshape(points.shape[:-1])

    def _bend(self, one: Floats, other: Floats) -> float:
        corners = self.at(self.centre + np.array([one + other, one - other, other - one, -one - other]))
        return float(corners @ [1, -1, -1, 1] / (4 * one.sum() * other.sum()))

    def draw(self, ax: Any) -> None:
        x, y = np.meshgrid(*np.linspace(self.low, self.high, _GRID).T)
        costs = self.at(np.dstack([x, y]))
        if not np.isfinite(costs).any():
            return
        levels = np.unique(np.quantile(costs[np.isfinite(costs)], (np.arange(1, _LEVELS + 1) / (_LEVELS + 1)) ** 2))
        if self.tilt:  # a grid that runs along the valley, and is finest on its floor, misses none of it
            floor = self.centre[1] + self.tilt * (x - self.centre[0])
            reach = max(np.abs(floor - self.low[1]).max(), np.abs(floor - self.high[1]).max())
            y = floor + reach * np.linspace(-1, 1, _GRID)[:, None] ** 3
            costs = self.at(np.dstack([x, y]))
        costs = np.ma.masked_invalid(costs)
        shades = [(_COLOURS["fit"], alpha) for alpha in np.linspace(0.42, 0.03, len(levels))]
        ax.contourf(x, y, costs, [min(costs.min(), levels[0]) - abs(levels[0]) - 1, *levels], colors=shades)
        ax.contour(x, y, costs, levels, colors=_COLOURS["fit"], linewidths=0.5, linestyles="solid")
        ax.set(xlim=(self.low[0], self.high[0]), ylim=(self.low[1], self.high[1]))
        ax.set_aspect("equal" if self.is_equal else "auto")


def _chart(scene: Scene, kind: str, pair: Sequence[str] | None) -> tuple[Chart, _Map | None] | None:
    if kind == "contours":
        return _contours(scene, scene.terrain, pair) if scene.terrain else None
    if kind == "cost":
        return None if scene.is_loaded else (cost_chart([scene.history]), None)
    chart = scene.fit_chart() if kind == "fit" else scene.residual_chart()
    return (chart, None) if chart else None


def _chosen(terrain: Terrain, pair: Sequence[str] | None) -> list[int]:
    if pair is None:
        return terrain.pair
    names = ["intercept", *terrain.names[1:]] if terrain.record.has_intercept else terrain.names
    if isinstance(pair, str) or len(pair) != 2 or pair[0] == pair[1]:
        raise InputError("watch.bad_pair")
    for name in set(pair) - set(names):
        raise InputError("watch.unknown_parameter", name=str(name), hint=unknown_name(str(name), names))
    return [names.index(name) for name in pair]


def _contours(scene: Scene, terrain: Terrain, names: Sequence[str] | None) -> tuple[Chart, _Map | None]:
    pair, history = _chosen(terrain, names), scene.history
    steps = thinned(len(history.step))
    if scene.record.status is Status.DIVERGED:  # the first swings show it; later ones would shrink the map to a dot
        steps = steps[: max(2, np.sum(history.cost[steps] <= 30 * history.cost[0]))]
    path = history.theta[steps][:, terrain.places[pair]]
    path = path[np.isfinite(path).all(axis=1)]
    land = _Map(terrain, pair, path)
    labels = [words(f"{terrain.run_view}_axis", name=terrain.names[place]) for place in pair]
    notes = [words("slice_note")] * (history.theta.shape[1] > 2)
    if not terrain.bowl and terrain.rows is not None and len(terrain.rows) < scene.record.rows_used:
        notes.append(words("sampled_cost", count=len(terrain.rows)))
    if len(pair) == 1:
        across = np.linspace(land.low, land.high, _GRID)
        marks = [Mark("line", "fit", across[:, 0], land.at(across))]
        marks += [Mark(kind, "path", path[:, 0], land.at(path)) for kind in ("line", "dots")]
        return Chart(words("path_title"), labels[0], words("cost"), marks, " ".join(notes)), None
    if scene.record.method != "batch":
        notes.append(words("other_direction", method=scene.record.method))
    if not land.is_equal:
        notes.append(words("stretched"))
    marks = [
        Mark("line", "path", *path.T),
        Mark("dots", "path", *path[:30].T),
        Mark("dots", "fit", *land.centre[:, None]),
    ]
    return Chart(words("path_title"), labels[0], labels[1], marks, " ".join(notes)), land


@cache
def _chinese_fonts() -> list[str]:
    from matplotlib.font_manager import fontManager

    installed = {font.name for font in fontManager.ttflist}
    return [name for name in _CHINESE_FONTS if name in installed][:1]


def _draw(ax: Any, chart: Chart, land: _Map | None) -> Any:
    from matplotlib import rcParams

    for mark in chart.marks:
        colour = _COLOURS[mark.role]
        if mark.kind == "dots":
            alpha = 1 if mark.role in ("fit", "path") else 0.7 if len(mark.x) < 200 else 0.4
            ax.scatter(mark.x, mark.y, s=14, color=colour, alpha=alpha, linewidths=0, zorder=2.5 - (alpha < 1))
        elif mark.kind == "line":
            ax.plot(mark.x, mark.y, color=colour, linewidth=2 if mark.role == "fit" else 1)
        else:
            for level in mark.y:
                ax.axhline(level, color=colour, linewidth=1, linestyle="--")
    if land:
        land.draw(ax)
    if chart.log:
        ax.set_yscale("log")
    if chart.y_range:
        ax.set_ylim(chart.y_range)
    if chart.whole_x:
        ax.locator_params(axis="x", integer=True)
    # A column's name may hold dollar signs, which are not maths, and characters that the usual font lacks.
    text = {"parse_math": False, "usetex": False, "fontfamily": [*rcParams["font.family"], *_chinese_fonts()]}
    ax.set_title(chart.title, **text)
    ax.set_xlabel(plain(chart.x_label), **text)
    ax.set_ylabel(plain(chart.y_label), **text)
    if chart.note:
        note = wrap(chart.note, 70)
        place = {"xy": (0.5, 0), "xycoords": ax.xaxis.label, "xytext": (0, -4), "textcoords": "offset points"}
        ax.annotate(note, **place, ha="center", va="top", fontsize="small", color=_COLOURS["data"], **text)
    return ax
