"""Lines below and above an activation on an interval, in torch. The caller adds the rounding margin.

Offsets are worked out from the slopes, so every slope from 0 to 1 is sound, and slopes may be optimised freely.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from saferl.bounds.rounding import TINY
from saferl.core.network import Activation

# Keeps the turning point, and its gradient, finite.
_MIN_SLOPE = 1e-12


class Slopes(NamedTuple):
    lower: Tensor
    upper: Tensor


class Lines(NamedTuple):
    """`lower * x + below <= f(x) <= upper * x + above`"""

    lower: Tensor
    below: Tensor
    upper: Tensor
    above: Tensor


def activate(activation: Activation, values: Tensor) -> Tensor:
    match activation:
        case Activation.RELU:
            return values.relu()
        case Activation.TANH:
            return values.tanh()
        case Activation.SIGMOID:
            return values.sigmoid()
    return values


def relax(activation: Activation, low: Tensor, high: Tensor, slopes: Slopes | None = None) -> Lines:
    """Without `slopes`, the lines that leave the least area. A ReLU always takes its chord as the upper line."""
    match activation:
        case Activation.RELU:
            return _relu(low, high, slopes)
        case Activation.TANH:
            return _tanh(low, high, slopes)
        case Activation.SIGMOID:
            # sigmoid(x) = (1 + tanh(x / 2)) / 2
            part = _tanh(low / 2, high / 2, slopes and Slopes(4 * slopes.lower, 4 * slopes.upper))
            return Lines(part.lower / 4, (1 + part.below) / 2, part.upper / 4, (1 + part.above) / 2)
    zeros = torch.zeros_like(low)
    return Lines(zeros + 1, zeros, zeros + 1, zeros)


def _relu(low: Tensor, high: Tensor, slopes: Slopes | None) -> Lines:
    """slope * x <= max(x, 0) for every slope from 0 to 1."""
    negative, positive = low.clamp(max=0.0), high.relu()
    chord = positive / (positive - negative + TINY)
    lower = chord.round().detach()
    if slopes is not None:
        lower = torch.where((low < 0) & (high > 0), slopes.lower.clamp(0.0, 1.0), lower)
    return Lines(lower, torch.zeros_like(low), chord, -chord * negative)


def _tanh(low: Tensor, high: Tensor, slopes: Slopes | None) -> Lines:
    """tanh is odd, so the upper line is the lower line of the mirrored interval."""
    at_low, at_high = low.tanh(), high.tanh()
    if slopes is None:
        slopes = Slopes(_envelope_slope(low, high, at_high), _envelope_slope(-high, -low, -at_low))
    lower, upper = (slope.clamp(_MIN_SLOPE, 1 - _MIN_SLOPE) for slope in slopes)
    return Lines(lower, _offset(lower, low, high, at_high), upper, -_offset(upper, -high, -low, -at_low))


def _offset(slope: Tensor, low: Tensor, high: Tensor, at_high: Tensor) -> Tensor:
    """The least `tanh(x) - slope * x`. That falls until its dip, then rises, and then falls again."""
    dip = _dip(slope).clamp(low, high)
    return torch.minimum(dip.tanh() - slope * dip, at_high - slope * high)


def _dip(slope: Tensor) -> Tensor:
    """The negative x with tanh'(x) = slope: -atanh(sqrt(1 - slope)), in a form that is exact for small slopes too."""
    return (slope.sqrt() / (1 + (1 - slope).sqrt())).log()


@torch.no_grad()
def _envelope_slope(low: Tensor, high: Tensor, at_high: Tensor) -> Tensor:
    """At the middle of the interval. The convex envelope follows tanh, and then the steepest chord to `high`."""
    middle = (low + high) / 2
    tangent = 1 - middle.tanh().square()
    # Within a few percent of where that chord touches, and its slope is stationary there.
    touch = torch.maximum(-0.5 * (high.relu() * (1 + 0.46 * high.clamp(0.0, 2.1))).log1p(), low)
    chord = (at_high - touch.tanh()) / (high - touch)
    return torch.where((middle <= touch) | (high - touch < 1e-6), tangent, chord)
