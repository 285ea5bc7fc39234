"""Gymnasium's Pendulum-v1."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from saferl.core.expr import Expr, Number
from saferl.core.ops import clip, cos, float32, sin
from saferl.envs.model import Model, State

MAX_SPEED = 8.0
MAX_TORQUE = 2.0
STEP_SECONDS = 0.05
#: Angular acceleration from gravity at the horizontal, and from one unit of torque.
GRAVITY_GAIN = 15.0
TORQUE_GAIN = 3.0


class PendulumModel(Model):
    """A pendulum that must be swung up and held.

    State: `rotation` (rad from upright, counting whole turns), `theta_dot`. The signal `theta` is the same angle
    wrapped to [-pi, pi).
    Actions: a torque in [-2, 2].
    Reward: `-(theta**2 + 0.1 * theta_dot**2 + 0.001 * torque**2)`, before the step. Cost: 1 for a step that ends at
    the speed limit of 8.
    Start: `rotation` uniform in [-pi, pi], `theta_dot` in [-1, 1].
    End: truncated after 200 steps.
    """

    state = ("rotation", "theta_dot")
    start = MappingProxyType({"rotation": (-math.pi, math.pi), "theta_dot": (-1.0, 1.0)})
    domain = MappingProxyType({"theta_dot": (-MAX_SPEED, MAX_SPEED)})
    uniform_start = True

    def step(self, state: State, action: Sequence[Expr]) -> Sequence[Number]:
        rotation, theta_dot = state
        # The action is float32, and NumPy keeps that type when it is multiplied by a Python number.
        acceleration = GRAVITY_GAIN * sin(rotation) + float32(TORQUE_GAIN * _torque(action))
        theta_dot = clip(theta_dot + acceleration * STEP_SECONDS, -MAX_SPEED, MAX_SPEED)
        return rotation + theta_dot * STEP_SECONDS, theta_dot

    def observe(self, state: State) -> Sequence[Number]:
        rotation, theta_dot = state
        return cos(rotation), sin(rotation), theta_dot

    def signals(self, state: State) -> Mapping[str, Number]:
        return {"theta": _wrapped(state[0])}

    def reward(self, state: State, action: Sequence[Expr], next_state: State) -> Number:
        rotation, theta_dot = state
        effort = float32(float32(0.001) * float32(_torque(action) ** 2))
        return -(_wrapped(rotation) ** 2 + 0.1 * theta_dot**2 + effort)

    def cost(self, state: State, action: Sequence[Expr], next_state: State) -> Number:
        return abs(next_state[1]) >= MAX_SPEED


def _torque(action: Sequence[Expr]) -> Expr:
    return clip(action[0], -MAX_TORQUE, MAX_TORQUE)


def _wrapped(angle: Expr) -> Expr:
    return (angle + math.pi) % (2 * math.pi) - math.pi
