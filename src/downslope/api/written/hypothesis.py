"""`hypothesis=`: a curve with parameters of its own, from its text and its start to its fit."""

import math
import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from downslope.api import options
from downslope.api.fit import Fit
from downslope.api.opening import Opened
from downslope.api.request import Request
from downslope.api.written.base import Asked, Locate, Written
from downslope.calculus.model_terms import with_quoted_names
from downslope.costs.hypothesis import Hypothesis
from downslope.costs.hypothesis_cost import HypothesisCost
from downslope.descent.nonconvex.curve import Curve
from downslope.descent.nonconvex.curve_starts import StartSearch, Trials
from downslope.messages import InputError, current_language, unknown_name
from downslope.results.curve_record import curve_record, named_values
from downslope.rows.doubled import Floats
from downslope.rows.sources import Rows
from downslope.tables import Block

_EQUATION = re.compile(r"\s*(?:`(?P<quoted>[^`]+)`|(?P<bare>\w+))\s*[=~](?P<right>.*)", re.DOTALL)


class WrittenHypothesis(Written):
    option = "hypothesis"

    def _pick(self, names: Sequence[str], asked: Asked) -> Asked:
        self.refuse(exclude=bool(asked["exclude"]), categorical=bool(asked["categorical"]))
        self.body = with_quoted_names(self.text, names)
        left = []
        if equation := _EQUATION.fullmatch(self.body):
            left = [equation["quoted"] or equation["bare"]]
            if left[0] not in names:
                raise InputError("hypothesis.left_side", name=left[0], hint=unknown_name(left[0], names))
            self.body = equation["right"].strip()
        data = Hypothesis(self.body, names).data
        target = self._target(left, data, asked)
        if not target and names[-1] in data and len(names) > len(data) + 1:
            raise InputError("hypothesis.which_target", name=names[-1])
        return {"target": target, "features": data, "categorical": []}

    def fit(self, table: Opened, request: Request) -> Fit:
        features = table.schema.features
        if text := [*(column.name for column in features if column.kind == "category"), *table.origin().left_out]:
            raise InputError("hypothesis.text_column", name=text[0])
        hypothesis = Hypothesis(self.body, [column.name for column in features])
        given = options.start_vector(request.start, hypothesis.names, math.nan)
        is_complete = not np.isnan(given).any()
        with request.threaded(table.rows):
            curve = Curve(_checked_cost(hypothesis, table.rows), request.settings)
            trials = None
            if is_complete or len(hypothesis.linear) == len(given):
                candidates = [np.nan_to_num(given)]  # a hypothesis that is linear has one valley, and 0 will do
            else:
                search = StartSearch(curve.on_sample, curve.draws, given, request.settings.seed)
                self.drew_starts = len(search.drawn) > 0
                trials = search.trials()
                candidates = _best_starts(curve, trials) if trials else [np.nan_to_num(given, nan=1)]
            start = next((each for each in candidates if math.isfinite(curve.cost.tangent(each).cost)), None)
            if start is None:
                key = "hypothesis.bad_start" if is_complete else "hypothesis.no_start"
                table.rows.check(partial(_check_start, hypothesis, candidates[0], table.origin().locate, key))
                raise InputError("hypothesis.out_of_range")
            run = curve.descend(start, project=not is_complete)
            record = curve_record(curve, run, trials, request.std_errors, table.origin())
        return Fit(record, run.history, current_language())


def _checked_cost(hypothesis: Hypothesis, rows: Rows) -> HypothesisCost:
    cost = HypothesisCost(hypothesis, rows)
    if cost.extent.rows < len(hypothesis.names):
        raise InputError("hypothesis.too_few_rows", count=cost.extent.rows, parameters=len(hypothesis.names))
    if not 1e-140 < (cost.extent.size or 1) < 1e140:
        raise InputError("hypothesis.out_of_range")
    return cost


def _best_starts(curve: Curve, trials: Trials) -> list[Floats]:
    """Starting at the sample's minimum saves passes over many rows. Over a few, the whole path is worth having."""
    if curve.is_sampled and curve.settings.method == "auto":
        return [trials.best.point, *trials.starts]
    return trials.starts


def _check_start(hypothesis: Hypothesis, theta: Floats, locate: Locate, key: str, chunk: Block) -> None:
    """Name the first row that has no value at `theta` or, failing that, no slope."""
    for slab in hypothesis.slabs(chunk):
        lines = hypothesis.slopes(theta, slab)
        has_value = np.abs(lines[-1]) < 1e150
        inside = np.isfinite(lines).all(axis=0) if has_value.all() else has_value
        if not inside.all():
            row = int(inside.argmin())
            columns = zip(hypothesis.data, slab.numbers[row, hypothesis.places], strict=True)
            cells = [f"{name} = {value:.15g}" for name, value in columns]
            place = locate(int(slab.positions[row]))
            raise InputError(key, start=named_values(hypothesis.names, theta), cells=cells, place=place)
