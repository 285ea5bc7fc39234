"""A shield around one Gymnasium environment, for training and for use outside saferl."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Bools
from saferl.core.shield import Shield
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.readout import Readout, Transitions
from saferl.envs.spaces import components, stack

#: The entries that the wrapper adds to `info`: whether it replaced the action, and the action that it applied.
INTERVENED_KEY, APPLIED_KEY = "shield_intervened", "shield_action"


class ShieldWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """An action that the shield forbids is replaced in either mode, so an agent that ignores the mask is safe too."""

    def __init__(self, env: GymEnv, shield: Shield, readout: Readout, read_state: Callable[[GymEnv], Array]) -> None:
        """`readout` reads the shield's signals, and `read_state` the state variables."""
        super().__init__(env)
        self.shield = shield
        self._readout, self._read_state = readout, read_state
        self._now: tuple[Batch, Array] | None = None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        state = self._look(stack(self.observation_space, [result[0]]))
        self._now, self._steps = (self.shield.start(state), state), 0
        return result

    def action_masks(self) -> Bools:
        """Which actions are allowed now. sb3-contrib's MaskablePPO looks for a method of this name."""
        allowed: Bools = self.shield.allowed(*self._memory_and_state())[0]
        return allowed

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        memory, before = self._memory_and_state()
        discrete = isinstance(self.action_space, gym.spaces.Discrete)
        proposed = np.array(action, self.action_space.dtype).reshape(1, *(self.action_space.shape or ()))
        if discrete and not self.action_space.contains(proposed[0]):
            raise gym.error.InvalidAction(f"The action {action} is not in {self.action_space}.")
        actions = self.shield.correct(memory, before, proposed)
        applied = actions.item() if discrete else actions[0].copy()
        observation, reward, terminated, truncated, info = self.env.step(applied)
        self._steps += 1
        observations, earlier = stack(self.observation_space, [observation]), self._true_state
        state = self._look(observations)
        step = Transitions(
            observations, actions, [reward], [terminated], [truncated], [info], self._steps, earlier, self._true_state
        )
        self._now = self.shield.advance(memory, actions, state, self._readout.after_step(step)), state
        intervened = bool((actions != proposed).any())
        info = {**info, INTERVENED_KEY: intervened, APPLIED_KEY: applied}
        return observation, float(reward) - self.shield.penalty * intervened, terminated, truncated, info

    def _look(self, observations: Batch) -> Array:
        """What the shield gets as the state."""
        self._true_state: Array = self._read_state(self.env)[:, None]
        return components(observations).T if self.shield.reads_observations else self._true_state

    def _memory_and_state(self) -> tuple[Batch, Array]:
        if self._now is None:
            raise gym.error.ResetNeeded("Call reset before using a shielded environment.")
        return self._now
