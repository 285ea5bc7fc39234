"""A Gymnasium environment, its named signals and its optional model."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Floats, Keys
from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.core.program import Program
from saferl.core.shield import Shield
from saferl.envs.conformance import check_model
from saferl.envs.finite.simulator import FiniteSimulator, RealFiniteSimulator, state_of
from saferl.envs.finite.toy_text import finite_model_of
from saferl.envs.gym_simulator import GymEnv, GymSimulator, InstancePool
from saferl.envs.interference import interferes
from saferl.envs.model import Model, ModelGraph, trace_model
from saferl.envs.model_simulator import Forecaster, ModelSimulator
from saferl.envs.probing import code_fingerprint, fresh_behaviour, probe, time_limit
from saferl.envs.readout import Readout
from saferl.envs.shield_wrapper import ShieldWrapper
from saferl.envs.simulator import MAX_TIME_LIMIT, Simulator, reset_seed
from saferl.envs.spaces import ARRAY_SPACES, component_names
from saferl.finite.model import FiniteModel

# Images would otherwise fill memory and files with one signal a pixel. A formula can still name any of them.
_MAX_DEFAULT_COMPONENTS = 256
#: Why no interval holds for an environment that `carries_over`.
DEPENDENT_EPISODES = (
    "The episodes are not independent: the environment carries something over from one to the next, such as a random "
    "generator with a fixed seed, a counter or running statistics. Draw from self.np_random; clear the rest in reset."
)


class Environment:
    """`make` returns a new instance with Gymnasium's five-value step, its time limit included.

    `identity` is text that, with the source of the instance's classes, determines how it behaves.
    """

    #: How many episodes may be under way at once in one process, if there is a limit.
    max_batch: int | None = None

    def __init__(
        self,
        make: Callable[[], GymEnv],
        *,
        name: str = "environment",
        model: Model | None = None,
        cost_key: str = "cost",
        identity: str = "",
    ) -> None:
        self.make = make
        self.name = name
        self.cost_key = cost_key
        self._pool = InstancePool(make)
        instance = self._pool.take()
        self.observation_space: gym.Space[Any] = instance.observation_space
        self.action_space: gym.Space[Any] = instance.action_space
        require(
            isinstance(self.action_space, ARRAY_SPACES),
            f"{name} has the action space {self.action_space}. Wrap it so that its actions are Discrete, Box, "
            "MultiDiscrete or MultiBinary.",
        )
        self.max_steps = time_limit(instance)
        require(
            (self.max_steps or 0) <= MAX_TIME_LIMIT,
            f"{name} has a time limit of {self.max_steps} steps. Set env.max_steps to at most {MAX_TIME_LIMIT:,}.",
        )
        self.observation_names = component_names("obs", self.observation_space)
        self.action_names = component_names("action", self.action_space)

        entries, behaviour = probe(instance, name)
        repeatable = probe(instance, name)[1] == behaviour
        #: True if new instances act alike, yet the seed does not fix an episode: then episodes depend on each other.
        self.carries_over = not repeatable and fresh_behaviour(make, name) == behaviour
        self.model: ModelGraph | None = None
        #: The largest difference seen between the model and the real environment, for each signal that both yield.
        self.model_error: dict[str, float] = {}
        if model is not None:
            self.model = trace_model(model, self.observation_space, self.action_space, self.max_steps)
            self.model_error = check_model(self.model, instance, cost_key if cost_key in entries else None)
        # Code can hide anywhere, as in a function that a wrapper is given, so what the environment does counts too.
        known = (identity or name, cost_key, _model_identity(self.model), behaviour if repeatable else None)
        #: Changes whenever the environment's settings, code or model do. Caches and checkpoints are keyed on it.
        self.fingerprint = code_fingerprint(repr(known), instance)
        self.finite, self._why_not_finite = _find_finite(instance, self.model, cost_key)
        self._pool.give_back([instance])

        named = self.model.named if self.model else self.finite.state_signals if self.finite else ()
        of_state = (*(name for name in named if name not in self.observation_names), *self.observation_names)
        of_step = [*self.action_names, "reward"]
        reserved = {*of_state, *of_step, "cost", "terminated", "truncated", "step"}
        require(
            cost_key in entries or cost_key == "cost",
            f"env.cost_key: {name} has no number '{cost_key}' in its info. {did_you_mean(cost_key, entries)}",
        )
        self._info_paths = {"cost": entries[cost_key]} if cost_key in entries else {}
        if cost_key == "cost":
            entries.pop("cost", None)
        self._info_paths |= {f"info.{key}" if key in reserved else key: path for key, path in entries.items()}
        if self.model and "cost" in self.model.after_step and "cost" not in self._info_paths:
            of_step.append("cost")
        of_step += self._info_paths
        #: Every name that a formula may use.
        self.signals: tuple[str, ...] = (*of_state, *of_step, "terminated", "truncated", "step")
        #: Those that describe a step, and so have no value at position 0.
        self.step_signals = frozenset(of_step)
        self._compiled = frozenset(self.model.after_step if self.model else ())
        if self.finite:
            self._compiled = frozenset([*of_state, *self.finite.events, "truncated", "step"])
            self.fingerprint = hashlib.sha256((self.fingerprint + self.finite.fingerprint).encode()).hexdigest()

    @property
    def default_signals(self) -> tuple[str, ...]:
        """What a rollout records unless it is told otherwise."""
        if len(self.observation_names) <= _MAX_DEFAULT_COMPONENTS:
            return self.signals
        hidden = set(self.observation_names)
        return tuple(name for name in self.signals if name not in hidden)

    def signals_beside(self, needed: Iterable[str]) -> list[str]:
        """The default signals, without any that alone would force the slow, real environment on these."""
        fast = self.is_compiled(needed)
        return [name for name in self.default_signals if not fast or self.is_compiled([name])]

    def check_signals(self, names: Iterable[str]) -> None:
        for name in sorted(set(names).difference(self.signals)):
            advice = (
                "Set env.cost_key to the entry of info that holds the cost."
                if name == "cost"
                else did_you_mean(name, self.signals)
            )
            raise SafeRLError(f"{self.name} has no signal '{name}'. {advice}")

    def require_model(self, user: str) -> ModelGraph:
        if self.model is None:
            raise SafeRLError(
                f"{user} needs a white-box model, and {self.name} has none. On a Gymnasium environment, "
                "env.model names one of your own (docs/environments.md)."
            )
        return self.model

    def require_finite(self, user: str) -> FiniteModel:
        if self.finite is None:
            raise SafeRLError(
                f"{user} needs a finite model, and {self.name} has none: {self._why_not_finite}. "
                "The gridworld, the water tank and toy-text environments without wrappers have one."
            )
        return self.finite

    def check_shield(self, shield: Shield) -> None:
        require(
            shield.made_for == self.fingerprint,
            f"The shield {shield} was made for another environment. Make or load it for this {self.name}.",
        )

    def shielded(self, instance: GymEnv, shield: Shield) -> ShieldWrapper:
        """`instance` comes from `make`."""
        self.check_shield(shield)
        return ShieldWrapper(instance, shield, self.readout(shield.signals), self.state_of)

    def state_of(self, instance: GymEnv) -> Array:
        """Its state variables: none without a model, and in a finite one the state's number."""
        if self.finite is not None:
            return np.asarray(state_of([instance])[0])
        return self.model.source.get_state(instance) if self.model else np.zeros(0)

    @cached_property
    def shares_state(self) -> bool:
        """Whether real instances disturb each other. They may do so from other processes too, as through a server."""
        start = partial(self.simulator, self.default_signals, real=True)
        return self.max_batch != 1 and interferes(start, self.action_space)

    def side_by_side(self, batch: int, workers: int | None, *, compiled: bool) -> tuple[int, int | None]:
        """The size of a batch and the number of workers, cut down to what leaves episodes undisturbed."""
        return (1, 1) if not compiled and self.shares_state else (min(batch, self.max_batch or batch), workers)

    def is_compiled(self, signals: Iterable[str]) -> bool:
        """Whether the model yields all these signals, so that they can be simulated without the real environment."""
        return bool(self._compiled) and self._compiled.issuperset(signals)

    def simulator(self, signals: Sequence[str], *, real: bool = False) -> Simulator:
        if self.finite is not None:
            if real or not self.is_compiled(signals):
                return RealFiniteSimulator(self._pool, self.readout(signals))
            return FiniteSimulator(self.finite, signals, self.observation_space, self.max_steps)
        if self.model is None or real or not self.is_compiled(signals):
            return GymSimulator(self._pool, self.readout(signals), self.model)
        return ModelSimulator(self._model_forecaster(signals), self._real_starts)

    def forecaster(self, signals: Sequence[str]) -> Forecaster:
        """Looks ahead from what `state_of` gives."""
        self.require_model("shield=predictive")
        outside = [name for name in signals if not self.is_compiled([name])]
        require(
            not outside,
            f"A shield knows only the signals of the model, which lacks {', '.join(outside)}. Add to its signals.",
        )
        return self._model_forecaster(signals)

    def readout(self, signals: Sequence[str]) -> Readout:
        """Reads these signals from what instances return."""
        return Readout(signals, self.observation_space, self.action_space, self._info_paths, self.model, self.finite)

    def close(self) -> None:
        self._pool.close()

    def _model_forecaster(self, signals: Sequence[str]) -> Forecaster:
        observation = np.zeros(self.observation_space.shape or (), self.observation_space.dtype)
        return Forecaster(self.require_model("Simulation"), signals, observation)

    def _real_starts(self, keys: Keys) -> Floats:
        source = self.require_model("Reading a state").source
        instance = self._pool.take()
        starts = []
        for key in keys.tolist():
            instance.reset(seed=reset_seed(key))
            starts.append(source.get_state(instance))
        self._pool.give_back([instance])
        return np.array(starts, np.float64)


def _find_finite(instance: GymEnv, model: ModelGraph | None, cost_key: str) -> tuple[FiniteModel | None, str]:
    """The finite model, or why there is none."""
    try:
        require(model is None, "its model has continuous states")
        require(cost_key == "cost", "env.cost_key is set")
        return finite_model_of(instance), ""
    except SafeRLError as reason:
        return None, str(reason)


def _model_identity(model: ModelGraph | None) -> object:
    if model is None:
        return None
    instructions = Program(model.step_inputs, list(model.after_step.values())).instructions
    return instructions, model.start.low.tolist(), model.start.high.tolist(), model.source.uniform_start
