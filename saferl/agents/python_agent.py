"""Agents that a user writes in Python."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import extract_tb
from typing import Any

import numpy as np

from saferl.agents.generators import find_generators, seed_generators
from saferl.agents.task import Task
from saferl.core.arrays import Array, Batch, map_batch
from saferl.core.errors import SafeRLError, require
from saferl.core.policy import Policy
from saferl.core.random import Draws

#: Acts in one episode: from an observation to an action.
Actor = Callable[[Any], Any]


def python_policy(task: Task, target: Any, name: str, deterministic: bool = True) -> Policy:
    """From a `Policy`, an object with Stable-Baselines3's `predict`, a callable, or a class of one of these."""
    with _reporting(name):
        agent: Any = target() if inspect.isclass(target) else target
    if isinstance(agent, Policy):
        return _Guarded(agent, name, deterministic)
    require(
        hasattr(agent, "predict") or callable(agent),
        f"The agent {name} is a {type(agent).__name__}. "
        "It must be a function from an observation to an action, a saferl.Policy, or have a predict method.",
    )

    def new_actor() -> Actor:
        predicts = hasattr(agent, "predict")
        # An agent that is handed its state needs no copy, which for a large model would be dear.
        if predicts and "state" in inspect.signature(agent.predict).parameters:
            return _Predictor(agent, deterministic)
        # A function is copied as itself. An object, or a bound method, gets a state of its own.
        own: Any = target() if inspect.isclass(target) else copy.deepcopy(agent)
        return _Predictor(own, deterministic) if predicts else own

    return _OneByOne(task, new_actor, name, deterministic)


class _OneByOne(Policy):
    """The memory is one actor an episode."""

    def __init__(self, task: Task, new_actor: Callable[[], Actor], name: str, deterministic: bool) -> None:
        self.name = name
        self.deterministic = deterministic
        self._new_actor = new_actor
        self._space = task.action_space
        self._has_generators: bool | None = None

    def initial_memory(self, episodes: int) -> Array:
        with _reporting(self.name):
            return np.fromiter((self._new_actor() for _ in range(episodes)), object, episodes)

    def act(self, observations: Batch, memory: Any, draws: Draws) -> tuple[Array, Array]:
        with _reporting(self.name):
            if draws.step == 0:
                self._seed(memory, draws)
            actions = [np.array(actor(_item(observations, row))) for row, actor in enumerate(memory)]
        shape = self._space.shape or ()
        size = int(np.prod(shape))
        for action in actions:
            if action.size != size or action.dtype.kind not in "biuf":
                raise SafeRLError(
                    f"The agent {self.name} returned {action.tolist()!r}, not an action in {self._space}."
                )
        return np.array([action.reshape(shape) for action in actions]), memory

    def _seed(self, actors: Array, draws: Draws) -> None:
        # The search is slow in a large model, so it is repeated only where it finds something.
        if self._has_generators is None:
            self._has_generators = bool(find_generators(actors[0]))
        if self._has_generators:
            for actor, key in zip(actors, draws.keys.tolist(), strict=True):
                seed_generators(find_generators(actor), key)


class _Predictor:
    """Calls `predict` with those of Stable-Baselines3's arguments that it takes, and keeps its recurrent state."""

    def __init__(self, agent: Any, deterministic: bool) -> None:
        self._agent = agent
        self._arguments = {"state": None, "episode_start": np.ones(1, bool), "deterministic": deterministic}
        parameters = inspect.signature(agent.predict).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._taken = [name for name in self._arguments if takes_any or name in parameters]

    def __call__(self, observation: Any) -> Any:
        result = self._agent.predict(observation, **{name: self._arguments[name] for name in self._taken})
        action, state = result if isinstance(result, tuple) else (result, None)
        self._arguments |= {"state": state, "episode_start": np.zeros(1, bool)}
        return action


class _Guarded(Policy):
    """A user's `Policy`, whose exceptions become one message."""

    def __init__(self, policy: Policy, name: str, deterministic: bool) -> None:
        self._policy = policy
        self.name = name
        self.deterministic = deterministic and policy.deterministic
        self.network, self.program, self.thread_safe = policy.network, policy.program, policy.thread_safe

    def initial_memory(self, episodes: int) -> "Batch | None":
        with _reporting(self.name):
            return self._policy.initial_memory(episodes)

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, Batch | None]":
        with _reporting(self.name):
            actions, memory = self._policy.act(observations, memory, draws)
        return actions, memory


def _item(observations: Batch, row: int) -> Batch:
    """A copy, since some agents edit their argument."""
    return map_batch(lambda leaf: leaf[row].copy(), observations)


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename != __file__]
        place = f" in {frames[0].name}, line {frames[0].lineno}" if frames else ""
        raise SafeRLError(f"The agent {name} raised {type(error).__name__}{place}: {error}") from error
