"""An archive of unlike near misses, each likelier than the best failure so far.

A search that follows distance alone ends in the widest basin. Episodes whose distance takes another course are kept
here even while they are far from failing, so that a narrow basin gets a search of its own (as in MAP-Elites).
"""

import numpy as np

from saferl.core.arrays import Array, Floats, Ints
from saferl.rollout.script import Scripts
from saferl.search.problem import Episodes

_TIME_BINS = 32
_DISTANCE_BINS_AN_OCTAVE = 3
#: Episodes up to this many times as unlikely as the best failure are kept, since refinement may win that back.
_SLACK = 1.5


class NearMisses:
    def __init__(self, empty: Scripts, capacity: int) -> None:
        self._scripts, self._capacity = empty, capacity
        self._niches = np.empty(0, np.int64)
        self._closest, self._cost = np.empty(0), np.empty(0)
        #: How many episodes have fallen into each niche.
        self._hits: Array = np.empty(0)

    def __len__(self) -> int:
        return len(self._scripts)

    def add(self, episodes: Episodes, best: float) -> None:
        """`best` is the log-likelihood of the best failure. Each niche keeps the episode that came closest."""
        niches = np.append(self._niches, _niches(episodes))
        closest, cost = np.append(self._closest, episodes.closest), np.append(self._cost, -episodes.log_likelihood)
        order = np.lexsort((cost, closest))
        order = order[cost[order] <= -_SLACK * best]
        _, firsts, groups = np.unique(niches[order], return_index=True, return_inverse=True)
        hits = np.bincount(groups, np.append(self._hits, np.ones(len(episodes)))[order])
        kept = np.argsort(firsts)[: self._capacity]
        rows, self._hits = order[firsts[kept]], hits[kept]
        self._scripts = Scripts.concatenate([self._scripts, episodes.scripts])[rows]
        self._niches, self._closest, self._cost = niches[rows], closest[rows], cost[rows]

    def pick(self, generator: np.random.Generator, count: int) -> Scripts:
        """More often the close ones, and those of niches that few episodes have reached."""
        weights = 1 / np.sqrt(self._hits * np.arange(3, len(self) + 3))
        return self._scripts[generator.choice(len(self), min(count, self._capacity), p=weights / weights.sum())]


def _niches(episodes: Episodes) -> Ints:
    """When an episode came closest, how far off it ended, and how unlikely it was."""
    when = np.where(episodes.counted, episodes.distances, np.inf).argmin(axis=1)
    when = when * _TIME_BINS // max(_TIME_BINS, episodes.distances.shape[1])
    final = _octaves(episodes.distances[np.arange(len(episodes)), episodes.steps], _DISTANCE_BINS_AN_OCTAVE)
    return np.asarray((when << 32) + (final << 16) + _octaves(-episodes.log_likelihood, 1))


def _octaves(values: Floats, bins: int) -> Ints:
    return np.asarray(bins * np.log2(np.maximum(values, 2.0**-30)) + 30 * bins, np.int64)
