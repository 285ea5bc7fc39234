"""The moves of the game on a grid: short sequences of actions, since one step seldom leaves a cell."""

from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.errors import require

MAX_OPTIONS = 64
# By the number of continuous components: into how many ranges each is cut. Further components are not cut.
_RANGES = {1: 4, 2: 2}
_MAX_COMPONENTS = 5


@dataclass(frozen=True, eq=False)
class Options:
    """What a step may be given: boxes of actions, in shape (options, components). The first are single actions."""

    low: Floats
    high: Floats
    single: int

    @classmethod
    def of(cls, space: gym.Space[Any]) -> "Options":
        if isinstance(space, gym.spaces.Discrete):
            require(
                bool(space.n <= MAX_OPTIONS),
                f"shield=game on a grid takes up to {MAX_OPTIONS} actions, not {space.n}. Use shield=predictive.",
            )
            actions = np.arange(space.start, space.start + space.n, dtype=np.float64)[:, None]
            return cls(actions, actions, len(actions))
        box = cast(gym.spaces.Box, space)
        require(
            box.is_bounded() and box.low.size <= _MAX_COMPONENTS and np.issubdtype(box.low.dtype, np.floating),
            f"shield=game needs continuous actions to be bounded floats with at most {_MAX_COMPONENTS} components, "
            f"but they are {box}. Use shield=predictive.",
        )
        size = box.low.size

        def cuts(parts: int) -> Floats:
            # In the space's own type, so that an action which is moved to an end lies exactly on it.
            return np.linspace(box.low.ravel(), box.high.ravel(), parts + 1).astype(box.dtype).astype(np.float64).T

        points, ends = list(product(*cuts(2 if size == 1 else 1))), cuts(_RANGES.get(size, 1))
        return cls(
            np.array([*points, *product(*ends[:, :-1])]), np.array([*points, *product(*ends[:, 1:])]), len(points)
        )

    def sequences(self, steps: int, limit: int) -> Ints:
        """Shape (moves, steps), sorted: any option, then single actions, each held as briefly as `limit` moves allow.

        The shield starts new moves at every step, so only the first step of each has to offer every choice.
        """
        count, changes = len(self.low), 0
        while changes < steps - 1 and count * self.single ** (changes + 1) <= limit:
            changes += 1
        choices = np.array(list(product(range(count), *[range(self.single)] * changes)), np.int64)
        later = 1 + np.arange(steps - 1) * changes // max(steps - 1, 1) if changes else np.zeros(steps - 1, np.int64)
        return choices[:, [0, *later]]
