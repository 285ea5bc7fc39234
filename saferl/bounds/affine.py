"""Affine arithmetic: values as linear functions of shared symbols, each of which ranges over [-1, 1].

What is enclosed is the value that float64 evaluation gives. Beside the linear form, each value keeps an interval.
Rounding to nearest is monotone, so an interval that is computed by the same `+ - * /` as the value needs no margin,
and whole numbers and clipped values stay exact. The linear form has a margin for every rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from saferl.bounds import lines
from saferl.bounds.rounding import FLOAT32, FLOAT64, MAX32, TINY, TINY32
from saferl.core.arrays import Array, Bools, Floats


@dataclass(frozen=True, slots=True, eq=False)
class Affine:
    """`|value - center - sum(generators[i] * symbol[i])| <= radius` and `low <= value <= high`.

    The batch is the last axis. `generators` has one more axis, in front, and is None for a plain interval.
    """

    center: Floats
    generators: Floats | None
    radius: Floats
    low: Floats
    high: Floats
    #: The sum of the generators' absolute values.
    spread: Floats

    def __getitem__(self, index: Any) -> "Affine":
        """Indexes the value's own axes: `[i]` is a row, `[:, mask]` a part of the batch."""
        index = index if isinstance(index, tuple) else (index,)
        generators = None if self.generators is None else self.generators[(slice(None), *index)]
        center, radius, low, high = self.center[index], self.radius[index], self.low[index], self.high[index]
        return Affine(center, generators, radius, low, high, self.spread[index])

    def rows(self) -> list["Affine"]:
        return [self[row] for row in range(len(self.center))]

    @property
    def magnitude(self) -> Floats:
        """At least the absolute value of the linear form and of each of its terms."""
        return np.asarray(np.abs(self.center) + self.spread + self.radius)

    @property
    def finite(self) -> Bools:
        return np.isfinite(self.high - self.low + self.radius)


def interval(low: Floats | float, high: Floats | float) -> Affine:
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    center = low / 2 + high / 2
    radius = np.maximum(high - center, center - low) * (1 + FLOAT64)
    return Affine(center, None, radius, low, high, np.zeros_like(center))


def constant(value: Array | float) -> Affine:
    return interval(np.asarray(value, np.float64), np.asarray(value, np.float64))


def box(low: Floats, high: Floats, symbols: int) -> Affine:
    """For bounds of shape (rows, batch): row `i` follows symbol `i`. Further symbols are left unused."""
    plain = interval(low, high)
    generators = np.zeros((symbols, *low.shape))
    generators[np.arange(len(low)), np.arange(len(low))] = plain.radius
    return linear_form(plain.center, generators, np.zeros_like(low), low, high)


def linear_form(
    center: Floats, generators: Floats | None, radius: Any, low: Any = -np.inf, high: Any = np.inf, terms: Any = 0.0
) -> Affine:
    """Finishes an operation: adds the rounding margin, and tightens the interval by the form.

    `terms` bounds what was summed to get the form, in case it cancelled.
    """
    spread = np.zeros_like(center) if generators is None else np.abs(generators).sum(axis=0)
    radius = radius + FLOAT64 * (np.abs(center) + spread + radius + terms) + TINY
    reach = spread + radius
    return Affine(center, generators, radius, np.maximum(low, center - reach), np.minimum(high, center + reach), spread)


def stack(rows: Sequence[Affine], symbols: int, batch: int) -> Affine:
    generators = np.zeros((symbols, len(rows), batch))
    parts = np.empty((5, len(rows), batch))
    for index, row in enumerate(rows):
        if row.generators is not None:
            generators[:, index] = row.generators
        for part, values in zip(parts, (row.center, row.radius, row.low, row.high, row.spread), strict=True):
            part[index] = values
    return Affine(parts[0], generators, parts[1], parts[2], parts[3], parts[4])


def concatenate(parts: Sequence[Affine]) -> Affine:
    """Along the batch. Either all parts are plain intervals, or none is."""
    fields = ([getattr(part, name) for part in parts] for name in Affine.__slots__)
    joined: list[Any] = [None if arrays[0] is None else np.concatenate(arrays, axis=-1) for arrays in fields]
    return Affine(*joined)


def _mix(a: Affine, weight_a: Any, b: Affine, weight_b: Any) -> Floats | None:
    if a.generators is None:
        return None if b.generators is None else np.asarray(weight_b * b.generators)
    if b.generators is None:
        return np.asarray(weight_a * a.generators)
    return np.asarray(weight_a * a.generators + weight_b * b.generators)


def negate(a: Affine) -> Affine:
    return Affine(-a.center, None if a.generators is None else -a.generators, a.radius, -a.high, -a.low, a.spread)


def add(a: Affine, b: Affine) -> Affine:
    if a.generators is None or b.generators is None:
        generators = b.generators if a.generators is None else a.generators
    else:
        generators = a.generators + b.generators
    return linear_form(a.center + b.center, generators, a.radius + b.radius, a.low + b.low, a.high + b.high)


