"""Built-in controllers, written as expressions so that verifiers can read them, and the random agent."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from saferl.agents.task import Task, first_action
from saferl.core import ops
from saferl.core.arrays import Array, Batch, Bools, Floats
from saferl.core.errors import SafeRLError, require
from saferl.core.expr import Expr, var
from saferl.core.policy import Policy
from saferl.core.program import Program
from saferl.core.random import Draws
from saferl.envs.classic.pendulum import GRAVITY_GAIN, MAX_TORQUE
from saferl.envs.spaces import component_names, components


def _cartpole(x: Expr, x_dot: Expr, theta: Expr, theta_dot: Expr) -> Expr:
    """Pushes by the sign of a linear state feedback, which balances the pole and brings the cart to the centre."""
    return 0.5 * x + 0.7 * x_dot + 6 * theta + theta_dot > 0


def _mountaincar(position: Expr, velocity: Expr) -> Expr:
    """Accelerates with the motion, which adds energy, and turns early on the left so as to spare the wall."""
    starts_right = (velocity == 0) & (position < -0.48)
    return ops.where((velocity > 0) | (position < -0.9) | starts_right, 2.0, 0.0)


def _pendulum(cosine: Expr, sine: Expr, theta_dot: Expr) -> Expr:
    """Pumps the energy to that of standing upright, and balances near the top."""
    missing_energy = GRAVITY_GAIN * (1 - cosine) - 0.5 * theta_dot**2
    pump = ops.where(theta_dot >= 0, missing_energy, -missing_energy)
    torque = ops.where(cosine > 0.9, -10 * sine - 2 * theta_dot, pump)
    return ops.float32(ops.clip(torque, -MAX_TORQUE, MAX_TORQUE))


# Each with its number of observations, and the actions that it is written for.
_CONTROLLERS: dict[str, tuple[Callable[..., Expr], int, spaces.Space[object]]] = {
    "cartpole": (_cartpole, 4, spaces.Discrete(2)),
    "mountaincar": (_mountaincar, 2, spaces.Discrete(3)),
    "pendulum": (_pendulum, 3, spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,))),
}


class ProgramPolicy(Policy):
    thread_safe = True
    program: Program

    def __init__(self, name: str, program: Program, task: Task) -> None:
        self.name = name
        self.program = program
        self._space = task.action_space

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, None]":
        actions = self.program(components(observations).T).T
        return actions.astype(self._space.dtype).reshape(len(actions), *(self._space.shape or ())), None


class RandomPolicy(Policy):
    name = "random"
    deterministic = False
    thread_safe = True

    def __init__(self, task: Task) -> None:
        self._space = space = task.action_space
        self.enumerable = isinstance(space, spaces.Discrete) and not space.start
        self._low, self._span = np.asarray(first_action(space), np.float64), np.asarray(2.0)
        if isinstance(space, spaces.Box):
            require(space.is_bounded(), f"agent=random needs bounded actions, but {task.name} has {space}.")
            self._low = space.low.astype(np.float64)
            self._span = space.high - self._low + (not np.issubdtype(space.dtype, np.floating))
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._span = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, None]":
        shape, dtype = self._space.shape or (), np.dtype(self._space.dtype)
        steps = self._span * draws.uniform("policy", int(np.prod(shape))).reshape(-1, *shape)
        return (self._low + (steps if dtype.kind == "f" else np.floor(steps))).astype(dtype), None

    def chances(self, observations: Batch, allowed: Bools) -> Floats:
        return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))


def make_heuristic(task: Task) -> Policy:
    controller = _controller(task)
    if controller is None:
        raise SafeRLError(
            f"{task.name} has no heuristic; {', '.join(_CONTROLLERS)} have one. "
            "Write yours as a function and use agent=python agent.target=file.py:function."
        )
    names = component_names("obs", task.observation_space)
    return ProgramPolicy("heuristic", Program(names, [controller(*map(var, names))]), task)


def _controller(task: Task) -> Callable[..., Expr] | None:
    """By the environment's name or Gymnasium id, unless wrappers have changed its spaces."""
    entry = _CONTROLLERS.get(task.name.lower().partition("-v")[0])
    fits = entry is not None and ((entry[1],), entry[2]) == (task.observation_space.shape, task.action_space)
    return entry[0] if entry and fits else None
