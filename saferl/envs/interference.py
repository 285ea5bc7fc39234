"""Whether episodes that run side by side disturb each other, as where instances share a class attribute or a server."""

import copy
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.random import episode_keys
from saferl.envs.simulator import EpisodeError, Simulator

_STEPS = 50


def interferes(start: Callable[[], Simulator], space: gym.Space[Any]) -> bool:
    """True if an episode repeats when alone, yet goes otherwise beside another."""
    space = copy.deepcopy(space)
    space.seed(0)
    actions = np.array([[space.sample(), space.sample()] for _ in range(_STEPS)])
    try:
        alone, beside = _first_episode(start, actions[:, :1]), _first_episode(start, actions)
        return alone[: len(beside)] != beside and alone == _first_episode(start, actions[:, :1])
    except EpisodeError:
        # The run itself will meet the fault, and name its episode.
        return False


def _first_episode(start: Callable[[], Simulator], actions: Any) -> list[bytes]:
    """Its signals at each position, until any episode ends. `actions` has a row a step and a column an episode."""
    with closing(start()) as simulator:
        frame = simulator.reset(episode_keys(0, "interference", np.arange(actions.shape[1])), None)
        seen = [frame.signals[:, 0].tobytes()]
        for row in actions:
            if frame.ended.any():
                break
            frame = simulator.step(row, None)
            seen.append(frame.signals[:, 0].tobytes())
    return seen
