"""Models that the user writes, `formula=` and `hypothesis=`: the columns that they read, and the way to their fit."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from downslope.api import options, watching
from downslope.api.fit import Fit
from downslope.api.linear import fit_linear
from downslope.api.opening import Opened
from downslope.api.request import Request
from downslope.calculus.model_terms import read_terms, with_quoted_names, words_in
from downslope.costs.hypothesis import Hypothesis, HypothesisCost
from downslope.descent.loop import Step
from downslope.descent.nonconvex.curve import Curve
from downslope.messages import InputError, Message, current_language
from downslope.results.curve_record import curve_record, named_values
from downslope.results.diagnostics import sample_size
from downslope.results.formula import as_written
from downslope.rows.design import Design
from downslope.rows.doubled import Floats
from downslope.rows.sources import Rows, RowsInMemory
from downslope.tables import Block, Column, Schema

Locate = Callable[[int], Message]

_KEPT_VALUES = 2**25  # a larger design is made again for each pass
_PREVIEW_ROWS = 2000


class Written:
    option: str

    def __init__(self, text: Any, has_target: bool) -> None:
        if not isinstance(text, str):
            raise InputError("derive.not_text", option=self.option, kind=type(text).__name__)
        self.text, self.has_target = text, has_target

    def refuse(self, **given: bool) -> None:
        """Options that were given, and that mean nothing beside this one."""
        for other in filter(given.__getitem__, given):
            raise InputError(f"{self.option}.without_{other}")

    @property
    def words(self) -> list[str]:
        return words_in(self.text)

    def pick(self, names: Sequence[str], asked: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
        """What to ask of a table that has these columns, in place of what the options `asked`."""
        raise NotImplementedError

    def fit(self, table: Opened, request: Request) -> Fit:
        raise NotImplementedError

    def restated(self, step: Step) -> Step:
        """A step of the descent, in the terms that the user wrote."""
        return step

    def _target(self, names: Sequence[str], asked: Mapping[str, Sequence[str]]) -> Sequence[str]:
        if names and self.has_target and [*asked["target"]] != [names[0]]:
            raise InputError("formula.target_twice", option=self.option)
        return names[:1] or asked["target"]

    def for_arrays(self, rows: Rows, schema: Schema) -> Schema:
        """An array's columns are x1, x2, … and y. A single one is also x."""
        if len(schema.features) == 1 and "x1" not in self.words:
            schema = replace(schema, features=(Column("x"),))
        names = [column.name for column in schema.features]
        if self.pick([*names, "y"], {"target": ["y"], "exclude": [], "categorical": []})["categorical"]:
            raise InputError("formula.category_in_array")
        rows.check_finite(names)
        return schema


