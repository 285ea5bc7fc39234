"""A finite model as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array
from saferl.core.errors import require
from saferl.envs.spaces import component_names
from saferl.finite.model import FiniteModel

#: The signals of a step that Gymnasium returns outside `info`.
OUTSIDE_INFO = ("action", "reward", "terminated")


class FiniteEnv(gym.Env[Array, Any]):
    """As in Gymnasium's toy-text environments, `s` is the state's number, and a reset or step draws one number."""

    def __init__(self, model: FiniteModel, observation_sizes: list[int], render_mode: str | None) -> None:
        modes = self.metadata["render_modes"]
        require(render_mode in (None, *modes), f"render_mode must be one of {', '.join(modes)}, not {render_mode}.")
        self.model, self.render_mode = model, render_mode
        self.observation_space = gym.spaces.MultiDiscrete(observation_sizes)
        self.action_space = gym.spaces.Discrete(model.actions)
        self._observation_names = component_names("obs", self.observation_space)
        self.s = int(model.starts[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.s = int(self.model.draw_starts(np.array([self.np_random.random()]))[0])
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        # The kernels do not check their indices.
        if not 0 <= action < self.model.actions:
            raise gym.error.InvalidAction(f"The action {action} is not in {self.action_space}.")
        pair = np.array([[self.s], [action]], np.int64)
        (state,), (event,) = self.model.draw_steps(pair[0], pair[1], np.array([self.np_random.random()]))
        self.s = int(state)
        info = {name: float(values[event]) for name, values in self.model.events.items()}
        _, reward, terminated = (info.pop(name) for name in OUTSIDE_INFO)
        return self._observe(), reward, bool(terminated), False, info

    def render(self) -> Any:
        return self.model.describe(self.s) + "\n" if self.render_mode else None

    def _observe(self) -> Array:
        return self.model.read(self._observation_names, np.array([self.s]))[:, 0].astype(np.int64)
