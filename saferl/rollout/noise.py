"""A `Disturbance` fitted to one environment: its draws and their density."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats, map_batch
from saferl.core.box import Box
from saferl.core.errors import did_you_mean, require
from saferl.core.random import Draws
from saferl.envs.environment import Environment
from saferl.envs.spaces import leaves
from saferl.rollout.settings import Disturbance, Size, sizes_in


class Noise:
    """Each size is an array with one entry a component, or None where nothing is disturbed."""

    def __init__(self, disturbance: Disturbance, env: Environment) -> None:
        self.bounded = disturbance.distribution == "uniform"
        self._action_space = env.action_space
        self.observation = _sizes(disturbance.observation, env.observation_names, "observation")
        if self.observation is not None:
            samples = leaves(gym.vector.utils.create_empty_array(env.observation_space))  # type: ignore[arg-type]
            continuous = np.concatenate([np.full(leaf.size, leaf.dtype.kind == "f") for leaf in samples])
            require(
                not self.observation[~continuous].any(),
                f"disturbance.observation needs continuous observations, and {env.name} has integer ones. "
                "Use disturbance.action, or give sizes by name for the continuous components only.",
            )

        self.action = _sizes(disturbance.action, env.action_names, "action")
        if self.action is not None and not isinstance(env.action_space, gym.spaces.Box):
            require(
                isinstance(env.action_space, gym.spaces.Discrete), "disturbance.action needs Discrete or Box actions."
            )
            require(self.action[0] <= 1, "With discrete actions, disturbance.action is a probability: at most 1.")

        self.push = None
        if any(sizes_in(disturbance.push)):
            self.push = _sizes(disturbance.push, env.require_model("disturbance.push").state_names, "push")

        #: Holds every start state. None without a model.
        self.start_box = env.model.start if env.model else None
        self._draws_starts = env.model is not None and env.model.source.uniform_start
        if disturbance.start or disturbance.start_scale != 1:
            model = env.require_model("A disturbed start")
            reach = model.start.radius * (disturbance.start_scale - 1)
            low = model.start.low - reach
            high = np.maximum(model.start.high + reach, low)
            self.start_box = model.with_ranges(Box(low, high), disturbance.start, "disturbance.start")
            self._draws_starts = True

    @property
    def every_step(self) -> bool:
        """Whether anything is disturbed after the start."""
        return any(size is not None for size in (self.observation, self.action, self.push))

    def drawn(self) -> tuple[dict[str, Bools], dict[str, Bools]]:
        """For the start and for a step: the purposes that are drawn, and which of their columns have an effect."""
        start = {"start": self.start_box.radius > 0} if self.start_box and self._draws_starts else {}
        sizes = {"observation": self.observation, "action": self.action, "push": self.push}
        step = {purpose: size > 0 for purpose, size in sizes.items() if size is not None}
        if "action" in step and isinstance(self._action_space, gym.spaces.Discrete):
            step["action"] = np.ones(2, bool)
        return start, step

    @property
    def log_mode(self) -> float:
        """log p(mode) of one step's disturbances."""
        sizes, total = [self.observation, self.action, self.push], 0.0
        if self.action is not None and isinstance(self._action_space, gym.spaces.Discrete):
            total = np.log(max(self.action[0] / self._action_space.n, 1 - self.action[0]))
            del sizes[1]
        width = 2 if self.bounded else np.sqrt(2 * np.pi)
        return float(total - sum(np.log(width * size[size > 0]).sum() for size in sizes if size is not None))

    def starts(self, draws: Draws) -> Floats | None:
        """None if the environment's own reset decides."""
        if self.start_box is None or not self._draws_starts:
            return None
        return self.start_box.at(draws.uniform("start", len(self.start_box.low)))

    def observed(self, observations: Batch, draws: Draws) -> Batch:
        if self.observation is None:
            return observations
        noise = self._draw(draws, "observation", self.observation)
        if isinstance(observations, np.ndarray):
            return np.asarray(observations + noise.reshape(observations.shape), observations.dtype)
        ends = np.cumsum([leaf[0].size for leaf in leaves(observations)])
        parts = iter(np.split(noise, ends[:-1], axis=1))
        return map_batch(lambda leaf: (leaf + next(parts).reshape(leaf.shape)).astype(leaf.dtype), observations)

    def applied(self, actions: Array, draws: Draws) -> Array:
        space = self._action_space
        if self.action is None:
            return actions
        if isinstance(space, gym.spaces.Discrete):
            chance, pick = draws.uniform("action", 2).T
            return np.where(chance < self.action[0], space.start + (pick * space.n).astype(np.int64), actions)
        noisy = actions + self._draw(draws, "action", self.action).reshape(actions.shape)
        return np.asarray(np.clip(noisy, space.low, space.high), space.dtype)  # type: ignore[attr-defined]

    def pushes(self, draws: Draws) -> Floats | None:
        return None if self.push is None else self._draw(draws, "push", self.push)

    def log_likelihood(self, draws: Draws) -> Floats:
        """Of one step's disturbances, relative to the likeliest: log p(drawn) - log p(mode)."""
        total = np.zeros(len(draws.keys))
        sizes = {"observation": self.observation, "action": self.action, "push": self.push}
        if self.action is not None and isinstance(self._action_space, gym.spaces.Discrete):
            # The outcomes are "left alone" and "replaced by action a", for each a.
            chance = self.action[0]
            each = chance / self._action_space.n
            drawn = np.where(draws.uniform("action")[:, 0] < chance, each, 1 - chance)
            total += np.log(drawn / max(each, 1 - chance))
            del sizes["action"]
        for purpose, size in sizes.items():
            if size is not None and not self.bounded:
                total -= 0.5 * (draws.normal(purpose, len(size))[:, size > 0] ** 2).sum(axis=1)
        return total

    def _draw(self, draws: Draws, purpose: str, size: Floats) -> Floats:
        return size * (2 * draws.uniform(purpose, len(size)) - 1 if self.bounded else draws.normal(purpose, len(size)))


def _sizes(size: Size, names: Sequence[str], key: str) -> Floats | None:
    if isinstance(size, dict):
        for name in size:
            require(name in names, f"disturbance.{key}: there is no component '{name}'. {did_you_mean(name, names)}")
        size = tuple(size.get(name, 0.0) for name in names)
    sizes = np.asarray(size, np.float64)
    require(
        sizes.shape in ((), (len(names),)),
        f"disturbance.{key} has {sizes.size} sizes, but needs one, or one for each of {len(names)} components.",
    )
    return np.broadcast_to(sizes, len(names)).copy() if sizes.any() else None
