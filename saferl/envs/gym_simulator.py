"""Simulation in the real Gymnasium environment, one instance an episode."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats, Keys
from saferl.core.random import Draws
from saferl.envs.model import ModelGraph
from saferl.envs.readout import Readout, Transitions
from saferl.envs.simulator import EpisodeError, Frame, reset_seed
from saferl.envs.spaces import stack

GymEnv = gym.Env[Any, Any]


class InstancePool:
    """Lends environment instances, since making one can cost more than an episode. A copy starts empty."""

    def __init__(self, make: Callable[[], GymEnv]) -> None:
        self._make = make
        self._idle: list[GymEnv] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return InstancePool, (self._make,)

    def take(self) -> GymEnv:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make()

    def give_back(self, instances: Sequence[GymEnv]) -> None:
        self._idle.extend(instances)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class GymSimulator:
    def __init__(self, pool: InstancePool, readout: Readout, model: ModelGraph | None) -> None:
        self._pool = pool
        self._readout = readout
        self._model = model
        self._borrowed: list[GymEnv] = []
        self._running: list[GymEnv] = []
        self._state: Floats | None = None
        self._steps = 0

    def reset(self, keys: Keys, starts: Floats | None) -> Frame:
        self.close()
        self._borrowed = self._running = [self._pool.take() for _ in keys]
        self._steps = 0
        results = self._reset_instances(keys)
        if not isinstance(results[0], tuple):
            raise EpisodeError(0, "the environment's reset must return an observation and info, as in Gymnasium")
        observations = self._stack([result[0] for result in results])
        if starts is not None and self._model is not None:
            self._each(self._model.source.set_state, starts)
            # Gymnasium has no way to ask for the observation of a state that was set by hand.
            like = np.asarray(observations)
            observations = self._model.observe(starts.T).T.astype(like.dtype).reshape(like.shape)
        self._state = self._read_state()
        signals = self._readout.at_start(len(keys), observations, self._state)
        return Frame(observations, signals, np.zeros(len(keys), bool), self._state)

    def step(self, actions: Array, pushes: Floats | None) -> Frame:
        self._steps += 1
        before = self._state
        if pushes is not None and before is not None and self._model is not None:
            before = before + pushes.T
            self._each(self._model.source.set_state, before.T)
        # Python integers index and compare faster than NumPy's. Arrays are copied: some environments edit theirs.
        discrete = isinstance(self._running[0].action_space, gym.spaces.Discrete)
        results = self._each(lambda env, action: env.step(action), actions.tolist() if discrete else actions.copy())
        self._state = self._read_state()
        try:
            items, rewards, terminated, truncated, infos = zip(*results, strict=True)
            observations = self._stack(items)
            signals = self._readout.after_step(
                Transitions(
                    observations, actions, rewards, terminated, truncated, infos, self._steps, before, self._state
                )
            )
        except (ValueError, TypeError) as error:
            form = "an observation, one reward, terminated, truncated and info"
            raise EpisodeError(0, f"the environment's step must return {form} ({error})") from error
        return Frame(observations, signals, np.logical_or(terminated, truncated), self._state)

    def steer(self, draws: Draws) -> None:
        """A reset follows the episode's key, and an environment with a model has no other randomness."""
        if draws.step and self._model is None:
            for env, seed in zip(self._running, draws.keys.tolist(), strict=True):
                env.unwrapped.np_random = np.random.default_rng(seed)

    def keep(self, running: Bools) -> None:
        self._running = list(compress(self._running, running))
        if self._state is not None:
            self._state = self._state[:, running]

    def close(self) -> None:
        self._pool.give_back(self._borrowed)
        self._borrowed = self._running = []

    def _reset_instances(self, keys: Keys) -> list[Any]:
        return self._each(lambda env, key: env.reset(seed=reset_seed(key)), keys.tolist())

    def _each(self, call: Callable[[GymEnv, Any], Any], arguments: Any) -> list[Any]:
        results: list[Any] = []
        try:
            for env, argument in zip(self._running, arguments, strict=True):
                results.append(call(env, argument))
        except (Exception, SystemExit) as error:
            raise EpisodeError(len(results), f"the environment raised {type(error).__name__}: {error}") from error
        return results

    def _stack(self, observations: Sequence[Any]) -> Batch:
        space = self._running[0].observation_space
        try:
            return stack(space, observations)
        except (ValueError, KeyError, TypeError) as error:
            raise EpisodeError(0, f"the environment's observation does not fit its space {space} ({error})") from error

    def _read_state(self) -> Floats | None:
        if self._model is None:
            return None
        return np.array([self._model.source.get_state(env) for env in self._running], np.float64).T
