"""Rates over groups of steps. The steps of an episode depend on each other, so the episode is the unit."""

from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Array, Floats, Ints

KAPPA = 0.05


@dataclass(frozen=True, eq=False)
class Rates:
    """One entry a group."""

    steps: Ints
    #: Those that visit the group.
    episodes: Ints
    #: The mean, over those episodes, of the mean of their steps in the group. NaN without any.
    mean: Floats
    lower: Floats
    upper: Floats


def rates_by_group(values: Array, groups: Ints, episodes: Ints, count: int, kappa: float = KAPPA) -> Rates:
    """`values` lie in [0, 1], and `groups` below `count`. Each group's interval misses with at most `kappa`."""
    pairs, pair_of = np.unique(episodes * count + groups, return_inverse=True)
    shares = np.bincount(pair_of, values) / np.bincount(pair_of)
    visitors = np.bincount(pairs % count, minlength=count)
    mean = np.bincount(pairs % count, shares, count) / np.maximum(visitors, 1)
    lower, upper = _lower_limit(mean, visitors, kappa), 1 - _lower_limit(1 - mean, visitors, kappa)
    return Rates(np.bincount(groups, minlength=count), visitors, np.where(visitors > 0, mean, np.nan), lower, upper)


def _lower_limit(mean: Floats, count: Ints, kappa: float) -> Floats:
    """By Hoeffding's bound in its relative-entropy form, which holds for any independent samples in [0, 1]."""
    from scipy.special import rel_entr

    refuted, standing = np.zeros_like(mean), mean
    for _ in range(50):
        middle = (refuted + standing) / 2
        too_low = np.exp(-count * (rel_entr(mean, middle) + rel_entr(1 - mean, 1 - middle))) < kappa / 2
        refuted, standing = np.where(too_low, middle, refuted), np.where(too_low, standing, middle)
    return refuted
