"""Each function of one variable, enclosed on `[low, high]` by its range and by two parallel lines.

Where a function is undefined somewhere on the interval, the enclosure is NaN, which no later test accepts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from saferl.bounds.rounding import FLOAT64, TINY
from saferl.core.arrays import Floats


class Enclosure(NamedTuple):
    """`low <= f(x) <= high` and `|f(x) - (slope * x + offset)| <= error`, for f as float64 computes it."""

    slope: Floats
    offset: Floats
    error: Floats
    low: Floats
    high: Floats


Rule = Callable[[Floats, Floats], Enclosure]


def relu(low: Floats, high: Floats) -> Enclosure:
    """slope * x <= max(x, 0) <= slope * x + gap. Exact, rounding included, where the sign is fixed."""
    above, below = np.maximum(high, 0.0), np.maximum(-low, 0.0)
    slope = np.where(low >= 0, 1.0, above / (above + below + TINY))
    half_gap = 0.5 * np.maximum(slope * below, (1 - slope) * above)
    return Enclosure(slope, half_gap, half_gap * (1 + FLOAT64), np.maximum(low, 0.0), above)


def absolute(low: Floats, high: Floats) -> Enclosure:
    """|x| = 2 * max(x, 0) - x"""
    part = relu(low, high)
    largest = np.maximum(-low, high)
    error = 2 * part.error + FLOAT64 * largest
    return Enclosure(2 * part.slope - 1, 2 * part.offset, error, np.maximum(part.low, -high), largest)


def square(low: Floats, high: Floats) -> Enclosure:
    line = _between(np.square, low, high, low + high, (low + high) / 2)
    nearest = np.clip(0.0, low, high)
    return Enclosure(*line, nearest * nearest, np.maximum(low * low, high * high))


def reciprocal(low: Floats, high: Floats) -> Enclosure:
    low = np.where(low * high > 0, low, np.nan)
    line = _between(np.reciprocal, low, high, -1 / (low * high), np.sign(low) * np.sqrt(low * high))
    return Enclosure(*line, 1 / high + 0 * low, 1 / low)


def sqrt(low: Floats, high: Floats) -> Enclosure:
    roots = np.sqrt(low) + np.sqrt(high)
    line = _between(np.sqrt, low, high, 1 / np.maximum(roots, 1e-150), roots * roots / 4)
    return Enclosure(*line, np.sqrt(low), np.sqrt(high))


def exp(low: Floats, high: Floats) -> Enclosure:
    slope = _chord(np.exp(low), np.exp(high), low, high, np.exp(low)) + TINY
    lowest, highest = _outwards(np.exp(low), np.exp(high))
    return Enclosure(*_between(np.exp, low, high, slope, np.log(slope)), np.maximum(lowest, 0.0), highest)


def log(low: Floats, high: Floats) -> Enclosure:
    low = np.where(low > 0, low, np.nan)
    slope = _chord(np.log(low), np.log(high), low, high, 1 / low)
    return Enclosure(*_between(np.log, low, high, slope, 1 / slope), *_outwards(np.log(low), np.log(high)))


def tanh(low: Floats, high: Floats) -> Enclosure:
    """tanh(x) - slope * x is odd. It peaks where tanh(x) = sqrt(1 - slope), and is otherwise extreme at an end.

    Networks spend most of their time here, so it avoids the further calls of tanh that `_between` would make.
    """
    at_low, at_high = np.tanh(low), np.tanh(high)
    slope = np.clip((at_high - at_low) / (high - low + TINY), 1e-12, 1.0)
    height = np.sqrt(1 - slope)
    turn = np.arctanh(height)
    peak = height - slope * turn
    left, right = at_low - slope * low, at_high - slope * high
    top = np.maximum(np.maximum(left, right), np.where((low <= turn) & (turn <= high), peak, left))
    bottom = np.minimum(np.minimum(left, right), np.where((low <= -turn) & (-turn <= high), -peak, left))
    error = 0.5 * (top - bottom) + FLOAT64 * (2 + np.abs(top) + np.abs(bottom))
    return Enclosure(slope, 0.5 * (top + bottom), error, at_low - FLOAT64, at_high + FLOAT64)


def sigmoid(low: Floats, high: Floats) -> Enclosure:
    """sigmoid(x) = (1 + tanh(x / 2)) / 2"""
    part = tanh(low / 2, high / 2)
    return Enclosure(part.slope / 4, (1 + part.offset) / 2, part.error, (1 + part.low) / 2, (1 + part.high) / 2)


def sin(low: Floats, high: Floats) -> Enclosure:
    return _wave(np.sin, np.cos, np.pi / 2, low, high)


def cos(low: Floats, high: Floats) -> Enclosure:
    return _wave(np.cos, lambda x: -np.sin(x), 0.0, low, high)


def _wave(
    function: Callable[[Floats], Floats],
    derivative: Callable[[Floats], Floats],
    crest: float,
    low: Floats,
    high: Floats,
) -> Enclosure:
    """Taylor's theorem about the middle, with f'' = -f. Wide intervals get a flat band."""
    margin = FLOAT64 * (1 + np.abs(low) + np.abs(high))

    def reaches(phase: float) -> Floats:
        return np.asarray(np.ceil((low - phase) / (2 * np.pi) - margin) <= (high - phase) / (2 * np.pi) + margin)

    at_low, at_high = function(low), function(high)
    lowest = np.where(reaches(crest + np.pi), -1.0, np.maximum(np.minimum(at_low, at_high) - FLOAT64, -1.0))
    highest = np.where(reaches(crest), 1.0, np.minimum(np.maximum(at_low, at_high) + FLOAT64, 1.0))
    middle, reach = (low + high) / 2, (high - low) / 2 + margin
    top, bottom = np.maximum(-lowest, 0) * reach**2 / 2, np.minimum(-highest, 0) * reach**2 / 2
    flat = top - bottom > highest - lowest
    slope = np.where(flat, 0.0, derivative(middle))
    offset = np.where(flat, (lowest + highest) / 2, function(middle) - slope * middle + (top + bottom) / 2)
    error = np.minimum(top - bottom, highest - lowest) / 2 + margin
    return Enclosure(slope, offset, error, lowest + 0 * margin, highest + 0 * margin)


def _between(
    function: Callable[[Floats], Floats], low: Floats, high: Floats, slope: Floats, turn: Floats
) -> tuple[Floats, Floats, Floats]:
    """For convex or concave f, `f(x) - slope * x` is extreme at the ends or at `turn`, where f' equals `slope`."""
    points = np.stack(np.broadcast_arrays(low, high, np.clip(turn, low, high)))
    values = function(points)
    rests = values - slope * points
    top, bottom = rests.max(axis=0), rests.min(axis=0)
    size = (np.abs(values) + np.abs(slope * points)).max(axis=0)
    return slope, (top + bottom) / 2, (top - bottom) / 2 + FLOAT64 * size + TINY


def _chord(at_low: Floats, at_high: Floats, low: Floats, high: Floats, tangent: Floats) -> Floats:
    """Any slope is sound. On a very short interval the chord's is mostly rounding, so the tangent's serves."""
    return np.where(high - low > 1e-9 * np.abs(high) + 1e-12, (at_high - at_low) / (high - low + TINY), tangent)


def _outwards(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Library functions are not correctly rounded, and so not quite monotone."""
    return low - FLOAT64 * np.abs(low) - TINY, high + FLOAT64 * np.abs(high) + TINY
