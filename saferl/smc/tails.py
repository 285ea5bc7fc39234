"""Quantiles and CVaR of the lower tail, and the DKW interval for a mean, which is the CVaR at level 1."""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import betainc, betaln

from saferl.core.arrays import Floats
from saferl.smc.classical import hoeffding_radius
from saferl.smc.tally import Interval, Tally

_EPOCH_GROWTH = 1.25
# The weight, in samples, of the beta prior in the martingale for quantiles.
_PRIOR_SAMPLES = 50


def sample_quantile(tally: Tally, level: float) -> float:
    """The smallest sample that at least `level` of the samples do not exceed, to within a bucket."""
    _, _, count, total = tally.buckets[tally.buckets[:, 2].cumsum().searchsorted(level * tally.count * (1 - 1e-12))]
    return float(total / count)


def sample_cvar(tally: Tally, level: float) -> float:
    _, _, counts, totals = tally.buckets.T
    return _mean_of_lowest(totals / counts, counts / tally.count, level)


def quantile(tally: Tally, kappa: float, level: float, anytime: bool) -> Interval:
    """Two order statistics. Their ranks bound the number of samples below the quantile, which is binomial."""
    fewest = _fewest(tally.count, level, kappa, anytime)
    most = tally.count - _fewest(tally.count, 1 - level, kappa, anytime)
    ranks = tally.buckets[:, 2].cumsum()
    return Interval(
        float(tally.buckets[ranks.searchsorted(fewest), 0]) if fewest else tally.bounds.lower,
        float(tally.buckets[ranks.searchsorted(most + 1), 1]) if most < tally.count else tally.bounds.upper,
    )


def dkw(tally: Tally, kappa: float, level: float = 1.0, anytime: bool = False) -> Interval:
    """The CVaR of the lowest and of the highest distribution in a confidence band around the empirical one."""
    radius = min(1.0, (_anytime_radius if anytime else hoeffding_radius)(tally.count, kappa))
    low, high, counts, _ = tally.buckets.T
    masses = counts / tally.count
    remaining = np.diff(np.maximum(masses.cumsum() - radius, 0), prepend=0)
    return Interval(
        _mean_of_lowest(np.append(tally.bounds.lower, low), np.append(radius, masses), level),
        _mean_of_lowest(np.append(high, tally.bounds.upper), np.append(remaining, radius), level),
    ).within(tally.bounds)


def _mean_of_lowest(values: Floats, masses: Floats, level: float) -> float:
    return float(values @ np.diff(np.minimum(masses.cumsum(), level), prepend=0) / level)


def _anytime_radius(count: int, kappa: float) -> float:
    """Of a band that holds at all sample sizes together. Epoch j gets kappa / ((j + 1)(j + 2)).

    With D the band's largest error, Y = nD is a submartingale. The DKW tail at the epoch's last size N gives
    E exp(tY) <= 1 + t sqrt(2 pi N) exp(t^2 N / 8), and Doob's inequality carries that to every n up to N.
    """
    epoch = math.floor(math.log(count, _EPOCH_GROWTH))
    last = math.ceil(_EPOCH_GROWTH ** (epoch + 1))
    surprise = math.log((epoch + 1) * (epoch + 2) / kappa)
    rate = math.sqrt(8 * surprise / last)
    return (math.log1p(rate * math.sqrt(2 * math.pi * last) * math.exp(surprise)) + surprise) / (rate * count)


def _fewest(count: int, chance: float, kappa: float, anytime: bool) -> int:
    """The fewest hits in `count` trials that are plausible. Too few and too many together have probability kappa."""
    for_hits, for_misses = _PRIOR_SAMPLES * chance, _PRIOR_SAMPLES * (1 - chance)

    def plausible(hits: int) -> bool:
        if not anytime:
            return bool(betainc(count - hits, hits + 1, 1 - chance) > kappa / 2)
        # The likelihood ratio of a beta mixture is a martingale, and its logarithm is convex in the hits.
        mixture = betaln(for_hits + hits, for_misses + count - hits) - betaln(for_hits, for_misses)
        return bool(mixture - hits * math.log(chance) - (count - hits) * math.log1p(-chance) < -math.log(kappa))

    return bisect_left(range(math.floor(count * chance)), True, key=plausible)
