"""The episodes that an agent lives through in training, as traces. Any formula can then be checked on them later."""

import copy
import math
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.readout import Transitions
from saferl.envs.spaces import leaves, stack

#: Recording stops at this many numbers (128 MiB): over a million CartPole steps.
MAX_VALUES = 1 << 24


class TrainingLog:
    """Collects episodes from all copies of the environment, in the order in which they end."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.env_name = env.name
        self.state_of = env.state_of
        self.signals = env.default_signals
        self._readout = env.readout(self.signals)
        #: For each recorded episode: a row for each signal, and whether it was finished.
        self.episodes: list[tuple[Floats, bool]] = []
        self.steps = 0
        #: For each finished episode, recorded or not: the steps so far, and its return.
        self.returns: list[tuple[int, float]] = []

    def has_room(self) -> bool:
        return self.steps * len(self.signals) <= MAX_VALUES

    def add(self, start: tuple[Any, Any], steps: list[tuple[Any, ...]], finished: bool) -> None:
        """`start` is (observation, state). A step is (action, state, *what Gymnasium's step returned)."""
        env = self._env
        actions, states, observations, *outcomes = zip(*steps, strict=True)
        rewards, terminated, truncated, infos = outcomes
        path = np.array([start[1], *states]).T
        first, before, after = path[:, :1], path[:, :-1], path[:, 1:]
        transitions = Transitions(
            stack(env.observation_space, observations), np.asarray(stack(env.action_space, actions)), rewards,
            terminated, truncated, infos, np.arange(1, len(steps) + 1), before, after,
        )  # fmt: skip
        at_start = self._readout.at_start(1, stack(env.observation_space, [start[0]]), first)
        self.episodes.append((np.hstack([at_start, self._readout.after_step(transitions)]), finished))

    def add_rows(self, rows: Floats, finished: bool) -> None:
        """An episode whose signals have been read already."""
        if finished:
            self.returns.append((self.steps, float(rows[self.signals.index("reward"), 1:].sum())))
        if sum(recorded.size for recorded, _ in self.episodes) <= MAX_VALUES:
            # A view would keep the rows of all copies alive, and put them into a resume file once for each copy.
            self.episodes.append((rows.copy(), finished))

    def traces(self) -> Traces:
        episodes = [dict(zip(self.signals, rows, strict=True)) for rows, _ in self.episodes]
        traces = Traces.from_episodes(episodes, step_signals=self._env.step_signals)
        return replace(traces, finished=np.array([finished for _, finished in self.episodes]))


class Recorded(gym.Wrapper[Any, Any, Any, Any]):
    """Stands next to the environment, so that it sees what really happened, whatever wraps it in turn."""

    def __init__(self, env: GymEnv, log: TrainingLog) -> None:
        super().__init__(env)
        self._log = log
        self._start: tuple[Any, Any] = (None, None)
        self._steps: list[tuple[Any, ...]] = []
        self._return = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._flush(finished=False)
        observation, info = self.env.reset(seed=seed, options=options)
        self._check(observation, 0.0)
        self._start, self._return = (_snapshot(observation), self._log.state_of(self.env)), 0.0
        return observation, info

    def step(self, action: Any) -> Any:
        log, taken = self._log, _snapshot(action)
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        self._check(observation, reward)
        recording = log.has_room()
        if recording:
            seen = _snapshot(observation), reward, terminated, truncated, _snapshot(info) if info else {}
            self._steps.append((taken, log.state_of(self.env), *seen))
        log.steps += 1
        self._return += float(reward)
        if terminated or truncated:
            log.returns.append((log.steps, self._return))
            self._flush(finished=recording)
        return result

    def close(self) -> None:
        self._flush(finished=False)
        super().close()

    def _check(self, observation: Any, reward: Any) -> None:
        """One such value ruins the weights and the running statistics, and would show only much later."""
        finite = math.isfinite(reward)
        if not finite or not all(np.isfinite(leaf).all() for leaf in leaves(observation)):
            raise SafeRLError(
                f"After {self._log.steps:,} steps of training, {self._log.env_name} gave a NaN or infinite "
                f"{'observation' if finite else 'reward'}. Mend the environment, or wrap it with env.wrappers."
            )

    def _flush(self, *, finished: bool) -> None:
        if self._steps:
            self._log.add(self._start, self._steps, finished)
            self._steps = []


def _snapshot(value: Any) -> Any:
    """Some environments write each step into the same array or dict."""
    return value.copy() if isinstance(value, np.ndarray | np.generic) else copy.deepcopy(value)
