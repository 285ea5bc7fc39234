"""All that the methods need to know of the samples, in bounded memory."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Floats


class Interval(NamedTuple):
    lower: float
    upper: float

    @property
    def half_width(self) -> float:
        return (self.upper - self.lower) / 2

    def mirrored(self) -> "Interval":
        return Interval(-self.upper, -self.lower)

    def within(self, bounds: "Interval") -> "Interval":
        return Interval(max(float(self.lower), bounds.lower), min(float(self.upper), bounds.upper))


UNIT = Interval(0.0, 1.0)
UNBOUNDED = Interval(-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Tally:
    """A histogram whose buckets know their extremes, so that a method can round each sample the safe way.

    Each distinct value has a bucket of its own until there are more than `capacity`.
    """

    #: Known in advance to hold every sample.
    bounds: Interval = UNBOUNDED
    capacity: int = 1024
    #: A row for each bucket, in rising order: smallest sample, largest sample, count, sum.
    buckets: Floats = field(default_factory=lambda: np.empty((0, 4)))
    #: Of the grid on which buckets lie: 0 or a power of two, so that a coarser grid only merges them.
    width: float = 0.0
    count: int = 0
    total: float = 0.0
    squared_deviations: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else math.nan

    @property
    def variance(self) -> float:
        """The unbiased estimate."""
        return self.squared_deviations / (self.count - 1) if self.count > 1 else math.nan

    @property
    def constant(self) -> bool:
        return bool(self.buckets[0, 0] == self.buckets[-1, 1])

    def plus(self, values: Floats) -> "Tally":
        if not len(values):
            return self
        distinct, counts = np.unique(values, return_counts=True)
        rows = np.vstack([self.buckets, np.column_stack([distinct, distinct, counts, distinct * counts])])
        width = self.width
        buckets = _merged(rows[rows[:, 0].argsort(kind="stable")], width)
        while len(buckets) > self.capacity:
            width = 2 * width or 2.0 ** math.floor(math.log2(np.median(np.diff(buckets[:, 0]))))
            buckets = _merged(buckets, width)
        count = self.count + len(values)
        # Chan's update, which does not cancel as a sum of squares would.
        between = (values.mean() - self.mean) ** 2 * self.count * len(values) / count if self.count else 0.0
        deviations = float(self.squared_deviations + values.var() * len(values) + between)
        return Tally(self.bounds, self.capacity, buckets, width, count, self.total + float(values.sum()), deviations)

    def mirrored(self) -> "Tally":
        """Of the negated samples, so that a method for lower limits also gives upper ones."""
        buckets = self.buckets[::-1][:, [1, 0, 2, 3]] * [-1, -1, 1, -1]
        return replace(self, bounds=self.bounds.mirrored(), buckets=buckets, total=-self.total)

    def spread(self) -> tuple[Floats, Floats]:
        """Points and weights that move each sample to the ends of its bucket and keep the mean.

        By Jensen's inequality, a concave function sums to no more over these than over the samples.
        """
        low, high, counts, sums = self.buckets.T
        wide = high > low
        at_high = np.clip((sums - counts * low) / np.where(wide, high - low, np.inf), 0, counts)
        return np.concatenate([low, high[wide]]), np.concatenate([counts - at_high, at_high[wide]])


def _merged(rows: Floats, width: float) -> Floats:
    keys = np.floor(rows[:, 0] / width) if width else rows[:, 0]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    return np.column_stack(
        [rows[starts, 0], np.maximum.reduceat(rows[:, 1], starts), np.add.reduceat(rows[:, 2:], starts)]
    )
