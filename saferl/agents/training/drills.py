"""Training episodes that begin far from the usual start, so that the agent learns to come back."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.box import Box
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.model import ModelGraph


def drill_box(model: ModelGraph, ranges: Mapping[str, tuple[float, float]]) -> Box:
    return model.with_ranges(model.start, ranges, "agent.starts")


class Drill(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: GymEnv, model: ModelGraph, ranges: Mapping[str, tuple[float, float]]) -> None:
        super().__init__(env)
        self._model = model
        self._box = drill_box(model, ranges)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        like, info = self.env.reset(seed=seed, options=options)
        state = self._box.at(self.np_random.random(len(self._box.low)))
        self._model.source.set_state(self.env, state)
        return self._model.observe(state[:, None]).astype(like.dtype).reshape(np.shape(like)), info
