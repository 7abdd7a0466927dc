"""Which way `auto` heads on a cost with no rows: the gradient in the metric of the Hessian, or of an estimate of it."""

import numpy as np

from downslope.costs.surface import Surface
from downslope.rows.doubled import Floats

_FLATTEST = 1e-14  # of the steepest curvature


def finite_part(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)


class Newton:
    """|H|⁻¹·gradient: the Hessian with its negative curvatures turned over, so that the way is always downhill."""

    flattened = 0.25
    """The share of its slope that a step may leave. x⁴ and eˣ keep more after Newton's step, and get a longer one."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface

    def __call__(self, theta: Floats, gradient: Floats, free: Floats, sizes: Floats) -> Floats:
        hessian = finite_part(self.surface.hessian(theta)) * free * free[:, None]
        own = np.sqrt(np.abs(hessian.diagonal()))
        # With no curvature of its own, a parameter gets the one that would move it by its size.
        lent = np.sqrt(np.where(gradient == 0, 1, np.abs(gradient))) / np.sqrt(sizes)
        scale = np.where(own > 1e-150, own, lent)
        scaled = finite_part(hessian / scale / scale[:, None])
        straight = (np.abs(hessian) <= 1e-300).all(axis=0)
        scaled[straight, straight] = 1
        values, vectors = np.linalg.eigh(scaled)
        curvatures = np.maximum(np.abs(values), _FLATTEST * max(np.abs(values).max(), 1))
        heading: Floats = vectors @ (gradient / scale @ vectors / curvatures) / scale
        return heading

    def forget(self) -> None:
        pass


class QuasiNewton:
    """BFGS, which learns H⁻¹ from the changes in the gradient. At a kink it learns to run along the crease."""

    flattened = 0.5

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.inverse: Floats | None = None
        self.last: tuple[Floats, Floats] | None = None

    def __call__(self, theta: Floats, gradient: Floats, free: Floats, sizes: Floats) -> Floats:
        if self.last:
            last_theta, last_gradient = self.last
            self._learn(theta - last_theta, gradient - last_gradient, sizes)
        self.last = theta, gradient
        if self.inverse is not None:
            heading = self.inverse @ gradient
            if np.isfinite(heading).all() and heading @ gradient > 0:
                return heading
        self.inverse = None
        pulls = gradient * sizes
        heading = 0.1 * sizes * pulls / (np.abs(pulls).max() or 1)
        return heading

    def _learn(self, move: Floats, change: Floats, sizes: Floats) -> None:
        """From the `change` that a `move` made in the gradient."""
        bend = float(move @ change)
        if not bend > 0:
            return
        if self.inverse is None:
            self.inverse = np.diag(sizes**2) * (bend / np.sum((sizes * change) ** 2))
        image, along = self.inverse @ change, move / bend
        self.inverse += np.outer((bend + change @ image) * along - image, along) - np.outer(along, image)
