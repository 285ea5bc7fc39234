"""The water tank of Alshiekh et al. (AAAI 2018). Importing this module registers it as `saferl/WaterTank-v0`."""

import math
from collections.abc import Iterator
from functools import cache

import gymnasium as gym
import numpy as np

from saferl.envs.finite.env import FiniteEnv
from saferl.envs.settings import WaterTankSettings
from saferl.finite.model import Digit
from saferl.finite.table import Outcome, TableModel

ID = "saferl/WaterTank-v0"
EMPTY, START, FULL = 0, 50, 100
_LEVELS = FULL + 1


class WaterTankEnv(FiniteEnv):
    """Keep a tank neither empty nor full. The rule that the valve must rest is the spec's, and is not enforced here.

    State: `level` (0 to 100) and `open` (0 or 1). Both are observed. `switched` is 1 for a step that moved the valve.
    Actions: 0 closes the valve, and the level stays or falls by 1. 1 opens it, and the level stays or rises by 1 or 2.
    Reward: `-x (1 + 0.95 sin(0.4 x + 0.5))` at the new level x, scaled to [-1, 1]; -1 at the end. Cost: 1 at the end.
    Start: level 50, valve open.
    End: level 0 or 100; truncated after 100 steps.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_model(), [_LEVELS, 2], render_mode)


@cache
def _model() -> TableModel:
    levels, valve = np.arange(_LEVELS, dtype=float), np.arange(2.0)
    energy = -levels * (1 + 0.95 * np.sin(0.4 * levels + 0.5))
    rewards = 2 * (energy - energy[1:FULL].min()) / np.ptp(energy[1:FULL]) - 1
    rewards[[EMPTY, FULL]] = -1.0

    def outcomes(state: int, action: int) -> Iterator[Outcome]:
        was_open, level = divmod(state, _LEVELS)
        for change, chance in _changes(level, action).items():
            new = min(max(level + change, EMPTY), FULL)
            failed = new in (EMPTY, FULL)
            signals = {"reward": rewards[new], "terminated": failed, "cost": failed, "switched": action != was_open}
            yield Outcome(chance, action * _LEVELS + new, signals)

    digits = [Digit(1, {"level": levels, "obs[0]": levels}), Digit(_LEVELS, {"open": valve, "obs[1]": valve})]
    return TableModel(digits, ("close", "open"), outcomes, np.eye(2 * _LEVELS)[_LEVELS + START])


def _changes(level: int, is_open: int) -> dict[int, float]:
    p = 0.35 * (math.sin(level / 12.345) + 1)
    q = 0.45 * (math.sin(level / 18 + 1.2345) + 1)
    return {0: (1 - p) * q, 1: p * q + (1 - p) * (1 - q), 2: p * (1 - q)} if is_open else {0: p, -1: 1 - p}


gym.register(ID, f"{__name__}:WaterTankEnv", max_episode_steps=WaterTankSettings.max_steps)
