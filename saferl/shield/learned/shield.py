"""`shield=learned`: it knows only the observation, and a network that estimates the risk of each action."""

from itertools import product

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats
from saferl.core.digest import digest
from saferl.core.errors import require
from saferl.core.network import Network
from saferl.core.shield import Shield
from saferl.envs.environment import Environment
from saferl.shield.learned.settings import LearnedSettings

_MAX_CANDIDATES = 81


def candidate_actions(space: gym.Space[Array]) -> Array:
    """What may replace an action: any discrete one, or the lowest, middle or highest value of each component."""
    if isinstance(space, gym.spaces.Discrete) and space.n <= _MAX_CANDIDATES:
        return np.arange(space.start, space.start + space.n)
    require(
        isinstance(space, gym.spaces.Box) and space.is_bounded() and 3**space.low.size <= _MAX_CANDIDATES,
        f"shield=learned takes up to {_MAX_CANDIDATES} Discrete actions, or a bounded Box of up to 4, and not {space}.",
    )
    low, high = space.low.ravel(), space.high.ravel()  # type: ignore[attr-defined]
    grid = np.array(list(product(*zip(low, (low + high) / 2, high, strict=True))), space.dtype)
    return grid.reshape(len(grid), *(space.shape or ()))


def network_inputs(space: gym.Space[Array], observations: Floats, actions: Array) -> Floats:
    """One row a pair. Discrete actions are one-hot, and others clipped as the environment would clip them."""
    if isinstance(space, gym.spaces.Box):
        coded = np.clip(actions.reshape(len(actions), -1), space.low.ravel(), space.high.ravel())
    else:
        coded = actions.reshape(-1, 1) == candidate_actions(space)
    return np.hstack([observations, coded], dtype=np.float64)


class LearnedShield(Shield):
    """`network` maps `network_inputs` to a risk. Nothing about it is proved."""

    name = "learned, unproved"
    reads_observations = True

    def __init__(self, env: Environment, network: Network, settings: LearnedSettings) -> None:
        self._space, self._network, self._settings = env.action_space, network, settings
        self._candidates = candidate_actions(env.action_space)
        self.mode, self.penalty, self.made_for = settings.mode, settings.penalty, env.fingerprint
        self.fingerprint = digest(*(part for layer in network.layers for part in (layer.weight, layer.bias)), settings)

    def start(self, state: Array) -> Batch:
        return np.zeros(state.shape[1], np.int64)

    def advance(self, memory: Batch, actions: Array, state: Array, signals: Floats) -> Batch:
        return memory

    def risk(self, state: Array, actions: Array) -> Floats:
        return self._network.outputs(network_inputs(self._space, state.T, actions))[:, 0].astype(np.float64)

    def correct(self, memory: Batch, state: Array, actions: Array) -> Array:
        own, corrected = self.risk(state, actions), actions.copy()
        if len(doubtful := np.flatnonzero(own > self._settings.threshold)):
            risks = self._risks(state[:, doubtful])
            replaced = own[doubtful] > self._limit(risks)
            corrected[doubtful[replaced]] = self._candidates[risks[replaced].argmin(axis=1)]
        return corrected

    def allowed(self, memory: Batch, state: Array) -> Bools:
        risks = self._risks(state)
        return ~(risks > self._limit(risks)[:, None])

    def _risks(self, state: Array) -> Floats:
        """Shape (episodes, candidates)."""
        count = len(self._candidates)
        every = self._candidates[np.arange(state.shape[1] * count) % count]
        return self.risk(np.repeat(state, count, axis=1), every).reshape(-1, count)

    def _limit(self, risks: Floats) -> Floats:
        return np.asarray(np.maximum(risks.min(axis=1) + self._settings.margin, self._settings.threshold))
