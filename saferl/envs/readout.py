"""Named signals from what a real Gymnasium environment returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Floats
from saferl.core.program import Program
from saferl.envs.model import ModelGraph
from saferl.envs.spaces import component_names, components
from saferl.finite.model import FiniteModel

#: The keys that lead to a value inside `info`, and its place if that value is an array.
InfoPath = tuple[tuple[str, ...], int]
_MAX_INFO_ARRAY = 1024


@dataclass(frozen=True, eq=False)
class Transitions:
    """A batch of steps. States have shape (state variables, steps), and are None without a model."""

    observations: Batch
    actions: Array
    rewards: Sequence[Any]
    terminated: Sequence[Any]
    truncated: Sequence[Any]
    infos: Sequence[Mapping[str, Any]]
    #: The position that each step led to.
    positions: Array | int
    before: Floats | None = None
    after: Floats | None = None


def numeric_entries(info: Mapping[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[str, InfoPath]]:
    """A name and a path for each number in `info`: `key`, `key[i]` or `key.inner`."""
    for key, value in info.items():
        path = (*keys, key)
        name = ".".join(map(str, path))
        if isinstance(value, Mapping):
            yield from numeric_entries(value, path)
        elif isinstance(value, int | float | np.integer | np.floating | np.bool_):
            yield name, (path, 0)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _MAX_INFO_ARRAY:
            yield from ((f"{name}[{i}]" if value.ndim else name, (path, i)) for i in range(value.size))


def _look_up(info: Any, path: InfoPath) -> float:
    """NaN where the entry is absent: a formula that needs it is then refused, never given zero."""
    try:
        for key in path[0]:
            info = info[key]
        return float(info.flat[path[1]] if isinstance(info, np.ndarray) else info)
    except (KeyError, IndexError, TypeError, ValueError):
        return np.nan


class Readout:
    """Reads the chosen signals, each as one row."""

    def __init__(
        self,
        signals: Sequence[str],
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        info_paths: Mapping[str, InfoPath],
        model: ModelGraph | None,
        finite: FiniteModel | None = None,
    ) -> None:
        self._count = len(signals)
        self._observation = _rows_and_columns(signals, component_names("obs", observation_space))
        self._action = _rows_and_columns(signals, component_names("action", action_space))
        self._zero_at_start = _rows_and_columns(signals, ("terminated", "truncated", "step"))[0]
        self._named_rows: list[int] = []
        readers: dict[str, Callable[[Transitions], Any]] = {
            "reward": lambda steps: np.asarray(steps.rewards, np.float64).reshape(-1),
            "terminated": lambda steps: steps.terminated,
            "truncated": lambda steps: steps.truncated,
            "step": lambda steps: steps.positions,
        }
        readers |= {name: _info_reader(path) for name, path in info_paths.items()}
        if model is not None:
            self._named_rows = [row for row, name in enumerate(signals) if name in model.named]
            self._named: Callable[[Array], Floats] = Program(
                model.state_names, [model.named[signals[row]] for row in self._named_rows]
            )
            if "cost" in model.after_step and "cost" not in readers:
                readers["cost"] = _model_reader(Program(model.step_inputs, [model.after_step["cost"]]))
        elif finite is not None:
            named = set(finite.state_signals).difference(component_names("obs", observation_space))
            self._named_rows = [row for row, name in enumerate(signals) if name in named]
            self._named = partial(_read_finite, finite, [signals[row] for row in self._named_rows])
        self._readers = [(row, readers[name]) for row, name in enumerate(signals) if name in readers]

    def at_start(self, episodes: int, observations: Batch, state: Floats | None) -> Floats:
        rows = self._of_state(episodes, observations, state)
        rows[self._zero_at_start] = 0.0
        return rows

    def after_step(self, steps: Transitions) -> Floats:
        rows = self._of_state(len(steps.actions), steps.observations, steps.after)
        if self._action[0]:
            rows[self._action[0]] = components(steps.actions).T[self._action[1]]
        for row, read in self._readers:
            rows[row] = read(steps)
        return rows

    def _of_state(self, episodes: int, observations: Batch, state: Floats | None) -> Floats:
        rows = np.full((self._count, episodes), np.nan)
        if self._observation[0]:
            rows[self._observation[0]] = components(observations).T[self._observation[1]]
        if self._named_rows and state is not None:
            rows[self._named_rows] = self._named(state)
        return rows


def _rows_and_columns(signals: Sequence[str], names: Sequence[str]) -> tuple[list[int], list[int]]:
    columns = {name: column for column, name in enumerate(names)}
    rows = [row for row, name in enumerate(signals) if name in columns]
    return rows, [columns[signals[row]] for row in rows]


def _read_finite(model: FiniteModel, names: Sequence[str], state: Array) -> Floats:
    return model.read(names, state[0])


def _info_reader(path: InfoPath) -> Callable[[Transitions], Any]:
    return lambda steps: [_look_up(info, path) for info in steps.infos]


def _model_reader(program: Program) -> Callable[[Transitions], Any]:
    def read(steps: Transitions) -> Floats:
        positions = np.broadcast_to(steps.positions, len(steps.actions))
        values: Floats = program(np.vstack([np.asarray(steps.before), components(steps.actions).T, positions]))[0]
        return values

    return read
