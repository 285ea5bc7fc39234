"""Compiled simulation of a white-box model."""

from collections.abc import Callable, Sequence

import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints, Keys
from saferl.core.expr import as_expr, var
from saferl.core.program import Program
from saferl.envs.model import ModelGraph
from saferl.envs.simulator import Frame


class Forecaster:
    """Steps from any state, for simulation and for shields. It keeps none itself, so threads may share it."""

    def __init__(self, model: ModelGraph, signals: Sequence[str], observation: Array) -> None:
        """`observation` is any one observation, for its shape and type."""
        self._like = observation
        self._states = len(model.state_names)
        self._first_signal = self._states + len(model.observation) + 1
        undefined = as_expr(np.nan)
        start = [*map(var, model.state_names), *model.observation, as_expr(0.0)]
        self._reset = Program(model.state_names, start + [model.at_start.get(name, undefined) for name in signals])
        later = model.after_step
        step = [later[name] for name in (*model.state_names, *model.observation_names)]
        step.append(later["terminated"] | later["truncated"])
        self._step = Program(model.step_inputs, step + [later[name] for name in signals])

    def resume(self, state: Array) -> Frame:
        """With the signals that position 0 would have."""
        return self._frame(self._reset(state))

    def step(self, state: Array, actions: Array, positions: Ints | int) -> Frame:
        """`positions` are those that the step leads to."""
        inputs = np.empty((len(self._step.inputs), len(actions)))
        inputs[: self._states] = state
        inputs[self._states : -1] = actions.reshape(len(actions), -1).T
        inputs[-1] = positions
        return self._frame(self._step(inputs))

    def _frame(self, rows: Floats) -> Frame:
        ended = self._first_signal - 1
        observations = rows[self._states : ended].astype(self._like.dtype).T.reshape(-1, *self._like.shape)
        return Frame(observations, rows[self._first_signal :], rows[ended] != 0, rows[: self._states])


class ModelSimulator:
    def __init__(self, forecaster: Forecaster, real_starts: Callable[[Keys], Floats]) -> None:
        self._forecaster = forecaster
        self._real_starts = real_starts
        self._state: Floats = np.empty((0, 0))
        self._steps = 0

    def reset(self, keys: Keys, starts: Floats | None) -> Frame:
        self._steps = 0
        return self._enter(self._forecaster.resume((self._real_starts(keys) if starts is None else starts).T))

    def step(self, actions: Array, pushes: Floats | None) -> Frame:
        self._steps += 1
        state = self._state if pushes is None else self._state + pushes.T
        return self._enter(self._forecaster.step(state, actions, self._steps))

    def keep(self, running: Bools) -> None:
        self._state = self._state[:, running]

    def close(self) -> None:
        pass

    def _enter(self, frame: Frame) -> Frame:
        self._state = np.asarray(frame.state)
        return frame