def subtract(a: Affine, b: Affine) -> Affine:
    return add(a, negate(b))


def multiply(a: Affine, b: Affine) -> Affine:
    return _product(a, b, [x * y for x in (a.low, a.high) for y in (b.low, b.high)])


def divide(a: Affine, b: Affine) -> Affine:
    return _product(a, apply(lines.reciprocal, b), [x / y for x in (a.low, a.high) for y in (b.low, b.high)])


def _product(a: Affine, b: Affine, corners: list[Floats]) -> Affine:
    """(ca + da)(cb + db) = ca cb + ca db + cb da + da db, and the last term goes into the radius."""
    radius = (a.spread + a.radius) * (b.spread + b.radius) + np.abs(a.center) * b.radius + np.abs(b.center) * a.radius
    low = np.minimum(np.minimum(corners[0], corners[1]), np.minimum(corners[2], corners[3]))
    high = np.maximum(np.maximum(corners[0], corners[1]), np.maximum(corners[2], corners[3]))
    generators = _mix(a, b.center, b, a.center)
    return _tighter(linear_form(a.center * b.center, generators, radius, low, high, a.magnitude * b.magnitude))


def apply(rule: lines.Rule, a: Affine) -> Affine:
    slope, offset, error, low, high = rule(a.low, a.high)
    generators = None if a.generators is None else slope * a.generators
    radius = np.abs(slope) * a.radius + error
    return _tighter(linear_form(slope * a.center + offset, generators, radius, low, high, np.abs(offset)))


def maximum(a: Affine, b: Affine) -> Affine:
    """max(a, b) = b + relu(a - b)"""
    low, high = np.maximum(a.low, b.low), np.maximum(a.high, b.high)
    if a.generators is None and b.generators is None:
        return interval(low, high)
    gap = subtract(a, b)
    share, offset, error, _, _ = lines.relu(gap.low, gap.high)
    return _blend(a, b, share, offset, error, low, high)


def minimum(a: Affine, b: Affine) -> Affine:
    return negate(maximum(negate(a), negate(b)))


def where(condition: Affine, a: Affine, b: Affine) -> Affine:
    yes, no = is_true(condition), is_false(condition)
    # The branch not taken may be undefined, as in where(x > 0, log(x), 0), and must not spread its NaN.
    a, b = _select(no, b, a), _select(yes, a, b)
    low, high = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
    if a.generators is None and b.generators is None:
        return interval(low, high)
    gap = subtract(a, b)
    return _blend(a, b, 0.5, 0.0, np.where(yes | no, 0.0, np.maximum(-gap.low, gap.high) / 2), low, high)


def _blend(a: Affine, b: Affine, share: Any, offset: Any, error: Any, low: Floats, high: Floats) -> Affine:
    """share * a + (1 - share) * b + offset, give or take `error`."""
    center = share * a.center + (1 - share) * b.center + offset
    radius = share * a.radius + (1 - share) * b.radius + error
    return _tighter(linear_form(center, _mix(a, share, b, 1 - share), radius, low, high, a.magnitude + b.magnitude))


def _select(mask: Bools, a: Affine, b: Affine) -> Affine:
    if not mask.any():
        return b
    generators = None
    if a.generators is not None or b.generators is not None:
        generators = np.where(mask, *(0.0 if side.generators is None else side.generators for side in (a, b)))
    center, radius, low, high, spread = (
        np.where(mask, getattr(a, name), getattr(b, name)) for name in ("center", "radius", "low", "high", "spread")
    )
    return Affine(center, generators, radius, low, high, spread)


def _tighter(a: Affine) -> Affine:
    """Drops a linear form whose error alone is wider than the interval."""
    useless = 2 * a.radius > (a.high - a.low) * 1.000001
    return _select(useless, interval(a.low, a.high), a) if useless.any() else a


def to_float32(a: Affine) -> Affine:
    size = np.maximum(-a.low, a.high)
    error = np.where(size < MAX32, FLOAT32 * size + TINY32 * (size > 0), np.nan)
    return add(a, interval(-error, error))


def floor(a: Affine) -> Affine:
    return interval(np.floor(a.low), np.floor(a.high))


def is_true(a: Affine) -> Bools:
    """Certainly not zero. Like `is_false`, it fails on NaN."""
    return np.asarray((a.low > 0) | (a.high < 0))


def is_false(a: Affine) -> Bools:
    return np.asarray((a.low == 0) & (a.high == 0))


def truth(certain: Bools, impossible: Bools) -> Affine:
    return interval(certain.astype(np.float64), (~impossible).astype(np.float64))


def less(a: Affine, b: Affine) -> Affine:
    gap = subtract(a, b)
    return truth(gap.high < 0, gap.low >= 0)


def less_or_equal(a: Affine, b: Affine) -> Affine:
    gap = subtract(a, b)
    return truth(gap.high <= 0, gap.low > 0)


def equal(a: Affine, b: Affine) -> Affine:
    return logical_not(subtract(a, b))


def logical_not(a: Affine) -> Affine:
    return truth(is_false(a), is_true(a))
