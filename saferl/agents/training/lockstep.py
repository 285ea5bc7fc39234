"""Training on a batched simulator, with no Python work for each copy."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from saferl.agents.training.recording import MAX_VALUES, TrainingLog
from saferl.core.arrays import Array, Floats
from saferl.core.random import episode_keys
from saferl.core.shield import Shield
from saferl.envs.environment import Environment
from saferl.envs.simulator import Frame


class LockstepVecEnv(VecEnv):
    """All copies start together, and when one ends the others are truncated: for tasks that end by time alone.

    `log` gets the episodes of the first few copies, as many as it can hold over `steps` steps of training.
    """

    render_mode = None

    def __init__(
        self, env: Environment, copies: int, steps: int, seed: int, log: TrainingLog, shield: Shield | None
    ) -> None:
        super().__init__(copies, env.observation_space, env.action_space)
        if shield is not None:
            env.check_shield(shield)
        self._log, self._seed, self._shield = log, seed, shield
        self._signals = list(dict.fromkeys([*log.signals, *(shield.signals if shield else ())]))
        self._simulator = env.simulator(self._signals)
        self._recorded = min(copies, max(1, MAX_VALUES * copies // (steps * len(log.signals))))
        self._rows: list[Floats] = []
        self._no_infos: list[dict[str, Any]] = [{}] * copies
        #: The frame that the latest step led to, before any reset.
        self.latest: Frame

    def signal(self, name: str) -> Floats:
        """One value a copy, of the latest step."""
        values: Floats = self.latest.signals[self._signals.index(name)]
        return values

    def reset(self) -> Array:
        self._flush(np.zeros(self.num_envs, bool))
        # Numbered by the steps so far, so that a resumed training meets new episodes too.
        frame = self._simulator.reset(
            episode_keys(self._seed, "training", self._log.steps + np.arange(self.num_envs)), None
        )
        self._note(frame)
        if self._shield:
            self._memory = self._shield.start(self._state)
        return np.asarray(frame.observations)

    def step_async(self, actions: Array) -> None:
        self._proposed = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        shield, actions = self._shield, self._proposed
        if shield:
            actions = shield.correct(self._memory, self._state, actions)
        frame = self.latest = self._simulator.step(actions, None)
        self._log.steps += self.num_envs
        self._note(frame)
        observations, rewards = np.asarray(frame.observations), self.signal("reward").copy()
        if shield:
            rewards -= shield.penalty * (actions != self._proposed).reshape(self.num_envs, -1).any(axis=1)
            read = frame.signals[[self._signals.index(name) for name in shield.signals]]
            self._memory = shield.advance(self._memory, actions, self._state, read)
        if not frame.ended.any():
            return observations, rewards, frame.ended, self._no_infos
        infos = [
            {"terminal_observation": observation, "TimeLimit.truncated": not terminated}
            for observation, terminated in zip(observations, self.signal("terminated"), strict=True)
        ]
        self._flush(frame.ended)
        return self.reset(), rewards, np.ones(self.num_envs, bool), infos

    def close(self) -> None:
        self._flush(np.zeros(self.num_envs, bool))
        self._simulator.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("The copies are no objects of their own.")

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        raise NotImplementedError("The copies are no objects of their own.")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _note(self, frame: Frame) -> None:
        self._state = np.asarray(frame.state)
        self._rows.append(frame.signals[: len(self._log.signals), : self._recorded].copy())

    def _flush(self, finished: Array) -> None:
        if len(self._rows) > 1:
            for rows, whole in zip(np.stack(self._rows).transpose(2, 1, 0), finished, strict=False):
                self._log.add_rows(rows, bool(whole))
        self._rows = []
