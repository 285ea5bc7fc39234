"""Gymnasium's CartPole-v1."""

import math
from collections.abc import Sequence
from types import MappingProxyType

from saferl.core.expr import Expr, Number
from saferl.core.ops import cos, sin, where
from saferl.envs.model import Model, State

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = POLE_MASS + 1.0
HALF_LENGTH = 0.5
FORCE = 10.0
STEP_SECONDS = 0.02
X_LIMIT = 2.4
THETA_LIMIT = 12 * 2 * math.pi / 360


class CartPoleModel(Model):
    """A pole on a cart, integrated by explicit Euler: an action reaches `x` and `theta` only two steps later.

    State: `x` (m), `x_dot`, `theta` (rad from upright), `theta_dot`.
    Actions: 0 pushes left, 1 pushes right.
    Reward: 1 a step. Cost: 1 for the step that ends the episode by leaving the limits.
    Start: uniform in [-0.05, 0.05] for each variable.
    End: `abs(x) > 2.4` or `abs(theta) > 12` degrees; truncated after 500 steps.
    """

    state = ("x", "x_dot", "theta", "theta_dot")
    start = MappingProxyType(dict.fromkeys(state, (-0.05, 0.05)))
    domain = MappingProxyType(
        {"x": (-X_LIMIT, X_LIMIT), "x_dot": (-2.0, 2.0), "theta": (-THETA_LIMIT, THETA_LIMIT), "theta_dot": (-2.0, 2.0)}
    )
    view = ("theta", "theta_dot")
    uniform_start = True

    def step(self, state: State, action: Expr) -> Sequence[Number]:
        x, x_dot, theta, theta_dot = state
        force = where(action == 1, FORCE, -FORCE)
        moment = POLE_MASS * HALF_LENGTH
        drive = (force + moment * theta_dot**2 * sin(theta)) / TOTAL_MASS
        inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos(theta) ** 2 / TOTAL_MASS)
        theta_acceleration = (GRAVITY * sin(theta) - cos(theta) * drive) / inertia
        x_acceleration = drive - moment * theta_acceleration * cos(theta) / TOTAL_MASS
        return (
            x + STEP_SECONDS * x_dot,
            x_dot + STEP_SECONDS * x_acceleration,
            theta + STEP_SECONDS * theta_dot,
            theta_dot + STEP_SECONDS * theta_acceleration,
        )

    def terminated(self, state: State) -> Number:
        x, _, theta, _ = state
        return (abs(x) > X_LIMIT) | (abs(theta) > THETA_LIMIT)

    def reward(self, state: State, action: Expr, next_state: State) -> Number:
        return 1.0

    def cost(self, state: State, action: Expr, next_state: State) -> Number:
        return self.terminated(next_state)

    def coordinates(self, state: State) -> Sequence[Number]:
        """The centre of percussion, which a push does not move, and the pole's unstable and stable modes."""
        x, x_dot, theta, theta_dot = state
        arm = 4 * HALF_LENGTH / 3
        rate = math.sqrt(GRAVITY / (HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS)))
        return x + arm * theta, x_dot + arm * theta_dot, theta_dot + rate * theta, theta_dot - rate * theta
