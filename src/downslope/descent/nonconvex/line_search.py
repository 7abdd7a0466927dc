"""`auto` for a cost with no rows: descent in the metric of its Hessian, or of an estimate of it, with a line search."""

import math

import numpy as np

from downslope.costs.surface import Surface
from downslope.descent.loop import Step
from downslope.rows.doubled import ROUNDING, Floats

BOTTOMLESS = -1e290
NEGLIGIBLE = 1e-12
"""A parameter that has shrunk to this share of the way that it has come is on its way to 0."""

_SUFFICIENT = 0.1  # of the fall that the slope promises. Asking this much keeps a step out of distant valleys.
_FLATTEST = 1e-14
_MOST_TRIES = 80
_PATIENCE = 6


def scaled_eigen(hessian: Floats, scale: Floats) -> tuple[Floats, Floats]:
    scaled = np.nan_to_num(hessian / scale / scale[:, None], posinf=0, neginf=0)
    return np.linalg.eigh(scaled)


class _Newton:
    """|H|⁻¹·gradient: the Hessian with its negative curvatures turned over, so that the way is always downhill."""

    flattened = 0.25  # x⁴ and eˣ keep more of their slope than this after Newton's step, and so get a longer one

    def __init__(self, surface: Surface) -> None:
        self.surface = surface

    def __call__(self, theta: Floats, gradient: Floats, free: Floats, sizes: Floats) -> Floats:
        hessian = np.nan_to_num(self.surface.hessian(theta), posinf=0, neginf=0) * free * free[:, None]
        own = np.sqrt(np.abs(np.diag(hessian)))
        # With no curvature of its own, a parameter gets the one that would move it by its size.
        scale = np.where(own > 1e-150, own, np.sqrt(np.where(gradient == 0, 1, np.abs(gradient))) / np.sqrt(sizes))
        alone = np.flatnonzero(~np.any(np.abs(hessian) > 1e-300, axis=0))
        hessian[alone, alone] = 0
        values, vectors = scaled_eigen(hessian, scale)
        if len(alone):
            values, vectors = np.linalg.eigh(vectors * values @ vectors.T + np.diag(np.isin(range(len(theta)), alone)))
        curvatures = np.maximum(np.abs(values), _FLATTEST * max(np.abs(values).max(), 1))
        heading: Floats = vectors @ (gradient / scale @ vectors / curvatures) / scale
        return heading

    def forget(self) -> None:
        pass


class _QuasiNewton:
    """BFGS, which learns H⁻¹ from the changes in the gradient. At a kink it learns to run along the crease."""

    flattened = 0.5

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.inverse: Floats | None = None
        self.last: tuple[Floats, Floats] | None = None

    def __call__(self, theta: Floats, gradient: Floats, free: Floats, sizes: Floats) -> Floats:
        if self.last and (bend := float((move := theta - self.last[0]) @ (change := gradient - self.last[1]))) > 0:
            if self.inverse is None:
                self.inverse = np.diag(sizes**2) * (bend / np.sum((sizes * change) ** 2))
            image, along = self.inverse @ change, move / bend
            self.inverse += np.outer((bend + change @ image) * along - image, along) - np.outer(along, image)
        self.last = theta, gradient
        if self.inverse is not None:
            heading = self.inverse @ gradient
            if np.isfinite(heading).all() and heading @ gradient > 0:
                return heading
        self.inverse, pulls = None, gradient * sizes
        heading = 0.1 * sizes * pulls / (np.abs(pulls).max() or 1)
        return heading


