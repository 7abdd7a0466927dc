"""The columns that a model formula stands for, made from each block of the table's own columns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from downslope.calculus.evaluation.program import Program
from downslope.calculus.expression.names import substitute
from downslope.calculus.expression.tree import Expr, Num, Pow, Sym
from downslope.calculus.model_terms import MOST_TERMS, Factor, ModelTerms, Term
from downslope.messages import InputError, unknown_name
from downslope.rows.doubled import Floats
from downslope.rows.terms import MOST_DEGREE, Indices, Terms
from downslope.tables.schema import Block, Column, Schema

Losses = dict[str, tuple[float, float]]

_SLAB_VALUES = 2**22


class _Product(NamedTuple):
    """One numeric column of the design: numeric factors, times the flags of one level of each of some categories."""

    name: str
    factors: Term
    levels: tuple[tuple[str, int], ...]


class _Monomial(NamedTuple):
    """A product as whole powers of the table's columns, and the rest."""

    powers: frozenset[tuple[str, int]]
    rest: frozenset[object]

    @classmethod
    def of(cls, factors: Term, levels: tuple[tuple[str, int], ...]) -> "_Monomial":
        powers: dict[str, int] = {}
        for name, power in filter(None, map(_whole_power, factors)):
            powers[name] = powers.get(name, 0) + power
        return cls(frozenset(powers.items()), frozenset([*levels, *(f for f in factors if not _whole_power(f))]))

    def with_power(self, name: str, power: int) -> "_Monomial":
        powers = {**dict(self.powers), name: power}
        return self._replace(powers=frozenset(item for item in powers.items() if item[1]))


def _whole_power(factor: Factor) -> tuple[str, int] | None:
    match factor.expr:
        case Sym(name):
            return name, 1
        case Pow(Sym(name), Num(power)) if power.denominator == 1 and 0 < power <= MOST_DEGREE:
            return name, int(power)
    return None


