"""Rules that are laid down before the first episode, end once, and then give an interval."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import betainc, betaincc, gammainccinv, gammaincinv, xlog1py, xlogy

from saferl.core.arrays import Bools, Floats
from saferl.core.binomial import clopper_pearson
from saferl.smc.tally import UNIT, Interval, Tally

MOST_SAMPLES = 1 << 62
# The check of a stop sums over every smaller count. Beyond this one, the rule never ends.
_LARGEST_COUNT = 1 << 22
_KNOT_GROWTH = 1.03
_CALIBRATED_COUNTS = 300
# Room for rounding, for interpolation between knots, and for stops on the far side.
_SLACK = 1e-3


class Plan(Protocol):
    def ends(self, counts: Floats, hits: Floats) -> Bools:
        """Whether it ends after `counts[i]` samples that sum to `hits[i]`."""

    def interval(self, tally: Tally) -> Interval | None:
        """At the first such point. None if it has nothing to say."""


@dataclass(frozen=True)
class FixedSize:
    size: int
    interval: Callable[[Tally], Interval]

    def ends(self, counts: Floats, hits: Floats) -> Bools:
        return counts >= self.size


class InverseBinomial:
    """Waits for a fixed number of hits, which gives the same relative error at every small probability.

    This is Huber's gamma Bernoulli scheme with the exact negative binomial tails in place of its extra randomness.
    """

    def __init__(self, epsilon: float, kappa: float) -> None:
        def enough(hits: int) -> bool:
            width = gammainccinv(hits, kappa / 2) - gammaincinv(hits, kappa / 2)
            return bool(width <= 2 * epsilon * (1 - _SLACK) * hits)

        self.hits = bisect_left(range(MOST_SAMPLES), True, lo=2, key=enough)
        self._kappa = kappa

    def ends(self, counts: Floats, hits: Floats) -> Bools:
        return hits >= self.hits

    def interval(self, tally: Tally) -> Interval:
        # Ending now or sooner means k hits in n trials; ending now or later means at most k - 1 in n - 1.
        lower, _ = clopper_pearson(self.hits, tally.count, self._kappa)
        _, upper = clopper_pearson(self.hits - 1, tally.count - 1, self._kappa)
        return Interval(float(lower), float(upper))


class SequentialClopperPearson:
    """Ends after N(k) trials, where k counts the rarer outcome and its Clopper-Pearson interval is narrow enough.

    Stopping favours runs with few hits, which leaves the lower limit valid but makes the upper one too low, most of all
    at small k. So the upper limit's level is calibrated. The guarantee does not rest on that: a stop counts only if
    `miss_chances` are both at most kappa / 2. Ending at or before a given stop is less likely the larger p is, so
    among the stops that count, those whose upper limit is below p have probability at most kappa / 2 for every p in
    [0, 1], and likewise for the lower limits.
    """

    def __init__(self, epsilon: float, kappa: float) -> None:
        self._width, self._kappa = 2 * epsilon * (1 - 1e-9), kappa
        self._lower_level = kappa * (1 - _SLACK)

    def sizes(self, rare: Floats) -> Floats:
        """N(k), which never falls."""
        return _sizes(rare, *self._boundary)

    def ends(self, counts: Floats, hits: Floats) -> Bools:
        return counts >= self.sizes(np.minimum(hits, counts - hits))

    def interval(self, tally: Tally) -> Interval | None:
        rare = round(min(tally.total, tally.count - tally.total))
        lower = float(clopper_pearson(rare, tally.count, self._lower_level)[0])
        found = Interval(lower, lower + self._width).within(UNIT)
        if not all(chance <= self._kappa / 2 for chance in self.miss_chances(rare, found)):
            return None
        return found if rare == tally.total else Interval(1 - found.upper, 1 - found.lower)

    def miss_chances(self, rare: int, found: Interval) -> tuple[float, float]:
        """Bounds on ending with at least `rare` hits if p is the lower limit, and with at most so many at the upper."""
        counts = np.arange(rare + 1.0)
        sizes = self.sizes(counts)
        # A run with fewer hits by N(k) can only get beyond this stop by ending early for its few misses.
        early = sizes - counts < rare
        on_far_side = betainc((sizes - counts)[early], counts[early] + 1, found.lower).sum()
        later = betainc(rare, sizes[-1] - rare + 1, found.lower) + on_far_side if rare else 0.0
        return float(later), _chance_of_ending(sizes, found.upper)

    @cached_property
    def _boundary(self) -> tuple[Floats, Floats]:
        """N at a few counts, between which it is linear."""
        last = min(_LARGEST_COUNT, math.ceil(math.log(4 / self._kappa) / self._width**2) + 2)
        knots: Floats = np.union1d([0], np.round(_KNOT_GROWTH ** np.arange(math.log(last, _KNOT_GROWTH) + 1)))
        caution = 1.0
        while caution < 1 / _SLACK and not self._is_calibrated(knots[knots < _CALIBRATED_COUNTS][::4], caution):
            caution *= 1.25
        # A margin, since only some of the counts were tried.
        return knots, self._sizes_at(knots, 1.1 * caution)

    def _is_calibrated(self, knots: Floats, caution: float) -> bool:
        knots = np.union1d(knots, np.arange(min(knots[-1], 12)))
        at_knots = self._sizes_at(knots, caution)
        sizes = _sizes(np.arange(knots[-1] + 1), knots, at_knots)
        uppers = clopper_pearson(knots, at_knots, self._lower_level)[0] + self._width
        return all(
            _chance_of_ending(sizes[: int(count) + 1], min(upper, 1.0)) <= self._kappa / 2
            for count, size, upper in zip(knots, at_knots, uppers, strict=True)
            if 2 * count < size
        )

    def _sizes_at(self, knots: Floats, caution: float) -> Floats:
        # The excess error of the upper limit fades like one over the root of the count.
        upper_level = self._lower_level / (1 + caution / np.sqrt(knots + 4))
        sizes = fewest = np.maximum(2 * knots, 1)
        for _ in range(16):
            width = clopper_pearson(knots, sizes, upper_level)[1] - clopper_pearson(knots, sizes, self._lower_level)[0]
            # At a fixed count the width falls like n^-1/2 to n^-1, so each round leaves a third of the error at most.
            sizes = np.maximum(fewest, sizes * (width / (self._width * (1 - _SLACK))) ** (4 / 3))
        return np.maximum.accumulate(sizes)


def _sizes(rare: Floats, knots: Floats, at_knots: Floats) -> Floats:
    return np.ceil(np.interp(rare, knots, at_knots, right=np.inf))


def _chance_of_ending(sizes: Floats, chance: float) -> float:
    """A bound on the probability that for some j up to the last, k, the first `sizes[j]` trials have at most j hits.

    Either the first `sizes[k]` have at most k, or they have more and some earlier j was the first. Then there were
    exactly j hits by `sizes[j]`, all within the first `sizes[j - 1]` trials.
    """
    last, before = len(sizes) - 1, sizes[:-1]
    hits = np.arange(float(last))
    first = _chance_of_exactly(hits, before, chance) * (np.append(before[:1], before[:-1]) / before) ** hits
    needed, left = last - hits + 1, sizes[-1] - before
    catches_up = (left >= needed).astype(np.float64)
    matters = (left >= needed) & (first > 1e-30)
    catches_up[matters] = betainc(needed[matters], (left - needed + 1)[matters], chance)
    return float(betaincc(last + 1, sizes[-1] - last, chance) + first @ catches_up)


def _chance_of_exactly(hits: Floats, trials: Floats, chance: float) -> Floats:
    """From above, by Robbins's form of Stirling's formula. Differences of log-gammas would cancel at many trials."""
    share, some = hits / trials, np.maximum(hits, 1)
    log_ratio = xlogy(hits, chance / (some / trials)) + xlog1py(trials - hits, (share - chance) / (1 - share))
    factor = np.exp(-1 / (12 * some + 1)) / np.sqrt(2 * np.pi * some * (1 - share))
    return np.asarray(np.where(hits > 0, factor, 1.0) * np.exp(log_ratio))
