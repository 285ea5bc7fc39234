"""Runs a Stable-Baselines3 agent that is no plain perceptron, by building its stock class anew around its weights."""

import pkgutil
import re
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from saferl.agents.network_policy import explore
from saferl.agents.sb3.file import USE_PYTHON, SavedAgent
from saferl.agents.sb3.inert import Inert, reference
from saferl.agents.task import Adapter
from saferl.core.arrays import Array, Batch, take_rows
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.core.random import Draws

# The only names that a file can have imported and called.
_POLICIES = re.compile(
    r"(stable_baselines3\.(common|dqn|sac|td3)|sb3_contrib\.(common\.recurrent|common\.maskable|qrdqn|tqc|crossq))"
    r"\.policies\.[A-Za-z0-9]+Policy"
)
_PARTS = re.compile(
    r"torch\.nn\.modules\.activation\.[A-Z][A-Za-z0-9]+"
    r"|stable_baselines3\.common\.torch_layers\.(FlattenExtractor|NatureCNN|CombinedExtractor)"
)


class StockPolicy(Policy):
    """The memory of a recurrent agent is its LSTM's two states, each shaped (episodes, layers, units)."""

    def __init__(self, agent: SavedAgent, encode: Adapter, offset: "Array | int", deterministic: bool) -> None:
        self.name = agent.name
        self.deterministic = deterministic
        self._module = _rebuild(agent)
        self._encode = encode
        self._offset = offset
        self._epsilon = agent.exploration_rate
        self._uses_sde = agent.use_sde

    def initial_memory(self, episodes: int) -> "Batch | None":
        if not hasattr(self._module, "lstm_hidden_state_shape"):
            return None
        layers, _, units = self._module.lstm_hidden_state_shape
        return tuple(np.zeros((episodes, layers, units), np.float32) for _ in range(2))

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, Batch | None]":
        inputs = self._encode(observations)
        if self.deterministic or self._epsilon is not None:
            actions, memory = self._predict(inputs, memory, deterministic=True)
            if not self.deterministic and self._epsilon is not None:
                actions = explore(actions, self._module.action_space.n, self._epsilon, draws)
        else:
            actions, memory = self._sample(inputs, memory, draws)
        return actions + self._offset if np.any(self._offset) else actions, memory

    def _predict(self, inputs: Batch, memory: Any, *, deterministic: bool) -> tuple[Array, Any]:
        actions, state = self._module.predict(inputs, _swap_axes(memory), deterministic=deterministic)
        return actions, _swap_axes(state)

    def _sample(self, inputs: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, Batch | None]":
        """Row by row, each under its own seed, so that an episode does not depend on its batch."""
        rows = []
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            for row, seed in enumerate(draws.uniform("policy")[:, 0]):
                torch.default_generator.manual_seed(int(seed * 2**52))
                if self._uses_sde:
                    self._module.reset_noise()
                one = np.array([row])
                state = None if memory is None else take_rows(memory, one)
                rows.append(self._predict(take_rows(inputs, one), state, deterministic=False))
        actions, states = zip(*rows, strict=True)
        return np.concatenate(actions), memory and tuple(map(np.concatenate, zip(*states, strict=True)))


def _swap_axes(state: Any) -> Any:
    return None if state is None else tuple(np.ascontiguousarray(part.swapaxes(0, 1)) for part in state)


def _rebuild(agent: SavedAgent) -> Any:
    kind = _stock(agent, agent.policy_class, _POLICIES)
    arguments = {
        key: _stock(agent, reference(value), _PARTS) if isinstance(value, type | Inert) else value
        for key, value in agent.arguments.items()
        if not key.startswith("optimizer_")
    }
    if agent.use_sde and isinstance(agent.action_space, spaces.Box):
        arguments["use_sde"] = True
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            module = kind(agent.observation_space, agent.action_space, lambda _: 0.0, **arguments)
        module.load_state_dict({name: torch.from_numpy(weight) for name, weight in agent.weights.items()})
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise SafeRLError(
            f"{agent.name} does not fit the installed {kind.__name__} ({type(error).__name__}: {cause}). {USE_PYTHON}"
        ) from error
    return module


def _stock(agent: SavedAgent, name: str | None, allowed: re.Pattern[str]) -> Any:
    refusal = SafeRLError(
        f"{agent.name} needs {name or 'a class that was saved with its code'}, which is no stock class of "
        f"Stable-Baselines3. {USE_PYTHON}"
    )
    if name is None or not allowed.fullmatch(name):
        raise refusal
    try:
        return pkgutil.resolve_name(name)
    except AttributeError as error:
        raise refusal from error