@dataclass(frozen=True)
class Design:
    """A picklable map from a block of `source` to a block of `schema`. A category by itself stays a column of codes.

    Powers and products of a column in `shifts` are taken of its distance from the shift. They span the same
    functions as the raw ones, and keep the digits that rounding a year's fourth power would lose.
    """

    formula: ModelTerms
    source: Schema
    intercept: bool
    shifts: Mapping[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        written = {"text": self.formula.text, "columns": list(self.formula.columns)}
        return written | {"intercept": self.intercept, "shifts": dict(self.shifts)}

    @cached_property
    def _columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.source.features}

    def _is_category(self, factor: Factor) -> bool:
        kinds = {name: self._columns[name].kind for name in factor.columns}
        if "category" in kinds.values() and not isinstance(factor.expr, Sym):
            raise InputError("formula.category_in_arithmetic", term=factor.name, name=min(kinds, key=kinds.__getitem__))
        return "category" in kinds.values()

    def _level_order(self, name: str) -> list[int]:
        """A category's codes, the baseline's first."""
        levels, baseline = self._columns[name].levels, self.formula.baselines.get(name)
        if baseline is not None and baseline not in levels:
            raise InputError("formula.no_level", name=name, level=baseline, hint=unknown_name(baseline, levels))
        return sorted(range(len(levels)), key=lambda code: levels[code] != baseline)

    @cached_property
    def _layout(self) -> list[_Product | Column]:
        """R's rule: a category leaves out its baseline where the term without it is in the model already."""
        target = self.formula.target
        taken = target.columns if target else [self.source.target.name]
        for name in (*self.formula.named, *taken[1:]):
            if name not in self._columns:
                raise InputError("formula.unusable", name=name)
        usable = self._columns.keys() - set(taken) | set(self.formula.named)
        layout: list[_Product | Column] = []
        spanned: dict[frozenset[Factor], list[set[Factor]]] = {frozenset(): [set()] * self.intercept}
        for term in self.formula.terms:
            if any(name not in usable for factor in term for name in factor.columns):
                continue  # a dot brought it, and the table left it out
            categories = set(filter(self._is_category, term))
            earlier = spanned.setdefault(frozenset(term) - categories, [])
            if len(term) == 1 and categories:
                column = self._columns[term[0].name]
                layout.append(
                    replace(column, levels=tuple(column.levels[code] for code in self._level_order(column.name)))
                )
            else:
                codes = {
                    factor: self._level_order(factor.name)[any(categories - {factor} <= other for other in earlier) :]
                    for factor in term
                    if factor in categories
                }
                if (count := len(layout) + math.prod(map(len, codes.values()))) > MOST_TERMS:
                    raise InputError("fit.too_many_terms", count=count, limit=MOST_TERMS)
                layout += self._products(term, codes)
            earlier.append(categories)
        return layout

    def _products(self, term: Term, codes: dict[Factor, list[int]]) -> Iterator[_Product]:
        for chosen in product(*reversed(codes.values())):  # the first category varies fastest
            level = dict(zip(reversed(codes), chosen, strict=True))
            names = (f"{f.name}[{self._columns[f.name].levels[level[f]]}]" if f in level else f.name for f in term)
            flags = tuple((factor.name, code) for factor, code in level.items())
            yield _Product(":".join(names), tuple(factor for factor in term if factor not in level), flags)

    @cached_property
    def _numeric(self) -> list[_Product]:
        return [part for part in self._layout if isinstance(part, _Product)]

    @property
    def transforms_target(self) -> bool:
        return self.formula.target is not None and not isinstance(self.formula.target.expr, Sym)

    @cached_property
    def schema(self) -> Schema:
        features = tuple(Column(part.name) if isinstance(part, _Product) else part for part in self._layout)
        target = Column(self._factors[-1].name) if self.transforms_target else self.source.target
        return replace(self.source, features=features, target=target)

    @cached_property
    def _factors(self) -> list[Factor]:
        """The numeric factors, and last the target."""
        name = self.source.target.name
        target = self.formula.target or Factor(Sym(name), name)
        for other in target.columns[1:]:
            if self._columns[other].kind == "category":
                raise InputError("formula.category_in_arithmetic", term=target.name, name=other)
        return [*dict.fromkeys(factor for part in self._numeric for factor in part.factors), target]

    @cached_property
    def _inputs(self) -> list[str]:
        numeric = (column.name for column in self.source.features if column.kind != "category")
        return [*numeric, self.source.target.name]

    @cached_property
    def _program(self) -> Program:
        distances: dict[Expr, Expr] = {Sym(name): Sym(f"{name}\0") for name in self.shifts}
        factors = [substitute(f.expr, distances) if _whole_power(f) else f.expr for f in self._factors[:-1]]
        return Program([*factors, self._factors[-1].expr], [*map(Sym, self._inputs), *distances.values()])

    def _raw(self, block: Block) -> dict[str, Floats]:
        columns = [*block.numbers.T, block.target]
        return {name: np.asarray(column, np.float64) for name, column in zip(self._inputs, columns, strict=True)}

    def _values(self, block: Block) -> list[Floats]:
        raw = self._raw(block)
        return self._program([*raw.values(), *(raw[name] - shift for name, shift in self.shifts.items())])

    def __call__(self, block: Block) -> Block:
        """Where a row lies outside a factor's domain, its values are not finite."""
        categories = (column.name for column in self.source.features if column.kind == "category")
        codes = dict(zip(categories, block.codes.T, strict=True))
        numbers = np.empty((len(block), len(self._numeric)), order="F")
        with np.errstate(all="ignore"):
            *values, target = self._values(block)
            value = dict(zip(self._factors, values, strict=False))
            for part, column in zip(self._numeric, numbers.T, strict=True):
                flags = [codes[name] == code for name, code in part.levels]
                column[:] = reduce(np.multiply, [*map(value.__getitem__, part.factors), *flags])
        alone = [part.name for part in self._layout if isinstance(part, Column)]
        recoded = np.empty((len(block), len(alone)), np.int32, order="F")
        for place, name in enumerate(alone):
            recoded[:, place] = np.argsort(self._level_order(name))[codes[name]]
        return Block(numbers, recoded, target, block.weights, block.positions)

    def slabs(self, block: Block) -> Iterator[Block]:
        """Pieces that stay small when a wide design is made of them."""
        rows = max(64, _SLAB_VALUES // (len(self._numeric) + 1))
        return (block.take(slice(start, start + rows)) for start in range(0, len(block), rows))

    def faults(self, block: Block) -> list[str]:
        """For rows that are all outside the domain: the first factor, or else product, that has no value in each."""
        with np.errstate(all="ignore"):
            *factors, target = self._values(block)
        names = [*(f.name for f in self._factors[:-1]), *(part.name for part in self._numeric), self._factors[-1].name]
        return [names[place] for place in np.isfinite([*factors, *self(block).numbers.T, target]).argmin(axis=0)]

    def cells(self, block: Block, fault: str) -> list[str]:
        """The values in the first row from which `fault` is made."""
        parts = [(f.name, (f,)) for f in self._factors] + [(part.name, part.factors) for part in self._numeric]
        raw = self._raw(block)
        return [f"{name} = {raw[name][0]:.15g}" for factor in dict(parts)[fault] for name in factor.columns]

    @property
    def numeric_places(self) -> Indices:
        """Where the numeric columns stand among the coefficients."""
        places: Indices = Terms(self.schema.features, 1, self.intercept).powers[0]
        return places

    @cached_property
    def _monomials(self) -> list[_Monomial]:
        return [_Monomial.of(part.factors, part.levels) for part in self._numeric]

    @cached_property
    def _spanned(self) -> dict[_Monomial, dict[int, float]]:
        """Products that the model can form, each with the coefficients that do so. The intercept's place is 0."""
        terms = Terms(self.schema.features, 1, self.intercept)
        spanned = {each: {int(place): 1.0} for each, place in zip(self._monomials, self.numeric_places, strict=True)}
        # With no intercept, the levels of the first category add up to the constant.
        constant = {0: 1.0} if self.intercept else {int(place): 1.0 for first in terms.levels[:1] for place in first}
        alone = (part.name for part in self._layout if isinstance(part, Column))
        for name, places in zip(alone, terms.levels, strict=True):
            baseline = constant | {int(place): -1.0 for place in places[1:]}
            for code, place in zip(self._level_order(name), places, strict=True):
                spanned[_Monomial.of((), ((name, code),))] = {int(place): 1.0} if place > 0 else baseline
        return spanned | {_Monomial.of((), ()): constant} if constant else spanned

    @cached_property
    def degrees(self) -> dict[str, int]:
        """For each column that is raised or multiplied, the most numbers that meet in one of its products."""
        degrees: dict[str, int] = {}
        for monomial in self._monomials:
            degree = sum(dict(monomial.powers).values()) + sum(isinstance(part, Factor) for part in monomial.rest)
            degrees |= {name: max(degrees.get(name, 0), degree) for name, _ in sorted(monomial.powers) if degree > 1}
        return degrees

    @cached_property
    def shiftable(self) -> set[str]:
        """The columns whose lower powers are all in the model, so that a shift changes no fit."""
        lacking = {
            n for m in self._monomials for n, power in m.powers if m.with_power(n, power - 1) not in self._spanned
        }
        return self.degrees.keys() - lacking if len(set(self._monomials)) == len(self._monomials) else set()

    def losses(self, preview: Block) -> Losses:
        """For each column of `degrees` that lies far from 0: its middle, and the digits that raw products lose."""
        raw, losses = self._raw(preview), {}
        for name, degree in self.degrees.items():
            middle, reach = float(np.sort(raw[name])[len(preview) // 2]), float(np.ptp(raw[name])) / 2
            if abs(middle) > reach / 2 > 0:
                losses[name] = middle, degree * math.log10(1 + abs(middle) / reach)
        return losses

    def unshifted(self, coefficients: Floats) -> Floats:
        """Coefficients (first axis) of the terms as written, by the binomial expansion of each (x − shift)ᵏ."""
        for name, shift in self.shifts.items():
            expanded = coefficients.copy()
            for monomial, own in zip(self._monomials, self.numeric_places, strict=True):
                power = dict(monomial.powers).get(name, 0)
                for lower in range(power):
                    share = math.comb(power, lower) * np.float64(-shift) ** (power - lower)
                    for place, sign in self._spanned[monomial.with_power(name, lower)].items():
                        expanded[place] += sign * share * coefficients[own]
            coefficients = expanded
        return coefficients