class Search:
    """The cost, the direction and the step size of one run, and the test that it can go no further.

    A step must meet Wolfe's conditions: the cost falls by a fair share of what the slope promised, and the slope has
    flattened. A step that leaves the domain, or jumps over a pole, is halved like any other that is too long.
    """

    def __init__(self, surface: Surface, start: Floats, extent: Floats, floor: float = BOTTOMLESS) -> None:
        """`extent` is how far each parameter has come already. The run ends if the cost falls below `floor`."""
        self.surface, self.start, self.extent, self.floor = surface, start, extent, floor
        self.metric = _Newton(surface) if surface.smooth else _QuasiNewton()
        self.horizon = np.minimum(1e100 * np.maximum(np.abs(start), 1), 1e300)
        self.rate = 1.0
        self.free = np.ones_like(start)
        """0 for each parameter that the edge of the domain holds back."""
        self.abyss: Floats | None = None
        """The last point at which the cost was −∞."""
        self._met_edge, self._idle, self._here = False, 0, (start, math.inf)
        self._least_slopes = np.full_like(start, np.inf)

    def cost(self, theta: Floats) -> tuple[float, Floats]:
        value, gradient = self.surface(theta)
        self.abyss = theta if value == -math.inf else self.abyss
        self._met_edge |= not math.isfinite(value)
        self._tried = theta, value, np.where(np.isfinite(gradient), gradient, 0), np.isfinite(gradient)
        return value, gradient

    def has_ended(self, step: Step) -> bool:
        """Also finds the next heading, so that a run does not take a step to learn that there is none."""
        theta, _, gradient, has_slope = self._tried
        self.extent = np.maximum(self.extent, np.abs(theta - self.start))
        self._noise, gradient_noise = self.surface.rounding(theta, step.cost)
        # Where rounding hides the fall in the cost, a slope that keeps shrinking still shows progress.
        shrunk = np.abs(gradient) < self._least_slopes / 2
        self._least_slopes = np.where(shrunk, np.abs(gradient), self._least_slopes)
        gained = not step.number or shrunk.any() or self._here[1] - step.cost > 4 * self._noise
        self._idle, self._here = 0 if gained else self._idle + 1, (theta, step.cost)
        if step.cost < self.floor or np.any(np.abs(theta) > self.horizon) or self._idle > _PATIENCE:
            return True
        if self._snaps(theta, step.cost):
            return False
        if self._idle == _PATIENCE // 2:
            self.metric.forget()
        self._find_free(theta, gradient, has_slope)
        gradient = gradient * self.free
        clear = gradient * (np.abs(gradient) > 4 * gradient_noise)
        if step.number % 2 and clear.any():  # one parameter's rounding must not drown another's slope
            gradient = clear
        self._counted = (gradient != 0) | (self._tried[2] == 0)
        sizes = np.maximum(np.abs(theta), np.minimum(self.extent, 1e3 * np.abs(theta)))
        heading = self.metric(theta, gradient, self.free, np.where(sizes > 0, sizes, self.extent)) * self.free
        self._heading, self._slope = heading, float(gradient @ heading)
        return not (gradient.any() and np.isfinite(heading).all() and self._slope >= 0)

    def _find_free(self, theta: Floats, gradient: Floats, has_slope: Floats) -> None:
        was_held, self.free = self._met_edge or not self.free.all(), has_slope.astype(float)
        for place in np.flatnonzero(gradient) if was_held else ():
            nudged = theta.copy()
            nudged[place] -= math.copysign(max(8 * ROUNDING * abs(theta[place]), 1e-300), gradient[place])
            self.free[place] = not math.isnan(self.surface(nudged)[0])
        self._met_edge = False

    def _snaps(self, theta: Floats, cost: float) -> bool:
        """Floats crowd without end near 0, so the last of the way there is tried in one step."""
        self._heading, self._slope = theta * (np.abs(theta) < NEGLIGIBLE * self.extent), math.nan
        if not self._heading.any():
            return False
        value = self.surface(theta - self._heading)[0]
        self.abyss = theta - self._heading if value == -math.inf else self.abyss
        return -math.inf < value < cost or (
            value == cost and not self._idle and self.surface(theta - 2 * self._heading)[0] >= cost
        )

    def direction(self, theta: Floats, gradient: Floats) -> Floats:
        self.rate, self._short, self._long, self._tries = 1.0, 0.0, math.inf, 0
        self._is_settled = math.isnan(self._slope)
        return self._heading

    def accepts(self, before: float, after: float) -> bool:
        if self._is_settled:
            return True
        theta, _, gradient, _ = self._tried
        slope, fall = float(gradient * self._counted @ self._heading), before - after
        if abs(fall) <= 4 * (self._noise + ROUNDING * abs(before)):
            fall = self.rate * (self._slope + slope) / 2  # the trapezoid rule, from the slopes alone
        promised = self.rate * self._slope
        if not (math.isfinite(after) and fall >= _SUFFICIENT * promised):
            self._long = self.rate
        elif share := self.surface.pole_along(self._here[0], -self.rate * self._heading, promised):
            self._long = share * self.rate
            self._short *= self._short < self._long  # a shorter step may have crossed it unseen
        elif slope <= self.metric.flattened * self._slope or after < self.floor or any(abs(theta) > self.horizon):
            return True
        else:
            self._short = self.rate
        self._tries += 1
        stride = 2.0 ** max(self._tries - 3, 1)
        if self._long == math.inf:
            self.rate = self._short * stride
        elif self._long > 4 * self._short:
            self.rate = math.sqrt(self._short) * math.sqrt(self._long) if self._short else self._long / stride
        else:
            self.rate = (self._short + self._long) / 2
        reached, ahead = (self._here[0] - rate * self._heading for rate in (self._short, self.rate))
        closed = self._long < math.inf and (self.rate == self._long or np.array_equal(reached, ahead))
        if closed or self._tries >= _MOST_TRIES or self.rate == math.inf:
            self.rate, self._is_settled = self._short, True
        return False
