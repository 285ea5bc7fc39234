"""Confidence sequences by betting (Waudby-Smith and Ramdas): intervals that hold at all sample sizes together.

To refute "the mean is at most m" for samples x in [0, 1], a gambler multiplies a capital of 1 by 1 + stake (x - m)
after each. If the claim is true the game is at best fair, and by Ville's inequality the capital ever reaches 1/alpha
with probability at most alpha. The capital is split over constant stakes, so it depends on the histogram alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Bools, Floats
from saferl.smc.tally import Interval, Tally

# The share of the capital that one sample may lose.
_MOST_AT_RISK = 0.99
_OCTAVES = 34
_PRECISION = 1e-5


@dataclass(frozen=True, eq=False)
class Bets:
    stakes: Floats
    #: The share of the capital on each stake. They sum to at most 1.
    shares: Floats
    #: Whether each stake is divided by the mean that it bets against, and so is the share of the capital at risk.
    relative: bool = False

    @classmethod
    def around(cls, stake: float, larger: float = 0.55) -> "Bets":
        """The share `larger` on stakes above `stake`, which pay where the variance is low. The rest on it and below."""
        up, down = np.arange(1.0, _OCTAVES), np.arange(1.0, _OCTAVES / 2)
        above = np.append(6 / ((up + 5) * (up + 6)), 6 / (_OCTAVES + 5))
        below = np.append(5 / 9, 8 / 9 / ((down + 1) * (down + 2)))
        stakes = np.concatenate([stake * 2**up, [np.inf, stake], stake / 2**down])
        return cls(stakes, np.concatenate([larger * above, (1 - larger) * below]))

    @classmethod
    def against(cls, probability: float) -> "Bets":
        """Most on the largest stake if `probability` is near 1, where a run of ones is the likeliest refutation."""
        octave, flat = np.arange(float(_OCTAVES)), 1 - math.log2(probability)
        return cls(2**-octave / probability, flat / ((octave + flat) * (octave + flat + 1)))

    @classmethod
    def at_any_scale(cls, count: int) -> "Bets":
        """For `count` samples whose mean may be of any order of magnitude."""
        octaves = np.arange(math.log2(count) / 2 + 3)
        return cls(2**-octaves, np.full(len(octaves), 1 / len(octaves)), relative=True)

    def log_capital(self, mean: float, points: Floats, weights: Floats) -> Floats:
        """After `weights[..., i]` samples at `points[i]`. It falls as `mean` rises."""
        stakes = self.stakes / mean if self.relative else self.stakes
        capped = stakes >= _MOST_AT_RISK / mean
        stakes = np.append(stakes[~capped], _MOST_AT_RISK / mean)
        shares = np.append(self.shares[~capped], self.shares[capped].sum())
        with np.errstate(divide="ignore"):
            logs = np.log(shares) + weights @ np.log1p(np.outer(points - mean, stakes))
        largest = logs.max(axis=-1, keepdims=True)
        return np.asarray(largest[..., 0] + np.log(np.exp(logs - largest).sum(axis=-1)))

    def lower_limit(self, tally: Tally, alpha: float) -> float:
        """The largest mean that is refuted, rounded down."""
        low, span = tally.bounds.lower, 2 * tally.bounds.half_width
        points, weights = tally.spread()
        points = (points - low) / span
        mean = (tally.mean - low) / span
        refuted, standing = 0.0, mean
        while (
            standing - refuted > _PRECISION * (mean - refuted)
            and refuted < (middle := (refuted + standing) / 2) < standing
        ):
            if self.log_capital(middle, points, weights) >= -math.log(alpha):
                refuted = middle
            else:
                standing = middle
        return low + span * refuted


def betting(tally: Tally, kappa: float, bets: Bets) -> Interval:
    return Interval(bets.lower_limit(tally, kappa / 2), -bets.lower_limit(tally.mirrored(), kappa / 2))


class ThresholdTest:
    """Two games against the threshold. Whatever the truth, only one can end in error, so each gets all of kappa."""

    def __init__(self, threshold: float, kappa: float) -> None:
        self._threshold, self._kappa = threshold, kappa
        self._above, self._below = Bets.against(threshold), Bets.against(1 - threshold)

    def ends(self, counts: Floats, hits: Floats) -> Bools:
        above, below = self._wins(np.column_stack([counts - hits, hits]))
        return above | below

    def running(self, tally: Tally) -> Interval:
        """Each mean is tested from one side only. That gives 1 - kappa, at the price of including the threshold."""
        lower = self._above.lower_limit(tally, self._kappa)
        upper = -self._below.lower_limit(tally.mirrored(), self._kappa)
        return Interval(min(lower, self._threshold), max(upper, self._threshold))

    def interval(self, tally: Tally) -> Interval:
        lower, upper = self.running(tally)
        return Interval(self._threshold, upper) if tally.mean > self._threshold else Interval(lower, self._threshold)

    def _wins(self, weights: Floats) -> tuple[Bools, Bools]:
        outcomes, needed = np.array([0.0, 1.0]), -math.log(self._kappa)
        return (
            self._above.log_capital(self._threshold, outcomes, weights) >= needed,
            self._below.log_capital(1 - self._threshold, 1 - outcomes, weights) >= needed,
        )
