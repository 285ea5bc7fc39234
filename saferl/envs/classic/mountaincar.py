"""Gymnasium's MountainCar-v0."""

from collections.abc import Sequence
from types import MappingProxyType

from saferl.core.expr import Expr, Number
from saferl.core.ops import clip, cos, maximum, where
from saferl.envs.model import Model, State

WALL = -1.2
RIGHT_EDGE = 0.6
GOAL = 0.5
MAX_SPEED = 0.07
FORCE = 0.001
GRAVITY = 0.0025


class MountainCarModel(Model):
    """A car too weak to climb the hill on its right without swinging first.

    State: `position`, `velocity`.
    Actions: 0 accelerates left, 1 coasts, 2 accelerates right.
    Reward: -1 a step. Cost: 1 for a step that ends against the left wall.
    Start: `position` uniform in [-0.6, -0.4], at rest.
    End: `position >= 0.5` while not moving left; truncated after 200 steps.
    """

    state = ("position", "velocity")
    start = MappingProxyType({"position": (-0.6, -0.4), "velocity": (0.0, 0.0)})
    domain = MappingProxyType({"position": (WALL, RIGHT_EDGE), "velocity": (-MAX_SPEED, MAX_SPEED)})
    uniform_start = True

    def step(self, state: State, action: Expr) -> Sequence[Number]:
        position, velocity = state
        velocity = clip(velocity + ((action - 1) * FORCE + cos(3 * position) * -GRAVITY), -MAX_SPEED, MAX_SPEED)
        unclipped = position + velocity
        return clip(unclipped, WALL, RIGHT_EDGE), where(unclipped <= WALL, maximum(velocity, 0.0), velocity)

    def terminated(self, state: State) -> Number:
        position, velocity = state
        return (position >= GOAL) & (velocity >= 0)

    def reward(self, state: State, action: Expr, next_state: State) -> Number:
        return -1.0

    def cost(self, state: State, action: Expr, next_state: State) -> Number:
        return next_state[0] <= WALL
