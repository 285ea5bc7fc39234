"""Exact confidence intervals for a probability."""

import numpy as np
from numpy.typing import ArrayLike

from saferl.core.arrays import Floats


def clopper_pearson(successes: ArrayLike, trials: ArrayLike, kappa: ArrayLike = 0.05) -> tuple[Floats, Floats]:
    """(lower, upper), each of which is wrong with probability at most `kappa / 2`. The arguments broadcast.

    That holds for independent trials whose number was fixed in advance. Without trials the interval is [0, 1].
    """
    from scipy.special import betainccinv, betaincinv

    hits, tail = np.asarray(successes, np.float64), np.asarray(kappa, np.float64) / 2
    misses = np.asarray(trials, np.float64) - hits
    lower = np.where(hits > 0, betaincinv(np.maximum(hits, 1), misses + 1, tail), 0.0)
    upper = np.where(misses > 0, betainccinv(hits + 1, np.maximum(misses, 1), tail), 1.0)
    return lower, upper
