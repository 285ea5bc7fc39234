"""Exact confidence intervals for a probability."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saferl.core.arrays import Floats

_Beta = Callable[..., Any]


def clopper_pearson(successes: ArrayLike, trials: ArrayLike, kappa: ArrayLike = 0.05) -> tuple[Floats, Floats]:
    """(lower, upper), each of which is wrong with probability at most `kappa / 2`. The arguments broadcast.

    That holds for independent trials whose number was fixed in advance. Without trials the interval is [0, 1].
    """
    from scipy.special import betainc, betaincc, betainccinv, betaincinv

    hits, tail = np.asarray(successes, np.float64), np.asarray(kappa, np.float64) / 2
    misses = np.asarray(trials, np.float64) - hits
    lower = _solved(betainc, betaincinv, np.maximum(hits, 1), misses + 1, tail, rises=True)
    upper = _solved(betaincc, betainccinv, hits + 1, np.maximum(misses, 1), tail, rises=False)
    return np.where(hits > 0, lower, 0.0), np.where(misses > 0, upper, 1.0)


def _solved(function: _Beta, inverse: _Beta, a: Floats, b: Floats, tail: Floats, *, rises: bool) -> Floats:
    """SciPy's inverses can be far off, as at 1,000 successes in 2e8 trials. Where one is, bisection takes over."""
    found: Floats = inverse(a, b, tail)
    wrong = ~(np.abs(function(a, b, found) - tail) <= 1e-6 * tail)
    if not wrong.any():
        return found
    low, high = np.where(wrong, 0.0, found), np.where(wrong, 1.0, found)
    for _ in range(128):
        middle = (low + high) / 2
        below = (function(a, b, middle) < tail) == rises
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low if rises else high
