"""Textbook intervals for a mean. All but `ebstop` are meant for a number of samples that was fixed in advance."""

import math
from bisect import bisect_left

from scipy.special import betainc, ndtri, stdtrit

from saferl.core import binomial
from saferl.smc.tally import Interval, Tally

_GRID = 1 << 40


def clopper_pearson(tally: Tally, kappa: float) -> Interval:
    return Interval(*map(float, binomial.clopper_pearson(tally.total, tally.count, kappa)))


def hoeffding(tally: Tally, kappa: float) -> Interval:
    return _around_mean(tally, 2 * tally.bounds.half_width * hoeffding_radius(tally.count, kappa))


def hoeffding_radius(count: int, kappa: float) -> float:
    """For samples in [0, 1]. It is also the half-width of the DKW band, with Massart's constant."""
    return math.sqrt(math.log(2 / kappa) / (2 * count))


def bentkus(tally: Tally, kappa: float) -> Interval:
    """Sharper than Hoeffding's. No sum of samples in [0, 1] has a larger mean excess over any t than the binomial."""
    return Interval(_bentkus_lower(tally, kappa / 2), -_bentkus_lower(tally.mirrored(), kappa / 2))


def bentkus_size(radius: float, kappa: float) -> int:
    """Enough samples in [0, 1] for this radius: by the mean of the normal tail, with room for the binomial's steps."""
    beyond = math.exp(-(ndtri(kappa / 2) ** 2) / 2) / math.sqrt(2 * math.pi) / (kappa / 2)
    return math.ceil((beyond / (2 * radius) + 0.5) ** 2)


def _bentkus_lower(tally: Tally, alpha: float) -> float:
    """By Markov's inequality, the sum exceeds t + E max(B - t, 0) / alpha with probability at most alpha."""
    count, low, span = tally.count, tally.bounds.lower, 2 * tally.bounds.half_width
    # Rounding can carry the mean of samples at a bound past it.
    seen = min(max((tally.mean - low) / span, 0.0), 1.0)

    def limit(mean: float, t: int) -> float:
        reached = betainc(t, count - t, mean) if t else 1.0
        return float(t + (count * mean * reached - t * betainc(t + 1, count - t, mean)) / alpha)

    def stands(index: int) -> bool:
        mean = seen * index / _GRID
        # Any t is sound, and the binomial's quantile is best.
        t = int(count * mean - ndtri(alpha) * math.sqrt(count * mean * (1 - mean)))
        return count * seen <= min(limit(mean, min(near, count - 1)) for near in (t, t + 1))

    return low + span * seen * (bisect_left(range(_GRID), True, lo=1, key=stands) - 1) / _GRID


def wilson(tally: Tally, kappa: float) -> Interval:
    """With continuity correction. Its coverage dips slightly below 1 - kappa, so it does not count as sound."""
    z, count = -ndtri(kappa / 2), tally.count

    def lower(hits: float) -> float:
        if hits == 0:
            return 0.0
        hits -= 0.5
        return float((hits + z * z / 2 - z * math.sqrt(hits * (count - hits) / count + z * z / 4)) / (count + z * z))

    return Interval(lower(tally.total), 1 - lower(count - tally.total))


def normal(tally: Tally, kappa: float) -> Interval:
    if tally.constant:
        return _without_spread(tally, kappa)
    return _around_mean(tally, -ndtri(kappa / 2) * math.sqrt(tally.squared_deviations) / tally.count)


def student_t(tally: Tally, kappa: float) -> Interval:
    if tally.constant:
        return _without_spread(tally, kappa)
    return _around_mean(tally, -float(stdtrit(tally.count - 1, kappa / 2)) * math.sqrt(tally.variance / tally.count))


def chow_robbins(tally: Tally, kappa: float) -> Interval:
    """The normal interval with 1/n added to the variance, which keeps a sequential run from stopping too early."""
    if tally.constant:
        return _without_spread(tally, kappa)
    return _around_mean(tally, -ndtri(kappa / 2) * math.sqrt(tally.squared_deviations + 1) / tally.count)


def ebstop(tally: Tally, kappa: float) -> Interval:
    """The empirical Bernstein bound of EBStop. It holds at all n together, since the n^-1.1 / 11 sum to below 1."""
    count = tally.count
    exponent = math.log(3 * 11 * count**1.1 / kappa)
    radius = math.sqrt(2 * tally.squared_deviations * exponent) + 6 * tally.bounds.half_width * exponent
    return _around_mean(tally, radius / count)


def _around_mean(tally: Tally, radius: float) -> Interval:
    return Interval(tally.mean - radius, tally.mean + radius).within(tally.bounds)


def _without_spread(tally: Tally, kappa: float) -> Interval:
    """Equal samples do not make the variance zero: this much probability may lie unseen, as far out as a bound."""
    unseen = -math.expm1(math.log(kappa / 2) / tally.count)
    known = [bound if math.isfinite(bound) or tally.count == 1 else tally.mean for bound in tally.bounds]
    return Interval(*(tally.mean + unseen * (bound - tally.mean) for bound in known))
