"""The terms that a model is linear in, centred and scaled, and the way back to the user's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from downslope.rows.doubled import Doubled, Floats
from downslope.tables.schema import Block, Column

Indices = NDArray[np.intp]

MOST_DEGREE = 20


def inverse_power_of_two(size: Any) -> Floats:
    """A power of two near 1/size. Scaling by it rounds nothing."""
    scale: Floats = np.ldexp(1.0, -np.clip(np.frexp(size)[1], -1000, 1000))
    return scale


@dataclass(frozen=True)
class Terms:
    """Which terms a model has, and where each stands in a vector of coefficients.

    Entry 0 is the constant 1, with coefficient 0 when there is no intercept. Then each feature has, in order, its
    powers or its levels.
    """

    features: tuple[Column, ...]
    degree: int = 1
    intercept: bool = True

    @cached_property
    def _layout(self) -> tuple[list[str], list[int], list[int], list[Indices]]:
        names: list[str] = []
        sources, firsts, levels = [-1], [], list[Indices]()
        for source, column in enumerate(self.features):
            first = len(names) + 1
            if column.kind == "category":
                # With no intercept to stand for it, the first category's baseline needs a term of its own.
                baselines = 1 if self.intercept or levels else 0
                names += [f"{column.name}[{level}]" for level in column.levels[baselines:]]
                levels.append(np.array([-1] * baselines + list(range(first, len(names) + 1))))
            else:
                names.append(column.name)
                for power in range(2, self.degree + 1):
                    names.append(f"{column.name}^{power}")
                firsts.append(first)
            sources += [source] * (len(names) + 1 - first)
        return names, sources, firsts, levels

    @property
    def names(self) -> list[str]:
        """The names of all terms but the constant."""
        return self._layout[0]

    @property
    def sources(self) -> list[int]:
        """For each term, which feature it comes from."""
        return self._layout[1]

    @cached_property
    def powers(self) -> Indices:
        """Where each power (first axis) of each numeric column (second axis) stands."""
        return np.array(self._layout[2], dtype=np.intp) + np.arange(self.degree)[:, None]

    @property
    def levels(self) -> list[Indices]:
        """For each category, where each level stands; −1 for a baseline."""
        return self._layout[3]

    @cached_property
    def dense(self) -> Indices:
        """Where the terms stand that are stored as numbers: the constant, then the powers."""
        return np.concatenate([[0], self.powers.ravel()])

    @cached_property
    def size(self) -> int:
        return len(self.names) + 1

    @property
    def fitted(self) -> Indices:
        """All places but that of a constant which is not fitted."""
        return np.arange(0 if self.intercept else 1, self.size)

    @property
    def numeric_names(self) -> list[str]:
        return [column.name for column in self.features if column.kind != "category"]

    @property
    def is_plain(self) -> bool:
        """Whether the terms are just the numeric columns."""
        return self.degree == 1 and not self.levels


@dataclass(frozen=True)
class Basis:
    """The coordinates that fits and predictions are computed in.

    A numeric column x becomes t = (x − shift)·scale, with the terms t, t², … or, with no intercept, u, u·t, u·t², …
    for u = x·scale. These span the same functions as the raw powers, and lose no digits on years or timestamps.
    `shift` and `scale` have an entry for each numeric column and, last, the target. Scales are powers of two.
    """

    terms: Terms
    shift: Floats
    scale: Floats

    @classmethod
    def around(cls, terms: Terms, centre: Floats, low: Floats, high: Floats) -> Self:
        shift = np.clip(centre, low, high)
        if not terms.intercept:  # nothing would absorb a shift, except inside the higher powers
            shift[slice(None) if terms.degree == 1 else -1] = 0
        reach = np.maximum(high - shift, shift - low)
        return cls(terms, shift, inverse_power_of_two(np.where(reach > 0, reach, np.abs(shift))))

    def with_target(self, shift: float, scale: float) -> "Basis":
        return Basis(self.terms, np.append(self.shift[:-1], shift), np.append(self.scale[:-1], scale))

    def with_plain_target(self) -> "Basis":
        return self.with_target(0, 1)

    @cached_property
    def offsets(self) -> Floats:
        """The shifts in scaled units."""
        return self.shift * self.scale

    def dense_terms(self, block: Block) -> Floats:
        """Terms × rows: the terms of `Terms.dense`, the target, and one spare line."""
        count = len(self.shift) - 1
        lines = np.empty((len(self.terms.dense) + 2, len(block)))
        shift, scale = self.shift[:-1, None], self.scale[:-1, None]
        lines[0] = 1
        t = np.subtract(block.numbers.T, shift, out=lines[1 : 1 + count])
        t *= scale
        if self.terms.degree > 1:
            t = t.copy()
            powers = lines[1:-2].reshape(self.terms.degree, count, len(block))
            if not self.terms.intercept:
                powers[0] = block.numbers.T * scale
            for power in range(1, self.terms.degree):
                np.multiply(powers[power - 1], t, out=powers[power])
        lines[-2] = self.scaled_target(block)
        return lines

    def scaled_target(self, block: Block) -> Floats:
        target: Floats = (block.target.astype(np.float64, copy=False) - self.shift[-1]) * self.scale[-1]
        return target

    def exact_dense_terms(self, block: Block) -> Doubled:
        """Terms × rows in double-double: the terms of `Terms.dense`, then the target."""
        count = len(self.shift) - 1
        raw = np.vstack([block.numbers.T, block.target], dtype=np.float64, casting="unsafe")
        t = Doubled.of_sum(raw, -self.shift[:, None]).scaled(self.scale[:, None])
        lines = Doubled(np.ones((len(self.terms.dense) + 1, len(block))))
        lines[-1] = t[-1]
        term = t[:-1] if self.terms.intercept else Doubled(raw[:-1] * self.scale[:-1, None])
        for power in range(self.terms.degree):
            term = term * t[:-1] if power else term
            lines[1 + power * count : 1 + (power + 1) * count] = term
        return lines

    def level_effects(self, block: Block, coefficients: Floats) -> list[Floats]:
        """For each category, the coefficient (or row of them) of each row's level."""
        padded = np.concatenate([coefficients, np.zeros_like(coefficients[:1])]) if self.terms.levels else coefficients
        return [padded[places[codes]] for places, codes in zip(self.terms.levels, block.codes.T, strict=True)]

    def combine(self, block: Block, coefficients: Floats) -> Floats:
        """Z·coefficients, for a vector or a matrix of them."""
        total: Floats = self.dense_terms(block)[:-2].T @ coefficients[self.terms.dense]
        return sum(self.level_effects(block, coefficients), total)

    def combine_exactly(self, block: Block, coefficients: Doubled) -> Doubled:
        total = self.exact_dense_terms(block)[:-1].T.dot(coefficients[self.terms.dense])
        effects = (self.level_effects(block, part) for part in (coefficients.high, coefficients.low))
        return sum(map(Doubled, *effects), total)

    @cached_property
    def units(self) -> Floats:
        """For each term, the factor from its coefficient in powers of x·scale to that in the user's units."""
        exponents = np.zeros(self.terms.size, dtype=np.intp)
        scale_exponents = np.frexp(self.scale)[1] - 1
        exponents[self.terms.powers] = np.outer(np.arange(1, self.terms.degree + 1), scale_exponents[:-1])
        units: Floats = np.ldexp(1.0, exponents - scale_exponents[-1])
        return units

    def uncentred(self, coefficients: Any) -> Any:
        """Coefficients of the same function in powers of x·scale. Takes `Doubled`, or floats, with any columns."""
        return self._shifted(coefficients, -1)

    def centred(self, coefficients: Any) -> Any:
        """The inverse of `uncentred`."""
        return self._shifted(coefficients, 1)

    def uncentred_products(self, products: Floats) -> Floats:
        """Products of something with the powers of x·scale, from its products with the terms: `centred`, transposed."""
        result, offset = products.copy(), self._offset(products)
        for lower, higher in reversed(self._horner_steps):
            result[higher] += (result[0] if lower is None else result[lower]) * offset
        return result

    def _shifted(self, coefficients: Any, sign: int) -> Any:
        result = coefficients.copy()
        offset = sign * self._offset(result.high if isinstance(result, Doubled) else result)
        for lower, higher in self._horner_steps:
            carried = result[higher] * offset
            if lower is None:
                result[0] = result[0] + (carried.sum() if isinstance(carried, Doubled) else carried.sum(axis=0))
            else:
                result[lower] = result[lower] + carried
        return result

    def _offset(self, like: Floats) -> Floats:
        return self.offsets[:-1].reshape(-1, *[1] * (like.ndim - 1))

    @cached_property
    def _horner_steps(self) -> list[tuple[Indices | None, Indices]]:
        """Taylor's shift from p(t) to p(t + offset): each step adds offset × a coefficient to the next lower one."""
        places, degree = [None, *self.terms.powers], self.terms.degree
        return [
            (places[power], self.terms.powers[power])
            for lowest in range(0 if self.terms.intercept else 1, degree)
            for power in reversed(range(lowest, degree))
        ]
