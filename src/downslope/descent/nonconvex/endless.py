"""The tests that a descent was following the cost down to infinity or into a pole, where it has no minimum."""

import math
from dataclasses import replace

import numpy as np

from downslope.costs.surface import Surface
from downslope.descent.nonconvex.line_search import BOTTOMLESS, NEGLIGIBLE, LineSearch
from downslope.descent.nonconvex.places import Place, Run, marked
from downslope.rows.doubled import Floats


def without_end(run: Run, search: LineSearch) -> Run | None:
    """The run with its verdict, if one of the tests holds."""
    theta, surface = run.point, search.surface
    if np.any(np.abs(theta) > search.horizon):
        return _past_the_horizon(run, search.horizon)
    if run.cost < BOTTOMLESS:
        outwards = marked(np.abs(theta) > 2 * np.abs(search.start))
        return replace(run, place=Place.RUNAWAY if outwards else Place.POLE, involved=outwards)
    if search.abyss is not None and np.all(np.abs(search.abyss - theta) <= 1e-9 * search.extent):
        return replace(run, place=Place.POLE)

    moved = theta - search.start
    rays = [ray for ray in (*np.diag(moved), moved) if ray.any()]
    least = np.where(np.abs(theta) < NEGLIGIBLE * search.extent, np.abs(theta), np.abs(np.spacing(theta)))
    if any(_is_pole(surface, run, np.sign(ray) * least) for ray in rays):
        return replace(run, place=Place.POLE)
    # Only a kink can make a cost exactly level from some point on. Any other has faded below what floats can hold.
    slopes = np.abs(run.history.gradient)
    faded = np.any((slopes > 0) & (slopes < 1e-100), axis=0) & (theta != 0)
    for ray in rays:
        if (surface.smooth or faded[ray != 0].all()) and _levels_off(surface, run, ray, search.start):
            return replace(run, place=Place.LEVELS_OFF, involved=marked(ray != 0))
    return None


def _past_the_horizon(run: Run, horizon: Floats) -> Run:
    theta, gradient = run.point, run.history.gradient[-1]
    fall_so_far = run.history.cost[0] - run.cost
    fall_on_doubling = float(np.abs(gradient) @ np.abs(theta))
    place = Place.LEVELS_OFF if fall_on_doubling < 1e-6 * fall_so_far else Place.RUNAWAY
    is_far, is_pulled_back = np.abs(theta) / horizon > 1e-90, gradient * theta > 0
    return replace(run, place=place, involved=marked(is_far & ~is_pulled_back))


def _is_pole(surface: Surface, run: Run, least: Floats) -> bool:
    """Down to the `least` offset from the end, each thousandfold approach gains as much as the one before."""
    for side in (1, -1):
        near, middle, far = (surface(run.point + side * least * apart)[0] for apart in (1e3, 1e6, 1e9))
        first_gain, second_gain, last_gain = far - middle, middle - near, near - run.cost
        if second_gain > 0.9 * first_gain > 0 and last_gain > 0.1 * first_gain:
            return last_gain > 1e-6 * abs(run.cost)
    return False


def _levels_off(surface: Surface, run: Run, ray: Floats, start: Floats) -> bool:
    """The cost came down along `ray` from `start`, and is level all the way on."""
    noise = 8 * surface.rounding(run.point, run.cost)[0] + 1e-300
    fall = surface(np.where(ray == 0, run.point, start))[0] - run.cost
    changes = [surface(run.point + ray * far)[0] - run.cost for far in (0.01, 0.1, 1, 10, 1000)]
    leaves = any(change > noise or change < -noise - 1e-12 * fall for change in changes)
    return fall > noise and not leaves and not math.isnan(changes[0])
