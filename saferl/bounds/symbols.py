"""Operations on the symbols of affine forms: cutting their range, and keeping their number fixed."""

import numpy as np

from saferl.bounds.affine import Affine, linear_form
from saferl.bounds.rounding import FLOAT64, TINY
from saferl.core.arrays import Floats


def range_where_non_negative(value: Affine, symbols: int) -> tuple[Floats, Floats]:
    """For each of the first symbols, a range outside which `value` is negative. Shape (symbols, batch).

    With the other terms at their largest, `g * symbol >= |g| - top`, where `top` is the form's maximum.
    """
    whole = np.ones((symbols, len(value.center)))
    if value.generators is None:
        return -whole, whole
    slopes = value.generators[:symbols]
    top = value.center + value.spread + value.radius + FLOAT64 * value.magnitude
    with np.errstate(all="ignore"):
        # fmax passes over NaN, so that bounds which broke down cut nothing.
        cut = np.fmax(1 - top / np.abs(slopes) - FLOAT64, -1.0)
    return np.where(slopes > 0, cut, -whole), np.where(slopes < 0, -cut, whole)


def narrow(value: Affine, low: Floats, high: Floats) -> Affine:
    """`value` where its first symbols lie in `[low, high]`, over new symbols that stretch that range to [-1, 1]."""
    if value.generators is None:
        return value
    count = len(low)
    middle, half = (low + high)[:, None] / 2, (high - low)[:, None] / 2
    center = value.center + (value.generators[:count] * middle).sum(axis=0)
    generators = value.generators.copy()
    # Rounded up, so that the new symbols still reach both ends.
    generators[:count] *= half + 2.0**-50
    return linear_form(center, generators, value.radius, value.low, value.high, value.magnitude)


def absorb_radius(value: Affine, kept: int) -> Affine:
    """Turns the radius of the first `kept` rows into symbols, so that later steps can cancel it.

    The first `kept` symbols stay. Of the others, the `kept` that lose least by it make room and join the radius
    (Girard's order reduction for zonotopes).
    """
    if value.generators is None:
        return value
    errors = value.generators[kept:]
    sizes = np.abs(errors)
    relative = sizes / (value.spread + value.radius + TINY)
    order = np.argsort(relative.sum(axis=1) - relative.max(axis=1), axis=0)[:, None]
    radius = value.radius + np.take_along_axis(sizes, order[:kept], axis=0).sum(axis=0)
    fresh = np.eye(kept, len(radius))[:, :, None] * radius
    generators = np.concatenate([value.generators[:kept], np.take_along_axis(errors, order[kept:], axis=0), fresh])
    radius[:kept] = 0.0
    return linear_form(value.center, generators, radius, value.low, value.high)