class WrittenFormula(Written):
    option: Literal["formula"] = "formula"
    design: Design | None = None
    """The one that is being fitted."""

    def pick(self, names: Sequence[str], asked: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
        self.terms = terms = read_terms(self.text, names)
        left = terms.target.columns if terms.target else []
        target = self._target(left, asked)
        used = list(dict.fromkeys(name for term in terms.terms for factor in term for name in factor.columns))
        if not used:
            raise InputError("formula.no_terms")
        for name in set(target).intersection(terms.named):
            raise InputError("formula.target_as_term", name=name)
        self.refuse(exclude=bool(asked["exclude"]) and not terms.has_dot)
        for name in set(asked["exclude"]).intersection([*left, *terms.named]):
            raise InputError("formula.excluded", name=name)
        for name in set(asked["categorical"]) - set(used):
            raise InputError("formula.categorical_unused", name=name)
        unused = [name for name in names if name not in {*used, *left, *target}] if terms.has_dot else []
        return {
            "target": target,
            "features": [] if terms.has_dot else [*used, *left[1:]],
            "exclude": [*asked["exclude"], *unused],
            "categorical": [*asked["categorical"], *terms.baselines],
            "needed": [*terms.named, *left[1:]],
        }

    def restated(self, step: Step) -> Step:
        return watching.as_written(self.design, step)

    def fit(self, table: Opened, request: Request) -> Fit:
        rows, schema, origin = table
        settings = request.settings
        # Powers are taken about a column's middle only where nothing but the minimum depends on the coordinates.
        path_is_free = settings.method == "auto" and request.start is None and not settings.standardize
        shift = path_is_free and not request.objective.is_penalised

        def fitted(design: Design) -> Fit:
            self.design = design
            made = _rows_of(design, rows, origin().locate)
            designed = Opened(made, design.schema, lambda: replace(origin(), schema=design.schema))
            return fit_linear(designed, replace(request, intercept=design.intercept))

        plain = Design(self.terms, schema, request.intercept and self.terms.intercept)
        losses = plain.losses(rows.preview(_PREVIEW_ROWS)) if plain.degrees else {}
        shifts = {name: middle for name, (middle, digits) in losses.items() if digits > 3 and name in plain.shiftable}
        design = replace(plain, shifts=shifts) if shift and shifts else plain
        result = fitted(design)
        record, history = as_written(result.record, result.history, design, losses)
        if design.shifts and any(
            record.theta[1 + record.names.index(name)] for name in record.dropped if name in record.names
        ):
            result = fitted(plain)  # undoing the shift would have brought a dropped term back
            record, history = as_written(result.record, result.history, plain, losses)
        return Fit(record, history, result.lang, result.patch)


def _designed(design: Design, locate: Locate, chunk: Block) -> Iterator[Block]:
    for slab in design.slabs(chunk):
        block = design(slab)
        inside = np.isfinite(block.numbers).all(axis=1) & np.isfinite(block.target)
        if not inside.all():
            row = slab.take(np.flatnonzero(~inside)[:1])
            term, place = design.faults(row)[0], locate(int(row.positions[0]))
            raise InputError("formula.outside_domain", term=term, cells=design.cells(row, term), place=place)
        yield block


def _rows_of(design: Design, rows: Rows, locate: Locate) -> Rows:
    width = len(design.schema.features) + 1
    if isinstance(rows, RowsInMemory) and rows.count * width <= _KEPT_VALUES:
        return RowsInMemory([block for chunk in rows.chunks() for block in _designed(design, locate, chunk)])
    return rows.mapped(partial(_designed, design, locate), sample_size(width))


class WrittenHypothesis(Written):
    option: Literal["hypothesis"] = "hypothesis"

    def pick(self, names: Sequence[str], asked: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
        self.refuse(exclude=bool(asked["exclude"]), categorical=bool(asked["categorical"]))
        self.body, left = with_quoted_names(self.text, names), []
        if equation := re.fullmatch(r"\s*(?:`([^`]+)`|(\w+))\s*[=~](.*)", self.body, re.DOTALL):
            left = [equation[1] or equation[2]]
            self.body = equation[3].strip() if left[0] in names else self.body
        data, target = Hypothesis(self.body, names).data, self._target(left, asked)
        for name in set(target).intersection(data):
            raise InputError("formula.target_as_term", name=name)
        if not target and names[-1] in data and len(names) > len(data) + 1:
            raise InputError("hypothesis.which_target", name=names[-1])
        return {"target": target, "features": data, "categorical": []}

    def fit(self, table: Opened, request: Request) -> Fit:
        with request.threaded(table.rows):
            return self._fit(table, request)

    def _fit(self, table: Opened, request: Request) -> Fit:
        rows, schema, origin = table
        numeric = [column.name for column in schema.features if column.kind != "category"]
        for name in {*(column.name for column in schema.features), *origin().left_out} - set(numeric):
            raise InputError("hypothesis.text_column", name=name)
        hypothesis = Hypothesis(self.body, numeric)
        theta = options.start_vector(request.start, hypothesis.names, math.nan)
        cost = HypothesisCost(hypothesis, rows)
        if cost.extent.rows < len(theta):
            raise InputError("hypothesis.too_few_rows", count=cost.extent.rows, parameters=len(theta))
        if not (1e-140 < (cost.extent.size or 1) < 1e140):
            raise InputError("hypothesis.out_of_range")
        curve, search, is_given = Curve(cost, request.settings), None, not np.isnan(theta).any()
        candidates = [np.nan_to_num(theta)]  # a hypothesis that is linear has one valley, and 0 will do
        if not is_given and len(hypothesis.linear) < len(theta):
            search = curve.search(theta)
            candidates = curve.best_starts(search) if search else [np.nan_to_num(theta, nan=1)]
        inside = next((each for each in candidates if math.isfinite(cost.tangent(each).cost)), None)
        if inside is None:
            _refuse_start(cost, candidates[0], origin().locate, "bad_start" if is_given else "no_start")
        run = curve.descend(inside, project=not is_given)
        return Fit(curve_record(curve, run, search, request.std_errors, origin()), run.history, current_language())


def _refuse_start(cost: HypothesisCost, theta: Floats, locate: Locate, key: str) -> NoReturn:
    cost.rows.check(partial(_check_start, cost.hypothesis, theta, locate, key))
    raise InputError("hypothesis.out_of_range")


def _check_start(hypothesis: Hypothesis, theta: Floats, locate: Locate, key: str, chunk: Block) -> None:
    start = named_values(hypothesis.names, theta)
    for slab in hypothesis.slabs(chunk):
        lines = hypothesis.slopes(theta, slab)
        inside = np.abs(lines[-1]) < 1e150
        inside = np.isfinite(lines).all(axis=0) if inside.all() else inside
        if not inside.all():
            row = int(inside.argmin())
            columns = zip(hypothesis.data, slab.numbers[row, hypothesis.places], strict=True)
            cells = [f"{name} = {value:.15g}" for name, value in columns]
            raise InputError(f"hypothesis.{key}", start=start, cells=cells, place=locate(int(slab.positions[row])))


def written_model(formula: Any, hypothesis: Any, has_target: bool, features: Any, request: Request) -> Written:
    written = WrittenFormula(formula, has_target) if hypothesis is None else WrittenHypothesis(hypothesis, has_target)
    written.refuse(features=features is not None, degree=request.degree != 1)
    if hypothesis is not None:
        written.refuse(
            formula=formula is not None,
            intercept=not request.intercept,
            standardize=request.settings.standardize,
            penalty=request.objective.is_penalised,
            loss=request.objective.loss != "squared",
        )
    return written
