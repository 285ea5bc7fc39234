"""Counter-based randomness: each number is a pure function of (seed, stage, episode, step, purpose).

No generator has state, so an episode is the same whichever batch, thread or process runs it.
"""

import hashlib
from dataclasses import dataclass
from functools import cache

import numpy as np

from saferl.core.arrays import Floats, Ints, Keys
from saferl.core.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser, a bijection in which every input bit reaches every output bit."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _fill_keys(stream: np.uint64, episodes: Ints, keys: Keys) -> None:
    for lane in range(len(episodes)):
        keys[lane] = _mix(_mix(stream + _GOLDEN * np.uint64(episodes[lane])) ^ stream)


@kernel
def _fill_uniform(keys: Keys, purpose: np.uint64, step: int, out: Floats) -> None:
    counter = _mix(purpose + _GOLDEN * np.uint64(step))
    for lane in range(len(keys)):
        state = _mix(keys[lane] ^ counter)
        for column in range(out.shape[1]):
            state += _GOLDEN
            out[lane, column] = (np.float64(_mix(state) >> np.uint64(12)) + 0.5) * 2.0**-52


@cache
def _digest(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little"))


def episode_keys(seed: int, stage: str, episodes: Ints) -> Keys:
    """One key for each episode index. All of an episode's randomness follows from its key."""
    keys = np.empty(len(episodes), np.uint64)
    _fill_keys(_digest(f"{seed}/{stage}"), np.ascontiguousarray(episodes, np.int64), keys)
    return keys


@dataclass(frozen=True)
class Draws:
    """The random numbers of a batch of episodes at one step. Different purposes are independent."""

    keys: Keys
    step: int = 0

    def uniform(self, purpose: str, columns: int = 1) -> Floats:
        """Shape (episodes, columns), strictly between 0 and 1."""
        out = np.empty((len(self.keys), columns))
        _fill_uniform(self.keys, _digest(purpose), self.step, out)
        return out

    def normal(self, purpose: str, columns: int = 1) -> Floats:
        """Shape (episodes, columns), standard normal."""
        from scipy.special import ndtri

        return np.asarray(ndtri(self.uniform(purpose, columns)), np.float64)

    def choice(self, purpose: str, weights: Floats) -> Ints:
        """One column index for each row of non-negative `weights`; never one of weight zero."""
        cumulative = np.cumsum(weights, axis=1)
        chosen: Ints = np.sum(cumulative < self.uniform(purpose) * cumulative[:, -1:], axis=1)
        return chosen
