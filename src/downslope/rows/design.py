"""The columns that a model formula stands for, made from each block of the table's own columns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from downslope.calculus.model_terms import MOST_TERMS, Factor, ModelTerms, Term
from downslope.calculus.program import Program
from downslope.calculus.tree import Expr, Num, Pow, Sym, substitute
from downslope.messages import InputError, unknown_name
from downslope.rows.basis import MOST_DEGREE, Indices, Terms
from downslope.rows.doubled import Floats
from downslope.tables.schema import Block, Column, Schema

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
    def _places(self) -> dict[_Monomial, int]:
        """Where each product stands among the coefficients, which start with the intercept."""
        terms = Terms(self.schema.features, 1, self.intercept)
        places = {_Monomial.of((), ()): 0} if self.intercept else {}
        for part, place in zip(self._numeric, self.numeric_places, strict=True):
            places.setdefault(_Monomial.of(part.factors, part.levels), int(place))
        alone = (part.name for part in self._layout if isinstance(part, Column))
        for name, levels in zip(alone, terms.levels, strict=True):
            flags = zip(self._level_order(name), levels, strict=True)
            places |= {_Monomial.of((), ((name, code),)): int(place) for code, place in flags if place > 0}
        return places

    @cached_property
    def shiftable(self) -> dict[str, int]:
        """The highest degree of each column whose lower powers are all in the model, so that a shift changes no fit."""
        monomials = [_Monomial.of(part.factors, part.levels) for part in self._numeric]
        degrees: dict[str, int] = {}
        lacking = set()
        for monomial in monomials:
            for name, power in sorted(monomial.powers):
                degrees[name] = max(degrees.get(name, 0), sum(dict(monomial.powers).values()) + bool(monomial.rest))
                if monomial.with_power(name, power - 1) not in self._places or len(set(monomials)) < len(monomials):
                    lacking.add(name)
        return {name: degree for name, degree in degrees.items() if degree > 1 and name not in lacking}

    def centred(self, preview: Block) -> "Design":
        """This design, with a shift for each column that can have one and whose raw powers would lose three digits."""
        raw, shifts = self._raw(preview), {}
        for name, degree in self.shiftable.items():
            middle, reach = float(np.sort(raw[name])[len(preview) // 2]), float(np.ptp(raw[name])) / 2
            if abs(middle) > reach * max(1000 ** (1 / degree) - 1, 0.5):
                shifts[name] = middle
        return replace(self, shifts=shifts)

    def unshifted(self, coefficients: Floats) -> Floats:
        """Coefficients (first axis) of the terms as written, by the binomial expansion of each (x − shift)ᵏ."""
        for name, shift in self.shifts.items():
            expanded = coefficients.copy()
            for monomial, place in self._places.items():
                power = dict(monomial.powers).get(name, 0)
                for lower in range(power):
                    share = math.comb(power, lower) * np.float64(-shift) ** (power - lower)
                    expanded[self._places[monomial.with_power(name, lower)]] += share * coefficients[place]
            coefficients = expanded
        return coefficients
