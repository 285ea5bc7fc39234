"""The matrix products in which CROWN spends most of its time on a network with two hidden layers."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from saferl.bounds.rounding import TINY32, layer_error
from saferl.core.arrays import Floats32

Values = TypeVar("Values", Tensor, Floats32)

# Casts of the four operands, their first product, and the sum or difference.
_OTHER_ROUNDINGS = 6


def spreads(directions: Tensor, lengths: Tensor, slopes: Tensor, weights: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Bounds `lengths @ |P[0] - P[1]|` and `lengths @ |P[0] + P[1]|`, where `P = (directions * slopes) @ weights`.

    The shapes are (batch or 1, k, n), (batch, 1, k), (2, batch, 1, n) and (2, n, m). No slope exceeds 1 in size.
    The caller covers float64 rounding.
    """
    operands = directions, lengths, slopes, weights
    if lengths.device.type != "cpu" or slopes.requires_grad:
        down, up = _products(directions, lengths, slopes, weights, block)
        return torch.cat(down), torch.cat(up)
    # Twice as fast in float32. That is left to numpy, since settings of torch can make it multiply with fewer bits.
    with np.errstate(all="ignore"):
        short = [np.ascontiguousarray(each.numpy(), np.float32) for each in operands]
        sides = _products(short[0], short[1], short[2], short[3], 2 * block)
    error = _error(*operands)
    return torch.from_numpy(np.concatenate(sides[0])) + error, torch.from_numpy(np.concatenate(sides[1])) + error


def _products(
    directions: Values, lengths: Values, slopes: Values, weights: Values, block: int
) -> tuple[list[Values], list[Values]]:
    down, up = [], []
    for first in range(0, len(lengths), block):
        part = slice(first, first + block)
        scaled = (directions if len(directions) == 1 else directions[part]) * slopes[:, part]
        shared, apart = (scaled.reshape(2, -1, weights.shape[1]) @ weights).reshape(*scaled.shape[:3], -1)
        down.append(lengths[part] @ abs(shared - apart))
        up.append(lengths[part] @ abs(shared + apart))
    return down, up


def _error(directions: Tensor, lengths: Tensor, slopes: Tensor, weights: Tensor) -> Tensor:
    """Of `_products` in float32. Each term passes through one sum over n and one over k. Overflow gives inf or NaN."""
    sizes, factors = directions.abs(), weights.abs().amax(0)
    reach = lengths @ (sizes[0] if len(sizes) == 1 else sizes)
    count, width = directions.shape[1:]
    rounding: Tensor = layer_error((reach * slopes.abs().sum(0)) @ factors, count + width + _OTHER_ROUNDINGS, 0.0)
    # Any step of any term may underflow, and the other operands multiply what is lost.
    growth = (1 + sizes.amax((1, 2), keepdim=True)) * (1 + lengths.amax(2, keepdim=True)) * (1 + factors.max())
    return rounding + growth * (32 * count * width * TINY32)
