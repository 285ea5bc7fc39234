"""Student's interval for a mean, which is approximate unless the values are normal, and any interval as text."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from saferl.core.arrays import Floats

LEVEL = 0.95


def shown(estimate: float, lower: float, upper: float) -> tuple[str, str]:
    """The estimate and its interval, rounded outwards, with digits enough to tell the limits apart."""
    size = max(abs(lower), abs(upper)) / (upper - lower) if 0 < upper - lower < math.inf else 1
    digits = min(3 + math.ceil(math.log10(2 * size)), 15)
    limits = zip((lower, upper), (ROUND_FLOOR, ROUND_CEILING), strict=True)
    low, high = (float(Context(digits, way).create_decimal(repr(float(limit)))) for limit, way in limits)
    return f"{estimate:.{digits}g}", f"[{low:.{digits}g}, {high:.{digits}g}]"


def t_quantile(count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, (1 + LEVEL) / 2))


def t_interval(values: "Sequence[float] | Floats") -> tuple[float, float, float]:
    """The mean and its bounds. Values that are all equal say nothing about the spread, so they give no bounds."""
    import numpy as np

    count = len(values)
    if len(set(values)) < 2:
        return (values[0] if count else math.nan), math.nan, math.nan
    mean, half = float(np.mean(values)), t_quantile(count) * float(np.std(values, ddof=1)) / math.sqrt(count)
    return mean, mean - half, mean + half
