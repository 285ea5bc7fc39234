"""Chooses the axes of a shield's grid and the cells along each. A poor choice loses the game, but is still sound."""

import math

import numpy as np

from saferl.core.arrays import Bools, Floats
from saferl.core.box import Box
from saferl.core.expr import Op
from saferl.rollout.lattice import suggested_coordinates
from saferl.rollout.proof_problem import Problem
from saferl.shield.grid.angles import TURN, is_angle
from saferl.shield.grid.grid import Grid

_SAMPLES = 4096
_MAX_WEIGHT = 4.0
# A share of an action's effect below this is not worth a slanted axis.
_NEGLIGIBLE = 0.01


class Layout:
    """Grids of any fineness over a box, along the rows of `directions`."""

    def __init__(self, problem: Problem, box: Box, start: Box, directions: Floats, actions: Floats) -> None:
        self._box, self._directions = box, directions
        used, step = directions != 0, problem.step
        alone = used & (used.sum(axis=0) == 1) & (used.sum(axis=1, keepdims=True) == 1)
        self._angles = alone.any(axis=0) & _angles(problem, box)
        self._rings = alone[:, self._angles].any(axis=1)
        unchanged = [step.instructions[step.outputs[row]] == (Op.VAR, (), row) for row in range(len(used))]
        self._still = alone[:, unchanged].any(axis=1)
        # Along a slanted axis the far corners of the box are left out, but never those of the start.
        reach = np.abs(directions @ (start.center - box.center)) + np.abs(directions) @ start.radius
        self._extents = 2 * np.maximum(np.linalg.norm(directions * box.radius, axis=1), reach).clip(min=1e-6)
        self._weights = self._weigh(problem, actions)

    def grid(self, cells: float, multiple: int) -> Grid:
        """With about so many cells, and a multiple of `multiple` along each axis."""
        ideal = self._weights * (cells / self._weights.prod()) ** (1 / len(self._weights))
        sides = multiple * np.maximum(np.rint(ideal / multiple), math.ceil(4 / multiple)).astype(np.int64)
        # The spare cells hold states that are clipped to the edge of the domain.
        matrix = self._directions * ((sides - 2) / self._extents)[:, None]
        matrix[self._rings] = (matrix[self._rings] != 0) * sides[self._rings, None] / TURN
        first = np.rint(matrix @ self._box.center - sides / 2).astype(np.int64)
        return Grid(matrix, first, sides, self._angles, self._rings, self._still)

    def _weigh(self, problem: Problem, actions: Floats) -> Floats:
        """Slow coordinates get more cells: the game sees progress only if a move leaves its cell."""
        generator = np.random.default_rng(0)
        states = self._box.at(generator.random((_SAMPLES, len(self._extents)))).T
        moved = self._directions @ (_undisturbed_step(problem, states, generator.choice(actions, _SAMPLES)) - states)
        speeds = np.nan_to_num(np.abs(moved), posinf=0).mean(axis=1) / self._extents
        # The root is a compromise with fast coordinates, whose errors grow fastest.
        weights = np.cbrt(max(speeds.max(), 1e-9) / np.maximum(speeds, 1e-9))
        return np.where(self._still, 1.0, np.clip(weights, 1.0, _MAX_WEIGHT))


def propose_layouts(problem: Problem, start: Box, actions: Floats) -> list[Layout]:
    """Over the model's domain and `start`, in the order to try them. `actions` has shape (actions, components)."""
    domain, plain = problem.model.domain, np.eye(len(start.low))
    box = Box(np.minimum(domain.low, start.low), np.maximum(domain.high, start.high))
    # In a plane the grid is fine enough along any axes.
    axes = [plain if len(plain) <= 2 else _cancel_actions(problem, box, start.center, actions)]
    if not np.array_equal(suggested := suggested_coordinates(problem.model), plain):
        axes.append(suggested)
    return [Layout(problem, box, start, directions, actions) for directions in axes]


def _cancel_actions(problem: Problem, box: Box, state: Floats, actions: Floats) -> Floats:
    """Axes of which as few as possible are moved by an action within two steps, by Gaussian elimination.

    On CartPole that gives the pole's angle and speed, and the place and speed of the point that a push does not move.
    """
    first = _undisturbed_step(problem, np.repeat(state[:, None], len(actions), axis=1), actions)
    second = _undisturbed_step(problem, first, np.tile(actions[0], (len(actions), 1)))
    effects = np.nan_to_num(np.hstack([np.diff(first), np.diff(second)]), posinf=0, neginf=0)
    scale = box.radius.clip(min=1e-6)
    axes, free = np.diag(1 / scale), ~_angles(problem, box)
    for effect in effects.T:
        shares = free * (axes @ effect)
        pivot = np.abs(shares).argmax()
        if abs(shares[pivot]) > _NEGLIGIBLE * np.abs(effect / scale).max():
            free[pivot] = False
            factors = free * shares / shares[pivot]
            axes -= np.outer(factors * (np.abs(factors) > _NEGLIGIBLE), axes[pivot])
    return axes


def _angles(problem: Problem, box: Box) -> Bools:
    """A ring would waste most of its cells on an angle that stays small."""
    return np.asarray((box.radius > TURN / 4) & [is_angle(problem, row) for row in range(len(box.low))])


def _undisturbed_step(problem: Problem, states: Floats, actions: Floats) -> Floats:
    rest = np.zeros((1 + len(problem.step_noise), len(actions)))
    return problem.step(np.vstack([states, actions.T, rest]))[: len(states)]
