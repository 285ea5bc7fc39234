"""A `Simulation`, local or remote, as an environment. It has one action, which does nothing."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints, Keys
from saferl.core.errors import require
from saferl.core.random import Draws
from saferl.envs.environment import Environment
from saferl.envs.simulated.backend import Backend, LocalBackend, Readings
from saferl.envs.simulation import Simulation
from saferl.envs.simulator import EpisodeError, Frame, Simulator

#: The purposes under which a simulation's reset and its steps draw.
START, STEP = "environment.start", "environment"


class _Shared:
    """A backend that opens on first use, and serves one batch at a time. A copy opens its own."""

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        self._open = open_backend
        self._backend: Backend | None = None
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shared, (self._open,)

    @property
    def backend(self) -> Backend:
        self._backend = self._backend or self._open()
        return self._backend

    def close(self) -> None:
        if self._backend:
            self._backend.close()
        self._backend = None


class SimulationEnvironment(Environment):
    """Its signals are those that the simulation observes, `distance`, `event` (also as `cost`) and `log_prob`.

    `singly`, if given, is the backend that counterexamples are confirmed in.
    """

    def __init__(
        self, open_backend: Callable[[], Backend], name: str, identity: str, singly: Callable[[], Backend] | None = None
    ) -> None:
        self._fast = _Shared(open_backend)
        self._real = _Shared(singly) if singly else self._fast
        try:
            self.description = self._fast.backend.description
            super().__init__(partial(_Instance, self._real), name=name, identity=identity)
        except BaseException:
            self._fast.close()
            raise
        self.max_steps, self.max_batch = self.description.horizon, self.description.capacity
        own = (*self.description.observed, "distance", "event", "log_prob")
        self.signals = (*own, *(name for name in self.signals if name not in own))
        self.step_signals = self.step_signals.difference(own)

    @classmethod
    def of(cls, make: Callable[[], Simulation], *, name: str = "simulation", hidden: bool = False) -> "Environment":
        """`make` is a subclass of `GreyBox` or `BlackBox`, or returns a new instance of one."""
        open_backend = partial(LocalBackend, make, hidden=hidden)
        return cls(open_backend, name, f"{name} {hidden}", partial(open_backend, singly=True))

    def start_normals(self, values: dict[str, float]) -> Floats:
        """What gives the named start variables these values. NaN for the others."""
        backend = self._fast.backend
        require(
            isinstance(backend, LocalBackend) and self.description.grey, "Only a local grey box has a chosen start."
        )
        return backend.start.flatten(values)  # type: ignore[attr-defined, no-any-return]

    def is_compiled(self, signals: Iterable[str]) -> bool:
        return getattr(self._fast.backend, "batched", True)

    def simulator(self, signals: Sequence[str], *, real: bool = False) -> Simulator:
        shared = self._real if real else self._fast
        shared.lock.acquire()
        try:
            return _Episodes(shared.backend, signals, shared.lock.release)
        except BaseException:
            shared.lock.release()
            raise

    def close(self) -> None:
        super().close()
        self._fast.close()
        self._real.close()


class _Episodes:
    def __init__(self, backend: Backend, signals: Sequence[str], release: Callable[[], None]) -> None:
        self._backend, self._signals, self.close = backend, signals, release
        self._description = backend.description
        self._steered: Draws | None = None

    def steer(self, draws: Draws) -> None:
        self._steered = draws

    def reset(self, keys: Keys, starts: Floats | None) -> Frame:
        capacity = self._description.capacity
        require(len(keys) <= capacity, f"The simulation runs {capacity} episodes at once, not {len(keys)}.")
        self._keys, self._lanes, self._position = keys, np.arange(len(keys)), 0
        return self._frame(self._backend.reset(self._chance(START, self._description.start_size)))

    def step(self, actions: Array, pushes: Floats | None) -> Frame:
        self._position += 1
        return self._frame(self._backend.step(self._lanes, self._chance(STEP, self._description.step_size)))

    def keep(self, running: Bools) -> None:
        self._keys, self._lanes = self._keys[running], self._lanes[running]

    def _chance(self, purpose: str, size: int) -> Ints | Floats:
        draws = self._steered or Draws(self._keys, self._position)
        if self._description.grey:
            return draws.normal(purpose, size)
        # Every language holds 52 bits exactly.
        return (draws.uniform(purpose)[:, 0] * 2.0**52).astype(np.int64)

    def _frame(self, readings: Readings) -> Frame:
        log_prob, distance, event, terminal, observation = readings
        description, count = self._description, len(distance)
        last = self._position >= description.horizon
        known = terminal | last | (not description.episodic)
        if (undefined := known & np.isnan(distance)).any():
            raise EpisodeError(int(undefined.argmax()), "the simulation's distance is NaN")
        event = event & known
        if not description.observed:
            observation = np.zeros((count, 1))
        of_step = 0.0 if self._position else np.nan
        named: dict[str, Any] = {
            "distance": np.where(known, distance, np.nan), "event": event, "log_prob": log_prob, "action": of_step,
            "reward": of_step, "cost": event + of_step, "terminated": event | (terminal & (not last)),
            "truncated": last, "step": self._position,
        }  # fmt: skip
        named |= zip(description.observed, observation.T, strict=False)
        named |= {f"obs[{index}]": column for index, column in enumerate(observation.T)}
        rows = np.empty((len(self._signals), count))
        for row, name in zip(rows, self._signals, strict=True):
            row[:] = named[name]
        return Frame(observation, rows, event | terminal | last)


class _Instance(gym.Env[Floats, int]):
    """One episode at a time, for the checks that every environment goes through. Instances share a backend."""

    def __init__(self, shared: _Shared) -> None:
        size = len(shared.backend.description.observed) or 1
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(1)
        self._shared = shared

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes = _Episodes(self._shared.backend, ["cost", "truncated"], lambda: None)
        self._frame = self._episodes.reset(self.np_random.integers(2**64, size=1, dtype=np.uint64), None)
        return np.asarray(self._frame.observations)[0], {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        # A start may already be a failure, and Gymnasium cannot end an episode before its first step.
        if not self._frame.ended[0]:
            self._frame = self._episodes.step(np.zeros(1), None)
        cost, truncated = np.nan_to_num(self._frame.signals[:, 0], nan=1.0)
        ended = bool(self._frame.ended[0])
        return np.asarray(self._frame.observations)[0], 0.0, ended and not truncated, bool(truncated), {"cost": cost}
